/**
 * Replays in wasm the adversarial requests that the engine's own tests ran natively and held to a
 * validator. Each result has to be the same, byte for byte.
 */

import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import type * as Bindings from "../../web/ts/bindings.js";
import type * as Remote from "../../web/ts/files/remote.js";
import { DIST, launch, project, provided, TINY } from "./harness.js";

/**
 * The tiny model with some files replaced, and with logits that are all 0: its last norm lets only
 * the first feature through, and no token's embedding has any of that.
 */
function blankModel(name: string, replaced: Record<string, string>): void {
  const folder = join(project, name);
  cpSync(TINY, folder, { recursive: true });
  for (const [file, text] of Object.entries(replaced)) writeFileSync(join(folder, file), text);
  const weights = readFileSync(join(folder, "model.safetensors"));
  const start = 8 + weights.readUInt32LE(0);
  const header = JSON.parse(weights.toString("utf8", 8, start)) as Record<
    string,
    { data_offsets: [number, number] }
  >;
  const tensor = (name: string): Buffer => {
    const [from, to] = header[name]?.data_offsets ?? assert.fail(`there is no ${name}`);
    return weights.subarray(start + from, start + to);
  };
  const [norm, embeddings] = [tensor("model.norm.weight"), tensor("model.embed_tokens.weight")];
  const BF16_BYTES = 2;
  norm.fill(0, BF16_BYTES);
  for (let row = 0; row < embeddings.length; row += norm.length) {
    embeddings.fill(0, row, row + BF16_BYTES);
  }
  writeFileSync(join(folder, "model.safetensors"), weights);
}

const page = await (await launch("none"))();
const transcripts = readdirSync(provided("TRANSCRIPTS"));

test("there are transcripts to replay", () => {
  for (const name of ["cases", "formula", "runaway", "syntax-0"]) {
    assert.ok(transcripts.includes(`${name}.jsonl`), name);
  }
});

for (const name of transcripts) {
  test(`${name} ends as it does natively`, { timeout: 600_000 }, async () => {
    // The files of the model, and then requests and results in turn.
    const text = readFileSync(join(provided("TRANSCRIPTS"), name), "utf8");
    const [files = "", ...lines] = text.trimEnd().split("\n");
    blankModel(`${name}.model`, JSON.parse(files) as Record<string, string>);
    const requests = lines.filter((_, index) => index % 2 === 0);
    assert.ok(requests.length > 0);

    const lastEvents = await page.evaluate(
      async ({ dist, name, requests }) => {
        const bindings = (await import(`${dist}/bindings.js`)) as typeof Bindings;
        const { RemoteFiles } = (await import(`${dist}/files/remote.js`)) as typeof Remote;
        await bindings.default();
        const files = new RemoteFiles({
          url: `${location.origin}/${name}.model/`,
          gguf: undefined,
        });
        const session = await bindings.Session.load(
          files,
          { backend: "cpu", quantize: undefined, context: undefined },
          new bindings.AdapterList(),
          () => undefined,
        );
        const lastEvents: string[] = [];
        for (const request of requests) {
          let events = "";
          try {
            await session.start(request);
            while (session.isRunning()) events = await session.advance(128, () => false);
          } catch (failure) {
            events = JSON.stringify(failure);
          }
          lastEvents.push(events);
        }
        return lastEvents;
      },
      { dist: DIST, name, requests },
    );

    // How much of a prompt was cached depends on refused requests too, which aren't written down.
    const uncached = (json = ""): string => json.replace(/"cachedTokens":\d+/, "");
    for (const [index, request] of requests.entries()) {
      const native = JSON.parse(lines[2 * index + 1] ?? "") as string;
      const [found, expected] = [uncached(lastEvents[index]), uncached(native)];
      assert.ok(found.endsWith(`"result":${expected}}]`), `${request}\n${expected}\n${found}`);
    }
  });
}

test("an abort in the middle of a step ends the request, and spoils no later one", async () => {
  const request = JSON.stringify({ prompt: "1234567890".repeat(5), maxTokens: 4 });
  const [aborted, again, fresh] = await page.evaluate(
    async ({ dist, request }) => {
      const bindings = (await import(`${dist}/bindings.js`)) as typeof Bindings;
      const { RemoteFiles } = (await import(`${dist}/files/remote.js`)) as typeof Remote;
      await bindings.default();
      const load = (): Promise<Bindings.Session> =>
        bindings.Session.load(
          new RemoteFiles({ url: `${location.origin}/tiny/`, gguf: undefined }),
          { backend: "cpu", quantize: undefined, context: undefined },
          new bindings.AdapterList(),
          () => undefined,
        );
      async function run(session: Bindings.Session, isAborted: boolean): Promise<string[]> {
        // A step pauses only if there has been no pause for a while.
        await new Promise((resolve) => setTimeout(resolve, 100));
        await session.start(request);
        const steps = [];
        while (session.isRunning()) steps.push(await session.advance(4, () => isAborted));
        return steps;
      }
      const session = await load();
      return [await run(session, true), await run(session, false), await run(await load(), false)];
    },
    { dist: DIST, request },
  );
  assert.match(aborted[0] ?? "", /"finishReason":"abort"/);
  assert.match(fresh.at(-1) ?? "", /"completionTokens":4/);
  assert.deepEqual(again, fresh);
});
