/** The demo page: as `cargo xtask demo` serves it, and then on a plain static host. */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { get, type IncomingMessage } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";

import { Ajv } from "ajv";
import type { Locator, Page } from "playwright-core";

import { launch, mounts, project, provided, serve, tinyGguf, tokenrail } from "./harness.js";
import { limitQuota, loseDevice, Network, until } from "./network.js";
import { pictureBytes, VISION } from "./pictures.js";

const model = join(project, "Smol.gguf");
tokenrail(["convert", provided("MODEL"), model, "--type", "Q8_0"]);
const server = spawn("node", ["target/js/www/server/main.js", "target/site", model, "0"]);
after(() => server.kill());
const [origin = ""] = /http:\S+/.exec(String(await once(server.stdout, "data"))) ?? [];

const open = await launch("software");
const page = await open(origin);
const errors: Error[] = [];
page.on("pageerror", (error) => errors.push(error));

async function tab(name: string, on = page): Promise<Locator> {
  await on.getByRole("tab", { name }).click();
  return on.getByRole("tabpanel", { name });
}

async function ask(name: string, message: string, on = page): Promise<Locator> {
  const panel = await tab(name, on);
  await panel.getByRole("textbox", { name: "Message" }).fill(message);
  await on.keyboard.press("Enter");
  return panel.locator(".reply").last();
}

async function done(part: Locator): Promise<Locator> {
  await part.and(part.page().locator("[aria-busy=false]")).waitFor();
  return part;
}

function loaded(name: string, on = page): Promise<void> {
  return on.getByRole("status").filter({ hasText: name }).waitFor();
}

async function choose(url: string, on = page, backend = "cpu"): Promise<void> {
  if (await on.locator("#model-form").isHidden())
    await on.getByRole("button", { name: "Model", exact: true }).click();
  await on.getByLabel("Back end").selectOption(backend);
  await on.getByLabel("Hugging Face id or URL").fill(url);
  await on.keyboard.press("Enter");
}

async function constrain(kind: string, source: string, on = page): Promise<Locator> {
  const panel = await tab("Playground", on);
  await panel.getByRole("radio", { name: kind }).check();
  await panel.getByRole("textbox", { name: "Constraint" }).fill(source);
  await panel.getByRole("button", { name: "Run" }).click();
  return done(on.locator("#tokens"));
}

test("it loads the served model, and says where it runs", async () => {
  await loaded("Smol");
  assert.match(await page.locator("#backend").innerText(), /^CPU × \d/);
  assert.match((await page.locator("#backend").getAttribute("title")) ?? "", /software/);
});

test("chat streams, and Escape stops it", async () => {
  const reply = await ask("Chat", "Write a long story about a <b>lighthouse</b> keeper.");
  await reply.locator(".text", { hasText: /(\S+ ){6}/ }).waitFor();
  await page.keyboard.press("Escape");
  assert.match(await (await done(reply)).locator(".stats").innerText(), /tokens\/s · stopped/);
});

test("the playground colours tokens, shows what was masked, and keeps markup as text", async () => {
  const markup = "<img src=x><b>bold</b>";
  const tokens = await constrain("Regex", markup);
  assert.equal(await tokens.textContent(), markup);
  assert.equal(await page.locator("main img, main b").count(), 0);
  await tokens.locator(".forced").first().click();
  assert.match(await page.locator("#alternatives tr").first().innerText(), /masked/);
  await page.keyboard.press("End");
  assert.equal(await tokens.getByRole("option").last().getAttribute("aria-selected"), "true");

  await page.getByLabel("Token limit").fill("6");
  await constrain("GBNF", 'root ::= "(" [a-zA-Z ]+ ")"');
  assert.equal(await tokens.locator(".guard").last().textContent(), ")");
});

test("the playground points at the place of an error", async () => {
  const cases = [
    ["JSON Schema", '{"anyOf": [{}, {"type": "null"}, {"type": "strnig"}]}', 34],
    ["JSON Schema", '{\n  "a": 1,,\n}', 11],
    ["Regex", "ab*+c", 3],
    ["Lark", 'start: "a"\n  | missing', 15],
    ["GBNF", 'root ::= "😀" nope', 14],
  ] as const;
  for (const [kind, source, offset] of cases) {
    await constrain(kind, source);
    assert.match(await page.locator("#constraint-error").innerText(), /\^/, source);
    const editor = page.locator("#constraint");
    assert.equal(
      await editor.evaluate((area: HTMLTextAreaElement) => area.selectionStart),
      offset,
      source,
    );
  }
});

test("each way to break it goes well with the guards, and badly without", async () => {
  for (const trial of await (await tab("Break it")).getByRole("form").all()) {
    await trial.getByRole("button", { name: "Run" }).click();
    const verdicts = (await done(trial)).locator(".verdict");
    const classes = await verdicts.evaluateAll((all) =>
      all.map((one) => one.getAttribute("class")),
    );
    assert.deepEqual(classes, ["verdict good", "verdict bad"], await trial.innerText());
  }
  assert.equal(await page.locator(".trial").count(), 3);
});

test("a wrong URL is explained, and a chosen file loads", async () => {
  await choose("./absent.gguf");
  await page
    .getByRole("alert")
    .filter({ hasText: /absent\.gguf.*404/ })
    .waitFor();
  await page.setInputFiles("#files", tinyGguf());
  await loaded("tiny");
});

/** The presets' repositories, each with the quantised file that is wanted and then others. */
const REPOSITORIES = {
  "bartowski/SmolLM2-135M-Instruct-GGUF": ["SmolLM2-135M-Instruct-Q8_0.gguf"],
  "ibm-granite/granite-4.0-350m-GGUF": [
    "granite-4.0-350m-Q8_0.gguf",
    "granite-4.0-350m-Q4_K_M.gguf",
  ],
  "HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF": ["smollm2-1.7b-instruct-q4_k_m.gguf"],
  "ggml-org/SmolVLM-256M-Instruct-GGUF": [
    "SmolVLM-256M-Instruct-Q8_0.gguf",
    "SmolVLM-256M-Instruct-f16.gguf",
    "mmproj-SmolVLM-256M-Instruct-Q8_0.gguf",
    "mmproj-SmolVLM-256M-Instruct-f16.gguf",
  ],
};

/** Sends the page's requests for the hub to one that lists those, and serves what is mounted. */
async function standInForHub(): Promise<void> {
  const hub = await Network.start(({ url = "" }, response) => {
    if (url.includes("/owner/gated")) response.setHeader("x-error-code", "GatedRepo");
    if (/\/owner\/(gated|private)/.test(url)) return !!response.writeHead(401).end();
    const [, files] =
      Object.entries(REPOSITORIES).find(([id]) => url.startsWith(`/api/models/${id}/`)) ?? [];
    return !!files && !!response.end(JSON.stringify(files.map((path) => ({ path })).reverse()));
  });
  await page.context().route("https://huggingface.co/**", (route) => {
    const location = hub.origin + new URL(route.request().url()).pathname;
    return route.fulfill({
      status: 302,
      headers: { location, "access-control-allow-origin": "*" },
    });
  });
}

test("each preset asks for a quantised file", async () => {
  await standInForHub();
  await page.getByRole("button", { name: "Model", exact: true }).click();
  const presets = page.locator("#presets button", { hasNotText: "served" });
  assert.equal(await presets.count(), Object.keys(REPOSITORIES).length);
  for (const [index, [id, [file = ""]]] of Object.entries(REPOSITORIES).entries()) {
    await presets.nth(index).click();
    // None is mounted, so the error names it.
    await page.locator("#load-message", { hasText: `${id}/resolve/main/${file}` }).waitFor();
  }
  await page.getByRole("button", { name: "Model", exact: true }).click();
});

test("the hub's refusals come with advice that a visitor can follow", async () => {
  const cases = {
    "owner/gated": /accept its terms on Hugging Face, then download its GGUF/,
    "owner/private": /private or misspelt: check its name, or download its GGUF/,
    "owner/absent:Q8_0": /check the Hugging Face id\./,
  };
  for (const [id, hasText] of Object.entries(cases)) {
    await choose(id);
    const message = await page.locator("#load-message", { hasText }).innerText();
    assert.doesNotMatch(message, /`|revision/);
  }
  await page.getByRole("button", { name: "Model", exact: true }).click();
});

test("a sample, a file, a paste, a drop and the camera give JSON, from the model that it offers", async () => {
  const folder = "/ggml-org/SmolVLM-256M-Instruct-GGUF/resolve/main";
  for (const part of ["", "mmproj-"])
    mounts[`${folder}/${part}SmolVLM-256M-Instruct-Q8_0.gguf`] = join(
      VISION,
      `${part}smolvlm.gguf`,
    );
  const panel = await tab("Images");
  const press = (name: string): Promise<void> => panel.getByRole("button", { name }).last().click();
  const read = panel.getByRole("button", { name: "Read", exact: true });
  await read.click();
  const blind = await panel.getByRole("alert").filter({ hasText: "can't see" }).innerText();
  assert.doesNotMatch(blind, /`/);
  await press("SmolVLM-256M");
  await loaded("SmolVLM");

  const properties = { paid: { type: "boolean" } };
  const schema = { type: "object", properties, required: ["paid"] };
  await panel.getByLabel("Schema").fill(JSON.stringify(schema));
  const give = (how: string, name: string): Promise<boolean> =>
    page.evaluate(
      ({ how, name, bytes }) => {
        const data = new DataTransfer();
        data.items.add(new File([Uint8Array.from(bytes)], name, { type: "image/png" }));
        return dispatchEvent(
          how === "drop"
            ? new DragEvent(how, { dataTransfer: data })
            : new ClipboardEvent(how, { clipboardData: data }),
        );
      },
      { how, name, bytes: [...pictureBytes(name)] },
    );
  await page.context().grantPermissions(["camera"]);
  const ways: Record<string, () => Promise<unknown>> = {
    "A receipt": () => press("Sample"),
    "logo.png": () => page.setInputFiles("#image-file", join(VISION, "pictures/logo.png")),
    "flag.png": () => give("paste", "flag.png"),
    "note.png": () => tab("Chat").then(() => give("drop", "note.png")),
    "Your photo": () => press("Camera").then(() => press("Take photo")),
  };
  for (const [name, way] of Object.entries(ways)) {
    await way();
    await panel.getByRole("img", { name }).waitFor();
    await read.click();
    const text = await (await done(page.locator("#image-answer"))).innerText();
    assert.ok(new Ajv().validate(schema, JSON.parse(text || "0")), await panel.innerText());
    // Had the picture been the last one, the cache would have held it.
    assert.match(await page.locator("#image-stats").innerText(), /^\d\d+ tokens read/, name);
  }
  await loaded("SmolVLM");
});

test("the device is measured and tested, with a report to copy", async () => {
  const panel = await tab("Device");
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await panel.getByRole("button", { name: "Test" }).click();
  await panel.locator("#report", { hasText: /(\d+) of \1 passed on cpu/ }).waitFor();
  await choose("./models/Smol.gguf");
  await loaded("Smol");
  await panel.getByRole("button", { name: "Measure" }).click();
  await panel.locator("#report", { hasText: /reading \d.*writing \d/ }).waitFor();
  await panel.getByRole("button", { name: "Copy" }).click();
  assert.equal(
    await page.evaluate(() => navigator.clipboard.readText()),
    await panel.locator("#report").textContent(),
  );
});

test("arrow keys reach every tab, each fits a phone, and nothing threw", async () => {
  await page.setViewportSize({ width: 340, height: 640 });
  await tab("Device");
  for (const name of ["Agent", "Chat", "Images", "Playground", "Break it", "Device"]) {
    await page.keyboard.press("ArrowRight");
    assert.ok(await page.getByRole("tabpanel", { name }).isVisible());
    const widths = await page
      .locator("html, main")
      .evaluateAll((all) => all.map((e) => e.scrollWidth));
    assert.deepEqual(widths, [340, 340], name);
  }
  assert.deepEqual(errors, []);
  await page.close();
});

test("its server gives ranges, and nothing outside the site", async () => {
  const part = await fetch(`${origin}models/Smol.gguf`, { headers: { range: "bytes=1-3" } });
  assert.deepEqual([part.status, await part.text()], [206, "GUF"]);
  for (const path of ["/../../Cargo.toml", "/%2e%2e%2f%2e%2e%2fCargo.toml", "/%"]) {
    const [response] = (await once(get(origin, { path }), "response")) as [IncomingMessage];
    assert.equal(response.resume().statusCode, 404, path);
  }
});

test("on a static host it isolates itself, and lives through bad luck", async () => {
  mounts["/site"] = "target/site";
  const network = await Network.start();
  const host = await serve(({ socket }) => network.down && !!socket.destroy());
  const [page, url] = [await open(`${host}/site/`), `${network.origin}/tiny.gguf`];
  await until(() =>
    page
      .evaluate(() => crossOriginIsolated && document.readyState === "complete")
      .catch(() => false),
  );
  const answers = async (on: Page): Promise<void> => {
    await loaded("tiny", on);
    const reply = await ask("Chat", "Hi", on);
    await reply.locator(".text").waitFor();
    await on.keyboard.press("Escape");
    await done(reply);
  };

  const size = readFileSync(tinyGguf()).length;
  const other = await page.context().newPage();
  await other.goto(`${host}/site/`);
  network.drops = [size >> 1, size >> 1, size >> 1];
  await choose(url, page);
  await choose(url, other);
  for (const on of [page, other]) await answers(on);
  await other.close();

  await page.locator("#report", { hasText: /offline: +ready/ }).waitFor({ state: "attached" });
  network.down = true;
  await page.reload();
  await answers(page);
  // It had no grammar while it had a network.
  assert.equal(await (await constrain("Lark", 'start: "yes"', page)).textContent(), "yes");
  network.down = false;

  await limitQuota(page, 1);
  await choose(`${url}?uncached`, page, "webgpu");
  await loaded("tiny", page);
  await loseDevice(page);
  assert.match(
    await (await done(await ask("Chat", "Hi", page))).getByRole("alert").innerText(),
    /load the model again/,
  );
});
