/** LoRA adapters in the package and on the server, against the replies that PEFT recorded. */

import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import type * as Tokenrail from "tokenrail";

import { assertFailure, DIST, failureOf, launch, load, loadFailure } from "./harness.js";
import { mounts, project, provided, serve, tokenrail } from "./harness.js";
import { startServer } from "./serving.js";

const ADAPTERS = resolve("tests/fixtures/adapters");
const BASE = resolve("tests/fixtures/families/llama3");
const [PLAIN, PATTERNS] = ["llama3", "llama3-patterns"];
mounts["/adapters"] = ADAPTERS;
mounts["/families"] = resolve(BASE, "..");
const fetched: string[] = [];
const origin = await serve(({ url = "" }) => !fetched.push(url));
const page = await (await launch("software"))(origin);

interface Recorded {
  prompt: string;
  reply: [number, number][];
}

function recorded(name: string): Recorded {
  return JSON.parse(readFileSync(join(ADAPTERS, `${name}.json`), "utf8")) as Recorded;
}

function requestFor(name: string, adapter: string): Tokenrail.ChatRequest {
  const { prompt, reply } = recorded(name);
  return { adapter, prompt, maxTokens: reply.length, topTokens: 1, loopLimit: 0 };
}

/** It runs in the page too. */
async function weighed(model: Tokenrail.ChatModel, json: string): Promise<[number, number][]> {
  const tokens: [number, number][] = [];
  for await (const event of model.stream(JSON.parse(json) as Tokenrail.ChatRequest)) {
    if (event.type === "token") tokens.push([event.id, event.logprob ?? NaN]);
  }
  return tokens;
}

/** Checks the replies of a model whose adapters `a` and `b` are the two recorded ones. */
async function assertReplies(ask: (json: string) => Promise<[number, number][]>): Promise<void> {
  for (const [name, adapter] of [
    [PLAIN, "a"],
    [PATTERNS, "b"],
    [PLAIN, "a"],
  ] as const) {
    const [actual, { reply }] = [
      await ask(JSON.stringify(requestFor(name, adapter))),
      recorded(name),
    ];
    assert.equal(actual.length, reply.length);
    for (const [index, [id, logprob]] of reply.entries()) {
      assert.equal(actual[index]?.[0], id);
      assert.ok(Math.abs(actual[index][1] - logprob) < 5e-3);
    }
  }
}

const adapters = { a: `/adapters/${PLAIN}.gguf`, b: `/adapters/${PATTERNS}` };

test("only a page that has adapters fetches their code", async () => {
  await (await load(page, "/families/llama3", { backend: "cpu" })).evaluate((it) => it.dispose());
  assert.ok(!fetched.some((url) => url.endsWith("/adapters.wasm")));
});

test("each request picks its adapter, on both back ends, and adapters are cached", async () => {
  // In the adapters' own format, the model needs few kernels beyond theirs.
  tokenrail(["convert", BASE, join(project, "F32.gguf"), "--type", "F32"]);
  for (const [backend, source] of [
    ["cpu", "/families/llama3.gguf"],
    ["webgpu", "/F32.gguf"],
  ] as const) {
    const model = await load(page, source, { backend, adapters });
    await assertReplies((json) => model.evaluate(weighed, json));
    const unknown = await failureOf(model, (it) => it.chat({ prompt: "a", adapter: "c" }));
    assertFailure(unknown, "invalid_request", /no such adapter.* a, b$/);
    await model.evaluate((it) => it.dispose());
  }
  const cached = await page.evaluate(async () => {
    const all = await (await import("tokenrail")).listCache();
    return all.filter((it) => it.complete && it.source.includes("/adapters/")).length;
  });
  assert.equal(cached, 2);
});

test("a folder may hold both a model and an adapter", async () => {
  for (const folder of [BASE, join(ADAPTERS, PATTERNS)]) {
    cpSync(folder, join(project, "both"), { recursive: true });
  }
  const options = { backend: "cpu", adapters: { ...adapters, b: "/both" } } as const;
  const model = await load(page, "/both", options);
  await assertReplies((json) => model.evaluate(weighed, json));
  await model.evaluate((it) => it.dispose());
});

test("a wrong adapter fails the load, and says why", async () => {
  const failure = (adapters: unknown): ReturnType<typeof loadFailure> =>
    loadFailure(page, "/families/llama3", { backend: "cpu", adapters });
  assertFailure(await failure({ a: "/adapters/gemma4" }), "invalid_request", /another model/);
  assertFailure(await failure({ a: "/nowhere" }), "model_not_found", /adapter_config\.json/);
  assertFailure(await failure([adapters.a]), "invalid_request", /`adapters` must be an object/);
});

const node = (await import(
  pathToFileURL(join(project, DIST, "node/index.js")).href
)) as typeof Tokenrail;
const paths = { a: join(ADAPTERS, `${PLAIN}.gguf`), b: join(ADAPTERS, PATTERNS) };

test("Node takes their paths", async () => {
  const model = await node.load(BASE, { backend: "cpu", adapters: paths });
  await assertReplies((json) => weighed(model, json)).finally(() => model.dispose());
});

/** A copy of the model that is named `base`, and has a chat template. */
function withTemplate(): string {
  const folder = join(project, "base");
  cpSync(BASE, folder, { recursive: true });
  writeFileSync(join(folder, "chat_template.jinja"), "{{ messages[-1].content }}");
  return folder;
}

async function post(url: string, body: object): Promise<[number, string]> {
  const response = await fetch(url, { method: "POST", body: JSON.stringify(body) });
  return [response.status, await response.text()];
}

test("the server lists them as models, and every route picks one by that name", async () => {
  const flags = Object.entries(paths).flatMap(([name, path]) => ["--adapter", `${name}=${path}`]);
  const { url, child } = await startServer(provided("BINARY"), [withTemplate(), ...flags]);
  after(() => child.kill("SIGKILL"));
  const remote = await node.connect(url);
  await assertReplies((json) => weighed(remote, json));

  const list = (await (await fetch(`${url}/v1/models`)).json()) as { data: { id: string }[] };
  assert.deepEqual(
    list.data.map(({ id }) => id),
    ["base", "a", "b"],
  );
  assert.equal(((await (await fetch(`${url}/v1/models/b`)).json()) as { id: string }).id, "b");

  const messages = [{ role: "user", content: "Hello" }] as const;
  const chats = { messages, max_tokens: 20 };
  const bodies = {
    "chat/completions": chats,
    messages: chats,
    responses: { input: "Hello", max_output_tokens: 20 },
    completions: { prompt: "Hello", max_tokens: 20 },
  };
  const [texts, regex] = [new Set<string>(), "[a-z]{16}"];
  for (const [model, adapter] of [["base"], ["a", "a"], ["b", "b"]]) {
    for (const [route, body] of Object.entries(bodies)) {
      const asked = "prompt" in body ? { prompt: body.prompt } : { messages };
      const { text } = await remote.chat({ ...asked, adapter, regex, maxTokens: 20 });
      texts.add(`${route} ${text}`);
      const [status, reply] = await post(`${url}/v1/${route}`, { ...body, model, regex });
      assert.equal(status, 200, reply);
      assert.ok(reply.includes(`"${text}"`) && reply.includes(`"model":"${model}"`), reply);
    }
  }
  assert.equal(texts.size, 3 * Object.keys(bodies).length);
  for (const [fields, message] of [
    [{ model: "c" }, /use base, or its adapters a, b/],
    [{ adapter: "c" }, /no such adapter/],
    [{ model: "a", adapter: "b" }, /another adapter/],
    [{ lora: [{ id: 0, scale: 1 }] }, /as `adapter`/],
  ] as const) {
    const [status, reply] = await post(`${url}/v1/chat/completions`, { ...chats, ...fields });
    assert.equal(status, 400);
    assert.match(reply, message);
  }
});
