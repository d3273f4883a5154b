/** A picture of a receipt becomes JSON, with real weights, through the vendors' own clients. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";

import Anthropic from "@anthropic-ai/sdk";
import { Ajv } from "ajv";
import OpenAI from "openai";

import { provided } from "./harness.js";
import { startServer } from "./serving.js";

const server = await startServer(provided("BINARY"), [provided("VISION"), "--quantize", "Q8_0"]);
after(() => server.child.kill());
const options = { baseURL: server.url, apiKey: "any", maxRetries: 0 };
const [openai, anthropic] = [new OpenAI(options), new Anthropic(options)];

const data = readFileSync("tests/fixtures/vision/pictures/receipt.png", "base64");
const url = `data:image/png;base64,${data}`;
const [model, text] = ["any", "What is the name of the shop, and the total?"];
const schema = {
  type: "object",
  properties: { shop: { type: "string", maxLength: 40 }, total: { type: "number" } },
  required: ["shop", "total"],
  additionalProperties: false,
};

function assertRead(json: string | null | undefined): void {
  const value: unknown = JSON.parse(json ?? "");
  assert.ok(new Ajv().validate<{ shop: string; total: number }>(schema, value), json ?? "");
  assert.deepEqual([value.shop.toUpperCase(), value.total], ["HARBOUR CAFE", 12.5]);
}

test("OpenAI's client, on the chat route", async () => {
  const { choices } = await openai.chat.completions.create({
    ...{ model, max_completion_tokens: 100 },
    messages: [
      {
        role: "user",
        content: [
          { type: "image_url", image_url: { url } },
          { type: "text", text },
        ],
      },
    ],
    response_format: { type: "json_schema", json_schema: { name: "receipt", schema } },
  });
  assertRead(choices[0]?.message.content);
});

test("OpenAI's client, on the Responses route", async () => {
  const { output_text } = await openai.responses.create({
    ...{ model, max_output_tokens: 100 },
    input: [
      {
        role: "user",
        content: [
          { type: "input_image", image_url: url, detail: "auto" },
          { type: "input_text", text },
        ],
      },
    ],
    text: { format: { type: "json_schema", name: "receipt", schema } },
  });
  assertRead(output_text);
});

test("Anthropic's client", async () => {
  const source = { type: "base64", media_type: "image/png", data } as const;
  const stream = anthropic.messages.stream({
    ...{ model, max_tokens: 100 },
    messages: [
      {
        role: "user",
        content: [
          { type: "image", source },
          { type: "text", text },
        ],
      },
    ],
    output_config: { format: { type: "json_schema", schema } },
  });
  assertRead(await stream.finalText());
});
