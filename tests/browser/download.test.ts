/** What each use of the package downloads before any model, and what happens if it can't. */

import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test, type TestContext } from "node:test";
import { gzipSync } from "node:zlib";

import type { Page } from "playwright-core";
import type { ChatRequest, TokenrailError } from "tokenrail";
import type * as Masks from "tokenrail/masks";
import type * as Dialect from "tokenrail/openai";

import { assertFailure, chat, DIST, failureOf, HELLO, isolated, launch, load } from "./harness.js";
import { loadFailure, project, type Quirk, serve, TINY, tinyGguf, tokenrail } from "./harness.js";

const open = await launch("software");
tinyGguf();

const parameters = { type: "object", properties: { on: { type: "boolean" } }, required: ["on"] };
const CALL: ChatRequest = {
  messages: [{ role: "user", content: "Hi" }],
  tools: [{ type: "function", function: { name: "set", parameters } }],
  toolChoice: "required",
  onLimit: "close",
  maxTokens: 64,
};

/** A new page, and the package's files that the server has been asked for since. */
async function watched(quirk?: Quirk): Promise<[Page, Set<string>]> {
  const asked = new Set<string>();
  const origin = await serve(
    isolated((request, response) => {
      if (request.url?.startsWith(DIST)) asked.add(request.url);
      return quirk?.(request, response) ?? false;
    }),
  );
  return [await open(origin), asked];
}

function modules(asked: Set<string>): string[] {
  const names = [...asked].filter((url) => url.endsWith(".wasm"));
  return names.map((url) => basename(url, ".wasm")).sort();
}

/** Each file is gzipped alone, at the usual level, as a server would. */
function assertWithin(t: TestContext, asked: Set<string>, kilobytes: number): void {
  const sizes = [...asked].map((url) => gzipSync(readFileSync(join(project, url))).length);
  const total = sizes.reduce((sum, size) => sum + size) / 1000;
  t.diagnostic(`${total} kB gzipped, of ${kilobytes} kB allowed`);
  assert.ok(total <= kilobytes, `it downloads ${total} kB`);
}

for (const [source, backend, expected] of [
  ["/tiny", "webgpu", ["bindings_bg", "folder", "webgpu"]],
  ["/tiny", "cpu", ["bindings_bg", "folder", "relaxed-simd-shared"]],
  ["/tiny.gguf", "auto", ["bindings_bg", "gguf", "relaxed-simd-shared"]],
] as const) {
  test(`a first tool call from ${source} on ${backend} downloads at most 1 MB`, async (t) => {
    const [page, asked] = await watched();
    const { toolCalls } = await chat(await load(page, source, { backend, threads: 2 }), CALL);
    assert.equal(toolCalls[0]?.name, "set");
    assert.deepEqual(modules(asked), expected);
    assertWithin(t, asked, 1000);
    await page.close();
  });
}

test("the masks alone download at most 400 kB, and need nothing more", async (t) => {
  const [page, asked] = await watched();
  const masks = await page.evaluate(async (dist) => {
    const { createVocabulary } = (await import(`${dist}/masks.js`)) as typeof Masks;
    const bytes = Array.from({ length: 256 }, (_, byte) => Uint8Array.of(byte));
    const tokens = await createVocabulary({
      tokens: ["a", "λ", "ж", null, ...bytes],
      endTokens: [3],
    });
    const constraints = [{ regex: "\\p{Script=Greek}" }, { lark: 'start: "Ж"i' }];
    return constraints.map((constraint) => tokens.compile(constraint).mask()[0]);
  }, DIST);
  assert.deepEqual(masks, [0b010, 0b100]);
  assertWithin(t, asked, 400);
});

test("OpenAI's dialect adds at most 150 kB", async (t) => {
  const [page, asked] = await watched();
  const model = await load(page, "/tiny", { backend: "cpu" });
  asked.clear();
  await model.evaluate(async (model, dist) => {
    const { openAI } = (await import(`${dist}/openai.js`)) as typeof Dialect;
    const messages = [{ role: "user", content: "Hi" } as const];
    await openAI(model).chat.completions.create({ messages, max_tokens: 1 });
  }, DIST);
  assertWithin(t, asked, 150);
});

test("a part that can't be fetched fails only what needs it, until it can be", async () => {
  let isDown = false;
  const [page] = await watched(({ socket }) => isDown && !!socket.destroy());
  const model = await load(page, "/tiny", { backend: "cpu" });
  const grammar = { ...HELLO, gbnf: 'root ::= "yes"' };
  isDown = true;
  assert.equal((await chat(model, CALL)).toolCalls.length, 1);
  const failure = await failureOf(model, (model, request) => model.chat(request), grammar);
  assertFailure(failure, "backend_unavailable", /grammars\.wasm did not load: check the network/);
  isDown = false;
  assert.equal((await chat(model, grammar)).text, "yes");
  isDown = true;
  assert.equal((await chat(model, { ...HELLO, lark: 'start: "no"' })).text, "no");
});

test("a schema is enforced with no network, and a warning says what is missing", async () => {
  let isDown = false;
  const [page] = await watched(({ socket }) => isDown && !!socket.destroy());
  const model = await load(page, "/tiny", { backend: "cpu" });
  const ask = (): Promise<string[]> =>
    model.evaluate(async (model, request) => {
      const seen: string[] = [];
      for await (const event of model.stream({ ...request, schema: { const: 1 } })) {
        if (event.type === "warning") seen.push(event.message);
        if (event.type === "result") seen.push(event.result.text);
      }
      return seen;
    }, HELLO);
  isDown = true;
  assert.match((await ask()).join("|"), /^answers\.wasm did not load.*\|1$/);
  const weighed = { ...HELLO, confidence: true };
  const failure = await failureOf(model, (model, request) => model.chat(request), weighed);
  assertFailure(failure, "backend_unavailable", /answers\.wasm did not load/);
  isDown = false;
  assert.deepEqual(await ask(), ["1"]);
});

test("an agent needs the network only for a conversation that doesn't fit", async () => {
  let isDown = false;
  const [page] = await watched(({ socket }) => isDown && !!socket.destroy());
  const model = await load(page, "/tiny", { backend: "cpu", context: 256 });
  // Each digit is a token.
  const run = (digits: number): Promise<unknown> =>
    model.evaluate(async (model, digits) => {
      const messages = [
        { role: "user", content: "1".repeat(digits) },
        { role: "assistant", content: "Yes" },
        { role: "user", content: "Hi" },
      ] as const;
      return model.agent({ messages, maxTokens: 2 }).then(
        ({ dropped = [] }) => dropped,
        (error: unknown) => (error as TokenrailError).code,
      );
    }, digits);
  isDown = true;
  assert.deepEqual([await run(9), await run(210), await run(300)], [[], [], "backend_unavailable"]);
  isDown = false;
  assert.deepEqual(await run(210), [0, 1]);
});

test("a request that waits for a part can be aborted, and holds up no other", async () => {
  const [page] = await watched(({ url }) => url === `${DIST}/parts/grammars.wasm`);
  const model = await load(page, "/tiny", { backend: "cpu" });
  const { finishReason } = await model.evaluate((model) =>
    model.chat({ prompt: "1", gbnf: 'root ::= "yes"', signal: AbortSignal.timeout(300) }),
  );
  assert.equal(finishReason, "abort");
  assert.equal((await chat(model, CALL)).toolCalls.length, 1);
  await page.close();
});

test("what a model's own tokenizer and template need comes as it loads", async () => {
  const folder = join(project, "needy");
  cpSync(TINY, folder, { recursive: true });
  const tokenizer = JSON.parse(readFileSync(join(TINY, "tokenizer.json"), "utf8")) as object;
  const normalizer = { type: "NFC" };
  writeFileSync(join(folder, "tokenizer.json"), JSON.stringify({ ...tokenizer, normalizer }));
  const template = "{{ strftime_now('%%') }}{{ messages[0].content }}";
  writeFileSync(join(folder, "chat_template.jinja"), template);

  const [page, asked] = await watched();
  const model = await load(page, "/needy", { backend: "cpu" });
  assert.deepEqual(modules(asked).slice(1, 4), ["clock", "folder", "normal-forms"]);
  const { usage } = await chat(model, {
    ...HELLO,
    messages: [{ role: "user", content: "e\u0301" }],
  });
  const composed = JSON.parse(tokenrail(["tokenize", TINY], "%\u00e9")) as number[];
  assert.equal(usage.promptTokens, composed.length);
});

test("a part from another build is refused", async () => {
  const path = `${DIST}/parts/folder.wasm`;
  const stale = readFileSync(join(project, path));
  const stamp = "memory of build ";
  stale.write("0".repeat(16), stale.indexOf(stamp) + stamp.length);
  const [page] = await watched(({ url }, response) => url === path && !!response.end(stale));
  const failure = await loadFailure(page, "/tiny", { backend: "cpu" });
  assertFailure(failure, "backend_unavailable", /folder\.wasm did not load: it is from another/);
});
