/** The package in Node, and what is built on a model: typed schemas, the agent, and the adapters. */

import assert from "node:assert/strict";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import * as sdk from "ai";
import { Ajv } from "ajv";
import type { OpenAI } from "openai";
import type * as Tokenrail from "tokenrail";
import type * as Ai from "tokenrail/ai";
import type * as Masks from "tokenrail/masks";
import type * as Openai from "tokenrail/openai";
import { z } from "zod";

import { parseExactly, PartialJson } from "../../web/ts/partial.js";
import { serialize } from "../../web/ts/request.js";
import { biasOn, DIST, HELLO, NEVER_END, project, provided, TINY, tokenrail } from "./harness.js";
import { Network } from "./network.js";

const installed = (name: string): Promise<unknown> =>
  import(pathToFileURL(join(project, DIST, name)).href);
process.env.TOKENRAIL_CACHE = join(project, "cache");
const { listCache, load, tool } = (await installed("node/index.js")) as typeof Tokenrail;
const { createVocabulary } = (await installed("node/masks.js")) as typeof Masks;
const { openAI } = (await installed("node/openai.js")) as typeof Openai;
const provider = (await installed("ai.js")) as typeof Ai;

const model = await load(provided("MODEL"), { quantize: "Q8_0", threads: 2, context: 1024 });
const tiny = await load(TINY);
after(() => Promise.all([model.dispose(), tiny.dispose()]));

const asking = (content: string): { role: "user"; content: string }[] => [
  { role: "user", content },
];
const MARA = asking("Describe her in JSON: Mara is 34 and lives in Lisbon.");
const PARIS = asking("What is the weather in Paris?");
const City = z.object({ city: z.string() });
/** No call to this can end in 60 tokens without a guard's help. */
const Essay = z.object({ path: z.string().regex(/^(\/[a-z]{1,3}){12}\.txt$/), text: z.string() });

test("a path, a file URL and a download give the native binary's reply", async () => {
  const { text } = JSON.parse(
    tokenrail(["run", TINY, "Hello", "--max-tokens", "8", "--backend", "cpu", "--json"]),
  ) as { text: string };
  const network = await Network.start();
  const uses = [];
  for (const source of [
    TINY,
    pathToFileURL(TINY),
    `${network.origin}/tiny`,
    `${network.origin}/tiny`,
  ]) {
    const other = await load(source);
    assert.equal((await other.chat(HELLO)).text, text);
    uses.push(other.cache);
    network.down = other.cache === "stored";
    await other.dispose();
  }
  assert.deepEqual(uses, ["none", "none", "stored", "hit"]);
  await (await listCache())[0]?.delete();
  assert.deepEqual(await listCache(), []);
  assert.deepEqual([model.backend, model.threads], ["cpu", 2]);
  await assert.rejects(load("./absent.gguf"), { code: "model_not_found" });
});

test("a long system prompt is stored where only its owner can read it, and goes with its model", async () => {
  const source = `${(await Network.start()).origin}/tiny`;
  const system = { role: "system", content: "0123456789".repeat(54) } as const;
  async function ask(): Promise<[boolean, string]> {
    const other = await load(source);
    const { usage, text } = await other.chat({ ...HELLO, messages: [system, ...HELLO.messages] });
    await other.dispose();
    return [usage.cachedTokens > 540, text];
  }
  const [[cold, text], warm] = [await ask(), await ask()];
  assert.deepEqual([cold, warm], [false, [true, text]]);
  const modes = (): number[] =>
    readdirSync(join(project, "cache"), { recursive: true, encoding: "utf8" })
      .filter((path) => path.includes("prefix"))
      .map((path) => statSync(join(project, "cache", path)).mode & 0o777);
  assert.deepEqual(modes(), [0o600]);
  await (await listCache())[0]?.delete();
  assert.deepEqual(modes(), []);
});

test("a Zod schema types the value, streams it in parts, and has the last word", async () => {
  const schema = z.object({
    name: z.string().transform((s) => s.toUpperCase()),
    age: z.int().max(99),
  });
  const names: (string | undefined)[] = [];
  for await (const event of model.stream({ messages: MARA, schema })) {
    if (event.type === "partial") names.push(event.value.name);
    if (event.type !== "result") continue;
    const value: { name: string; age: number } | undefined = event.result.value;
    assert.deepEqual(value, { name: "MARA", age: 34 });
    // @ts-expect-error The schema has no such property.
    assert.equal(event.result.value?.city, undefined);
  }
  assert.ok(names.length > 1 && names.every((name) => "Mara".startsWith(name ?? "")), names.join());

  const odd = z.object({ n: z.literal(2).refine(() => false, "it must be odd") });
  await assert.rejects(tiny.chat({ prompt: "1", schema: odd }), {
    code: "validation_failed",
    message: /value\/n: it must be odd/,
  });
  await assert.rejects(tiny.chat({ prompt: "1", schema: z.date() }), {
    code: "constraint_unsupported",
  });
  await assert.rejects(tiny.chat({ prompt: "1", schema: { items: City } }), {
    code: "invalid_request",
  });
});

test("a partial value only ever grows, and ends as JSON.parse has it", () => {
  const text = String.raw` {"a": [1.5e3, -2, true, null, [], {"__proto__": {"x": 1}}], "\u00e9\"": "\ud83d\ude00😀\n\\", "": {}}`;
  const grows = (part: unknown, whole: unknown): boolean => {
    if (typeof part === "string") return part.isWellFormed() && String(whole).startsWith(part);
    if (!part || typeof part !== "object") return part === whole;
    const next = new Map(Object.entries(whole as object));
    return Object.entries(part).every(([key, value]) => grows(value, next.get(key)));
  };
  for (const step of [1, 2, 3, 7, 999]) {
    const [parser, characters, seen] = [new PartialJson(), Array.from(text), new Array<unknown>()];
    for (let at = 0; at < characters.length; at += step) {
      seen.push(...[parser.push(characters.slice(at, at + step).join(""))].filter(Boolean));
    }
    assert.deepEqual(seen.at(-1), JSON.parse(text));
    assert.ok(seen.every((part) => grows(part, JSON.parse(text))));
  }
  assert.ok(Array.isArray(new PartialJson().push("[".repeat(200_000))));
});

test("an agent runs a tool and reads its result", async () => {
  const cities: string[] = [];
  const execute = ({ city }: { city: string }): object => ({
    index: cities.push(city),
    sky: "snow",
  });
  const tools = [tool({ name: "get_weather", parameters: City, execute })];
  const request = {
    messages: PARIS,
    tools,
    toolChoice: "required",
    parallelToolCalls: false,
    maxTokens: 40,
  } as const;
  const { steps, messages, stopReason } = await model.agent({ ...request, maxSteps: 2 });
  assert.equal(cities[0], "Paris");
  assert.equal(steps.length, 2);
  const unaided = steps[1]?.reply.finishReason === "stop" ? "answer" : "length";
  assert.equal(stopReason, steps[1]?.toolResults.length ? "maxSteps" : unaided);
  assert.deepEqual(messages[2], {
    role: "tool",
    tool_call_id: steps[0]?.reply.toolCalls[0]?.id,
    content: '{"index":1,"sky":"snow"}',
  });
  assert.equal(
    (await model.agent({ ...request, tools: [tool({ name: "f", parameters: City })] })).stopReason,
    "noExecute",
  );
});

test("an agent's conversation has a continued message once, and whole", async () => {
  const messages = [...PARIS, { role: "assistant", content: "It is" }] as const;
  const free = await model.agent({ messages, maxTokens: 3 });
  assert.deepEqual(free.messages.slice(1), [{ role: "assistant", content: `It is${free.text}` }]);
  const bound = await model.agent({ messages, regex: "It is cold" });
  assert.deepEqual(bound.messages.slice(1), [{ role: "assistant", content: "It is cold" }]);
});

test("an agent runs no forced call unless told to, and survives a tool that throws or hangs", async () => {
  let runs = 0;
  const execute = (): never => assert.fail(`run ${++runs}`);
  const tools = [tool({ name: "write", parameters: Essay, execute })];
  const request = {
    messages: asking("Go"),
    tools,
    toolChoice: "required",
    maxTokens: 60,
    maxSteps: 1,
  } as const;
  const refused = await model.agent(request);
  assert.deepEqual(
    [refused.stopReason, refused.forcedCalls.length, refused.messages.length, runs],
    ["forced", 1, 1, 0],
  );
  const ran = await model.agent({ ...request, runForced: true });
  assert.deepEqual([ran.stopReason, ran.messages.at(-1)?.content], ["maxSteps", "Error: run 1"]);

  const controller = new AbortController();
  const hang = tool({ name: "hang", execute: () => new Promise(() => controller.abort()) });
  const stopped = await model.agent({
    ...request,
    tools: [hang],
    parallelToolCalls: false,
    signal: controller.signal,
  });
  assert.equal(stopped.stopReason, "abort");
});

test("an agent says what it had done when it is cut off, fails or is disposed", async () => {
  const own = await load(TINY, { context: 1024 });
  const request = {
    ...HELLO,
    toolChoice: "required",
    parallelToolCalls: false,
    maxTokens: 90,
  } as const;
  const parameters = { type: "object", additionalProperties: false };
  const using = (execute: () => unknown): Tokenrail.Tool[] => [
    tool({ name: "f", parameters, execute }),
  ];
  const cut = await own.agent({
    ...request,
    tools: using(() => 1),
    onLimit: "truncate",
    maxTokens: 2,
  });
  assert.deepEqual([cut.stopReason, cut.messages.length], ["length", 1]);

  const running = { ...request, runForced: true };
  const circle: { self?: unknown } = {};
  circle.self = circle;
  const { steps } = await own.agent({ ...running, tools: using(() => circle), maxSteps: 1 });
  assert.equal(steps[0]?.toolResults[0]?.output, circle);
  await assert.rejects(
    own.agent({ ...running, tools: using(() => "1".repeat(2000)), onOverflow: "error" }),
    ({ code, done }: Tokenrail.TokenrailError) =>
      code === "context_exceeded" && done?.steps[0]?.toolResults.length === 1,
  );
  const hanging = using(() => new Promise(() => void own.dispose()));
  await assert.rejects(own.agent({ ...running, tools: hanging }), { code: "disposed" });
  assert.throws(() => tool({ name: "f", ...{ needsApproval: true } }), /needsApproval/);
});

test("a schema in the wrong place is enforced or refused, and null is none", async () => {
  const [schema, { completions }] = [{ const: { a: 1 } }, openAI(tiny).chat];
  const params = { messages: [...HELLO.messages], max_tokens: 30 };
  const { choices } = await completions.create({
    ...params,
    response_format: { type: "json_object", schema },
  });
  assert.deepEqual(JSON.parse(choices[0].message.content ?? ""), { a: 1 });
  for (const format of [
    { type: "json_schema", schema },
    { type: "json_object", json_schema: { schema } },
  ]) {
    const reply = await completions.create({ ...params, response_format: format as never });
    assert.deepEqual(JSON.parse(reply.choices[0].message.content ?? ""), { a: 1 });
  }
  const unwrapped = { type: "json_schema", json_schema: schema as object } as const;
  await assert.rejects(completions.create({ ...params, response_format: unwrapped }), {
    code: "invalid_request",
  });
  await assert.rejects(tiny.chat({ ...HELLO, schema: { name: "x", schema } }), /wraps/);
  for (let seed = 0; seed < 6; seed++) {
    const request = { ...HELLO, maxTokens: 30, temperature: 1, seed };
    assert.equal(
      (await tiny.chat({ ...request, schema: null as never })).text,
      (await tiny.chat(request)).text,
    );
  }
});

test("OpenAI's shape: a call, its answer, JSON, streams and logprobs", async () => {
  const { completions } = openAI(model).chat;
  const parameters = z.toJSONSchema(City) as Record<string, unknown>;
  const params: OpenAI.ChatCompletionCreateParamsNonStreaming = {
    model: "any",
    messages: PARIS,
    tools: [{ type: "function", function: { name: "get_weather", parameters } }],
    tool_choice: { type: "function", function: { name: "get_weather" } },
    max_completion_tokens: 60,
  };
  const called: OpenAI.ChatCompletion = await completions.create(params);
  const [choice] = called.choices;
  const [call] = choice?.message.tool_calls ?? [];
  assert.ok(choice && call?.type === "function");
  assert.deepEqual(
    [choice.finish_reason, JSON.parse(call.function.arguments)],
    ["tool_calls", { city: "Paris" }],
  );
  const messages = [
    ...PARIS,
    choice.message,
    { role: "tool", tool_call_id: call.id, content: "Snow" },
  ];
  const answered = await completions.create({
    ...params,
    messages,
    tool_choice: "none",
    max_completion_tokens: 10,
  });
  assert.match(answered.choices[0].message.content ?? "", /^\s*\w/);

  const json = {
    messages: MARA,
    max_tokens: 12,
    response_format: { type: "json_object" },
    logprobs: true,
    top_logprobs: 2,
  } as const;
  const {
    choices: [whole],
    usage,
  } = await completions.create(json);
  assert.equal(typeof JSON.parse(whole.message.content ?? ""), "object");
  assert.equal(whole.logprobs?.content.map(({ token }) => token).join(""), whole.message.content);
  const chunks: OpenAI.ChatCompletionChunk[] = [];
  for await (const chunk of await completions.create({
    ...json,
    stream: true,
    stream_options: { include_usage: true },
  }))
    chunks.push(chunk);
  assert.equal(
    chunks.map(({ choices }) => choices[0]?.delta.content ?? "").join(""),
    whole.message.content,
  );
  assert.deepEqual(
    [chunks[0]?.choices[0]?.delta.role, chunks.at(-1)?.usage?.total_tokens],
    ["assistant", usage.total_tokens],
  );

  const cut = { ...params, tools: [tool({ name: "get_weather", parameters: Essay })] };
  const [withheld] = (await completions.create(cut)).choices;
  assert.deepEqual([withheld.finish_reason, withheld.message.tool_calls], ["length", undefined]);
  assert.equal(
    (await completions.create({ ...cut, on_limit: "close" })).choices[0].message.tool_calls?.length,
    1,
  );
  await assert.rejects(completions.create({ ...params, n: 0 }), { code: "invalid_request" });
  await assert.rejects(completions.create({ messages: [], stream: true }), {
    code: "invalid_request",
  });
  await assert.rejects(completions.create(params, { signal: AbortSignal.abort() }), {
    name: "AbortError",
  });
});

test("through the AI SDK: text, objects and tools", async () => {
  const common = { model: provider.tokenrail(model), maxOutputTokens: 60, maxRetries: 0 };
  const { text } = await model.chat({ messages: PARIS, maxTokens: 6 });
  const short = { ...common, messages: PARIS, maxOutputTokens: 6 };
  const generated = await sdk.generateText(short);
  assert.deepEqual(
    [generated.text, generated.finishReason, generated.usage.outputTokens],
    [text, "length", 6],
  );
  assert.equal(await sdk.streamText(short).text, text);

  const output = sdk.Output.object({ schema: z.object({ name: z.string(), age: z.number() }) });
  assert.deepEqual((await sdk.generateText({ ...common, messages: MARA, output })).output, {
    name: "Mara",
    age: 34,
  });

  const cities: string[] = [];
  const tools = {
    get_weather: sdk.tool({ inputSchema: City, execute: ({ city }) => cities.push(city) }),
  };
  const toolChoice = { type: "tool", toolName: "get_weather" } as const;
  const streamed = sdk.streamText({
    ...common,
    messages: PARIS,
    tools,
    toolChoice,
    stopWhen: sdk.stepCountIs(2),
  });
  assert.equal((await streamed.steps).length, 2);
  assert.equal(cities[0], "Paris");

  const risky = {
    get_weather: sdk.tool({ inputSchema: Essay, execute: (): string => assert.fail("it ran") }),
  };
  const cut = sdk.streamText({
    ...common,
    messages: PARIS,
    tools: risky,
    toolChoice,
    onError: () => undefined,
  });
  const types = [];
  for await (const part of cut.fullStream) types.push(part.type);
  assert.ok(types.includes("finish") && !types.join().includes("tool-"), types.join());
});

test("a model that repeats a call has it run once, and the AI SDK can go on", async () => {
  let runs = 0;
  const tools = { ping: sdk.tool({ inputSchema: z.object({}), execute: () => ++runs }) };
  const { response, rawFinishReason } = await sdk.generateText({
    ...{ model: provider.tokenrail(tiny), messages: PARIS, tools, toolChoice: "required" },
    providerOptions: { tokenrail: { logitBias: biasOn(",", 99) } },
  });
  assert.deepEqual([runs, rawFinishReason], [1, "loop"]);
  await sdk.generateText({
    ...{ model: provider.tokenrail(tiny), maxOutputTokens: 1 },
    messages: [...PARIS, ...response.messages, ...asking("And?")],
  });
});

test("an integer that a number would round stays exact, or is refused with its place", async () => {
  const id = { type: "integer", minimum: 7e17, maximum: 8e17 } as const;
  const schema = { type: "object" as const, properties: { id }, required: ["id"] };
  const [logitBias, digits] = [biasOn("7", 99), "7".repeat(18)];
  const exact = { id: BigInt(digits) };
  const closed = { ...schema, additionalProperties: false };
  assert.deepEqual(
    (await tiny.chat({ ...HELLO, maxTokens: 99, schema: closed, logitBias })).value,
    exact,
  );

  const inputs: unknown[] = [];
  const tools = [tool({ name: "f", parameters: schema, execute: (input) => inputs.push(input) })];
  const toolChoice = { type: "function", function: { name: "f" } } as const;
  const { messages } = await tiny.agent({
    messages: PARIS,
    tools,
    toolChoice,
    logitBias,
    maxSteps: 1,
  });
  assert.deepEqual(inputs, [exact]);
  assert.ok(serialize({ messages }).json.includes(`"arguments":{"id":${digits}}`));

  const { choices } = await openAI(tiny).chat.completions.create({
    ...{ messages: PARIS, tools, tool_choice: toolChoice, logit_bias: logitBias },
  });
  const written = choices[0].message.tool_calls?.[0]?.function.arguments;
  assert.equal(written?.replace(/\s/g, ""), `{"id":${digits}}`);
  const output = sdk.Output.object({ schema: sdk.jsonSchema(closed) });
  const providerOptions = { tokenrail: { logitBias } };
  await assert.rejects(
    sdk.generateText({ model: provider.tokenrail(tiny), messages: PARIS, output, providerOptions }),
    { code: "validation_failed", place: "value/id" },
  );
  assert.deepEqual(
    parseExactly("[9007199254740991, -9007199254740993.0, 5972000000000000000000]"),
    [2 ** 53 - 1, -9007199254740993n, 5.972e21],
  );
});

test("the mask engine keeps another sampler's output valid", async () => {
  const tokenizer = readFileSync(join(TINY, "tokenizer.json"), "utf8");
  const fromJson = await createVocabulary({ tokenizer, endTokens: [2] });
  const ids = JSON.parse(tokenrail(["tokenize", TINY], "the 42")) as number[];
  const words = fromJson.compile({ regex: "the \\d+" });
  assert.throws(() => words.advance(2), { code: "invalid_request" });
  for (const id of [...ids, 2]) words.advance(id);
  assert.throws(() => fromJson.compile({ regex: "(" }), {
    name: "TokenrailError",
    code: "constraint_invalid",
  });

  const tokens = [...Array.from({ length: 95 }, (_, i) => String.fromCharCode(32 + i)), '":', null];
  const schema = z.object({ id: z.uuid(), tags: z.array(z.enum(["a", "b"])).min(1) });
  const matcher = (await createVocabulary({ tokens, endTokens: [96] })).compile({ schema });
  let state = 1;
  for (let round = 0; round < 20; round++) {
    let text = "";
    matcher.reset();
    for (let step = 0; step < 5 * round && !matcher.isComplete(); step++) {
      const logits = Float32Array.from(
        { length: 128 },
        () => (state = (state * 48271) % 0x7fffffff),
      );
      matcher.apply(logits);
      const token = logits.indexOf(Math.max(...logits));
      matcher.advance(token);
      text += tokens[token] ?? "";
    }
    text += new TextDecoder().decode(matcher.closingBytes());
    const judge = new Ajv({ validateFormats: false });
    assert.ok(
      judge.validate(z.toJSONSchema(schema, { target: "draft-7" }), JSON.parse(text)),
      text,
    );
  }
  matcher.dispose();
  assert.throws(() => matcher.mask(), { code: "disposed" });
});

test("an abort is heard within a few tokens of the prompt", async () => {
  const request = { prompt: " word".repeat(1000), maxTokens: 1, ...NEVER_END };
  const stopped = async (): Promise<number> =>
    (await model.chat({ ...request, signal: AbortSignal.timeout(1) })).usage.cachedTokens;
  await stopped();
  assert.ok((await stopped()) < 128, "it read a whole batch");
});

test("an abort is heard in the middle of a reply", async () => {
  const stop = new AbortController();
  const request = { messages: MARA, maxTokens: 200, ...NEVER_END, signal: stop.signal };
  let ending;
  for await (const event of model.stream(request)) {
    if (event.type === "text") stop.abort();
    if (event.type === "result") ending = event.result.finishReason;
  }
  assert.equal(ending, "abort");
});
