/** The demo in Firefox, and its agent with the model that `cargo xtask demo` serves. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { faultOf, HELD_OUT, SUGGESTED } from "./demo-questions.js";
import { ask, lastReply, testDemo } from "./demo.js";
import { NO_FIREFOX } from "./firefox.js";
import { launch, project, provided, tokenrail } from "./harness.js";
import { chromiumTab, firefoxTabs } from "./tab.js";
import { Host, Visitor } from "./visitor.js";

test("Firefox", { skip: NO_FIREFOX, timeout: 600_000 }, async (t) =>
  testDemo(t, await firefoxTabs(t, { "dom.webgpu.enabled": false })),
);

test("the default model", { timeout: 1_800_000 }, async (t) => {
  tokenrail(["convert", provided("GRANITE"), join(project, "granite.gguf"), "--type", "Q8_0"]);
  const host = await Host.start();
  host.served = "/granite.gguf";
  const page = await (await launch("none"))(host.url);
  const tab = chromiumTab(page);
  const visitor = new Visitor(tab);
  await page
    .getByRole("status")
    .filter({ hasText: /^granite$/ })
    .waitFor();

  await t.test("gets 17 of 20 questions that the page doesn't suggest", async (t) => {
    let right = 0;
    for (const [index, question] of HELD_OUT.entries()) {
      if (index > 0 && !question.follows) await tab.click("#agent .clear");
      const asked = Date.now();
      const seen = await ask(tab, question.ask);
      const fault = faultOf(question, seen, asked);
      if (!fault) right++;
      t.diagnostic(`${fault || "right"}: ${question.ask} ${JSON.stringify(seen)}`);
    }
    t.diagnostic(`${right} of ${HELD_OUT.length}`);
    assert.ok(right >= 17, `only ${right}`);
  });

  await t.test("gets the page's own questions right", async () => {
    for (const question of SUGGESTED) {
      await tab.click("#agent .clear");
      const asked = Date.now();
      await tab.click("#agent .choices button", question.ask);
      const seen = await lastReply(tab);
      assert.equal(faultOf(question, seen, asked), "", JSON.stringify(seen));
    }
  });

  await t.test("gives the right date in the regex sample", async () => {
    await tab.click("[role=tab]", "Playground");
    await tab.click("#kinds label", "Regex");
    await tab.click("#constrain");
    assert.match(await visitor.reads("#tokens[aria-busy=false]", /./), /July 20, 1969/);
  });
});
