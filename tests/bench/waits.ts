/**
 * What `cargo xtask bench --only waits` runs: the tiny model on Chromium's software GPU, with every
 * answer of the device delayed by 100 ms, as Firefox's timer does. It prints a line of JSON for each
 * round, with each package's tokens a second for each request.
 */

import { readFileSync } from "node:fs";

import { chromium } from "playwright-core";
import type * as Tokenrail from "tokenrail";

import { listen, serveFile } from "../../www/server/static.js";

const [executablePath, requests, rounds, ...packages] = process.argv.slice(2);
if (!executablePath || !requests) throw new Error("usage: waits.js BROWSER REQUESTS ROUNDS DIST…");

const DELAY = `for (const [{ prototype }, name] of [[GPUBuffer, "mapAsync"], [GPUQueue, "onSubmittedWorkDone"]]) {
  const method = prototype[name];
  prototype[name] = async function (...args) {
    await method.apply(this, args);
    await new Promise((resolve) => setTimeout(resolve, 100));
  };
}`;

async function speeds([index, requests]: [number, string]): Promise<number[]> {
  const { load } = (await import(`${origin}/${index}/index.js`)) as typeof Tokenrail;
  const model = await load("/tiny/", { backend: "webgpu", context: 256 });
  await model.chat({ prompt: "A warm-up", maxTokens: 8 });
  const speeds = [];
  for (const request of JSON.parse(requests) as Tokenrail.ChatRequest[]) {
    const start = performance.now();
    const { usage } = await model.chat(request);
    speeds.push((1000 * usage.completionTokens) / (performance.now() - start));
  }
  return speeds;
}

const mounts = {
  ...Object.fromEntries(packages.map((folder, index) => [`/${index}`, folder])),
  "/tiny": "tests/fixtures/tiny-llama",
};
const { server, origin: address } = await listen((request, response) => {
  const folder = packages.find((_, index) => request.url === `/${index}/worker.js`);
  if (folder) {
    response.writeHead(200, { "content-type": "text/javascript" });
    response.end(`${DELAY}\n${readFileSync(`${folder}/worker.js`, "utf8")}`);
  } else if (request.url === "/") {
    response.writeHead(200, { "content-type": "text/html" }).end();
  } else {
    void serveFile(mounts, request, response);
  }
});
const args = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"];
const browser = await chromium.launch({ executablePath, args });
for (let round = 0; round < Number(rounds); round++) {
  const sides = [];
  for (const index of packages.keys()) {
    const page = await browser.newPage();
    await page.goto(address);
    sides.push(await page.evaluate(speeds, [index, requests] as [number, string]));
    await page.close();
  }
  console.log(JSON.stringify(sides));
}
await browser.close();
server.close();
