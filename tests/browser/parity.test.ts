/** One table of requests and one of model names, for the binary and the package alike. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";

import type * as Tokenrail from "tokenrail";
import type * as Openai from "tokenrail/openai";
import { z } from "zod";

import { DIST, HELLO, project, provided, serve, TINY, tinyGguf } from "./harness.js";
import { startServer } from "./serving.js";

const installed = (name: string): Promise<unknown> =>
  import(pathToFileURL(join(project, DIST, "node", name)).href);
const { load } = (await installed("index.js")) as typeof Tokenrail;
const { openAI } = (await installed("openai.js")) as typeof Openai;

const [model, server] = [await load(TINY), await startServer(provided("BINARY"), [TINY])];
after(() => server.child.kill("SIGKILL"));
after(() => model.dispose());

const PATH = { type: "string", pattern: "^(/[a-z]{1,3}){12}$" };
const described = (name: string, properties = {}): object => ({
  type: "function",
  function: { name, parameters: { type: "object", properties, required: Object.keys(properties) } },
});
const ONE_CALL = { tool_choice: "required", parallel_tool_calls: false, max_tokens: 200 };
const CUT_CALL = { ...ONE_CALL, tools: [described("rm", { path: PATH })], max_tokens: 70 };
const allowed = { mode: "required", tools: [described("pong")] };

/** What each request adds to a greeting, and what its reply or its error must show. */
const REQUESTS: [object, RegExp][] = [
  [
    { user: "a", n: 1, tools: null, top_logprobs: 1, max_completion_tokens: 4 },
    /"finish_reason":"length"/,
  ],
  [{ temperature: 2, seed: 1, top_k: 1, min_p: 0.5, repeat_penalty: 1.1 }, /"content":".+"/],
  [{ regex: "yes" }, /"content":"yes".*"finish_reason"|"finish_reason":"stop".*"yes"/],
  [{ grammar: 'root ::= "7"', max_tokens: -1 }, /"content":"7"/],
  [{ lark: 'start: "7"', stop: [""] }, /"content":"7"/],
  [{ json_schema: { const: 7, format: "odd" } }, /"warnings":\[".*odd/],
  [{ response_format: { type: "json_object", json_schema: { schema: { const: 7 } } } }, /"7"/],
  [{ json_schema: { type: "string", minLength: 9, pattern: "^a+$" }, max_tokens: 11 }, /aaa/],
  [{ chat_template_kwargs: { mood: "calm" }, reasoning_effort: "none" }, /"length"/],
  [{ ...ONE_CALL, tools: [described("ping")] }, /"finish_reason":"tool_calls"/],
  [
    {
      ...{ ...ONE_CALL, tools: [described("ping"), described("pong")] },
      tool_choice: { type: "allowed_tools", allowed_tools: allowed },
    },
    /"name":"pong"/,
  ],
  [CUT_CALL, /"finish_reason":"length".*"forced_calls":\[/],
  [{ ...CUT_CALL, on_limit: "close" }, /"tool_calls":\[.*"forced":\[/],
  [{ ...CUT_CALL, on_limit: "truncate" }, /"finish_reason":"length"/],
  [{ n: 2, temperature: 2, seed: 1 }, /"index":0.*"index":1/],
  [{ n: 2, json_schema: { const: 7, format: "odd" } }, /"warnings".*"index":1.*"warnings"/],
  [{ schema: {} }, /^"schema: this is not supported/],
  [{ top_p: "high" }, /^"top_p: /],
  [{ tool_choice: 7 }, /^"tool_choice: /],
  [{ regex: "(a" }, /^"regex/],
  [{ regex: "abc", stop: "b" }, /"content":"abc"/],
];

const ECHO = { type: "custom", name: "echo" };
const echoing = (syntax: string, definition: string): object => ({
  ...{ ...ONE_CALL, on_limit: "close" },
  tools: [{ ...ECHO, format: { type: "grammar", syntax, definition } }, { type: "web_search" }],
});

/** The same for the Responses API. */
const RESPONSES: [object, RegExp][] = [
  [{ instructions: "Be brief", store: false, reasoning: { effort: "low" } }, /"incomplete"/],
  [{ text: { format: { type: "json_schema", name: "a", schema: { const: 7 } } } }, /"text":"7"/],
  [{ ...ONE_CALL, tools: [{ type: "function", name: "ping" }] }, /"function_call","name":"ping"/],
  [echoing("lark", 'start: "(" start ")" | "\\n"'), /"input":"\(*\\n\)*".*"warnings"/],
  [echoing("regex", 'a"b'), /"input":"a\\"b"/],
  [{ previous_response_id: "a" }, /^"previous_response_id: /],
];

/** Without what differs from one reply to the next, or the spacing of arguments. */
function comparable(reply: unknown): string {
  const varying = ["id", "created", "model", "prompt_tokens_details"];
  varying.push("created_at", "item_id", "call_id", "input_tokens_details", "output_text");
  return JSON.stringify(reply, (key, value: unknown) => {
    if (key === "arguments" || (key === "delta" && typeof value === "string"))
      return String(value).replace(/\s/g, "");
    return varying.includes(key) ? undefined : value;
  });
}

async function fromServer(body: object): Promise<unknown> {
  const url = `${server.url}/v1/${"input" in body ? "responses" : "chat/completions"}`;
  const text = await (await fetch(url, { method: "POST", body: JSON.stringify(body) })).text();
  const chunks = Array.from(text.matchAll(/^data: (\{.*)/gm), ([, json = ""]): unknown =>
    JSON.parse(json),
  );
  if (chunks.length > 0) return chunks;
  const reply = JSON.parse(text) as { error?: { message: string } };
  return reply.error?.message ?? reply;
}

async function fromPackage(body: object): Promise<unknown> {
  try {
    const { chat, responses } = openAI(model);
    const reply = await ("input" in body
      ? responses.create(body as Openai.ResponseParams)
      : chat.completions.create(body as Openai.CompletionParams));
    if (!(Symbol.asyncIterator in reply)) return reply;
    const chunks = [];
    for await (const chunk of reply) chunks.push(chunk);
    return chunks;
  } catch (thrown) {
    return (thrown as Error).message;
  }
}

for (const stream of [false, true]) {
  test(`the server and tokenrail/openai answer alike${stream ? ", streamed" : ""}`, async () => {
    for (const entry of [...REQUESTS, ...RESPONSES]) {
      const [fields, expected] = entry;
      const greeting = { [REQUESTS.includes(entry) ? "messages" : "input"]: HELLO.messages };
      const body = { ...greeting, max_tokens: 8, drafting: false, stream, ...fields };
      const [served, made] = [await fromServer(body), await fromPackage(body)].map(comparable);
      assert.equal(made, served, JSON.stringify(fields));
      if (!stream) assert.match(served ?? "", expected);
    }
  });
}

test("only the package refuses an unknown field, and it keeps a library's schema whole", async () => {
  const create = (fields: object): Promise<unknown> =>
    fromPackage({ messages: HELLO.messages, max_tokens: 8, ...fields });
  assert.equal(await create({ toolChoice: "required" }), "toolChoice: there is no such field");
  const misspelt = { response_format: { type: "json_object", schmea: {} } };
  assert.equal(await create(misspelt), "response_format, schmea: there is no such field");
  // As ArkType's are: JSON.stringify sees only what `toJSON` gives.
  const schema = Object.assign(z.literal(7), { toJSON: () => ({}) });
  const reply = await create({ response_format: { type: "json_schema", json_schema: { schema } } });
  assert.match(comparable(reply), /"content":"7"/);
  const format = { type: "json_schema", schema } as const;
  const response = await openAI(model).responses.create({ input: "Hello", text: { format } });
  assert.equal(response.output_text, "7");
  assert.equal(await fromPackage({ input: "Hello", txet: {} }), "txet: there is no such field");
  const wrapped = await create({ json_schema: { name: "x", schema: z.literal(7) } });
  assert.match(String(wrapped), /must be plain JSON/);
});

type Folder = Record<string, string>;
const filesIn = (folder: string, prefix = ""): Folder =>
  Object.fromEntries(readdirSync(folder).map((name) => [prefix + name, join(folder, name)]));
const [COMMIT, SPLIT] = ["c".repeat(40), `${TINY}-split`];
const { "model.safetensors": weights = "", ...unweighted } = filesIn(TINY);
const REPOSITORIES: Record<string, Folder> = {
  plain: filesIn(TINY),
  ggufs: { "a b-F32.gguf": tinyGguf(), ...filesIn(SPLIT, "parts/") },
  picked: {
    ...unweighted,
    "model.safetensors": join(TINY, "config.json"),
    "b.safetensors": weights,
  },
  // This one fails each request once, and the next one's branch moves after its first file.
  busy: filesIn(TINY),
  moving: filesIn(TINY),
};

const refused = new Set<string>();
const hub = await serve(({ url = "", method = "" }, response) => {
  const path = decodeURIComponent(url.replace(/\?.*/, ""));
  const [, name = "", revision, file = ""] =
    /^(?:\/api\/models)?\/o\/(\w+)\/(?:resolve|tree)\/(\w+)\/?(.*)/.exec(path) ?? [];
  const files = REPOSITORIES[name];
  if (name === "busy" && !refused.has(method + url)) {
    refused.add(method + url);
    return !!response.writeHead(refused.size % 2 ? 429 : 503).end();
  }
  if (files && path.startsWith("/api/")) {
    return !!response.end(JSON.stringify(Object.keys(files).map((path) => ({ path }))));
  }
  const hasMoved = name === "moving" && revision !== COMMIT && file !== "config.json";
  const found = hasMoved ? undefined : files?.[file];
  if (!found) return !!response.writeHead(404).end();
  const [body, etag] = [readFileSync(found), `"${file.replace(/\W/g, "-")}"`];
  const headers = { "content-length": body.length, "x-repo-commit": COMMIT, etag };
  return !!response.writeHead(200, headers).end(body);
});

async function replyOf(name: string): Promise<string> {
  const loaded = await load(name, { hub, cache: false });
  return (await loaded.chat(HELLO).finally(() => loaded.dispose())).text;
}

async function binarysReplyOf(name: string): Promise<string> {
  const args = ["run", name, "Hello", "--max-tokens", "8", "--backend", "cpu", "--json"];
  const folder = mkdtempSync(join(project, "hub-"));
  const env = { ...process.env, HF_ENDPOINT: hub, HF_HOME: folder, HF_HUB_CACHE: folder };
  const running = promisify(execFile)(provided("BINARY"), args, { env });
  const { stdout } = await running.catch((failed: unknown) => failed as { stdout: string });
  const { text = "", error } = JSON.parse(stdout) as { text?: string; error?: { code: string } };
  return error?.code ?? text;
}

const [whole, rounded] = [
  await replyOf(TINY),
  await replyOf(join(SPLIT, readdirSync(SPLIT)[0] ?? "")),
];
/** Each name, and the reply or the error that it must lead to. */
const NAMES: [string, string][] = [
  ["o/plain", whole],
  ["o/plain/config.json", whole],
  ["o/plain/model.safetensors", whole],
  ["o/picked/b.safetensors", whole],
  ["https://huggingface.co/o/plain", whole],
  ["HUB/o/plain/tree/main", whole],
  ["HUB/o/plain/resolve/main/", whole],
  ["HUB/o/plain/blob/main/model.safetensors", whole],
  ["o/ggufs", whole],
  ["o/ggufs:q4_0", rounded],
  ["o/ggufs/a b-F32.gguf", whole],
  ["https://huggingface.co/o/ggufs:Q4_0", rounded],
  ["HUB/o/ggufs/blob/main/parts/tiny-Q4_0-00002-of-00003.gguf", rounded],
  ["HUB/o/ggufs/resolve/main/a%20b-F32.gguf?download=true", whole],
  ["o/busy", whole],
  ["o/moving", whole],
  ["o/ggufs:Q6_K", "model_not_found"],
  ["o/absent", "model_not_found"],
  ["o/absent.gguf", "model_not_found"],
  ["o/plain/tokenizer", "model_not_found"],
  ["ftp://localhost/a.gguf", "invalid_request"],
];

test("a model's name means the same to the binary and the package", async () => {
  assert.ok(whole && rounded !== whole);
  for (const [written, expected] of NAMES) {
    const name = written.replace("HUB", hub);
    refused.clear();
    assert.equal(await binarysReplyOf(name), expected, `the binary, ${written}`);
    refused.clear();
    const made = await replyOf(name).catch(
      (thrown: unknown) => (thrown as Tokenrail.TokenrailError).code,
    );
    assert.equal(made, expected, `the package, ${written}`);
  }
});
