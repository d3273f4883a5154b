/** The demo's models and its offline use, in Chromium. */

import { test } from "node:test";

import { launch } from "./harness.js";
import { limitQuota } from "./network.js";
import { chromiumTab, type OpenTab } from "./tab.js";
import { testFullStorage, testModels, testOffline } from "./visits.js";

const openPage = await launch("none");
const open: OpenTab = async (url) => chromiumTab(await openPage(url));

test("models", (t) => testModels(t, open));
test("offline", (t) => testOffline(t, open));
test("full storage", (t) =>
  testFullStorage(t, async (url) => {
    const page = await openPage(url);
    await limitQuota(page, 1);
    return chromiumTab(page);
  }));
