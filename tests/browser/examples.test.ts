/** The apps in `examples`, built against the packed package and used in a browser. */

import assert from "node:assert/strict";
import { cpSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";

import type { Page } from "playwright-core";
import * as vite from "vite";

import { launch, mounts, provided, serve } from "./harness.js";
import { makeProject, typeCheck } from "./projects.js";
import { calling, scripted } from "./scripted.js";

mounts["/sentence-transformers/all-MiniLM-L6-v2/resolve/main"] = provided("ENCODER");
mounts["/ibm-granite/granite-4.0-350m/resolve/main"] = scripted(
  [
    ["Mara is 34", ['{"name": "Mara", "age": 34,', ' "city": "Lisbon"}']],
    ["Say hello", ["Hello", " <b>there</b>."]],
    ["Remember the ferry", [calling("save_note", { text: "The ferry leaves at noon." })]],
    ["was saved", ["I have", " noted it."]],
    ["When is the boat", [calling("search_notes", { query: "boat departure" })]],
    ["Buy eggs", ["It goes", " at twelve."]],
  ],
  2048,
);
const origin = await serve(
  (_, response) => !response.setHeader("access-control-allow-origin", "*"),
);
const open = await launch("none");

/** Copies an example to a project that has the packages which it names, and gives its folder. */
function install(name: string, only?: string[]): string {
  const source = join("examples", name);
  const manifest = JSON.parse(readFileSync(join(source, "package.json"), "utf8")) as Record<
    "dependencies" | "devDependencies",
    object
  >;
  const names = only ?? Object.keys({ ...manifest.dependencies, ...manifest.devDependencies });
  const others = names.filter((name) => name !== "tokenrail");
  const packages = others.map((name) => [name, name === "ai" ? "ai-7" : name] as const);
  const folder = makeProject(name, Object.fromEntries(packages));
  const filter = (path: string): boolean => basename(path) !== "node_modules";
  cpSync(source, folder, { recursive: true, filter });
  return folder;
}

/** Opens a page, with our own server in the hub's place, and waits for its models. */
async function visit(path: string): Promise<Page> {
  const page = await open(origin);
  await page.context().route("https://huggingface.co/**", (route) => {
    const location = origin + new URL(route.request().url()).pathname;
    const headers = { location, "access-control-allow-origin": "*" };
    return route.fulfill({ status: 302, headers });
  });
  await page.evaluate(() => localStorage.setItem("notes", '["Buy eggs."]'));
  await page.goto(origin + path);
  const status = page.getByRole("status").filter({ hasNotText: "Loading" });
  assert.equal(await status.textContent(), "Ready, on cpu");
  return page;
}

test("the plain page streams an answer as text, and extracts a value", async () => {
  install("plain", []);
  const page = await visit("/plain/index.html");
  const press = async (name: string): Promise<string> => {
    await page.getByRole("button", { name }).click();
    await page.locator("fieldset:enabled").waitFor();
    return page.locator("pre").innerText();
  };
  assert.deepEqual(JSON.parse(await press("Extract")), { name: "Mara", age: 34, city: "Lisbon" });
  await page.getByLabel("Text").fill("Say hello");
  assert.equal(await press("Answer"), "Hello <b>there</b>.");
  await page.close();
});

test("the React app saves a note, finds it by its meaning, and shows an error", async () => {
  const root = install("react");
  await Promise.all([typeCheck(root), vite.build({ root, logLevel: "error" })]);
  const page = await visit("/react/dist/index.html");
  const send = async (text: string): Promise<void> => {
    await page.getByLabel("Message").fill(text);
    await page.getByRole("button", { name: "Send" }).click();
  };
  await send("Remember the ferry");
  await page.getByText("I have noted it.").waitFor();
  assert.match(await page.getByRole("list").innerText(), /Buy eggs.*The ferry leaves at noon/s);
  await send("When is the boat?");
  const reply = await page.getByText("It goes at twelve.").innerText();
  assert.match(reply, /found: The ferry leaves at noon\.; Buy eggs\./);
  await send("1".repeat(3000));
  assert.match(await page.getByRole("alert").innerText(), /context/);
  await page.close();
});
