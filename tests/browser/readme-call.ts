/** The README's tool call, for a real model. */

import assert from "node:assert/strict";

import { Ajv } from "ajv";
import type { JSHandle } from "playwright-core";
import type { ChatResult, Model } from "tokenrail";

import { chat } from "./harness.js";

const parameters = {
  type: "object",
  properties: { city: { type: "string" } },
  required: ["city"],
};

export async function assertToolCall(model: JSHandle<Model>): Promise<ChatResult> {
  const result = await chat(model, {
    messages: [{ role: "user", content: "What's the weather in Paris?" }],
    tools: [{ type: "function", function: { name: "get_weather", parameters } }],
    toolChoice: "required",
  });
  const { toolCalls, finishReason } = result;
  assert.equal(finishReason, "tool_calls");
  assert.deepEqual(
    toolCalls.map((call) => call.name),
    ["get_weather"],
  );
  const ajv = new Ajv();
  assert.ok(ajv.validate(parameters, toolCalls[0]?.arguments), ajv.errorsText());
  // The mask alone would make any model's call valid. This shows that the model read the prompt.
  assert.match(JSON.stringify(toolCalls[0]?.arguments), /Paris/);
  return result;
}
