/** Choosing, keeping and deleting the demo's models, in Chromium. The slow file has the rest. */

import { test } from "node:test";

import { launch } from "./harness.js";
import { chromiumTab } from "./tab.js";
import { testModels } from "./visits.js";

const open = await launch("none");

test("the demo's models", (t) => testModels(t, async (url) => chromiumTab(await open(url))));
