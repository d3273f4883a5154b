/** The demo's models and its offline use, in any browser. The tests of a group share one tab. */

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { TestContext } from "node:test";

import type { Release } from "../../www/src/page-cache.js";
import { project, tinyGguf } from "./harness.js";
import { Network, until } from "./network.js";
import { VISION } from "./pictures.js";
import type { OpenTab } from "./tab.js";
import { Host, Visitor } from "./visitor.js";

const LONG_NAME = "a-model-with-a-rather-long-name-Q4_K_M";
const tiny = tinyGguf();
for (const name of ["served", "other"])
  writeFileSync(join(project, `${name}.gguf`), readFileSync(tiny));
// Padded, so that a download which stalls half-way is past the header.
for (const name of ["slow", LONG_NAME])
  writeFileSync(join(project, `${name}.gguf`), Buffer.concat([readFileSync(tiny)], 3 << 20));

const network = await Network.start(
  ({ url }, response) => url === "/private.gguf" && !!response.writeHead(403).end(),
);
const urlOf = (name: string): string => `${network.origin}/${name}.gguf`;

/** Starts a download that stalls, and gives the way to let it go on. */
async function stall(visitor: Visitor, name: string): Promise<() => void> {
  const release = network.hold();
  await visitor.choose(urlOf(name));
  await visitor.reads("#status", /^Downloading: /);
  return release;
}

export async function testModels(t: TestContext, open: OpenTab): Promise<void> {
  const host = await Host.start();
  host.served = urlOf("served");
  const tab = await open(host.url);
  const visitor = new Visitor(tab);

  await t.test("a reload opens the model that was chosen, not the served one", async () => {
    await visitor.sees("served");
    const seen = await visitor.watchStatus();
    await visitor.choose(`${urlOf("other")}?download=true`);
    assert.equal(await visitor.focused(), "change-model", "the form closed round the focus");
    await visitor.sees("other");
    assert.match(await seen(), /Downloading/);
    assert.doesNotMatch(await seen(), /from this device/);
    await tab.reload();
    await visitor.sees("other");
  });

  await t.test("a row opens what was kept, whatever its query, and shows no download", async () => {
    network.down = true;
    const seen = await visitor.watchStatus();
    for (const name of ["served", "other"]) {
      await visitor.useRow(urlOf(name), "open");
      await visitor.sees(name);
    }
    network.down = false;
    assert.match(await seen(), /Opening from this device/);
    assert.doesNotMatch(await seen(), /Downloading|MB/);
  });

  await t.test(
    "a wrong URL, a photo and Cancel leave the model; advice suits the page",
    async () => {
      const wrong = [
        [urlOf("absent"), /absent\.gguf.*404/],
        [urlOf("private"), /access is denied.*drop that on this page/],
        ["file:///model.gguf", /can't fetch file: URLs.*from this device/],
      ] as const;
      for (const [source, problem] of wrong) {
        await visitor.choose(source);
        const told = await visitor.isTold(problem);
        assert.match(told, /other is still loaded/);
        assert.doesNotMatch(told, /Files?\b|`/);
      }
      await visitor.give(join(VISION, "pictures/logo.png"), "dropped");
      await visitor.isTold(/logo\.png.*other is still loaded/);

      const release = await stall(visitor, "slow");
      await tab.click("#cancel");
      await visitor.isTold(/slow was stopped. other is still loaded/);
      release();
      assert.equal(await visitor.focused(), "change-model");
      await visitor.sees("other");
      assert.equal(await visitor.write("yes"), "yes");
    },
  );

  await t.test("deleting a model stops its download, in this tab or another", async () => {
    const second = new Visitor(await tab.duplicate());
    await second.sees("other");
    for (const deleter of [second, visitor]) {
      const release = await stall(visitor, "slow");
      await deleter.useRow(urlOf("slow"), "delete");
      await visitor.isTold(/slow was stopped/);
      await deleter.hasRows(2);
      assert.doesNotMatch((await deleter.texts("#load-message")).join(), /not deleted/);
      release();
    }
    await second.tab.close();
  });

  await t.test("on a phone the progress and the name are whole", async () => {
    const cutOff = (): number[] =>
      Array.from(
        document.querySelectorAll("header, #status"),
        (it) => it.scrollWidth - it.clientWidth,
      );
    await tab.resize(320);
    const release = await stall(visitor, LONG_NAME);
    assert.deepEqual(await tab.evaluate(cutOff), [0, 0]);
    release();
    await visitor.sees(LONG_NAME);
    assert.deepEqual(await tab.evaluate(cutOff), [0, 0]);
    await tab.resize(1280);
  });

  await t.test("the served model stays deleted, until it is asked for", async () => {
    await visitor.choose(urlOf("served"));
    await visitor.sees("served");
    await visitor.useRow(urlOf("served"), "delete");
    await visitor.hasRows(2);
    await visitor.set("#source", "");
    const requests = network.starts.length;
    await tab.reload();
    await visitor.reads("#source", /served\.gguf/);
    await visitor.sees("No model");
    assert.equal(network.starts.length, requests);
    await tab.click("#presets button", "served with this page");
    await visitor.sees("served");
  });

  await t.test("Load takes the chosen file again, and a reload asks for it", async () => {
    await visitor.give(tiny, "picked");
    await visitor.sees("tiny");
    const [requests, seen] = [network.starts.length, await visitor.watchStatus()];
    await visitor.openForm();
    await visitor.set("#backend-choice", "cpu");
    await tab.click("#model-form .primary");
    await until(async () => (await seen()).endsWith("\ntiny"));
    assert.match(await seen(), /Opening from this device/);
    assert.equal(network.starts.length, requests);
    await tab.reload();
    await visitor.isTold(/choose tiny again/);
  });

  await t.test("with no model, Test tries the chosen back end, and reports its error", async () => {
    await visitor.set("#backend-choice", "webgpu");
    await tab.click("[role=tab]", "Device");
    await tab.click("#selftest");
    await visitor.reads("#report", /self-test: failed: .*WebGPU.*CPU, which is under Model/);
  });
  await tab.close();
}

export async function testOffline(t: TestContext, open: OpenTab): Promise<void> {
  let arrive = (): void => undefined;
  const late = new Promise<void>((resolve) => (arrive = resolve));
  const host = await Host.start(true, async ({ url }) => {
    if (url === "/site/service-worker.js") await late;
    return false;
  });
  host.served = urlOf("served");
  const visitor = new Visitor(await open(host.url));

  await t.test("a first visit whose service worker comes late works offline", async () => {
    await visitor.sees("served");
    arrive();
    await visitor.reads("#report", /offline: +ready/);
    [host.fault, network.down] = ["refuses", true];
    assert.equal(await visitor.write("no"), "no");
    await visitor.tab.reload();
    await visitor.sees("served");
    assert.equal(await visitor.write("yes"), "yes");
  });

  for (const fault of ["answers 502", "hangs"] as const) {
    await t.test(`the page comes from its copies when the host ${fault}`, async () => {
      host.fault = fault;
      await visitor.tab.reload();
      await visitor.sees("served");
    });
  }
  host.recover();
  network.down = false;
  await visitor.tab.close();
}

/** Two releases differ in a script and in a wasm module, each of which says which it is of. */
export async function testReleases(t: TestContext, open: OpenTab): Promise<void> {
  const { files } = JSON.parse(readFileSync("target/site/release.json", "utf8")) as Release;
  let [name, isWasmLost] = ["first", false];
  const host = await Host.start(false, ({ url = "", socket }, response) => {
    if (url.endsWith("/release.json"))
      return !!response.end(JSON.stringify({ name, files: [...files, "mark.js", "mark.wasm"] }));
    if (url.endsWith("/mark.wasm") && isWasmLost) return !!socket.destroy();
    return url.includes("/mark.") && !!response.end(name);
  });
  const visitor = new Visitor(await open(host.url));
  const marks = (): Promise<string[]> =>
    visitor.tab.evaluate(() => {
      const read = async (file: string): Promise<string> => (await fetch(file)).text();
      return Promise.all(["mark.js", "mark.wasm"].map((file) => read(file).catch(() => "lost")));
    });
  async function visit(fault?: Host["fault"]): Promise<string[]> {
    host.fault = fault;
    await visitor.tab.reload();
    await visitor.reads("#report", /offline: +ready/);
    return marks();
  }

  await t.test(
    "no visit mixes two releases, and the old stays until the new is whole",
    async () => {
      await visitor.reads("#report", /offline: +ready/);
      [name, isWasmLost] = ["second", true];
      assert.deepEqual(await visit(), ["second", "lost"]);
      assert.deepEqual(await visit("refuses"), ["first", "first"]);
      isWasmLost = false;
      assert.deepEqual(await visit(), ["second", "second"]);
      assert.deepEqual(await visit("refuses"), ["second", "second"]);
      const names = await visitor.tab.evaluate(() => caches.keys());
      assert.doesNotMatch(names.join(), /first/);
    },
  );
  await visitor.tab.close();
}

/** A tab from `open` has no room in its storage. */
export async function testFullStorage(t: TestContext, open: OpenTab): Promise<void> {
  await t.test("a model that there is no room to keep loads, with a notice", async () => {
    const visitor = new Visitor(await open((await Host.start()).url));
    await visitor.choose(urlOf("slow"));
    await visitor.isTold(/slow works, but this browser did not keep it/);
    await visitor.sees("slow");
    await visitor.tab.close();
  });
}
