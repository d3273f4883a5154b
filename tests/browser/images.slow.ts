/** SmolVLM with its real weights, in Chromium on the CPU. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { Ajv } from "ajv";

import { chat, DIST, isolated, launch, load, mounts, provided, serve } from "./harness.js";
import { assertRecorded, messagesOf, recordOf, teach, VISION } from "./pictures.js";

mounts["/smolvlm"] = provided("VISION");
mounts["/site"] = "target/site";
const open = await launch("none");
const origin = await serve(isolated());

const { cases } = recordOf("smolvlm-256m-instruct");
const has = (text: string) => (recorded: object) => JSON.stringify(recorded).includes(text);
const isLow = has('"detail":"low"');

test("in float it gives transformers' tokens and log-probabilities", async (t) => {
  const page = await open(origin);
  const model = await load(page, "/smolvlm", { backend: "cpu", cache: false });
  const tiled = cases.filter((recorded) => !isLow(recorded) && has("receipt.png")(recorded));
  assert.deepEqual([cases.filter(isLow).length, tiled.length], [10, 1]);
  for (const recorded of [...cases.filter(isLow), ...tiled]) {
    await t.test(JSON.stringify(recorded.messages[0]?.content[0]), async (t) => {
      const tokens = await assertRecorded(model, recorded);
      const gaps = recorded.reply.map(([, logprob], at) => logprob - (tokens[at]?.[1] ?? NaN));
      t.diagnostic(`${gaps.length} tokens, within ${Math.max(...gaps.map(Math.abs)).toFixed(4)}`);
    });
  }
  await page.close();
});

test("a receipt gives JSON in the package, and a large photo never lies in wasm's memory", async (t) => {
  const page = await teach(await open(origin));
  const model = await load(page, "/smolvlm", { backend: "cpu", cache: false, quantize: "Q8_0" });
  const properties = { shop: { type: "string", maxLength: 40 }, total: { type: "number" } };
  const schema = { type: "object", properties, required: ["shop", "total"] };
  const recorded = cases.filter(isLow).find(has("receipt.png")) ?? assert.fail();
  const { value, text } = await chat(model, { messages: messagesOf(recorded), schema });
  t.diagnostic(text);
  assert.ok(new Ajv().validate(schema, value), text);
  assert.match(text, /harbou?r/i);

  const colour = await model.evaluate(async (model) => {
    const canvas = new OffscreenCanvas(8660, 5774);
    const context = canvas.getContext("2d");
    Object.assign(context ?? {}, { fillStyle: "red" });
    context?.fillRect(0, 0, canvas.width, canvas.height);
    const image = await canvas.convertToBlob({ type: "image/jpeg" });
    const content = [
      { type: "image", image, detail: "low" },
      { type: "text", text: "Which colour is this?" },
    ] as const;
    return (await model.chat({ messages: [{ role: "user", content }], maxTokens: 8 })).text;
  });
  assert.match(colour, /\bred\b/i);
  const worker = page.workers().find((it) => it.url().endsWith("/worker.js"));
  const bytes = await worker?.evaluate<number>(
    `import("${DIST}/bindings.js").then((it) => it.default()).then((it) => it.memory.buffer.byteLength)`,
  );
  t.diagnostic(`the engine's memory has ${bytes ?? NaN} bytes`);
  assert.ok((bytes ?? NaN) < 3 * 50e6);
  await page.close();
});

test("a receipt gives JSON in the demo", async (t) => {
  const page = await open(`${origin}/site/#/images`);
  await page.getByLabel("Hugging Face id or URL").fill("/smolvlm");
  await page.keyboard.press("Enter");
  const schema = JSON.parse(await page.locator("#image-schema").inputValue()) as object;
  const ajv = new Ajv({ formats: { date: /^\d{4}-\d\d-\d\d$/ } });
  // The sample, and then the file. So small a model may take an address for the shop.
  for (const facts of [/"2026-05-09".*9\.75/s, /"2025-03-14".*12\.5/s]) {
    await page.getByRole("button", { name: "Read", exact: true }).click({ timeout: 600_000 });
    const text = await page.locator("#image-answer[aria-busy=false]").innerText();
    t.diagnostic(`${text} (${await page.locator("#image-stats").innerText()})`);
    assert.ok(ajv.validate(schema, JSON.parse(text)), text);
    assert.match(text, facts);
    await page.setInputFiles("#image-file", `${VISION}/pictures/receipt.png`);
  }
});
