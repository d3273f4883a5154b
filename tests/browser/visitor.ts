/** Someone at the demo page, and a host for the page that can misbehave. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import { basename } from "node:path";

import { isolate } from "../../www/server/static.js";
import { mounts, type Quirk, serve } from "./harness.js";
import { until } from "./network.js";
import type { Tab } from "./tab.js";

mounts["/site"] = "target/site";

export class Host {
  /** What it does to every request, in place of answering. */
  fault: "refuses" | "answers 502" | "hangs" | undefined;
  /** The model that it offers, as `cargo xtask demo` does. */
  served: string | undefined;
  url = "";
  readonly #hanging: ServerResponse[] = [];

  /** `quirk` may delay or answer a request. Unless `isStatic`, it sends the headers for threads. */
  static async start(isStatic = false, quirk?: Quirk): Promise<Host> {
    const host = new Host();
    const origin = await serve((request, response) => {
      if (host.fault === "refuses") return !!request.socket.destroy();
      if (host.fault === "answers 502") return !!response.writeHead(502).end("Bad gateway");
      if (host.fault === "hangs") return !!host.#hanging.push(response);
      if (!isStatic) isolate(response);
      if (request.url === "/site/demo.json" && host.served)
        return !!response.end(JSON.stringify({ model: host.served }));
      return quirk?.(request, response) ?? false;
    });
    host.url = `${origin}/site/`;
    return host;
  }

  recover(): void {
    this.fault = undefined;
    for (const response of this.#hanging.splice(0)) response.destroy();
  }
}

export class Visitor {
  constructor(readonly tab: Tab) {}

  /** The text or the value of each such element that is not hidden. */
  texts(selector: string): Promise<string[]> {
    return this.tab.evaluate((selector) => {
      const all = Array.from(document.querySelectorAll(`${selector}:not([hidden])`));
      return all.map((it) => (it instanceof HTMLInputElement ? it.value : it.textContent));
    }, selector);
  }

  /** Waits for a text, and gives all of it. */
  async reads(selector: string, pattern: RegExp): Promise<string> {
    let text = "";
    await until(async () => pattern.test((text = (await this.texts(selector)).join("\n")))).catch(
      async () => {
        const header = await this.texts(":is(#status, #load-message)");
        assert.match(text, pattern, `${selector} has "${text}", under "${header.join(": ")}"`);
      },
    );
    return text;
  }

  /** Waits until the header names a model, and nothing is loading. */
  async sees(name: string): Promise<void> {
    await this.reads("#status:not([aria-busy=true])", new RegExp(`^${name}$`));
  }

  isTold(pattern: RegExp): Promise<string> {
    return this.reads("#load-message", pattern);
  }

  async hasRows(count: number): Promise<void> {
    await until(async () => (await this.texts("#cached li")).length === count);
  }

  async set(selector: string, value: string): Promise<void> {
    await this.tab.evaluate(
      ({ selector, value }) => {
        const field = document.querySelector<HTMLInputElement>(selector);
        if (field) field.value = value;
        field?.dispatchEvent(new Event("input", { bubbles: true }));
      },
      { selector, value },
    );
  }

  /** Opens the form anew, with no rows left from before. */
  async openForm(): Promise<void> {
    if ((await this.texts("#model-form")).length > 0) await this.tab.click("#change-model");
    await this.tab.evaluate(() => document.getElementById("cached")?.replaceChildren());
    await this.tab.click("#change-model");
  }

  async choose(source: string): Promise<void> {
    await this.openForm();
    await this.set("#source", source);
    await this.tab.click("#model-form .primary");
  }

  /** Presses the name in a kept model's row, or its Delete. */
  async useRow(url: string, action: "open" | "delete"): Promise<void> {
    await this.openForm();
    await this.reads("#cached li", new RegExp(url));
    if (action === "open") await this.tab.click("#cached button", url);
    else await this.tab.click(`[aria-label="Delete ${url}"]`);
  }

  /** Starts to note each text of the header. Gives a way to read them. */
  async watchStatus(): Promise<() => Promise<string>> {
    await this.tab.evaluate(() => {
      const [status, { dataset }] = [document.getElementById("status"), document.body];
      dataset.seen = "";
      const note = (): string => (dataset.seen = `${dataset.seen}\n${status?.textContent}`);
      if (status) new MutationObserver(note).observe(status, { childList: true });
    });
    return () => this.tab.evaluate(() => document.body.dataset.seen ?? "");
  }

  focused(): Promise<string | undefined> {
    return this.tab.evaluate(() => document.activeElement?.id);
  }

  /** The file has no type, as when a browser doesn't know its format. */
  async give(path: string, how: "dropped" | "picked"): Promise<void> {
    await this.tab.evaluate(
      ({ name, base64, how }) => {
        const dataTransfer = new DataTransfer();
        const bytes = Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0));
        dataTransfer.items.add(new File([bytes], name));
        const input = document.querySelector<HTMLInputElement>("#files");
        if (how === "dropped") dispatchEvent(new DragEvent("drop", { dataTransfer }));
        else if (input) {
          input.files = dataTransfer.files;
          input.dispatchEvent(new Event("change"));
        }
      },
      { name: basename(path), base64: readFileSync(path, "base64"), how },
    );
  }

  /** Has the model write under a grammar, which needs a part of the runtime that loading doesn't. */
  async write(word: string): Promise<string> {
    await this.tab.click("[role=tab]", "Playground");
    await this.tab.click("#kinds label", "Lark");
    await this.set("#constraint", `start: "${word}"`);
    await this.tab.click("#constrain");
    return this.reads("#tokens[aria-busy=false]", /./);
  }
}
