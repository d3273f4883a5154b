/** The messages between the page and the worker. Each job has an id, and ends once. */

import type { Failure } from "./error.js";
import type { Source } from "./files/source.js";
import type { GpuProfile } from "./profile.js";
import type { BatchStep } from "./retrieval.js";
import type { Verdict } from "./selftest.js";
import type { CacheUse, DeviceInfo, Options, Progress } from "./types.js";

/** The load options that the wasm module reads. */
export type Settings = Options<{
  backend: string;
  quantize: string;
  kvCache: string;
  context: number;
  threads: number;
  checkWeights: boolean;
  imageTokens: number;
  mtp: boolean;
}>;

/** An image of a request: in Node a file's `bytes`, and in a browser all the rest. */
export interface SentImage {
  /** Where the request has it. */
  place: string;
  bytes?: Uint8Array<ArrayBuffer>;
  source?: Blob | ImageBitmap;
  width?: number;
  height?: number;
  /** A file's SHA-256. */
  digest?: Uint8Array;
}

/** A request as JSON text, and the images that it names by their indices, if any. */
export interface SentRequest {
  json: string;
  images?: SentImage[] | undefined;
}

/** What the page learns of a loaded model. */
export interface ModelInfo extends DeviceInfo {
  context: number;
  cache: CacheUse;
}

export interface Loaded {
  info: ModelInfo;
  /** The build, and the cache's copies that it read. A model that is not cached has none. */
  identity: string | undefined;
}

/** For each kind of job, what it takes and what it sends back as it runs. */
export interface Jobs {
  load: {
    input: {
      source: Source;
      settings: Settings;
      cache: boolean;
      mmproj?: Source | undefined;
      draftModel?: Source | undefined;
      /** Each with its name. */
      adapters?: [string, Source][];
      /** To take a model over: it reads just those cached copies, whatever the server has now. */
      identity?: string | undefined;
    };
    output: Progress | Loaded;
  };
  /** Gives a text that is the same wherever some sources resolve to the same URLs. */
  locate: { input: Source[]; output: string };
  /** Gives the identity that a load would have, if it would download nothing. */
  identify: { input: Jobs["load"]["input"]; output: string | undefined };
  /** Loads the image encoder. So does a request that needs it, and tells of that first. */
  encoder: { input: undefined; output: Progress };
  /** Ends with the report, as JSON text. */
  inspect: { input: Jobs["load"]["input"] & { headersOnly: boolean }; output: Progress | string };
  selftest: {
    input: { settings: Settings; only: string; variants: boolean };
    output: Verdict | DeviceInfo;
  };
  profile: { input: { shape: string; promptTokens: number }; output: GpuProfile };
  /** Gives arrays of events, as JSON text. */
  generate: { input: SentRequest; output: string | Progress };
  /** Gives the tokens of the prompt. */
  count: { input: SentRequest; output: number | Progress };
  /** Gives the trace, as JSON text. */
  trace: { input: SentRequest; output: string | Progress };
  /** Takes texts to embed, rank or classify, as JSON text. Gives results in order, some at a time. */
  batch: { input: string; output: BatchStep };
}

export type ToWorker =
  | { [K in keyof Jobs]: { type: K; id: number; input: Jobs[K]["input"] } }[keyof Jobs]
  | { type: "abort"; id: number };

export type FromWorker =
  | { type: "output"; id: number; output: Jobs[keyof Jobs]["output"] }
  | { type: "end"; id: number; failure?: Failure }
  | { type: "crash"; message: string };
