/** The demo offline and with full storage in Chromium, and all of its visits in Firefox. */

import { test } from "node:test";

import { NO_FIREFOX } from "./firefox.js";
import { launch } from "./harness.js";
import { limitQuota } from "./network.js";
import { chromiumTab, firefoxTabs, type OpenTab } from "./tab.js";
import { Visitor } from "./visitor.js";
import { testFullStorage, testModels, testOffline, testReleases } from "./visits.js";

const openPage = await launch("none");

test("Chromium", async (t) => {
  const open: OpenTab = async (url) => chromiumTab(await openPage(url));
  await testReleases(t, open);
  await testOffline(t, open);
  await testFullStorage(t, async (url) => {
    const page = await openPage(url);
    await limitQuota(page, 1);
    return chromiumTab(page);
  });
});

async function fillStorage(): Promise<void> {
  const root = await navigator.storage.getDirectory();
  const file = await (await root.getFileHandle("filler", { create: true })).createWritable();
  const { quota = 0, usage = 0 } = await navigator.storage.estimate();
  // Less than the model.
  await file.truncate(quota - usage - (2 << 20));
  await file.close();
}

test("Firefox", { skip: NO_FIREFOX, timeout: 600_000 }, async (t) => {
  const open = await firefoxTabs(t, {
    "dom.quotaManager.temporaryStorage.fixedLimit": 200_000,
    "dom.webgpu.enabled": false,
  });
  await testReleases(t, open);
  await testModels(t, open);
  await testOffline(t, open);
  await testFullStorage(t, async (url) => {
    const tab = await open(url);
    await new Visitor(tab).reads("#report", /offline: +ready/);
    await tab.evaluate(fillStorage);
    return tab;
  });
});
