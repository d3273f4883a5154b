/** Loading: every kind of source, servers with odd habits, and each way to fail. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";

import type { Page } from "playwright-core";
import type * as Tokenrail from "tokenrail";
import type { LoadOptions, Progress } from "tokenrail";

import { findFile } from "../../www/server/static.js";
import { FAST_HARDWARE, NO_FEATURES } from "./adapters.js";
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
const expectedSplit = await reply(page, "/tiny/", { quantize: "Q4_0" });
const SPLIT = `${TINY}-split`;
const part = (number: number): string => `tiny-Q4_0-0000${number}-of-00003.gguf`;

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
    [folder(SPLIT).toReversed(), expectedSplit],
  ] as const;
  for (const [paths, text] of choices) {
    await page.setInputFiles("input", paths);
    const model = await page.evaluateHandle(async () =>
      (await import("tokenrail")).load(document.querySelector("input")?.files ?? []),
    );
    assert.equal((await chat(model, HELLO)).text, text);
  }
});

test("a split GGUF loads from any part, by a tag, by default and from the cache", async () => {
  const folder = join(project, "hub/owner/split/resolve/main/in here");
  cpSync(SPLIT, folder, { recursive: true });
  const listing = "/hub/api/models/owner/split/tree/main";
  let isDown = false;
  const page = await open(
    await serve(({ url = "" }, response) => {
      if (isDown && url.startsWith("/hub")) return !!response.writeHead(404).end();
      if (!url.startsWith(listing)) return false;
      const isLast = url.endsWith("?last");
      if (!isLast) response.setHeader("link", `<${listing}?last>; rel="next"`);
      const paths = isLast ? [1, 2, 3].map((n) => `in here/${part(n)}`) : ["config.json"];
      return !!response.end(JSON.stringify(paths.map((path) => ({ path }))));
    }),
  );
  const url = `/hub/owner/split/resolve/main/in here/${part(2)}?key=1`;
  const options = { hub: "/hub", cache: true };
  for (isDown of [false, true]) {
    for (const source of [url, "owner/split:q4_0", "owner/split"]) {
      assert.equal(await reply(page, source, options), expectedSplit, source);
    }
  }

  isDown = false;
  const inNode = pathToFileURL(join(project, DIST, "node/index.js"));
  const node = (await import(inNode.href)) as typeof Tokenrail;
  const model = await node.load(join(folder, part(3)));
  const { text } = await model.chat(HELLO).finally(() => model.dispose());
  assert.equal(text, expectedSplit);

  rmSync(join(folder, part(3)));
  const missing = /00003-of-00003\.gguf.*missing/;
  assertFailure(await loadFailure(page, url, { cache: false }), "model_not_found", missing);
  await assert.rejects(node.load(join(folder, part(1))), missing);
});

test("an unsupported type in the last part is named before the big download", async () => {
  const parts = [1, 2, 3].map((number) => readFileSync(join(SPLIT, part(number))));
  const [name, i32] = ["output_norm.weight", 26];
  parts[2]?.writeUInt8(i32, parts[2].indexOf(name) + name.length + 12);
  const hangUps: Promise<unknown>[] = [];
  // Browsers read far ahead, so bytes sent prove nothing. Instead the later weights never come.
  const sent = 80 << 10;
  assert.ok(Number(parts[1]?.length) > sent);
  const withholds: Quirk = ({ url, headers }, response) => {
    const body = parts.find((_, index) => url === `/odd/${part(index + 1)}`);
    if (!body) return false;
    if (headers.range !== "bytes=0-") return !!response.writeHead(400).end();
    if (body === parts[0]) return !!response.end(body);
    hangUps.push(once(response, "close"));
    response.writeHead(200, { "content-length": 1 << 30 }).write(Buffer.concat([body], sent));
    return true;
  };
  const failure = await loadFailure(await open(await serve(withholds)), `/odd/${part(1)}`);
  assertFailure(failure, "model_unsupported", /00003-of-00003\.gguf.*I32/);
  assert.equal((await Promise.all(hangUps)).length, 2);
});

test("an unsupported architecture or quantisation is named with no request for weights", async () => {
  const asked: string[] = [];
  const page = await open(await serve(({ url = "" }) => asked.push(url) < 0));
  const config = JSON.parse(readFileSync(join(TINY, "config.json"), "utf8")) as object;
  for (const [name, change] of Object.entries({
    mamba: { model_type: "mamba" },
    gptq: { quantization_config: { quant_method: "gptq" } },
  })) {
    const folder = join(project, `unsupported-${name.length}`);
    cpSync(TINY, folder, { recursive: true });
    writeFileSync(join(folder, "config.json"), JSON.stringify({ ...config, ...change }));
    const failure = await loadFailure(page, `/${basename(folder)}/`);
    assertFailure(failure, "model_unsupported", new RegExp(name, "i"));
  }
  const weights = asked.filter((url) => url.endsWith(".safetensors"));
  assert.deepEqual(weights, []);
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

test("a response that ends early is taken up at the same byte", async () => {
  const ranges: unknown[] = [];
  const half = gguf.length >> 1;
  const endsEarly = forModels((_, { headers }, response) => {
    const [start, end] = ranges.push(headers.range) === 1 ? [0, half] : [half, gguf.length];
    const range = `bytes ${start}-${gguf.length - 1}/${gguf.length}`;
    response.writeHead(206, { "content-range": range }).end(gguf.subarray(start, end));
  });
  const page = await open(await serve(endsEarly));
  assert.equal(await reply(page, "/tiny.gguf", { cache: true }), expected);
  assert.deepEqual(ranges, ["bytes=0-", `bytes=${half}-`]);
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
  const lostOnUpload = `const { createBuffer } = GPUDevice.prototype;
    GPUDevice.prototype.createBuffer = function (...args) {
      this.destroy();
      return createBuffer.apply(this, args);
    }`;
  assert.match(await choice(""), /^cpu: .*software/);
  assert.match(await choice("delete WorkerNavigator.prototype.gpu"), /^cpu: .*no WebGPU adapter/);
  assert.equal(await choice(FAST_HARDWARE), "webgpu: -");
  assert.match(await choice(`${FAST_HARDWARE}; ${lostOnUpload}`), /^cpu: .*lost/);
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
  const defaults = `const { requestDevice } = GPUAdapter.prototype;
    GPUAdapter.prototype.requestDevice = function () { return requestDevice.call(this) }`;
  const page = await open(await serve(beforeWorker(`${NO_FEATURES}; ${defaults}`)));
  assert.equal(await reply(page, "/tiny", { backend: "webgpu" }), expected);
});
