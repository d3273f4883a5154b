/** The messages between the page and the worker. Each job has an id, and ends once. */

import type { Failure } from "./error.js";
import type { Source } from "./files/source.js";
import type { GpuProfile } from "./profile.js";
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
}>;

/** What the page learns of a loaded model. */
export interface ModelInfo extends DeviceInfo {
  context: number;
  cache: CacheUse;
}

/** For each kind of job, what it takes and what it sends back as it runs. */
export interface Jobs {
  load: {
    input: { source: Source; settings: Settings; cache: boolean };
    output: Progress | ModelInfo;
  };
  /** Ends with the report, as JSON text. */
  inspect: { input: Jobs["load"]["input"] & { headersOnly: boolean }; output: Progress | string };
  selftest: {
    input: { settings: Settings; only: string; variants: boolean };
    output: Verdict | DeviceInfo;
  };
  profile: { input: { shape: string; promptTokens: number }; output: GpuProfile };
  /** JSON text both ways: a request, and arrays of events. */
  generate: { input: string; output: string };
  /** A request as JSON text, and the tokens of its prompt. */
  count: { input: string; output: number };
  /** JSON text both ways: a request, and its trace. */
  trace: { input: string; output: string };
  /** Gives the embeddings in order, a few at a time. */
  embed: { input: { texts: string[]; truncate: boolean }; output: Float32Array[] };
}

export type ToWorker =
  | { [K in keyof Jobs]: { type: K; id: number; input: Jobs[K]["input"] } }[keyof Jobs]
  | { type: "abort"; id: number };

export type FromWorker =
  | { type: "output"; id: number; output: Jobs[keyof Jobs]["output"] }
  | { type: "end"; id: number; failure?: Failure }
  | { type: "crash"; message: string };
