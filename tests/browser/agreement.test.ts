/** The module that ships agrees with the scalar reference and with the native build. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import type { JSHandle } from "playwright-core";

import type * as Bindings from "../../web/ts/bindings.js";
import type * as Remote from "../../web/ts/files/remote.js";
import { DIST, launch, provided, tokenrail } from "./harness.js";

const page = await (await launch("software"))();
// The package's `exports` hide these modules, but a page can reach them by URL.
const inner: JSHandle<typeof Bindings & typeof Remote> = await page.evaluateHandle(async (dist) => {
  const bindings = (await import(`${dist}/bindings.js`)) as typeof Bindings;
  await bindings.default();
  return { ...bindings, ...((await import(`${dist}/files/remote.js`)) as typeof Remote) };
}, DIST);

// The whole suite compiles for minutes here, so it is in `variants.slow.ts`. Natively all of it runs,
// and every model that a test loads on WebGPU starts with the self-check.
test("a share of the conformance suite passes on WebGPU", { timeout: 600_000 }, async () => {
  for (const only of ["shortlists", "ready rows", "copied slots"]) {
    const { passed, backend, verdicts } = await page.evaluate(
      async (only) => (await import("tokenrail")).selftest({ backend: "webgpu", only }),
      only,
    );
    assert.ok(passed && backend === "webgpu", JSON.stringify(verdicts));
  }
});

test("so does one of its cases with every other variant", async () => {
  const { passed, verdicts } = await page.evaluate(async () => {
    const { selftest } = await import("tokenrail");
    return selftest({ backend: "webgpu", only: "linear_add Q4_K 68", variants: true });
  });
  assert.ok(passed, JSON.stringify(verdicts));
  for (const variants of ["matvec floats, matmul floats", "matvec dots, matmul dots"]) {
    assert.ok(verdicts.some(({ name }) => name.endsWith(`[${variants}]`)));
  }
});

interface Case {
  id: string;
  accept: string[];
  reject: string[];
}

const lines = readFileSync("tests/constraints/cases.jsonl", "utf8").trim().split("\n");
const cases = lines.map((line) => JSON.parse(line) as Case);
// The case's own text is kept, since parsing it would round its numbers and reorder its keys.
const inputs = cases.map(({ accept, reject }, index) => {
  const texts = JSON.stringify([...accept, ...reject]);
  return `{"digests": true, "texts": ${texts}, ${lines[index]?.trim().slice(1) ?? ""}`;
});

for (const real of [false, true]) {
  const tokens = real ? "SmolLM2's tokens" : "byte tokens";
  test(
    `masks are identical to the native build's, with ${tokens}`,
    { timeout: 600_000 },
    async () => {
      const model = real ? ["--model", provided("MODEL")] : [];
      const native = tokenrail(["match", ...model], inputs.join("\n"))
        .trim()
        .split("\n");
      const browser = await inner.evaluate(
        async ({ Checker, RemoteFiles }, { inputs, real }) => {
          const files = new RemoteFiles({ url: `${location.origin}/real/`, gguf: undefined });
          const checker = await Checker.open(real ? files : undefined);
          return inputs.map((line) => checker.checkLine(line));
        },
        { inputs, real },
      );

      assert.ok(cases.length > 0);
      for (const [index, { id, accept, reject }] of cases.entries()) {
        const line = browser[index] ?? "{}";
        const { matches, digests } = JSON.parse(line) as {
          matches?: boolean[];
          digests?: string[];
        };
        const labels = [...accept.map(() => true), ...reject.map(() => false)];
        assert.deepEqual(matches, labels, `${id}: ${line}`);
        assert.equal(digests?.length, labels.length, id);
        assert.equal(line, native[index], id);
      }
    },
  );
}

test("masks keep up with very long and very deep texts", { timeout: 300_000 }, async () => {
  const arithmetic = 'start: start "+" atom | atom\natom: /[0-9]/ | "(" start ")"';
  const nested = `${"(".repeat(100_000)}1${")".repeat(100_000)}`;
  let state = 1;
  const letter = (): string => ((state = (state * 48271) % 0x7fffffff) & 1 ? "a" : "b");
  const letters = Array.from({ length: 1_000_000 }, letter).join("");
  const full = "x".repeat(500_000);
  const words = Array.from({ length: 10_000 }, (_, index) => `w${index * 7}`);
  // Each has a text that matches, and then one that doesn't.
  const checks = [
    ["lark", arithmetic, `5${"+1".repeat(100_000)}`, "5+"],
    ["lark", arithmetic, nested, nested.slice(0, -1)],
    ["regex", "(a|b)*a(a|b){24}", `${letters}a${"b".repeat(24)}`, `a${"b".repeat(25)}`],
    ["json_schema", { type: "string", maxLength: 500_000 }, `"${full}"`, `"${full}x"`],
    ["json_schema", { enum: words }, '"w69993"', '"w69994"'],
  ];
  const answers = await inner.evaluate(
    async ({ Checker }, inputs) => {
      const checker = await Checker.open(undefined);
      return inputs.map((line) => checker.checkLine(line));
    },
    checks.map(([kind, source, ...texts]) => JSON.stringify({ kind, source, texts })),
  );
  assert.deepEqual(
    answers,
    checks.map(() => '{"matches":[true,false]}'),
  );
});
