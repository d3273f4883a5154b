/**
 * What `cargo xtask bench --only prefixes` runs: the wait for the first token behind a long system
 * prompt with tools, from cold and then after a restart of the server or a reload of the page.
 *
 * For each round it prints a line of JSON. For the server and then the page, that has the prompt's
 * tokens, and the seconds from the request both times. It fails if the two replies differ.
 */

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { chromium } from "playwright-core";
import type * as Tokenrail from "tokenrail";

import { isolate, listen, serveFile } from "../../www/server/static.js";
import { startServer } from "../browser/serving.js";

const [binary = "", executablePath, model = "", threads = "", rounds] = process.argv.slice(2);
if (!executablePath) throw new Error("usage: prefixes.js BINARY BROWSER GGUF THREADS ROUNDS");

const rule = (_: unknown, berth: number): string =>
  `Berth ${berth + 1} takes boats of up to ${8 + (berth % 17)} metres, and costs ${20 + berth} a night.`;
const tool = (name: string): Tokenrail.Tool => ({
  type: "function",
  function: {
    name: `${name}_berth`,
    description: `Use this to ${name} a berth.`,
    parameters: { type: "object", properties: { berth: { type: "integer" } }, required: ["berth"] },
  },
});
const rules = Array.from({ length: 85 }, rule).join("\n");
const request = JSON.stringify({
  messages: [
    { role: "system", content: `You run the office of a harbour.\n${rules}` },
    { role: "user", content: "Please book berth 12 for me." },
  ],
  tools: ["book", "cancel", "inspect"].map(tool),
  toolChoice: "required",
  maxTokens: 60,
  topTokens: 1,
} satisfies Tokenrail.ChatRequest);

interface Timed {
  seconds: number;
  promptTokens: number;
  /** Each token, with its probability. */
  reply: string;
}

interface Job {
  /** As JSON. */
  request: string;
  /** The package, and either a model to load with so many threads or a server. */
  script: string;
  source: string;
  threads?: number;
}

async function timed({ request, script, source, threads }: Job): Promise<Timed> {
  const { connect, load } = (await import(script)) as typeof Tokenrail;
  const model = await (threads ? load(source, { backend: "cpu", threads }) : connect(source));
  const [start, result] = [performance.now(), { seconds: 0, promptTokens: 0, reply: "" }];
  for await (const event of model.stream(JSON.parse(request) as Tokenrail.ChatRequest)) {
    if (event.type === "result") result.promptTokens = event.result.usage.promptTokens;
    if (event.type !== "token") continue;
    result.seconds ||= (performance.now() - start) / 1000;
    result.reply += `${event.id} ${event.logprob}\n`;
  }
  await model.dispose();
  return result;
}

async function twice(run: () => Promise<Timed>): Promise<number[]> {
  const [cold, warm] = [await run(), await run()];
  assert.equal(warm.reply, cold.reply);
  return [cold.promptTokens, cold.seconds, warm.seconds];
}

const mounts = { "/tokenrail": "target/package/dist", "/model.gguf": model };
const { server, origin } = await listen((request, response) => {
  isolate(response);
  if (request.url === "/") response.writeHead(200, { "content-type": "text/html" }).end();
  else void serveFile(mounts, request, response);
});
for (let round = 0; round < Number(rounds); round++) {
  const folder = mkdtempSync(join(tmpdir(), "tokenrail-bench-"));
  const served = await twice(async () => {
    const { url, child } = await startServer(binary, [model, "--threads", threads], folder);
    const script = join(process.cwd(), "target/package/dist/node/index.js");
    const result = await timed({ request, script, source: url }).finally(() => child.kill());
    await once(child, "close");
    return result;
  });
  // A profile on the disk, as a user has. A private window would keep its files in memory.
  const options = { executablePath, args: ["--disable-gpu"] };
  const browser = await chromium.launchPersistentContext(join(folder, "profile"), options);
  const page = await browser.newPage();
  const inPage = await twice(async () => {
    await page.goto(origin);
    const script = "/tokenrail/index.js";
    return page.evaluate(timed, { request, script, source: "/model.gguf", threads: +threads });
  });
  await browser.close();
  rmSync(folder, { recursive: true });
  console.log(JSON.stringify([served, inPage]));
}
server.close();
