/**
 * What `cargo xtask bench --only ceiling` runs: a bare loop of wasm's byte dot product and a prefill
 * in turn, on the same threads of Chromium's CPU. It prints a pair for each round: the prefill's
 * tokens a second, and the loop's multiply-adds a second.
 */

import type * as Tokenrail from "tokenrail";

import { inPage, OUR_MOUNTS } from "./pages.js";

const [browser, file, threads, rounds] = process.argv.slice(2);
if (!browser || !file) throw new Error("usage: ceiling.js BROWSER GGUF THREADS ROUNDS");

/** Enough that none waits for its last product, and few enough for the registers. */
const SUMS = 12;

/** A module whose `run(n)` adds to each sum `n` times. It gives a lane of their total. */
function bareLoop(): number[] {
  const [GET, SET, TEE, CONST, END, I32, V128] = [0x20, 0x21, 0x22, 0x41, 0x0b, 0x7f, 0x7b];
  const [LOOP, BR_IF, SUBTRACT] = [[0x03, 0x40], 0x0d, 0x6b];
  const [SPLAT_BYTE, LANE] = [
    [0xfd, 0x0f],
    [0xfd, 0x1b],
  ];
  const [ADD, RELAXED_DOT] = [
    [0xfd, 0xae, 1],
    [0xfd, 0x93, 2],
  ];
  const sized = (bytes: number[]): number[] => [bytes.length | 0x80, bytes.length >> 7, ...bytes];
  const [count, ones, sums] = [0, 1, Array.from({ length: SUMS }, (_, index) => index + 2)];
  const body = [
    ...[1, SUMS + 1, V128, CONST, 1, ...SPLAT_BYTE, SET, ones, ...LOOP],
    ...sums.flatMap((sum) => [GET, ones, GET, ones, GET, sum, ...RELAXED_DOT, SET, sum]),
    ...[GET, count, CONST, 1, SUBTRACT, TEE, count, BR_IF, 0, END],
    ...sums.flatMap((sum, index) => [GET, sum, ...(index > 0 ? ADD : [])]),
    ...[...LANE, 0, END],
  ];
  return [
    ...[0, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
    ...[1, ...sized([1, 0x60, 1, I32, 1, I32]), 3, ...sized([1, 0])],
    ...[7, ...sized([1, ...sized([...Buffer.from("run")]), 0, 0])],
    ...[10, ...sized([1, ...sized(body)])],
  ];
}

/** Answers each message with its multiply-adds a second. Short calls let the engine optimise it. */
const WORKER = `
  const module = new WebAssembly.Module(Uint8Array.of(${bareLoop().join()}));
  const { run } = new WebAssembly.Instance(module).exports;
  onmessage = () => {
    let [done, start] = [0, performance.now()];
    for (; performance.now() - start < 500; done += 16 * ${SUMS} * 1e5) {
      if (run(1e5) !== 4 * ${SUMS} * 1e5) throw new Error("the loop gave a wrong sum");
    }
    postMessage((1000 * done) / (performance.now() - start));
  };`;

interface Job {
  source: string;
  threads: number;
  rounds: number;
}

async function measure({ source, threads, rounds }: Job): Promise<number[][]> {
  const { load } = (await import(`${origin}/tokenrail/index.js`)) as typeof Tokenrail;
  const model = await load("/model.gguf", { backend: "cpu", threads, context: 512, cache: false });
  if (model.threads !== threads) throw new Error(`tokenrail has ${model.threads} threads`);
  const url = URL.createObjectURL(new Blob([source]));
  const workers = Array.from({ length: threads }, () => new Worker(url));
  const rate = (worker: Worker): Promise<number> =>
    new Promise((resolve, reject) => {
      worker.onmessage = ({ data }: MessageEvent<number>) => resolve(data);
      worker.onerror = ({ message }) => reject(new Error(message));
      worker.postMessage(null);
    });
  const pairs = [];
  for (let round = 0; round <= rounds; round++) {
    const rates = await Promise.all(workers.map(rate));
    const [prompt, start] = [`${round}${" on".repeat(127)}`, performance.now()];
    const { usage } = await model.chat({ prompt, maxTokens: 1, drafting: false });
    const seconds = (performance.now() - start) / 1000;
    const tokens = usage.promptTokens - usage.cachedTokens;
    pairs.push([tokens / seconds, rates.reduce((sum, rate) => sum + rate)]);
  }
  // The first is a warm-up.
  return pairs.slice(1);
}

const job = { source: WORKER, threads: Number(threads), rounds: Number(rounds) };
const mounts = { ...OUR_MOUNTS, "/model.gguf": file };
console.log(JSON.stringify(await inPage(browser, mounts, measure, job)));
