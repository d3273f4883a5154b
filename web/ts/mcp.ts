/** What the model is shown of a result from a Model Context Protocol server. */

import type { MixedContent } from "./types.js";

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

export function isMcpResult(output: unknown): output is McpResult {
  const { content } = Object(output) as Partial<McpResult>;
  return (
    Array.isArray(content) &&
    Object.keys(output as object).every((field) => FIELDS.includes(field)) &&
    content.every((block) => BLOCKS.includes((Object(block) as Block).type))
  );
}

function partOf(block: Block): Exclude<MixedContent, string>[number] {
  const { type, data, text = block.resource?.text } = block;
  if (type === "image" && data) {
    const bytes = Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0));
    return { type, image: new Blob([bytes], { type: block.mimeType ?? "" }) };
  }
  // Sound and other files are only named, since their base64 would fill the context.
  const named = (key: string, value: unknown): unknown =>
    ["data", "blob", "_meta"].includes(key) ? undefined : value;
  return { type: "text", text: text ?? JSON.stringify(block, named) };
}

/** A server gives its data both as text and as `structuredContent`, and one is enough. */
export function shownOf({ content, structuredContent }: McpResult): MixedContent {
  const parts = content.map(partOf);
  if (structuredContent != null && !content.some(({ type }) => type === "text"))
    parts.unshift({ type: "text", text: JSON.stringify(structuredContent) });
  return parts.every((part) => part.type === "text")
    ? parts.map(({ text }) => text).join("\n")
    : parts;
}
