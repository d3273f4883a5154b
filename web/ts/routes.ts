/** The module of `web/routes`, and the requests for embeddings and rankings that only it reads. */

import { TokenrailError } from "./error.js";
import type { Given } from "./given.js";
import type { RerankOptions } from "./retrieval-types.js";
import init, { type Batch } from "./routes-bindings.js";
import { call, starter } from "./side-module.js";

export const startRoutes = starter(
  init,
  "routes-bindings_bg.wasm",
  () => new URL("./routes-bindings_bg.wasm", import.meta.url),
);

/** Runs a batch, frees it, and gives the body of its reply. */
export async function replyTo(batch: Batch, given: Given, signal?: AbortSignal): Promise<string> {
  try {
    const request = JSON.parse(call(() => batch.request())) as { texts: string[]; query?: string };
    const { texts, query, ...rest } = request;
    let tokens: number | undefined;
    const options: RerankOptions = { ...rest, signal, onProgress: (it) => (tokens = it.tokens) };
    const model = await given;
    if (!model.embed || !model.rerank)
      throw new TokenrailError("invalid_request", "this model has no `embed` and `rerank`");
    if (query === undefined) {
      for (const vector of await model.embed(texts, options)) batch.embedded(vector);
    } else {
      const ranking = await model.rerank(query, texts, options);
      for (const { index, score } of ranking) batch.ranked(index, score);
    }
    return call(() => batch.reply(tokens));
  } finally {
    batch.free();
  }
}
