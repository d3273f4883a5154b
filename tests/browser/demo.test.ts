/** The demo's conversations, playground and small screens, in Chromium. */

import { test } from "node:test";

import { testDemo } from "./demo.js";
import { launch } from "./harness.js";
import { chromiumTab } from "./tab.js";

const open = await launch("none");

test("the demo", (t) => testDemo(t, async (url) => chromiumTab(await open(url))));
