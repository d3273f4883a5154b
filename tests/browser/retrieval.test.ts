/** Tiny embedders, rerankers and classifiers: in a page, in Node, and through the server. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import type * as Tokenrail from "tokenrail";

import { assertFailure, DIST, failureOf, launch, load, mounts } from "./harness.js";
import { project, provided } from "./harness.js";
import { compare, type Recorded, recordOf, resultsOf, RETRIEVAL } from "./retrieval.js";
import { startServer } from "./serving.js";

mounts["/retrieval"] = RETRIEVAL;
const page = await (await launch("none"))();
const entry = pathToFileURL(join(project, DIST, "node/index.js")).href;
const inNode = (await import(entry)) as typeof Tokenrail;

function assertRecorded(ours: Parameters<typeof compare>[0], record: Recorded): void {
  const { cosine, error } = compare(ours, record);
  assert.ok(cosine > 0.9999 && error < 0.005, `${cosine}, ${error}`);
}

async function serving(name: string): Promise<string> {
  const { url, child } = await startServer(provided("BINARY"), [join(RETRIEVAL, name)]);
  after(() => child.kill());
  return url;
}

test("without a GPU an embedder is rounded by default, and a reranker is not", async () => {
  for (const [name, quantize] of [
    ["mpnet", "Q8_0"],
    ["bert_reranker", "F32"],
  ] as const) {
    const results = [];
    for (const options of [{}, { quantize: "Q8_0" }, { quantize: "F32" }] as const) {
      const model = await load(page, `/retrieval/${name}`, options);
      results.push(await model.evaluate(resultsOf, recordOf(name)));
      await model.evaluate((model) => model.dispose());
    }
    const [plain, rounded, exact] = results;
    assert.notDeepEqual(rounded, exact);
    assert.deepEqual(plain, quantize === "F32" ? exact : rounded);
  }
});

for (const source of [
  "bert_reranker",
  "roberta_classifier.gguf",
  "xlm_roberta_reranker.gguf",
  "xlm_roberta",
  "mpnet",
  "qwen3_embedding",
  "embedding_gemma",
]) {
  test(`${source} gives the results of sentence-transformers`, async () => {
    const record = recordOf(source.replace(".gguf", ""));
    const model = await load(page, `/retrieval/${source}`, { backend: "cpu", quantize: "F32" });
    assertRecorded(await model.evaluate(resultsOf, record), record);
    await model.evaluate((model) => model.dispose());
  });
}

test("a ranking has its documents, and what is refused is named", async () => {
  const model = await load(page, "/retrieval/bert_reranker", { backend: "cpu" });
  const documents = ["cod", "the fleet", "a ferry"];
  const [all, best, none, one] = await model.evaluate(
    async (model, documents) =>
      [
        await model.rerank("boat", documents),
        await model.rerank("boat", documents, { top: 1 }),
        await model.rerank("boat", []),
        await model.classify("cod"),
      ] as const,
    documents,
  );
  assert.ok(all.length === 3 && all.every((it) => it.document === documents[it.index]));
  assert.deepEqual([best, none, one.map((it) => it.label)], [all.slice(0, 1), [], ["LABEL_0"]]);
  for (const [action, message] of [
    [(it) => it.embed("a"), /`rerank` or `classify`/],
    [(it) => it.rerank(7 as never, ["a"]), /query.*a string/],
    [(it) => it.rerank("a", ["b"], { top: 1.5 }), /top.*a whole number/],
    [(it) => it.rerank("a", ["b"], { topN: 1 } as never), /no `topN`/],
    [(it) => it.classify("a", { truncate: 1 as never }), /truncate.*true or false/],
  ] satisfies [(model: Tokenrail.Model) => Promise<unknown>, RegExp][]) {
    assertFailure(await failureOf(model, action), "invalid_request", message);
  }
  const writer = await load(page, "/tiny", { backend: "cpu" });
  const wrong = await failureOf(writer, (it) => it.rerank("a", ["b"]));
  assertFailure(wrong, "invalid_request", /makes text/);
});

test("Node finds the Dense modules on its disk", async () => {
  const record = recordOf("embedding_gemma");
  const model = await inNode.load(join(RETRIEVAL, "embedding_gemma"), { backend: "cpu" });
  assertRecorded(await resultsOf(model, record).finally(() => model.dispose()), record);
});

test("`connect` gives the same results, and the embeddings route takes a prompt and a size", async () => {
  const urls: Record<string, string> = {};
  for (const name of ["qwen3_embedding", "xlm_roberta_reranker"]) {
    const [model, record] = [
      await inNode.connect((urls[name] = await serving(name))),
      recordOf(name),
    ];
    assertRecorded(await resultsOf(model, record), record);
    await assert.rejects(model.embed("a", { dimensions: 0 }), { code: "invalid_request" });
  }
  const { texts, cases } = recordOf("qwen3_embedding");
  const body = JSON.stringify({
    input: texts,
    prompt_name: "query",
    dimensions: 10,
    truncate: true,
  });
  const response = await fetch(`${urls.qwen3_embedding}/v1/embeddings`, { method: "POST", body });
  const { data } = (await response.json()) as { data: { embedding: number[] }[] };
  assertRecorded([data.map((it) => it.embedding)], { texts, cases: cases.slice(1, 2) });
});

test("the rerank route answers Cohere's, Jina's and llama.cpp's requests", async () => {
  const url = await serving("bert_reranker");
  const post = (path: string, request: object): Promise<Response> =>
    fetch(url + path, { method: "POST", body: JSON.stringify(request) });
  interface Entry {
    index: number;
    relevance_score: number;
    document?: { text: string };
  }
  const ranking = async (path: string, request: object): Promise<Entry[]> =>
    ((await (await post(path, request)).json()) as { results: Entry[] }).results;

  const { texts, cases } = recordOf("bert_reranker");
  const record = { texts, cases: cases.slice(1, 2) };
  const query = record.cases[0]?.request.query;
  const request = { model: "any", query, documents: texts, truncate: true };
  const all = await ranking("/v1/rerank", request);
  const scored = all.map(({ index, relevance_score: score }) => ({ index, score }));
  assertRecorded([scored], record);
  assert.deepEqual(await ranking("/v2/rerank", { ...request, top_n: 2 }), all.slice(0, 2));
  const documents = texts.map((text) => ({ text }));
  assert.deepEqual(
    await ranking("/rerank", { ...request, documents, return_documents: true }),
    all.map((it) => ({ ...it, document: documents[it.index] })),
  );
  assert.deepEqual(
    await (await post("/reranking", { query, texts, truncate: true })).json(),
    scored,
  );
  const cut = { query, documents: ["a b c", "a b d"], max_tokens_per_doc: 2 };
  const [first, second] = await ranking("/v2/rerank", cut);
  assert.ok(first?.index === 0 && first.relevance_score === second?.relevance_score);

  for (const [wrong, place] of [
    [{ truncate: false }, "documents[4]"],
    [{ documents: [] }, "documents"],
    [{ documents: [{ image: "a.png" }] }, "documents"],
    [{ query: null }, "query"],
    [{ top_n: 0 }, "top_n"],
    [{ rank_fields: ["title"] }, "rank_fields"],
  ] as const) {
    const response = await post("/v1/rerank", { ...request, ...wrong });
    const { error } = (await response.json()) as { error: { param: string } };
    assert.deepEqual([response.status, error.param], [400, place]);
  }
});
