/** Two embedders and a reranker with their real weights, on texts in five scripts, in Chromium. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { launch, load, mounts, provided } from "./harness.js";
import { compare, recordOf, resultsOf } from "./retrieval.js";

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
