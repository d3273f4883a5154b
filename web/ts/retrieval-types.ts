/** The types of a model that writes no text: an embedder, a reranker or a classifier. */

import type { Options } from "./types.js";

/** How many of the texts have their results. */
export interface TextProgress {
  done: number;
  total: number;
  /** Those of all the texts. A server doesn't tell. */
  tokens: number | undefined;
}

/** How to run texts through such a model. */
export type TextOptions = Options<{
  /** Leaves out the end of a text that is longer than the context, which is otherwise an error. */
  truncate: boolean;
  /** Called after each run of the model, which takes some hundreds of tokens. */
  onProgress: (progress: TextProgress) => void;
  /** Stops the work: the promise rejects with the signal's reason. */
  signal: AbortSignal;
}>;

/** How to embed texts. */
export type EmbedOptions = TextOptions &
  Options<{
    /**
     * What the texts are for. Each then starts with the model's prompt of that name. `query` and
     * `document` suit every model, and some have more.
     */
    prompt: "query" | "document" | (string & {});
    /** Keeps only so many of each embedding's first values, for a model that was trained for that. */
    dimensions: number;
  }>;

/** How to rank documents. */
export type RerankOptions = TextOptions &
  Options<{
    /** Gives only so many of the best. */
    top: number;
  }>;

/** How well a document answers a query. */
export interface Ranked {
  /** Its place among the documents as they were given. */
  index: number;
  /** Higher is better. It is from 0 to 1 for some models, and any number for others. */
  score: number;
  document: string;
}

/** How well a label suits a text. */
export interface LabelScore {
  label: string;
  /** A probability, unless the model was trained to give some other number. */
  score: number;
}

/** Each of these needs a model that was made for it. */
export interface Retriever {
  /** A text's embedding. Its length is 1, so a dot product gives the cosine. */
  embed(text: string, options?: EmbedOptions): Promise<Float32Array>;
  /** The embedding of each text. */
  embed(texts: readonly string[], options?: EmbedOptions): Promise<Float32Array[]>;
  /** Reads each document together with the query, and gives them with the best first. */
  rerank(query: string, documents: readonly string[], options?: RerankOptions): Promise<Ranked[]>;
  /** All of the model's labels, with the best for this text first. */
  classify(text: string, options?: TextOptions): Promise<LabelScore[]>;
  /** The same for each text. */
  classify(texts: readonly string[], options?: TextOptions): Promise<LabelScore[][]>;
}
