/** Images in a page: each family against transformers, each kind of image, and what is refused. */

import assert from "node:assert/strict";
import { readdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { crc32, deflateSync } from "node:zlib";

import type { ChatRequest } from "tokenrail";
import type * as Dialect from "tokenrail/openai";

import { assertFailure, chat, DIST, type Failure, failureOf, HELLO, launch } from "./harness.js";
import { load, mounts, project, serve, tinyGguf } from "./harness.js";
import { assertClose, assertRecorded, isClose, pictureBytes, recordOf } from "./pictures.js";
import { teach, VISION, WIDE, WIDE_URL } from "./pictures.js";

tinyGguf();
mounts["/images"] = resolve("tests/fixtures/images");
const page = await teach(await (await launch("software"))());
const model = await load(page, "/vision/qwen35", { backend: "cpu" });

const records = readdirSync(VISION).filter((name) => name.endsWith(".json"));
const FAMILIES = records.map((file) => file.replace(".json", ""));

for (const name of FAMILIES.filter((name) => readdirSync(VISION).includes(name))) {
  test(`${name} sees as in transformers, from a folder and from a GGUF`, async () => {
    const { cases, ggufCases = cases } = recordOf(name);
    for (const [source, some] of [
      [name, cases],
      [`${name}.gguf`, ggufCases.slice(0, 1)],
    ] as const) {
      const model = await load(page, `/vision/${source}`, { backend: "cpu", cache: false });
      for (const recorded of some) await assertRecorded(model, recorded);
      await model.evaluate((model) => model.dispose());
    }
  });
}

test("on WebGPU the encoder runs there too", async () => {
  const model = await load(page, "/vision/smolvlm", { backend: "webgpu" });
  const asked: string[] = [];
  page.context().on("request", (request) => asked.push(request.url()));
  await assertRecorded(model, recordOf("smolvlm").cases[0] ?? assert.fail());
  const modules = asked.flatMap((url) => /[\w-]+(?=\.wasm$)/.exec(url) ?? []);
  assert.deepEqual(modules, ["vision", "kernels"]);
  await model.evaluate((model) => model.dispose());
});

test("each kind of image gives transformers' reply, and stays its owner's", async () => {
  const dataUrl = `data:image/png;base64,${pictureBytes("blots-wide.png").toString("base64")}`;
  const { replies, kept } = await model.evaluate(
    async (model, { url, dataUrl }) => {
      const blob = await (await fetch(url)).blob();
      const [bitmap, buffer] = [await createImageBitmap(blob), await blob.arrayBuffer()];
      const { width, height } = bitmap;
      const canvas = Object.assign(document.createElement("canvas"), { width, height });
      const offscreen = new OffscreenCanvas(width, height);
      canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
      offscreen.getContext("2d")?.drawImage(bitmap, 0, 0);
      const pixels = offscreen.getContext("2d")?.getImageData(0, 0, width, height);
      const frame = new VideoFrame(bitmap, { timestamp: 0 });
      const kinds = Object.entries({
        ...{ blob, buffer, bitmap, canvas, offscreen, pixels, frame, url, dataUrl },
        file: new File([blob], "no type"),
        view: Uint8Array.of(7, ...new Uint8Array(buffer), 7).subarray(1, -1),
        blobUrl: URL.createObjectURL(blob),
        urlObject: new URL(url, location.href),
        openAi: { type: "image_url", image_url: { url: dataUrl, detail: "auto" } },
        openAiString: { type: "image_url", image_url: url },
      });
      const replies = [];
      for (const [kind, image] of kinds) replies.push([kind, await look(model, image)] as const);
      const loading = Object.assign(new Image(), { src: `${url}?unloaded` });
      replies.push(["img", await look(model, loading)] as const);
      const sizes = [bitmap.width, frame.displayWidth, offscreen.width, pixels?.width];
      const kept = sizes.every((size) => size === width) && buffer.byteLength === blob.size;
      frame.close();
      return { replies, kept };
    },
    { url: WIDE_URL, dataUrl },
  );
  for (const [kind, tokens] of replies) assertClose(tokens, WIDE.reply, kind);
  assert.ok(kept);
});

test("an image is taken as it is at the call, and other pixels give another reply", async () => {
  const { early, late, video, still } = await model.evaluate(async (model, url) => {
    const blob = await (await fetch(url)).blob();
    const [bitmap, bytes] = [await createImageBitmap(blob), await blob.bytes()];
    const { width, height } = bitmap;
    const canvas = Object.assign(document.createElement("canvas"), { width, height });
    const context = canvas.getContext("2d");
    context?.drawImage(bitmap, 0, 0);
    const frame = new VideoFrame(bitmap, { timestamp: 0 });
    const early = Promise.all([canvas, bitmap, frame, bytes].map((image) => look(model, image)));
    context?.fillRect(0, 0, width / 2, height);
    bitmap.close();
    frame.close();
    bytes.fill(0);
    const late = await look(model, canvas);

    const element = document.createElement("video");
    Object.assign(element, { srcObject: canvas.captureStream(), muted: true });
    const playing = element.play();
    context?.fillRect(0, 0, 1, 1);
    await playing;
    const copy = new OffscreenCanvas(width, height);
    copy.getContext("2d")?.drawImage(element, 0, 0);
    const video = await look(model, element);
    return { early: await early, late, video, still: await look(model, copy) };
  }, WIDE_URL);
  for (const tokens of early) assertClose(tokens, WIDE.reply);
  assert.ok(!isClose(late, WIDE.reply));
  assertClose(video, still, "a video");
});

test("EXIF's turns and transparency give what a person sees", async () => {
  // The eight files have the same stored pixels. These are the standard's turns of them.
  const turns = [
    [-1, 0, 0, 1],
    [-1, 0, 0, -1],
    [1, 0, 0, -1],
    [0, 1, 1, 0],
    [0, 1, -1, 0],
    [0, -1, -1, 0],
    [0, -1, 1, 0],
  ];
  const pairs = await model.evaluate(async (model, turns) => {
    const stored = await createImageBitmap(await (await fetch("/images/turned-1.jpg")).blob());
    const pairs = [];
    for (const [index, [a = 0, b = 0, c = 0, d = 0]] of turns.entries()) {
      const { width, height } = stored;
      const upright = a ? new OffscreenCanvas(width, height) : new OffscreenCanvas(height, width);
      const context = upright.getContext("2d");
      context?.setTransform(a, b, c, d, upright.width / 2, upright.height / 2);
      context?.drawImage(stored, -width / 2, -height / 2);
      const url = `/images/turned-${index + 2}.jpg`;
      pairs.push([await look(model, url), await look(model, upright), url] as const);
    }
    // Clear red, and black at a fifth.
    const stripes = (...pixels: number[]): ImageData =>
      new ImageData(
        Uint8ClampedArray.from({ length: 4096 }, (_, at) => pixels[(at >> 11) * 4 + (at % 4)] ?? 0),
        32,
      );
    const clear = await look(model, stripes(255, 0, 0, 0, 0, 0, 0, 51));
    const white = await look(model, stripes(255, 255, 255, 255, 204, 204, 204, 255));
    return [...pairs, [clear, white, "transparency"] as const];
  }, turns);
  for (const [actual, expected, name] of pairs) assertClose(actual, expected, name);
  const [first, ...others] = pairs.map(([tokens]) => tokens);
  assert.ok(others.every((other) => !isClose(other, first ?? [])));
});

/** A black PNG with one bit for each pixel. */
function blackPng(width: number, height: number): Buffer {
  const number = (value: number): Buffer => Buffer.from(value.toString(16).padStart(8, "0"), "hex");
  const chunk = (type: string, ...data: Buffer[]): Buffer[] => {
    const body = Buffer.concat([Buffer.from(type), ...data]);
    return [number(body.length - 4), body, number(crc32(body))];
  };
  return Buffer.concat([
    pictureBytes("blots-wide.png").subarray(0, 8),
    ...chunk("IHDR", number(width), number(height), Buffer.of(1, 0, 0, 0, 0)),
    ...chunk("IDAT", deflateSync(Buffer.alloc((1 + Math.ceil(width / 8)) * height))),
    ...chunk("IEND"),
  ]);
}

test("a file is decoded only when the encoder reads it, and never past the limit", async () => {
  writeFileSync(join(project, "vast.png"), blackPng(16_000, 9000));
  writeFileSync(join(project, "black.png"), blackPng(64, 48));
  const scopes: { evaluate(script: string): Promise<unknown> }[] = [
    page,
    page.workers()[0] ?? assert.fail(),
  ];
  for (const scope of scopes) {
    await scope.evaluate(`{ const decode = createImageBitmap; globalThis.decodes = 0;
      globalThis.createImageBitmap = (...args) => (decodes++, decode(...args)); } null`);
  }
  const decodes = (): Promise<unknown[]> => Promise.all(scopes.map((it) => it.evaluate("decodes")));
  const vast = await failureOf(model, (model) => look(model, "/vast.png"));
  assertFailure(vast, "invalid_request", /content\[0\].*16000 x 9000.*128 megapixels/);
  await model.evaluate((model) => model.countTokens(askingFor("/black.png")));
  assert.deepEqual(await decodes(), [0, 0]);
  await model.evaluate(async (model) => {
    for (const image of ["/black.png", "/images/palette.png", "/black.png"])
      await look(model, image);
  });
  assert.deepEqual(await decodes(), [0, 2]);
});

test("what is no image is refused with its place, and the model goes on", async () => {
  writeFileSync(join(project, "cut.png"), pictureBytes("blots-tall.png").subarray(0, 100));
  const other = await serve();
  const cases: [unknown, Failure["code"], RegExp][] = [
    [7, "invalid_request", /an image is a URL, a Blob/],
    [{ type: "image_url", image_url: {} }, "invalid_request", /an image is a URL/],
    ["/index.html", "invalid_request", /can't decode/],
    ["/cut.png", "invalid_request", /can't decode/],
    ["data:image/png;base64,@", "invalid_request", /data URL is malformed/],
    ["/absent.png?key=secret", "download_failed", /answered 404$/],
    [other + WIDE_URL, "download_failed", /CORS/],
  ];
  for (const [image, code, message] of cases) {
    const failure = await failureOf(model, (model, image) => look(model, image), image);
    assertFailure(failure, code, message);
    assert.match(failure.place ?? "", /^messages\[0\]/, failure.message);
  }
  const foreign = await failureOf(
    model,
    (model, src) => look(model, Object.assign(new Image(), { src })),
    other + WIDE_URL,
  );
  assertFailure(foreign, "invalid_request", /another origin.*crossOrigin/);
  const empty = await failureOf(model, (model) => look(model, new OffscreenCanvas(0, 0)));
  assertFailure(empty, "invalid_request", /^messages\[0\]\.content\[0\]/);
  const content = [{ type: "image", image: WIDE_URL }];
  const system = { messages: [{ role: "system", content }, ...HELLO.messages] } as ChatRequest;
  const misplaced = await failureOf(model, (model, request) => model.chat(request), system);
  assertFailure(misplaced, "invalid_request", /messages\[0\].*image/);
  await assertRecorded(model, WIDE);
});

test("a model that can't see says so, and still writes", async () => {
  for (const source of ["/tiny", "/tiny.gguf"]) {
    const blind = await load(page, source, { backend: "cpu" });
    const before = await chat(blind, { prompt: "a", maxTokens: 4 });
    const failure = await failureOf(blind, (model, url) => look(model, url), WIDE_URL);
    assertFailure(failure, "model_unsupported", /image/);
    assert.equal((await chat(blind, { prompt: "a", maxTokens: 4 })).text, before.text);
    await blind.evaluate((model) => model.dispose());
  }
});

test("a request whose image never comes can be aborted, and holds up no other", async () => {
  const origin = await serve(() => true);
  const outcomes = await page.evaluate(async (url) => {
    const model = await (await import("tokenrail")).load("/vision/qwen35", { backend: "cpu" });
    const stop = new AbortController();
    const waiting = model.chat({ ...askingFor(url), signal: stop.signal });
    const orphan = model.chat(askingFor(url)).catch((error: unknown) => error);
    await model.chat({ prompt: "a", maxTokens: 1 });
    stop.abort();
    const { finishReason } = await waiting;
    await model.dispose();
    return [finishReason, ((await orphan) as Failure).code];
  }, `${origin}/never.png`);
  assert.deepEqual(outcomes, ["abort", "disposed"]);
});

test("an agent keeps what a canvas showed, and `tokenrail/openai` takes one", async () => {
  const { resent, logprobs, responded } = await model.evaluate(
    async (model, { url, dist }) => {
      const bitmap = await createImageBitmap(await (await fetch(url)).blob());
      const canvas = new OffscreenCanvas(bitmap.width, bitmap.height);
      canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
      const { openAI } = (await import(`${dist}/openai.js`)) as typeof Dialect;
      const { messages, maxTokens } = askingFor(canvas);
      const { chat, responses } = openAI(model);
      const completion = chat.completions.create({
        ...{ messages, max_tokens: maxTokens, temperature: 0, logprobs: true },
      });
      const response = responses.create({ input: messages, max_output_tokens: 1 });
      const running = model.agent({ messages, maxTokens });
      canvas.width = 1;
      const [asked] = structuredClone((await running).messages);
      const [part] = asked?.content as unknown as [{ image: unknown }];
      return {
        resent: await look(model, part.image),
        logprobs: (await completion).choices[0].logprobs?.content.map(({ logprob }) => logprob),
        responded: (await response).usage?.input_tokens,
      };
    },
    { url: WIDE_URL, dist: DIST },
  );
  assertClose(resent, WIDE.reply);
  assertClose(
    WIDE.reply.map(([id], index) => [id, logprobs?.[index] ?? NaN]),
    WIDE.reply,
  );
  assert.equal(responded, WIDE.tokens?.length);
});
