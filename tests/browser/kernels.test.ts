/** How a browser's GPU is opened, and how its kernels and its place beside the CPU are chosen. */

import assert from "node:assert/strict";
import { test } from "node:test";

import type { Page, Worker } from "playwright-core";
import type { DeviceInfo, LoadOptions } from "tokenrail";

import { editingShaders, HARDWARE, SLOW_ANSWERS } from "./adapters.js";
import { beforeWorker, chat, launch, load, NEVER_END, serve } from "./harness.js";

const open = await launch("software");
/** It needs no kernels for many rows. */
const SHORT = { backend: "webgpu", context: 8 } as const;
const REQUEST = { prompt: "123", maxTokens: 4, ...NEVER_END };

/** A model's reply, what computed it, and its worker. */
interface Run extends DeviceInfo {
  text: string;
  worker: Worker | undefined;
}

async function run(page: Page, source: string, options: LoadOptions): Promise<Run> {
  const model = await load(page, source, options);
  const info = await model.evaluate((model) => ({ ...model }));
  return { ...info, text: (await chat(model, REQUEST)).text, worker: page.workers().at(-1) };
}

const { text: expected } = await run(await open(), "/tiny", { backend: "cpu" });

test("only what the adapter has is asked for, and kernels compile while weights arrive", async () => {
  const watch = `globalThis.seen = {};
    const { requestDevice } = GPUAdapter.prototype;
    GPUAdapter.prototype.requestDevice = function (descriptor) {
      seen.limits = Object.keys(descriptor.requiredLimits);
      seen.lacking = descriptor.requiredFeatures.filter((name) => !this.features.has(name));
      return requestDevice.call(this, descriptor);
    };
    delete GPUDevice.prototype.createComputePipeline;
    // No product's pipeline arrives until a matrix has been written.
    let release;
    const written = new Promise((resolve) => (release = resolve));
    const { writeBuffer } = GPUQueue.prototype;
    GPUQueue.prototype.writeBuffer = function (buffer, ...rest) {
      if (buffer.label.includes("down_proj")) release();
      return writeBuffer.call(this, buffer, ...rest);
    };
    const { createComputePipelineAsync } = GPUDevice.prototype;
    GPUDevice.prototype.createComputePipelineAsync = async function (descriptor) {
      const pipeline = await createComputePipelineAsync.call(this, descriptor);
      if (descriptor.label.startsWith("Linear")) seen.waited = await written.then(() => true);
      return pipeline;
    }`;
  const { text, kernels, worker } = await run(
    await open(await serve(beforeWorker(watch))),
    "/tiny",
    SHORT,
  );
  assert.deepEqual([text, kernels], [expected, "matvec floats+subgroups, matmul floats"]);
  assert.deepEqual(await worker?.evaluate("seen"), {
    limits: ["maxBufferSize", "maxStorageBufferBindingSize"],
    lacking: [],
    waited: true,
  });
});

test("a variant that is wrong gives way to a plainer one, and not to the CPU", async () => {
  const wrong = editingShaders(
    '(code) => code.replace("return select(four", "return -select(four")',
  );
  const { text, kernels } = await run(await open(await serve(beforeWorker(wrong))), "/tiny", SHORT);
  assert.deepEqual([text, kernels], [expected, "matvec floats, matmul floats"]);
});

test("`auto` takes the CPU where waits make the GPU slower, before it reads any weight", async () => {
  const count = `globalThis.weights = 0;
    const { createBuffer } = GPUDevice.prototype;
    GPUDevice.prototype.createBuffer = function (descriptor) {
      if (descriptor.label.includes("down_proj")) weights++;
      return createBuffer.call(this, descriptor);
    }`;
  const page = await open(await serve(beforeWorker(`${HARDWARE}; ${SLOW_ANSWERS}; ${count}`)));
  const { backend, text, fallbackReason, worker } = await run(page, "/tiny", { context: 8 });
  assert.deepEqual([backend, text, await worker?.evaluate("weights")], ["cpu", expected, 0]);
  assert.match(fallbackReason ?? "", /the CPU is faster.*takes \d{3,} ms to answer/);
});
