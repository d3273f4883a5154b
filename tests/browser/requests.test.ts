/** Generating with a loaded model: streams, queues, aborts, and each way to fail. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { Ajv } from "ajv";
import type { ChatRequest, Model, StreamEvent } from "tokenrail";

import {
  assertFailure,
  chat,
  type Failure,
  failureOf,
  HELLO,
  launch,
  load,
  NEVER_END,
  TINY,
  tokenrail,
} from "./harness.js";

const open = await launch("software");
const page = await open();
const cpu = await load(page, "/tiny", { backend: "cpu" });
// SwiftShader is slow enough that a long reply is sure to be running when a test interrupts it.
const gpu = await load(page, "/tiny", { backend: "webgpu" });
const gpuWorker = page.workers().at(-1);
assert.ok(gpuWorker);
const LONG = { ...HELLO, ...NEVER_END, maxTokens: 1900 };

async function collect(model: Model, request: string): Promise<string> {
  const events: StreamEvent[] = [];
  for await (const event of model.stream(JSON.parse(request) as ChatRequest)) events.push(event);
  return JSON.stringify(events);
}

async function stream(request: ChatRequest): Promise<StreamEvent[]> {
  return JSON.parse(await cpu.evaluate(collect, JSON.stringify(request))) as StreamEvent[];
}

test("each back end's greedy reply is transformers'", async () => {
  const { cases } = JSON.parse(readFileSync(`${TINY}.logits.json`, "utf8")) as {
    cases: (Pick<typeof HELLO, "messages"> & { greedy: number[]; greedyText: string })[];
  };
  for (const model of [cpu, gpu]) {
    for (const { messages, greedy, greedyText } of cases) {
      assert.equal((await chat(model, { messages, maxTokens: greedy.length })).text, greedyText);
    }
  }
});

test("a seed repeats hot sampling, natively too, and no seed varies it", async () => {
  const text = async (seed?: number): Promise<string> =>
    (await chat(cpu, { ...HELLO, maxTokens: 24, temperature: 5, seed })).text;
  const seeded = await text(7);
  assert.equal(await text(7), seeded);
  assert.notEqual(await text(8), seeded);
  assert.ok(new Set([await text(), await text(), await text()]).size > 1);
  const args = "Hello --backend cpu --json --max-tokens 24 --temperature 5 --seed 7".split(" ");
  assert.equal((JSON.parse(tokenrail(["run", TINY, ...args])) as { text: string }).text, seeded);
});

test("labels, confidence and quotes are the binary's, on each back end", async () => {
  const args = ["run", TINY, "Hello", ..."--backend cpu --json --label no --label not".split(" ")];
  const native = JSON.parse(tokenrail(args)) as { probabilities: { no: number } };
  const schema = { type: "object", properties: { a: { "x-quote": true, type: "string" } } };
  const quoting = { messages: HELLO.messages, confidence: true, showSchema: false, maxTokens: 40 };
  for (const model of [cpu, gpu]) {
    const { label, probabilities } = await model.evaluate(
      (model, messages) => model.choose({ messages, labels: ["no", "not"] }),
      HELLO.messages,
    );
    assert.ok(Math.abs(probabilities.no - native.probabilities.no) < 0.01);
    assert.ok(Math.abs(probabilities.no + probabilities.not - 1) < 1e-5);
    assert.ok(probabilities[label] >= 0.5);
    const result = await chat(model, { ...quoting, schema: { ...schema, required: ["a"] } });
    assert.deepEqual(result.quotes, [{ pointer: "/a", message: 0, start: 0, end: 5 }]);
    assert.deepEqual(Object.keys(result.confidence ?? {}), ["/a"]);
  }
  const stopped = await cpu.evaluate((model) =>
    model.choose({ prompt: "a", labels: ["b"], signal: AbortSignal.abort("why") }).catch(String),
  );
  assert.equal(stopped, "why");
});

test("streamed text adds up to the result", async () => {
  const events = await stream({ ...LONG, maxTokens: 30 });
  const last = events.pop();
  assert.equal(last?.type, "result");
  assert.ok(events.length > 5);
  assert.equal(
    events.map((event) => event.type === "text" && event.text).join(""),
    last.result.text,
  );
  assert.deepEqual([last.result.finishReason, last.result.usage.completionTokens], ["length", 30]);
});

const schema = {
  type: "object",
  properties: { colour: { enum: ["red", "grün", "青"] }, on: { type: "boolean" } },
  required: ["colour", "on"],
  additionalProperties: false,
};
const validate = new Ajv().compile(schema);

test("a random model's value and streamed calls obey their schema", async () => {
  const hot = { ...HELLO, maxTokens: 400, temperature: 2, seed: 1 };
  assert.ok(validate((await chat(cpu, { ...hot, schema })).value));

  const tools = [{ type: "function", function: { name: "lamp", parameters: schema } }] as const;
  const events = await stream({ ...hot, tools, toolChoice: "required", parallelToolCalls: false });
  const last = events.at(-1);
  assert.equal(last?.type, "result");
  const deltas = events.filter((event) => event.type === "toolCall");
  const streamed: unknown = JSON.parse(deltas.map((delta) => delta.arguments).join(""));
  assert.ok(validate(streamed));
  assert.deepEqual(last.result.toolCalls, [
    { id: deltas[0]?.id, name: "lamp", arguments: streamed },
  ]);
});

test("an endless string is closed at the token limit, cut off or refused, as asked", async () => {
  const note = { type: "object", properties: { note: { type: "string" } }, required: ["note"] };
  const { model } = JSON.parse(readFileSync(`${TINY}/tokenizer.json`, "utf8")) as {
    model: { vocab: { x: number } };
  };
  const request = { ...HELLO, schema: note, maxTokens: 60, logitBias: { [model.vocab.x]: 100 } };

  const closed = await chat(cpu, request);
  assert.ok(new Ajv().validate(note, closed.value));
  assert.deepEqual([closed.finishReason, closed.forced], ["length", ["/note"]]);
  assert.equal(
    (await chat(cpu, { ...request, maxTokens: 1500, loopLimit: 30 })).finishReason,
    "loop",
  );
  assert.equal((await chat(cpu, { ...request, onLimit: "truncate" })).value, undefined);
  const fails = (fields: object): Promise<Failure> =>
    failureOf(cpu, (model, request) => model.chat(request), { ...request, ...fields });
  assert.equal((await fails({ onLimit: "error" })).code, "limit_reached");
  assert.equal((await fails({ maxTokens: 2 })).code, "limit_too_low");
});

test("overlapping requests give what each gives alone, in order", async () => {
  const requests = [40, 2, 9].map((maxTokens) => ({
    ...NEVER_END,
    prompt: `${maxTokens} cats`,
    maxTokens,
  }));
  const alone: string[] = [];
  for (const request of requests) alone.push((await chat(cpu, request)).text);
  const together = await cpu.evaluate(async (model, requests) => {
    const texts: string[] = [];
    await Promise.all(
      requests.map(async (request) => texts.push((await model.chat(request)).text)),
    );
    return texts;
  }, requests);
  assert.deepEqual(together, alone);
});

test("a signal ends a running, a queued and an unstarted request", async () => {
  const outcome = await gpu.evaluate(async (model, request) => {
    const [running, queued] = [new AbortController(), new AbortController()];
    const endings: [string, number][] = [];
    let streamed = "";
    for await (const event of model.stream({ ...request, signal: running.signal })) {
      if (event.type === "text") streamed += event.text;
      if (event.type === "result") {
        endings.push([event.result.finishReason, event.result.usage.completionTokens]);
        if (event.result.text.startsWith(streamed)) return endings;
      }
      if (running.signal.aborted) continue;
      const waiting = model.chat({ ...request, signal: queued.signal });
      queued.abort();
      for (const result of [
        await waiting,
        await model.chat({ ...request, signal: queued.signal }),
      ]) {
        endings.push([result.finishReason, result.usage.completionTokens]);
      }
      running.abort();
    }
    throw new Error("the result lacks the text that was streamed");
  }, LONG);
  const [queued, unstarted, [reason, tokens] = []] = outcome;
  assert.deepEqual([queued, unstarted, reason], [["abort", 0], ["abort", 0], "abort"]);
  assert.ok(tokens && tokens < 200, `it ran for ${tokens} tokens`);
});

test("leaving a stream's loop ends the work", async () => {
  const submits = await gpuWorker.evaluateHandle(() => {
    const counter = { count: 0 };
    GPUQueue.prototype.submit = new Proxy(Reflect.get(GPUQueue.prototype, "submit"), {
      apply(...call): unknown {
        counter.count++;
        return Reflect.apply(...call);
      },
    });
    return counter;
  });
  await gpu.evaluate(async (model, request) => {
    for await (const event of model.stream(request)) if (event.type === "text") break;
    await model.chat({ ...request, maxTokens: 1 });
  }, LONG);
  const count = await submits.evaluate((counter) => counter.count);
  assert.ok(count > 0 && count < 200, `${count} steps ran`);
});

test("a bad request is refused by name, and the model goes on", async () => {
  const before = await chat(cpu, HELLO);
  const refused = [
    [{ schema: { type: "strnig" } }, "constraint_invalid", /#\/type/],
    [{ schema: { $ref: "#/$defs/absent" } }, "constraint_invalid", /absent/],
    [{ regex: "(a" }, "constraint_invalid", /never closed/],
    [{ messages: [{ role: "user", content: "~ ".repeat(3000) }] }, "context_exceeded", /2048/],
    [{ shema: {} }, "invalid_request", /shema/],
    [{ messages: "Hello" }, "invalid_request", /messages/],
    [{ temperature: NaN }, "invalid_request", /`temperature` is NaN/],
    [{ schema: { type: "string", pattern: /a/ } }, "invalid_request", /`pattern` is a RegExp/],
    [{ signal: {} }, "invalid_request", /AbortSignal/],
  ] as const;
  for (const [fields, code, message] of refused) {
    const request = { ...HELLO, ...fields } as ChatRequest;
    assertFailure(
      await failureOf(cpu, (model, request) => model.chat(request), request),
      code,
      message,
    );
  }
  const asFunction = await failureOf(cpu, (model) => model.chat({ prompt: "a", schema: String }));
  assertFailure(asFunction, "invalid_request", /`schema` is a function/);
  const circular = await failureOf(cpu, (model) => {
    const schema: Record<string, unknown> = {};
    schema.items = schema;
    return model.chat({ prompt: "a", schema });
  });
  assertFailure(circular, "invalid_request", /circular/);
  assert.equal((await chat(cpu, HELLO)).text, before.text);
});

test("half a surrogate pair is taken as a replacement character", async () => {
  const reply = async (prompt: string): Promise<string> =>
    (await chat(cpu, { prompt, maxTokens: 8 })).text;
  assert.equal(await reply("cut \ud83d"), await reply("cut \ufffd"));
});

test("dispose ends the worker, and rejects running, queued and later requests", async () => {
  const page = await open();
  const model = await load(page, "/tiny", { backend: "cpu" });
  const closed = new Promise((resolve) => page.workers()[0]?.once("close", resolve));
  const codes = await model.evaluate(async (model, request) => {
    const code = (): Promise<unknown> =>
      model.chat(request).catch((e: unknown) => (e as { code: string }).code);
    const open = [code(), code()];
    await model.dispose();
    await model.dispose();
    return Promise.all([...open, code()]);
  }, LONG);
  assert.deepEqual(codes, ["disposed", "disposed", "disposed"]);
  await closed;
});

// Last, since it ends the model that the others share.
test("a wasm trap rejects the request and those after it", async () => {
  await gpuWorker.evaluate(async () => {
    // (module (func (export "f") unreachable))
    const binary = atob("AGFzbQEAAAABBAFgAAADAgEABwUBAWYAAAoFAQMAAAs=");
    const { instance } = await WebAssembly.instantiate(
      Uint8Array.from(binary, (c) => c.charCodeAt(0)),
    );
    Reflect.set(GPUQueue.prototype, "submit", instance.exports.f);
  });
  for (let attempt = 0; attempt < 2; attempt++) {
    const failure = await failureOf(gpu, (model) => model.chat({ prompt: "a" }));
    assertFailure(failure, "worker_failed", /loaded again.*unreachable/);
  }
});
