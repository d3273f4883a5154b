/** A model of over 4 GiB, made up as it is served, goes through the cache to WebGPU. */

import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { test } from "node:test";

import { chromium } from "playwright-core";

import { beforeWorker, chat, load, project, provided, serve, TINY } from "./harness.js";

const [WIDTH, HIDDEN, LAYERS] = [2048, 8192, 33];
const folder = join(project, "large");
cpSync(TINY, folder, { recursive: true });
const config = JSON.parse(readFileSync(join(TINY, "config.json"), "utf8")) as {
  vocab_size: number;
};
const sizes = {
  hidden_size: WIDTH,
  intermediate_size: HIDDEN,
  num_hidden_layers: LAYERS,
  head_dim: 64,
};
const heads = { num_attention_heads: 32, num_key_value_heads: 32, tie_word_embeddings: true };
writeFileSync(join(folder, "config.json"), JSON.stringify({ ...config, ...sizes, ...heads }));

const tensors: Record<string, object> = {};
let dataBytes = 0;
function add(name: string, ...shape: number[]): void {
  const end = dataBytes + shape.reduce((a, b) => a * b, 2);
  tensors[`model.${name}.weight`] = { dtype: "BF16", shape, data_offsets: [dataBytes, end] };
  dataBytes = end;
}
add("embed_tokens", config.vocab_size, WIDTH);
for (let index = 0; index < LAYERS; index++) {
  const layer = `layers.${index}`;
  for (const norm of ["input", "post_attention"]) add(`${layer}.${norm}_layernorm`, WIDTH);
  for (const part of "qkvo") add(`${layer}.self_attn.${part}_proj`, WIDTH, WIDTH);
  for (const part of ["gate", "up"]) add(`${layer}.mlp.${part}_proj`, HIDDEN, WIDTH);
  add(`${layer}.mlp.down_proj`, WIDTH, HIDDEN);
}
add("norm", WIDTH);
const json = Buffer.from(JSON.stringify(tensors));
const header = Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer), json]);
const total = header.length + dataBytes;
/** Values near ±0.02, in a block whose length no row divides. */
const block = Buffer.from(
  Uint16Array.from({ length: 1_000_003 }, (_, i) => 0x3c80 | (((i * 40503) % 65521) & 0x807f))
    .buffer,
);

function* bytesFrom(start: number): Generator<Buffer> {
  yield header.subarray(start);
  for (let at = Math.max(0, start - header.length); at < dataBytes;) {
    const piece = block.subarray(at % block.length).subarray(0, dataBytes - at);
    at += piece.length;
    yield piece;
  }
}

test(
  "over 4 GiB of weights reach WebGPU through little wasm memory",
  { timeout: 1_800_000 },
  async (t) => {
    // The first instance is the engine's, whose memory its parts share.
    const watch = beforeWorker(`{ const { instantiate } = WebAssembly;
    WebAssembly.instantiate = async (...args) => {
      const made = await instantiate(...args);
      globalThis.instance ??= made;
      return made;
    } }`);
    const origin = await serve((request, response) => {
      if (request.url !== "/large/model.safetensors") return watch(request, response);
      const start = Number(/\d+/.exec(request.headers.range ?? "0")?.[0]);
      const range = `bytes ${start}-${total - 1}/${total}`;
      response.writeHead(206, {
        "content-length": total - start,
        "content-range": range,
        etag: '"1"',
      });
      pipeline(bytesFrom(start), response, () => undefined);
      return true;
    });
    // A private window would keep its cache in memory.
    const context = await chromium.launchPersistentContext(join(project, "profile"), {
      executablePath: provided("BROWSER"),
      args: ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"],
    });
    t.after(() => context.close());
    const page = await context.newPage();
    await page.goto(origin);
    const model = await load(page, "/large", { backend: "webgpu", context: 8 });
    assert.equal(await model.evaluate((model) => model.cache), "stored");
    assert.equal((await chat(model, { prompt: "1", maxTokens: 1 })).usage.completionTokens, 1);
    // Wasm memory never shrinks, so this is its peak.
    const peak = await page
      .workers()[0]
      ?.evaluate<number>("instance.exports.memory.buffer.byteLength");
    t.diagnostic(`${total} bytes of weights, ${String(peak)} bytes of wasm memory`);
    assert.ok(total > 2 ** 32 && peak && peak < 256e6);
  },
);
