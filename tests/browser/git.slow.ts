/** Installs from the checkout's last commit, as a git URL. That builds it all from nothing. */

import assert from "node:assert/strict";
import { exec } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";

import { mounts, provided, serve } from "./harness.js";

test("from a git URL, the package runs the README's example", { timeout: 3_600_000 }, async (t) => {
  const cwd = mkdtempSync(join(tmpdir(), "tokenrail-git-"));
  t.after(() => rmSync(cwd, { recursive: true }));
  const [, example = ""] = /^```ts\n(.*?)^```/ms.exec(readFileSync("README.md", "utf8")) ?? [];
  writeFileSync(join(cwd, "package.json"), '{ "private": true, "type": "module" }');
  writeFileSync(join(cwd, "example.js"), example);
  await promisify(exec)(`npm install --no-audit --no-fund git+${pathToFileURL(".").href}`, { cwd });

  mounts["/ibm-granite/granite-4.0-350m/resolve/main"] = provided("MODEL");
  const env = { ...process.env, HF_ENDPOINT: await serve(), TOKENRAIL_CACHE: join(cwd, "cache") };
  const { stdout } = await promisify(exec)("node example.js", { cwd, env });
  assert.match(stdout, /get_weather.*city: 'Paris'/s);
});

test("from a git URL, the binary runs the README's example", { timeout: 3_600_000 }, async (t) => {
  const cwd = mkdtempSync(join(tmpdir(), "tokenrail-git-"));
  t.after(() => rmSync(cwd, { recursive: true }));
  const [, example = ""] = /^```sh\n(echo.*?)^```/ms.exec(readFileSync("README.md", "utf8")) ?? [];
  const install = `cargo install --quiet --locked --root . --git ${pathToFileURL(".").href} tokenrail`;
  await promisify(exec)(install, { cwd });

  const env = { ...process.env, PATH: join(cwd, "bin") + delimiter + String(process.env.PATH) };
  const script = example.replace(/HuggingFaceTB\S+/, `'${provided("MODEL")}'`);
  const { stdout } = await promisify(exec)(script, { cwd, env });
  assert.match(stdout, /get_weather.*"city": ?"Paris"/);
});
