/** The server with a real model, under OpenAI's and Anthropic's own clients and our package. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import type * as Tokenrail from "tokenrail";

import { DIST, launch, NEVER_END, project, provided, serve, TINY } from "./harness.js";
import { until } from "./network.js";
import { startServer } from "./serving.js";

const pageOrigin = await serve();
const real = await startServer(provided("BINARY"), [provided("MODEL"), "--quantize", "Q8_0"]);
const tiny = await startServer(provided("BINARY"), [TINY, "--allow-origin", pageOrigin]);
after(() => [real, tiny].forEach(({ child }) => child.kill()));
const openai = new OpenAI({ baseURL: `${real.url}/v1`, apiKey: "any", maxRetries: 0 });
const anthropic = new Anthropic({ baseURL: real.url, apiKey: "any", maxRetries: 0 });

const model = "any-name";
const PARIS = { role: "user", content: "What is the weather in Paris?" } as const;
const CITY = {
  type: "object" as const,
  properties: { city: { type: "string" } },
  required: ["city"],
};
/** No call with this can end in 60 tokens without a guard's help. */
const LONG = {
  type: "object" as const,
  properties: {
    path: { type: "string", pattern: "^(/[a-z]{1,3}){12}\\.txt$" },
    text: { type: "string" },
  },
  required: ["path", "text"],
};
const weather = (parameters: Record<string, unknown>): OpenAI.ChatCompletionFunctionTool[] => [
  { type: "function", function: { name: "get_weather", parameters } },
];

type Chat = Omit<OpenAI.ChatCompletionCreateParamsNonStreaming, "stream">;
type Messages = Omit<Anthropic.MessageCreateParamsNonStreaming, "stream">;
const ways = {
  whole: {
    chat: (params: Chat): Promise<OpenAI.ChatCompletion> => openai.chat.completions.create(params),
    message: (params: Messages): Promise<Anthropic.Message> => anthropic.messages.create(params),
  },
  streamed: {
    chat: (params: Chat): Promise<OpenAI.ChatCompletion> =>
      openai.chat.completions
        .stream({ ...params, stream_options: { include_usage: true } })
        .finalChatCompletion(),
    message: (params: Messages): Promise<Anthropic.Message> =>
      anthropic.messages.stream(params).finalMessage(),
  },
};

function callOf({ choices }: OpenAI.ChatCompletion): OpenAI.ChatCompletionMessageFunctionToolCall {
  const [call] = choices[0]?.message.tool_calls ?? [];
  assert.equal(call?.type, "function");
  return call;
}

for (const [way, { chat, message }] of Object.entries(ways)) {
  test(`OpenAI's client holds a conversation with tools, ${way}`, async () => {
    const messages: OpenAI.ChatCompletionMessageParam[] = [PARIS];
    const tool_choice = { type: "function", function: { name: "get_weather" } } as const;
    const params = { model, messages, tools: weather(CITY), tool_choice };
    for (const [city, next] of [
      ["Paris", "Now the weather in Oslo."],
      ["Oslo", "What did the tool say?"],
    ] as const) {
      const reply = await chat(params);
      const [[choice], call] = [reply.choices, callOf(reply)];
      assert.deepEqual(
        [choice?.finish_reason, JSON.parse(call.function.arguments)],
        ["tool_calls", { city }],
      );
      assert.ok(city === "Paris" || Number(reply.usage?.prompt_tokens_details?.cached_tokens) > 80);
      messages.push(
        choice?.message ?? assert.fail(),
        { role: "tool", tool_call_id: call.id, content: "Snow" },
        { role: "user", content: next },
      );
    }
    // It starts a call, which is taken back.
    const last = await chat({ ...params, tool_choice: "none", max_completion_tokens: 8 });
    assert.deepEqual(
      [last.choices[0]?.finish_reason, last.usage?.completion_tokens],
      ["length", 8],
    );
    assert.match(last.choices[0]?.message.content ?? "", /^\s*\w/);
  });

  test(`Anthropic's client holds a conversation with tools, ${way}`, async () => {
    const messages: Anthropic.MessageParam[] = [PARIS];
    const tools = [{ name: "get_weather", input_schema: CITY }];
    const asked = {
      model,
      messages,
      tools,
      tool_choice: { type: "tool", name: "get_weather" } as const,
    };
    for (const [city, text] of [
      ["Paris", "Now the weather in Oslo."],
      ["Oslo", "What did the tool say?"],
    ] as const) {
      const { content, stop_reason, usage } = await message({ ...asked, max_tokens: 9000 });
      const [call] = content;
      assert.equal(call?.type, "tool_use");
      assert.deepEqual([stop_reason, call.input], ["tool_use", { city }]);
      assert.equal(
        usage.input_tokens + Number(usage.cache_read_input_tokens),
        (await anthropic.messages.countTokens(asked)).input_tokens,
      );
      const result = { type: "tool_result", tool_use_id: call.id, content: "Snow" } as const;
      messages.push(
        { role: "assistant", content },
        { role: "user", content: [result, { type: "text", text }] },
      );
    }
    const last = await message({ ...asked, tool_choice: { type: "none" }, max_tokens: 8 });
    assert.deepEqual([last.content[0]?.type, last.stop_reason], ["text", "max_tokens"]);
    const counting = [{ role: "user" as const, content: "Count from 1 to 9: 1, 2, 3," }];
    const stopped = await message({
      model,
      messages: counting,
      max_tokens: 60,
      stop_sequences: ["zz", "2"],
    });
    assert.deepEqual([stopped.stop_reason, stopped.stop_sequence], ["stop_sequence", "2"]);
  });

  test(`a call that a guard had to complete is left out unless the client opts in, ${way}`, async () => {
    const params = {
      model,
      messages: [PARIS],
      tools: weather(LONG),
      tool_choice: "required" as const,
    };
    const limit = { max_completion_tokens: 60 };
    const cut = await chat({ ...params, ...limit });
    const closed = await chat({ ...params, ...limit, ...{ on_limit: "close" } });
    const whole = callOf(closed).function.arguments;
    assert.deepEqual(
      [cut, closed].map(({ choices }) => choices[0]?.finish_reason),
      ["length", "length"],
    );
    assert.equal(cut.choices[0]?.message.tool_calls, undefined);
    assert.match(JSON.stringify(cut), /"forced_calls":\[\{"id":"\w+","name":"get_weather"/);
    assert.deepEqual(Object.keys(JSON.parse(whole) as object), ["path", "text"]);
    assert.match(JSON.stringify(closed), /"forced":\["\/0\/arguments/);

    const asked = {
      model,
      messages: [PARIS],
      tools: [{ name: "get_weather", input_schema: LONG }],
    };
    const { content, stop_reason } = await message({
      ...asked,
      tool_choice: { type: "any" },
      max_tokens: 60,
    });
    assert.deepEqual([stop_reason, content], ["max_tokens", []]);
  });

  test(`structured content is closed in time, with log-probabilities, ${way}`, async () => {
    const schema = {
      type: "object",
      properties: { story: { type: "string" } },
      required: ["story"],
    };
    const messages = [{ role: "user" as const, content: "Tell a very long story, in JSON." }];
    const { choices } = await chat({
      ...{ model, messages, max_completion_tokens: 12, logprobs: true, top_logprobs: 2 },
      response_format: { type: "json_schema", json_schema: { name: "story", schema } },
    });
    const [{ finish_reason, message: reply, logprobs } = assert.fail()] = choices;
    assert.deepEqual(
      [finish_reason, Object.keys(JSON.parse(reply.content ?? "") as object)],
      ["length", ["story"]],
    );
    assert.equal(logprobs?.content?.map(({ token }) => token).join(""), reply.content);
    assert.equal(logprobs.content[0]?.top_logprobs.length, 2);

    const output_config = { format: { type: "json_schema" as const, schema } };
    const { content, stop_reason } = await message({
      model,
      messages,
      max_tokens: 12,
      output_config,
    });
    assert.equal(content[0]?.type, "text");
    assert.deepEqual([stop_reason, content[0].text], ["max_tokens", reply.content]);
  });
}

test("a call's first delta has its id, and every one its index", async () => {
  const params = {
    model,
    messages: [PARIS],
    tools: weather(CITY),
    tool_choice: "required" as const,
  };
  for (const on_limit of [undefined, "truncate"]) {
    const deltas = [];
    for await (const { choices } of await openai.chat.completions.create({
      ...{ ...params, on_limit, parallel_tool_calls: false },
      stream: true,
    }))
      deltas.push(...(choices[0]?.delta.tool_calls ?? []));
    assert.ok(on_limit ? deltas.length > 2 : deltas.length === 1);
    assert.deepEqual(
      deltas.map(({ index, id }) => [index, typeof id]),
      deltas.map((_, at) => [0, at === 0 ? "string" : "undefined"]),
    );
  }
});

test("raw completions, the list of models, and each client's own errors", async () => {
  const params = {
    model,
    prompt: "The capital of France is",
    max_tokens: 9,
    stop: ".",
    logprobs: 1,
  };
  const { choices } = await openai.completions.create(params);
  assert.deepEqual([choices[0]?.text, choices[0]?.logprobs?.tokens?.[0]], [" Paris", " Paris"]);
  let text = "";
  for await (const chunk of await openai.completions.create({ ...params, stream: true }))
    text += chunk.choices[0]?.text ?? "";
  assert.equal(text, " Paris");
  for (const client of [openai, anthropic])
    assert.equal((await client.models.list()).data[0]?.id, "SmolLM2-135M-Instruct");

  const schema = {
    type: "object" as const,
    properties: { a: { type: "string", pattern: "(a)\\1" } },
  };
  await assert.rejects(
    openai.chat.completions.create({
      model,
      messages: [PARIS],
      tools: weather(schema),
      stream: true,
    }),
    {
      constructor: OpenAI.BadRequestError,
      code: "constraint_unsupported",
      param: /#\/properties\/a/,
    },
  );
  const messages = [{ role: "user" as const, content: "1".repeat(9000) }];
  await assert.rejects(ways.whole.chat({ model, messages }), { code: "context_length_exceeded" });
  await assert.rejects(ways.streamed.message({ model, messages, max_tokens: 9 }), {
    constructor: Anthropic.BadRequestError,
    type: "invalid_request_error",
    message: /prompt is too long/,
  });
});

const { connect, load } = (await import(
  pathToFileURL(join(project, DIST, "node/index.js")).href
)) as typeof Tokenrail;

test("the package gives the same events and results through the server as in-process", async () => {
  const [local, remote] = [await load(TINY), await connect(`${tiny.url}/v1`)];
  const messages = [PARIS];
  const tools = weather(LONG) as Tokenrail.Tool[];
  const requests: Tokenrail.ChatRequest[] = [
    { messages, maxTokens: 20, temperature: 0.8 },
    { messages, schema: { ...CITY, format: "unheard-of" }, maxTokens: 30 },
    { messages, tools, toolChoice: "required", maxTokens: 150 },
    { prompt: "Hello", regex: "[a-z]{5}!" },
  ];
  for (const request of requests) {
    const [here, there] = await Promise.all(
      [local, remote].map(async (model) => {
        const events = [];
        for await (const event of model.stream({ ...request, seed: 7 })) {
          // The server has several conversations cached.
          if (event.type === "result") event.result.usage.cachedTokens = 0;
          // Only a loaded model reports it.
          if (event.type !== "progress") events.push(event);
        }
        return events;
      }),
    );
    assert.deepEqual(there, here);
    assert.equal(await remote.countTokens(request), await local.countTokens(request));
  }
  const stopped = { messages, signal: AbortSignal.abort(new Error("why")) };
  await assert.rejects(remote.countTokens(stopped), /why/);
  await assert.rejects(remote.countTokens({ messages: [] }), { code: "invalid_request" });
  const refusal = await local.chat({ messages, regex: "(" }).catch((error: unknown) => error);
  await assert.rejects(remote.chat({ messages, regex: "(" }), refusal as Error);
  await local.dispose();
});

test("through the server, an abort or a dispose stops the work, and a fault is typed", async () => {
  const [remote, controller] = [await connect(real.url), new AbortController()];
  const request = { messages: [PARIS], ...NEVER_END, loopLimit: 0 };
  let text = "";
  for await (const event of remote.stream({ ...request, signal: controller.signal })) {
    if (event.type === "text") text += event.text;
    else
      assert.deepEqual(event.type === "result" && [event.result.finishReason, event.result.text], [
        "abort",
        text,
      ]);
    controller.abort();
  }
  const running = remote.stream(request);
  await running.next();
  await remote.dispose();
  await assert.rejects(running.next(), { code: "disposed" });
  await until(async () => (await real.metric('replies_total{ending="cancelled"}')) === 2);
  await assert.rejects(connect(pageOrigin), { code: "server_failed", message: /404/ });

  const doomed = (await connect(real.url)).chat(request);
  await until(async () => (await real.metric("requests_running")) === 1);
  real.child.kill("SIGKILL");
  await assert.rejects(doomed, { code: "server_failed" });
});

test("a page can connect only from an origin that the server allows", async () => {
  const open = await launch("none");
  const ask = async (url: string): Promise<string> => {
    const model = await (await import("tokenrail")).connect(url, { apiKey: "any" });
    return (await model.chat({ prompt: "Hello", regex: "yes" })).text;
  };
  assert.equal(await (await open(pageOrigin)).evaluate(ask, tiny.url), "yes");
  await assert.rejects((await open()).evaluate(ask, tiny.url), /--allow-origin/);
});

test("OpenAI's client gets embeddings as floats, and in the base64 that it asks for itself", async () => {
  const encoder = await startServer(provided("BINARY"), [provided("ENCODER")]);
  after(() => encoder.child.kill());
  const { embeddings } = new OpenAI({ baseURL: `${encoder.url}/v1`, apiKey: "any", maxRetries: 0 });
  const record = readFileSync("tests/fixtures/all-minilm-l6-v2.embeddings.json", "utf8");
  const all = (JSON.parse(record) as { cases: { text: string; embedding: number[] }[] }).cases;
  const cases = all.slice(0, 3);
  const input = cases.map(({ text }) => text);
  const packed = await embeddings.create({ model, input });
  const floats = await embeddings.create({ model, input, encoding_format: "float" });
  assert.deepEqual([packed.model, packed.data.length, packed.usage], [model, 3, floats.usage]);
  assert.ok(packed.usage.prompt_tokens >= 2 * input.length);
  for (const [index, { embedding: expected }] of cases.entries()) {
    const ours = [...(packed.data[index]?.embedding ?? [])];
    assert.deepEqual(floats.data[index]?.embedding.map(Math.fround), ours);
    assert.equal(packed.data[index]?.index, index);
    const dot = expected.reduce((sum, x, i) => sum + x * (ours[i] ?? NaN), 0);
    assert.ok(Math.abs(dot / Math.hypot(...expected) - 1) < 0.001, `text ${index}: ${dot}`);
  }
  for (const wrong of [{ input: [1, 2] }, { input: "a", dimensions: 385 }]) {
    await assert.rejects(embeddings.create({ model, ...wrong }), { status: 400 });
  }
});
