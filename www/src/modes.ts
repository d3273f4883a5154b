/** What each mode does with a message. */

import type { Json, JsonSchema, Message, Model } from "tokenrail";

import { describe } from "./dom.js";
import type { Reply } from "./reply.js";
import { runTool, tools } from "./tools.js";

/** A message to answer, and what to answer it with. */
export interface Turn {
  model: Model;
  message: Message;
  /** The chat so far, which the mode may add to. */
  history: Message[];
  schemaText: string;
  reply: Reply;
  signal: AbortSignal;
}

export interface Mode {
  hint: string;
  examples: string[];
  answer(turn: Turn): Promise<void>;
}

export const DEFAULT_SCHEMA = `{
  "type": "object",
  "properties": {
    "name": { "type": "string" },
    "age": { "type": "integer" },
    "city": { "type": "string" },
    "hobbies": { "type": "array", "items": { "type": "string" } }
  },
  "required": ["name", "age", "city", "hobbies"],
  "additionalProperties": false
}`;

function parseSchema(text: string): JsonSchema {
  let schema: Json;
  try {
    schema = JSON.parse(text.trim()) as Json;
  } catch (error) {
    throw new Error(`The schema is not JSON: ${describe(error)}`, { cause: error });
  }
  if (schema !== null && (typeof schema === "object" || typeof schema === "boolean")) return schema;
  throw new Error('The schema must be an object, such as { "type": "string" }.');
}

export const MODES: Record<string, Mode> = {
  tools: {
    hint: `Calls one of ${tools.map((tool) => tool.function.name).join(", ")}`,
    examples: ["Multiply 1234 by 5678.", "What time is it in Tokyo?", "Roll a die with 20 sides."],
    async answer({ model, message, reply, signal }) {
      const { toolCalls, forced } = await reply.stream(model, {
        messages: [message],
        tools,
        toolChoice: "required",
        parallelToolCalls: false,
        maxTokens: 128,
        signal,
      });
      for (const [index, call] of toolCalls.entries()) {
        // A forced value is valid, but it is not what the model meant.
        reply.outcome(
          index,
          forced.length > 0 ? "Not run: the call was cut short." : runTool(call),
        );
      }
    },
  },
  json: {
    hint: "Answers in JSON that this schema accepts",
    examples: [
      "Mara is 34, lives in Lisbon, and likes chess and sailing.",
      "Invent a character for a detective story.",
    ],
    async answer({ model, message, schemaText, reply, signal }) {
      const schema = parseSchema(schemaText);
      const content = `Answer in JSON that follows this schema: ${JSON.stringify(schema)}`;
      const messages: Message[] = [{ role: "system", content }, message];
      await reply.stream(model, { messages, schema, maxTokens: 256, signal });
    },
  },
  chat: {
    hint: "Free text, with memory of the chat",
    examples: [
      "Why is the sky blue?",
      "Write a haiku about trains.",
      "Name three uses for a brick.",
    ],
    async answer({ model, message, history, reply, signal }) {
      const messages = [...history, message];
      const sampling = { temperature: 0.4, topP: 0.9, maxTokens: 512 };
      const { text } = await reply.stream(model, { messages, ...sampling, signal });
      if (text) history.push(message, { role: "assistant", content: text });
    },
  },
};
