/** SmolLM2-135M-Instruct itself, on the CPU. On WebGPU it is in `variants.slow.ts`. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import type { Message } from "tokenrail";

import { chat, launch, load } from "./harness.js";
import { assertToolCall } from "./readme-call.js";

test("with no adapter, `auto` runs it on the CPU", { timeout: 600_000 }, async (t) => {
  const page = await (await launch("none"))();
  const model = await load(page, "/real", { quantize: "Q8_0" });
  const info = await model.evaluate((model) => ({ ...model }));
  assert.deepEqual([info.backend, info.context], ["cpu", 8192]);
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
