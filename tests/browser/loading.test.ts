/** Loading: every kind of source, servers with odd habits, and each way to fail. */

import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import type { Page } from "playwright-core";
import type { LoadOptions, Progress } from "tokenrail";

import { findFile } from "../../www/server/static.js";
import {
  assertFailure,
  beforeWorker,
  chat,
  DIST,
  HELLO,
  launch,
  load,
  loadFailure,
  mounts,
  project,
  type Quirk,
  serve,
  TINY,
  tinyGguf,
} from "./harness.js";

const open = await launch("software");
const page = await open();
const gguf = readFileSync(tinyGguf());

async function reply(page: Page, source: string, options?: LoadOptions): Promise<string> {
  const model = await load(page, source, { cache: false, ...options });
  const { text } = await chat(model, HELLO);
  await model.evaluate((model) => model.dispose());
  return text;
}

const expected = await reply(page, "/tiny/");
const expectedSharded = await reply(page, "/sharded/");

/** A quirk that applies to the models' files, and is given each one's bytes if it exists. */
function forModels(
  answer: (body: Buffer | undefined, ...rest: Parameters<Quirk>) => unknown,
): Quirk {
  return async (request, response) => {
    if (!/^\/(tiny|sharded|hub)/.test(request.url ?? "")) return false;
    const file = await findFile(mounts, request.url);
    answer(file && readFileSync(file.path), request, response);
    return response.headersSent;
  };
}

test("every way to name a model gives the same one", async () => {
  assert.ok(expected);
  const urls = [
    "tiny",
    "./tiny/config.json",
    "/tiny?key=1",
    "tiny.gguf",
    `${page.url()}tiny.gguf?a=b`,
  ];
  for (const source of urls) assert.equal(await reply(page, source), expected, source);
  mounts["/hub/owner/repo/resolve/main/in here/a.gguf"] = join(project, "tiny.gguf");
  for (const id of ["owner/repo", "owner/repo/in here/a.gguf"]) {
    assert.equal(await reply(page, id, { hub: "/hub/" }), expected, id);
  }
});

test("a user's own files load", async () => {
  const folder = (dir: string): string[] => readdirSync(dir).map((name) => join(dir, name));
  const choices = [
    [[join(project, "tiny.gguf")], expected],
    [folder(TINY), expected],
    [folder(`${TINY}-sharded`), expectedSharded],
  ] as const;
  for (const [paths, text] of choices) {
    await page.setInputFiles("input", paths);
    const model = await page.evaluateHandle(async () =>
      (await import("tokenrail")).load(document.querySelector("input")?.files ?? []),
    );
    assert.equal((await chat(model, HELLO)).text, text);
  }
});

test("progress rises to the size of the weights", async () => {
  const reports = await page.evaluate(async () => {
    const reports: Progress[] = [];
    await (await import("tokenrail")).load("/tiny", { onProgress: (now) => reports.push(now) });
    return reports;
  });
  const file = readFileSync(join(TINY, "model.safetensors"));
  const total = file.length - 8 - file.readUInt32LE();
  assert.deepEqual(reports.at(-1), { loaded: total, total });
  const loaded = reports.map((report) => report.loaded);
  assert.ok(loaded.length > 1);
  assert.deepEqual(
    loaded,
    loaded.toSorted((a, b) => a - b),
  );
});

const habits: Record<string, Quirk> = {
  "ignores ranges": forModels((_, request) => delete request.headers.range),
  "gives no lengths": forModels((body, _, response) => body && response.writeHead(200).end(body)),
  "compresses everything": forModels((body, _, response) => {
    if (body) response.setHeader("content-encoding", "gzip").end(gzipSync(body));
  }),
  "sends its home page for missing files": forModels((body, _, response) => {
    if (!body) response.end("\ufeff\n<!DOCTYPE html><title>App</title>");
  }),
  "answers 403 for missing files": forModels(
    (body, _, response) => body ?? response.writeHead(403).end(),
  ),
};

for (const [habit, quirk] of Object.entries(habits)) {
  test(`models load from a server that ${habit}`, async () => {
    const page = await open(await serve(quirk));
    assert.equal(await reply(page, "/tiny.gguf"), expected);
    assert.equal(await reply(page, "/tiny"), expected);
    assert.equal(await reply(page, "/sharded"), expectedSharded);
  });
}

test("another origin works if it allows CORS, though it hides Content-Range", async () => {
  const allowing = await serve(
    forModels((_, __, r) => r.setHeader("access-control-allow-origin", "*")),
  );
  assert.equal(await reply(page, `${allowing}/sharded`), expectedSharded);
  const failure = await loadFailure(page, `${await serve()}/tiny.gguf?token=secret`);
  assertFailure(failure, "download_failed", /CORS/);
  assert.match(failure.place ?? "", /\/tiny\.gguf$/);
  assert.doesNotMatch(failure.message, /secret/);
});

test("a server's refusals are explained", async () => {
  let status = 0;
  const page = await open(
    await serve(forModels((_, __, response) => response.writeHead(status).end())),
  );
  const refusals = [
    [401, "download_failed", /401.*gated, private or misspelt/],
    [403, "download_failed", /403.*gated/],
    [404, "model_not_found", /404.*"owner\/repo"/],
    [429, "download_failed", /429.*wait/],
    [503, "download_failed", /503.*later/],
  ] as const;
  for (const [answer, code, message] of refusals) {
    status = answer;
    assertFailure(await loadFailure(page, "owner/repo", { hub: "/hub" }), code, message);
  }
});

test("a download that is cut off, or changes, says so", async () => {
  const cutOff = forModels((_, __, response) => {
    response.writeHead(200, { "content-length": gguf.length });
    response.write(gguf.subarray(0, gguf.length >> 1), () => response.socket?.end());
  });
  const cut = await loadFailure(await open(await serve(cutOff)), "/tiny.gguf");
  assertFailure(cut, "download_failed", /tiny\.gguf.*cut off after \d+ bytes/);

  let padding = 0;
  const grows = forModels((_, __, r) => r.end(Buffer.concat([gguf, Buffer.alloc(32 * padding++)])));
  const changed = await loadFailure(await open(await serve(grows)), "/tiny.gguf", { cache: false });
  assertFailure(changed, "download_failed", /changed/);
});

test("a missing, truncated or unsupported model says which", async () => {
  writeFileSync(join(project, "half.gguf"), gguf.subarray(0, gguf.length >> 1));
  writeFileSync(join(project, "empty.gguf"), "");
  writeFileSync(join(project, "page.gguf"), "<html>Sign in</html>");
  const renamed = gguf.toString("latin1").replaceAll("llama", "mamba");
  writeFileSync(join(project, "other.gguf"), renamed, "latin1");
  const models = [
    ["absent.gguf", "model_not_found", /absent\.gguf.*404/],
    ["/absent", "model_not_found", /absent\/config\.json/],
    ["page.gguf", "model_not_found", /HTML page/],
    ["half.gguf", "model_truncated", /half\.gguf.*truncated/],
    ["empty.gguf", "model_truncated", /empty\.gguf/],
    ["other.gguf", "model_unsupported", /mamba/],
    ["", "invalid_request", /empty/],
    [undefined, "invalid_request", /Hugging Face id/],
    [["a.gguf"], "invalid_request", /not a File/],
  ] as const;
  for (const [source, code, message] of models) {
    assertFailure(await loadFailure(page, source), code, message);
  }
});

test("a bad option is refused by name", async () => {
  const options = [
    { backend: "cuda" },
    { quantize: "Q9" },
    { context: 1.5 },
    { context: 9999 },
    { contxt: 1 },
  ];
  for (const option of options) {
    const name = new RegExp(Object.keys(option).join());
    assertFailure(await loadFailure(page, "/tiny", option), "invalid_request", name);
  }
});

test("a signal stops a stalled download, and closes its connection", async () => {
  let hungUp: Promise<unknown> | undefined;
  const stalls = forModels((_, __, response) => {
    response.writeHead(200, { "content-length": gguf.length }).write(gguf.subarray(0, 1000));
    hungUp = new Promise((resolve) => response.once("close", resolve));
    void page.evaluate(() => dispatchEvent(new Event("stalled")));
  });
  const page = await open(await serve(stalls));
  const thrown = await page.evaluate(async () => {
    const controller = new AbortController();
    addEventListener("stalled", () => controller.abort());
    return (await import("tokenrail"))
      .load("/tiny.gguf", { signal: controller.signal })
      .then(String, String);
  });
  assert.match(thrown, /^AbortError/);
  await hungUp;
});

test("`auto` takes a hardware adapter, and otherwise says why not", async () => {
  const choice = async (script: string): Promise<string> => {
    const model = await load(await open(await serve(beforeWorker(script))), "/tiny");
    assert.equal((await chat(model, HELLO)).text, expected);
    return model.evaluate((model) => `${model.backend}: ${model.fallbackReason ?? "-"}`);
  };
  const hardware =
    'Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false })';
  const lostOnUpload = `const { createBuffer } = GPUDevice.prototype;
    GPUDevice.prototype.createBuffer = function (...args) {
      this.destroy();
      return createBuffer.apply(this, args);
    }`;
  assert.match(await choice(""), /^cpu: .*software/);
  assert.match(await choice("delete WorkerNavigator.prototype.gpu"), /^cpu: .*no WebGPU adapter/);
  assert.equal(await choice(hardware), "webgpu: -");
  assert.match(await choice(`${hardware}; ${lostOnUpload}`), /^cpu: .*lost/);
});

test("`webgpu` by name fails without an adapter", async () => {
  const failure = await loadFailure(await (await launch("none"))(), "/tiny", { backend: "webgpu" });
  assertFailure(failure, "backend_unavailable", /no WebGPU adapter/);
});

test("a missing part of the package, or a worker that throws, is reported", async () => {
  const without =
    (name: string): Quirk =>
    ({ url }, response) =>
      url === `${DIST}/${name}` && !!response.writeHead(404).end();
  const faults = [
    [without("worker.js"), /worker\.js/],
    [without("bindings_bg.wasm"), /\.wasm file is served/],
    [beforeWorker('throw new Error("out of order")'), /out of order/],
  ] as const;
  for (const [quirk, message] of faults) {
    assertFailure(
      await loadFailure(await open(await serve(quirk)), "/tiny"),
      "worker_failed",
      message,
    );
  }
});

test("WebGPU's default limits are enough, with no features", async () => {
  const plain = `const { requestDevice } = GPUAdapter.prototype;
    Object.defineProperty(GPUAdapter.prototype, "features", { value: new Set() });
    GPUAdapter.prototype.requestDevice = function () { return requestDevice.call(this) }`;
  const page = await open(await serve(beforeWorker(plain)));
  assert.equal(await reply(page, "/tiny", { backend: "webgpu" }), expected);
});
