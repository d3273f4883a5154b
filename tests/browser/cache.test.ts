/** The cache, and the hub. `bundlers.test.ts` has the quota, two tabs and going offline. */

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import type { Page } from "playwright-core";
import type { LoadOptions } from "tokenrail";

import { assertFailure, beforeWorker, chat, HELLO, launch, load, loadFailure } from "./harness.js";
import { mounts, project, serve, TINY, tinyGguf, tokenrail } from "./harness.js";
import { limitQuota, Network, until } from "./network.js";

const open = await launch("none");
const gguf = readFileSync(tinyGguf());

async function use(page: Page, source: string, options?: LoadOptions): Promise<[string, string]> {
  const model = await load(page, source, options);
  const found = [await model.evaluate((model) => model.cache), (await chat(model, HELLO)).text];
  await model.evaluate((model) => model.dispose());
  return found as [string, string];
}

function listed(page: Page): Promise<[string, number, boolean][]> {
  return page.evaluate(async () => {
    const entries = await (await import("tokenrail")).listCache();
    return entries.map((e): [string, number, boolean] => [e.source, e.bytes, e.complete]);
  });
}

const [, hello] = await use(await open(), "/tiny", { cache: false });

test("a model is stored, listed, opened offline and deleted", async () => {
  const [page, network] = [await open(), await Network.start()];
  const [file, folder] = [`${network.origin}/tiny.gguf`, `${network.origin}/sharded/`];
  assert.deepEqual(await use(page, file, { cache: false }), ["none", hello]);
  assert.deepEqual(await listed(page), []);
  assert.deepEqual(await use(page, `${file}?key=secret`), ["stored", hello]);
  assert.deepEqual(await listed(page), [[file, gguf.length, true]]);
  const [, sharded] = await use(page, folder);
  assert.deepEqual(await use(page, folder), ["hit", sharded]);

  network.down = true;
  assert.deepEqual(await use(page, folder), ["hit", sharded]);
  assertFailure(await loadFailure(page, `${file}?key=other`), "download_failed", /network/);
  const fromFiles = await page.evaluateHandle(async (folder) => {
    const { checkFit, listCache, load } = await import("tokenrail");
    if (!(await checkFit(folder)).likely) throw new Error("it does not fit");
    const [newest] = await listCache();
    const model = await load((await newest?.files()) ?? []);
    await newest?.delete();
    return model;
  }, folder);
  assert.equal((await chat(fromFiles, HELLO)).text, sharded);
  assert.deepEqual(await listed(page), [[file, gguf.length, true]]);
  await page.evaluate(async () => (await import("tokenrail")).clearCache());
  assert.deepEqual(await listed(page), []);
});

test("a large download resumes by range after a reload", async () => {
  const [page, network] = [await open(), await Network.start()];
  await limitQuota(page, 1e9);
  const [url, release] = [`${network.origin}/real/`, network.hold()];
  await page.evaluate(async (url) => void (await import("tokenrail")).load(url), url);
  await until(async () => ((await listed(page))[0]?.[1] ?? 0) > 100e6);
  await page.reload();
  release();
  network.starts = [];
  const model = await load(page, url, { context: 64 });
  assert.equal(await model.evaluate((model) => model.cache), "stored");
  assert.equal(network.starts.length, 2);
  assert.ok((network.starts[1] ?? 0) > 90e6, network.starts.join());
  await page.close();
});

test("a file that changes on the server replaces its copy", async () => {
  const [page, path] = [await open(), join(project, "changing.gguf")];
  writeFileSync(path, gguf);
  assert.deepEqual(await use(page, "/changing.gguf"), ["stored", hello]);
  tokenrail(["convert", `${TINY}-sharded`, `${path}.new.gguf`, "--type", "F32"]);
  writeFileSync(path, readFileSync(`${path}.new.gguf`));
  const [, other] = await use(page, "/sharded", { cache: false });
  assert.notEqual(other, hello);
  assert.deepEqual(await use(page, "/changing.gguf"), ["stored", other]);
  assert.equal((await listed(page)).length, 1);

  writeFileSync(path, "Please log in");
  assert.deepEqual(await use(page, "/changing.gguf"), ["hit", other]);
  writeFileSync(path, gguf);
  assert.deepEqual(await use(page, "/changing.gguf"), ["stored", hello]);
  assert.deepEqual(await use(page, "/changing.gguf"), ["hit", hello]);
  assert.equal((await listed(page)).length, 1);
});

test("a file that was missing once is fetched when it appears", async () => {
  let isHidden = true;
  const page = await open(
    await serve(({ url }, response) => {
      return isHidden && url === "/tiny/tokenizer_config.json" && !!response.writeHead(403).end();
    }),
  );
  await (await load(page, "/tiny")).evaluate((model) => model.dispose());
  isHidden = false;
  assert.deepEqual(await use(page, "/tiny"), ["stored", hello]);
});

test("a hub's mistake in a small file is neither run nor kept", async () => {
  const config = readFileSync(join(TINY, "config.json"), "utf8");
  const wrong = config.replace(/("rope_theta": )\d/, (_, key: string) => `${key}7`);
  const oid = createHash("sha1").update(`blob ${config.length}\0${config}`).digest("hex");
  const listing = [{ path: "config.json", oid }, { path: "tokenizer_config.json" }];
  let [body, etag, hidden] = [wrong, `"${oid}"`, "none"];
  mounts["/hub/owner/fickle/resolve/main"] = TINY;
  const page = await open(
    await serve(({ url = "" }, response) => {
      if (!url.includes("/owner/fickle/")) return false;
      if (url.includes(hidden)) return !!response.writeHead(404).end();
      if (url.includes("/api/")) return !!response.end(JSON.stringify(listing));
      return url.endsWith("/config.json") && !!response.writeHead(200, { etag }).end(body);
    }),
  );
  const [id, hub] = ["owner/fickle", { hub: "/hub" }];
  // The hash is in the listing and in the tag, and either will do.
  for ([etag, hidden] of [
    ['"1"', "none"],
    [`"${oid}"`, "/api/"],
  ] as const) {
    assertFailure(await loadFailure(page, id, hub), "download_failed", /config\.json.*hash/);
  }
  [body, hidden] = [config, "tokenizer_config.json"];
  assertFailure(await loadFailure(page, id, hub), "download_failed", /tokenizer_config.*lists/);
  hidden = "none";
  assert.deepEqual(await use(page, id, hub), ["stored", hello]);
  assert.deepEqual(await use(page, id, hub), ["hit", hello]);

  // The configuration is an entry's first file.
  await page.evaluate(async (wrong) => {
    let root = await navigator.storage.getDirectory();
    for (const name of ["tokenrail", "v1"]) root = await root.getDirectoryHandle(name);
    for await (const entry of root.keys()) {
      const file = await (await root.getDirectoryHandle(entry)).getFileHandle("0");
      const writable = await file.createWritable();
      await writable.write(wrong);
      await writable.close();
    }
  }, wrong);
  assert.deepEqual(await use(page, id, hub), ["stored", hello]);
});

/** Writes an entry by hand, as the first release laid it out. */
async function plant(page: Page, url: string, bytes: Buffer, signature: string): Promise<void> {
  const files = [{ name: "tiny.gguf", size: gguf.length, signature }];
  const manifest = JSON.stringify({ source: url, gguf: "tiny.gguf", savedAt: 1, files });
  const entry = createHash("sha256").update(url).digest("hex").slice(0, 32);
  await page.evaluate(
    async ({ entry, manifest, base64 }) => {
      await (await import("tokenrail")).clearCache();
      let folder = await navigator.storage.getDirectory();
      for (const name of ["tokenrail", "v1", entry]) {
        folder = await folder.getDirectoryHandle(name, { create: true });
      }
      const weights = Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
      for (const [name, data] of [
        ["0", weights],
        ["complete.json", manifest],
      ] as const) {
        const file = await (await folder.getFileHandle(name, { create: true })).createWritable();
        await file.write(data);
        await file.close();
      }
    },
    { entry, manifest, base64: bytes.toString("base64") },
  );
}

test("the first layout opens, and a damaged or short copy is replaced", async () => {
  const [page, network] = [await open(), await Network.start()];
  const url = `${network.origin}/tiny.gguf`;
  const signature = (await fetch(url)).headers.get("etag") ?? "";
  await plant(page, url, gguf, signature);
  assert.deepEqual(await use(page, url), ["hit", hello]);
  for (const bytes of [Buffer.from(gguf).fill(0xff, gguf.length - 64), gguf.subarray(0, 9999)]) {
    await plant(page, url, bytes, signature);
    assert.deepEqual(await use(page, url), ["stored", hello]);
  }
});

test("a damaged download is not kept, and no storage at all stops nothing", async () => {
  writeFileSync(join(project, "bad.gguf"), Buffer.from(gguf).fill(0xff, gguf.length - 64));
  const page = await open();
  assertFailure(await loadFailure(page, "/bad.gguf"), "model_invalid", /NaN/);
  assert.deepEqual(await listed(page), []);
  const bare = await open(await serve(beforeWorker("delete WorkerNavigator.prototype.storage")));
  assert.deepEqual(await use(bare, "/tiny"), ["none", hello]);
});

test("the hub: a revision, a quantisation, a token, and faults that pass", async () => {
  let busy = 0;
  const seen: string[] = [];
  const network = await Network.start(({ url = "", headers }, response) => {
    seen.push(`${url} ${headers.authorization ?? "-"}`);
    if (!url.includes("owner/gated")) return false;
    if (headers.authorization !== "Bearer hf_key") {
      return !!response.writeHead(401, { "x-error-code": "GatedRepo" }).end();
    }
    if (busy-- > 0) return !!response.writeHead(busy ? 503 : 429, { "retry-after": "1" }).end();
    if (!url.startsWith("/api/models/owner/gated/tree/refs%2Fpr%2F1")) return false;
    const names = ["m-Q4_K_M.gguf", "big/m-F32.gguf", "mmproj-F32.gguf", "README.md"];
    return !!response.end(JSON.stringify(names.map((path) => ({ path }))));
  });
  mounts["/owner/gated/resolve/refs/pr/1/big/m-F32.gguf"] = join(project, "tiny.gguf");
  const [page, hub] = [await open(), { hub: network.origin, revision: "refs/pr/1" }];
  const allowed = { ...hub, token: "hf_key" };
  assertFailure(await loadFailure(page, "owner/gated", hub), "download_failed", /gated: accept/);
  const absent = await loadFailure(page, "owner/gated:Q8_0", allowed);
  assertFailure(absent, "model_not_found", /no Q8_0 file.*has Q4_K_M, F32/);
  busy = 2;
  assert.deepEqual(await use(page, "owner/gated:f32", allowed), ["stored", hello]);
  assert.equal((await listed(page))[0]?.[0], "owner/gated:f32@refs/pr/1");

  seen.length = 0;
  await use(page, `${network.origin}/tiny.gguf`, { token: "hf_key" });
  assert.deepEqual(new Set(seen), new Set(["/tiny.gguf -"]), "only the hub gets the token");
  assertFailure(await loadFailure(page, "/tiny", { revision: "a" }), "invalid_request", /revision/);
  network.down = true;
  assert.deepEqual(await use(page, "owner/gated:F32", allowed), ["hit", hello]);
});

test("a model that won't fit is told from its headers", async () => {
  const page = await open();
  const fits = await page.evaluate(async () => {
    const { checkFit } = await import("tokenrail");
    Object.defineProperty(navigator, "deviceMemory", { value: 0.5 });
    return [await checkFit("/real"), await checkFit("/real", { quantize: "Q4_0", context: 512 })];
  });
  assert.deepEqual(
    fits.map(({ likely, backend }) => [likely, backend]),
    [
      [false, "cpu"],
      [true, "cpu"],
    ],
  );
  assert.match(fits[0]?.reason ?? "", /needs 3\d\d MB.*269 MB: use a smaller/);
  assert.deepEqual(await listed(page), []);
});
