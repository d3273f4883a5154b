/** The CPU's builds and threads, and what happens where a browser lacks some of what they need. */

import assert from "node:assert/strict";
import { test } from "node:test";

import type { Page } from "playwright-core";

import { assertConforms, assertFailure, beforeWorker, chat, DIST, isolated } from "./harness.js";
import { launch, load, loadFailure, NEVER_END, serve } from "./harness.js";

const open = await launch("none");
const NO_RELAXED_SIMD = beforeWorker("WebAssembly.validate = () => false");
const LONG = { prompt: "0123456789".repeat(40), maxTokens: 40, ...NEVER_END };

for (const [device, quirk] of [["relaxed-simd"], ["simd128", NO_RELAXED_SIMD]] as const) {
  for (const threads of [1, 3]) {
    test(`the conformance suite passes on ${device}, ${threads} threads`, async () => {
      const page = await open(await serve(isolated(quirk)));
      const found = await assertConforms(page, { backend: "cpu", threads });
      assert.deepEqual([found.device, found.threads], [device, threads]);
      await page.close();
    });
  }
}

/** The threads that the tiny model gets, and its reply. */
async function run(page: Page, threads?: number): Promise<[number, string]> {
  const model = await load(page, "/tiny", { quantize: "Q8_0", threads });
  return [await model.evaluate((model) => model.threads), (await chat(model, LONG)).text];
}

const [, alone] = await run(await open(), 1);

test("threads give the same reply, and end with the model", async () => {
  const page = await open(await serve(isolated()));
  assert.deepEqual(await run(page), [1, alone], "so small a model is not worth splitting");
  const before = page.workers().length;
  const model = await load(page, "/tiny", { quantize: "Q8_0", threads: 5 });
  assert.equal((await chat(model, LONG)).text, alone);
  const workers = page.workers().slice(before);
  assert.equal(workers.length, 5);
  const closed = workers.map((worker) => new Promise((resolve) => worker.once("close", resolve)));
  await model.evaluate((model) => model.dispose());
  await Promise.all(closed);
});

test("a page that is not isolated gets one thread", async () => {
  assert.deepEqual(await run(await open(), 4), [1, alone]);
});

test("a device that refuses shared memory gets one thread", async () => {
  const refuse = `WebAssembly.Memory = class extends WebAssembly.Memory {
    constructor(limits) {
      if (limits.shared) throw new RangeError("out of memory");
      super(limits);
    }
  }`;
  const page = await open(await serve(isolated(beforeWorker(refuse))));
  assert.deepEqual(await run(page, 4), [1, alone]);
});

test("helpers that can't start leave one thread, and a missing module is named", async () => {
  let missing = /helper\.js$/;
  const origin = await serve(
    isolated(({ url = "" }, response) => {
      if (!url.startsWith(`${DIST}/cpu/`) || !missing.test(url)) return false;
      response.writeHead(404).end();
      return true;
    }),
  );
  const page = await open(origin);
  assert.deepEqual(await run(page, 3), [1, alone]);
  missing = /\.wasm$/;
  assertFailure(await loadFailure(page, "/tiny"), "backend_unavailable", /404.*relaxed-simd\.wasm/);
  for (const threads of [0, 1.5, 65, "2"]) {
    assertFailure(await loadFailure(page, "/tiny", { threads }), "invalid_request", /`threads`/);
  }
});
