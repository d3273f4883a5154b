/** What `cargo xtask bench --only load` runs: the server's throughput, and then a crowd. */

import { execFileSync } from "node:child_process";

import { crowd } from "../browser/crowd.js";
import { startServer } from "../browser/serving.js";

const [binary, model, threads, seconds] = process.argv.slice(2);
if (!binary || !model || !threads) throw new Error("usage: load.js BINARY GGUF THREADS SECONDS");
const [TOKENS, ROUNDS, CLIENTS] = [128, 5, 16];
const server = await startServer(binary, [model, "--threads", threads, "--queue", "10"]);

/** In tokens a second, in all. Drafting is off, so that only sharing passes can gain. */
async function throughput(clients: number): Promise<number> {
  const started = performance.now();
  const ask = async (seed: number): Promise<number> => {
    const messages = [{ role: "user", content: `Tell story number ${seed}.` }];
    const endless = { logit_bias: { 0: -100, 2: -100 }, max_tokens: TOKENS, drafting: false };
    const body = JSON.stringify({ messages, seed, temperature: 0.7, ...endless });
    const response = await fetch(`${server.url}/v1/chat/completions`, { method: "POST", body });
    const { usage } = (await response.json()) as { usage: { completion_tokens: number } };
    return usage.completion_tokens;
  };
  const tokens = await Promise.all(Array.from({ length: clients }, (_, seed) => ask(seed)));
  return (1000 * tokens.reduce((sum, count) => sum + count)) / (performance.now() - started);
}

function megabytes(): number {
  const kibibytes = execFileSync("ps", ["-o", "rss=", "-p", String(server.child.pid)]);
  return Math.round((Number(kibibytes) * 1024) / 1e6);
}

try {
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    const [one, four] = [await throughput(1), await throughput(4)];
    rounds.push({ one, four, ratio: four / one });
  }
  rounds.sort((a, b) => a.ratio - b.ratio);
  for (const { one, four, ratio } of rounds)
    console.log(`one ${one.toFixed(1)}, four ${four.toFixed(1)} tokens/s: ${ratio.toFixed(2)}`);

  const memory: number[] = [];
  const sampling = setInterval(() => memory.push(megabytes()), 100 * Number(seconds)).unref();
  console.log(
    `${CLIENTS} clients for ${seconds} s:`,
    await crowd(server, CLIENTS, Number(seconds)),
  );
  clearInterval(sampling);
  console.log(`resident megabytes, at each tenth of that: ${memory.join(" ")}`);
} finally {
  server.child.kill();
}
