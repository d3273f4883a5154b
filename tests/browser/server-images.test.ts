/** Images through the server's routes, with a tiny model that sees. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import type { IncomingHttpHeaders } from "node:http";
import { resolve } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { crc32, deflateSync } from "node:zlib";

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

import { provided, serve, TINY } from "./harness.js";
import { until } from "./network.js";
import { type Serving, startServer } from "./serving.js";

const fixture = (name: string): string => resolve("tests/fixtures/vision", name);

async function start(flags: string[] = [], model = fixture("smolvlm")): Promise<Serving> {
  const server = await startServer(provided("BINARY"), [model, "--threads", "1", ...flags]);
  after(() => server.child.kill("SIGKILL"));
  return server;
}

const post = ({ url }: Serving, path: string, body: object): Promise<Response> =>
  fetch(url + path, { method: "POST", body: JSON.stringify(body) });

/** A PNG of stripes, which a chunk of `padding` makes as long as a photo. */
function stripes(step: number, padding = 0): Buffer {
  const number = (value: number): Buffer => Buffer.from(value.toString(16).padStart(8, "0"), "hex");
  const chunk = (name: string, ...data: Buffer[]): Buffer[] => {
    const named = Buffer.concat([Buffer.from(name), ...data]);
    return [number(named.length - 4), named, number(crc32(named))];
  };
  const row = Buffer.from(Array.from({ length: 1 + 40 * 3 }, (_, at) => at * step));
  return Buffer.concat([
    Buffer.from("\x89PNG\r\n\x1a\n", "latin1"),
    ...chunk("IHDR", number(40), number(30), Buffer.of(8, 2, 0, 0, 0)),
    ...chunk("paDd", Buffer.alloc(padding)),
    ...chunk("IDAT", deflateSync(Buffer.concat(Array<Buffer>(30).fill(row)))),
    ...chunk("IEND"),
  ]);
}

const dataUrl = (file: Buffer): string => `data:image/png;base64,${file.toString("base64")}`;

interface Recorded {
  messages: [{ content: [{ file?: string; detail?: "low" }, { text: string }] }];
  tokens: number[];
  /** Each token with its log-probability. */
  reply: [number, number][];
}

/** What transformers made of an image and then a text. */
function recorded(detail?: "low"): Recorded & { file: Buffer; text: string } {
  const { cases } = JSON.parse(readFileSync(fixture("smolvlm.json"), "utf8")) as {
    cases: Recorded[];
  };
  const found = cases.find(({ messages }) => messages[0].content[0].detail === detail);
  assert.ok(found);
  const [{ file }, { text }] = found.messages[0].content;
  return { ...found, file: readFileSync(fixture(`pictures/${file}`)), text };
}

const CASE = recorded();
/** As long as the recorded reply, soon after which the model ends. */
const TOKENS = CASE.reply.length;
const PNG = {
  type: "base64",
  media_type: "image/png",
  data: CASE.file.toString("base64"),
} as const;

function asking(url: string, text = CASE.text, detail?: "low"): OpenAI.ChatCompletionMessageParam {
  const image_url = { url, ...(detail && { detail }) };
  return {
    role: "user",
    content: [
      { type: "image_url", image_url },
      { type: "text", text },
    ],
  };
}

const openai = ({ url }: Serving): OpenAI =>
  new OpenAI({ baseURL: url, apiKey: "any", maxRetries: 0 });
const anthropic = ({ url }: Serving): Anthropic =>
  new Anthropic({ baseURL: url, apiKey: "any", maxRetries: 0 });
const model = "any";

interface Reply {
  text: string;
  promptTokens: number;
  logprobs: number[];
}

async function chat(on: Serving, ...messages: OpenAI.ChatCompletionMessageParam[]): Promise<Reply> {
  const params = { model, messages, max_tokens: TOKENS, logprobs: true };
  const { choices, usage } = await openai(on).chat.completions.create(params);
  return {
    text: choices[0]?.message.content ?? "",
    promptTokens: Number(usage?.prompt_tokens),
    logprobs: choices[0]?.logprobs?.content?.map(({ logprob }) => logprob) ?? [],
  };
}

function assertRecorded(
  { promptTokens, logprobs }: Reply,
  { tokens, reply }: Recorded = CASE,
): void {
  assert.deepEqual([promptTokens, logprobs.length], [tokens.length, TOKENS]);
  for (const [at, logprob] of logprobs.entries())
    assert.ok(Math.abs(logprob - Number(reply[at]?.[1])) < 0.02, `token ${at} has ${logprob}`);
}

const server = await start();

test("every route reads an image as transformers does", async () => {
  const [url, { text }] = [dataUrl(CASE.file), CASE];
  const messages: Anthropic.MessageParam[] = [
    {
      role: "user",
      content: [
        { type: "image", source: PNG },
        { type: "text", text },
      ],
    },
  ];
  // First, since it has to load the encoder too.
  const counted = await anthropic(server).messages.countTokens({ model, messages });
  assert.equal(counted.input_tokens, CASE.tokens.length);
  const expected = await chat(server, asking(url));
  assertRecorded(expected);

  const stream = anthropic(server).messages.stream({ model, messages, max_tokens: TOKENS });
  assert.equal(await stream.finalText(), expected.text);
  const params = { model, messages: [asking(url)], max_tokens: TOKENS, n: 2 };
  const { choices } = await openai(server).chat.completions.create(params);
  assert.deepEqual(
    choices.map(({ message }) => message.content),
    [expected.text, expected.text],
  );
  const own = { messages: [asking(url)], maxTokens: TOKENS };
  const events = await (await post(server, "/tokenrail/v1/generate", own)).text();
  assert.ok(events.includes(`"text":${JSON.stringify(expected.text)}`), events);
  const count = await post(server, "/tokenrail/v1/count", own);
  assert.deepEqual(await count.json(), { tokens: CASE.tokens.length });

  const low = recorded("low");
  const small = await chat(server, asking(dataUrl(low.file), low.text, "low"));
  assertRecorded(small, low);
  for (const [detail, { file, text }, reply] of [
    ["original", CASE, expected],
    ["low", low, small],
  ] as const) {
    const content: OpenAI.Responses.ResponseInputContent[] = [
      { type: "input_image", image_url: dataUrl(file), detail },
      { type: "input_text", text },
    ];
    const input = [{ role: "user" as const, content }];
    const { output_text, usage } = await openai(server).responses.create({
      model,
      input,
      max_output_tokens: TOKENS,
    });
    assert.deepEqual([output_text, usage?.input_tokens], [reply.text, reply.promptTokens]);
  }
});

test("a tool's result may hold an image, in each dialect", async () => {
  const [user, call] = [{ role: "user", content: "Look" } as const, { name: "f", arguments: "{}" }];
  const viaChat = (file: Buffer): Promise<Reply> => {
    const content = [
      { type: "text", text: "Error: " },
      { type: "image_url", image_url: { url: dataUrl(file) } },
    ];
    return chat(
      server,
      user,
      { role: "assistant", tool_calls: [{ id: "c", type: "function", function: call }] },
      // OpenAI's own chat route takes none there.
      { role: "tool", tool_call_id: "c", content: content as never },
    );
  };
  const expected = await viaChat(CASE.file);
  assert.notDeepEqual((await viaChat(stripes(1))).logprobs, (await viaChat(stripes(7))).logprobs);

  const { output_text, usage } = await openai(server).responses.create({
    ...{ model, max_output_tokens: TOKENS },
    input: [
      user,
      { type: "function_call", call_id: "c", ...call },
      {
        type: "function_call_output",
        call_id: "c",
        output: [
          { type: "input_text", text: "Error: " },
          { type: "input_image", image_url: dataUrl(CASE.file) },
        ],
      },
    ],
  });
  assert.deepEqual([output_text, usage?.input_tokens], [expected.text, expected.promptTokens]);
  const content = [{ type: "image", source: PNG } as const];
  const messages: Anthropic.MessageParam[] = [
    user,
    { role: "assistant", content: [{ type: "tool_use", id: "c", name: "f", input: {} }] },
    { role: "user", content: [{ type: "tool_result", tool_use_id: "c", is_error: true, content }] },
  ];
  const { input_tokens } = await anthropic(server).messages.countTokens({ model, messages });
  const text = await anthropic(server)
    .messages.stream({ model, messages, max_tokens: TOKENS })
    .finalText();
  assert.deepEqual([text, input_tokens], [expected.text, expected.promptTokens]);
});

test("requests that differ only in their pixels each get what a fresh server gives", async () => {
  const asked = [1, 7].map((step) => asking(dataUrl(stripes(step))));
  const alone = await Promise.all(asked.map(async (it) => chat(await start(), it)));
  assert.equal(alone[0]?.promptTokens, alone[1]?.promptTokens);
  assert.notDeepEqual(alone[0]?.logprobs, alone[1]?.logprobs);
  const [twice, expected] = [
    [...asked, ...asked],
    [...alone, ...alone],
  ];
  for (const parallel of ["1", "4"]) {
    const [shared, inTurn] = [await start(["--parallel", parallel]), [] as Reply[]];
    assert.deepEqual(await Promise.all(twice.map((it) => chat(shared, it))), expected);
    for (const it of twice) inTurn.push(await chat(shared, it));
    assert.deepEqual(inTurn, expected);
  }
});

test("an image that comes again is not encoded again", async () => {
  const [url, passes] = [
    dataUrl(stripes(3)),
    (): Promise<number> => server.metric("image_passes_total"),
  ];
  const before = await passes();
  const { text } = await chat(server, asking(url));
  const once = await passes();
  assert.ok(once > before);
  await chat(server, asking(url), { role: "assistant", content: text }, asking(url, "And this?"));
  await chat(server, { role: "system", content: "Another start" }, asking(url));
  assert.equal(await passes(), once);
});

test("a body may be as large as a photo, but its text may not", async () => {
  const [large, small] = [stripes(5, 7 << 20), stripes(5)].map((it) => asking(dataUrl(it)));
  assert.ok(large && small);
  assert.deepEqual(await chat(server, large), await chat(server, small));
  const wordy = chat(server, asking(dataUrl(stripes(5)), "a".repeat(8 << 20)));
  await assert.rejects(wordy, /413 .*not images/);
});

test("a bad image gets a short 400 that names its place", async () => {
  const long = Buffer.alloc(300_000, "picture").toString("base64");
  const chatting = (url: string): [string, object] => [
    "chat/completions",
    { messages: [asking(url)] },
  ];
  const block = (source: unknown): [string, object] => [
    "messages",
    { messages: [{ role: "user", content: [{ type: "image", source }] }] },
  ];
  const item = (part: unknown): [string, object] => [
    "responses",
    { input: [{ role: "user", content: [part] }] },
  ];
  const cases: [[string, object], RegExp][] = [
    [chatting(`data:image/png;base64,${long}`), /^messages\[0\].*PNG/],
    [chatting(`data:image/png;base64,${long}!`), /^messages\[0\].*base64/],
    [chatting(dataUrl(CASE.file.subarray(0, 900))), /^messages\[0\].*PNG/],
    [chatting(long), /^messages\[0\]\.content\[0\]: .*data:/],
    [chatting(pathToFileURL(fixture("pictures/flag.png")).href), /data:.*http/],
    [["chat/completions", { messages: long }], /^messages: .*sequence/],
    [block(long), /^messages\[0\]: .*expected/],
    [block({ type: "file", file_id: "f" }), /^messages\[0\].*no files are stored/],
    [
      [
        "messages",
        { system: [{ type: "image", source: PNG }], messages: [{ role: "user", content: "Hi" }] },
      ],
      /image/,
    ],
    [item({ type: "input_image", file_id: "f" }), /^input\[0\], content\[0\], file_id: .*data URL/],
    [item(long), /^input\[0\], content: /],
  ];
  for (const [[path, body], message] of cases) {
    const response = await post(server, `/v1/${path}`, body);
    const { error } = (await response.json()) as { error: Error };
    assert.match(error.message.slice(0, 1000), message);
    assert.deepEqual([response.status, error.message.length < 700], [400, true]);
  }
});

test("a model that can't see says so, and goes on", async () => {
  const blind = await start([], TINY);
  const refusal = { status: 400, code: "model_unsupported", message: /image/ };
  await assert.rejects(chat(blind, asking(dataUrl(CASE.file))), refusal);
  assert.equal((await chat(blind, { role: "user", content: "Hi" })).logprobs.length, TOKENS);
});

test("others are answered while the encoder downloads, and a failed load is tried again", async () => {
  const mock = { requests: 0, isDown: true, isHeld: true };
  const origin = await serve(async (_, response) => {
    mock.requests++;
    if (mock.isDown) return !!response.writeHead(403).end();
    await until(() => !mock.isHeld);
    return !!response.end(readFileSync(fixture("mmproj-smolvlm.gguf")));
  });
  const lazy = await start(["--mmproj", `${origin}/mmproj.gguf`], fixture("smolvlm.gguf"));
  const [hi, asked] = [{ role: "user", content: "Hi" } as const, asking(dataUrl(CASE.file))];
  const greeting = await chat(lazy, hi);
  assert.equal(mock.requests, 0);
  await assert.rejects(chat(lazy, asked), { status: 500, code: "download_failed" });

  [mock.isDown, mock.requests] = [false, 0];
  const waiting = [chat(lazy, asked), chat(lazy, asked)];
  await until(() => mock.requests > 0);
  assert.deepEqual(await chat(lazy, hi), greeting);
  assert.equal(mock.requests, 1);
  mock.isHeld = false;
  for (const reply of await Promise.all(waiting)) assertRecorded(reply);
});

test("an image's URL is fetched only from a host that is allowed, and within limits", async () => {
  const seen: Record<"named" | "other", IncomingHttpHeaders[]> = { named: [], other: [] };
  const other = await serve(({ headers }, response) => {
    seen.other.push(headers);
    return !!response.end(CASE.file);
  });
  const redirects: Record<string, string> = {
    "/moved": "/image",
    "/away": `${other}/image`,
    "/round": "/round",
    "/file": pathToFileURL(fixture("pictures/flag.png")).href,
  };
  const named = await serve(({ url = "", headers }, response) => {
    seen.named.push(headers);
    const location = redirects[url];
    if (location) return !!response.writeHead(302, { location }).end();
    if (url === "/absent") return !!response.writeHead(404).end("a secret");
    const text = { "/text": "a secret", "/huge": Buffer.alloc(200_001) }[url];
    return !!response.end(text ?? CASE.file);
  });
  const refused = (on: Serving, url: string, message: RegExp): Promise<void> =>
    assert.rejects(
      chat(on, asking(url)),
      (error: InstanceType<typeof OpenAI.APIError>) => {
        assert.match(error.message, message);
        return error.status === 400 && !error.message.includes("secret");
      },
      url,
    );
  await refused(server, `${named}/image`, /content\[0\]: .*--allow-image-host/);
  assert.equal(seen.named.length, 0);

  // None of these is an image host's to see. The last would take fetches past the check of addresses.
  const settings = { HF_ENDPOINT: named, HF_TOKEN: "made-up", ALL_PROXY: other };
  const usual = process.env;
  process.env = { ...usual, ...settings, NO_PROXY: "", no_proxy: "" };
  const hosts = ["*", new URL(named).host].flatMap((host) => ["--allow-image-host", host]);
  const open = await start([...hosts, "--max-body", "200000"]).finally(() => (process.env = usual));
  assertRecorded(await chat(open, asking(`${named}/moved`)));
  const source = { type: "url", url: `${named}/image` } as const;
  const content = [{ type: "image", source } as const, { type: "text", text: CASE.text } as const];
  const counted = await anthropic(open).messages.countTokens({
    model,
    messages: [{ role: "user", content }],
  });
  assert.equal(counted.input_tokens, CASE.tokens.length);
  const low = recorded("low");
  assertRecorded(await chat(open, asking(`${named}/image`, low.text, "low")), low);

  await refused(open, `${other}/image?secret`, /not public/);
  await refused(open, `${named}/away`, /not public/);
  await refused(open, `${named}/round`, /redirects/);
  await refused(open, `${named}/file`, /not fetched/);
  await refused(open, `${named}/absent`, /404/);
  await refused(open, `${named}/text`, /PNG/);
  await refused(open, `${named}/huge`, /200000 bytes/);
  const many = Array.from({ length: 33 }, (_, index) => asking(`${named}/image?${index}`));
  await assert.rejects(chat(open, ...many), /400 messages\[32\].*at most 32/);
  assert.deepEqual(seen.other, []);
  assert.ok(seen.named.every(({ authorization }) => authorization === undefined));
});
