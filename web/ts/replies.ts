/** What is built on a source of events: schemas, partial values, and whole replies. */

import { TokenrailError } from "./error.js";
import { PartialJson } from "./partial.js";
import { describing, serialize } from "./request.js";
import { validate } from "./schema.js";
import type { Serialized } from "./serialized.js";
import type { AnyTool, ChatRequest, ChatResult, Schema, StreamEvent } from "./types.js";

/** Runs a request. If the signal stops it before it starts, it gives nothing. */
export type Generate = (request: Serialized, signal?: AbortSignal) => AsyncIterable<StreamEvent>;

/** The result of a request that was aborted before it started. */
export function abortedResult(): ChatResult {
  const usage = { promptTokens: 0, cachedTokens: 0, completionTokens: 0 };
  return {
    text: "",
    reasoning: "",
    toolCalls: [],
    forcedCalls: [],
    finishReason: "abort",
    forced: [],
    usage,
  };
}

/** Whether a guard cut short or filled in any part of a reply's call. */
export function isForced({ forced }: Pick<ChatResult, "forced">, call: number): boolean {
  return forced.some((pointer) => `${pointer}/`.startsWith(`/${call}/`));
}

/** The events of a reply. Its value has been through the schema's own validation, but no call has. */
export async function* events(
  generate: Generate,
  request: ChatRequest<Schema, AnyTool>,
): AsyncGenerator<StreamEvent> {
  const serialized = serialize(request);
  const value = (request.schema ?? undefined) === undefined ? undefined : new PartialJson();
  let [call, callIndex] = [new PartialJson(), 0];
  for await (const event of generate(serialized, request.signal)) {
    if (event.type === "result") {
      const { result } = event;
      if (result.value !== undefined) {
        result.value = (await validate(
          request.schema,
          result.value,
          "value",
        )) as typeof result.value;
      }
      yield event;
      return;
    }
    yield event;
    if (event.type === "toolCall") {
      if (event.index !== callIndex) [call, callIndex] = [new PartialJson(), event.index];
      const partial = call.push(event.arguments);
      if (partial !== undefined)
        yield { type: "partialCall", index: event.index, arguments: partial };
    } else if (event.type === "text") {
      const partial = value?.push(event.text);
      if (partial !== undefined) yield { type: "partial", value: partial };
    }
  }
  yield { type: "result", result: abortedResult() };
}

export async function* stream(
  generate: Generate,
  request: ChatRequest<Schema, AnyTool>,
): AsyncGenerator<StreamEvent> {
  for await (const event of events(generate, request)) {
    for (const { name, arguments: input } of event.type === "result"
      ? event.result.toolCalls
      : []) {
      const tool = request.tools?.map(describing).find((tool) => tool.name === name);
      await validate(tool?.parameters, input, name);
    }
    yield event;
  }
}

/** Reads a reply to its end. Warnings that nobody listens for are logged. */
export async function resultOf(
  reply: AsyncIterable<StreamEvent>,
  onEvent?: (event: StreamEvent) => void,
): Promise<ChatResult> {
  for await (const event of reply) {
    if (onEvent) onEvent(event);
    else if (event.type === "warning") console.warn(`tokenrail: ${event.message}`);
    if (event.type === "result") return event.result;
  }
  throw new TokenrailError("internal", "the reply ended without a result");
}
