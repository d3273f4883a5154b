/** A model behind the shape of OpenAI's `chat.completions.create`. */

import { TokenrailError } from "./error.js";
import { stringify } from "./exact.js";
import type * as OpenAI from "./openai-types.js";
import { isForced } from "./replies.js";
import { refuseOthers, requireObject } from "./request.js";
import type {
  Candidate,
  ChatRequest,
  ChatResult,
  Message,
  ChatModel,
  Schema,
  Tool,
} from "./types.js";

export type * from "./openai-types.js";

/** These say nothing about the reply. Any other field that is not understood is refused. */
const IGNORED = /^(user|metadata|store|service_tier|safety_identifier|prompt_cache_\w+)$/;

function schemaOf(format: OpenAI.CompletionParams["response_format"]): Schema | undefined {
  if (!format) return undefined;
  const {
    type,
    schema,
    json_schema: named,
    ...rest
  } = format as {
    type: string;
    schema?: Schema | string | null;
    json_schema?: { schema?: Schema | null } | null;
  };
  refuseOthers(rest, "response_format", "type, json_schema and schema");
  // As in the server. WebLLM and llama.cpp take the schema beside the type too.
  const given = schema ?? named?.schema ?? undefined;
  if (named && (named.schema == null || schema != null)) {
    const problem = "`response_format.json_schema` needs a `schema`, and none beside it";
    throw new TokenrailError("invalid_request", problem);
  }
  if (type === "text" && given === undefined) return undefined;
  // The engine refuses a schema that is still text.
  if (type === "json_object") return (given ?? { type: "object" }) as Schema;
  if (type === "json_schema" && given !== undefined) return given as Schema;
  const types = "text, json_object, or json_schema with a `json_schema.schema`";
  throw new TokenrailError("invalid_request", `the type of \`response_format\` must be ${types}`);
}

function toRequest(params: OpenAI.CompletionParams, signal?: AbortSignal): ChatRequest<Schema> {
  requireObject(params, "the request", "{ messages }");
  const given = Object.entries(params).filter(
    ([key, value]) => value != null && !IGNORED.test(key),
  );
  const fields = Object.fromEntries(given) as {
    [K in keyof typeof params]: Exclude<(typeof params)[K], null>;
  };
  const { messages, tools, tool_choice, parallel_tool_calls, response_format, stop, n, ...a } =
    fields;
  const { temperature, top_p, seed, presence_penalty, frequency_penalty, logit_bias, ...b } = a;
  const { max_tokens, max_completion_tokens, logprobs, top_logprobs, on_limit, ...c } = b;
  const { reasoning_effort: effort, chat_template_kwargs: variables, ...d } = c;
  const others = Object.entries(d).filter(
    ([key]) => !["model", "stream", "stream_options"].includes(key),
  );
  refuseOthers(Object.fromEntries(others), "create", "the fields that tokenrail's manual lists");
  if (n !== undefined && n !== 1) throw new TokenrailError("invalid_request", "`n` must be 1");
  return {
    // The engine checks these.
    messages: messages as Message[],
    tools: tools as Tool[] | undefined,
    toolChoice: tool_choice as ChatRequest["toolChoice"],
    parallelToolCalls: parallel_tool_calls,
    schema: schemaOf(response_format),
    stop: typeof stop === "string" ? [stop] : stop,
    maxTokens: max_completion_tokens ?? max_tokens,
    onLimit: on_limit,
    chatTemplateKwargs: effort ? { ...variables, reasoning_effort: effort } : variables,
    topTokens: logprobs ? (top_logprobs ?? 0) : undefined,
    ...{ temperature, topP: top_p, seed, logitBias: logit_bias, signal },
    ...{ presencePenalty: presence_penalty, frequencyPenalty: frequency_penalty },
  };
}

function logprobOf({ bytes, logprob }: Candidate): OpenAI.TopLogprob {
  // OpenAI's figure for a token that is too unlikely to be ranked.
  return {
    token: new TextDecoder().decode(Uint8Array.from(bytes)),
    bytes,
    logprob: logprob ?? -9999,
  };
}

function usageOf({ usage }: ChatResult): OpenAI.Usage {
  return {
    prompt_tokens: usage.promptTokens,
    completion_tokens: usage.completionTokens,
    total_tokens: usage.promptTokens + usage.completionTokens,
    prompt_tokens_details: { cached_tokens: usage.cachedTokens },
  };
}

async function* chunks(
  model: ChatModel,
  request: ChatRequest<Schema>,
  name: string,
  withUsage: boolean,
): AsyncGenerator<OpenAI.Chunk> {
  const [id, created] = [
    `chatcmpl-${Math.random().toString(36).slice(2)}`,
    Math.floor(Date.now() / 1000),
  ];
  const head = { id, object: "chat.completion.chunk", created, model: name } as const;
  let role: Pick<OpenAI.Delta, "role"> = { role: "assistant" };
  const chunk = (delta: OpenAI.Delta, rest?: Partial<OpenAI.Chunk["choices"][0]>): OpenAI.Chunk => {
    const choice = { index: 0, delta: { ...role, ...delta }, finish_reason: null, ...rest };
    role = {};
    return { ...head, choices: [choice] };
  };
  for await (const event of model.stream(request)) {
    if (event.type === "text") yield chunk({ content: event.text });
    else if (event.type === "reasoning") yield chunk({ reasoning_content: event.text });
    else if (event.type === "warning") console.warn(`tokenrail: ${event.message}`);
    else if (event.type === "token" && event.bytes.length > 0) {
      const content = [{ ...logprobOf(event), top_logprobs: event.top.map(logprobOf) }];
      yield chunk({}, { logprobs: { content, refusal: null } });
    } else if (event.type === "result") {
      const result = event.result as ChatResult;
      request.signal?.throwIfAborted();
      // Clients run whatever call they get, so one is sent only once it is known to be the model's own.
      const calls = result.toolCalls;
      for (const [index, { id, name, arguments: input }] of calls.entries()) {
        const call = {
          id,
          type: "function",
          function: { name, arguments: stringify(input) },
        } as const;
        yield chunk({ tool_calls: [{ index, ...call }] });
      }
      const awaitsResults = calls.length > 0 && !calls.some((_, index) => isForced(result, index));
      const otherwise = result.finishReason === "stop" ? "stop" : "length";
      yield chunk({}, { finish_reason: awaitsResults ? "tool_calls" : otherwise });
      if (withUsage) yield { ...head, choices: [], usage: usageOf(result) };
    }
  }
}

async function gather(stream: AsyncIterable<OpenAI.Chunk>): Promise<OpenAI.Completion> {
  const message: OpenAI.ReplyMessage = { role: "assistant", content: null, refusal: null };
  const choice: OpenAI.Completion["choices"][0] = {
    index: 0,
    message,
    finish_reason: "stop",
    logprobs: null,
  };
  for await (const { choices, usage, ...head } of stream) {
    for (const { delta, finish_reason, logprobs } of choices) {
      if (delta.content) message.content = (message.content ?? "") + delta.content;
      if (delta.reasoning_content) {
        message.reasoning_content = (message.reasoning_content ?? "") + delta.reasoning_content;
      }
      for (const { id, type, function: called } of delta.tool_calls ?? []) {
        (message.tool_calls ??= []).push({ id, type, function: called });
      }
      if (logprobs)
        (choice.logprobs ??= { content: [], refusal: null }).content.push(...logprobs.content);
      choice.finish_reason = finish_reason ?? choice.finish_reason;
    }
    if (!usage) continue;
    if (!message.tool_calls) message.content ??= "";
    return { ...head, object: "chat.completion", choices: [choice], usage };
  }
  throw new TokenrailError("internal", "the reply ended without a result");
}

/** Waits for the first chunk, so that a request that is refused rejects, as OpenAI's client does. */
async function started(stream: AsyncGenerator<OpenAI.Chunk>): Promise<AsyncIterable<OpenAI.Chunk>> {
  const first = await stream.next();
  return (async function* () {
    try {
      if (!first.done) yield first.value;
      yield* stream;
    } finally {
      await stream.return(undefined);
    }
  })();
}

/**
 * ```ts
 * const client = openAI(await load("./small.gguf"));
 * const { choices } = await client.chat.completions.create({ messages });
 * ```
 */
export function openAI(model: ChatModel | PromiseLike<ChatModel>): OpenAI.Client {
  async function create(
    params: OpenAI.CompletionParams,
    options?: OpenAI.RequestOptions,
  ): Promise<unknown> {
    const request = toRequest(params, options?.signal ?? undefined);
    const withUsage = !params.stream || !!params.stream_options?.include_usage;
    const stream = chunks(await model, request, params.model ?? "tokenrail", withUsage);
    return params.stream ? started(stream) : gather(stream);
  }
  return { chat: { completions: { create } } } as OpenAI.Client;
}
