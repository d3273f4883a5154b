/** The demo page, served as `cargo xtask demo` serves it. */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";

import type { Locator } from "playwright-core";

import { launch, project, provided, tinyGguf, tokenrail } from "./harness.js";

const model = join(project, "Smol.gguf");
tokenrail(["convert", provided("MODEL"), model, "--type", "Q8_0"]);
const server = spawn("node", ["target/js/www/server/main.js", "target/site", model, "0"]);
after(() => server.kill());
const [origin = ""] = /http:\S+/.exec(String(await once(server.stdout, "data"))) ?? [];

const page = await (await launch("none"))(origin);
const errors: Error[] = [];
page.on("pageerror", (error) => errors.push(error));
const status = page.getByRole("status");
const lastReply = page.locator(".reply").last();

async function ask(mode: string, message: string): Promise<void> {
  await page.getByRole("radio", { name: mode }).check();
  await page.getByRole("textbox", { name: "Message" }).fill(message);
  await page.keyboard.press("Enter");
}

async function finished(): Promise<Locator> {
  await lastReply.and(page.locator("[aria-busy=false]")).waitFor();
  return lastReply;
}

test("it loads the served model, and says where it runs", async () => {
  await status.filter({ hasText: "Smol" }).waitFor();
  assert.equal(await page.locator("#backend").innerText(), "CPU");
  assert.match(await page.locator("#fallback").innerText(), /no WebGPU adapter/);
});

test("a tool call is shown as a card, and run", async () => {
  await ask("Tools", "What time is it in Tokyo?");
  const reply = await finished();
  assert.match(await reply.locator("h3").innerText(), /get_time/);
  assert.deepEqual(JSON.parse(await reply.locator(".arguments").innerText()), { city: "Tokyo" });
  assert.match(await reply.locator(".outcome").innerText(), /day.* \d+:\d\d/);
  assert.match(await reply.locator(".stats").innerText(), /tokens\/s/);
});

test("markup from the user and from the model stays text", async () => {
  const markup = "<img src=x><b>bold</b>";
  await page.getByRole("radio", { name: "JSON" }).check();
  await page.getByLabel("JSON Schema").fill(JSON.stringify({ const: markup }));
  await ask("JSON", markup);
  assert.equal(JSON.parse(await (await finished()).locator("pre").innerText()), markup);
  assert.equal(await page.locator(".user").last().innerText(), markup);
  assert.equal(await page.locator("#log img, #log b").count(), 0);
});

test("a broken schema is explained", async () => {
  for (const [schema, message] of [
    ["{", /not JSON/],
    ['{"type": "strnig"}', /#\/type/],
  ] as const) {
    await page.getByLabel("JSON Schema").fill(schema);
    await ask("JSON", "Anything");
    assert.match(await (await finished()).getByRole("alert").innerText(), message);
  }
});

test("chat streams, and Escape stops it", async () => {
  await ask("Chat", "Write a long story about a lighthouse keeper.");
  await lastReply.locator(".text").waitFor();
  await page.keyboard.press("Escape");
  assert.match(await (await finished()).locator(".stats").innerText(), /stopped/);
});

test("a wrong URL is explained, and a chosen file loads", async () => {
  await page.getByRole("button", { name: "Model" }).click();
  await page.getByLabel("Hugging Face id or URL").fill("./absent.gguf");
  await page.keyboard.press("Enter");
  await page
    .getByRole("alert")
    .filter({ hasText: /absent\.gguf.*404/ })
    .waitFor();
  await page.setInputFiles("#files", tinyGguf());
  await status.filter({ hasText: "tiny" }).waitFor();
  assert.ok(await page.getByRole("button", { name: "Send" }).isEnabled());
});

test("it fits a phone, and threw nothing on the way", async () => {
  await page.setViewportSize({ width: 340, height: 640 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 340);
  assert.deepEqual(errors, []);
});

test("its server gives ranges, and nothing outside the site", async () => {
  const part = await fetch(`${origin}models/Smol.gguf`, { headers: { range: "bytes=1-3" } });
  assert.deepEqual([part.status, await part.text()], [206, "GUF"]);
  for (const path of ["/../../Cargo.toml", "/%2e%2e%2f%2e%2e%2fCargo.toml", "/%"]) {
    const [response] = (await once(get(origin, { path }), "response")) as [IncomingMessage];
    assert.equal(response.resume().statusCode, 404, path);
  }
});
