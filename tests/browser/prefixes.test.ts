/** A long prompt is read once: across conversations, reloads and restarts. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import type { Page } from "playwright-core";
import type { Usage } from "tokenrail";

import { chat, launch, load, project, provided, TINY } from "./harness.js";
import { afterReload, ASKING, assertLongConversation, assertOutlivesReload } from "./prefixes.js";
import { conversation, digits, post, start } from "./prefixes.js";

const open = await launch("none");

function prefixBytes(page: Page): Promise<number[]> {
  return page.evaluate(async () =>
    (await (await import("tokenrail")).listCache()).map((it) => it.prefixBytes),
  );
}

test("conversations that take turns in a page keep their caches, in the model's own context", async () => {
  const model = await load(await open(), "/tiny");
  assert.equal(await model.evaluate((model) => model.context), 2048);
  const ask = async (...turns: string[]): Promise<Usage> =>
    (await chat(model, { messages: conversation(digits(200), ...turns), maxTokens: 2 })).usage;
  const first = await ask("a" + digits(100, 2));
  const second = await ask("b" + digits(100, 3));
  assert.ok(second.cachedTokens > 200);
  await chat(model, { prompt: "Sum it up", maxTokens: 2 });
  assert.ok((await ask("a" + digits(100, 2), "1", "2")).cachedTokens >= first.promptTokens);
  assert.ok((await ask("b" + digits(100, 3), "1", "2")).cachedTokens >= second.promptTokens);
});

test("a system prompt outlives a reload, for one set of options", async () => {
  const page = await open();
  await assertOutlivesReload(page, {});
  await assertOutlivesReload(page, { kvCache: "Q8" });
  assert.equal((await afterReload(page, { cache: false }))[0], 0);
});

test("a page's prefixes are checked, listed, and deleted by themselves or with their model", async () => {
  const page = await open();
  await afterReload(page, {}, { ...ASKING, persist: "none" });
  assert.deepEqual(await prefixBytes(page), [0]);
  const cold = await afterReload(page);
  assert.ok(((await prefixBytes(page))[0] ?? 0) > 100_000);

  const folders = (spoil: boolean): Promise<number> =>
    page.evaluate(async (spoil) => {
      let root = await navigator.storage.getDirectory();
      for (const name of ["tokenrail", "v1"]) root = await root.getDirectoryHandle(name);
      let count = 0;
      for await (const entry of root.values()) {
        count++;
        for await (const file of (entry as FileSystemDirectoryHandle).values()) {
          if (!spoil || !file.name.startsWith("prefix")) continue;
          const stream = await (file as FileSystemFileHandle).createWritable({
            keepExistingData: true,
          });
          await stream.write({ type: "write", position: 90_000, data: "spoilt" });
          await stream.close();
        }
      }
      return count;
    }, spoil);
  assert.equal(await folders(true), 1);
  assert.deepEqual(await afterReload(page), cold);
  assert.ok((await afterReload(page))[0] > 540);

  await page.evaluate(async () =>
    (await (await import("tokenrail")).listCache())[0]?.deletePrefixes(),
  );
  assert.deepEqual(await prefixBytes(page), [0]);
  // A model that is still loaded must not bring its entry back.
  const model = await load(page, "/tiny");
  await page.evaluate(async () => (await import("tokenrail")).clearCache());
  assert.equal((await chat(model, ASKING)).text, cold[1]);
  assert.equal(await folders(false), 0);
});

test("a system prompt outlives a server's restart, in private, until its model changes or goes", async () => {
  const [model, caches] = [join(project, "served"), join(project, "caches")];
  const folder = join(caches, "tokenrail/prefixes-v1");
  cpSync(TINY, model, { recursive: true });
  const prefixes = (...args: string[]): string =>
    execFileSync(provided("BINARY"), ["prefixes", ...args], {
      env: { ...process.env, XDG_CACHE_HOME: caches },
      encoding: "utf8",
      stdio: "pipe",
    });
  async function afterRestart(): Promise<[number, string, number]> {
    const server = await start(model, caches);
    const reply = await post(server, ASKING.messages);
    server.child.kill("SIGTERM");
    await once(server.child, "close");
    return reply;
  }
  const [cold, text] = await afterRestart();
  const [warm, again] = await afterRestart();
  assert.deepEqual([cold, warm > 540, again], [0, true, text]);
  const paths = [folder, ...readdirSync(folder).map((name) => join(folder, name))];
  assert.deepEqual(
    paths.map((path) => statSync(path).mode & 0o777),
    [0o700, 0o600, 0o600],
  );
  assert.equal(prefixes(), `1 stored, 0.2 MB: ${model}\n`);

  // The lowest bit of one weight.
  const weights = readFileSync(join(model, "model.safetensors"));
  weights.writeUInt8(weights.readUInt8(weights.length - 2) ^ 1, weights.length - 2);
  writeFileSync(join(model, "model.safetensors"), weights);
  assert.equal((await afterRestart())[0], 0);
  assert.equal(prefixes(TINY, "--delete"), "");
  assert.match(prefixes(`${model}/../served`, "--delete"), /^2 deleted/);
  assert.deepEqual(readdirSync(folder), []);
  await afterRestart();
  rmSync(model, { recursive: true });
  assert.deepEqual([prefixes(), readdirSync(folder)], ["", []]);
});

test("the server takes the model's own context", () => assertLongConversation(9000));
