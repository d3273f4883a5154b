/** Overflow, faulty devices and stale state: each is prevented, or caught and named. */

import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import type { JSHandle, Page } from "playwright-core";
import type { ChatRequest, ChatResult, Model, Trace } from "tokenrail";

import { editingShaders, FAST_HARDWARE } from "./adapters.js";
import {
  assertFailure,
  beforeWorker,
  chat,
  type Failure,
  failureOf,
  HELLO,
  launch,
  load,
  loadFailure,
  NEVER_END,
  project,
  serve,
  TINY,
} from "./harness.js";

const open = await launch("software");
const page = await open();

/** Serves a copy of the tiny model, with each tensor that a key is part of times 2 ** its value. */
function scaled(name: string, powers: Record<string, number>, epsilon = 1e-3): string {
  const folder = join(project, name);
  cpSync(TINY, folder, { recursive: true });
  const file = readFileSync(join(folder, "model.safetensors"));
  const data = 8 + file.readUInt32LE();
  const header = JSON.parse(file.toString("utf8", 8, data)) as Record<
    string,
    { data_offsets: [number, number] }
  >;
  for (const [part, power] of Object.entries(powers)) {
    for (const [, tensor] of Object.entries(header).filter(([name]) => name.includes(part))) {
      const [start, end] = tensor.data_offsets;
      for (let at = data + start; at < data + end; at += 2) {
        file.writeInt16LE(file.readInt16LE(at) + power * 128, at);
      }
    }
  }
  writeFileSync(join(folder, "model.safetensors"), file);
  const config = JSON.parse(readFileSync(join(folder, "config.json"), "utf8")) as object;
  writeFileSync(join(folder, "config.json"), JSON.stringify({ ...config, rms_norm_eps: epsilon }));
  return `/${name}/`;
}

/** It computes just what the tiny model does, through activations that are 2 ** 18 times as large. */
const OUTLIERS = scaled(
  "outliers",
  { embed: 18, q_proj: -18, k_proj: 18, v_proj: 18, up_proj: 18, "model.norm": -18 },
  1e-3 * 2 ** 36,
);
/** Each weight passes the checks at load, but the second layer's last product overflows f32. */
const OVERFLOWS = { "1.post_attention": 27, "1.mlp": 28 };

/** It needs no kernels for many rows. */
const SHORT_CONTEXT = 8;

/** Has the product for many rows turn what is past f16's range into infinity, `when` this holds. */
function narrowing(when: string): string {
  const narrow = `fn narrow(x: vec4f) -> vec4f {
    let over = select(vec4(false), abs(x) > vec4f(65504.0), ${when});
    return bitcast<vec4f>(select(bitcast<vec4u>(x), vec4u(INFINITY_BITS), over));
  }`;
  // The second value in a token's header is the peak of its input.
  const spoiled = "return spoil(header.x, narrow(header.yyyy))";
  const edit = `(code) => code.includes("return header.x")
    ? code.replace("return header.x", "${spoiled}") + ${JSON.stringify(narrow)} : code`;
  return editingShaders(edit);
}

async function withScript(script: string): Promise<Page> {
  return open(await serve(beforeWorker(script)));
}

/** A prompt of so many tokens, since each digit is one. */
function digits(tokens: number, seed = 1): ChatRequest {
  const next = (): number => (seed = (seed * 48271) % 0x7fffffff) % 10;
  return { prompt: Array.from({ length: tokens }, next).join(""), maxTokens: 4, ...NEVER_END };
}

function chatFailure(model: JSHandle<Model>, request: ChatRequest): Promise<Failure> {
  const json = JSON.stringify(request);
  return failureOf(model, (model, json) => model.chat(JSON.parse(json) as ChatRequest), json);
}

function trace(model: JSHandle<Model>, request: ChatRequest): Promise<Trace> {
  const json = JSON.stringify(request);
  return model.evaluate((model, json) => model.trace(JSON.parse(json) as ChatRequest), json);
}

async function fresh(request: ChatRequest): Promise<string> {
  const model = await load(page, "/tiny", { backend: "cpu" });
  const { text } = await chat(model, request);
  await model.evaluate((model) => model.dispose());
  return text;
}

const [hello, short] = [await fresh(HELLO), await fresh(digits(3))];
const cpu = await load(page, OUTLIERS, { backend: "cpu" });
// Compiling kernels takes SwiftShader seconds, so the tests share a model. Its fault waits for the
// gated product, which alone has 160 rows, to get a batch of 40. The self-check has no such case.
const gpuPage = await withScript(narrowing("shape.parts[0].rows == 160u && batch.rows == 40u"));
const gpu = await load(gpuPage, OUTLIERS, { backend: "webgpu" });
const [gpuWorker] = gpuPage.workers();
assert.ok(gpuWorker);

test("activations far past f16 give transformers' replies", async () => {
  const { cases } = JSON.parse(readFileSync(`${TINY}.logits.json`, "utf8")) as {
    cases: (Pick<typeof HELLO, "messages"> & { greedy: number[]; greedyText: string })[];
  };
  for (const model of [cpu, gpu]) {
    for (const { messages, greedy, greedyText } of cases.slice(0, 1)) {
      assert.equal((await chat(model, { messages, maxTokens: greedy.length })).text, greedyText);
    }
    const { ops, fault } = await trace(model, digits(20));
    assert.equal(fault, undefined);
    assert.deepEqual(
      ops.map((op) => op.agrees),
      Array<boolean>(15).fill(true),
    );
    assert.ok(ops.some((op) => op.op === "attention" && op.layer === 1 && op.max > 1e5));
  }
});

test("an overflow in the batched kernel is an error that names it, and never a token", async () => {
  const failure = await chatFailure(gpu, digits(40, 5));
  assertFailure(failure, "non_finite_logits", /batch of 40.*disagrees.*kernel or the driver/);
  assert.match(failure.place ?? "", /^layer 0, op gated_linear .*gate_proj/);
  assert.equal((await trace(gpu, digits(40))).fault?.blame, "backend");
  assert.equal((await chat(gpu, HELLO)).text, hello);
});

test("a model that overflows is blamed, as long as its files can be read", async () => {
  const url = scaled("overflows", OVERFLOWS);
  const folder = join(project, url);
  await page.setInputFiles(
    "input",
    readdirSync(folder).map((name) => join(folder, name)),
  );
  const chosen = await page.evaluateHandle(async () =>
    (await import("tokenrail")).load(document.querySelector("input")?.files ?? []),
  );
  const served = await load(page, url, { cache: false });
  for (const model of [chosen, served]) {
    const failure = await chatFailure(model, HELLO);
    assertFailure(failure, "non_finite_logits", /^layer 1, op linear_add.*model is at fault/);
  }
  rmSync(folder, { recursive: true });
  const failure = await chatFailure(served, HELLO);
  assertFailure(failure, "non_finite_logits", /^layer 1, op linear_add.*could not check.*404/);
});

test("`auto` leaves a faulty GPU and says why, and `webgpu` by name fails", async () => {
  const invalid = editingShaders('() => "nonsense"');
  // As in life, what follows a failed allocation is invalid too.
  const outOfMemory = `${invalid};
    const { popErrorScope } = GPUDevice.prototype;
    GPUDevice.prototype.popErrorScope = async function () {
      return (await popErrorScope.call(this)) ?? new GPUOutOfMemoryError("no room");
    }`;
  const wrong = editingShaders('(code) => code.replace("= rows[row % 4u]", "= rows[0]")');
  const faults = [
    [wrong, /self-check \(embed BF16/, undefined],
    [invalid, /the GPU failed/, "backend_failed"],
    [outOfMemory, /out of memory/, "out_of_memory"],
  ] as const;
  for (const [script, cause, code] of faults) {
    const page = await withScript(`${FAST_HARDWARE}; ${script}`);
    if (code) assertFailure(await loadFailure(page, "/tiny", { backend: "webgpu" }), code, cause);
    const model = await load(page, "/tiny", { context: SHORT_CONTEXT });
    assert.equal(await model.evaluate((model) => model.backend), "cpu");
    assert.match(await model.evaluate((model) => model.fallbackReason ?? ""), cause);
    assert.equal((await chat(model, digits(3))).text, short);
    await page.close();
  }
});

test("a long prompt gets the right reply, and neither it nor a failure breaks a later one", async () => {
  const [long, start] = [digits(300), digits(140)];
  const expected = [await fresh(long), await fresh(start)];
  for (const model of [cpu, gpu]) {
    const reply = (request: ChatRequest): Promise<ChatResult> => chat(model, request);
    assert.equal((await reply(HELLO)).text, hello);
    const [cold, warm] = [await reply(long), await reply(start)];
    assert.deepEqual([cold.text, warm.text], expected);
    assert.equal(warm.usage.cachedTokens, 139);

    await model.evaluate(async (model, prompt) => {
      await model.chat({ prompt, signal: AbortSignal.timeout(5) });
    }, "1".repeat(1000));
    assert.equal((await reply(start)).text, expected[1]);
    assert.equal((await chatFailure(model, digits(2050))).code, "context_exceeded");
    assert.equal((await chatFailure(model, { ...start, onLimit: "error" })).code, "limit_reached");
    assert.equal((await reply(HELLO)).text, hello);
  }
});

test("a lost device is a typed error, and the model loads again", async () => {
  await gpuWorker.evaluate(`{ const { createCommandEncoder } = GPUDevice.prototype;
    let steps = 0;
    GPUDevice.prototype.createCommandEncoder = function (...args) {
      if (++steps === 3) this.destroy();
      return createCommandEncoder.apply(this, args);
    } }; null`);
  for (let attempt = 0; attempt < 2; attempt++) {
    assertFailure(await chatFailure(gpu, HELLO), "device_lost", /load the model again/);
  }
  await gpu.evaluate((model) => model.dispose());
  const again = await load(gpuPage, OUTLIERS, { backend: "webgpu", context: SHORT_CONTEXT });
  assert.equal((await chat(again, digits(3))).text, short);
});
