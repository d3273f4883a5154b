/**
 * What `cargo xtask bench --only drafts` runs: greedy free text, without a draft model and with one,
 * in turns. For each prompt it prints a line of JSON, with the reply's tokens and the seconds that
 * the whole request took each way. It fails if the two replies differ.
 */

import { readFileSync } from "node:fs";
import { join } from "node:path";

import type * as Tokenrail from "tokenrail";

import { startServer } from "../browser/serving.js";
import { inPage, OUR_MOUNTS } from "./pages.js";

const [place, program = "", model = "", small = "", threads] = process.argv.slice(2);
if (!threads) throw new Error("usage: drafts.js native|browser PROGRAM GGUF SMALL_GGUF THREADS");

interface Job {
  prompts: string[];
  /** The package. */
  script: string;
  /** Models to load with their options, or servers. */
  sides: [string, Record<string, unknown>?][];
}

async function timed({ prompts, script, sides }: Job): Promise<number[][]> {
  const { connect, load } = (await import(script)) as typeof Tokenrail;
  const [models, rows]: [Tokenrail.ChatModel[], number[][]] = [[], []];
  for (const [source, options] of sides) {
    models.push(await (options ? load(source, options) : connect(source)));
  }
  // The first only has the kernels compiled.
  for (const [index, content] of ["Say hello in five languages.", ...prompts].entries()) {
    const [texts, row] = [new Set<string>(), [0, 0, 0]];
    for (const side of index % 2 ? [0, 1] : [1, 0]) {
      const start = performance.now();
      const messages = [{ role: "user", content } as const];
      const result = await models[side]?.chat({ messages, maxTokens: 128, temperature: 0 });
      row[1 + side] = (performance.now() - start) / 1000;
      row[0] = result?.usage.completionTokens ?? NaN;
      texts.add(result?.text ?? "");
    }
    if (texts.size > 1) throw new Error(`the replies differ: ${JSON.stringify([...texts])}`);
    rows.push(row);
  }
  return rows.slice(1);
}

const prompts = readFileSync("tests/bench/prompts.txt", "utf8").trim().split("\n");

async function natively(count: string): Promise<number[][]> {
  const flags = [model, "--threads", count];
  const servers = [
    await startServer(program, flags),
    await startServer(program, [...flags, "--draft-model", small]),
  ];
  const script = join(process.cwd(), "target/package/dist/node/index.js");
  const rows = timed({ prompts, script, sides: servers.map(({ url }) => [url]) });
  return rows.finally(() => servers.forEach(({ child }) => child.kill()));
}

function inChromium(count: string): Promise<number[][]> {
  const options = { backend: "cpu", threads: +count, cache: false };
  const sides: Job["sides"] = [
    ["/model.gguf", options],
    ["/model.gguf", { ...options, draftModel: "/small.gguf" }],
  ];
  const mounts = { ...OUR_MOUNTS, "/model.gguf": model, "/small.gguf": small };
  return inPage(program, mounts, timed, { prompts, script: "/tokenrail/index.js", sides });
}

for (const row of await (place === "native" ? natively : inChromium)(threads)) {
  console.log(JSON.stringify(row));
}
