/**
 * What `cargo xtask bench --only browser` runs: tokenrail and wllama in turn, on Chromium's CPU.
 * It prints a line of JSON for each round, with each side's prefill and decode in tokens a second,
 * and our longest wait for an abort in milliseconds.
 *
 * Our times are taken on the page, around the public API. wllama's are its own, from inside
 * llama.cpp, which leave its JavaScript out.
 */

import { chromium } from "playwright-core";
import type * as Tokenrail from "tokenrail";

import { isolate, listen, serveFile } from "../../www/server/static.js";

const [executablePath, model, threads, rounds] = process.argv.slice(2);
if (!executablePath || !model) throw new Error("usage: browser.js BROWSER GGUF THREADS ROUNDS");

interface Turn {
  threads: number;
  /** A warm-up, so that the engine has optimised the module, and then the one that is timed. */
  prompts: string[];
  tokens: number;
}

interface Wllama {
  setCompat(compat: null): void;
  loadModel(files: Blob[], options: object): Promise<void>;
  getNumThreads(): number;
  createCompletion(options: object): Promise<{ timings: Record<string, number> }>;
}

async function ours({ threads, prompts, tokens }: Turn): Promise<number[]> {
  const { load } = (await import(`${origin}/tokenrail/index.js`)) as typeof Tokenrail;
  const file = await (await fetch("/model.gguf")).blob();
  const model = await load(file, { backend: "cpu", threads, context: 512 });
  if (model.threads !== threads) throw new Error(`tokenrail has ${model.threads} threads`);
  const never = { 0: -100, 2: -100 };
  const timed = async (prompt: string, maxTokens: number): Promise<[number, Tokenrail.Usage]> => {
    const start = performance.now();
    const { usage } = await model.chat({ prompt, maxTokens, drafting: false, logitBias: never });
    if (usage.completionTokens !== maxTokens) throw new Error("the reply ended early");
    return [(performance.now() - start) / 1000, usage];
  };
  let speeds: number[] = [];
  for (const prompt of prompts) {
    const [reading, { promptTokens, cachedTokens }] = await timed(prompt, 1);
    // The prompt is now cached, so each token is one pass.
    const [writing] = await timed(prompt, tokens);
    speeds = [(promptTokens - cachedTokens) / reading, tokens / writing];
  }
  const waits = [];
  for (const [index, word] of [" in", " to", " at", " by", " of"].entries()) {
    const signal = AbortSignal.timeout(150 + 37 * index);
    let aborted = NaN;
    signal.onabort = () => (aborted = performance.now());
    await model.chat({ prompt: word.repeat(480), logitBias: never, signal });
    waits.push(performance.now() - aborted);
  }
  return [...speeds, Math.max(...waits)];
}

async function theirs({ threads, prompts, tokens }: Turn): Promise<number[]> {
  const { Wllama } = (await import(`${origin}/wllama/index.js`)) as {
    Wllama: new (paths: object, options: object) => Wllama;
  };
  const wllama = new Wllama({ default: "/wllama/wasm/wllama.wasm" }, { suppressNativeLog: true });
  wllama.setCompat(null);
  const file = await (await fetch("/model.gguf")).blob();
  await wllama.loadModel([file], { n_threads: threads, n_ctx: 512, n_gpu_layers: 0 });
  if (wllama.getNumThreads() !== threads) throw new Error("wllama has other threads");
  let speeds: number[] = [];
  for (const prompt of prompts) {
    const options = { prompt, max_tokens: tokens, temperature: 0, ignore_eos: true };
    const { timings } = await wllama.createCompletion(options);
    speeds = [timings.prompt_per_second ?? NaN, timings.predicted_per_second ?? NaN];
  }
  return speeds;
}

const mounts = {
  "/tokenrail": "target/package/dist",
  "/wllama": "node_modules/@wllama/wllama/esm",
  "/model.gguf": model,
};
const { server, origin: address } = await listen((request, response) => {
  isolate(response);
  if (request.url === "/") response.writeHead(200, { "content-type": "text/html" }).end();
  else void serveFile(mounts, request, response);
});
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
const turn = {
  threads: Number(threads),
  prompts: [" up".repeat(32), " on".repeat(128)],
  tokens: 64,
};
for (let round = 0; round < Number(rounds); round++) {
  const speeds = [];
  for (const side of [ours, theirs]) {
    const page = await browser.newPage();
    await page.goto(address);
    speeds.push(await page.evaluate(side, turn));
    await page.close();
  }
  console.log(JSON.stringify(speeds));
}
await browser.close();
server.close();
