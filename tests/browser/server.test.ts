/** The server over plain HTTP, with the tiny model: its guards, its queue, and bad requests. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { get, type IncomingMessage } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";

import OpenAI from "openai";

import { crowd } from "./crowd.js";
import { biasOn, project, provided, TINY } from "./harness.js";
import { until } from "./network.js";
import { type Serving, startServer } from "./serving.js";

async function start(flags: string, model = TINY): Promise<Serving> {
  const server = await startServer(provided("BINARY"), [model, ...flags.split(" ")]);
  after(() => server.child.kill("SIGKILL"));
  return server;
}

function post(url: string, body: unknown, init: RequestInit = {}): Promise<Response> {
  const isRaw = typeof body === "string" || body instanceof Buffer;
  return fetch(url, {
    method: "POST",
    body: isRaw ? (body as string) : JSON.stringify(body),
    ...init,
  });
}

interface Completion {
  choices: [
    {
      message: {
        content: string;
        tool_calls?: { function: { name: string; arguments: string } }[];
      };
    },
  ];
  usage: { prompt_tokens: number; prompt_tokens_details: { cached_tokens: number } };
}

const server = await start("--threads 1 --max-body 600000");
const asking = (content: string): object => ({
  messages: [{ role: "user", content }],
  max_tokens: 8,
});
const HI = asking("Hi");

async function chat(body: unknown, on = server): Promise<Completion> {
  const response = await post(`${on.url}/chat/completions`, body);
  assert.equal(response.status, 200, await response.clone().text());
  return (await response.json()) as Completion;
}

async function textOf(body: unknown): Promise<string> {
  return (await chat(body)).choices[0].message.content;
}

test("llama.cpp's fields work, unknown ones and nulls are ignored, and any encoding will do", async () => {
  assert.match(await textOf({ ...HI, grammar: 'root ::= "a" [0-9]' }), /^a\d$/);
  assert.equal(await textOf({ ...HI, json_schema: { const: 7 }, n_predict: -1 }), "7");
  const greedy = await textOf(HI);
  const hot = { ...HI, temperature: 5 };
  for (const same of [
    { ...hot, top_k: 1 },
    { ...hot, min_p: 1 },
    { ...HI, unheard_of: 1, stop: null, tools: null, n: 1, seed: -1 },
  ])
    assert.equal(await textOf(same), greedy);
  assert.equal(await textOf({ ...hot, seed: 3 }), await textOf({ ...hot, seed: 3 }));
  assert.notEqual(await textOf(hot), await textOf(hot));
  assert.equal(await textOf({ ...HI, max_tokens: null, n_predict: 8 }), greedy);
  const biased = { ...HI, logit_bias: { 100: 50 } };
  assert.notEqual(await textOf({ ...biased, repeat_penalty: 100 }), await textOf(biased));
  assert.equal(
    await textOf({
      ...HI,
      logit_bias: [
        [100, 50],
        [5, false],
      ],
    }),
    await textOf(biased),
  );
  const response_format = { type: "json_object", json_schema: { schema: { const: 7 } } };
  assert.equal(await textOf({ ...HI, response_format }), "7");
  assert.match(
    await (await post(`${server.url}/v1/messages`, { ...HI, response_format })).text(),
    /"text":"7"/,
  );
  for (const encoding of ["utf8", "utf16le"] as const)
    assert.equal(await textOf(Buffer.from(`\ufeff${JSON.stringify(HI)}\r\n`, encoding)), greedy);
});

test("a bad request gets its status, and a message that names the place", async () => {
  const format = (schema: unknown): object => ({ type: "json_schema", json_schema: { schema } });
  const image = [{ role: "user", content: [{ type: "image", source: {} }] }];
  const cases: [string, unknown, number, RegExp][] = [
    ["chat/completions", "{", 400, /not a JSON object.*column 1/],
    ["chat/completions", `{"a":${"[".repeat(50_000)}`, 400, /recursion limit/],
    ["chat/completions", " ".repeat(600_001), 413, /--max-body/],
    ["chat/completions", { ...HI, a: Array(250_000).fill(0) }, 413, /JSON values/],
    ["completions", { prompt: "a", tools: [{ name: "f" }] }, 400, /^tools: /],
    ["chat/completions", {}, 400, /^messages: .*required/],
    ["chat/completions", { messages: [{ role: "x" }] }, 400, /^messages\[0\]: /],
    ["chat/completions", { ...HI, temperature: "hot" }, 400, /^temperature: /],
    ["chat/completions", { ...HI, n: 0 }, 400, /^n: /],
    ["completions", { prompt: "a", best_of: 2 }, 400, /^best_of: /],
    ["completions", { prompt: [5, 480] }, 400, /^prompt\[1\]: .*no token 480/],
    ["completions", { prompt: [] }, 400, /empty/],
    ["chat/completions", { ...HI, guided_json: {} }, 400, /^guided_json: /],
    ["chat/completions", { ...HI, response_format: { type: "xml" } }, 400, /^response_format: /],
    ["chat/completions", { ...HI, response_format: format({ $ref: "#/a" }) }, 400, /^schema, #/],
    ["chat/completions", { ...HI, response_format: format({}), json_schema: {} }, 400, /not both/],
    ["chat/completions", { ...HI, grammar: "root ::= x" }, 400, /^grammar, line 1, column 10/],
    ["chat/completions", { ...HI, regex: "(ab){99}", stream: true }, 400, /needs \d+ tokens/],
    ["chat/completions", { ...HI, regex: "[0-9]{6,}x{2}", on_limit: "maybe" }, 400, /^on_limit: /],
    ["completions", { prompt: ["a", "b"] }, 400, /^prompt: /],
    ["messages", { messages: image }, 400, /^messages\[0\], an image's source, type: /],
    ["messages", { ...HI, tools: [{ type: "web_search_20250305" }] }, 400, /^tools\[0\], type/],
    ["messages", { ...HI, chat_template_kwargs: { tools: [] } }, 400, /`tools` can't be set/],
    ["models", {}, 405, /method/],
    ["nothing", {}, 404, /no such route/],
  ];
  for (const [path, body, status, message] of cases) {
    const response = await post(`${server.url}/v1/${path}`, body);
    const { type, error } = (await response.json()) as { type?: string; error: Error };
    assert.match(error.message, message);
    assert.deepEqual([response.status, type], [status, path === "messages" ? "error" : undefined]);
  }
});

test("each of several choices is what its own seed gives, and the prompt counts once", async () => {
  const { completions } = new OpenAI({ baseURL: server.url, apiKey: "any" }).chat;
  const messages = [{ role: "user" as const, content: "Hi" }];
  const params = { model: "any", messages, max_tokens: 8, temperature: 5, seed: 3 };
  const seeded = [3, 4, 5].map((seed) => ({ ...params, seed }));
  const alone = await Promise.all(seeded.map((it) => completions.create(it)));
  const texts = alone.map(({ choices }) => choices[0]?.message.content);
  assert.equal(new Set(texts).size, 3);
  const stream = completions.stream({ ...params, n: 3, stream_options: { include_usage: true } });
  for (const { choices, usage } of [
    await stream.finalChatCompletion(),
    await completions.create({ ...params, n: 3 }),
  ]) {
    assert.deepEqual(
      choices.map(({ index, message }) => [index, message.content]),
      [...texts.entries()],
    );
    assert.deepEqual(
      [usage?.prompt_tokens, usage?.completion_tokens],
      [
        alone[0]?.usage?.prompt_tokens,
        alone.reduce((sum, it) => sum + Number(it.usage?.completion_tokens), 0),
      ],
    );
  }
});

test("a prompt of token ids is read as just those tokens", async () => {
  const { completions } = new OpenAI({ baseURL: server.url, apiKey: "any" });
  const { model } = JSON.parse(readFileSync(join(TINY, "tokenizer.json"), "utf8")) as {
    model: { vocab: Record<string, number> };
  };
  const ids = (...pieces: string[]): number[] =>
    pieces.map((it) => model.vocab[it] ?? assert.fail());
  const run = async (prompt: string | number[] | number[][]): Promise<unknown[]> => {
    const { choices, usage } = await completions.create({ model: "any", prompt, max_tokens: 8 });
    return [usage?.prompt_tokens, choices[0]?.text];
  };
  assert.deepEqual(await run(ids("<|im_start|>", "1", "2")), await run("<|im_start|>12"));
  assert.deepEqual([(await run(" the"))[0], (await run([ids("Ġ", "t", "h", "e")]))[0]], [1, 4]);
});

test("a queued stream has its headers at once, and then events that keep it alive", async () => {
  const busy = await start("--quantize Q8_0 --threads 1 --parallel 1", provided("MODEL"));
  const leaving = new AbortController();
  const open = (path: string, body: object): Promise<Response> =>
    post(`${busy.url}/v1/${path}`, { ...body, stream: true }, { signal: leaving.signal });
  const endless = { ...HI, max_tokens: 8000, logit_bias: { 0: -100, 2: -100 }, loop_limit: 0 };
  const running = await open("chat/completions", endless);
  const signs = [
    ["chat/completions", /"role".*\n\n: working\n\n$/],
    ["messages", /message_start.*\n\nevent: ping\ndata: {"type":"ping"}\n\n$/],
    ["responses", /(event: response.in_progress\n.*\n\n){2}$/],
  ] as const;
  const waits = signs.map(async ([path, sign]) => {
    const { body } = await open(path, { ...HI, input: "Hi" });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let text = ""; !sign.test(text);)
      text += (await reader?.read())?.value ?? assert.fail(text);
  });
  await Promise.all(waits);
  assert.equal(await busy.metric("requests_waiting"), 3);
  leaving.abort();
  await assert.rejects(running.text());
});

test("Anthropic's blocks give the prompt that OpenAI's messages do", async () => {
  const call = { name: "f", arguments: '{"a": 1}' };
  const applied = await post(`${server.url}/apply-template`, {
    messages: [
      { role: "system", content: "One\nTwo" },
      { role: "user", content: "Go" },
      { role: "assistant", content: "Well", tool_calls: [{ id: "c", function: call }] },
      { role: "tool", tool_call_id: "c", content: "Error: no" },
    ],
    tools: [
      {
        type: "function",
        function: { name: "f", description: "d", parameters: { type: "object" } },
      },
    ],
  });
  const text = (text: string): object => ({
    type: "text",
    text,
    cache_control: { type: "ephemeral" },
  });
  const talkative = await start("--threads 1 --log-text");
  await post(`${talkative.url}/v1/messages?beta=true`, {
    system: [text("One"), text("Two")],
    messages: [
      { role: "user", content: "Go" },
      {
        role: "assistant",
        content: [text("Well"), { type: "tool_use", id: "c", name: "f", input: { a: 1 } }],
      },
      {
        role: "user",
        content: [{ type: "tool_result", tool_use_id: "c", is_error: true, content: [text("no")] }],
      },
    ],
    tools: [{ name: "f", description: "d", input_schema: { type: "object" } }],
    max_tokens: 1,
  });
  const { prompt } = (await applied.json()) as { prompt: string };
  assert.match(prompt, /One\nTwo[^]*Well[^]*Error: no/);
  await until(() => talkative.log().includes(JSON.stringify(prompt)));
});

test("the log shows speed and guards, and no text", async () => {
  await chat({ ...asking("a secret"), regex: "[0-9]{7,}x" });
  await post(`${server.url}/chat/completions`, { ...HI, temperature: "a secret" });
  await until(() => /a guard fired[^]*finished.*completion_tokens=8[^]*refused/.test(server.log()));
  assert.doesNotMatch(server.log(), /secret/);
});

test("a foreign host, a foreign origin and a wrong key are refused", async () => {
  const { url } = await start(
    "--api-key sesame --allow-host llm.test --allow-origin https://a.test/",
  );
  const status = async (headers: Record<string, string>, path = "/v1/models"): Promise<unknown> => {
    const [response] = (await once(get(url + path, { headers }), "response")) as [IncomingMessage];
    return [response.resume().statusCode, response.headers["access-control-allow-origin"]].join();
  };
  const key = { "x-api-key": "sesame" };
  assert.match(url, /^http:\/\/127\.0\.0\.1:/);
  const cases: [Record<string, string>, string][] = [
    [{}, "401,"],
    [{ authorization: "Bearer sesam" }, "401,"],
    [{ authorization: "bearer sesame" }, "200,"],
    [{ ...key, host: "localhost:1" }, "200,"],
    [{ ...key, host: "[::1]:1" }, "200,"],
    [{ ...key, host: "LLM.test:443" }, "200,"],
    [{ ...key, host: "localhost.other.test" }, "403,"],
    [{ ...key, origin: "https://a.test" }, "200,https://a.test"],
    [{ origin: "https://a.test" }, "401,https://a.test"],
    [{ ...key, origin: "https://a.test.other.test" }, "403,"],
    [{ ...key, origin: "null" }, "403,"],
  ];
  for (const [headers, expected] of cases)
    assert.equal(await status(headers), expected, JSON.stringify(headers));
  assert.deepEqual([await status({}, "/health"), await status({}, "/metrics")], ["200,", "401,"]);
});

test("several conversations stay cached", async () => {
  const system = { role: "system", content: "9".repeat(600) };
  const turns = [1, 2, 3, 4].map((n) => [system, { role: "user", content: String(n).repeat(40) }]);
  const first = [];
  for (const messages of turns) first.push(await chat({ messages, max_tokens: 4 }));
  for (const { usage } of first.slice(1))
    assert.ok(usage.prompt_tokens_details.cached_tokens > 600);
  for (const [index, messages] of turns.entries()) {
    const next = [...messages, first[index]?.choices[0].message, { role: "user", content: "On" }];
    const { usage } = await chat({ messages: next, max_tokens: 4 });
    assert.ok(
      usage.prompt_tokens_details.cached_tokens >= Number(first[index]?.usage.prompt_tokens),
    );
  }
});

test("at any limit a truncated call has arguments that don't parse, and can be sent back", async () => {
  const parameters = {
    properties: { a: { type: "string", pattern: "^[0-9]{20,}$" } },
    required: ["a"],
  };
  const tools = ["f", "g"].map((name) => ({ type: "function", function: { name, parameters } }));
  const allowed_tools = {
    mode: "required",
    tools: [{ type: "function", function: { name: "g" } }],
  };
  const request = { ...HI, tools, tool_choice: { type: "allowed_tools", allowed_tools } };
  let cut;
  for (let max_tokens = 1; max_tokens < 50; max_tokens++) {
    const { message } = (await chat({ ...request, max_tokens, on_limit: "truncate" })).choices[0];
    for (const { function: call } of message.tool_calls ?? []) {
      assert.deepEqual([call.name, call.arguments[0]], ["g", "{"]);
      assert.throws(() => JSON.parse(call.arguments));
      cut = message;
    }
  }
  assert.ok(cut);
  const messages = [{ role: "user", content: "Hi" }, cut, { role: "tool", content: "Bad JSON" }];
  await chat({ ...HI, messages });
});

test("a whole call before a cut one is given, with the reason that has clients run it", async () => {
  const input_schema = { type: "object", properties: {} };
  const reasons = new Set();
  for (let max_tokens = 45; max_tokens < 140; max_tokens += 9) {
    const response = await post(`${server.url}/v1/messages`, {
      ...{ ...HI, max_tokens, logit_bias: biasOn("]", -99) },
      ...{ tools: [{ name: "f", input_schema }], tool_choice: { type: "any" } },
    });
    const { content, stop_reason } = (await response.json()) as Record<string, unknown[]>;
    assert.equal(Number(content?.length) > 0, String(stop_reason) === "tool_use");
    reasons.add(stop_reason);
  }
  assert.ok(reasons.has("tool_use"));
});

test("a request that takes long to compile holds up no other's stream", async () => {
  const properties = Object.fromEntries(
    Array.from({ length: 3000 }, (_, i) => [`p${i}`, { pattern: `^[a-z]{${i % 50}}${i}$` }]),
  );
  const large = { isDone: false };
  const slow = post(`${server.url}/chat/completions`, { ...HI, json_schema: { properties } });
  void slow.then(() => (large.isDone = true));
  let answered = 0;
  for (; !large.isDone; answered++) await chat({ ...HI, max_tokens: 1 });
  // Two may slip in, before it has arrived and after it has ended.
  assert.ok(answered > 4, `${answered} were answered meanwhile`);
});

test("a request with slow masks sits out most passes", async () => {
  const [own, leaving] = [await start("--threads 1"), new AbortController()];
  const endless = { ...HI, loop_limit: 0, stop_when_done: false, logit_bias: { 0: -100, 2: -100 } };
  // A larger grammar may take more steps for each byte before it is refused.
  const padding = `pad ::= "(" ${"pad ".repeat(5000)}")" | ""`;
  const grammar = `root ::= x "\\x00" pad\nx ::= x x | x x x | [a-z ]\n${padding}`;
  const slow = await post(
    `${own.url}/chat/completions`,
    { ...endless, grammar, max_tokens: 1500, stream: true },
    { signal: leaving.signal },
  );
  const seen = { steps: 0, last: performance.now(), slowInARow: 0 };
  const reading = (async () => {
    for await (const chunk of slow.body as unknown as AsyncIterable<Uint8Array>) {
      seen.steps += Math.sign(chunk.length);
      seen.slowInARow = performance.now() - seen.last > 100 ? seen.slowInARow + 1 : 0;
      seen.last = performance.now();
    }
  })();
  // One slow step may be the machine's doing.
  await until(() => seen.slowInARow >= 3);
  const before = seen.steps;
  await chat({ ...endless, max_tokens: 200, drafting: false }, own);
  assert.ok(seen.steps - before < 20, `it had ${seen.steps - before} steps in another's 200`);
  leaving.abort();
  await assert.rejects(reading);
});

test("in a crowd, with disconnects and bad requests, each reply is what it is alone", async () => {
  const { answered, refused, dropped } = await crowd(await start("--threads 1 --queue 8"), 16, 4);
  assert.ok(answered > 0 && refused > 0 && dropped > 0);
});

test("a full queue is 429, a disconnect frees its place, and a shutdown finishes what has begun", async () => {
  const slow = await start("--quantize Q8_0 --parallel 1 --queue 1", provided("MODEL"));
  const endless = { ...HI, max_tokens: 8000, logit_bias: { 0: -100, 2: -100 }, loop_limit: 0 };
  const [url, leaving] = [`${slow.url}/v1/chat/completions`, new AbortController()];
  const abandoned = [false, true].map((stream) =>
    assert.rejects(
      post(url, { ...endless, stream }, { signal: leaving.signal }).then((r) => r.text()),
    ),
  );
  await until(async () => (await slow.metric("requests_waiting")) === 1);
  const refused = await post(url, HI);
  assert.deepEqual([refused.status, refused.headers.get("retry-after")], [429, "1"]);
  leaving.abort();
  await Promise.all(abandoned);
  await until(async () => (await slow.metric('replies_total{ending="cancelled"}')) === 2);

  const begun = await post(url, { ...endless, max_tokens: 40, stream: true });
  const exited = once(slow.child, "exit");
  slow.child.kill("SIGTERM");
  assert.match(await begun.text(), /"finish_reason":"length"[^]*\[DONE\]/);
  assert.deepEqual(await exited, [0, null]);
});

test("both vendors' routes join parts, continue a reply and pass variables on", async () => {
  const folder = join(project, "variables");
  cpSync(TINY, folder, { recursive: true });
  const template = "{{ sea }}{% for m in messages %}({{ m.content }}){% endfor %}Reply:";
  writeFileSync(join(folder, "chat_template.jinja"), template);
  const { url } = await start("--threads 1", folder);
  const parts = ["number 12", "3 boats"].map((text) => ({ type: "text", text }));
  const body = {
    messages: [
      { role: "user", content: parts },
      { role: "assistant", content: "One is" },
    ],
    chat_template_kwargs: { sea: "North" },
  };
  const prompt = "North(number 12\n3 boats)(One is";
  assert.deepEqual(await (await post(`${url}/apply-template`, body)).json(), { prompt });
  const raw = await post(`${url}/v1/completions`, { prompt, max_tokens: 1 });
  const { usage } = (await raw.json()) as { usage: { prompt_tokens: number } };
  const counted = await post(`${url}/v1/messages/count_tokens`, body);
  assert.deepEqual(await counted.json(), { input_tokens: usage.prompt_tokens });
});

test("each way to ask for reasoning reaches the template's switch", async () => {
  const folder = join(project, "switches");
  cpSync(TINY, folder, { recursive: true });
  const template = "[THINK]{{ enable_thinking }} {{ reasoning_effort }}.";
  writeFileSync(join(folder, "chat_template.jinja"), template);
  const { url } = await start("--threads 1", folder);
  for (const [fields, expected] of [
    [{}, " ."],
    [{ reasoning_effort: "none" }, "False none."],
    [{ reasoning_effort: "low" }, "True high."],
    [{ reasoning_effort: "xhigh" }, "True high."],
    [{ chat_template_kwargs: { reasoning_effort: "high" } }, "True high."],
    [{ chat_template_kwargs: { enable_thinking: true } }, "True high."],
    [{ chat_template_kwargs: { enable_thinking: false } }, "False none."],
  ] as const) {
    const response = await post(`${url}/apply-template`, { ...HI, ...fields });
    assert.deepEqual(await response.json(), { prompt: `[THINK]${expected}` });
  }
});
