/** The IQ1, IQ2 and IQ3 formats and FP8, which a part of the engine unpacks as they load. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { test } from "node:test";

import { launch, load, mounts } from "./harness.js";

const PACKED = resolve("tests/fixtures/packed");
mounts["/packed"] = PACKED;
const page = await (await launch("software"))();

interface Recorded {
  prompt: string;
  /** The next token, and its log-probability. */
  best: [number, number];
}

// The inputs of quantised matrices are rounded to bytes. WebGPU is left to the conformance suite,
// since a software adapter takes minutes to compile kernels for six formats.
for (const [source, tolerance] of [
  ["grids.gguf", 0.05],
  ["fp8", 0.005],
] as const) {
  test(`${source} gives transformers' next token`, async () => {
    const record = readFileSync(join(PACKED, `${source.replace(".gguf", "")}.json`), "utf8");
    const { prompt, best } = JSON.parse(record) as Recorded;
    const model = await load(page, `/packed/${source}`, { backend: "cpu" });
    const notes = await model.evaluate(async (model, prompt) => {
      const notes = [];
      for await (const event of model.stream({ prompt, maxTokens: 1, topTokens: 1 })) {
        if (event.type === "token") notes.push(event);
      }
      await model.dispose();
      return notes;
    }, prompt);
    assert.equal(notes[0]?.id, best[0]);
    assert.ok(Math.abs((notes[0].logprob ?? NaN) - best[1]) < tolerance);
  });
}
