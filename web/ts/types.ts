import type { AgentRequest, AgentResult } from "./agent.js";
import type { Retriever } from "./retrieval-types.js";
import type { Trace } from "./trace.js";

/** An object type whose optional fields may also be given as `undefined`. */
export type Options<T> = { [K in keyof T]?: T[K] | undefined };

/** Any JSON value. An integer that a number would round is a `bigint`. */
export type Json = null | boolean | number | bigint | string | Json[] | { [key: string]: Json };

/** A JSON Schema, as plain data. */
export type JsonSchema = boolean | object;

/** A schema of a library that follows Standard Schema and can give its JSON Schema, such as Zod 4. */
export interface StandardSchema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly vendor: string;
    readonly validate: (value: unknown) => Validation<Output> | Promise<Validation<Output>>;
    readonly jsonSchema?: { readonly input: (options: { target: "draft-2020-12" }) => object };
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

type Validation<Output> =
  | { readonly value: Output; readonly issues?: undefined }
  | {
      readonly issues: readonly {
        readonly message: string;
        readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
      }[];
    };

export type Schema = JsonSchema | StandardSchema;

/** The type of a whole value under a schema. */
export type ValueOf<S> = S extends StandardSchema<unknown, infer Output> ? Output : Json;

/** The type of one that is still being written, before any transform. */
export type PartialOf<S> =
  S extends StandardSchema<infer Input, unknown> ? Unfinished<Input> : Json;

type Unfinished<T> = T extends string
  ? string
  : T extends readonly (infer Item)[]
    ? Unfinished<Item>[]
    : T extends object
      ? { [K in keyof T]?: Unfinished<T[K]> }
      : T;

/**
 * Where a model comes from:
 * - a Hugging Face id, `owner/repo`, `owner/repo:Q4_K_M` or `owner/repo/file.gguf`;
 * - the URL of a `.gguf` file, or of a folder with `config.json` and safetensors. Start a relative
 *   one with `./` or `/`;
 * - a GGUF `File`, or the `File`s of such a folder;
 * - in Node, the path of a GGUF or of such a folder.
 */
export type ModelSource = string | URL | Blob | Iterable<File> | ArrayLike<File>;

/** What runs a model. */
export type Backend = "webgpu" | "cpu";

/** How far the weights have loaded, in bytes. */
export interface Progress {
  loaded: number;
  total: number;
  /** Whether they are the image encoder's, which are counted on their own. */
  vision?: boolean;
  /** The same for the draft model's. */
  draft?: boolean;
}

/** How to load a model. */
export type LoadOptions = Options<{
  /** `auto`, the default, is WebGPU on a hardware adapter and otherwise the CPU. */
  backend: Backend | "auto";
  /**
   * Quantises float weights as they load. By default they stay as they are stored, but without a GPU
   * an encoder that embeds becomes `Q8_0`. `F32` keeps it exact.
   */
  quantize: "Q8_0" | "Q4_0" | "Q4_K_M" | "F32";
  /** How keys and values are kept. `Q8` takes about half the memory of the default, `Q16`. */
  kvCache: "Q16" | "Q8";
  /** Tokens of prompt and reply together. By default the model's own limit, as far as memory allows. */
  context: number;
  /** For the CPU. More than one needs a cross-origin isolated page. By default it suits the device. */
  threads: number;
  /** The server that resolves Hugging Face ids. By default `https://huggingface.co`. */
  hub: string | URL;
  /** The branch, tag or commit of a Hugging Face id. By default `main`. */
  revision: string;
  /** An access token for a gated or private repository. It is sent to the hub alone. */
  token: string;
  /** `false` neither reads nor fills the cache of downloaded models. */
  cache: boolean;
  /** `false` gives this load a copy of its own, which no other load or tab uses. */
  share: boolean;
  /** `false` loads damaged weights too, which then give nonsense or a late error. */
  checkWeights: boolean;
  /** The most tokens for one image. By default the model's own number, or less if that is very large. */
  imageTokens: number;
  /** The file of a GGUF's image encoder, given as a model is. By default it is looked for. */
  mmproj: string | URL | Blob;
  /** Loads the image encoder now, and not at the first image, so that no network is needed then. */
  preloadVision: boolean;
  /** LoRA adapters by name, each given as a model is. A request picks one with `adapter`. */
  adapters: Readonly<Record<string, ModelSource>>;
  /** A small model of the same family, or Gemma 4's assistant, whose guesses make the same replies come faster. */
  draftModel: ModelSource;
  /** Has Qwen3.5's own multi-token prediction layer make those guesses. */
  mtp: boolean;
  /** Called as the weights arrive, and later for those of the image encoder. */
  onProgress: (progress: Progress) => void;
  /** Stops loading: the promise rejects with the signal's reason. */
  signal: AbortSignal;
}>;

/** A message's text, whole or in parts, which are joined with line breaks. */
export type Content = string | readonly { type: "text"; text: string }[];

/** An instance of one of these globals, in a program whose types have them. */
type Instance<Name> = Name extends string
  ? typeof globalThis extends Record<Name, { prototype: infer T }>
    ? T
    : never
  : never;

/** A URL, a file or its bytes, or in a browser something that shows an image, as it is at the call. */
export type ImageSource =
  | string
  | URL
  | Blob
  | ArrayBuffer
  | ArrayBufferView
  | Instance<"ImageBitmap" | "ImageData" | "OffscreenCanvas" | "VideoFrame">
  | Instance<"HTMLCanvasElement" | "HTMLImageElement" | "HTMLVideoElement" | "SVGImageElement">;

/** `low` shows the model one small view, which is quickest. */
export type ImageDetail = "auto" | "low" | "high";

/** An image in a message. The second shape is OpenAI's. */
export type ImagePart =
  | { type: "image"; image: ImageSource; detail?: ImageDetail | undefined }
  | { type: "image_url"; image_url: string | { url: string; detail?: ImageDetail | undefined } };

/** Text, or text and images in the order that the model is to see them. */
export type MixedContent = string | readonly ({ type: "text"; text: string } | ImagePart)[];

/** A call in an earlier assistant message. `arguments` is an object, or its JSON text. */
export interface MessageToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string | Record<string, Json> };
}

/** One turn of a conversation, in OpenAI's shape. A last one of the assistant's is continued. */
export type Message =
  | { role: "system"; content: Content }
  | { role: "user"; content: MixedContent }
  | {
      role: "assistant";
      content?: Content | null;
      /** The reply's `reasoning`, which a model goes on from after its calls. */
      reasoning_content?: string;
      tool_calls?: readonly MessageToolCall[];
    }
  | { role: "tool"; content: MixedContent; tool_call_id: string };

/** A function that the model may call, in OpenAI's shape. */
export interface Tool<Name extends string = string, S extends Schema = Schema> {
  type: "function";
  function: { name: Name; description?: string; parameters?: S };
  /** What `agent` runs. A result is sent to the model as JSON, unless it is a string or has an image. */
  execute?: (input: never, context: ToolContext) => unknown;
}

/** A tool as a Model Context Protocol client lists it. Its other fields are not shown to the model. */
export interface McpTool extends Pick<Tool, "execute"> {
  name: string;
  description?: string | undefined;
  inputSchema: Schema;
}

export type AnyTool = Tool | McpTool;

/** What a tool is told beside its input. */
export interface ToolContext {
  call: ToolCall;
  /** The request's. */
  signal: AbortSignal | undefined;
}

/** Whether the model may, must not or must call a tool, or which one it must call. */
export type ToolChoice =
  "auto" | "none" | "required" | { type: "function"; function: { name: string } };

/** What a reply must look like, and how it is sampled. */
export type GenerationOptions<S extends Schema = JsonSchema, T extends AnyTool = Tool> = Options<{
  /** The name of one of the model's `adapters`. By default it runs without any. */
  adapter: string;
  tools: readonly T[];
  /** By default `auto`. */
  toolChoice: ToolChoice;
  /** Whether one reply may hold several calls. */
  parallelToolCalls: boolean;
  /**
   * The reply is JSON that this accepts. A string is a schema's JSON text. Give at most one of
   * `schema`, `regex`, `lark`, `gbnf`.
   */
  schema: S | string;
  /** `false` leaves the schema out of the prompt, where the model otherwise reads it. */
  showSchema: boolean;
  /** Asks for the result's `confidence`. */
  confidence: boolean;
  /** The whole reply matches this pattern. */
  regex: string;
  /** The reply is in this Lark grammar's language. */
  lark: string;
  /** The reply is in this GBNF grammar's language. */
  gbnf: string;
  /** Texts that end the reply, and are left out of it. */
  stop: readonly string[];
  /** By default, the rest of the context. */
  maxTokens: number;
  /**
   * At the limit, constrained output is closed validly, cut off, or an error. By default it is
   * closed, but a call that had to be completed is in `forcedCalls`; `close` puts it in `toolCalls`.
   */
  onLimit: "close" | "truncate" | "error";
  /**
   * A conversation that is too long for the context is an error, or has its old turns left out and
   * its long tool results shortened. By default `agent` drops, and all else fails.
   */
  onOverflow: "error" | "drop";
  /** Tokens of exact repetition that make a loop. By default 320; 0 turns the guard off. */
  loopLimit: number;
  /** Ends a complete constrained reply when the model wants to leave the format. On by default. */
  stopWhenDone: boolean;
  /** The most tokens that a reasoning model may think for. 0 turns reasoning off, and more turns it on. */
  reasoningBudget: number;
  /** More variables for the chat template, such as `{ preserve_thinking: true }`. */
  chatTemplateKwargs: Readonly<Record<string, Json>>;
  /** Lets an object's required properties come in any order, not only the schema's. */
  anyOrder: boolean;
  /**
   * What of a long prompt has its cache stored with the cached model, so that it outlives a reload.
   * By default `system`: the system messages and the tools.
   */
  persist: "none" | "system" | "conversation";
  /** `false` runs one forward pass for each token, even where the next are forced or easily guessed. */
  drafting: boolean;
  /** Asks for a `token` event for each token, with up to 20 of the likeliest. It turns drafting off. */
  topTokens: number;
  /** 0 always takes the likeliest token. By default the answer does, and reasoning has the model's own. */
  temperature: number;
  topK: number;
  topP: number;
  minP: number;
  /** A whole number from 0 that makes sampling repeat. With a `temperature`, random by default. */
  seed: number;
  repeatPenalty: number;
  presencePenalty: number;
  frequencyPenalty: number;
  /** What to add to the logit of each token id. */
  logitBias: Readonly<Record<number, number>>;
  /** Ends the reply early. The result then has `finishReason: "abort"`; nothing is thrown. */
  signal: AbortSignal;
}>;

/** A conversation to reply to, or a raw `prompt` to continue without the chat template. */
export type ChatRequest<
  S extends Schema = JsonSchema,
  T extends AnyTool = Tool,
> = GenerationOptions<S, T> &
  ({ messages: readonly Message[]; prompt?: never } | { prompt: string; messages?: never });

/** A call whose name is a tool's, and whose arguments that tool's schema accepts. */
export interface ToolCall<Name extends string = string, Input = unknown> {
  id: string;
  name: Name;
  arguments: Input & Record<string, Json>;
}

/** A call to one of some tools. Testing its `name` gives its `arguments` that tool's type. */
export type CallOf<T> = T extends {
  function: { name: infer Name extends string; parameters?: infer S };
}
  ? ToolCall<Name, S extends StandardSchema<infer Input, unknown> ? Input : unknown>
  : ToolCall;

/** Why a reply ended. */
export type FinishReason = "stop" | "tool_calls" | "length" | "loop" | "abort";

/** Token counts. `cachedTokens` is the part of the prompt that an earlier request had computed. */
export interface Usage {
  promptTokens: number;
  cachedTokens: number;
  completionTokens: number;
}

/** A string of a reply, and where the conversation has it. */
export interface Quote {
  /** To the string, as in `forced`. */
  pointer: string;
  /** The index of the message, or 0 for a raw `prompt`. */
  message: number;
  /** What to give `slice` on that message's text. */
  start: number;
  end: number;
}

/** The part of a tool's result that the model was not shown. */
export interface Shortened {
  /** The index of the message. */
  message: number;
  /** What to give `slice` on that message's text. */
  start: number;
  end: number;
}

/** A finished reply. */
export interface ChatResult<Value = Json, Call = ToolCall> {
  text: string;
  reasoning: string;
  /** What the last message had of the reply, if it was the assistant's. */
  continued?: { text: string; reasoning: string };
  /** The parsed reply, under a `schema`. There is none if the reply was cut off, or is calls. */
  value?: Value;
  /** The calls to run. */
  toolCalls: Call[];
  /** A call that a guard cut short or filled in, and any after it. It is not what the model meant. */
  forcedCalls: Call[];
  finishReason: FinishReason;
  /** JSON pointers to what a guard cut short or filled in: in `value`, or in both lists of calls as one. */
  forced: string[];
  /** What the model wrote for optional fields that were left out as made up, by their pointers. */
  doubted?: Record<string, string>;
  /** If a schema has `x-quote`, where each string that is a passage of the conversation stands. */
  quotes?: Quote[];
  /** If it was asked for, the probability of each call and each scalar, by pointers as in `forced`. */
  confidence?: Record<string, number>;
  /** Whether `onLimit: "truncate"` cut it off, so that its events may end in half a call. */
  truncated?: boolean;
  /** The indices of the messages that `onOverflow: "drop"` left out, if any. */
  dropped?: number[];
  /** What it left out of tools' results, if anything. */
  shortened?: Shortened[];
  usage: Usage;
}

/** A question whose answer is one of some labels. */
export type ChooseRequest<Label extends string = string> = {
  labels: readonly Label[];
} & Pick<
  GenerationOptions,
  "adapter" | "showSchema" | "chatTemplateKwargs" | "onOverflow" | "signal"
> &
  ({ messages: readonly Message[]; prompt?: never } | { prompt: string; messages?: never });

/** The likeliest label, and the probability of each. They add up to 1. */
export interface Choice<Label extends string = string> {
  label: Label;
  probabilities: Record<Label, number>;
  usage: Usage;
}

/** A token, and what the model and the constraint made of it. */
export interface Candidate {
  id: number;
  /** They may be part of a character. An end token has none. */
  bytes: number[];
  /** The logarithm of its probability, before the mask and sampling. A guard's token has none. */
  logprob?: number;
  allowed: boolean;
}

/** A token of a reply. */
export interface TokenNote extends Candidate {
  /** `forced`: the constraint removed the model's first choice. `guard`: the model was not asked. */
  origin: "free" | "forced" | "guard";
  /** The model's likeliest tokens, in order. */
  top: Candidate[];
}

/** A piece of a reply. The last is always the `result`. Skip types that you don't know. */
export type StreamEvent<S extends Schema = JsonSchema, Call = ToolCall> =
  /** How many tokens of a long prompt have been read, those from the cache included. */
  | { type: "progress"; read: number; total: number }
  | { type: "text"; text: string }
  | { type: "reasoning"; text: string }
  /** More of the JSON text of call number `index`, to show. Its first event has `id` and `name`. */
  | { type: "toolCall"; index: number; id?: string; name?: string; arguments: string }
  /** The value so far, under a `schema`. Later events share its finished parts: don't change it. */
  | { type: "partial"; value: PartialOf<S> }
  /** A call's arguments so far, in the same way. */
  | { type: "partialCall"; index: number; arguments: Json }
  | ({ type: "token" } & TokenNote)
  /** Something about the request that its author should know. */
  | { type: "warning"; message: string }
  | { type: "result"; result: ChatResult<ValueOf<S>, Call> };

/** Whether a load found its model in the cache, put it there, or did neither. */
export type CacheUse = "hit" | "stored" | "none";

/** What runs a model. */
export interface DeviceInfo {
  readonly backend: Backend;
  /** The WebGPU adapter, or the CPU's instruction set: `relaxed-simd` or `simd128`. */
  readonly device: string;
  /** The threads that compute, on the CPU. */
  readonly threads: number;
  /** The variants that compute on WebGPU, such as `matvec dots+subgroups, matmul f16`. */
  readonly kernels: string | undefined;
  /** Why `auto` chose the CPU, if it did. */
  readonly fallbackReason: string | undefined;
}

/** What a loaded model and a server's have in common. */
export interface ChatModel {
  /** How many tokens a prompt and its reply may have together. */
  readonly context: number;
  /** Generates a reply. */
  chat<S extends Schema = JsonSchema, const T extends AnyTool = Tool>(
    request: ChatRequest<S, T>,
  ): Promise<ChatResult<ValueOf<S>, CallOf<T>>>;
  /** Generates a reply piece by piece, from when the loop starts. Leaving the loop ends the work. */
  stream<S extends Schema = JsonSchema, const T extends AnyTool = Tool>(
    request: ChatRequest<S, T>,
  ): AsyncIterableIterator<StreamEvent<S, CallOf<T>>>;
  /** Replies, runs the calls of tools that have an `execute`, and replies again, until it answers. */
  agent<S extends Schema = JsonSchema, const T extends AnyTool = Tool>(
    request: AgentRequest<S, T>,
  ): Promise<AgentResult<ValueOf<S>, CallOf<T>>>;
  /** Weighs each label as the answer, and writes nothing. An abort rejects with the signal's reason. */
  choose<const Label extends string>(request: ChooseRequest<Label>): Promise<Choice<Label>>;
  /** The `promptTokens` that a request would have, even if the context is too small for them. */
  countTokens(request: ChatRequest<Schema, AnyTool>): Promise<number>;
  /** Frees the model, unless another load shares it. Unfinished and later requests reject with the code `disposed`. */
  dispose(): Promise<void>;
}

/** A loaded model, in a worker. Requests that overlap run one after another. */
export interface Model extends ChatModel, Retriever, DeviceInfo {
  readonly cache: CacheUse;
  /**
   * Runs a request an op at a time, and has the CPU reference check each op, which reads the weights
   * again. Without `maxTokens` it generates only two tokens.
   */
  trace(request: ChatRequest<Schema, AnyTool>): Promise<Trace>;
}
