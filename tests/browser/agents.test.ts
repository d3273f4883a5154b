/** Small requests in the shapes that coding agents send. `agents.slow.ts` runs the agents themselves. */

import assert from "node:assert/strict";
import { test } from "node:test";

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

import { calling, serveScript, TIDES } from "./scripted.js";

const CONTEXT = 2048;
const SCRIPT = 'print("ahoy")\n';
const { url } = await serveScript(
  [
    ...TIDES,
    ["Run a greeting", [calling("run", { input: SCRIPT })]],
    ["It printed ahoy", ["Greeted."]],
  ],
  { context: CONTEXT },
);
const anthropic = new Anthropic({ baseURL: url, apiKey: "any", maxRetries: 0 });
const openai = new OpenAI({ baseURL: url, apiKey: "any", maxRetries: 0 });

const [model, QUESTION] = ["any", "What is the tide at Brest?"];
const RULES = "Check each berth at its hour. ".repeat(20);
const PORT = { type: "object" as const, properties: { port: { type: "string" } } };
const text = (text: string): Anthropic.TextBlockParam => ({ type: "text", text });

test("Claude Code's: a changing header, a late system message and a huge limit", async () => {
  const ask = (nonce: string, ...more: object[]): Promise<Anthropic.Beta.BetaMessage> =>
    anthropic.beta.messages
      .stream({
        ...{ model, max_tokens: 128_000, thinking: { type: "adaptive" } },
        system: [text(`x-anthropic-billing-header: cc_version=1; cch=${nonce};`), text(RULES)],
        tools: [{ name: "get_tide", input_schema: PORT }],
        messages: [
          { role: "user", content: [text(QUESTION)] },
          { role: "system", content: [text("It is Monday.")] },
          ...(more as Anthropic.Beta.BetaMessageParam[]),
        ],
      })
      .finalMessage();
  const { content, usage } = await ask("1a9f3");
  const call = content.at(-1);
  assert.ok(call?.type === "tool_use");
  const result = { type: "tool_result", tool_use_id: call.id, content: "5.8 metres" };
  const next = await ask(
    "7be02",
    { role: "assistant", content },
    { role: "user", content: [result] },
  );
  assert.deepEqual(
    next.content.map((it) => it.type === "text" && it.text),
    ["The tide is high."],
  );
  // All but the script's cue.
  assert.equal(next.usage.cache_read_input_tokens, usage.input_tokens - 1);

  const count = async (system: string): Promise<unknown> =>
    anthropic.messages.countTokens({ model, system, messages: [{ role: "user", content: "Hi" }] });
  assert.deepEqual(await count(`x-anthropic-billing-header: a;\n${RULES}`), await count(RULES));
});

test("Claude Code's: a deferred tool is offered once a block refers to it", async () => {
  const stopReason = async (...messages: object[]): Promise<unknown> => {
    const reply = await anthropic.messages.create({
      ...{ model, max_tokens: 99, thinking: { type: "adaptive" } },
      tools: [{ name: "get_tide", input_schema: PORT, defer_loading: true }],
      messages: [{ role: "user", content: QUESTION }, ...(messages as Anthropic.MessageParam[])],
    });
    return reply.stop_reason;
  };
  const content = [{ type: "tool_reference", tool_name: "get_tide" }];
  const search = [
    { role: "assistant", content: [{ type: "tool_use", id: "a", name: "search", input: {} }] },
    { role: "user", content: [{ type: "tool_result", tool_use_id: "a", content }] },
  ];
  const change = (type: string, tool: object): object => ({
    role: "system",
    content: [{ type, tool }],
  });
  const named = { type: "tool_reference", name: "get_tide" };
  const defined = { type: "tool_definition", definition: { name: "get_tide", input_schema: PORT } };
  assert.notEqual(await stopReason(), "tool_use");
  assert.equal(await stopReason(...search), "tool_use");
  assert.equal(await stopReason(change("tool_addition", named)), "tool_use");
  assert.equal(await stopReason(change("tool_addition", defined)), "tool_use");
  assert.notEqual(await stopReason(...search, change("tool_removal", named)), "tool_use");
});

test("Codex's: tools in an item and a namespace, a grammar, and nothing stored", async () => {
  const format = { type: "grammar", syntax: "lark", definition: "start: CODE\nCODE: /[\\s\\S]+/" };
  const tools = [
    { type: "namespace", name: "functions", tools: [{ type: "custom", name: "run", format }] },
    {
      type: "namespace",
      name: "clock",
      tools: [{ type: "function", name: "wait", strict: false }],
    },
  ];
  const message = (role: string, text: string): object => ({
    ...{ type: "message", id: `msg_${role}`, role },
    content: [{ type: "input_text", text }],
  });
  const input = [
    { type: "additional_tools", role: "developer", tools },
    ...[message("developer", RULES), message("user", "Run a greeting.")],
  ];
  const ask = (): Promise<OpenAI.Responses.Response> =>
    openai.responses
      .stream({
        ...{ model, store: false, include: ["reasoning.encrypted_content"], prompt_cache_key: "a" },
        ...{ reasoning: { effort: "low" }, text: { verbosity: "low" }, client_metadata: {} },
        input: input as OpenAI.Responses.ResponseInput,
      })
      .finalResponse();
  const [call] = (await ask()).output;
  assert.ok(call?.type === "custom_tool_call");
  assert.deepEqual([call.namespace, call.name, call.input], ["functions", "run", SCRIPT]);
  const output = [{ type: "input_text", text: "It printed ahoy." }];
  input.push(call, { type: "custom_tool_call_output", call_id: call.call_id, output });
  assert.equal((await ask()).output_text, "Greeted.");
});

test("Codex's: a message from another agent, and a change of effort", async () => {
  const content = [
    { type: "input_text", text: "A task:" },
    { type: "encrypted_content", encrypted_content: QUESTION },
  ];
  const thinks = async (...more: object[]): Promise<boolean> => {
    const input = [{ type: "agent_message", content }, ...more] as OpenAI.Responses.ResponseInput;
    const asked = { model, input, reasoning: { effort: "low" }, max_output_tokens: 40 } as const;
    return (await openai.responses.create(asked)).output[0]?.type === "reasoning";
  };
  const off = { type: "configuration_update", reasoning: { effort: "none" } };
  assert.deepEqual([await thinks(), await thinks(off)], [true, false]);
});

test("opencode's and smolagents': a huge limit, and stop strings beside a schema", async () => {
  const ask = (messages: object[], fields: object): Promise<OpenAI.ChatCompletion> =>
    openai.chat.completions
      .stream({
        ...{ model, max_tokens: 32_000, stream_options: { include_usage: true }, ...fields },
        messages: messages as OpenAI.ChatCompletionMessageParam[],
      })
      .finalChatCompletion();
  const tools = [{ type: "function", function: { name: "get_tide", parameters: PORT } }];
  const question = { role: "user", content: QUESTION };
  const { message } = (await ask([question], { tools })).choices[0] ?? assert.fail();
  const result = { role: "tool", tool_call_id: message.tool_calls?.[0]?.id, content: "5.8 metres" };
  const answer = await ask([question, message, result], { tools, stop: [" high"] });
  assert.equal(answer.choices[0]?.message.content, "The tide is");

  const shaped = { stop: ["red"], response_format: { type: "json_object" } };
  const { choices } = await ask([{ role: "user", content: "Describe the buoy." }], shaped);
  assert.equal(choices[0]?.message.content, '{"colour": "red", "number": 7}');
});

test("a prompt that is too long gets its vendor's own words, with the counts", async () => {
  const count = async (content: string): Promise<number> =>
    (await anthropic.messages.countTokens({ model, messages: [{ role: "user", content }] }))
      .input_tokens;
  const frame = (await count("1")) - 1;
  // A reply needs one token, and counting stops far past the context.
  for (const [length, tokens, most] of [
    [3000, 3000, CONTEXT],
    [CONTEXT, CONTEXT, CONTEXT - 1],
    [50_000, CONTEXT + 32_769, CONTEXT],
  ] as const) {
    const messages = [{ role: "user" as const, content: "1".repeat(length - frame) }];
    await assert.rejects(
      anthropic.messages.create({ model, messages, max_tokens: 9, stream: true }),
      {
        status: 400,
        error: {
          type: "error",
          error: {
            type: "invalid_request_error",
            message: `prompt is too long: ${tokens} tokens > ${most} maximum`,
          },
        },
      },
    );
    const refusal = {
      ...{ status: 400, code: "context_length_exceeded" },
      message: new RegExp(
        `This model's maximum context length is ${most} tokens.* ${tokens} tokens`,
      ),
    };
    await assert.rejects(
      openai.chat.completions.create({ model, messages, stream: true }),
      refusal,
    );
    await assert.rejects(
      openai.responses.create({ model, input: messages, stream: true }),
      refusal,
    );
  }
});
