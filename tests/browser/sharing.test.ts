/** One model for a page's loads and a site's tabs, and what becomes of it when they go. */

import assert from "node:assert/strict";
import { resolve } from "node:path";
import { test } from "node:test";

import type { JSHandle, Page } from "playwright-core";
import type { Model } from "tokenrail";

import { NO_FIREFOX } from "./firefox.js";
import { assertFailure, chat, failureOf, HELLO, launch, load } from "./harness.js";
import { mounts, NEVER_END, serve, TINY } from "./harness.js";
import { assertClose, teach, WIDE, WIDE_URL } from "./pictures.js";
import { firefoxTabs } from "./tab.js";

interface Watch {
  /** How many of the page's workers have not been ended. */
  workers: number;
  /** How many more of their messages reach the page. */
  messages: number;
}
declare const watch: Watch;

const CPU = { backend: "cpu" } as const;
const LONG = { ...HELLO, ...NEVER_END, maxTokens: 100 };

async function watched(page: Page): Promise<Page> {
  await page.evaluate(() => {
    const watch: Watch = { workers: 0, messages: Infinity };
    class Watched extends Worker {
      #hasEnded = false;
      constructor(...given: ConstructorParameters<typeof Worker>) {
        super(...given);
        watch.workers++;
        this.addEventListener("message", (event) => {
          if (watch.messages-- <= 0) event.stopImmediatePropagation();
        });
      }
      override terminate(): void {
        if (!this.#hasEnded) watch.workers--;
        this.#hasEnded = true;
        super.terminate();
      }
    }
    Object.assign(globalThis, { watch, Worker: Watched });
  });
  return page;
}

async function tabBeside(page: Page): Promise<Page> {
  const tab = await page.context().newPage();
  await tab.goto(page.url());
  return watched(tab);
}

function workersOf(...pages: Page[]): Promise<number[]> {
  return Promise.all(pages.map((page) => page.evaluate(() => watch.workers)));
}

async function untilNoWorker(page: Page): Promise<void> {
  await page.waitForFunction(() => watch.workers === 0, undefined, { polling: 20 });
}

function dispose(model: JSHandle<Model>): Promise<void> {
  return model.evaluate((model) => model.dispose());
}

/** Starts one request that has begun when the holder goes quiet, and one that waits behind it. */
async function strand(holder: Page, guest: JSHandle<Model>): Promise<() => Promise<string[]>> {
  await holder.evaluate(() => (watch.messages = 3));
  const outcomes = await guest.evaluateHandle(
    async (model, [long, short]) => {
      const stream = model.stream(long);
      await stream.next();
      const rest = async (): Promise<string> => {
        for await (const event of stream) if (event.type === "result") break;
        return "it ended";
      };
      const replies = [rest(), model.chat(short).then(({ text }) => text)];
      return replies.map((reply) => reply.catch(String));
    },
    [LONG, HELLO] as const,
  );
  return () => outcomes.evaluate((outcomes) => Promise.all(outcomes));
}

const GONE = "TokenrailError: the tab that ran the model closed or froze: send the request again";

mounts["/a/model"] = mounts["/b/model"] = TINY;
mounts["/llama3"] = resolve("tests/fixtures/families/llama3");
mounts["/adapters"] = resolve("tests/fixtures/adapters");
const open = await launch("none");

test("tabs share a model, and go on when its tab closes", async () => {
  const first = await watched(await open());
  const second = await tabBeside(first);
  const [one, two] = [await load(first, "/tiny", CPU), await load(second, "/tiny", CPU)];
  assert.deepEqual(await workersOf(first, second), [1, 0]);
  assert.equal(await two.evaluate(({ cache }) => cache), "hit");
  const hello = (await chat(one, HELLO)).text;
  await dispose(one);
  assert.equal((await chat(two, HELLO)).text, hello);

  const outcomes = await strand(first, two);
  await first.close();
  assert.deepEqual(await outcomes(), [GONE, hello]);
  assert.deepEqual(await workersOf(second), [1]);

  // A canvas's pixels reach the other tab too.
  const third = await tabBeside(second);
  const seeing = [
    await load(second, "/vision/qwen35", CPU),
    await load(third, "/vision/qwen35", CPU),
  ];
  const tokens = await (
    await teach(third)
  ).evaluate(
    async ([model, url]) => {
      const blob = await (await fetch(url)).blob();
      return Promise.all([blob, await createImageBitmap(blob)].map((it) => look(model, it)));
    },
    [seeing[1] ?? assert.fail(), WIDE_URL] as const,
  );
  for (const each of tokens) assertClose(each, WIDE.reply);
  assert.deepEqual(await workersOf(second, third), [2, 0]);

  for (const model of [two, ...seeing.slice(0, 1)]) await dispose(model);
  assert.deepEqual(await workersOf(second), [1]);
  await third.close();
  await untilNoWorker(second);
  await second.close();
});

test("a page's loads share a worker, which ends with the last of them", async () => {
  const page = await watched(await open());
  const models = await page.evaluateHandle(async (options) => {
    const { load } = await import("tokenrail");
    const stop = new AbortController();
    // As React's strict mode has it: the first load is given up while others wait for it.
    const given = load("/tiny", {
      ...options,
      signal: stop.signal,
      onProgress: () => stop.abort(),
    });
    const [, ...models] = await Promise.all([
      given.catch(String),
      load("/tiny", options),
      load("/tiny", options),
    ]);
    return [...models, await load("/tiny", options)];
  }, CPU);
  assert.deepEqual(await workersOf(page), [1]);

  const own = await load(page, "/tiny", { ...CPU, share: false });
  const other = await load(page, "/tiny", { ...CPU, context: 256 });
  assert.deepEqual(await workersOf(page), [3]);
  const expected = (await chat(own, LONG)).text;
  for (const model of [own, other]) await dispose(model);

  const outcomes = await models.evaluate(async ([first, second, third], request) => {
    const stop = new AbortController();
    const endless = { ...request, maxTokens: 2000 };
    const replies = [
      first?.chat(endless),
      second?.chat(endless),
      third?.chat({ ...endless, signal: stop.signal }),
      third?.chat(request),
    ].map(async (reply) => reply);
    const settled = replies.map((reply) =>
      reply.then(
        (result) => (result?.finishReason === "abort" ? "abort" : result?.text),
        (error: unknown) => (error as { code: string }).code,
      ),
    );
    // By now they have been sent.
    await new Promise((resolve) => setTimeout(resolve));
    stop.abort();
    await Promise.all([first?.dispose(), second?.dispose()]);
    return Promise.all(settled);
  }, LONG);
  assert.deepEqual(outcomes, ["disposed", "disposed", "abort", expected]);
  assert.deepEqual(await workersOf(page), [1]);
  await models.evaluate((models) => models[2]?.dispose());
  await untilNoWorker(page);
  await page.close();
});

test("other tokens and adapters stay apart, and no token is told to the origin", async () => {
  const page = await watched(await open());
  const told = await page.evaluateHandle(() => {
    const told: unknown[] = [];
    globalThis.BroadcastChannel = class extends BroadcastChannel {
      override postMessage(message: unknown): void {
        told.push(this.name, message);
        super.postMessage(message);
      }
    };
    return told;
  });
  const first = { ...CPU, token: "hf_secret", adapters: { a: "/adapters/llama3" } };
  const others = [{ token: "hf_secret2" }, { adapters: { a: "/adapters/llama3-patterns" } }];
  const workers = [];
  for (const change of [{}, {}, ...others]) {
    await load(page, "/llama3", { ...first, ...change });
    workers.push(...(await workersOf(page)));
  }
  assert.deepEqual(workers, [1, 1, 2, 3]);
  const all = await told.evaluate(async (it) =>
    JSON.stringify([it, await navigator.locks.query()]),
  );
  assert.match(all, /"type":"load"/);
  assert.doesNotMatch(all, /secret/);
  await page.close();
});

test("holders are found by resolved URLs, and are all pinged at once", async () => {
  const page = await watched(await open());
  const kinds = await page.evaluate(async (options) => {
    const { load } = await import("tokenrail");
    for (const path of ["/a/", "/b/"]) {
      history.pushState(null, "", path);
      await load("./model/", options);
      await load("owner/repo", { ...options, hub: "/hub" });
    }
    const { held = [] } = await navigator.locks.query();
    return [...new Set(held.flatMap(({ name }) => name?.match(/^tokenrail model \S+ \S+/) ?? []))];
  }, CPU);
  assert.deepEqual([kinds.length, ...(await workersOf(page))], [3, 3]);

  const order = await page.evaluate(
    async ([kinds, options]) => {
      // Two mute holders of each model, which go once both have been pinged.
      const order: string[] = [];
      const heard = new EventTarget();
      const gone = new Promise((resolve) => heard.addEventListener("both", resolve));
      for (const mute of ["x", "y"]) {
        for (const name of kinds.map((kind) => `${kind} ${mute}`)) {
          await new Promise((held) => void navigator.locks.request(name, () => (held(0), gone)));
          new BroadcastChannel(name).onmessage = () => {
            order.push(mute);
            if (new Set(order).size === 2) heard.dispatchEvent(new Event("both"));
          };
        }
      }
      await (await import("tokenrail")).load("/a/model/", options);
      return order;
    },
    [kinds, CPU] as const,
  );
  // One that is given up on has had some twenty pings.
  assert.ok(new Set(order.slice(0, 5)).size === 2, order.join());
  assert.deepEqual(await workersOf(page), [3]);
  await page.close();
});

test("a model that has changed since is not shared, and not swapped in", async () => {
  let [version, requests] = [1, 0];
  const origin = await serve(({ url }, response) => {
    if (url?.startsWith("/tiny")) requests++;
    const writeHead = response.writeHead.bind(response);
    response.writeHead = (status: number, headers?: unknown) =>
      writeHead(status, { ...(headers as object), etag: `"${version}"` });
    return false;
  });
  const first = await watched(await open(origin));
  const second = await tabBeside(first);
  const third = await tabBeside(first);
  const hello = (await chat(await load(third, "/tiny", CPU), HELLO)).text;
  const heir = await load(first, "/tiny", CPU);
  const old = await load(second, "/tiny", CPU);
  [version, requests] = [2, 0];
  await third.close();
  assert.deepEqual([(await chat(heir, HELLO)).text, requests], [hello, 0]);

  const fresh = await load(second, "/tiny", CPU);
  assert.equal(await fresh.evaluate(({ cache }) => cache), "stored");
  assert.deepEqual(await workersOf(first, second), [1, 1]);
  await first.close();
  const failure = await failureOf(old, (model, request) => model.chat(request), HELLO);
  assertFailure(failure, "worker_failed", /no longer has that version: `load` it again/);
  await second.close();
});

test("in Firefox too, a guest uses a model and takes it over", { skip: NO_FIREFOX }, async (t) => {
  const first = await (await firefoxTabs(t, {}))(await serve());
  const second = await first.duplicate();
  /** Gives the reply to a canvas, and how many workers hold a model. */
  async function ask(): Promise<[string, number]> {
    const { load } = await import("tokenrail");
    const scope = globalThis as { model?: Model };
    scope.model ??= await load("/vision/qwen35", { backend: "cpu" });
    const image = new OffscreenCanvas(64, 64);
    image.getContext("2d")?.fillRect(0, 0, 40, 64);
    const messages = [{ role: "user", content: [{ type: "image", image }] }] as const;
    const { text } = await scope.model.chat({ messages, maxTokens: 4 });
    const { held = [] } = await navigator.locks.query();
    return [text, held.filter(({ name }) => name?.startsWith("tokenrail model")).length];
  }
  const [text] = await first.evaluate(ask);
  assert.deepEqual(await second.evaluate(ask), [text, 1]);
  await first.close();
  assert.deepEqual(await second.evaluate(ask), [text, 1]);
});

test("guests go on when its tab crashes or freezes, and elect one successor", async () => {
  const first = await watched(await open());
  const tabs = [first, await tabBeside(first), await tabBeside(first)] as const;
  const one = await load(first, "/tiny", CPU);
  const [two, three] = [await load(tabs[1], "/tiny", CPU), await load(tabs[2], "/tiny", CPU)];
  const hello = (await chat(one, HELLO)).text;

  let outcomes = await strand(first, two);
  void (await first.context().newCDPSession(first)).send("Page.crash").catch(String);
  assert.deepEqual(await outcomes(), [GONE, hello]);
  assert.equal((await chat(three, HELLO)).text, hello);
  assert.deepEqual(await workersOf(tabs[1], tabs[2]), [1, 0]);

  outcomes = await strand(tabs[1], three);
  const session = await first.context().newCDPSession(tabs[1]);
  await session.send("Debugger.enable");
  await session.send("Debugger.pause");
  assert.deepEqual(await outcomes(), [GONE, hello]);
  assert.deepEqual(await workersOf(tabs[2]), [1]);
  await first.context().close();
});
