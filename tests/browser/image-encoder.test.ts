/** How an image encoder is found, fetched when it is wanted, and cached. */

import assert from "node:assert/strict";
import { readFileSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";

import type { JSHandle, Page } from "playwright-core";
import type { LoadOptions, Model, Progress } from "tokenrail";

import { FAST_HARDWARE } from "./adapters.js";
import { assertFailure, beforeWorker, chat, failureOf, HELLO, launch, load } from "./harness.js";
import { loadFailure, mounts, serve } from "./harness.js";
import { Network, until } from "./network.js";
import { assertRecorded, messagesOf, recordOf, teach } from "./pictures.js";
import { VISION, WIDE, WIDE_URL } from "./pictures.js";

const open = await launch("software");
const CPU = { backend: "cpu" } as const;
const CASE = recordOf("smolvlm").cases[0] ?? assert.fail();
const [GGUF, MMPROJ] = [join(VISION, "smolvlm.gguf"), join(VISION, "mmproj-smolvlm.gguf")];

const REPOSITORY = {
  "small models/eye-Q8_0.gguf": GGUF,
  "mmproj-eye-Q8_0.gguf": MMPROJ,
  "mmproj-eye-F32.gguf": join(VISION, "mmproj-gemma3.gguf"),
};
for (const [path, file] of Object.entries(REPOSITORY))
  mounts[`/owner/eye/resolve/main/${path}`] = file;
mounts["/alone/model.gguf"] = GGUF;

/** A hub, and the names of the files that it has been asked for. */
async function startHub(): Promise<[Network, string[]]> {
  const asked: string[] = [];
  const network = await Network.start(({ url = "" }, response) => {
    asked.push(basename(url));
    if (!url.startsWith("/api/models/owner/eye/tree/main")) return false;
    return !!response.end(JSON.stringify(Object.keys(REPOSITORY).map((path) => ({ path }))));
  });
  return [network, asked];
}

/** Each entry's bytes, whether it is complete, and its files' names. */
function listed(page: Page): Promise<(readonly [number, boolean, string[]])[]> {
  return page.evaluate(async () => {
    const entries = await (await import("tokenrail")).listCache();
    const describe = entries.map(async (entry) => {
      const names = (await entry.files()).map(({ name }) => name);
      return [entry.bytes, entry.complete, names.sort()] as const;
    });
    return Promise.all(describe);
  });
}

async function loadWatched(
  page: Page,
  source: string,
  options: LoadOptions,
): Promise<[JSHandle<Model>, () => Promise<Progress[]>]> {
  const told = await page.evaluateHandle((): Progress[] => []);
  const model = await told.evaluateHandle(
    async (told, { source, options }) =>
      (await import("tokenrail")).load(source, { ...options, onProgress: (it) => told.push(it) }),
    { source, options },
  );
  return [model, () => told.evaluate((told) => told.filter(({ vision }) => vision))];
}

test("a repository's mmproj is fetched at the first image, and kept with its model", async () => {
  const [page, [network, asked]] = [await open(), await startHub()];
  const options = { ...CPU, hub: network.origin };
  const [model, told] = await loadWatched(page, "owner/eye", options);
  await chat(model, HELLO);
  const encoders = (): string[] => [...new Set(asked.filter((name) => name.includes("mmproj")))];
  assert.deepEqual([encoders(), await told()], [[], []]);
  await assertRecorded(model, CASE);
  assert.deepEqual(encoders(), ["mmproj-eye-Q8_0.gguf"]);
  const last = (await told()).at(-1);
  assert.ok(last && last.loaded === last.total && last.total > 0);
  const bytes = statSync(GGUF).size + statSync(MMPROJ).size;
  assert.deepEqual(await listed(page), [[bytes, true, ["eye-Q8_0.gguf", ...encoders()]]]);

  network.down = true;
  await page.reload();
  await assertRecorded(await load(page, "owner/eye", options), CASE);
  const [fromFiles, left] = await page
    .evaluateHandle(async (options) => {
      const { listCache, load } = await import("tokenrail");
      const [entry] = await listCache();
      const files = ((await entry?.files()) ?? []).map(
        async (file) => new File([await file.arrayBuffer()], file.name),
      );
      const model = await load(await Promise.all(files), options);
      await entry?.delete();
      return [model, (await listCache()).length] as const;
    }, CPU)
    .then((both) => Promise.all([both.evaluateHandle(([it]) => it), both.evaluate(([, n]) => n)]));
  assert.equal(left, 0);
  await assertRecorded(fromFiles, CASE);
  await page.close();
});

test("its download can be aborted or fail, and then goes on, while text is unharmed", async () => {
  const [page, network] = [await open(), await Network.start()];
  const model = await load(page, `${network.origin}/vision/smolvlm.gguf`, CPU);
  const { text } = await chat(model, HELLO);
  const request = { messages: messagesOf(CASE) };

  network.down = true;
  const failure = await failureOf(model, (model, request) => model.chat(request), request);
  assertFailure(failure, "download_failed", /mmproj-smolvlm\.gguf/);
  assert.equal((await chat(model, HELLO)).text, text);

  [network.down, network.starts] = [false, []];
  const release = network.hold();
  const stop = await page.evaluateHandle(() => new AbortController());
  const stopped = model.evaluate(
    (model, { json, stop }) =>
      model
        .chat({ ...(JSON.parse(json) as typeof request), signal: stop.signal })
        .then(({ finishReason }) => finishReason),
    { json: JSON.stringify(request), stop },
  );
  await until(() => network.starts.length > 0);
  await stop.evaluate((stop) => stop.abort());
  const started = Date.now();
  assert.equal(await stopped, "abort");
  assert.ok(Date.now() - started < 10_000, "it did not wait for the connection to be given up");
  assert.equal((await chat(model, HELLO)).text, text);
  release();
  await assertRecorded(model, CASE);
  await page.close();
});

test("a folder's encoder can be loaded at once, works offline, and outlives its entry", async () => {
  const network = await Network.start();
  let isDown = false;
  const host = await serve(({ socket, url }) => isDown && url !== WIDE_URL && !!socket.destroy());
  const [page, url] = [await teach(await open(host)), `${network.origin}/vision/qwen35`];
  const [model, told] = await loadWatched(page, url, { ...CPU, preloadVision: true });
  assert.ok((await told()).length > 0);
  const [[, , names] = [], ...others] = await listed(page);
  assert.ok(names?.includes("preprocessor_config.json") && others.length === 0);

  network.down = isDown = true;
  await assertRecorded(model, WIDE);
  isDown = false;
  await assertRecorded(await load(page, url, { ...CPU, share: false }), WIDE);

  network.down = false;
  const orphan = await load(page, url, { ...CPU, share: false });
  await page.evaluate(async () => (await import("tokenrail")).clearCache());
  await assertRecorded(orphan, WIDE);
  await page.close();
});

test("`mmproj` names the file, and `imageTokens` bounds an image", async () => {
  const page = await teach(await open());
  const eager = { ...CPU, preloadVision: true };
  const none = await loadFailure(page, "/alone/model.gguf", eager);
  assertFailure(none, "model_unsupported", /can't see images.*`mmproj`/);
  const mmproj = "/vision/mmproj-smolvlm.gguf";
  await assertRecorded(await load(page, "/alone/model.gguf", { ...CPU, mmproj }), CASE);
  const wrong = await loadFailure(page, "/vision/qwen35.gguf", { ...eager, mmproj });
  assert.match(`${wrong.code} ${wrong.message}`, /^model_.*mmproj-smolvlm\.gguf/);
  const absent = await loadFailure(page, "/alone/model.gguf", { ...eager, mmproj: "/no.gguf" });
  assertFailure(absent, "model_not_found", /no\.gguf.*404/);

  const small = await load(page, "/vision/qwen35", { ...CPU, imageTokens: 4 });
  const count = await small.evaluate((model, url) => model.countTokens(askingFor(url)), WIDE_URL);
  const { tokens = [] } = WIDE;
  const { image_token_id: imageToken } = JSON.parse(
    readFileSync(join(VISION, "qwen35/config.json"), "utf8"),
  ) as { image_token_id: number };
  const ofText = tokens.filter((id) => id !== imageToken).length;
  assert.ok(count > ofText && count <= ofText + 4 && count < tokens.length, String(count));
  const zero = await loadFailure(page, "/vision/qwen35", { imageTokens: 0 });
  assertFailure(zero, "invalid_request", /`imageTokens`/);
  await page.close();
});

test("under `auto`, an encoder that the GPU has no room for goes to the CPU", async () => {
  const page = await open(await serve(beforeWorker(FAST_HARDWARE)));
  const model = await load(page, "/vision/smolvlm");
  assert.equal(await model.evaluate(({ backend }) => backend), "webgpu");
  const worker = page.workers()[0] ?? assert.fail();
  // The GPU is full until the worker tells of progress, which is when a back end takes weights.
  await worker.evaluate(`{ const { popErrorScope } = GPUDevice.prototype, send = postMessage;
    GPUDevice.prototype.popErrorScope = function () {
      self.refused = true;
      return popErrorScope.call(this).then(() => new GPUOutOfMemoryError("it is full"));
    };
    self.postMessage = (message) => {
      Object.assign(GPUDevice.prototype, { popErrorScope });
      send(message);
    } } null`);
  await assertRecorded(model, CASE);
  assert.ok(await worker.evaluate("self.refused"));
  await page.close();
});
