/** The CPU path in Firefox, which Playwright can't drive: the page reports to the test's server. */

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { NO_FIREFOX, startFirefox } from "./firefox.js";
import { DIST, HELLO, isolated, project, serve, TINY, tokenrail } from "./harness.js";
import { asking, tokensOf, WIDE, WIDE_URL } from "./pictures.js";

const SCRIPT = `
  async function run() {
    const { load, selftest } = await import("${DIST}/index.js");
    const found = [(await selftest({ backend: "cpu", threads: 2 })).verdicts.filter((v) => v.failure)];
    for (const threads of [1, 2]) {
      const model = await load("/tiny", { backend: "cpu", threads });
      found.push([model.cache, model.threads, (await model.chat(${JSON.stringify(HELLO)})).text]);
    }
    const seeing = await load("/vision/qwen35", { backend: "cpu" });
    const tokens = await (${tokensOf.toString()})(seeing, ${JSON.stringify(asking(WIDE_URL))});
    return [...found, tokens.map(([id]) => id)];
  }
  const body = JSON.stringify(await run().catch(String));
  await fetch("/report", { method: "POST", body });`;

test(
  "Firefox passes the self-test, caches, runs threads, and reads an image",
  { skip: NO_FIREFOX, timeout: 180_000 },
  async (t) => {
    writeFileSync(
      join(project, "firefox.html"),
      `<!doctype html><script type="module">${SCRIPT}</script>`,
    );
    let report: (body: string) => void;
    const reported = new Promise<string>((resolve) => (report = resolve));
    const origin = await serve(
      isolated(async (request, response) => {
        if (request.url !== "/report") return false;
        report(await text(request));
        return !!response.end();
      }),
    );
    const exited = startFirefox(t, `${origin}/firefox.html`);

    const flags = ["--max-tokens", "8", "--backend", "cpu", "--json"];
    const native = JSON.parse(tokenrail(["run", TINY, "Hello", ...flags])) as { text: string };
    const found = await Promise.race([reported, exited.then(() => '"Firefox exited"')]);
    assert.deepEqual(JSON.parse(found), [
      [],
      ["stored", 1, native.text],
      ["hit", 2, native.text],
      WIDE.reply.map(([id]) => id),
    ]);
  },
);
