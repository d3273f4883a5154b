/** A draft model, and MTP layers, in a page. */

import assert from "node:assert/strict";
import { resolve } from "node:path";
import { test } from "node:test";

import type { ChatRequest } from "tokenrail";

import { assertFailure, chat, launch, load, loadFailure, mounts, serve } from "./harness.js";

mounts["/families"] = resolve("tests/fixtures/families");
mounts["/mtp"] = resolve("tests/fixtures/mtp");
const fetched: string[] = [];
const page = await (await launch("none"))(await serve(({ url = "" }) => !fetched.push(url)));

const MODEL = "/families/llama3.gguf";
const SMALL = "/families/lfm2";
const REQUESTS = [
  { prompt: "The tide", maxTokens: 60, temperature: 1, seed: 3 },
  { prompt: "The tide", maxTokens: 60, regex: "[a-z ]{40}, at last", seed: 3 },
] satisfies ChatRequest[];

test("replies are the same with it, and only such a page fetches its code", async () => {
  const replies = [];
  for (const options of [{}, { draftModel: SMALL }]) {
    const model = await load(page, MODEL, options);
    assert.equal(
      fetched.some((url) => url.endsWith("/drafter.wasm")),
      "draftModel" in options,
    );
    for (const request of REQUESTS) replies.push(await chat(model, request));
  }
  assert.deepEqual(replies.slice(2), replies.slice(0, 2));
});

test("it is cached, and `checkFit` takes all of a load's options", async () => {
  const [cached, likely] = await page.evaluate(
    async ([source, draftModel]) => {
      const { checkFit, listCache } = await import("tokenrail");
      const fit = await checkFit(source, { draftModel, adapters: {}, share: false });
      return [(await listCache()).filter((it) => it.complete).length, fit.likely];
    },
    [MODEL, SMALL] as const,
  );
  assert.deepEqual([cached, likely], [2, true]);
});

test("one of another family fails the load, and says why", async () => {
  const failure = await loadFailure(page, MODEL, { draftModel: "/families/gemma3" });
  assertFailure(failure, "invalid_request", /another tokenizer/);
});

test("replies are the same with Qwen3.5's MTP layer and with Gemma 4's assistant", async () => {
  for (const [source, options] of [
    ["/mtp/qwen35.gguf", { mtp: true }],
    ["/families/gemma4.gguf", { draftModel: "/mtp/gemma4" }],
  ] as const) {
    // This fills the cache, from which the next is loaded.
    await (await load(page, source, options)).evaluate((model) => model.dispose());
    const [plain, drafted] = [await load(page, source), await load(page, source, options)];
    for (const request of REQUESTS) {
      assert.deepEqual(await chat(drafted, request), await chat(plain, request));
    }
  }
});

test("MTP layers that a model lacks fail the load", async () => {
  for (const [options, cause] of [
    [{ mtp: true }, /only Qwen3.5/],
    [{ draftModel: "/mtp/gemma4.gguf" }, /assistant of another model/],
    [{ mtp: true, draftModel: SMALL }, /not both/],
  ] as const) {
    assertFailure(await loadFailure(page, MODEL, options), "invalid_request", cause);
  }
});
