/**
 * One turn of `cargo xtask bench --only images`: a fresh server or page loads a model, is warmed up
 * with one picture, and is timed on another. The time runs from the request, which holds the file
 * as a data URL, to the first text. It prints that, the prompt's tokens and the reply, as JSON.
 */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import OpenAI from "openai";
import type * as Tokenrail from "tokenrail";

import { listen } from "../../www/server/static.js";
import { startServer } from "../browser/serving.js";
import { inPage, OUR_MOUNTS, type Peer, peerMounts } from "./pages.js";

const USAGE = `usage: images.js serve|llama-server BINARY THREADS GGUF MMPROJ
       images.js package BROWSER THREADS GGUF MMPROJ
       images.js transformers BROWSER THREADS ONNX_FOLDER NODE_MODULES DTYPE`;
const [side, program = "", threads = "", model = "", companion, dtype = ""] = process.argv.slice(2);
if (!companion) throw new Error(USAGE);

const dataUrl = (name: string): string =>
  `data:image/png;base64,${readFileSync(`tests/fixtures/vision/pictures/${name}`, "base64")}`;
const job = {
  threads: Number(threads),
  dtype,
  context: 2048,
  /** The warm-up, and then the one that is timed. */
  images: ["logo.png", "receipt.png"].map(dataUrl),
  text: "What is the name of the shop, and what is the total?",
  maxTokens: 24,
};
type Job = typeof job;

interface Timed {
  seconds: number;
  promptTokens: number;
  reply: string;
}

async function askServer(url: string): Promise<Timed[]> {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "none", maxRetries: 0 });
  const turns = [];
  for (const image of job.images) {
    const [start, turn] = [performance.now(), { seconds: 0, promptTokens: 0, reply: "" }];
    const content: OpenAI.ChatCompletionContentPart[] = [
      { type: "image_url", image_url: { url: image } },
      { type: "text", text: job.text },
    ];
    const chunks = await client.chat.completions.create({
      model,
      messages: [{ role: "user", content }],
      max_completion_tokens: job.maxTokens,
      temperature: 0,
      stream: true,
      stream_options: { include_usage: true },
    });
    for await (const { choices, usage } of chunks) {
      turn.reply += choices[0]?.delta.content ?? "";
      if (turn.reply) turn.seconds ||= (performance.now() - start) / 1000;
      if (usage) turn.promptTokens = usage.prompt_tokens;
    }
    turns.push(turn);
  }
  return turns;
}

async function ourServer(mmproj: string): Promise<Timed[]> {
  const flags = ["--mmproj", mmproj, "--threads", threads, "--context", `${job.context}`];
  const { url, child } = await startServer(program, [model, ...flags]);
  return askServer(url).finally(() => child.kill());
}

async function llamaServer(mmproj: string): Promise<Timed[]> {
  // It can't say which port it took, so it is given one that was free just now.
  const { server, origin: url } = await listen(() => undefined);
  await once(server.close(), "close");
  const flags = `--port ${new URL(url).port} -t ${threads} -c ${job.context} -np 1 --cache-ram 0`;
  const child = spawn(program, ["-m", model, "--mmproj", mmproj, ...flags.split(" ")], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  while (!(await fetch(`${url}/health`).catch(() => undefined))?.ok) {
    if (child.exitCode !== null || child.signalCode) throw new Error("llama-server did not start");
    await sleep(100);
  }
  return askServer(url).finally(() => child.kill());
}

async function ourPage({ threads, context, images, text, maxTokens }: Job): Promise<Timed[]> {
  const { load } = (await import(`${origin}/tokenrail/index.js`)) as typeof Tokenrail;
  const options = { backend: "cpu", threads, context, cache: false } as const;
  const model = await load("/model.gguf", { ...options, mmproj: "/mmproj.gguf" });
  if (model.threads !== threads) throw new Error(`tokenrail has ${model.threads} threads`);
  const turns = [];
  for (const url of images) {
    const [start, turn] = [performance.now(), { seconds: 0, promptTokens: 0, reply: "" }];
    const content = [
      { type: "image_url", image_url: { url } },
      { type: "text", text },
    ] as const;
    const messages = [{ role: "user", content }] as const;
    for await (const event of model.stream({ messages, maxTokens, temperature: 0 })) {
      if (event.type === "text") turn.reply += event.text;
      if (turn.reply) turn.seconds ||= (performance.now() - start) / 1000;
      if (event.type === "result") turn.promptTokens = event.result.usage.promptTokens;
    }
    turns.push(turn);
  }
  return turns;
}

/** What is used of Transformers.js. */
interface Transformers {
  load_image(url: string): Promise<unknown>;
  AutoProcessor: { from_pretrained(name: string): Promise<Processor> };
  AutoModelForImageTextToText: {
    from_pretrained(
      name: string,
      options: object,
    ): Promise<{ generate(it: object): Promise<void> }>;
  };
}

interface Processor {
  (prompt: string, images: unknown[]): Promise<{ input_ids: { size: number } }>;
  apply_chat_template(messages: object[], options: object): string;
  decode(tokens: bigint[], options: object): string;
}

async function theirPage({ threads, dtype, images, text, maxTokens }: Job): Promise<Timed[]> {
  const peer = (await import(`${origin}/peer.js`)) as Peer<Transformers>;
  const library = peer.withThreads(threads);
  const { wasm } = library.env.backends.onnx;
  const processor = await library.AutoProcessor.from_pretrained("model");
  const options = { device: "wasm", dtype };
  const model = await library.AutoModelForImageTextToText.from_pretrained("model", options);
  if (wasm.numThreads !== threads) throw new Error("Transformers.js has other threads");
  const turns = [];
  for (const url of images) {
    const start = performance.now();
    const messages = [{ role: "user", content: [{ type: "image" }, { type: "text", text }] }];
    const prompt = processor.apply_chat_template(messages, { add_generation_prompt: true });
    const inputs = await processor(prompt, [await library.load_image(url)]);
    // It is given the prompt, and then each token.
    const pieces: { tokens: bigint[]; at: number }[] = [];
    const streamer = {
      put: ([tokens = []]: bigint[][]) => pieces.push({ tokens, at: performance.now() }),
      end: () => undefined,
    };
    await model.generate({ ...inputs, max_new_tokens: maxTokens, do_sample: false, streamer });
    const reply = pieces.slice(1).flatMap(({ tokens }) => tokens);
    turns.push({
      seconds: ((pieces[1]?.at ?? NaN) - start) / 1000,
      promptTokens: inputs.input_ids.size,
      reply: processor.decode(reply, { skip_special_tokens: true }),
    });
  }
  return turns;
}

const sides: Record<string, () => Promise<Timed[]>> = {
  serve: () => ourServer(companion),
  "llama-server": () => llamaServer(companion),
  package: () => {
    const mounts = { ...OUR_MOUNTS, "/model.gguf": model, "/mmproj.gguf": companion };
    return inPage(program, mounts, ourPage, job);
  },
  transformers: () => inPage(program, peerMounts(companion, model), theirPage, job),
};
const run = sides[side ?? ""];
if (!run) throw new Error(USAGE);
console.log(JSON.stringify((await run()).at(-1)));
