/** A small agent: the model calls tools, they run, and it reads what they gave. */

import { errorOf, messageOf, TokenrailError } from "./error.js";
import { host } from "./host.js";
import { partsOf } from "./images/parts.js";
import { hasContent, isMcpResult, shownOf } from "./mcp.js";
import { events, type Generate, isForced, resultOf } from "./replies.js";
import { describing, refuseOthers, requireObject, unlessAborted } from "./request.js";
import { validate } from "./schema.js";
import type { ChatResult, GenerationOptions, Json, JsonSchema, Message } from "./types.js";
import type { Options, Schema, StreamEvent, Tool, ToolCall, ToolContext } from "./types.js";
import type { AnyTool, CallOf, ChatModel, MixedContent, StandardSchema, ValueOf } from "./types.js";

const DEFAULT_STEPS = 5;
const DESCRIBING = ["name", "description", "parameters"];
/** How an image is refused: it is bad, or the model can't see. */
const REFUSALS = ["invalid_request", "model_unsupported"];

/** A call that has been answered. If it threw or was declined, the model is told the `error`. */
export interface ToolResult<Call = ToolCall> {
  call: Call;
  output?: unknown;
  error?: string;
}

export type AgentEvent<S extends Schema = JsonSchema, Call = ToolCall> =
  StreamEvent<S, Call> | ({ type: "toolResult" } & ToolResult<Call>);

/** What `beforeStep` may change, for that step alone. */
export type StepChanges<T extends AnyTool = Tool> = Pick<
  GenerationOptions<JsonSchema, T>,
  "tools" | "toolChoice"
>;

/** What an agent needs of its model. */
interface Replier extends Pick<ChatModel, "countTokens"> {
  generate: Generate;
}

type Awaitable<T> = T | PromiseLike<T>;

/** A conversation for an agent. A `toolChoice` that demands a call applies to the first step alone. */
export type AgentRequest<
  S extends Schema = JsonSchema,
  T extends AnyTool = Tool,
> = GenerationOptions<S, T> & {
  messages: readonly Message[];
} & Options<{
    /** The most replies that the model gives. By default 5. */
    maxSteps: number;
    /** Runs a call even if a guard cut one of its values short, such as a path. */
    runForced: boolean;
    /** Told of each step's events, and of each call that has run. */
    onEvent: (event: AgentEvent<S, CallOf<T>>) => void;
    /** Runs the calls of tools that have no `execute`, as an MCP client's `callTool` does. */
    callTool: (call: Pick<ToolCall, "name" | "arguments">, context: ToolContext) => unknown;
    /** Called before each reply, with what has been done so far. */
    beforeStep: (
      done: Pick<AgentResult, "messages" | "steps">,
    ) => Awaitable<StepChanges<T> | undefined>;
    /** Asked before each call, which runs only if it gives `true`. */
    beforeCall: (call: CallOf<T>) => Awaitable<boolean>;
  }>;

/** The last step's result. Any `toolCalls` in it have not run, unless it ran out of steps. */
export interface AgentResult<Value = Json, Call = ToolCall> extends ChatResult<Value, Call> {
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
  steps: { reply: ChatResult<Value, Call>; toolResults: ToolResult<Call>[] }[];
}

/** Defines a tool, and gives its `execute` the type of its `parameters`. */
export function tool<S extends Schema = JsonSchema, Name extends string = string>(definition: {
  name: Name;
  description?: string;
  parameters?: S;
  execute?: (
    input: S extends StandardSchema ? ValueOf<S> : Record<string, Json>,
    context: ToolContext,
  ) => unknown;
}): Tool<Name, S> {
  const { execute, ...described } = definition;
  const unknown = Object.entries(described).filter(([key]) => !DESCRIBING.includes(key));
  refuseOthers(Object.fromEntries(unknown), "tool", `${DESCRIBING.join(", ")} and execute`);
  return { type: "function", function: described, ...(execute && { execute }) };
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

function failed(call: ToolCall, error: string): [ToolResult, MixedContent] {
  return [{ call, error }, `Error: ${error}`];
}

/** Whether a request may have an image, which a count tells without running the model. */
async function canRead(
  model: Replier,
  image: Blob,
  signal: AbortSignal | undefined,
): Promise<boolean> {
  const messages: Message[] = [{ role: "user", content: [{ type: "image", image }] }];
  try {
    await model.countTokens({ messages, signal });
    // A count reads only the size, which an SVG has too.
    if (host.isBrowser) (await createImageBitmap(image)).close();
    return true;
  } catch (thrown) {
    // Any other failure, such as the network's, is for the next step to report.
    return thrown instanceof TokenrailError && !REFUSALS.includes(thrown.code);
  }
}

/** Gives the result, and what the model is shown of it. */
async function execute(
  model: Replier,
  tool: AnyTool | undefined,
  call: ToolCall,
  { signal, callTool, beforeCall }: Request,
  disposed: AbortSignal,
): Promise<[ToolResult, MixedContent]> {
  // A hook that throws is the program's fault, and not something to tell the model of.
  const asking = !beforeCall || signal?.aborted === true || beforeCall(structuredClone(call));
  const consent: unknown = await unlessAborted(asking, signal).catch((thrown: unknown) => {
    if (!signal?.aborted) throw thrown;
  });
  disposed.throwIfAborted();
  if (consent !== true && !signal?.aborted) return failed(call, "the user declined this call");
  try {
    // The conversation keeps the arguments, whatever the tool does to its own.
    const [{ name }, context] = [call, { call, signal }];
    const schema = tool && describing(tool).parameters;
    const input = (await validate(schema, structuredClone(call.arguments), name)) as never;
    signal?.throwIfAborted();
    const running = tool?.execute
      ? tool.execute(input, context)
      : callTool?.({ name, arguments: input }, context);
    // A tool need not heed the signal.
    const output = await unlessAborted(running, signal);
    const isMcp = tool?.execute ? isMcpResult : hasContent;
    if (!isMcp(output))
      return [{ call, output }, (partsOf(output) as MixedContent | undefined) ?? textOf(output)];
    const shown = await shownOf(output, (image) => canRead(model, image, signal));
    if (!output.isError) return [{ call, output }, shown];
    return failed(call, shown && typeof shown === "string" ? shown : "the tool failed");
  } catch (thrown) {
    return failed(call, signal?.aborted ? "it was stopped" : messageOf(thrown));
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
  model: Replier,
  request: Request,
  disposed: AbortSignal,
): Promise<AgentResult> {
  requireObject(request, "the request", "{ messages, tools }");
  if (!Array.isArray(request.messages))
    throw new TokenrailError("invalid_request", "an agent needs `messages`");
  const done: Done = { messages: [...(request.messages as readonly Message[])], steps: [] };
  try {
    return await takeSteps(model, request, disposed, done);
  } catch (thrown) {
    const cause: unknown = disposed.aborted ? disposed.reason : thrown;
    if (!(cause instanceof TokenrailError)) throw cause;
    // A copy, since one error may reject several requests.
    throw Object.assign(errorOf(cause), { done });
  }
}

type Request = AgentRequest<Schema, AnyTool>;
type Done = Pick<AgentResult, "messages" | "steps">;

/** Awaits what `beforeStep` gave. After an abort, the step itself ends at once. */
async function changesBy(
  given: Awaitable<StepChanges<AnyTool> | undefined>,
  disposed: AbortSignal,
  signal: AbortSignal | undefined,
): Promise<StepChanges<AnyTool>> {
  const changes = await unlessAborted(unlessAborted(given, signal), disposed).catch(
    (thrown: unknown) => {
      if (!signal?.aborted) throw thrown;
    },
  );
  const { tools, toolChoice, ...rest } = changes ?? {};
  refuseOthers(rest, "beforeStep", "tools and toolChoice");
  return { tools, toolChoice };
}

async function takeSteps(
  model: Replier,
  request: Request,
  disposed: AbortSignal,
  { messages, steps }: Done,
): Promise<AgentResult> {
  const { maxSteps = DEFAULT_STEPS, runForced = false, onEvent, ...rest } = request;
  const { callTool, beforeStep, beforeCall, ...options } = rest;
  if (
    [callTool, beforeStep, beforeCall].some((it) => it !== undefined && typeof it !== "function")
  ) {
    const problem = "`callTool`, `beforeStep` and `beforeCall` must be functions";
    throw new TokenrailError("invalid_request", problem);
  }
  if (!Number.isSafeInteger(maxSteps) || maxSteps < 1 || typeof runForced !== "boolean") {
    const problem = "`maxSteps` must be a whole number from 1, and `runForced` true or false";
    throw new TokenrailError("invalid_request", problem);
  }
  // It is the agent that makes the conversation grow, where its caller can't step in.
  options.onOverflow ??= "drop";
  const { signal } = options;
  const isConstrained = (options.schema ?? options.regex ?? options.lark ?? options.gbnf) != null;
  for (;;) {
    const changes =
      beforeStep &&
      (await changesBy(beforeStep({ messages: [...messages], steps }), disposed, signal));
    const { tools = options.tools, toolChoice = options.toolChoice } = changes ?? {};
    const toolOf = ({ name }: ToolCall): AnyTool | undefined =>
      tools?.find((tool) => describing(tool).name === name);
    const step = { ...options, tools, toolChoice, messages };
    const reply = await resultOf(events(model.generate, step), onEvent);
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
    if (!callTool && calls.some((call) => !toolOf(call)?.execute)) return stop("noExecute");
    for (const call of calls) {
      disposed.throwIfAborted();
      const running = execute(model, toolOf(call), call, request, disposed);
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
