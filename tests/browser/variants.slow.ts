/** Every variant of the products conforms, and those that round keep a real model's perplexity. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import type { ChatResult, Verdict } from "tokenrail";

import { calls, COUNTING, NO_FEATURES } from "./adapters.js";
import {
  assertConforms,
  beforeWorker,
  chat,
  DIST,
  launch,
  load,
  project,
  provided,
  serve,
  TINY,
  tokenrail,
} from "./harness.js";
import { assertToolCall } from "./readme-call.js";

const open = await launch("software");
const run = promisify(execFile);

/** All passed, and these variants were named among them. */
function assertPassed(verdicts: Verdict[], variants: string[]): void {
  const failures = verdicts.filter((verdict) => verdict.failure);
  assert.deepEqual(failures, []);
  assert.ok(verdicts.length > 100);
  const tried = verdicts.flatMap(({ name }) => /\[(.*)\]$/.exec(name)?.[1] ?? []);
  assert.deepEqual([...new Set(tried)], variants);
}

async function inChromium(script: string, only: string): Promise<Verdict[]> {
  const page = await open(await serve(beforeWorker(script)));
  return page.evaluate(async (only) => {
    const { selftest } = await import("tokenrail");
    return (await selftest({ backend: "webgpu", variants: true, only })).verdicts;
  }, only);
}

async function throughDawn(only: string): Promise<Verdict[]> {
  const driver = provided("LAVAPIPE");
  const env = { ...process.env, VK_DRIVER_FILES: driver, VK_ICD_FILENAMES: driver };
  const script = fileURLToPath(new URL("dawn.js", import.meta.url));
  const { stdout } = await run(process.execPath, [script, join(project, DIST), only], { env });
  return JSON.parse(stdout) as Verdict[];
}

async function perplexity(flags: string): Promise<number> {
  const args = `perplexity --json --quantize Q4_K_M --context 128 --chunks 1 ${flags}`.split(" ");
  const { stdout } = await run(provided("BINARY"), [...args, provided("MODEL"), "LICENSE-APACHE"]);
  return (JSON.parse(stdout) as { perplexity: number }).perplexity;
}

/** The tiny model with its feed-forward weights repeated, until it is large enough to be timed. */
function widened(): string {
  const [folder, HIDDEN] = [join(project, "wide"), 12_288];
  cpSync(TINY, folder, { recursive: true });
  const file = readFileSync(join(folder, "model.safetensors"));
  const data = 8 + file.readUInt32LE();
  const tensors = JSON.parse(file.toString("utf8", 8, data)) as Record<
    string,
    { shape?: [number, number]; data_offsets: [number, number] }
  >;
  const parts: Buffer[] = [];
  let end = 0;
  for (const [name, tensor] of Object.entries(tensors)) {
    if (!tensor.shape) continue;
    let bytes = file.subarray(...tensor.data_offsets.map((offset) => data + offset));
    if (name.includes(".mlp.")) {
      tensor.shape[name.includes("down") ? 1 : 0] = HIDDEN;
      bytes = Buffer.alloc(2 * tensor.shape[0] * tensor.shape[1], bytes);
    }
    tensor.data_offsets = [end, (end += bytes.length)];
    parts.push(bytes);
  }
  const [length, header] = [Buffer.alloc(8), Buffer.from(JSON.stringify(tensors))];
  length.writeUInt32LE(header.length);
  writeFileSync(join(folder, "model.safetensors"), Buffer.concat([length, header, ...parts]));
  const config = JSON.parse(readFileSync(join(folder, "config.json"), "utf8")) as object;
  const wide = JSON.stringify({ ...config, intermediate_size: HIDDEN });
  writeFileSync(join(folder, "config.json"), wide);
  return "/wide/";
}

await describe("variants", { concurrency: 2 }, () => {
  test("a real model makes the call and little is read", { timeout: 1_800_000 }, async (t) => {
    tokenrail(["convert", provided("MODEL"), join(project, "real.gguf"), "--type", "Q8_0"]);
    let requests = 0;
    const origin = await serve((request, response) => {
      if (request.url === "/real.gguf") requests++;
      return beforeWorker(COUNTING)(request, response);
    });
    const page = await open(origin);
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

  test("packed dots in Chromium, with subgroups and without", async () => {
    assertPassed(await inChromium("", "[matvec dots"), [
      "matvec dots, matmul dots",
      "matvec dots+subgroups, matmul floats",
    ]);
  });

  test("the prepared matvec in Chromium", async () => {
    assertPassed(await inChromium("", "[matvec prepared"), [
      "matvec prepared+subgroups, matmul floats",
    ]);
  });

  test("the usual kernels in Chromium, in floats with subgroups", async () => {
    await assertConforms(await open(), { backend: "webgpu" });
  });

  test("f16 through Dawn on lavapipe", async () => {
    assertPassed(await throughDawn("matmul f16]"), ["matvec dots, matmul f16"]);
  });

  test("subgroup matrices and the prepared matvec through Dawn on lavapipe", async () => {
    assertPassed(await throughDawn("matmul matrices]"), [
      "matvec prepared+subgroups, matmul matrices",
    ]);
  });

  test("perplexity is within 1% of the CPU's", async (t) => {
    const expected = await perplexity("--backend cpu");
    const dots = ["dots", "prepared"].map((name) => `--matvec ${name}+subgroups --matmul dots`);
    for (const flags of [...dots, "--matmul f16"]) {
      const actual = await perplexity(`--backend wgpu ${flags}`);
      t.diagnostic(`${flags}: ${actual.toFixed(3)}, and ${expected.toFixed(3)} on the CPU`);
      assert.ok(Math.abs(actual / expected - 1) < 0.01, `${flags}: ${actual}, not ${expected}`);
    }
  });

  test("they are timed at a model's first load, and their order is remembered", async () => {
    const count = `globalThis.timings = 0;
      const { resolveQuerySet } = GPUCommandEncoder.prototype;
      GPUCommandEncoder.prototype.resolveQuerySet = function (...args) {
        timings++;
        return resolveQuerySet.apply(this, args);
      }`;
    const [page, url] = [await open(await serve(beforeWorker(count))), widened()];
    const loaded = async (): Promise<unknown[]> => {
      const model = await load(page, url, { backend: "webgpu", context: 8, share: false });
      const kernels = await model.evaluate((model) => model.kernels);
      return [kernels, await page.workers().at(-1)?.evaluate("timings")];
    };
    const [kernels, timings] = await loaded();
    assert.ok(Number(timings) >= 8);
    assert.deepEqual(await loaded(), [kernels, 0]);
  });

  test("a profile in Chromium names the variants, and times each kernel", async (t) => {
    const page = await open();
    const { decode, prefill, text } = await page.evaluate(async () =>
      (await import("tokenrail")).profileGpu({ shape: "135M", promptTokens: 0 }),
    );
    t.diagnostic(text);
    assert.match(text, /kernels +matvec .*, matmul [^]*% of the bandwidth[^]*gated matvec/);
    const gated = decode.kernels.filter(({ name }) => name.startsWith("gated matvec"));
    assert.deepEqual(
      [gated.reduce((sum, { launches }) => sum + launches, 0), prefill],
      [30, undefined],
    );
  });

  test("in Chromium, with no features at all", async () => {
    assertPassed(await inChromium(NO_FEATURES, ""), []);
  });
});
