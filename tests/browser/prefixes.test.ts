/** A long prompt is read once: across conversations, reloads and restarts. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";

import type { Page } from "playwright-core";
import type { ChatRequest, LoadOptions, Message } from "tokenrail";

import { chat, launch, load, project, provided, TINY } from "./harness.js";
import { until } from "./network.js";
import { type Serving, startServer } from "./serving.js";

const open = await launch("software");

/** Each digit is a token. */
function digits(count: number, seed = 1): string {
  return Array.from({ length: count }, () => (seed = (seed * 48271) % 2147483647) % 10).join("");
}

function conversation(system: string, ...turns: string[]): Message[] {
  const rest = turns.map((content, index): Message => ({
    role: index % 2 ? "assistant" : "user",
    content,
  }));
  return [{ role: "system", content: system }, ...rest];
}

const SYSTEM = digits(540);
const ASKING = { messages: conversation(SYSTEM, "Hello"), maxTokens: 4 };

/** The cached tokens and the text that a page gives straight after it has been loaded again. */
async function afterReload(
  page: Page,
  options: LoadOptions = {},
  request: ChatRequest = ASKING,
): Promise<[number, string]> {
  await page.reload();
  const { usage, text } = await chat(await load(page, "/tiny", options), request);
  return [usage.cachedTokens, text];
}

function prefixBytes(page: Page): Promise<number[]> {
  return page.evaluate(async () =>
    (await (await import("tokenrail")).listCache()).map((it) => it.prefixBytes),
  );
}

test("conversations that take turns in a page keep their caches, in the model's own context", async () => {
  const model = await load(await open(), "/tiny");
  assert.equal(await model.evaluate((model) => model.context), 2048);
  const ask = async (...turns: string[]) =>
    (await chat(model, { messages: conversation(digits(200), ...turns), maxTokens: 2 })).usage;
  const first = await ask("a" + digits(100, 2));
  const second = await ask("b" + digits(100, 3));
  assert.ok(second.cachedTokens > 200);
  await chat(model, { prompt: "Sum it up", maxTokens: 2 });
  assert.ok((await ask("a" + digits(100, 2), "1", "2")).cachedTokens >= first.promptTokens);
  assert.ok((await ask("b" + digits(100, 3), "1", "2")).cachedTokens >= second.promptTokens);
});

test("a system prompt outlives a reload, on each back end and for one set of options", async () => {
  const page = await open();
  for (const options of [{}, { kvCache: "Q8" }, { backend: "webgpu" }] as const) {
    const [cold, text] = await afterReload(page, options);
    const [warm, again] = await afterReload(page, options);
    assert.deepEqual([cold, warm > 540, again], [0, true, text], JSON.stringify(options));
  }
  assert.equal((await afterReload(page, { cache: false }))[0], 0);
});

test("a page's prefixes are checked, listed, and deleted by themselves or with their model", async () => {
  const page = await open();
  await afterReload(page, {}, { ...ASKING, persist: "none" });
  assert.deepEqual(await prefixBytes(page), [0]);
  const cold = await afterReload(page);
  assert.ok(((await prefixBytes(page))[0] ?? 0) > 100_000);

  const folders = (spoil: boolean) =>
    page.evaluate(async (spoil) => {
      let root = await navigator.storage.getDirectory();
      for (const name of ["tokenrail", "v1"]) root = await root.getDirectoryHandle(name);
      let count = 0;
      for await (const entry of root.values()) {
        count++;
        for await (const file of (entry as FileSystemDirectoryHandle).values()) {
          if (!spoil || !file.name.startsWith("prefix")) continue;
          const stream = await (file as FileSystemFileHandle).createWritable({
            keepExistingData: true,
          });
          await stream.write({ type: "write", position: 90_000, data: "spoilt" });
          await stream.close();
        }
      }
      return count;
    }, spoil);
  assert.equal(await folders(true), 1);
  assert.deepEqual(await afterReload(page), cold);
  assert.ok((await afterReload(page))[0] > 540);

  await page.evaluate(async () =>
    (await (await import("tokenrail")).listCache())[0]?.deletePrefixes(),
  );
  assert.deepEqual(await prefixBytes(page), [0]);
  // A model that is still loaded must not bring its entry back.
  const model = await load(page, "/tiny");
  await page.evaluate(async () => (await import("tokenrail")).clearCache());
  assert.equal((await chat(model, ASKING)).text, cold[1]);
  assert.equal(await folders(false), 0);
});

async function start(model: string, caches?: string): Promise<Serving> {
  const server = await startServer(provided("BINARY"), [model], caches);
  after(() => server.child.kill("SIGKILL"));
  return server;
}

interface Completion {
  choices: [{ message: { content: string } }];
  usage: { prompt_tokens: number; prompt_tokens_details: { cached_tokens: number } };
}

/** The cached tokens, the text, and the prompt's tokens. */
async function post({ url }: Serving, messages: Message[]): Promise<[number, string, number]> {
  const body = JSON.stringify({ messages, max_tokens: 4 });
  const response = await fetch(`${url}/v1/chat/completions`, { method: "POST", body });
  assert.equal(response.status, 200, await response.clone().text());
  const { choices, usage } = (await response.json()) as Completion;
  return [
    usage.prompt_tokens_details.cached_tokens,
    choices[0].message.content,
    usage.prompt_tokens,
  ];
}

test("a system prompt outlives a server's restart, in private, until its model changes or goes", async () => {
  const [model, caches] = [join(project, "served"), join(project, "caches")];
  const folder = join(caches, "tokenrail/prefixes-v1");
  cpSync(TINY, model, { recursive: true });
  const prefixes = (...args: string[]): string =>
    execFileSync(provided("BINARY"), ["prefixes", ...args], {
      env: { ...process.env, XDG_CACHE_HOME: caches },
      encoding: "utf8",
      stdio: "pipe",
    });
  async function afterRestart(): Promise<[number, string, number]> {
    const server = await start(model, caches);
    const reply = await post(server, ASKING.messages);
    server.child.kill("SIGTERM");
    await once(server.child, "close");
    return reply;
  }
  const [cold, text] = await afterRestart();
  const [warm, again] = await afterRestart();
  assert.deepEqual([cold, warm > 540, again], [0, true, text]);
  const paths = [folder, ...readdirSync(folder).map((name) => join(folder, name))];
  assert.deepEqual(
    paths.map((path) => statSync(path).mode & 0o777),
    [0o700, 0o600, 0o600],
  );
  assert.equal(prefixes(), `1 stored, 0.2 MB: ${model}\n`);

  // The lowest bit of one weight.
  const weights = readFileSync(join(model, "model.safetensors"));
  weights.writeUInt8(weights.readUInt8(weights.length - 2) ^ 1, weights.length - 2);
  writeFileSync(join(model, "model.safetensors"), weights);
  assert.equal((await afterRestart())[0], 0);
  assert.equal(prefixes(TINY, "--delete"), "");
  assert.match(prefixes(model, "--delete"), /^2 deleted/);
  assert.deepEqual(readdirSync(folder), []);
  await afterRestart();
  rmSync(model, { recursive: true });
  assert.deepEqual([prefixes(), readdirSync(folder)], ["", []]);
});

test("a conversation of 70,000 tokens runs on the defaults, and its next turn reads only what is new", async () => {
  const model = join(project, "long");
  cpSync(TINY, model, { recursive: true });
  const config = JSON.parse(readFileSync(join(model, "config.json"), "utf8")) as object;
  const longer = { ...config, max_position_embeddings: 131_072 };
  writeFileSync(join(model, "config.json"), JSON.stringify(longer));
  const server = await start(model);
  await until(() => Promise.resolve(/context\S*=\S*131072/.test(server.log())));
  const turns = Array.from({ length: 7 }, (_, index) => digits(10_000, index + 2));
  const [, text, length] = await post(server, conversation("Count.", ...turns));
  assert.ok(length > 70_000);
  await post(server, conversation("Something else.", "Hello"));
  const [cached, , next] = await post(server, conversation("Count.", ...turns, text, "Go on"));
  assert.ok(cached >= length && next - cached < 40, `${cached} of ${next}`);
});
