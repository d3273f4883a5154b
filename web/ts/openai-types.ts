/** As much of OpenAI's APIs as `tokenrail/openai` has. Its own package's types fit these. */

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
  temperature: number;
  top_p: number;
  seed: number;
  presence_penalty: number;
  frequency_penalty: number;
  logit_bias: Record<string, number>;
  logprobs: boolean;
  top_logprobs: number;
  /** How many choices to write, one after another. */
  n: number;
  stream: boolean;
  stream_options: { include_usage?: boolean };
}> &
  Nullable<OwnParams>;

/** What both routes take beyond OpenAI's fields. */
interface OwnParams {
  /** The name of one of the model's `adapters`. */
  adapter: string;
  /** Only with `close` is a call given that a guard had to complete. */
  on_limit: "close" | "truncate" | "error";
  /** As in llama.cpp and vLLM. */
  chat_template_kwargs: Readonly<Record<string, Json>>;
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
  persist: "none" | "system" | "conversation";
}

export type ResponseParams = Nullable<{
  input: string | readonly object[];
  instructions: string;
  /** Any name. It is given back. */
  model: string;
  tools: readonly object[];
  tool_choice: string | object;
  parallel_tool_calls: boolean;
  text: {
    format?:
      | { type: "text" | "json_object" }
      | { type: "json_schema"; name?: string; schema: Schema; strict?: boolean | null };
  };
  reasoning: Nullable<{ effort: string; summary: string }>;
  include: readonly string[];
  max_output_tokens: number;
  temperature: number;
  top_p: number;
  top_logprobs: number;
  seed: number;
  /** Nothing is stored, whatever it says. */
  store: boolean;
  stream: boolean;
}> &
  Nullable<OwnParams>;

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

/** It has its own extras if it is one of several. */
export interface Choice extends Extras {
  index: number;
  message: ReplyMessage;
  finish_reason: FinishReason;
  logprobs: Logprobs | null;
}

export interface Completion extends Extras {
  id: string;
  object: "chat.completion";
  created: number;
  model: string;
  choices: [Choice, ...Choice[]];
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

export type ItemStatus = "in_progress" | "completed" | "incomplete";

export interface OutputText {
  type: "output_text";
  text: string;
  annotations: never[];
  logprobs: Logprobs["content"];
}

/** An item of a response. It can be sent back as it is, in the next request's `input`. */
export type OutputItem = { id: string; status: ItemStatus } & (
  | { type: "message"; role: "assistant"; content: OutputText[] }
  | {
      type: "reasoning";
      /** The thought is here if the request asks for a summary, and else in `content`. */
      summary: { type: "summary_text"; text: string }[];
      content?: { type: "reasoning_text"; text: string }[];
      encrypted_content?: string;
    }
  | { type: "function_call"; call_id: string; name: string; namespace?: string; arguments: string }
  | { type: "custom_tool_call"; call_id: string; name: string; namespace?: string; input: string }
  | { type: "tool_search_call"; call_id: string; execution: "client"; arguments: unknown }
);

export interface Response extends Extras {
  id: string;
  object: "response";
  created_at: number;
  model: string;
  /** `incomplete` at the token limit, or after a loop that a guard ended. */
  status: ItemStatus;
  incomplete_details: { reason: "max_output_tokens" } | null;
  output: OutputItem[];
  /** The text of its messages. One in a stream lacks this. */
  output_text: string;
  /** Null until it has ended. */
  usage: {
    input_tokens: number;
    input_tokens_details: { cached_tokens: number };
    output_tokens: number;
    output_tokens_details: { reasoning_tokens: number };
    total_tokens: number;
  } | null;
}

type Prose = "output_text" | "reasoning_text" | "reasoning_summary_text";
type InItem<T> = { item_id: string; output_index: number } & T;

export type ResponseEvent = { sequence_number: number } & (
  | { type: `response.${"created" | ItemStatus}`; response: Omit<Response, "output_text"> }
  | { type: `response.output_item.${"added" | "done"}`; output_index: number; item: OutputItem }
  | InItem<{
      type: `response.${"content" | "reasoning_summary"}_part.${"added" | "done"}`;
      part: { type: string; text: string };
    }>
  | InItem<{
      type: `response.${Prose | "function_call_arguments" | "custom_tool_call_input"}.delta`;
      delta: string;
    }>
  | InItem<{ type: `response.${Prose}.done`; text: string }>
  | InItem<{ type: "response.function_call_arguments.done"; name: string; arguments: string }>
  | InItem<{ type: "response.custom_tool_call_input.done"; input: string }>
);

export type EmbeddingParams = { input: string | readonly string[] } & Nullable<{
  /** Any name. It is given back. */
  model: string;
  dimensions: number;
  encoding_format: "float" | "base64";
  /** The name of one of the model's prompts, such as `query` or `document`. */
  prompt_name: string;
  truncate: boolean;
}>;

/** What the replies to lists of texts share. Through `connect` there is no `usage`. */
interface List {
  object: "list";
  model: string;
  usage?: { prompt_tokens: number; total_tokens: number };
}

export interface Embeddings<Vector = number[]> extends List {
  data: { object: "embedding"; index: number; embedding: Vector }[];
}

/** As Cohere's, Jina's and llama.cpp's. OpenAI has no such route. */
export type RerankParams = {
  query: string;
  documents: readonly (string | { text: string })[];
} & Nullable<{ model: string; top_n: number; return_documents: boolean; truncate: boolean }>;

export interface Ranking extends List {
  /** The best is first. */
  results: { index: number; relevance_score: number; document?: { text: string } }[];
}

interface Resource<Params, Whole, Piece> {
  create(
    params: Params & { stream: true },
    options?: RequestOptions,
  ): Promise<AsyncIterable<Piece>>;
  create(params: Params & { stream?: false | null }, options?: RequestOptions): Promise<Whole>;
  create(params: Params, options?: RequestOptions): Promise<Whole | AsyncIterable<Piece>>;
}

export interface Client {
  chat: { completions: Resource<CompletionParams, Completion, Chunk> };
  responses: Resource<ResponseParams, Response, ResponseEvent>;
  embeddings: {
    create(
      params: EmbeddingParams & { encoding_format: "base64" },
      options?: RequestOptions,
    ): Promise<Embeddings<string>>;
    create(params: EmbeddingParams, options?: RequestOptions): Promise<Embeddings>;
  };
  rerank(params: RerankParams, options?: RequestOptions): Promise<Ranking>;
}
