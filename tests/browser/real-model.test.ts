/** SmolLM2-135M-Instruct itself, on each back end. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Ajv } from "ajv";
import type { JSHandle } from "playwright-core";
import type { ChatResult, Message, Model } from "tokenrail";

import { calls, COUNTING } from "./adapters.js";
import {
  beforeWorker,
  chat,
  launch,
  load,
  project,
  provided,
  serve,
  tokenrail,
} from "./harness.js";

const parameters = {
  type: "object",
  properties: { city: { type: "string" } },
  required: ["city"],
};

/** The README's request. */
async function assertToolCall(model: JSHandle<Model>): Promise<ChatResult> {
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

test("on WebGPU, a GGUF makes the call and little is read", { timeout: 1_800_000 }, async (t) => {
  tokenrail(["convert", provided("MODEL"), join(project, "real.gguf"), "--type", "Q8_0"]);
  let requests = 0;
  const origin = await serve((request, response) => {
    if (request.url === "/real.gguf") requests++;
    return beforeWorker(COUNTING)(request, response);
  });
  const page = await (await launch("software"))(origin);
  const model = await load(page, "real.gguf", { backend: "webgpu" });
  assert.ok(requests <= 2, `${requests} requests`);
  assert.equal(await model.evaluate((model) => model.backend), "webgpu");

  // A row of its logits is 197 kB.
  const [worker] = page.workers();
  assert.ok(worker);
  const assertReads = async (most: number, reply: () => Promise<ChatResult>): Promise<void> => {
    await calls(worker);
    const { completionTokens } = (await reply()).usage;
    const each = ((await calls(worker)).bytes ?? NaN) / completionTokens;
    t.diagnostic(`${each.toFixed(0)} bytes read for each of ${completionTokens} tokens`);
    assert.ok(each <= most, `${each} bytes a token`);
  };
  await assertReads(8000, () => assertToolCall(model));
  const free = { prompt: "The", maxTokens: 2 };
  await assertReads(1000, () => chat(model, free));
  await assertReads(8000, () => chat(model, { ...free, temperature: 1, topK: 40, seed: 1 }));
});

test("with no adapter, `auto` runs it on the CPU", { timeout: 600_000 }, async (t) => {
  const page = await (await launch("none"))();
  const model = await load(page, "/real", { quantize: "Q8_0" });
  const info = await model.evaluate((model) => ({ ...model }));
  assert.deepEqual([info.backend, info.context], ["cpu", 4096]);
  assert.match(info.fallbackReason ?? "", /no WebGPU adapter/);

  await t.test("safetensors quantised on load make a valid tool call", async () => {
    await assertToolCall(model);
  });

  await t.test("an abort during the prompt ends it early", async () => {
    const result = await model.evaluate((model) =>
      model.chat({ prompt: "word ".repeat(4000), signal: AbortSignal.timeout(200) }),
    );
    assert.deepEqual([result.finishReason, result.usage.completionTokens], ["abort", 0]);
    // What the aborted request left in the cache shows how far it got.
    const { usage } = await model.evaluate(async (model) => {
      return model.chat({ prompt: "word ".repeat(4000), signal: AbortSignal.timeout(200) });
    });
    assert.ok(usage.cachedTokens < 1000, `it read ${usage.cachedTokens} tokens`);
  });

  await t.test("in float, its greedy reply is transformers'", async () => {
    const record = readFileSync("tests/fixtures/smollm2-135m-instruct.logits.json", "utf8");
    const { cases } = JSON.parse(record) as {
      cases: [{ messages: Message[]; greedy: number[]; greedyText: string }];
    };
    const [{ messages, greedy, greedyText }] = cases;
    const float = await load(page, "/real/", { context: 512 });
    assert.equal((await chat(float, { messages, maxTokens: greedy.length })).text, greedyText);
  });
});
