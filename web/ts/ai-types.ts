/**
 * As much of the AI SDK's specification for providers as `tokenrail/ai` uses. It is the third, which
 * versions 6 and 7 of the SDK both take. Types from the SDK's own package would become `any` wherever
 * that is not installed beside this one.
 */

/** Under `tokenrail`, fields of our own request. */
type ProviderOptions = Record<string, Record<string, unknown>>;

interface Call {
  abortSignal?: AbortSignal;
  providerOptions?: ProviderOptions;
}

/** A part of a user's message or of a tool's result: a text, a file, or something that is refused. */
export interface ContentPart {
  type: string;
  text?: string;
  /** Bytes, their base64, or a URL. */
  data?: Uint8Array | string | URL;
  url?: string;
  mediaType?: string;
  providerOptions?: ProviderOptions;
}

export type ToolOutput =
  | { type: "text" | "error-text"; value: string }
  | { type: "json" | "error-json"; value: unknown }
  | { type: "execution-denied"; reason?: string }
  | { type: "content"; value: ContentPart[] };

type ReplyPart =
  | { type: "text" | "reasoning"; text: string }
  | { type: "tool-call"; toolCallId: string; toolName: string; input: unknown }
  | { type: "tool-result"; toolCallId: string; output: ToolOutput }
  | { type: "file" | "tool-approval-response" };

export type Message =
  | { role: "system"; content: string }
  | { role: "user"; content: ContentPart[] }
  | { role: "assistant" | "tool"; content: ReplyPart[] };

export type Tool =
  | { type: "function"; name: string; description?: string; inputSchema: object }
  | { type: "provider"; id: string };

export interface LanguageCall extends Call {
  prompt: Message[];
  tools?: Tool[];
  toolChoice?: { type: "auto" | "none" | "required" } | { type: "tool"; toolName: string };
  responseFormat?: { type: "text" } | { type: "json"; schema?: object };
  /** An effort, from version 7. */
  reasoning?: string;
  maxOutputTokens?: number;
  stopSequences?: string[];
  temperature?: number;
  topK?: number;
  topP?: number;
  seed?: number;
  presencePenalty?: number;
  frequencyPenalty?: number;
}

export interface Warning {
  type: "other";
  message: string;
}

interface ToolCall {
  type: "tool-call";
  toolCallId: string;
  toolName: string;
  input: string;
}

interface Ending {
  finishReason: { unified: "stop" | "tool-calls" | "length" | "other"; raw: string };
  usage: {
    inputTokens: { total: number; noCache: number; cacheRead: number; cacheWrite: undefined };
    outputTokens: { total: number; text: undefined; reasoning: undefined };
  };
  providerMetadata: { tokenrail: { forced: string[] } };
}

type Prose<Kind extends string> =
  | { type: `${Kind}-start`; id: string }
  | { type: `${Kind}-delta`; id: string; delta: string }
  | { type: `${Kind}-end`; id: string };

export type StreamPart =
  | { type: "stream-start"; warnings: Warning[] }
  | Prose<"text">
  | Prose<"reasoning">
  | { type: "tool-input-start"; id: string; toolName: string }
  | { type: "tool-input-delta"; id: string; delta: string }
  | { type: "tool-input-end"; id: string }
  | ToolCall
  | ({ type: "finish" } & Ending);

export interface Generated extends Ending {
  content: ({ type: "text"; text: string } | { type: "reasoning"; text: string } | ToolCall)[];
  warnings: Warning[];
}

export interface Named {
  readonly specificationVersion: "v3";
  readonly provider: string;
  readonly modelId: string;
}

/** For `generateText`, `streamText` and the SDK's agents. */
export interface LanguageModel extends Named {
  supportedUrls: Record<string, RegExp[]>;
  doGenerate: (call: LanguageCall) => Promise<Generated>;
  doStream: (call: LanguageCall) => Promise<{ stream: ReadableStream<StreamPart> }>;
}

/** For `embed` and `embedMany`. */
export interface EmbeddingModel extends Named {
  readonly maxEmbeddingsPerCall: number;
  readonly supportsParallelCalls: boolean;
  doEmbed: (
    call: Call & { values: string[]; dimensions?: number },
  ) => Promise<{ embeddings: number[][]; usage?: { tokens: number }; warnings: Warning[] }>;
}

/** For `rerank`. */
export interface RerankingModel extends Named {
  doRerank: (
    call: Call & { query: string; documents: { values: (string | object)[] }; topN?: number },
  ) => Promise<{ ranking: { index: number; relevanceScore: number }[] }>;
}
