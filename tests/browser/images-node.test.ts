/** Images in Node, in what is built on a model, and on their way to a server. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import * as sdk from "ai";
import type * as Tokenrail from "tokenrail";
import type * as Ai from "tokenrail/ai";
import type * as Openai from "tokenrail/openai";
import { z } from "zod";

import { DIST, launch, project, provided, serve } from "./harness.js";
import { asking, assertClose, isClose, messagesOf, pictureBytes, recordOf } from "./pictures.js";
import { teach, tokensOf, VISION, WIDE, WIDE_URL } from "./pictures.js";
import { startServer } from "./serving.js";

const installed = (name: string): Promise<unknown> =>
  import(pathToFileURL(join(project, DIST, name)).href);
process.env.TOKENRAIL_CACHE = join(project, "cache");
const { connect, load, tool } = (await installed("node/index.js")) as typeof Tokenrail;
const { openAI } = (await installed("node/openai.js")) as typeof Openai;
const provider = (await installed("ai.js")) as typeof Ai;

const FOLDER = join(VISION, "qwen35");
const model = await load(FOLDER);
after(() => model.dispose());

const [bytes, tall] = [pictureBytes("blots-wide.png"), pictureBytes("blots-tall.png")];
const dataUrl = `data:image/png;base64,${bytes.toString("base64")}`;
const { text: expected } = await model.chat(asking(bytes));

test("bytes, a Blob and a data URL give transformers' reply", async () => {
  const openAi = { type: "image_url", image_url: { url: dataUrl } };
  for (const image of [bytes, new Blob([bytes]), dataUrl, new URL(dataUrl), openAi])
    assertClose(await tokensOf(model, asking(image)), WIDE.reply);
  assert.ok(bytes.length > 0);
});

test("the types need none of a browser's", () => {
  const program = `import type { ImageSource } from "tokenrail";
    import "tokenrail/openai";
    export const bytes: ImageSource = Buffer.alloc(1);
    // @ts-expect-error
    export const number: ImageSource = 1;`;
  writeFileSync(join(project, "typed.ts"), program);
  const flags = "--noEmit --strict --module nodenext --lib es2023 --types node --typeRoots";
  const args = [...flags.split(" "), resolve("node_modules/@types"), "typed.ts"];
  const tsc = resolve("node_modules/typescript/bin/tsc");
  assert.equal(execFileSync("node", [tsc, ...args], { cwd: project, encoding: "utf8" }), "");
});

test("a GGUF's mmproj is found among its folder's", async () => {
  const recorded = recordOf("gemma3").cases[0] ?? assert.fail();
  const gguf = await load(join(VISION, "gemma3.gguf"));
  const request = {
    messages: messagesOf(recorded, pictureBytes),
    maxTokens: recorded.reply.length,
  };
  assertClose(await tokensOf(gguf, request).finally(() => gguf.dispose()), recorded.reply);
});

test("no URL is fetched and no path is read, and a bad file is named", async () => {
  let asked = 0;
  const origin = await serve(() => asked++ < 0);
  const path = join(VISION, "pictures/blots-wide.png");
  const place = "messages[0].content[0]";
  for (const image of [origin + WIDE_URL, path, pathToFileURL(path)]) {
    const message = /only data: URLs/;
    await assert.rejects(model.chat(asking(image)), { code: "invalid_request", message, place });
  }
  assert.equal(asked, 0);
  for (const image of [Buffer.from("no image"), new Uint8Array()])
    await assert.rejects(model.chat(asking(image)), { code: "invalid_request", place });
  await assert.rejects(model.chat(asking(tall.subarray(0, 500))), { code: "invalid_request" });
});

test("`choose` and `trace` see the image", async () => {
  const weigh = async (image: Buffer): Promise<number> =>
    (await model.choose({ messages: asking(image).messages, labels: ["a", "b"] })).probabilities.a;
  const [first, other, again] = [await weigh(bytes), await weigh(tall), await weigh(bytes)];
  assert.ok(Math.abs(first - again) < 1e-4 && Math.abs(first - other) > 1e-3);
  const { fault, unchecked, tokens } = await model.trace({ messages: asking(bytes).messages });
  assert.deepEqual([fault, unchecked], [undefined, undefined]);
  assert.ok(tokens >= (WIDE.tokens?.length ?? NaN));
});

test("a tool's image is shown to the model, but JSON that looks like one stays text", async () => {
  const run = (output: unknown): Promise<Tokenrail.AgentResult> =>
    model.agent({
      messages: [{ role: "user", content: "Look." }],
      tools: [tool({ name: "f", parameters: z.object({}), execute: () => output })],
      toolChoice: "required",
      parallelToolCalls: false,
      maxSteps: 1,
    });
  const next = async (output: unknown): ReturnType<typeof tokensOf> =>
    tokensOf(model, { messages: (await run(output)).messages, maxTokens: 3 });
  const first = await next(["Here:", new Blob([bytes], { type: "image/png" })]);
  const parts = (image: Buffer): unknown => [
    { type: "text", text: "Here:" },
    { type: "image", image },
  ];
  assertClose(await next(parts(bytes)), first);
  assert.ok(!isClose(await next(parts(tall)), first));
  const data = [{ type: "image", image: "./cat.png" }];
  assert.equal((await run(data)).messages.at(-1)?.content, JSON.stringify(data));
});

test("both adapters take images, in tools' results too", async () => {
  const { messages, maxTokens } = asking({ type: "image_url", image_url: { url: dataUrl } });
  const request = { messages, max_tokens: maxTokens, temperature: 0 };
  const { choices, usage } = await openAI(model).chat.completions.create(request);
  assert.deepEqual(
    [choices[0].message.content, usage.prompt_tokens],
    [expected, WIDE.tokens?.length],
  );

  const text = messages[0]?.content?.[1] as sdk.TextPart;
  const common = { model: provider.tokenrail(model), maxOutputTokens: maxTokens };
  const user = (part: sdk.ImagePart | sdk.FilePart): sdk.ModelMessage[] => [
    { role: "user", content: [part, text] },
  ];
  for (const image of [bytes, dataUrl]) {
    const reply = await sdk.generateText({ ...common, messages: user({ type: "image", image }) });
    assert.deepEqual([reply.text, reply.usage.inputTokens], [expected, WIDE.tokens?.length]);
  }
  const pdf = user({ type: "file", data: "AAAA", mediaType: "application/pdf" });
  await assert.rejects(sdk.generateText({ ...common, messages: pdf }), /application\/pdf/);

  const [call, data] = [{ toolCallId: "c", toolName: "f" }, bytes.toString("base64")];
  const value = [{ type: "image-data", data, mediaType: "image/png" } as const];
  const { usage: counted } = await sdk.generateText({
    ...common,
    messages: [
      { role: "user", content: "Look." },
      { role: "assistant", content: [{ type: "tool-call", ...call, input: {} }] },
      {
        role: "tool",
        content: [{ type: "tool-result", ...call, output: { type: "content", value } }],
      },
    ],
  });
  const called = { id: "c", type: "function", function: { name: "f", arguments: {} } } as const;
  const direct = await model.countTokens({
    messages: [
      { role: "user", content: "Look." },
      { role: "assistant", tool_calls: [called] },
      { role: "tool", tool_call_id: "c", content: [{ type: "image", image: bytes }] },
    ],
  });
  assert.equal(counted.inputTokens, direct);
});

test("`connect` sends images from Node and from a page, which reads strips as a server reads files", async (t) => {
  const origin = await serve();
  const server = await startServer(provided("BINARY"), [FOLDER, "--allow-origin", origin]);
  t.after(() => server.child.kill());
  const remote = await connect(server.url);
  for (const image of [bytes, dataUrl])
    assertClose(await tokensOf(remote, asking(image)), WIDE.reply);
  assert.equal(await remote.countTokens(asking(bytes)), WIDE.tokens?.length);
  await assert.rejects(remote.chat(asking(origin + WIDE_URL)), { code: "invalid_request" });

  const page = await teach(await (await launch("none"))(origin));
  const { small, large } = await page.evaluate(
    async ({ server, url }) => {
      const { connect, load } = await import("tokenrail");
      const [remote, local] = [await connect(server), await load("/vision/qwen35")];
      const bitmap = await createImageBitmap(await (await fetch(url)).blob());
      const canvas = new OffscreenCanvas(1700, 1500);
      canvas.getContext("2d")?.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
      return {
        small: [await look(remote, url), await look(remote, bitmap)],
        large: [await look(local, canvas), await look(remote, canvas)] as const,
      };
    },
    { server: server.url, url: WIDE_URL },
  );
  for (const tokens of small) assertClose(tokens, WIDE.reply);
  assertClose(...large);
});
