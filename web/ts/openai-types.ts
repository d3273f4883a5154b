/** As much of OpenAI's chat API as `tokenrail/openai` has. Its own package's types fit these. */

import type { Json, Quote, Schema } from "./types.js";

type Nullable<T> = { [K in keyof T]?: T[K] | null | undefined };

export type CompletionParams = { messages: readonly object[] } & Nullable<{
  /** Any name. It is given back. */
  model: string;
  tools: readonly object[];
  tool_choice: string | object;
  parallel_tool_calls: boolean;
  response_format:
    | { type: "text" }
    | { type: "json_object"; schema?: Schema }
    | {
        type: "json_schema";
        json_schema: { name?: string; schema?: Schema; strict?: boolean | null };
      };
  stop: string | readonly string[];
  max_tokens: number;
  max_completion_tokens: number;
  reasoning_effort: string;
  /** As in llama.cpp and vLLM. */
  chat_template_kwargs: Readonly<Record<string, Json>>;
  temperature: number;
  top_p: number;
  seed: number;
  presence_penalty: number;
  frequency_penalty: number;
  logit_bias: Record<string, number>;
  logprobs: boolean;
  top_logprobs: number;
  /** Only 1. */
  n: number;
  stream: boolean;
  stream_options: { include_usage?: boolean };
  /** tokenrail's own. Only with `close` is a call given that a guard had to complete. */
  on_limit: "close" | "truncate" | "error";
  /** The rest of what the server's route takes. */
  top_k: number;
  min_p: number;
  repeat_penalty: number;
  reasoning_budget: number;
  n_predict: number;
  json_schema: Schema;
  grammar: string;
  regex: string;
  lark: string;
  any_order: boolean;
  show_schema: boolean;
  confidence: boolean;
  labels: readonly string[];
  loop_limit: number;
  stop_when_done: boolean;
  drafting: boolean;
}>;

export interface RequestOptions {
  signal?: AbortSignal | null | undefined;
}

export interface FunctionCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

export interface ReplyMessage {
  role: "assistant";
  content: string | null;
  refusal: null;
  reasoning_content?: string;
  tool_calls?: FunctionCall[];
}

export interface Delta {
  role?: "assistant";
  content?: string;
  reasoning_content?: string;
  tool_calls?: (FunctionCall & { index: number })[];
}

export interface TopLogprob {
  token: string;
  bytes: number[];
  logprob: number;
}

export interface Logprobs {
  content: (TopLogprob & { top_logprobs: TopLogprob[] })[];
  refusal: null;
}

export interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  prompt_tokens_details: { cached_tokens: number };
}

/** `length` also stands for a loop that a guard ended. */
export type FinishReason = "stop" | "tool_calls" | "length";

/** What OpenAI has no field for. Each is left out when it is empty. */
export interface Extras {
  /** Pointers to what a guard cut short or filled in. */
  forced?: string[];
  /** The calls that were left out for that. */
  forced_calls?: { id: string; name: string; arguments: string }[];
  doubted?: Record<string, string>;
  quotes?: Quote[];
  confidence?: Record<string, number>;
  /** Of each of the request's `labels`. */
  probabilities?: Record<string, number>;
  warnings?: string[];
}

export interface Completion extends Extras {
  id: string;
  object: "chat.completion";
  created: number;
  model: string;
  choices: [
    { index: 0; message: ReplyMessage; finish_reason: FinishReason; logprobs: Logprobs | null },
  ];
  usage: Usage;
}

export interface Chunk extends Extras {
  id: string;
  object: "chat.completion.chunk";
  created: number;
  model: string;
  /** Empty in the chunk that has the `usage`. */
  choices: {
    index: number;
    delta: Delta;
    finish_reason: FinishReason | null;
    logprobs: Logprobs | null;
  }[];
  usage?: Usage | null;
}

export interface Client {
  chat: {
    completions: {
      create(
        params: CompletionParams & { stream: true },
        options?: RequestOptions,
      ): Promise<AsyncIterable<Chunk>>;
      create(
        params: CompletionParams & { stream?: false | null },
        options?: RequestOptions,
      ): Promise<Completion>;
      create(
        params: CompletionParams,
        options?: RequestOptions,
      ): Promise<Completion | AsyncIterable<Chunk>>;
    };
  };
}
