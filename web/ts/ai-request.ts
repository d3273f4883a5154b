/** Turns a call from the AI SDK into a request. */

import type * as Sdk from "./ai-types.js";
import { TokenrailError } from "./error.js";
import type { ChatRequest, Content, ImageDetail, ImagePart, Message } from "./types.js";
import type { GenerationOptions, MessageToolCall, MixedContent, Tool } from "./types.js";

function unsupported(what: string): TokenrailError {
  return new TokenrailError(
    "invalid_request",
    `tokenrail takes text, function tools, and images from users and tools, not ${what}`,
  );
}

type TextPart = Exclude<Content, string>[number];

function textPart(part: { type: string; text?: string }): TextPart {
  if (part.type !== "text" || part.text === undefined)
    throw unsupported(`a part of type ${part.type}`);
  return { type: "text", text: part.text };
}

/** A part of a user's message or of a tool's result. */
function mixedPart(part: Sdk.ContentPart): TextPart | ImagePart {
  const { data, url, mediaType = part.type === "image-url" ? "image" : "unknown" } = part;
  const source = url ?? data;
  if (source === undefined) return textPart(part);
  // Version 7 may leave out the subtype.
  if (!/^image(\/|$)/i.test(mediaType)) throw unsupported(`a file of type ${mediaType}`);
  const detail = part.providerOptions?.tokenrail?.imageDetail as ImageDetail | undefined;
  const image = typeof data === "string" ? `data:${mediaType};base64,${data}` : source;
  return { type: "image", image, detail };
}

function outputContent(output: Sdk.ToolOutput): MixedContent {
  switch (output.type) {
    case "text":
      return output.value;
    case "error-text":
      return `Error: ${output.value}`;
    case "json":
      return JSON.stringify(output.value);
    case "error-json":
      return `Error: ${JSON.stringify(output.value)}`;
    case "execution-denied":
      return `The call was denied. ${output.reason ?? ""}`.trim();
    case "content":
      return output.value.map(mixedPart);
  }
}

function toMessages({ role, content }: Sdk.Message): Message[] {
  if (role === "system") return [{ role, content }];
  if (role === "user") return [{ role, content: content.map(mixedPart) }];
  const [texts, calls, results]: [TextPart[], MessageToolCall[], Message[]] = [[], [], []];
  let reasoning = "";
  for (const part of content) {
    if (part.type === "tool-call") {
      const called = { name: part.toolName, arguments: JSON.stringify(part.input ?? {}) };
      calls.push({ id: part.toolCallId, type: "function", function: called });
    } else if (part.type === "tool-result") {
      results.push({
        role: "tool",
        tool_call_id: part.toolCallId,
        content: outputContent(part.output),
      });
    } else if (part.type === "reasoning") {
      reasoning += (reasoning && "\n") + part.text;
    } else if (part.type !== "tool-approval-response") {
      texts.push(textPart(part));
    }
  }
  if (role === "tool") return results;
  return [
    {
      role,
      content: texts,
      ...(reasoning && { reasoning_content: reasoning }),
      ...(calls.length > 0 && { tool_calls: calls }),
    },
    ...results,
  ];
}

function toTool(tool: Sdk.Tool): Tool {
  if (tool.type !== "function") throw unsupported(`the provider's tool ${tool.id}`);
  const { name, description, inputSchema: parameters } = tool;
  return { type: "function", function: { name, ...(description && { description }), parameters } };
}

export function toRequest(call: Sdk.LanguageCall): ChatRequest {
  const { temperature, topK, topP, seed, presencePenalty, frequencyPenalty } = call;
  const { responseFormat: format, toolChoice: choice, reasoning = "provider-default" } = call;
  // The engine checks these, and refuses any that it does not know.
  const own: GenerationOptions = call.providerOptions?.tokenrail ?? {};
  return {
    messages: call.prompt.flatMap(toMessages),
    tools: call.tools?.map(toTool),
    toolChoice:
      choice?.type === "tool"
        ? { type: "function", function: { name: choice.toolName } }
        : choice?.type,
    schema: format?.type === "json" ? (format.schema ?? true) : undefined,
    maxTokens: call.maxOutputTokens,
    stop: call.stopSequences,
    signal: call.abortSignal,
    ...{ temperature, topK, topP, seed, presencePenalty, frequencyPenalty },
    ...own,
    // The engine makes a budget of an effort.
    ...(reasoning !== "provider-default" && {
      chatTemplateKwargs: { reasoning_effort: reasoning, ...own.chatTemplateKwargs },
    }),
  };
}
