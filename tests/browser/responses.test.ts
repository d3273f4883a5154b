/** OpenAI's Responses API, under its own clients and the AI SDK, with a scripted model. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";

import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

import { provided } from "./harness.js";
import { until } from "./network.js";
import { calling, serveScript, TIDES } from "./scripted.js";

type Params = Omit<OpenAI.Responses.ResponseCreateParamsNonStreaming, "stream">;
type Item = OpenAI.Responses.ResponseInputItem;

const SUM = '(1+"two")\n';
const server = await serveScript(
  [
    ...TIDES,
    ["Add them", [calling("sums.add", { input: SUM })]],
    ["Find a tool", [calling("tool_search", { query: "knots" })]],
    ['["tie"]', [calling("tie", {})]],
  ],
  { context: 2048, flags: ["--log-text"] },
);
const baseURL = `${server.url}/v1`;
const { responses } = new OpenAI({ baseURL, apiKey: "any", maxRetries: 0 });

const [model, QUESTION] = ["any", "What is the tide at Brest?"];
const [Port, Buoy] = [
  z.object({ port: z.string() }),
  z.object({ colour: z.string(), number: z.int() }),
];
const RED = { colour: "red", number: 7 };
const TIDE = {
  type: "function",
  name: "get_tide",
  parameters: z.toJSONSchema(Port),
  strict: true,
} as const;
const custom = (format?: object): OpenAI.Responses.CustomTool =>
  ({ type: "custom", name: "add", format }) as OpenAI.Responses.CustomTool;
const grammar = (syntax: string, definition: string): object => ({
  type: "grammar",
  syntax,
  definition,
});

/** The prompt of the last request, once that has ended in this reply. */
async function lastPrompt(reply: string): Promise<string> {
  const last = (): string =>
    server
      .log()
      .split(/ prompt request=/)
      .at(-1) ?? "";
  await until(() => last().includes(reply) && last().includes("finished"));
  return JSON.parse(/text=(".*")/.exec(last())?.[1] ?? "") as string;
}

/** Checks that a stream's events add up to the response that ends it. */
async function streamed(params: Params): Promise<OpenAI.Responses.Response> {
  const stream = responses.stream(params as Parameters<typeof responses.stream>[0]);
  const [texts, done] = [new Array<string>(), new Array<unknown>()];
  let count = 0;
  for await (const event of stream) {
    assert.equal(event.sequence_number, count++);
    if (event.type === "response.output_item.added") texts[event.output_index] = "";
    if ("delta" in event && "output_index" in event) {
      texts[event.output_index] = (texts[event.output_index] ?? assert.fail()) + event.delta;
    }
    if (event.type === "response.output_item.done") {
      assert.ok(
        JSON.stringify(event.item).includes(JSON.stringify(texts[event.output_index]).slice(1)),
      );
      done.push(structuredClone(event.item));
    }
    if (event.type === "response.completed") assert.deepEqual(event.response.output, done);
  }
  return stream.finalResponse();
}

const whole = (params: Params): Promise<OpenAI.Responses.Response> => responses.create(params);

for (const [way, create] of Object.entries({ whole, streamed })) {
  test(`a tool loop keeps its thought and its cache, ${way}`, async () => {
    for (const reasoning of [{}, { summary: "auto" }] as const) {
      const asked = { model, instructions: "Be brief.", tools: [TIDE], reasoning };
      const input: Item[] = [
        { role: "developer", content: "Use metres." },
        { role: "user", content: [{ type: "input_text", text: QUESTION }] },
      ];
      const first = await create({ ...asked, input });
      const [thought, , call] = first.output;
      assert.ok(thought?.type === "reasoning" && call?.type === "function_call");
      const parts = "summary" in reasoning ? thought.summary : thought.content;
      assert.deepEqual(
        [first.status, parts?.[0]?.text, first.output_text, call.name, JSON.parse(call.arguments)],
        ["completed", "A tool knows.", "Let me look.", "get_tide", { port: "Brest" }],
      );
      assert.equal(first.usage?.output_tokens_details.reasoning_tokens, 2);

      input.push(...(first.output as Item[]));
      input.push({ type: "function_call_output", call_id: call.call_id, output: "5.8 metres" });
      const second = await create({ ...asked, input });
      assert.equal(second.output_text, "The tide is high.");
      // All but the script's cue.
      assert.ok(
        Number(second.usage?.input_tokens_details.cached_tokens) >= first.usage.input_tokens - 1,
      );
      assert.match(
        await lastPrompt("is high"),
        /system\nBe brief.\nUse metres.<[^]*assistant\n<think>A tool knows.<\/think>Let me look.<tool_call>[^]*tool\n5.8 metres</,
      );
    }
  });

  test(`a custom tool's text is held to its format, ${way}`, async () => {
    const sums = (format?: object): Params => ({
      ...{ model, input: "Add them.", max_output_tokens: 200, parallel_tool_calls: false },
      tools: [{ type: "namespace", name: "sums", description: "", tools: [custom(format)] }],
    });
    const nested = 'start: sum "\\n"\nsum: /[0-9]/ | /"[a-z]+"/ | "(" sum "+" sum ")"';
    for (const format of [undefined, grammar("lark", nested), grammar("regex", "[[:ascii:]]+")]) {
      const [call] = (await create(sums(format))).output;
      assert.ok(call?.type === "custom_tool_call");
      assert.deepEqual([call.namespace, call.name, call.input], ["sums", "add", SUM]);
    }
    // The model would rather write its sum.
    for (const format of [grammar("lark", 'start: "\\t" "7"~3'), grammar("regex", "\\t7{3}")]) {
      const tool_choice = { type: "custom", name: "add" } as const;
      const asked = { ...sums(), tools: [TIDE, custom(format)], tool_choice, on_limit: "close" };
      const [call] = (await create(asked)).output;
      assert.equal(call?.type === "custom_tool_call" && call.input, "\t777");
    }
  });

  test(`a reply at its limit is incomplete, and has log-probabilities, ${way}`, async () => {
    const { status, incomplete_details, output } = await create({
      ...{ model, input: "5.8 metres", max_output_tokens: 1, top_logprobs: 2 },
      include: ["message.output_text.logprobs"],
    });
    assert.deepEqual([status, incomplete_details], ["incomplete", { reason: "max_output_tokens" }]);
    assert.ok(output[0]?.type === "message" && output[0].content[0]?.type === "output_text");
    const tokens = output[0].content[0].logprobs?.map((it) => [it.token, it.top_logprobs.length]);
    assert.deepEqual([output[0].status, tokens], ["incomplete", [["The tide", 2]]]);
  });
}

test("a structured answer parses, whole and streamed", async () => {
  const params = {
    model,
    input: "Describe the buoy.",
    text: { format: zodTextFormat(Buoy, "buoy") },
  };
  assert.deepEqual((await responses.parse(params)).output_parsed, RED);
  assert.deepEqual((await responses.stream(params).finalResponse()).output_parsed, RED);
  const format = { type: "json_schema", name: "no", schema: { const: "no" } } as const;
  assert.equal((await whole({ ...params, text: { format } })).output_text, '"no"');
});

test("a client's search for tools adds what it finds, and a hosted tool is left out with a warning", async () => {
  const parameters = z.toJSONSchema(z.object({ query: z.string() }));
  const tools: Params["tools"] = [
    { type: "web_search" },
    { type: "tool_search", execution: "client", parameters },
  ];
  const input: Item[] = [{ role: "user", content: "Find a tool." }];
  const first = await whole({ model, tools, input });
  const [search] = first.output;
  assert.ok(search?.type === "tool_search_call");
  assert.deepEqual(search.arguments, { query: "knots" });
  assert.match(JSON.stringify(first), /"warnings":\["tools: `web_search` is left out/);
  const found = { ...TIDE, name: "tie", parameters: null, defer_loading: true };
  input.push(search, { type: "tool_search_output", call_id: search.call_id, tools: [found] });
  const [call] = (await whole({ model, tools, input })).output;
  assert.equal(call?.type === "function_call" && call.name, "tie");
});

test("what can't be done is refused, with its place", async () => {
  const [{ id } = assert.fail()] = (await whole({ model, input: "5.8 metres" })).output;
  const [unkept] = (await whole({ model, input: "5.8 metres", store: false })).output;
  const cases: [object, RegExp][] = [
    [{ previous_response_id: "resp_1" }, /previous_response_id: .*send all of it/],
    [{ background: true }, /background: /],
    [{ input: undefined }, /input: .*required/],
    [{ input: [{ type: "item_reference", id: unkept?.id }] }, /input\[0\]: .*not stored/],
    [{ input: [{ id }, { id }] }, /input\[1\]: .*twice/],
    [{ input: [{ type: "computer_call" }] }, /input\[0\]: .*computer_call/],
    [
      { input: [{ role: "user", content: [{ type: "input_image" }] }] },
      /input\[0\], content\[0\], image_url: /,
    ],
    [{ input: [{ type: "function_call_output", output: "" }] }, /input\[0\], call_id: /],
    [{ text: { format: { type: "json_schema", name: "a" } } }, /text, format: /],
    [{ tools: [TIDE, TIDE] }, /tools\[1\]: .*twice/],
    [{ tools: [{ type: "function", name: "a", params: {} }] }, /`params` but no `parameters`/],
    [{ tools: [{ ...TIDE, type: "functoin" }] }, /tools\[0\], type: /],
    [{ tools: [custom(grammar("ebnf", ""))] }, /tools\[0\], format, syntax: /],
    [{ tools: [custom(grammar("lark", "start: a"))] }, /tool `add`.*line 1, column 8/],
    [{ tools: [custom(grammar("regex", "a)|(b"))] }, /tool `add`/],
    [{ tools: [{ type: "web_search" }], tool_choice: "required" }, /there are no tools/],
    [
      { tools: [TIDE, { type: "web_search" }], tool_choice: { type: "web_search" } },
      /tool_choice: /,
    ],
  ];
  for (const [fields, message] of cases)
    await assert.rejects(streamed({ model, input: "Hi", ...fields }), { status: 400, message });
});

test("a stream that fails says so", async () => {
  const params = { model, input: "5.8 metres", max_output_tokens: 1, on_limit: "error" };
  await assert.rejects(streamed(params), { code: "limit_reached" });
  const text = await (await responses.create({ ...params, stream: true }).asResponse()).text();
  assert.match(text, /event: response.failed\n.*"code":"limit_reached".*\n\n$/);
});

test("the AI SDK's provider passes a streamed tool loop and a structured answer", async () => {
  const openai = createOpenAI({ baseURL, apiKey: "any" });
  const get_tide = tool({ inputSchema: Port, execute: ({ port }) => `${port}: 5.8 metres` });
  // By default it sends back only the ids of the thought and the text.
  for (const options of [{}, { store: false, forceReasoning: true }]) {
    const { text, steps } = streamText({
      ...{ model: openai(model), prompt: QUESTION, tools: { get_tide }, stopWhen: stepCountIs(3) },
      providerOptions: { openai: options },
    });
    assert.deepEqual([await text, (await steps).length], ["The tide is high.", 2]);
    assert.match(await lastPrompt("is high"), /A tool knows.<\/think>Let me look.[^]*Brest: 5.8/);
  }
  const asked = { prompt: "Describe the buoy.", output: Output.object({ schema: Buoy }) };
  assert.deepEqual((await generateText({ model: openai(model), ...asked })).output, RED);
});

test("OpenAI's client for Python passes both on each route", async () => {
  const args = ["tests/clients/official.py", baseURL];
  assert.equal((await promisify(execFile)(provided("PYTHON"), args)).stdout, "passed\n");
});
