/** What the benchmarks beside Transformers.js share: a fresh page, with either library ready in it. */

import { chromium } from "playwright-core";

import { isolate, listen, type Mounts, serveFile } from "../../www/server/static.js";

/** Served as `/peer.js`. It gives Transformers.js local files, and so many threads. */
const PEER = `
import * as library from "/transformers/transformers.js";

export function withThreads(numThreads) {
  // The build that it takes from a CDN when left alone.
  const build = origin + "/ort/ort-wasm-simd-threaded.asyncify";
  const wasmPaths = { mjs: build + ".mjs", wasm: build + ".wasm" };
  Object.assign(library.env.backends.onnx.wasm, { numThreads, wasmPaths });
  const local = { allowLocalModels: true, allowRemoteModels: false, useBrowserCache: false };
  Object.assign(library.env, local);
  return library;
}`;

/** That module, where `Library` is what is used of Transformers.js. */
export interface Peer<Library> {
  withThreads(count: number): Library & {
    env: { backends: { onnx: { wasm: { numThreads: number } } } };
  };
}

export const OUR_MOUNTS: Mounts = { "/tokenrail": "target/package/dist" };

/** Transformers.js then knows the folder of ONNX files as "model". */
export function peerMounts(nodeModules: string, model: string): Mounts {
  return {
    "/transformers": `${nodeModules}/@huggingface/transformers/dist`,
    "/ort": `${nodeModules}/onnxruntime-web/dist`,
    "/models/model": model,
  };
}

/** Calls `run` in a cross-origin isolated page of a fresh Chromium without a GPU. */
export async function inPage<Job, Outcome>(
  executablePath: string,
  mounts: Mounts,
  run: (job: Job) => Promise<Outcome>,
  job: Job,
): Promise<Outcome> {
  const { server, origin: address } = await listen((request, response) => {
    isolate(response);
    const answer = (type: string, body: string): unknown =>
      response.writeHead(200, { "content-type": type }).end(body);
    if (request.url === "/") answer("text/html", "");
    else if (request.url === "/peer.js") answer("text/javascript", PEER);
    else void serveFile(mounts, request, response);
  });
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
  try {
    const page = await browser.newPage();
    await page.goto(address);
    return await page.evaluate(run as (job: unknown) => Promise<Outcome>, job);
  } finally {
    await browser.close();
    server.close();
  }
}
