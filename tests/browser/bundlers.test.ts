/** One small app, built each way that people build theirs, through each thing that can go wrong. */

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { promisify } from "node:util";

import type { Page } from "playwright-core";
import type * as Tokenrail from "tokenrail";
import type * as Masks from "tokenrail/masks";
import * as vite from "vite";
import webpack from "webpack";

import { isolate } from "../../www/server/static.js";
import { chat, DIST, HELLO, launch, load, mounts, project, serve, tinyGguf } from "./harness.js";
import { SLOW } from "./harness.js";
import { limitQuota, loseDevice, Network, until } from "./network.js";
import { assertClose, teach, WIDE, WIDE_URL } from "./pictures.js";

declare const app: typeof Tokenrail & typeof Masks;

const open = await launch("software");
const size = readFileSync(tinyGguf()).length;
const hello = (await chat(await load(await open(), "/tiny", { backend: "cpu" }), HELLO)).text;

/** Writes an app that takes the package from these two places, and gives its folder. */
function writeApp(name: string, main: string, masks: string): string {
  const folder = join(project, name);
  mkdirSync(folder);
  const script = `import { clearCache, listCache, load } from "${main}";
    import { createVocabulary } from "${masks}";
    globalThis.app = { clearCache, listCache, load, createVocabulary };`;
  writeFileSync(join(folder, "main.js"), script);
  writeFileSync(
    join(folder, "index.html"),
    '<!doctype html><script type="module" src="./main.js"></script>',
  );
  return folder;
}

/** Serves a folder under a path, isolated, with a policy that has no `unsafe-eval`. */
async function host(name: string, folder: string, cdn = ""): Promise<string> {
  mounts[`/apps/${name}`] = folder;
  const scripts = `script-src 'self' 'wasm-unsafe-eval' ${cdn}`;
  const origin = await serve((_, response) => {
    isolate(response);
    response.setHeader(
      "content-security-policy",
      `${scripts}; worker-src 'self' ${cdn && `blob: ${cdn}`}`,
    );
    return false;
  });
  return `${origin}/apps/${name}/`;
}

const SETUPS: Record<string, () => Promise<string>> = {
  "a plain script": () => host("plain", writeApp("plain", `${DIST}/index.js`, `${DIST}/masks.js`)),
  async "a CDN"() {
    const { origin } = await Network.start();
    const folder = writeApp("cdn", `${origin}${DIST}/index.js`, `${origin}${DIST}/masks.js`);
    return host("cdn", folder, origin);
  },
  async "Vite's build"() {
    const root = writeApp("vite", "tokenrail", "tokenrail/masks");
    await vite.build({ root, base: "/apps/vite/", logLevel: "warn" });
    return host("vite", join(root, "dist"));
  },
  async "Vite's dev server"() {
    const root = writeApp("dev", "tokenrail", "tokenrail/masks");
    const headers = {
      "cross-origin-opener-policy": "same-origin",
      "cross-origin-embedder-policy": "require-corp",
    };
    const server = await vite.createServer({
      root,
      logLevel: "warn",
      server: { host: "127.0.0.1", port: 0, headers },
    });
    await server.listen();
    stops.push(() => server.close());
    return server.resolvedUrls?.local[0] ?? "";
  },
  async webpack() {
    const context = writeApp("webpack", "tokenrail", "tokenrail/masks");
    const config = {
      context,
      entry: "./main.js",
      mode: "production",
      output: { path: join(context, "dist") },
    } as const;
    const compiler = webpack(config);
    const stats = await promisify(compiler.run.bind(compiler))();
    assert.deepEqual(stats?.toJson().errors, []);
    const others = stats
      .toJson()
      .warnings?.filter(({ message }) => !/size limit|performance/.test(message));
    assert.deepEqual(others, []);
    writeFileSync(
      join(context, "dist/index.html"),
      '<!doctype html><script src="main.js"></script>',
    );
    return host("webpack", join(context, "dist"));
  },
};
const stops: (() => Promise<void>)[] = [];
after(() => Promise.all(stops.map((stop) => stop())));

async function ready(page: Page): Promise<Page> {
  await until(() => page.evaluate(() => "app" in globalThis));
  return page;
}

/** How the cache was used, the threads, and the reply. */
function use(page: Page, url: string): Promise<unknown[]> {
  return page.evaluate(
    async ({ url, request }) => {
      const model = await app.load(url, { backend: "cpu", threads: 2 });
      const { text } = await model.chat(request);
      await model.dispose();
      return [model.cache, model.threads, text];
    },
    { url, request: HELLO },
  );
}

for (const [name, setUp] of Object.entries(SETUPS)) {
  test(`under ${name}`, { timeout: 300_000 }, async (t) => {
    const [address, network] = [await setUp(), await Network.start()];
    const [page, url] = [await ready(await open(address)), `${network.origin}/tiny.gguf`];
    const hosts = new Set<string>();
    page
      .context()
      .on("request", (request) => hosts.add(new URL(request.url().replace("blob:", "")).hostname));

    await t.test("a dropped connection is taken up, not started again", async () => {
      network.drops = [size >> 1];
      assert.deepEqual(await use(page, url), ["stored", 2, hello]);
      // The browser loses what it had not yet handed on. `loading.test.ts` checks the exact byte.
      const [first, resumed = 0, ...more] = network.starts;
      assert.deepEqual([first, more], [0, []]);
      assert.ok(resumed > 0 && resumed <= size >> 1, String(resumed));
    });
    await t.test("after a reload it opens with the model's server gone", async () => {
      network.down = true;
      await page.reload();
      assert.deepEqual(await use(await ready(page), url), ["hit", 2, hello]);
      network.down = false;
    });
    await t.test("two tabs download it once", async () => {
      const other = await page.context().newPage();
      await other.goto(address);
      await (await ready(other)).evaluate(() => app.clearCache());
      const release = network.hold();
      const first = use(page, url);
      await until(() => other.evaluate(async () => (await app.listCache()).length > 0));
      const second = use(other, url);
      await until(() => other.workers().length > 0);
      setTimeout(release, 700);
      assert.deepEqual(
        [await first, await second],
        [
          ["stored", 2, hello],
          ["hit", 2, hello],
        ],
      );
      await other.close();
    });
    await t.test("a full quota stops nothing, and leaves nothing behind", async () => {
      await page.evaluate(() => app.clearCache());
      await limitQuota(page, size >> 1);
      assert.deepEqual(await use(page, url), ["none", 2, hello]);
      assert.equal(await page.evaluate(async () => (await app.listCache()).length), 0);
    });
    await t.test("a lost GPU is a typed error", name === "Vite's build" ? {} : SLOW, async () => {
      const model = await page.evaluateHandle(
        (url) => app.load(url, { backend: "webgpu", context: 8 }),
        url,
      );
      await loseDevice(page);
      const code = await model.evaluate((model) =>
        model
          .chat({ prompt: "1" })
          .then(String, (error: unknown) => (error as { code: string }).code),
      );
      assert.equal(code, "device_lost");
    });
    await t.test("the code for images is fetched at the first one", async () => {
      const tokens = await (
        await teach(page)
      ).evaluate(
        async ({ origin, url }) => {
          const model = await app.load(`${origin}/vision/qwen35`, { backend: "cpu", cache: false });
          return look(model, origin + url).finally(() => model.dispose());
        },
        { origin: network.origin, url: WIDE_URL },
      );
      assertClose(tokens, WIDE.reply);
    });
    await t.test("the mask engine runs alone", async () => {
      const mask = await page.evaluate(async () => {
        const vocabulary = await app.createVocabulary({
          tokens: ["a", "b", "ab", null],
          endTokens: [3],
        });
        return vocabulary.compile({ regex: "ab+" }).mask()[0];
      });
      assert.equal(mask, 0b0101);
    });
    assert.deepEqual([...hosts], ["127.0.0.1"]);
    await page.close();
  });
}
