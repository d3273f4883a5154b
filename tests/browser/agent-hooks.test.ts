/** What an app needs round the model: MCP's tools, an agent's hooks, typed calls, errors' numbers. */

import assert from "node:assert/strict";
import { basename } from "node:path";
import { after, test } from "node:test";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { InMemoryTransport } from "@modelcontextprotocol/sdk/inMemory.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import type { ChatRequest, Model, TextProgress, TokenrailError, tool } from "tokenrail";
import { z } from "zod";

import { HELLO, launch, load, mounts } from "./harness.js";
import { WIDE_URL } from "./pictures.js";
import { RETRIEVAL } from "./retrieval.js";
import { calling, scripted } from "./scripted.js";

const folder = scripted(
  [
    ["tide at Brest", [calling("get_tide", { port: "Brest" })]],
    ["tide at Oz", [calling("get_tide", { port: "Oz" })]],
    ["5.8", ["It is high."]],
    ["Error", ["I could not look."]],
  ],
  2048,
);
mounts["/retrieval"] = RETRIEVAL;
const page = await (await launch("none"))();
const model = await load(page, `/${basename(folder)}/`, { backend: "cpu" });

const server = new McpServer({ name: "tides", version: "1" });
const described = {
  title: "Tides",
  description: "The tide at a port.",
  inputSchema: { port: z.string() },
  outputSchema: { metres: z.number() },
  annotations: { readOnlyHint: true },
};
server.registerTool("get_tide", described, ({ port }) => {
  if (port !== "Brest") throw new Error("no such port");
  const tide = { metres: 5.8 };
  return { content: [{ type: "text", text: JSON.stringify(tide) }], structuredContent: tide };
});
const client = new Client({ name: "test", version: "1" });
const [near, far] = InMemoryTransport.createLinkedPair();
await Promise.all([server.connect(far), client.connect(near)]);
after(() => client.close());
const { tools } = await client.listTools();

declare const callTool: Client["callTool"];
await page.exposeFunction("callTool", client.callTool.bind(client));

test("an MCP client's tools go in as they are, and a result is shown once", async () => {
  const [found, failed] = await model.evaluate(async (model, json) => {
    const listed = JSON.parse(json) as typeof tools;
    const ask = async (content: string): Promise<unknown[]> => {
      const { text, messages, steps } = await model.agent({
        messages: [{ role: "user", content }],
        tools: listed,
        callTool: (call) => callTool(call),
      });
      return [messages[2]?.content, steps[0]?.toolResults[0]?.error, text];
    };
    return [await ask("The tide at Brest?"), await ask("The tide at Oz?")];
  }, JSON.stringify(tools));
  assert.deepEqual(found, ['{"metres":5.8}', undefined, "It is high."]);
  assert.deepEqual(failed, ["Error: no such port", "no such port", "I could not look."]);
});

test("an image that can't be read is named, and `callTool`'s results may have extras", async () => {
  const shown = await model.evaluate(async (model) => {
    const data = document.createElement("canvas").toDataURL().split(",")[1];
    const text = { type: "text", text: "5.8" };
    const image = { type: "image", mimeType: "image/png", data };
    const svg = { type: "image", mimeType: "image/svg+xml", data: btoa("<svg/>") };
    const inputSchema = { type: "object", properties: { port: { type: "string" } } };
    const shown = [];
    for (const [result, isOwn] of [
      [{ content: [text, image, svg] }],
      [{ content: [text, image], isError: true }],
      [{ content: [text, { type: "video", data }], isError: true, took: 1 }],
      [{ content: [text], took: 1 }, true],
      [{ content: [] }, true],
    ] as const) {
      const { messages } = await model.agent({
        messages: [{ role: "user", content: "The tide at Brest?" }],
        tools: [{ name: "get_tide", inputSchema, ...(isOwn && { execute: () => result }) }],
        callTool: () => result,
        maxSteps: 2,
      });
      shown.push(messages[2]?.content);
    }
    return shown;
  });
  const png = '{"type":"image","mimeType":"image/png"}';
  assert.deepEqual(shown, [
    `5.8\n${png}\n{"type":"image","mimeType":"image/svg+xml"}`,
    `Error: 5.8\n${png}`,
    'Error: 5.8\n{"type":"video"}',
    '{"content":[{"type":"text","text":"5.8"}],"took":1}',
    '{"content":[]}',
  ]);
});

test("a model that can see is shown a result's image, but no SVG", async () => {
  const seeing = await load(page, "/vision/qwen35", { backend: "cpu" });
  const types = await seeing.evaluate(async (model, url) => {
    const bytes = new Uint8Array(await (await fetch(url)).arrayBuffer());
    const svg = '<svg xmlns="http://www.w3.org/2000/svg" width="64" height="64"/>';
    const content = [
      { type: "image", mimeType: "image/png", data: btoa(String.fromCharCode(...bytes)) },
      { type: "image", mimeType: "image/svg+xml", data: btoa(svg) },
    ];
    const { messages } = await model.agent({
      messages: [{ role: "user", content: "Look." }],
      tools: [{ name: "f", inputSchema: { type: "object", additionalProperties: false } }],
      callTool: () => ({ content }),
      toolChoice: "required",
      parallelToolCalls: false,
      maxSteps: 1,
    });
    await model.chat({ messages, maxTokens: 1 });
    return (messages[2]?.content as readonly { type: string }[]).map(({ type }) => type);
  }, WIDE_URL);
  assert.deepEqual(types, ["image", "text"]);
});

test("hooks change a step's tools, decline a call, and heed an abort", async () => {
  const outcome = await model.evaluate(async (model) => {
    let runs = 0;
    const inputSchema = { type: "object", properties: { port: { type: "string" } } };
    const tide = { name: "get_tide", inputSchema, execute: () => (runs++, "5.8") };
    const request = { messages: [{ role: "user", content: "The tide at Brest?" }] } as const;
    const asked: unknown[] = [];
    const allowed = await model.agent({
      ...request,
      beforeStep: ({ steps }) => Promise.resolve(steps.length ? undefined : { tools: [tide] }),
      beforeCall: ({ name, arguments: input }) => asked.push([name, input, runs]) > 0,
    });
    const withTool = { ...request, tools: [tide] };
    const declined = await model.agent({ ...withTool, beforeCall: () => Promise.resolve(false) });
    const broken = model.agent({ ...withTool, beforeCall: () => Promise.reject(new Error("bug")) });
    const stops = [await broken.catch(String)];
    for (const hook of ["beforeStep", "beforeCall"]) {
      const stop = new AbortController();
      const never = (): Promise<never> => new Promise(() => stop.abort());
      const stopped = await model.agent({ ...withTool, [hook]: never, signal: stop.signal });
      stops.push(stopped.stopReason);
    }
    const [first, second] = allowed.steps.map(({ reply }) => reply.usage.promptTokens);
    const bare = await model.countTokens({ messages: allowed.messages.slice(0, -1) });
    const hasTools = [first !== (await model.countTokens(request)), second !== bare];
    return { asked, runs, hasTools, stops, texts: [allowed.text, declined.messages[2]?.content] };
  });
  assert.deepEqual(outcome, {
    asked: [["get_tide", { port: "Brest" }, 0]],
    runs: 1,
    hasTools: [true, false],
    stops: ["Error: bug", "abort", "abort"],
    texts: ["It is high.", "Error: the user declined this call"],
  });
});

/** It is only compiled. */
export async function typedCalls(model: Model, define: typeof tool): Promise<number[]> {
  const tide = define({ name: "tide", parameters: z.object({ port: z.string() }) });
  const moon = define({ name: "moon", parameters: z.object({ day: z.int() }) });
  const { toolCalls } = await model.agent({
    ...HELLO,
    tools: [tide, moon],
    beforeCall: (call) => call.name === "moon" || call.arguments.port.startsWith("B"),
  });
  // @ts-expect-error There is no such tool.
  if (toolCalls[0]?.name === "sun") return [];
  return toolCalls.map((call) =>
    call.name === "tide" ? call.arguments.port.length : call.arguments.day,
  );
}

test("errors have their numbers, and a schema's text has its place", async () => {
  const tiny = await load(page, "/tiny", { backend: "cpu", context: 64 });
  const requests: ChatRequest[] = [
    { prompt: "1".repeat(70) },
    { prompt: "1", regex: "1{9}", maxTokens: 3 },
    { prompt: "1", schema: '{\n  "title": "é", "type": string\n}' },
    { prompt: "1", schema: '{ "uniqueItems": False }' },
    { prompt: "1", schema: '{\n  "type": "null",\n}' },
    { prompt: "1", gbnf: 'root ::= "a"\nb ::= )' },
  ];
  const [errors, promptTokens, value] = await tiny.evaluate(async (model, json) => {
    const requests = JSON.parse(json) as ChatRequest[];
    const errors = [];
    for (const request of requests) {
      const error: unknown = await model.chat(request).catch((thrown: unknown) => thrown);
      const { code, tokens, limit, line, column } = error as TokenrailError;
      errors.push([code, tokens ?? line, limit ?? column]);
    }
    const { text } = await model.chat({ prompt: "1", schema: '{ "const": 7 }' });
    return [errors, await model.countTokens(requests[0] ?? { prompt: "" }), text];
  }, JSON.stringify(requests));
  assert.deepEqual(errors, [
    ["context_exceeded", promptTokens, 64],
    ["limit_too_low", 9, 3],
    ["constraint_invalid", 2, 25],
    ["constraint_invalid", 1, 18],
    ["constraint_invalid", 3, 1],
    ["constraint_invalid", 2, 7],
  ]);
  assert.equal(value, "7");
});

test("`embed` tells its progress, and a query goes ahead of a batch", async () => {
  const encoder = await load(page, "/retrieval/mpnet", { backend: "cpu" });
  const { seen, doneAtQuery, isSame } = await encoder.evaluate(async (model) => {
    const texts = Array.from({ length: 600 }, (_, index) => `the boat leaves at ${index}`);
    const seen: TextProgress[] = [];
    const batch = model.embed(texts, { onProgress: (progress) => seen.push(progress) });
    const stop = new AbortController();
    const stopped = model.embed(texts, { signal: stop.signal, onProgress: () => stop.abort() });
    const [query] = await Promise.all([model.embed(texts[599] ?? ""), stopped.catch(String)]);
    const doneAtQuery = seen.at(-1)?.done ?? 0;
    const last = (await batch)[599];
    const isSame = query.every((value, at) => Math.abs(value - (last?.[at] ?? NaN)) < 1e-3);
    return { seen, doneAtQuery, isSame };
  });
  assert.ok(doneAtQuery < 600 && isSame, String(doneAtQuery));
  assert.ok(seen.length > 2 && seen.every(({ done }, at) => done > (seen[at - 1]?.done ?? 0)));
  assert.deepEqual([seen.at(-1)?.done, seen.at(-1)?.total], [600, 600]);
});
