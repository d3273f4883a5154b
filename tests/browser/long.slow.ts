/** Long prompts that take minutes. */

import { test } from "node:test";

import { launch } from "./harness.js";
import { assertLongConversation, assertOutlivesReload } from "./prefixes.js";

const open = await launch("software");

test("a conversation of 70,000 tokens runs on the defaults, and its next turn reads only what is new", () =>
  assertLongConversation(70_000));

test("a system prompt outlives a reload on WebGPU, which does not take the CPU's", async () => {
  const page = await open();
  await assertOutlivesReload(page, { backend: "cpu" });
  await assertOutlivesReload(page, { backend: "webgpu" });
});
