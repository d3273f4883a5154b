/** The examples in the README and the manual, compiled against the installed types and then run. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import {
  copyFileSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";

import { launch, mounts, project, provided, serve, tinyGguf } from "./harness.js";

// A smaller model stands in for the one that the examples name.
const REPOSITORY = "/ibm-granite/granite-4.0-350m/resolve/main";
mounts[REPOSITORY] = provided("MODEL");
mounts["/sentence-transformers/all-MiniLM-L6-v2/resolve/main"] = provided("ENCODER");
mounts["/cross-encoder/ms-marco-MiniLM-L6-v2/resolve/main"] = resolve(
  "tests/fixtures/retrieval/bert_reranker",
);
const hub = await serve((_, response) => !response.setHeader("access-control-allow-origin", "*"));
const env = { ...process.env, HF_ENDPOINT: hub, TOKENRAIL_CACHE: join(project, "cache") };

mkdirSync(join(project, "node_modules/@ai-sdk"), { recursive: true });
for (const name of ["zod", "ai", "@ai-sdk/provider", "@modelcontextprotocol"]) {
  symlinkSync(resolve("node_modules", name), join(project, "node_modules", name), "junction");
}
copyFileSync(tinyGguf(), join(project, "small.gguf"));

async function node(...args: string[]): Promise<string> {
  const run = promisify(execFile)("node", args, { cwd: project, env });
  const failed = (error: { stdout: string; stderr: string }): never =>
    assert.fail(error.stdout + error.stderr);
  return (await run.catch(failed)).stdout;
}

/** Writes a page's examples as one program, and gives its name. */
function writeExamples(page: string, name: string): string[] {
  const examples = Array.from(
    readFileSync(page, "utf8").matchAll(/^```ts\n(.*?)^```/gms),
    ([, code]) => code,
  );
  writeFileSync(join(project, `${name}.ts`), examples.join("\n"));
  return examples.length > 0 ? [name] : [];
}

async function compile(names: string[], ...flags: string[]): Promise<void> {
  assert.ok(names.length > 0);
  const sources = names.map((name) => `${name}.ts`);
  const tsc = resolve("node_modules/typescript/bin/tsc");
  await node(tsc, "--strict", "--module", "nodenext", ...flags, ...sources);
}

test("the README's example runs in Node and in a page", { timeout: 300_000 }, async () => {
  await compile(writeExamples("README.md", "readme"));
  const script = "readme.js";
  assert.match(await node(script), /get_weather.*city: 'Paris'/s);

  const page = await (await launch("none"))(hub);
  await page.context().route("https://huggingface.co/**", (route) => {
    const location = hub + new URL(route.request().url()).pathname;
    return route.fulfill({
      status: 302,
      headers: { location, "access-control-allow-origin": "*" },
    });
  });
  const logged = page.waitForEvent("console", (message) => message.type() === "log");
  await page.evaluate(`import("/${script}").then(() => null)`);
  assert.match(
    JSON.stringify(await (await logged).args()[0]?.jsonValue()),
    /get_weather.*"city":"Paris"/,
  );
});

test("the examples of the manual and of each guide run", { timeout: 600_000 }, async () => {
  const manual = writeExamples(join(project, "node_modules/tokenrail/README.md"), "manual");
  const guides = readdirSync("docs/guides").flatMap((page, index) =>
    writeExamples(join("docs/guides", page), `guide-${index}`),
  );
  assert.ok(guides.length > 0);
  await compile([...manual, ...guides], "--skipLibCheck");
  for (const guide of guides) await node(`${guide}.js`);
  const printed = await node("manual.js");
  for (const expected of [/city: 'Paris'/, /Mara 34/, /^2 384$/m, /constraint_invalid/])
    assert.match(printed, expected);
});
