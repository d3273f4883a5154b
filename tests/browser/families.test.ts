/** A tiny model of each family, and a real encoder, against transformers on both back ends. */

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import type * as Tokenrail from "tokenrail";

import { assertFailure, DIST, failureOf, launch, load, mounts } from "./harness.js";
import { project, provided, SLOW } from "./harness.js";

const FAMILIES = resolve("tests/fixtures/families");
mounts["/families"] = FAMILIES;
mounts["/encoder"] = provided("ENCODER");
const page = await (await launch("software"))();

type Note = Extract<Tokenrail.StreamEvent, { type: "token" }>;

const BACKENDS = ["cpu", "webgpu"] as const;
/** Between them they have most ops of a decoder, and a software adapter is slow to compile each. */
const ON_WEBGPU = ["qwen35_moe", "gemma4", "mistral4", "lfm2_moe", "granite4_hybrid", "gpt_oss"];

interface Recorded {
  prompt?: string;
  reply?: [number, number][];
  ggufRuns?: unknown;
}

function dot(a: number[], b: number[]): number {
  assert.equal(a.length, b.length);
  return a.reduce((sum, x, i) => sum + x * (b[i] ?? NaN), 0);
}

for (const file of readdirSync(FAMILIES).filter((name) => name.endsWith(".json"))) {
  const name = file.replace(".json", "");
  const record = JSON.parse(readFileSync(join(FAMILIES, file), "utf8")) as Recorded;
  const { prompt, reply, ggufRuns } = record;
  if (!prompt || !reply) continue;
  // The reply is that of the folder, from which a few GGUFs differ.
  const sources = { cpu: ggufRuns ? name : `${name}.gguf`, webgpu: name };
  for (const backend of ON_WEBGPU.includes(name) ? BACKENDS : ([BACKENDS[0]] as const)) {
    const options = backend === "cpu" || name === ON_WEBGPU[0] ? {} : SLOW;
    test(
      `${name} gives transformers' tokens and log-probabilities on ${backend}`,
      options,
      async () => {
        const model = await load(page, `/families/${sources[backend]}`, { backend });
        const notes: Note[] = await model.evaluate(
          async (model, request) => {
            const notes = [];
            for await (const event of model.stream({ ...request, topTokens: 1, loopLimit: 0 })) {
              if (event.type === "token") notes.push(event);
            }
            await model.dispose();
            return notes;
          },
          { prompt, maxTokens: reply.length },
        );
        assert.equal(notes.length, reply.length);
        for (const [index, [id, logprob]] of reply.entries()) {
          assert.equal(notes[index]?.id, id, backend);
          assert.ok(Math.abs((notes[index].logprob ?? NaN) - logprob) < 5e-3, backend);
        }
      },
    );
  }
}

test("all-MiniLM-L6-v2 gives the embeddings of sentence-transformers", async () => {
  const record = readFileSync("tests/fixtures/all-minilm-l6-v2.embeddings.json", "utf8");
  const all = (JSON.parse(record) as { cases: { text: string; embedding: number[] }[] }).cases;
  // A software adapter would take a minute over the long ones.
  for (const [backend, cases] of [
    ["cpu", all],
    ["webgpu", all.slice(0, 4)],
  ] as const) {
    const model = await load(page, "/encoder", { backend });
    const vectors = await model.evaluate(
      async (model, texts) => (await model.embed(texts, { truncate: true })).map((v) => [...v]),
      cases.map(({ text }) => text),
    );
    for (const [index, { embedding }] of cases.entries()) {
      const cosine = dot(vectors[index] ?? [], embedding) / Math.sqrt(dot(embedding, embedding));
      assert.ok(Math.abs(cosine - 1) < 0.001, `${backend}, text ${index}: ${cosine}`);
    }
  }
});

test("`embed` takes one text or many, can be stopped, and names what it refuses", async () => {
  const model = await load(page, "/families/bert", { backend: "cpu" });
  const { one, many, none, stopped } = await model.evaluate(async (model) => {
    const signal = AbortSignal.timeout(20);
    const endless = model.embed(Array<string>(20_000).fill("the cod fleet"), { signal });
    return {
      stopped: await endless.catch((error: unknown) => (error as Error).name),
      one: [...(await model.embed("fleet"))],
      many: (await model.embed(["cod", "fleet"])).map((vector) => [...vector]),
      none: await model.embed([]),
    };
  });
  assert.deepEqual([many.length, many[1], none, stopped], [2, one, [], "TimeoutError"]);
  const long = await failureOf(model, (model) => model.embed(["a", "cod ".repeat(400)]));
  assertFailure(long, "context_exceeded", /input\[1\].*`truncate`/);
  const number = await failureOf(model, (model) => model.embed([7] as never));
  assertFailure(number, "invalid_request", /array of strings/);
  const chat = await failureOf(model, (model) => model.chat({ prompt: "a" }));
  assertFailure(chat, "invalid_request", /is an encoder/);
});

test("an encoder's subfolder is found among `File`s, in the cache and on the disk", async () => {
  await page.locator("input").evaluate((input) => input.setAttribute("webkitdirectory", ""));
  await page.locator("input").setInputFiles(join(FAMILIES, "bert"));
  const [fetched, ...others] = await page.evaluate(async () => {
    const { listCache, load } = await import("tokenrail");
    const embed = async (source: Tokenrail.ModelSource): Promise<number[]> => {
      const model = await load(source, { backend: "cpu" });
      return [...(await model.embed("the cod fleet").finally(() => model.dispose()))];
    };
    const fetched = await embed("/families/bert");
    const entry = (await listCache()).find(({ source }) => source.endsWith("/bert/"));
    const picked = await embed(document.querySelector("input")?.files ?? []);
    return [fetched, picked, await embed((await entry?.files()) ?? [])] as const;
  });
  assert.deepEqual(others, [fetched, fetched]);

  const entry = pathToFileURL(join(project, DIST, "node/index.js")).href;
  const model = await ((await import(entry)) as typeof Tokenrail).load(join(FAMILIES, "bert"));
  const opened = await model.embed("the cod fleet").finally(() => model.dispose());
  assert.ok(dot([...opened], fetched) > 0.9999);
});
