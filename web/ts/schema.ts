/** Standard Schema objects, such as Zod's: their JSON Schema is enforced, and then they validate. */

import { messageOf, TokenrailError } from "./error.js";
import type { JsonSchema, Schema, StandardSchema } from "./types.js";

const SINGLES = ["items", "additionalProperties"];
const GROUPS = ["properties", "$defs", "anyOf", "oneOf", "prefixItems"];
const OPENERS = ["additionalProperties", "patternProperties", "anyOf", "oneOf", "$ref", "if"];

export function isStandard(schema: unknown): schema is StandardSchema {
  if (schema !== Object(schema) || !("~standard" in (schema as object))) return false;
  // What `z.toJSONSchema` gives has it hidden, and is plain data that its owner may have edited.
  const isPlain = Object.getPrototypeOf(schema) === Object.prototype;
  return !isPlain || Object.keys(schema as object).includes("~standard");
}

/**
 * Forbids the properties that an object does not name. A library would drop them anyway, and a
 * small model that is free to invent more often does. Intersections would not survive this.
 */
function closeObjects(root: object): void {
  if (/"(allOf|not)":/.test(JSON.stringify(root))) return;
  for (const pending: unknown[] = [root]; pending.length > 0;) {
    const node = pending.pop() as Record<string, unknown> | boolean | null | undefined;
    if (!node || typeof node !== "object") continue;
    if (node.properties && !OPENERS.some((key) => key in node)) node.additionalProperties = false;
    for (const key of SINGLES) pending.push(node[key]);
    for (const key of GROUPS) for (const part of Object.values(node[key] ?? {})) pending.push(part);
  }
}

export function toJsonSchema(
  schema: Schema | string | undefined,
  place: string,
): JsonSchema | string | undefined {
  if (!isStandard(schema)) return schema;
  const { vendor, jsonSchema } = schema["~standard"];
  try {
    if (!jsonSchema)
      throw new Error("it has no converter: use Zod 4.2 or later, or convert it first");
    const converted = JSON.parse(
      JSON.stringify(jsonSchema.input({ target: "draft-2020-12" })),
    ) as object;
    closeObjects(converted);
    return converted;
  } catch (thrown) {
    const problem = `this ${vendor} schema can't be enforced as JSON Schema: ${messageOf(thrown)}`;
    throw new TokenrailError("constraint_unsupported", `${place}: ${problem}`, place);
  }
}

/** Applies what JSON Schema can't say, such as refinements, defaults and transforms. */
export async function validate(
  schema: Schema | string | undefined,
  value: unknown,
  place: string,
): Promise<unknown> {
  if (!isStandard(schema)) return value;
  const outcome = await schema["~standard"].validate(value);
  if (!outcome.issues) return outcome.value;
  const problems = outcome.issues.map(({ message, path = [] }) => {
    const keys = path.map((part) => String(typeof part === "object" ? part.key : part));
    return `${[place, ...keys].join("/")}: ${message}`;
  });
  const advice = "only what a schema can say in JSON Schema is enforced as the model writes";
  throw new TokenrailError("validation_failed", `${problems.join("; ")} (${advice})`, place);
}
