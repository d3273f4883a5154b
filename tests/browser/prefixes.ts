/** What the quick and the slow tests of long prompts share. */

import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after } from "node:test";

import type { Page } from "playwright-core";
import type { ChatRequest, LoadOptions, Message } from "tokenrail";

import { chat, load, project, provided, TINY } from "./harness.js";
import { until } from "./network.js";
import { type Serving, startServer } from "./serving.js";

/** Each digit is a token. */
export function digits(count: number, seed = 1): string {
  return Array.from({ length: count }, () => (seed = (seed * 48271) % 2147483647) % 10).join("");
}

export function conversation(system: string, ...turns: string[]): Message[] {
  const rest = turns.map((content, index): Message => ({
    role: index % 2 ? "assistant" : "user",
    content,
  }));
  return [{ role: "system", content: system }, ...rest];
}

const SYSTEM = digits(540);
export const ASKING = { messages: conversation(SYSTEM, "Hello"), maxTokens: 4 };

/** The cached tokens and the text that a page gives straight after it has been loaded again. */
export async function afterReload(
  page: Page,
  options: LoadOptions = {},
  request: ChatRequest = ASKING,
): Promise<[number, string]> {
  await page.reload();
  const { usage, text } = await chat(await load(page, "/tiny", options), request);
  return [usage.cachedTokens, text];
}

export async function start(model: string, caches?: string): Promise<Serving> {
  const server = await startServer(provided("BINARY"), [model], caches);
  after(() => server.child.kill("SIGKILL"));
  return server;
}

interface Completion {
  choices: [{ message: { content: string } }];
  usage: { prompt_tokens: number; prompt_tokens_details: { cached_tokens: number } };
}

/** The cached tokens, the text, and the prompt's tokens. */
export async function post(
  { url }: Serving,
  messages: Message[],
): Promise<[number, string, number]> {
  const body = JSON.stringify({ messages, max_tokens: 4 });
  const response = await fetch(`${url}/v1/chat/completions`, { method: "POST", body });
  assert.equal(response.status, 200, await response.clone().text());
  const { choices, usage } = (await response.json()) as Completion;
  return [
    usage.prompt_tokens_details.cached_tokens,
    choices[0].message.content,
    usage.prompt_tokens,
  ];
}

/** A page that has stored no prefix for these options stores one, and finds it after a reload. */
export async function assertOutlivesReload(page: Page, options: LoadOptions): Promise<void> {
  const [cold, text] = await afterReload(page, options);
  const [warm, again] = await afterReload(page, options);
  assert.deepEqual([cold, warm > 540, again], [0, true, text], JSON.stringify(options));
}

/** A server on its defaults takes a conversation of so many tokens, and then reads only what is new. */
export async function assertLongConversation(tokens: number): Promise<void> {
  const model = join(project, "long");
  cpSync(TINY, model, { recursive: true });
  const config = JSON.parse(readFileSync(join(model, "config.json"), "utf8")) as object;
  const longer = { ...config, max_position_embeddings: 131_072 };
  writeFileSync(join(model, "config.json"), JSON.stringify(longer));
  const server = await start(model, join(project, "long-caches"));
  await until(() => Promise.resolve(/context\S*=\S*131072/.test(server.log())));
  const turns = Array.from({ length: 7 }, (_, index) => digits(Math.ceil(tokens / 7), index + 2));
  const [, text, length] = await post(server, conversation("Count.", ...turns));
  assert.ok(length > tokens);
  await post(server, conversation("Something else.", "Hello"));
  const [cached, , next] = await post(server, conversation("Count.", ...turns, text, "Go on"));
  assert.ok(cached >= length && next - cached < 40, `${cached} of ${next}`);
}
