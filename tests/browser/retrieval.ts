/** The records of embedders, rerankers and classifiers, and holding a model to one. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";

import type { EmbedOptions, Retriever } from "tokenrail";

export const RETRIEVAL = resolve("tests/fixtures/retrieval");

interface Scored {
  index?: number;
  label?: string;
  score: number;
}

type Result = number[] | Scored | Scored[];

export interface Recorded {
  texts: string[];
  cases: { request: { task: string; query?: string } & EmbedOptions; results: Result[] }[];
}

export function recordOf(name: string): Recorded {
  return JSON.parse(readFileSync(join(RETRIEVAL, `${name}.json`), "utf8")) as Recorded;
}

/** A model's results for each case. It uses nothing from outside itself, so a page can run it. */
export async function resultsOf(model: Retriever, { texts, cases }: Recorded): Promise<Result[][]> {
  const all: Result[][] = [];
  for (const { request } of cases) {
    const { task, query, ...more } = request;
    const options = { ...more, truncate: true };
    if (task === "classify") all.push(await model.classify(texts, options));
    else if (query !== undefined) all.push(await model.rerank(query, texts, options));
    else all.push((await model.embed(texts, options)).map((vector) => [...vector]));
  }
  return all;
}

function isVector(result: Result): result is number[] {
  return Array.isArray(result) && typeof result[0] === "number";
}

function dot(a: number[], b: number[]): number {
  assert.equal(a.length, b.length);
  return a.reduce((sum, x, i) => sum + x * (b[i] ?? NaN), 0);
}

/** Requires the record's order, and gives the least cosine and the largest error of a score. */
export function compare(ours: Result[][], record: Recorded): { cosine: number; error: number } {
  const [results, expected] = [ours.flat(), record.cases.flatMap((it) => it.results)];
  assert.ok(results.length > 0 && results.length === expected.length);
  let [cosine, error] = [1, 0];
  for (const [at, theirs] of expected.entries()) {
    const own = results[at] ?? assert.fail();
    if (isVector(theirs)) {
      assert.ok(isVector(own) && Math.abs(dot(own, own) - 1) < 1e-4);
      cosine = Math.min(cosine, dot(own, theirs) / Math.sqrt(dot(theirs, theirs)));
      continue;
    }
    const [scores, wanted] = [[own as Scored | Scored[]].flat(), [theirs].flat()];
    const order = (all: Scored[]): unknown[] => all.map((it) => it.index ?? it.label);
    assert.deepEqual(order(scores), order(wanted));
    const errors = wanted.map(({ score }, i) => Math.abs(score - (scores[i]?.score ?? NaN)));
    error = Math.max(error, ...errors);
  }
  return { cosine, error };
}
