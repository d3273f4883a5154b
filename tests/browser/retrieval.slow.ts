/**
 * In Chromium: two embedders and a reranker with their real weights, on texts in five scripts, and
 * tiny models on a software adapter, which is slow to compile their kernels.
 */

import assert from "node:assert/strict";
import { test } from "node:test";

import { launch, load, mounts, provided } from "./harness.js";
import { compare, recordOf, resultsOf, RETRIEVAL } from "./retrieval.js";

const open = await launch("none");

for (const [variable, name] of [
  ["MULTILINGUAL", "paraphrase-multilingual-MiniLM-L12-v2"],
  ["MPNET", "all-mpnet-base-v2"],
  ["RERANKER", "ms-marco-MiniLM-L6-v2"],
] as const) {
  test(`${name} gives the results of sentence-transformers`, async (t) => {
    mounts[`/${name}`] = provided(variable);
    const [page, record] = [await open(), recordOf(name)];
    const model = await load(page, `/${name}`);
    const { cosine, error } = compare(await model.evaluate(resultsOf, record), record);
    t.diagnostic(`the least cosine is ${cosine.toFixed(6)}, and scores are within ${error}`);
    assert.ok(cosine > 0.999 && error < 0.01);
    await page.close();
  });
}

test("token types, distances and two-sided windows work on WebGPU", async () => {
  mounts["/retrieval"] = RETRIEVAL;
  const page = await (await launch("software"))();
  for (const name of ["bert_reranker", "mpnet", "embedding_gemma"]) {
    const [model, record] = [
      await load(page, `/retrieval/${name}`, { backend: "webgpu" }),
      recordOf(name),
    ];
    const { cosine, error } = compare(await model.evaluate(resultsOf, record), record);
    assert.ok(cosine > 0.9999 && error < 0.005, `${name}: ${cosine}, ${error}`);
    await model.evaluate((model) => model.dispose());
  }
});
