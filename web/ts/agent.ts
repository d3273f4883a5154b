/** A small agent: the model calls tools, they run, and it reads what they gave. */

import { messageOf, TokenrailError } from "./error.js";
import { partsOf } from "./images/parts.js";
import { events, type Generate, isForced, resultOf } from "./replies.js";
import { refuseOthers, requireObject } from "./request.js";
import { validate } from "./schema.js";
import type { ChatResult, GenerationOptions, Json, JsonSchema, Message } from "./types.js";
import type { Options, Schema, StreamEvent, Tool, ToolCall, ToolContext } from "./types.js";
import type { MixedContent, StandardSchema, ValueOf } from "./types.js";

const DEFAULT_STEPS = 5;
const DESCRIBING = ["name", "description", "parameters"];

/** A call that has run. If it threw, the model is told the `error` and may try again. */
export interface ToolResult {
  call: ToolCall;
  output?: unknown;
  error?: string;
}

export type AgentEvent<S extends Schema = JsonSchema> =
  StreamEvent<S> | ({ type: "toolResult" } & ToolResult);

/** A conversation for an agent. A `toolChoice` that demands a call applies to the first step alone. */
export type AgentRequest<S extends Schema = JsonSchema> = GenerationOptions<S> & {
  messages: readonly Message[];
} & Options<{
    /** The most replies that the model gives. By default 5. */
    maxSteps: number;
    /** Runs a call even if a guard cut one of its values short, such as a path. */
    runForced: boolean;
    /** Told of each step's events, and of each call that has run. */
    onEvent: (event: AgentEvent<S>) => void;
  }>;

/** The last step's result. Any `toolCalls` in it have not run, unless it ran out of steps. */
export interface AgentResult<Value = Json> extends ChatResult<Value> {
  /**
   * - `answer`: the model made no more calls.
   * - `length`: the token limit or a loop ended a reply that has no whole call.
   * - `maxSteps`: its last calls ran, but it has not read their results.
   * - `forced`: a guard had a hand in a call.
   * - `noExecute`: a call is to a tool that has no `execute`, and is yours to answer.
   */
  stopReason: "answer" | "length" | "maxSteps" | "forced" | "noExecute" | "abort";
  /** The conversation, with all that was added to it. */
  messages: Message[];
  steps: { reply: ChatResult<Value>; toolResults: ToolResult[] }[];
}

/** Defines a tool, and gives its `execute` the type of its `parameters`. */
export function tool<S extends Schema = JsonSchema>(definition: {
  name: string;
  description?: string;
  parameters?: S;
  execute?: (
    input: S extends StandardSchema ? ValueOf<S> : Record<string, Json>,
    context: ToolContext,
  ) => unknown;
}): Tool {
  const { execute, ...described } = definition;
  const unknown = Object.entries(described).filter(([key]) => !DESCRIBING.includes(key));
  refuseOthers(Object.fromEntries(unknown), "tool", `${DESCRIBING.join(", ")} and execute`);
  return { type: "function", function: described, ...(execute && { execute }) };
}

/** Settles as `work` does, or as soon as the signal aborts: a tool need not heed it. */
async function unlessAborted<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  let abort = (): void => undefined;
  const aborted = new Promise<never>(
    (_, reject) => (abort = () => reject(new Error("it was stopped"))),
  );
  signal?.addEventListener("abort", abort);
  try {
    if (signal?.aborted) abort();
    return await Promise.race([work, aborted]);
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}

function textOf(output: unknown): string {
  const exact = (_: string, value: unknown): unknown =>
    typeof value === "bigint" ? String(value) : value;
  try {
    return typeof output === "string" ? output : JSON.stringify(output ?? null, exact);
  } catch {
    // It has run, so the model must not be told of an error and call it again.
    return "Done. The result can't be shown.";
  }
}

/** Gives the result, and what the model is shown of it. */
async function execute(
  tool: Tool | undefined,
  call: ToolCall,
  signal?: AbortSignal,
): Promise<[ToolResult, MixedContent]> {
  try {
    // The conversation keeps the arguments, whatever the tool does to its own.
    const input = await validate(
      tool?.function.parameters,
      structuredClone(call.arguments),
      call.name,
    );
    signal?.throwIfAborted();
    const output = await unlessAborted(
      Promise.resolve(tool?.execute?.(input as never, { call, signal })),
      signal,
    );
    return [{ call, output }, (partsOf(output) as MixedContent | undefined) ?? textOf(output)];
  } catch (thrown) {
    return [{ call, error: messageOf(thrown) }, `Error: ${messageOf(thrown)}`];
  }
}

function replyMessage({ text, reasoning, toolCalls, forcedCalls }: ChatResult): Message {
  const calls = [...toolCalls, ...forcedCalls].map(({ id, name, arguments: input }) => ({
    id,
    type: "function" as const,
    function: { name, arguments: input },
  }));
  return {
    role: "assistant",
    content: text,
    ...(reasoning && { reasoning_content: reasoning }),
    ...(calls.length > 0 && { tool_calls: calls }),
  };
}

/** Adds a reply to the conversation, or to the message that it continues. */
function addReply(messages: Message[], reply: ChatResult, isConstrained: boolean): void {
  if (messages.at(-1)?.role === "assistant") messages.pop();
  const { text = "", reasoning = "" } = reply.continued ?? {};
  // A constrained answer has its start in it.
  const whole = isConstrained && reply.text ? reply.text : text + reply.text;
  messages.push(replyMessage({ ...reply, text: whole, reasoning: reasoning + reply.reasoning }));
}

/** `disposed` rejects it, even while a tool runs. */
export async function runAgent(
  generate: Generate,
  request: AgentRequest<Schema>,
  disposed: AbortSignal,
): Promise<AgentResult> {
  requireObject(request, "the request", "{ messages, tools }");
  if (!Array.isArray(request.messages))
    throw new TokenrailError("invalid_request", "an agent needs `messages`");
  const done: Done = { messages: [...(request.messages as readonly Message[])], steps: [] };
  try {
    return await takeSteps(generate, request, disposed, done);
  } catch (thrown) {
    const cause: unknown = disposed.aborted ? disposed.reason : thrown;
    if (!(cause instanceof TokenrailError)) throw cause;
    // A copy, since one error may reject several requests.
    throw Object.assign(new TokenrailError(cause.code, cause.message, cause.place), { done });
  }
}

type Done = Pick<AgentResult, "messages" | "steps">;

async function takeSteps(
  generate: Generate,
  request: AgentRequest<Schema>,
  disposed: AbortSignal,
  { messages, steps }: Done,
): Promise<AgentResult> {
  const { maxSteps = DEFAULT_STEPS, runForced = false, onEvent, ...options } = request;
  if (!Number.isSafeInteger(maxSteps) || maxSteps < 1 || typeof runForced !== "boolean") {
    const problem = "`maxSteps` must be a whole number from 1, and `runForced` true or false";
    throw new TokenrailError("invalid_request", problem);
  }
  // It is the agent that makes the conversation grow, where its caller can't step in.
  options.onOverflow ??= "drop";
  const { signal, tools = [] } = options;
  const isConstrained = (options.schema ?? options.regex ?? options.lark ?? options.gbnf) != null;
  const toolOf = ({ name }: ToolCall): Tool | undefined =>
    tools.find((tool: Partial<Tool>) => tool.function?.name === name);
  for (;;) {
    const reply = await resultOf(events(generate, { ...options, messages }), onEvent);
    const toolResults: ToolResult[] = [];
    const stop = (stopReason: AgentResult["stopReason"]): AgentResult => ({
      ...reply,
      stopReason,
      messages,
      steps,
    });
    steps.push({ reply, toolResults });
    if (reply.finishReason === "abort") return stop("abort");
    const calls = [...reply.toolCalls, ...reply.forcedCalls];
    // It stays out of the conversation, which would otherwise hold a call with no answer.
    if (!runForced && calls.some((_, index) => isForced(reply, index))) return stop("forced");
    if (reply.text || calls.length > 0) addReply(messages, reply, isConstrained);
    if (calls.length === 0) return stop(reply.finishReason === "stop" ? "answer" : "length");
    if (calls.some((call) => !toolOf(call)?.execute)) return stop("noExecute");
    for (const call of calls) {
      disposed.throwIfAborted();
      const running = execute(toolOf(call), call, signal);
      const [result, content] = await unlessAborted(running, disposed);
      toolResults.push(result);
      messages.push({ role: "tool", tool_call_id: call.id, content });
      onEvent?.({ type: "toolResult", ...result });
    }
    if (signal?.aborted) return stop("abort");
    if (steps.length === maxSteps) return stop("maxSteps");
    options.toolChoice = "auto";
  }
}
