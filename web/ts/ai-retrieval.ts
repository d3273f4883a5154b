/** Embedders and rerankers for the AI SDK. */

import type * as Sdk from "./ai-types.js";
import { plainJson } from "./request.js";
import type { EmbedOptions, Retriever } from "./retrieval-types.js";

/** The most that a server takes at once. */
const MAX_TEXTS = 2048;

export function named(modelId: string): Sdk.Named {
  return { specificationVersion: "v3", provider: "tokenrail", modelId };
}

/**
 * ```ts
 * const { embeddings } = await embedMany({ model: embeddingModel(load(encoder)), values });
 * ```
 */
export function embeddingModel(
  model: Pick<Retriever, "embed"> | PromiseLike<Pick<Retriever, "embed">>,
  modelId = "local",
): Sdk.EmbeddingModel {
  return {
    ...named(modelId),
    maxEmbeddingsPerCall: MAX_TEXTS,
    supportsParallelCalls: false,
    async doEmbed({ values, dimensions, abortSignal: signal, providerOptions }) {
      let tokens: number | undefined;
      const onProgress: EmbedOptions["onProgress"] = (progress) => (tokens = progress.tokens);
      const options = { dimensions, signal, ...providerOptions?.tokenrail, onProgress };
      const vectors = await (await model).embed(values, options);
      return {
        embeddings: vectors.map((vector) => Array.from(vector)),
        ...(tokens !== undefined && { usage: { tokens } }),
        warnings: [],
      };
    },
  };
}

/**
 * ```ts
 * const { ranking } = await rerank({ model: rerankingModel(load(reranker)), query, documents });
 * ```
 */
export function rerankingModel(
  model: Pick<Retriever, "rerank"> | PromiseLike<Pick<Retriever, "rerank">>,
  modelId = "local",
): Sdk.RerankingModel {
  return {
    ...named(modelId),
    async doRerank({ query, documents, topN: top, abortSignal: signal, providerOptions }) {
      const texts = documents.values.map((it) => (typeof it === "string" ? it : plainJson(it)));
      const options = { top, signal, ...providerOptions?.tokenrail };
      const ranking = await (await model).rerank(query, texts, options);
      return { ranking: ranking.map(({ index, score }) => ({ index, relevanceScore: score })) };
    },
  };
}
