/**
 * What the browser tests share. They meet the package as its users do: the packed tarball,
 * installed outside the checkout, on a page with no bundler. Run them with `cargo xtask test`.
 */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";

import { chromium, type JSHandle, type Page } from "playwright-core";
import type { ChatRequest, ChatResult, DeviceInfo, LoadOptions, Model } from "tokenrail";
import type { SelftestOptions, TokenrailError } from "tokenrail";

import { isolate, listen, type Mounts, serveFile } from "../../www/server/static.js";

/** The options of a test whose kernels take a software adapter long to compile. */
export const SLOW = {
  skip: !process.env.TOKENRAIL_TEST_SLOW && "`cargo xtask test --only webgpu`",
};

/** Something that `cargo xtask test` has set up. */
export function provided(
  name:
    | "AGENTS"
    | "BINARY"
    | "BROWSER"
    | "ENCODER"
    | "GRANITE"
    | "LAVAPIPE"
    | "MODEL"
    | "MPNET"
    | "MULTILINGUAL"
    | "PROJECT"
    | "PYTHON"
    | "RERANKER"
    | "TRANSCRIPTS"
    | "VISION",
): string {
  const value = process.env[`TOKENRAIL_TEST_${name}`];
  assert.ok(value, `TOKENRAIL_TEST_${name} is not set: run these tests with \`cargo xtask test\``);
  return value;
}

/** Runs the native binary, and gives what it prints. */
export function tokenrail(args: string[], input = ""): string {
  const options = { input, encoding: "utf8", maxBuffer: 1 << 28, stdio: "pipe" } as const;
  return execFileSync(provided("BINARY"), args, options);
}

export const TINY = resolve("tests/fixtures/tiny-llama");
/** Keeps the tiny model from ending its reply. */
export const NEVER_END = { logitBias: { 2: -100 } };
export const HELLO = { messages: [{ role: "user", content: "Hello" }], maxTokens: 8 } as const;

/** A user's project, with the package installed. */
export const project = mkdtempSync(join(tmpdir(), "tokenrail-test-"));
after(() => rmSync(project, { recursive: true }));
cpSync(provided("PROJECT"), project, { recursive: true });
export const DIST = "/node_modules/tokenrail/dist";
const importMap = JSON.stringify({ imports: { tokenrail: `${DIST}/index.js` } });
const html = `<!doctype html><script type="importmap">${importMap}</script><input type="file" multiple>`;
writeFileSync(join(project, "index.html"), html);

/** Writes the tiny model as a GGUF at `/tiny.gguf`, and gives its path. */
export function tinyGguf(): string {
  const path = join(project, "tiny.gguf");
  tokenrail(["convert", TINY, path, "--type", "F32"]);
  return path;
}

export const mounts: Mounts = {
  "": project,
  "/tiny": TINY,
  "/sharded": `${TINY}-sharded`,
  "/hub/owner/repo/resolve/main": TINY,
  "/real": provided("MODEL"),
};

/** Stands in for a server with some habit. It answers and gives true, or leaves the request be. */
export type Quirk = (
  request: IncomingMessage,
  response: ServerResponse,
) => boolean | Promise<boolean>;

/** Runs a script in the worker before any of its own. */
export function beforeWorker(script: string): Quirk {
  return ({ url }, response) => {
    if (url !== `${DIST}/worker.js`) return false;
    response.writeHead(200, { "content-type": "text/javascript" });
    response.end(`${script};\n${readFileSync(join(project, url), "utf8")}`);
    return true;
  };
}

/** Makes the page cross-origin isolated, and then applies any other quirk. */
export function isolated(quirk?: Quirk): Quirk {
  return (request, response) => {
    isolate(response);
    return quirk?.(request, response) ?? false;
  };
}

/** Serves the mounts, until the file's tests end. */
export async function serve(quirk?: Quirk): Promise<string> {
  const { server, origin } = await listen((request, response) => {
    void Promise.resolve(quirk?.(request, response)).then(async (answered) => {
      if (!answered) await serveFile(mounts, request, response);
    });
  });
  server.unref();
  return origin;
}

/** They replace Playwright's own list, so those of it that matter here are repeated. */
const UNWANTED_FEATURES = [
  // Chromium builds the address bar's popups for each window, which is most of a page's cost.
  "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup",
  "AimEnabled,DestroyProfileOnBrowserClose,LensOverlay,MediaRouter,OptimizationHints",
  "AvoidUnnecessaryBeforeUnloadCheckSync,NetworkTimeServiceQuerying,PaintHolding",
];

/** Starts Chromium with SwiftShader or with no adapter, whatever GPU the machine has. */
export async function launch(
  adapter: "software" | "none",
): Promise<(origin?: string) => Promise<Page>> {
  const software = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"];
  const browser = await chromium.launch({
    executablePath: provided("BROWSER"),
    args: [
      ...(adapter === "software" ? software : ["--disable-gpu"]),
      "--use-fake-device-for-media-stream",
      `--disable-features=${UNWANTED_FEATURES.join(",")}`,
    ],
  });
  after(() => browser.close());
  return async (origin) => {
    const page = await (await browser.newContext()).newPage();
    page.context().setDefaultTimeout(120_000);
    await page.goto(origin ?? (await serve()));
    return page;
  };
}

export function load(
  page: Page,
  source: string,
  options: LoadOptions = {},
): Promise<JSHandle<Model>> {
  return page.evaluateHandle(
    async (input) => (await import("tokenrail")).load(input.source, input.options),
    { source, options },
  );
}

export async function chat(model: JSHandle<Model>, request: ChatRequest): Promise<ChatResult> {
  const reply = async (model: Model, request: string): Promise<string> =>
    JSON.stringify(await model.chat(JSON.parse(request) as ChatRequest));
  return JSON.parse(await model.evaluate(reply, JSON.stringify(request))) as ChatResult;
}

/** Runs the conformance suite, and gives the device that passed it. */
export async function assertConforms(page: Page, options: SelftestOptions): Promise<DeviceInfo> {
  const { verdicts, passed, ...device } = await page.evaluate(
    async (options) => (await import("tokenrail")).selftest(options),
    options,
  );
  assert.deepEqual(
    verdicts.filter((verdict) => verdict.failure),
    [],
  );
  assert.ok(passed && verdicts.length > 20);
  return device;
}

export type Failure = Pick<TokenrailError, "code" | "message" | "place">;

/** Runs a function in the page, and gives the `TokenrailError` that it must reject with. */
export async function failureOf<T, A>(
  on: JSHandle<T>,
  action: (target: T, input: A) => Promise<unknown>,
  input?: A,
): Promise<Failure> {
  const script = `async (target, input) => {
    const { TokenrailError } = await import("tokenrail");
    const error = await (${action.toString()})(target, input).then(() => "it succeeded", (e) => e);
    if (!(error instanceof TokenrailError)) throw new Error("no TokenrailError: " + error);
    return { code: error.code, message: error.message, place: error.place };
  }`;
  const inPage = await on.evaluateHandle<(target: unknown, input: unknown) => Promise<Failure>>(
    `(${script})`,
  );
  return inPage.evaluate((run, [target, input]) => run(target, input), [on, input as unknown]);
}

/** The error that loading a model must give. */
export async function loadFailure(
  page: Page,
  source: unknown,
  options: object = {},
): Promise<Failure> {
  const api = await page.evaluateHandle(() => import("tokenrail"));
  return failureOf(api, ({ load }, args) => load(...args), [source, options] as [string, object]);
}

export function assertFailure(failure: Failure, code: Failure["code"], message: RegExp): void {
  assert.equal(failure.code, code, failure.message);
  assert.match(failure.message, message);
}

/** A logit bias for each of the tiny model's tokens that holds `text`. */
export function biasOn(text: string, bias: number): Record<number, number> {
  const { model } = JSON.parse(readFileSync(join(TINY, "tokenizer.json"), "utf8")) as {
    model: { vocab: Record<string, number> };
  };
  const holding = Object.entries(model.vocab).filter(([piece]) => piece.includes(text));
  return Object.fromEntries(holding.map(([, id]) => [id, bias]));
}
