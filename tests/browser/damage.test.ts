/** Damaged files in the browser: loading names the damage, and `inspect` reports it. */

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { cpSync, mkdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { open as openFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import type { Page } from "playwright-core";
import type { Inspection, InspectOptions } from "tokenrail";

import {
  assertFailure,
  failureOf,
  launch,
  load,
  loadFailure,
  mounts,
  project,
  provided,
  serve,
  TINY,
  tinyGguf,
  tokenrail,
} from "./harness.js";

const WEIGHTS = "model.safetensors";
const open = await launch("none");
const page = await open();

function inspect(page: Page, source: string, options: InspectOptions = {}): Promise<Inspection> {
  return page.evaluate(
    async (input) => (await import("tokenrail")).inspect(input.source, input.options),
    { source, options },
  );
}

/** Overwrites some bytes of a file while `action` runs. */
async function patched(
  path: string,
  offset: number,
  bytes: Uint8Array,
  action: () => Promise<void>,
): Promise<void> {
  const file = await openFile(path, "r+");
  const { buffer: sound } = await file.read(Buffer.alloc(bytes.length), 0, bytes.length, offset);
  await file.write(bytes, 0, bytes.length, offset);
  await action();
  await file.write(sound, 0, sound.length, offset);
  await file.close();
}

function float(value: number): Uint8Array {
  return new Uint8Array(Float32Array.of(value).buffer);
}

function copyOf(model: string, name: string): string {
  const folder = join(project, name);
  cpSync(model, folder, { recursive: true });
  return folder;
}

test("damage in a real model is named with its tensor and index", async () => {
  const path = join(project, "real.gguf");
  tokenrail(["convert", provided("MODEL"), path, "--type", "Q8_0"]);
  const { files, tensors } = await inspect(page, "/real.gguf", { headersOnly: true });
  const size = files[0]?.bytes ?? 0;
  // Every tensor of this model is a multiple of the alignment, so none has padding after it.
  const offset = (name: string): number =>
    tensors
      .slice(tensors.findIndex((tensor) => tensor.name === name))
      .reduce((offset, { bytes }) => offset - (bytes ?? 0), size);

  const value = offset("blk.0.ffn_norm.weight") + 4 * 123;
  // Rows of 1,536 values are 48 blocks of 34 bytes.
  const scale = offset("blk.27.ffn_down.weight") + 34 * (500 * 48 + 7);
  const cases = [
    [value, float(NaN), /`blk\.0\.ffn_norm\.weight`: value 123 is NaN/],
    [value, float(3e38), /`blk\.0\.ffn_norm\.weight`: value 123 is 3e38/],
    [
      scale,
      Uint8Array.of(0, 0x7c),
      /`blk\.27\.ffn_down\.weight`: the scale of values 768224 .* inf/,
    ],
  ] as const;
  for (const [offset, bytes, message] of cases) {
    await patched(path, offset, bytes, async () => {
      assertFailure(await loadFailure(page, "/real.gguf"), "model_invalid", message);
    });
  }
  for (let length = size - 1; length > 0; length = Math.floor(length / 5)) {
    truncateSync(path, length);
    const message = new RegExp(`real\\.gguf.*truncated: it ends after ${length} bytes`);
    assertFailure(await loadFailure(page, "/real.gguf"), "model_truncated", message);
  }
});

test("a damaged value in safetensors is refused, and reported by `inspect`", async () => {
  const path = join(copyOf(TINY, "spoilt"), WEIGHTS);
  const last = readFileSync(path).length - 2;
  await patched(path, last, Uint8Array.of(0xc0, 0x7f), async () => {
    const failure = await loadFailure(page, "/spoilt");
    assertFailure(failure, "model_invalid", /model\.safetensors, tensor `.*`: value \d+ is NaN/);
    const { health, problems, tensors } = await inspect(page, "/spoilt");
    assert.deepEqual([health, problems], ["damaged", [failure]]);
    assert.equal(tensors.at(-1)?.damagedValues, 1);
  });
});

test("a page, a pointer or nothing in place of a folder's file is called that", async () => {
  const shard = "model-00002-of-00002.safetensors";
  const files = [
    [TINY, WEIGHTS],
    [TINY, "tokenizer.json"],
    [`${TINY}-sharded`, shard],
  ] as const;
  for (const [index, [model, name]] of files.entries()) {
    const path = join(copyOf(model, `folder-${index}`), name);
    const failure = (): ReturnType<typeof loadFailure> => loadFailure(page, `/folder-${index}`);
    writeFileSync(path, "<!DOCTYPE html><title>Sign in</title>");
    assertFailure(await failure(), "model_not_found", new RegExp(`HTML page .* ${name}`));
    writeFileSync(path, "version https://git-lfs.github.com/spec/v1\n");
    assertFailure(await failure(), "model_invalid", new RegExp(`${name}.*Git LFS pointer`));
    rmSync(path);
    assertFailure(await failure(), "model_not_found", new RegExp(name));
  }
});

test("a hub's files are held to the checksums in its listing", async () => {
  const folder = copyOf(TINY, "published");
  mkdirSync(join(folder, "in here"));
  cpSync(tinyGguf(), join(folder, "in here/a b.gguf"));
  mounts["/hub/owner/checked/resolve/main"] = folder;
  const entry = (path: string): object => {
    const hash = createHash("sha256").update(readFileSync(join(folder, path)));
    return { type: "file", path, lfs: { oid: hash.digest("hex") } };
  };
  const listings: Record<string, object[]> = {
    "": [{ type: "file", path: "config.json" }, entry(WEIGHTS), entry("tokenizer.json")],
    "/in%20here": [entry("in here/a b.gguf")],
  };
  const page = await open(
    await serve(({ url = "" }, response) => {
      const listing = listings[url.replace("/hub/api/models/owner/checked/tree/main", "")];
      return !!listing && !!response.end(JSON.stringify(listing));
    }),
  );

  const hub = { hub: "/hub", cache: false };
  const gguf = "owner/checked/in here/a b.gguf";
  for (const [source, name] of [
    ["owner/checked", WEIGHTS],
    ["/hub/owner/checked/resolve/main/", WEIGHTS],
    [gguf, "in here/a b.gguf"],
  ] as const) {
    await (await load(page, source, hub)).evaluate((model) => model.dispose());
    assert.equal((await inspect(page, source, hub)).files[0]?.verified, true);
    // The last bit of a value, which only a checksum can notice.
    const bytes = readFileSync(join(folder, name));
    const changed = Uint8Array.of(bytes.readUInt8(bytes.length - 4) ^ 1);
    await patched(join(folder, name), bytes.length - 4, changed, async () => {
      assertFailure(await loadFailure(page, source, hub), "download_failed", /SHA-256/);
      assert.equal((await inspect(page, source, hub)).health, "damaged");
    });
  }
  writeFileSync(join(folder, "tokenizer.json"), " ", { flag: "a" });
  const failure = await loadFailure(page, "owner/checked", hub);
  assertFailure(failure, "download_failed", /tokenizer\.json.*SHA-256/);
});

test("`inspect` gives the command line's report", async () => {
  const flags = ["--json", "--context", "512", "--quantize", "Q8_0"];
  const native = JSON.parse(tokenrail(["inspect", TINY, ...flags])) as Inspection;
  const report = await inspect(page, "/tiny", { context: 512, quantize: "Q8_0" });
  assert.deepEqual({ ...report, source: "" }, { ...native, source: "" });
  assert.equal(report.health, "sound");

  const api = await page.evaluateHandle(() => import("tokenrail"));
  const absent = await failureOf(api, ({ inspect }) => inspect("/absent.gguf"));
  assertFailure(absent, "model_not_found", /404/);
  const option = await failureOf(api, ({ inspect }) => inspect("/tiny", { deep: 1 } as object));
  assertFailure(option, "invalid_request", /`deep`/);
});
