/** Turns a request into the JSON text that the engine validates. */

import { messageOf, TokenrailError } from "./error.js";
import { stringify } from "./exact.js";
import { changeImages } from "./images/parts.js";
import { isStandard, toJsonSchema } from "./schema.js";
import type { Part, Placed, Serialized } from "./serialized.js";
import type { AnyTool, ChatRequest, McpTool, Schema, Tool } from "./types.js";

/** Refuses an argument that is not an object, as plain JavaScript may pass. */
export function requireObject(value: unknown, name: string, example: string): void {
  if (typeof value !== "object" || value === null || Array.isArray(value)) {
    throw new TokenrailError("invalid_request", `${name} must be an object, such as ${example}`);
  }
}

/** Refuses the options that are left when a function has taken those that it knows. */
export function refuseOthers(rest: object, name: string, known: string): void {
  const [unknown] = Object.keys(rest);
  if (unknown !== undefined) {
    const message = `\`${name}\` has no \`${unknown}\`: it takes ${known}`;
    throw new TokenrailError("invalid_request", message);
  }
}

export function requireFlag(value: unknown, name: string): void {
  if (typeof value !== "boolean") {
    throw new TokenrailError("invalid_request", `\`${name}\` must be true or false`);
  }
}

/** Refuses a `signal` that is not one, such as its controller. */
export function requireSignal(signal: unknown): void {
  if (signal !== undefined && typeof (signal as AbortSignal | null)?.aborted !== "boolean") {
    throw new TokenrailError("invalid_request", "`signal` must be an AbortSignal");
  }
}

/** A signal that follows some others, and a function that aborts it and lets go of them. */
export function linked(...causes: (AbortSignal | undefined)[]): [AbortSignal, () => void] {
  const left = new AbortController();
  const leave = (): void => {
    left.abort();
    for (const cause of causes) cause?.removeEventListener("abort", leave);
  };
  for (const cause of causes) cause?.addEventListener("abort", leave);
  if (causes.some((cause) => cause?.aborted)) leave();
  return [left.signal, leave];
}

/** Settles as `work` does, or rejects with the signal's reason as soon as that aborts. */
export async function unlessAborted<T>(work: T, signal?: AbortSignal): Promise<Awaited<T>> {
  let abort = (): void => undefined;
  const aborted = new Promise<never>(
    (_, reject) => (abort = () => reject(signal?.reason as Error)),
  );
  signal?.addEventListener("abort", abort);
  try {
    if (signal?.aborted) abort();
    return await Promise.race([work, aborted]);
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}

/** Names a value that `JSON.stringify` would drop or change in silence, loosening a constraint. */
function lossyKind(value: unknown): string | undefined {
  if (typeof value === "number") return Number.isFinite(value) ? undefined : String(value);
  if (["function", "symbol"].includes(typeof value)) return `a ${typeof value}`;
  if (typeof value !== "object" || value === null || Array.isArray(value)) return undefined;
  if (isStandard(value)) return "a validation library's schema, inside a JSON Schema";
  const tag = Object.prototype.toString.call(value).slice("[object ".length, -1);
  return tag === "Object" || tag === "Module" ? undefined : `a ${tag}`;
}

function onlyJson(key: string, value: unknown): unknown {
  // Half a surrogate pair, left by slicing a string, has no UTF-8 form.
  if (typeof value === "string") return value.toWellFormed();
  const kind = lossyKind(value);
  if (kind) throw new TypeError(`\`${key}\` is ${kind}`);
  return value;
}

export function randomSeed(): number {
  return Math.floor(Math.random() * Number.MAX_SAFE_INTEGER);
}

/** What the model is told of a tool. The engine refuses whatever is no tool. */
function describeTool(tool: AnyTool | null, index: number): unknown {
  if (typeof tool !== "object" || !tool || Array.isArray(tool)) return tool;
  const { function: own } = tool as Partial<Tool>;
  const parameters = toJsonSchema(describing(tool).parameters, `tools[${index}]`);
  if (own) return { ...tool, execute: undefined, function: { ...own, parameters } };
  return { ...tool, execute: undefined, inputSchema: parameters };
}

/** A tool's name and schema, in either shape. */
export function describing(tool: AnyTool): {
  name?: string | undefined;
  parameters?: Schema | undefined;
} {
  const { function: own, name, inputSchema } = tool as Partial<Tool & McpTool>;
  return own ?? { name, parameters: inputSchema };
}

export function serialize(request: ChatRequest<Schema, AnyTool>): Serialized {
  requireObject(request, "the request", '{ messages: [{ role: "user", content: "Hello" }] }');
  requireSignal(request.signal);
  const images: Placed[] = [];
  const fields = {
    ...request,
    messages: changeImages(request.messages, (image) => {
      const { image_url: link, detail } = image.part as {
        image_url?: Part | null;
        detail?: unknown;
      };
      return { type: "image", index: images.push(image) - 1, detail: link?.detail ?? detail };
    }),
    schema: toJsonSchema(request.schema, "schema"),
    tools: Array.isArray(request.tools) ? request.tools.map(describeTool) : request.tools,
    entropy: randomSeed(),
    signal: undefined,
  };
  return { json: plainJson(fields), images };
}

/** Refuses what JSON can't carry. */
export function plainJson(request: unknown): string {
  try {
    return stringify(request, onlyJson);
  } catch (thrown) {
    const message = `the request must be plain JSON data: ${messageOf(thrown)}`;
    throw new TokenrailError("invalid_request", message);
  }
}
