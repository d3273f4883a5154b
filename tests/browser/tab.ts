/** The little that a test needs of a browser's tab, so that it can run in Chromium and in Firefox. */

import { EventEmitter, once } from "node:events";
import { writeFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";

import type { Page } from "playwright-core";

import { startFirefox } from "./firefox.js";
import { project, serve } from "./harness.js";

export interface Tab {
  /** The input and the result must be JSON. */
  evaluate<T, A = undefined>(run: (input: A) => T | Promise<T>, input?: A): Promise<T>;
  /** Clicks the first that has this text, which must be there already. */
  click(selector: string, text?: string): Promise<void>;
  reload(): Promise<void>;
  resize(width: number): Promise<void>;
  /** Opens the same URL again, with the same storage. */
  duplicate(): Promise<Tab>;
  close(): Promise<void>;
}

/** Opens a URL whose origin has not been opened before. */
export type OpenTab = (url: string) => Promise<Tab>;

export function chromiumTab(page: Page): Tab {
  return {
    evaluate: (run, input) => page.evaluate(run as never, input as unknown),
    click: (selector, hasText = "") => page.locator(selector, { hasText }).first().click(),
    async reload() {
      await page.reload();
    },
    resize: (width) => page.setViewportSize({ width, height: 720 }),
    async duplicate() {
      const other = await page.context().newPage();
      await other.goto(page.url());
      return chromiumTab(other);
    },
    close: () => page.close(),
  };
}

/** A page that runs each script that `control` gives it, and posts the result to get the next. */
const driver = (control: string): string => `<!doctype html><body><script type="module">
  for (let result = {}; ; ) {
    const response = await fetch("${control}", { method: "POST", body: JSON.stringify(result) });
    const running = (0, eval)("(async () => {" + (await response.text()) + "})()");
    result = await running.then((value) => ({ value }), (error) => ({ error: String(error) }));
  }</script>`;

function clickInPage([selector, text]: [string, string]): void {
  const all = Array.from(document.querySelectorAll<HTMLElement>(selector));
  const found = all.find((it) => it.textContent.includes(text) && it.checkVisibility());
  if (!found) throw new Error(`no ${selector} with "${text}" can be seen`);
  found.focus();
  found.click();
}

/** Each tab is a frame in the driver's page, which moves to the tab's origin to reach into it. */
export async function firefoxTabs(
  t: TestContext,
  preferences: Record<string, number | boolean>,
): Promise<OpenTab> {
  const posts = new EventEmitter();
  let waiting: ServerResponse | undefined;
  const control = await serve(async (request, response) => {
    if (request.method !== "POST") return false;
    waiting = response.setHeader("access-control-allow-origin", "*");
    posts.emit("result", JSON.parse(await text(request)));
    return true;
  });
  writeFileSync(join(project, "driver.html"), driver(control));
  const exited = startFirefox(t, `${control}/driver.html`, preferences);

  async function result(): Promise<unknown> {
    const gone = exited.then(() => [{ error: "Firefox exited" }]);
    const [{ value, error }] = (await Promise.race([once(posts, "result"), gone])) as [
      { value?: unknown; error?: string },
    ];
    if (error) throw new Error(error);
    return value;
  }
  async function run(script: string): Promise<void> {
    await ask(script);
  }
  function ask(script: string): Promise<unknown> {
    waiting?.end(script);
    return result();
  }

  let count = 0;
  async function frame(url: string): Promise<Tab> {
    const id = `tab${count++}`;
    const loaded = `await new Promise((resolve) => (${id}.onload = resolve));`;
    await run(`const made = { id: "${id}", src: "${url}", width: 1280, height: 720 };
      document.body.append(Object.assign(document.createElement("iframe"), made)); ${loaded}`);
    const evaluate: Tab["evaluate"] = (run, input) => {
      const call = JSON.stringify(`(${run.toString()})(${JSON.stringify(input)})`);
      return ask(`return ${id}.contentWindow.eval(${call})`) as never;
    };
    return {
      evaluate,
      click: (selector, text = "") => evaluate(clickInPage, [selector, text]),
      reload: () => run(`${id}.contentWindow.location.reload(); ${loaded}`),
      resize: (width) => run(`${id}.width = ${width}; ${id}.offsetWidth`),
      duplicate: () => frame(url),
      close: () => run(`${id}.remove()`),
    };
  }

  await result();
  return async (url) => {
    await run(`location = "${new URL("/driver.html", url).href}"; await new Promise(() => {})`);
    return frame(url);
  };
}
