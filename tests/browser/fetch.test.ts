/** `tokenrail/fetch`: beside the server whose routes it answers, and under the vendors' clients. */

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import type Anthropic from "@anthropic-ai/sdk";
import type OpenAI from "openai";
import type * as Tokenrail from "tokenrail";
import type * as Fetch from "tokenrail/fetch";
import * as vite from "vite";

import { DIST, launch, project, provided, serve } from "./harness.js";
import { until } from "./network.js";
import { makeProject } from "./projects.js";
import { RETRIEVAL } from "./retrieval.js";
import { scripted, TIDES } from "./scripted.js";
import { startServer } from "./serving.js";

const installed = (name: string): Promise<unknown> =>
  import(pathToFileURL(join(project, DIST, name)).href);
const { connect } = (await installed("node/index.js")) as typeof Tokenrail;
const { createFetch } = (await installed("node/fetch.js")) as typeof Fetch;

const tides = scripted(TIDES, 2048);
const PORT = { type: "object" as const, properties: { port: { type: "string" } } };
const asking = (content: string): { role: "user"; content: string }[] => [
  { role: "user", content },
];

/** Sends each request to a server, and to a `fetch` on that server's model, and compares. */
async function assertAlike(source: string, requests: [string, object | string][]): Promise<void> {
  const { url, child } = await startServer(provided("BINARY"), [source]);
  after(() => child.kill());
  const ours = createFetch(connect(url));
  for (const [path, fields] of requests) {
    const body = typeof fields === "string" ? fields : JSON.stringify({ model: "m", ...fields });
    const answer = async (send: typeof fetch): Promise<unknown> => {
      const response = await send(url + path, { method: "POST", body });
      const text = (await response.text())
        .replace(/"(id|item_id|call_id|created|created_at|completed_at)":[^,}]+/g, "$1")
        // What is cached depends on who asks first.
        .replace(
          /"(input_tokens(?=":\d+,"cache)|cached_tokens|cache_read_input_tokens)":\d+/g,
          "$1",
        )
        // `connect` is not told the tokens of a list of texts.
        .replace(/,"usage":\{"prompt_tokens":\d+,"total_tokens":\d+\}/, "");
      return [response.status, response.headers.get("content-type"), text];
    };
    assert.deepEqual(await answer(ours), await answer(fetch), `${path} ${body.slice(0, 200)}`);
  }
}

test("replies, streams and refusals are the server's, byte for byte", async () => {
  const [messages, long] = [asking("The tide at Brest?"), asking("1".repeat(3000))];
  const tools = [{ type: "function", function: { name: "get_tide", parameters: PORT } }];
  const theirs = { tools: [{ name: "get_tide", input_schema: PORT }], max_tokens: 99 };
  const failing = { regex: "[a-z]{500}", max_tokens: 5, on_limit: "error" };
  const each = (stream: boolean): [string, object][] => [
    ["/v1/chat/completions", { stream, messages, tools, unknown: 1 }],
    ["/chat/completions", { stream, messages: asking("5.8 metres"), n: 2 }],
    ["/v1/chat/completions", { stream, messages: long }],
    ["/v1/chat/completions", { stream, messages, regex: "(" }],
    ["/v1/chat/completions", { stream, messages, ...failing }],
    ["/v1/completions", { stream, prompt: "<|cue1|>" }],
    ["/v1/responses", { stream, input: "5.8 metres" }],
    ["/v1/messages?beta=true", { stream, messages, ...theirs }],
    ["/v1/messages", { stream, messages: long, max_tokens: 9 }],
    ["/v1/messages", { stream, messages, ...failing }],
  ];
  await assertAlike(tides, [
    ...each(false),
    ...each(true),
    ["/v1/messages/count_tokens", { messages, ...theirs }],
    ["/v1/chat/completions", "{"],
    ["/v1/embeddings", { input: "a cod" }],
  ]);
});

test("so are embeddings and rankings", async () => {
  await assertAlike(join(RETRIEVAL, "mpnet"), [
    ["/v1/embeddings", { input: ["a cod", "a fleet"], encoding_format: "base64" }],
    ["/v1/embeddings", { input: [] }],
  ]);
  await assertAlike(join(RETRIEVAL, "bert_reranker"), [
    ["/v2/rerank", { query: "boat", documents: ["a cod", "a ferry"], return_documents: true }],
  ]);
});

declare const app: typeof Tokenrail &
  typeof Fetch & { OpenAI: typeof OpenAI; Anthropic: typeof Anthropic };

test("the vendors' clients run in a page with no server", async (t) => {
  const clients = { openai: "openai", "@anthropic-ai/sdk": "@anthropic-ai/sdk" };
  const root = makeProject("clients", clients);
  const script = `import Anthropic from "@anthropic-ai/sdk";
    import OpenAI from "openai";
    import { load } from "tokenrail";
    import { createFetch } from "tokenrail/fetch";
    globalThis.app = { Anthropic, OpenAI, load, createFetch };`;
  writeFileSync(
    join(root, "index.html"),
    `<!doctype html><script type="module">${script}</script>`,
  );
  await vite.build({ root, base: "./", logLevel: "error" });
  const page = await (await launch("none"))(`${await serve()}/clients/dist/index.html`);
  await until(() => page.evaluate(() => "app" in globalThis));
  const made = await page.evaluateHandle(
    async (source) => {
      const model = await app.load(source, { backend: "cpu" });
      const options = {
        fetch: app.createFetch(model),
        apiKey: "none",
        dangerouslyAllowBrowser: true,
      };
      return { model, openai: new app.OpenAI(options), anthropic: new app.Anthropic(options) };
    },
    `/${basename(tides)}`,
  );
  // The clients have their vendors' addresses, which nothing may ask.
  await page.context().route(/^https:/, (route) => route.abort());

  await t.test("they stream calls, and list the model", async () => {
    const seen = await made.evaluate(async ({ openai, anthropic }, schema) => {
      const asked = { model: "m", messages: [{ role: "user" as const, content: "tide at Brest" }] };
      const tool = { name: "get_tide", parameters: schema };
      const { choices } = await openai.chat.completions
        .stream({ ...asked, tools: [{ type: "function", function: tool }] })
        .finalChatCompletion();
      const tools = [{ name: "get_tide", input_schema: schema }];
      const thinking = { type: "enabled", budget_tokens: 50 } as const;
      const { content } = await anthropic.messages
        .stream({ ...asked, tools, thinking, max_tokens: 99 })
        .finalMessage();
      const [call, block] = [choices[0]?.message.tool_calls?.[0], content.at(-1)];
      return [
        call?.type === "function" && (JSON.parse(call.function.arguments) as unknown),
        block?.type === "tool_use" && block.input,
        (await openai.models.list()).data[0]?.id,
      ];
    }, PORT);
    assert.deepEqual(seen, [{ port: "Brest" }, { port: "Brest" }, "tokenrail"]);
  });

  await t.test("an abort or a break stops the work, and doesn't wait for a load", async () => {
    const seen = await made.evaluate(async ({ model, openai }) => {
      const messages = [{ role: "user" as const, content: "5.8 metres" }];
      const endless = { model: "m", messages, logit_bias: { 2: -100 }, loop_limit: 0 };
      let results = 0;
      const watched = app.createFetch({
        ...model,
        async *stream(request) {
          for await (const event of model.stream(request)) {
            if (event.type === "result" && event.result.finishReason !== "abort") results++;
            yield event;
          }
        },
      });
      const client = openai.withOptions({ fetch: watched });
      for await (const chunk of await client.chat.completions.create({ ...endless, stream: true }))
        if (chunk.choices[0]?.delta.content) break;
      const stream = client.chat.completions.stream(endless);
      stream.on("content", () => stream.abort());
      const isAbort = (error: unknown): boolean => error instanceof app.OpenAI.APIUserAbortError;
      const stopped = await stream.done().catch(isAbort);
      const never = openai.withOptions({ fetch: app.createFetch(new Promise(() => undefined)) });
      const signal = AbortSignal.timeout(20);
      const waiting = await never.chat.completions.create(endless, { signal }).catch(isAbort);
      return [stopped, waiting, (await model.chat({ messages })).text, results];
    });
    assert.deepEqual(seen, [true, true, "The tide is high.", 0]);
  });

  await t.test("their errors have the server's statuses and words", async () => {
    const seen = await made.evaluate(async ({ model, openai, anthropic }) => {
      const messages = [{ role: "user" as const, content: "1".repeat(3000) }];
      const told = (call: Promise<unknown>): Promise<string> => call.then(String, String);
      const asked = { model: "m", messages, max_tokens: 9 };
      return [
        await told(openai.chat.completions.create({ ...asked, stream: true })),
        await told(anthropic.messages.create(asked)),
        await told(openai.files.list()),
        await told(openai.get("/embeddings")),
        await told(model.dispose().then(() => openai.chat.completions.create(asked))),
      ];
    });
    const expected = [
      /400 This model's maximum context length is 20\d\d tokens/,
      /400 .*prompt is too long: 30\d\d tokens > 20\d\d maximum/,
      /404 there is no route \/v1\/files/,
      /405 this route takes POST/,
      /500 the model was disposed/,
    ];
    for (const [index, pattern] of expected.entries()) assert.match(seen[index] ?? "", pattern);
  });
});
