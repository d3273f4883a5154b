/** What the model is shown of a result from a Model Context Protocol server. */

import type { MixedContent } from "./types.js";

type Part = Exclude<MixedContent, string>[number];

interface Block {
  type: string;
  text?: string;
  data?: string;
  mimeType?: string;
  resource?: { text?: string };
}

const FIELDS = ["content", "structuredContent", "isError", "_meta"];
const BLOCKS = ["text", "image", "audio", "resource", "resource_link"];

export interface McpResult {
  content: Block[];
  structuredContent?: unknown;
  isError?: boolean;
}

/** Servers may add fields and kinds of block, so this is all that is asked of `callTool`'s result. */
export function hasContent(output: unknown): output is McpResult {
  return Array.isArray((Object(output) as Partial<McpResult>).content);
}

/** What an `execute` gives may be its own data, which must not be taken for a server's result. */
export function isMcpResult(output: unknown): output is McpResult {
  return (
    hasContent(output) &&
    output.content.length > 0 &&
    Object.keys(output).every((field) => FIELDS.includes(field)) &&
    output.content.every((block) => BLOCKS.includes((Object(block) as Block).type))
  );
}

function imageOf({ type, data, mimeType = "" }: Block): Blob | undefined {
  if (type !== "image" || !data) return undefined;
  try {
    const bytes = Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0));
    return new Blob([bytes], { type: mimeType });
  } catch {
    return undefined;
  }
}

/** Other blocks than text are only named, since their base64 would fill the context. */
function textOf(block: Block): string {
  const text = block.text ?? block.resource?.text;
  const named = (key: string, value: unknown): unknown =>
    ["data", "blob", "_meta"].includes(key) ? undefined : value;
  return typeof text === "string" ? text : JSON.stringify(block, named);
}

/** A server gives its data both as text and as `structuredContent`, and one is enough. */
export async function shownOf(
  { content, structuredContent, isError }: McpResult,
  canRead: (image: Blob) => Promise<boolean>,
): Promise<MixedContent> {
  const blocks = content.map((block) => Object(block) as Block);
  const parts: Part[] = [];
  if (structuredContent != null && !blocks.some(({ type }) => type === "text"))
    parts.push({ type: "text", text: JSON.stringify(structuredContent) });
  for (const block of blocks) {
    // An error is told in text alone.
    const image = isError ? undefined : imageOf(block);
    if (image && (await canRead(image))) parts.push({ type: "image", image });
    else parts.push({ type: "text", text: textOf(block) });
  }
  return parts.every((part) => part.type === "text")
    ? parts.map(({ text }) => text).join("\n")
    : parts;
}
