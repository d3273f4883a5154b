/** Long prompts in the package: counting them, watching them being read, and outgrowing the context. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import { generateText } from "ai";
import type * as Tokenrail from "tokenrail";
import type * as Ai from "tokenrail/ai";
import type * as Openai from "tokenrail/openai";

import { DIST, HELLO, project, TINY } from "./harness.js";

const installed = (name: string): Promise<unknown> =>
  import(pathToFileURL(join(project, DIST, name)).href);
const { load, tool } = (await installed("node/index.js")) as typeof Tokenrail;
const { openAI } = (await installed("node/openai.js")) as typeof Openai;
const provider = (await installed("ai.js")) as typeof Ai;

const model = await load(TINY, { context: 1024 });
after(() => model.dispose());

/** Each digit is a token. */
const saying = (digit: number, count: number): { role: "user"; content: string } => ({
  role: "user",
  content: String(digit).repeat(count),
});
const LOG = "A line of the log.\n".repeat(1850);
const readLog = tool({ name: "read_log", execute: () => LOG });

test("a request's tokens are counted as it would use them, however many", async () => {
  for (const request of [HELLO, { ...HELLO, tools: [readLog], schema: { const: 1 } }]) {
    assert.equal(await model.countTokens(request), (await model.chat(request)).usage.promptTokens);
  }
  const count = (digits: number): Promise<number> =>
    model.countTokens({ messages: [saying(1, digits)] });
  assert.equal((await count(50_001)) - (await count(1)), 50_000);
  await assert.rejects(model.countTokens({ messages: [] }), { code: "invalid_request" });
  const signal = AbortSignal.abort(new Error("why"));
  await assert.rejects(model.countTokens({ ...HELLO, signal }), /why/);
});

test("progress through a long prompt starts from the cache, and ends before the reply", async () => {
  const watch = async (digits: number): Promise<number[]> => {
    const request = { messages: [saying(2, digits)], regex: "yes|no" };
    const [reads, total] = [[] as number[], await model.countTokens(request)];
    let hasReplied = false;
    for await (const event of model.stream(request)) {
      hasReplied ||= event.type !== "progress";
      if (event.type !== "progress") continue;
      assert.ok(!hasReplied && event.total === total && event.read > (reads.at(-1) ?? 0));
      reads.push(event.read);
    }
    assert.equal(reads.at(-1) ?? total, total);
    return reads;
  };
  assert.ok((await watch(400)).length > 2);
  assert.deepEqual(await watch(410), []);
  assert.ok(((await watch(900))[0] ?? 0) > 410);
});

test("the adapters give a long prompt's reply as chat does", async () => {
  const messages = [saying(3, 500)];
  const { choices } = await openAI(model).chat.completions.create({ messages, max_tokens: 4 });
  assert.equal(choices[0].message.content, (await model.chat({ messages, maxTokens: 4 })).text);
  const other = { messages: [saying(4, 500)], maxOutputTokens: 4 };
  const { text } = await generateText({ model: provider.tokenrail(model), ...other });
  assert.equal(text, (await model.chat({ messages: other.messages, maxTokens: 4 })).text);
});

test("a chat that drops old turns reads the rest again only now and then", async (t) => {
  const warn = t.mock.method(console, "warn", () => undefined);
  const messages: Tokenrail.Message[] = [{ role: "system", content: "Be brief." }];
  let [before, dropped, jumps] = [0, 0, 0];
  for (let turn = 0; turn < 40; turn++) {
    messages.push(saying(turn % 10, 30));
    const result = await model.chat({ messages, regex: "yes|no", onOverflow: "drop" });
    assert.ok(!result.dropped?.includes(0));
    if ((result.dropped?.length ?? 0) > dropped) jumps++;
    else assert.ok(result.usage.cachedTokens >= before, `turn ${turn}`);
    [before, dropped] = [result.usage.promptTokens, result.dropped?.length ?? 0];
    messages.push({ role: "assistant", content: result.text });
  }
  assert.ok(jumps >= 2 && jumps <= 4, `${jumps} jumps`);
  assert.match(String(warn.mock.calls.at(-1)?.arguments[0]), RegExp(`left out: ${dropped}\\b`));
  await assert.rejects(model.chat({ messages, maxTokens: 4 }), { code: "context_exceeded" });
});

test("an agent outlives a result of 35 kB, and says what the model did not see", async () => {
  const warnings: string[] = [];
  const request: Tokenrail.AgentRequest = {
    messages: HELLO.messages,
    tools: [readLog],
    toolChoice: "required",
    parallelToolCalls: false,
    maxTokens: 100,
    maxSteps: 2,
    onEvent: (event) => event.type === "warning" && warnings.push(event.message),
  };
  const { steps, messages, shortened = [], usage } = await model.agent(request);
  const [{ message, start, end } = assert.fail("nothing was shortened")] = shortened;
  assert.equal(messages[message]?.content, LOG);
  assert.ok(start > 0 && end < LOG.length && end - start > 30_000);
  assert.match(warnings.join(), /shortened: 1/);
  assert.equal(steps.length, 2);
  assert.ok(usage.cachedTokens >= (steps[0]?.reply.usage.promptTokens ?? Infinity));
  const strict = model.agent({ ...request, onOverflow: "error" });
  await assert.rejects(strict, { code: "context_exceeded" });
});
