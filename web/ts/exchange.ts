/** Runs on a model the requests that `web/dialects` has read, and has it write the replies. */

import type { Exchange } from "./dialects-bindings.js";
import { stringify } from "./exact.js";
import { call } from "./side-module.js";
import type { ChatModel, ChatRequest, Schema, StreamEvent } from "./types.js";

type Writer = Pick<Exchange, "start" | "event" | "end">;

function write(exchange: Writer, event: StreamEvent<Schema>): string[] {
  // A `value` may be anything that Zod has made of it.
  if (event.type === "result")
    return exchange.end(stringify({ ...event.result, value: undefined }));
  const isTheEngines = ["text", "reasoning", "toolCall", "token"].includes(event.type);
  return isTheEngines ? exchange.event(JSON.stringify(event)) : [];
}

/** The chunks of one choice. A request that is refused throws before the first. */
export async function* chunksOf(
  model: ChatModel,
  exchange: Writer,
  request: ChatRequest<Schema>,
  promptTokens = 0,
): AsyncGenerator<string> {
  let warnings: string[] | undefined = [];
  for await (const event of model.stream(request)) {
    request.signal?.throwIfAborted();
    if (event.type === "progress") continue;
    if (event.type === "warning") {
      console.warn(`tokenrail: ${event.message}`);
      warnings?.push(event.message);
      continue;
    }
    if (warnings) yield* exchange.start(warnings, promptTokens);
    warnings = undefined;
    yield* call(() => write(exchange, event));
  }
}
