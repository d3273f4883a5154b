/** A provider for the Vercel AI SDK, versions 6 and 7. */

import { toRequest } from "./ai-request.js";
import { named } from "./ai-retrieval.js";
import type * as Sdk from "./ai-types.js";
import { TokenrailError } from "./error.js";
import { placeOfBigInt } from "./exact.js";
import type { ChatModel, ChatResult, ToolCall } from "./types.js";

export { embeddingModel, rerankingModel } from "./ai-retrieval.js";
export type { EmbeddingModel, LanguageModel, RerankingModel } from "./ai-types.js";

type Part = Sdk.StreamPart;

const REASONS = {
  stop: "stop",
  tool_calls: "tool-calls",
  length: "length",
  loop: "length",
  abort: "other",
} as const;

function finish({ finishReason: raw, usage, forced, toolCalls }: ChatResult): Part {
  const { promptTokens: total, cachedTokens: cacheRead, completionTokens } = usage;
  return {
    type: "finish",
    // Under any other reason the SDK leaves calls unanswered, and fails at the next message.
    finishReason: { unified: toolCalls.length > 0 ? "tool-calls" : REASONS[raw], raw },
    usage: {
      inputTokens: { total, noCache: total - cacheRead, cacheRead, cacheWrite: undefined },
      outputTokens: { total: completionTokens, text: undefined, reasoning: undefined },
    },
    providerMetadata: { tokenrail: { forced } },
  };
}

/** The SDK parses the model's JSON itself, into numbers. */
function refuseRounding(value: unknown, name: string): void {
  const place = placeOfBigInt(value, name);
  if (place === undefined) return;
  const problem = "the AI SDK would round this integer. Make it a string in the schema";
  throw new TokenrailError("validation_failed", `${place}: ${problem}`, place);
}

/** A call is announced only with the result, since the SDK has no way to take one back. */
function* callParts({ id, name: toolName, arguments: parsed }: ToolCall): Generator<Part> {
  const input = JSON.stringify(parsed);
  yield { type: "tool-input-start", id, toolName };
  yield { type: "tool-input-delta", id, delta: input };
  yield { type: "tool-input-end", id };
  yield { type: "tool-call", toolCallId: id, toolName, input };
}

async function* parts(model: ChatModel, call: Sdk.LanguageCall): AsyncGenerator<Part> {
  const request = toRequest(call);
  let warnings: Sdk.Warning[] | undefined = [];
  let open: { kind: "text" | "reasoning"; id: string } | undefined;
  let blocks = 0;
  for await (const event of model.stream(request)) {
    if (event.type === "progress") continue;
    if (event.type === "warning") {
      warnings?.push({ type: "other", message: event.message });
      continue;
    }
    if (warnings) yield { type: "stream-start", warnings };
    warnings = undefined;
    const isText = event.type === "text" || event.type === "reasoning";
    if (
      open &&
      (event.type === "result" || event.type === "toolCall" || (isText && open.kind !== event.type))
    ) {
      yield { type: `${open.kind}-end`, id: open.id };
      open = undefined;
    }
    if (isText) {
      if (!open) {
        open = { kind: event.type, id: String(blocks++) };
        yield { type: `${event.type}-start`, id: open.id };
      }
      yield { type: `${event.type}-delta`, id: open.id, delta: event.text };
    } else if (event.type === "result") {
      call.abortSignal?.throwIfAborted();
      const { value, toolCalls } = event.result;
      refuseRounding(value, "value");
      for (const each of toolCalls) refuseRounding(each.arguments, each.name);
      for (const each of toolCalls) yield* callParts(each);
      yield finish(event.result);
    }
  }
}

async function gather(stream: AsyncIterable<Part>): Promise<Sdk.Generated> {
  const content: Sdk.Generated["content"] = [];
  let [warnings, block]: [Sdk.Warning[], { text: string }] = [[], { text: "" }];
  for await (const part of stream) {
    if (part.type === "stream-start") warnings = part.warnings;
    else if (part.type === "tool-call") content.push(part);
    else if (part.type === "text-delta" || part.type === "reasoning-delta")
      block.text += part.delta;
    else if (part.type === "text-start" || part.type === "reasoning-start") {
      const started = {
        type: part.type === "text-start" ? "text" : "reasoning",
        text: "",
      } as const;
      content.push(started);
      block = started;
    } else if (part.type === "finish") {
      const { finishReason, usage, providerMetadata } = part;
      return { content, warnings, finishReason, usage, providerMetadata };
    }
  }
  throw new TokenrailError("internal", "the reply ended without a result");
}

/**
 * ```ts
 * const { text } = await generateText({ model: tokenrail(load("./small.gguf")), prompt: "Hello" });
 * ```
 */
export function tokenrail(
  model: ChatModel | PromiseLike<ChatModel>,
  modelId = "local",
): Sdk.LanguageModel {
  return {
    ...named(modelId),
    supportedUrls: {},
    doGenerate: async (call) => gather(parts(await model, call)),
    async doStream(call) {
      const source = parts(await model, call);
      // A request that is refused rejects here, as a provider's HTTP error would.
      const first = await source.next();
      const pass = (to: ReadableStreamDefaultController<Part>, next: IteratorResult<Part>): void =>
        next.done ? to.close() : to.enqueue(next.value);
      const stream = new ReadableStream<Part>({
        start: (to) => pass(to, first),
        pull: async (to) => pass(to, await source.next()),
        async cancel() {
          await source.return(undefined);
        },
      });
      return { stream };
    },
  };
}
