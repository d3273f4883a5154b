/** What a token asks of WebGPU. A software adapter's timings mean nothing, so these are counts. */

import assert from "node:assert/strict";
import { resolve } from "node:path";
import { test } from "node:test";

import type { JSHandle, Worker } from "playwright-core";
import type { ChatRequest, Model } from "tokenrail";

import { calls, type Calls, COUNTING } from "./adapters.js";
import {
  assertFailure,
  beforeWorker,
  chat,
  failureOf,
  launch,
  load,
  mounts,
  NEVER_END,
  serve,
} from "./harness.js";

mounts["/recurrent"] = resolve("tests/fixtures/families/qwen35");
const open = await launch("software");

async function onGpu(source: string): Promise<[JSHandle<Model>, Worker]> {
  const page = await open(await serve(beforeWorker(COUNTING)));
  const model = await load(page, source, { backend: "webgpu", context: 256 });
  const [worker] = page.workers();
  assert.ok(worker);
  return [model, worker];
}

const [model, worker] = await onGpu("/tiny");
const FREE = { prompt: "The tide", maxTokens: 40, loopLimit: 0, seed: 5, ...NEVER_END };
const schema = {
  type: "object",
  required: ["name", "tags"],
  additionalProperties: false,
  properties: {
    name: { type: "string", minLength: 50 },
    tags: { type: "array", items: { enum: ["high water", "low water"] } },
  },
};

/** The calls that a request makes, for each of its tokens. */
async function perToken(request: ChatRequest): Promise<Calls> {
  await calls(worker);
  const { completionTokens } = (await chat(model, request)).usage;
  const counts = Object.entries(await calls(worker));
  return Object.fromEntries(counts.map(([name, count]) => [name, count / completionTokens]));
}

test("a token is two submissions and one reading, and makes nothing on the device", async () => {
  const request = { ...FREE, prompt: "1", drafting: false, logitBias: {} };
  await chat(model, request);
  const { bytes, waits, ...counts } = await perToken(request);
  // Beside two layers of six, a step has the embedding, the selection, the output head and a stamp,
  // and all but the first take their token from the one before. Its list takes two and a stamp.
  const dispatchWorkgroups = (40 * (12 + 4 + 3) + 39) / 40;
  assert.deepEqual(counts, { beginComputePass: 2, dispatchWorkgroups, submit: 2, mapAsync: 1 });
  assert.ok(bytes && waits);
});

test("free text reads at most 1 kB a token, and under a constraint or a top-k 8 kB", async () => {
  // The tiny model's logits are under 2 kB, so each list is also held to being no more than it needs.
  const limits: [ChatRequest, number][] = [
    [FREE, 300],
    [{ ...FREE, repeatPenalty: 1.1 }, 1000],
    [{ ...FREE, temperature: 1.5, topK: 40, topP: 0.95 }, 1000],
    [{ ...FREE, schema, maxTokens: 70 }, 1000],
  ];
  for (const [request, most] of limits) {
    const logitBias = request === FREE ? {} : NEVER_END.logitBias;
    const { bytes = NaN } = await perToken({ ...request, logitBias });
    assert.ok(bytes <= most, `${bytes} bytes for ${JSON.stringify(request)}`);
  }
});

test("when the GPU answers on a timer, free text gets four tokens for each wait", async () => {
  await worker.evaluate("globalThis.answersLate = true");
  for (const sampling of [{}, { temperature: 2, topK: 40 }]) {
    const { waits } = await perToken({ ...FREE, ...sampling, logitBias: {}, drafting: false });
    assert.equal(waits, 1 / 4);
  }
  await worker.evaluate("globalThis.answersLate = false");
});

test("replies are those of one step at a time, after aborts and with recurrent state too", async () => {
  const requests: ChatRequest[] = [
    FREE,
    { ...FREE, loopLimit: 8 },
    { ...FREE, temperature: 1.5, topK: 20 },
    { ...FREE, schema, maxTokens: 70 },
    { ...FREE, regex: "[^;]*", temperature: 2, topK: 5, stopWhenDone: false },
  ];
  for (const each of [model, (await onGpu("/recurrent"))[0]]) {
    for (const request of requests.map((request) => ({ ...request, drafting: false }))) {
      // A request for notes on each token reads whole logits, and has no step in flight but its own.
      const { text, finishReason, forced } = await chat(each, { ...request, topTokens: 1 });
      const aborted = await each.evaluate(async (model, json) => {
        const controller = new AbortController();
        const request = { ...(JSON.parse(json) as ChatRequest), signal: controller.signal };
        for await (const event of model.stream(request)) {
          if (event.type === "result") return event.result.text;
          controller.abort();
        }
        return undefined;
      }, JSON.stringify(request));
      // An abort may cut a character short.
      const start = aborted?.replace(/\uFFFD$/, "");
      assert.equal(start, text.slice(0, start?.length));
      const again = await chat(each, request);
      assert.deepEqual(
        [again.text, again.finishReason, again.forced],
        [text, finishReason, forced],
      );
    }
  }
});

test("a submission that vanishes is an error, and the next request is unharmed", async () => {
  const { text } = await chat(model, FREE);
  // A step's own submission, and then the one that makes its list.
  for (const lost of [11, 12]) {
    await worker.evaluate(`{
      const { submit } = GPUQueue.prototype;
      let count = 0;
      GPUQueue.prototype.submit = function (...args) {
        if (++count === ${lost}) GPUQueue.prototype.submit = submit;
        else submit.apply(this, args);
      };
    }; null`);
    const run = (model: Model, json: string): Promise<unknown> =>
      model.chat(JSON.parse(json) as ChatRequest);
    const failure = await failureOf(model, run, JSON.stringify(FREE));
    assertFailure(failure, "backend_failed", /did not run a step/);
    assert.equal((await chat(model, FREE)).text, text);
  }
});
