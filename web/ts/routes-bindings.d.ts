/** The exports of `web/routes`: those of `web/dialects`, batches, and what HTTP takes. */

import type { Exchange } from "./dialects-bindings.js";

export { default } from "./dialects-bindings.js";

export type Route = "generate" | "count" | "embeddings" | "rerank" | "models" | "model" | "health";

export function routeOf(path: string): Route | undefined;
/** The chunks of its stream are server-sent events. */
export function readExchange(
  path: string,
  body: string,
  entropy: number,
  seconds: number,
): Exchange;
/** The body of a route that has only a count to tell: a prompt's tokens, or the context's. */
export function plainBody(path: string, tokens: number): string;
/** A failure is the JSON of a `code`, `message`, `place`, and two counts as `overflow`. */
export function statusOf(failure: string): number;
export function errorBody(path: string, status: number, failure: string): string;
export function failStream(exchange: Exchange, failure: string): string[];

/** A request for embeddings or for a ranking that has been read, and its results so far. */
export class Batch {
  private constructor();
  static read(route: "embeddings" | "rerank", body: string, refusesUnknown: boolean): Batch;
  /** The `texts`, any `query`, and the options of the model's `embed` or `rerank`. */
  request(): string;
  embedded(vector: Float32Array): void;
  ranked(index: number, score: number): void;
  reply(tokens: number | undefined): string;
  free(): void;
}
