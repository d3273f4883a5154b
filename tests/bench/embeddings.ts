/**
 * One turn of `cargo xtask bench --only embeddings`: a fresh page loads a model, is warmed up, and is
 * timed on all the passages. It prints that, and how near its vectors are to the recorded ones, as JSON.
 */

import { readFileSync } from "node:fs";

import type * as Tokenrail from "tokenrail";

import { inPage, OUR_MOUNTS, type Peer, peerMounts } from "./pages.js";

const USAGE = `usage: embeddings.js package BROWSER THREADS PASSAGES FOLDER [QUANTIZE]
       embeddings.js transformers BROWSER THREADS PASSAGES ONNX_FOLDER NODE_MODULES BATCH`;
const [side, browser = "", threads, file, model, extra, batch] = process.argv.slice(2);
if (!file || !model) throw new Error(USAGE);

const recorded = JSON.parse(readFileSync(file, "utf8")) as {
  passages: string[];
  tokens: number;
  vectors: number[][];
};
const job = {
  threads: Number(threads),
  batch: Number(batch),
  quantize: extra as Tokenrail.LoadOptions["quantize"],
  /** The warm-up, and then those that are timed. */
  runs: [recorded.passages.slice(0, 40), recorded.passages],
};
type Job = typeof job;

interface Timed {
  seconds: number;
  vectors: number[][];
}

async function ourPage({ threads, quantize, runs }: Job): Promise<Timed> {
  const { load } = (await import(`${origin}/tokenrail/index.js`)) as typeof Tokenrail;
  const options = { backend: "cpu", threads, cache: false } as const;
  const model = await load("/model/", { ...options, ...(quantize && { quantize }) });
  if (model.threads !== threads) throw new Error(`tokenrail has ${model.threads} threads`);
  let timed: Timed = { seconds: 0, vectors: [] };
  for (const passages of runs) {
    const start = performance.now();
    const vectors = await model.embed(passages);
    const seconds = (performance.now() - start) / 1000;
    timed = { seconds, vectors: vectors.map((vector) => [...vector]) };
  }
  return timed;
}

/** What is used of Transformers.js. */
interface Transformers {
  pipeline(
    task: string,
    name: string,
  ): Promise<(texts: string[], options: object) => Promise<{ tolist(): number[][] }>>;
}

async function theirPage({ threads, batch, runs }: Job): Promise<Timed> {
  const peer = (await import(`${origin}/peer.js`)) as Peer<Transformers>;
  const library = peer.withThreads(threads);
  const embed = await library.pipeline("feature-extraction", "model");
  if (library.env.backends.onnx.wasm.numThreads !== threads) {
    throw new Error("Transformers.js has other threads");
  }
  let timed: Timed = { seconds: 0, vectors: [] };
  for (const passages of runs) {
    // A batch is padded to its longest text, so a careful user sorts them.
    const sorted = [...passages.entries()].sort(([, a], [, b]) => a.length - b.length);
    const [start, vectors] = [performance.now(), [] as number[][]];
    for (let first = 0; first < sorted.length; first += batch) {
      const some = sorted.slice(first, first + batch);
      const texts = some.map(([, text]) => text);
      const made = (await embed(texts, { pooling: "mean", normalize: true })).tolist();
      for (const [at, [index]] of some.entries()) vectors[index] = made[at] ?? [];
    }
    timed = { seconds: (performance.now() - start) / 1000, vectors };
  }
  return timed;
}

const { seconds, vectors } = await (side === "package"
  ? inPage(browser, { ...OUR_MOUNTS, "/model": model }, ourPage, job)
  : inPage(browser, peerMounts(extra ?? "", model), theirPage, job));
const cosines = recorded.vectors.map((expected, index) =>
  expected.reduce((sum, value, at) => sum + value * (vectors[index]?.[at] ?? NaN), 0),
);
const mean = cosines.reduce((sum, cosine) => sum + cosine) / cosines.length;
console.log(
  JSON.stringify({ seconds, tokens: recorded.tokens, mean, least: Math.min(...cosines) }),
);
