/** A transport for the AI SDK's `useChat`. It has an entry point of its own, since it imports `ai`. */

import { DirectChatTransport, ToolLoopAgent } from "ai";
import type { ChatTransport, InferUITools, ToolLoopAgentSettings, ToolSet, UIMessage } from "ai";

import { tokenrail } from "./ai.js";
import { messageOf } from "./error.js";
import type { ChatModel } from "./types.js";

/** A message of a chat that has these tools. */
export type ChatMessage<Tools extends ToolSet> = UIMessage<unknown, never, InferUITools<Tools>>;

/**
 * Has a chat answered in the page. The settings are those of the SDK's `ToolLoopAgent`.
 *
 * ```ts
 * const transport = chatTransport(load("./small.gguf"), { instructions: "Be brief.", tools });
 * const { messages, sendMessage } = useChat({ transport });
 * ```
 */
export function chatTransport<Tools extends ToolSet = Record<string, never>>(
  model: ChatModel | PromiseLike<ChatModel>,
  settings: Omit<ToolLoopAgentSettings<never, Tools>, "model"> = {},
): ChatTransport<ChatMessage<Tools>> {
  const agent = new ToolLoopAgent({ ...settings, model: tokenrail(model) });
  // The SDK would hide an error's text, as a server should. Here it has no stranger to hide it from.
  return new DirectChatTransport({ agent, onError: messageOf });
}
