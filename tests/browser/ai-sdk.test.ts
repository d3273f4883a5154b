/** Versions 6 and 7 of the AI SDK, each in a project that has nothing else of the SDK's. */

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import * as sdk6 from "ai";
import * as sdk7 from "ai-7";
import type * as Tokenrail from "tokenrail";
import type * as Ai from "tokenrail/ai";
import type * as AiChat from "tokenrail/ai-chat";
import type * as Dialect from "tokenrail/openai";
import { z } from "zod";

import { DIST, project } from "./harness.js";
import { makeProject, typeCheck } from "./projects.js";
import { RETRIEVAL } from "./retrieval.js";
import { scripted, TIDES } from "./scripted.js";

const installed = (folder: string, name: string): Promise<unknown> =>
  import(pathToFileURL(join(folder, DIST, name)).href);
const { load } = (await installed(project, "node/index.js")) as typeof Tokenrail;
const { openAI } = (await installed(project, "node/openai.js")) as typeof Dialect;
const provider = (await installed(project, "ai.js")) as typeof Ai;

const models = await Promise.all([
  load(scripted(TIDES, 2048)),
  load(join(RETRIEVAL, "qwen3_embedding")),
  load(join(RETRIEVAL, "bert_reranker")),
  load("tests/fixtures/vision/qwen35"),
]);
after(() => Promise.all(models.map((model) => model.dispose())));
const [tides, embedder, reranker, seeing] = models;

const TEXTS = ["a cod", "the fleet", "a ferry at noon"];
const vectors = (await embedder.embed(TEXTS, { prompt: "query" })).map((it) => Array.from(it));
const ranking = await reranker.rerank("a boat", TEXTS, { top: 2 });
const PICTURE = readFileSync("tests/fixtures/vision/pictures/blots-wide.png");

// Both are called alike here. Their types are checked below, each in its own project.
for (const [version, sdk] of [[6, sdk6] as const, [7, sdk7 as unknown as typeof sdk6] as const]) {
  const folder = makeProject(`sdk-${version}`, { ai: version === 6 ? "ai" : "ai-7", zod: "zod" });
  const inputSchema = z.object({ port: z.string() });
  const tools = { get_tide: sdk.tool({ inputSchema, execute: () => "5.8 metres" }) };

  test(`version ${version}: a chat's transport thinks, calls, answers, and tells its errors`, async () => {
    const { chatTransport } = (await installed(folder, "ai-chat.js")) as typeof AiChat;
    const transport = chatTransport(Promise.resolve(tides), { tools });
    const send = async (text: string): Promise<string[]> => {
      const stream = await transport.sendMessages({
        messages: [{ id: "1", role: "user", parts: [{ type: "text", text }] }],
        ...{ trigger: "submit-message", chatId: "1", messageId: undefined, abortSignal: undefined },
      });
      let parts: sdk6.UIMessage["parts"] = [];
      for await (const message of sdk.readUIMessageStream({ stream, terminateOnError: true }))
        parts = message.parts;
      return parts.map((it) => ("text" in it ? `${it.type}: ${it.text.trim()}` : it.type));
    };
    assert.deepEqual(await send("The tide at Brest?"), [
      ...["step-start", "reasoning: A tool knows.", "text: Let me look.", "tool-get_tide"],
      ...["step-start", "text: The tide is high."],
    ]);
    await assert.rejects(send("1".repeat(3000)), /context/);
  });

  test(`version ${version}: embeddings, rankings and images are the model's own`, async () => {
    const { embeddings, usage } = await sdk.embedMany({
      model: provider.embeddingModel(embedder),
      values: TEXTS,
      providerOptions: { tokenrail: { prompt: "query" } },
    });
    assert.deepEqual(embeddings, vectors);
    assert.ok(usage.tokens > TEXTS.length);
    const model = provider.rerankingModel(reranker);
    const ranked = await sdk.rerank({ model, query: "a boat", documents: TEXTS, topN: 2 });
    assert.deepEqual(
      ranked.ranking,
      ranking.map(({ index, ...rest }) => ({ originalIndex: index, ...rest })),
    );

    const own = await seeing.chat({
      messages: [{ role: "user", content: [{ type: "image", image: PICTURE }] }],
      maxTokens: 4,
    });
    const mediaType = version === 6 ? "image/png" : "image";
    const { text, usage: counts } = await sdk.generateText({
      model: provider.tokenrail(seeing),
      messages: [{ role: "user", content: [{ type: "file", data: PICTURE, mediaType }] }],
      maxOutputTokens: 4,
    });
    assert.deepEqual([text, counts.inputTokens], [own.text, own.usage.promptTokens]);
  });

  test(`version ${version}: the types fit the SDK's, and none is any`, async () => {
    const program = `import { embed, generateText, rerank, tool, wrapLanguageModel } from "ai";
      import { load } from "tokenrail";
      import { embeddingModel, rerankingModel, tokenrail } from "tokenrail/ai";
      import { chatTransport } from "tokenrail/ai-chat";
      import { z } from "zod";
      const model = load("");
      await generateText({ model: wrapLanguageModel({ model: tokenrail(model), middleware: [] }), prompt: "" });
      await embed({ model: embeddingModel(model), value: "" });
      await rerank({ model: rerankingModel(model), query: "", documents: [{ a: 1 }] });
      const tools = { add: tool({ inputSchema: z.object({ a: z.number() }), execute: ({ a }) => a }) };
      chatTransport(model, { tools, toolChoice: { type: "tool", toolName: "add" } });
      // @ts-expect-error
      chatTransport(model, { tools, toolChoice: { type: "tool", toolName: "other" } });
      // @ts-expect-error
      chatTransport(model) satisfies number;
      // @ts-expect-error
      await generateText({ model: embeddingModel(model), prompt: "" });
      // @ts-expect-error
      await embed({ model: tokenrail(model), value: "" });`;
    writeFileSync(join(folder, "use.mts"), program);
    await typeCheck(
      folder,
      "--strict",
      "--noEmit",
      "--skipLibCheck",
      "--module",
      "nodenext",
      "use.mts",
    );
  });
}

test("version 7's own settings are honoured: reasoning and dimensions", async () => {
  const thought = async (reasoning: "none" | "low"): Promise<unknown> => {
    const model = provider.tokenrail(tides);
    const prompt = "The tide at Brest?";
    const reply = await sdk7.generateText({ model, prompt, reasoning, maxOutputTokens: 40 });
    return reply.finalStep.reasoningText;
  };
  assert.deepEqual([await thought("none"), await thought("low")], [undefined, "A tool knows."]);
  const model = provider.embeddingModel(embedder);
  assert.equal((await sdk7.embed({ model, value: "a cod", dimensions: 8 })).embedding.length, 8);
});

test("OpenAI's shape has embeddings and rankings, and refuses a field that it lacks", async () => {
  const { embeddings } = openAI(embedder);
  const { data, usage } = await embeddings.create({ input: TEXTS, prompt_name: "query" });
  assert.deepEqual(
    data.map(({ embedding }) => embedding.map(Math.fround)),
    vectors,
  );
  assert.ok(Number(usage?.prompt_tokens) > TEXTS.length);
  const { results } = await openAI(reranker).rerank({
    query: "a boat",
    documents: TEXTS,
    top_n: 2,
  });
  assert.deepEqual(
    results.map(({ index, relevance_score }) => [index, Math.fround(relevance_score)]),
    ranking.map(({ index, score }) => [index, Math.fround(score)]),
  );
  const misspelt = { input: "a cod", dimension: 8 };
  await assert.rejects(embeddings.create(misspelt), {
    code: "invalid_request",
    place: "dimension",
  });
});
