/** What the tests of images share: the fixtures, and holding a reply to transformers'. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";

import type { JSHandle, Page } from "playwright-core";
import type { ChatModel, ImageDetail, ImageSource, Message } from "tokenrail";

import { mounts } from "./harness.js";

export const VISION = resolve("tests/fixtures/vision");
mounts["/vision"] = VISION;

const TOLERANCE = 5e-3;

/** Each token of a reply, and its log-probability. */
export type Tokens = [number, number][];

type RecordedPart =
  { type: "text"; text: string } | { type: "image"; file: string; detail?: ImageDetail };

export interface Case {
  messages: { role: string; content: string | RecordedPart[] }[];
  reply: Tokens;
  tokens?: number[];
  promptTokens?: number;
}

export function recordOf(name: string): { cases: Case[]; ggufCases?: Case[] } {
  return JSON.parse(readFileSync(join(VISION, `${name}.json`), "utf8")) as { cases: Case[] };
}

export function pictureBytes(file: string): Buffer<ArrayBuffer> {
  return readFileSync(join(VISION, "pictures", file));
}

/** A case's messages, with each picture as `source` gives it. */
export function messagesOf(
  { messages }: Case,
  source = (file: string): ImageSource => `/vision/pictures/${file}`,
): Message[] {
  const real = (part: RecordedPart): object =>
    part.type === "text" ? part : { type: "image", image: source(part.file), detail: part.detail };
  return messages.map(({ role, content }) => {
    return { role, content: typeof content === "string" ? content : content.map(real) } as Message;
  });
}

/** The greedy reply. It uses nothing from outside itself, so it can run in a page. */
export async function tokensOf(
  model: ChatModel,
  request: { messages: Message[]; maxTokens: number },
): Promise<Tokens> {
  const tokens: Tokens = [];
  for await (const event of model.stream({ ...request, topTokens: 1, loopLimit: 0 })) {
    if (event.type === "token") tokens.push([event.id, event.logprob ?? NaN]);
  }
  return tokens;
}

export function isClose(actual: Tokens, expected: Tokens): boolean {
  const fits = ([id, logprob]: Tokens[number], index: number): boolean =>
    actual[index]?.[0] === id && Math.abs(actual[index][1] - logprob) < TOLERANCE;
  return expected.length > 0 && actual.length === expected.length && expected.every(fits);
}

export function assertClose(actual: Tokens, expected: Tokens, what = ""): void {
  const both = `${what}: ${JSON.stringify(actual)}, and not ${JSON.stringify(expected)}`;
  assert.ok(isClose(actual, expected), both);
}

/** Holds a model in a page to a case, and gives its reply. */
export async function assertRecorded(model: JSHandle<ChatModel>, recorded: Case): Promise<Tokens> {
  const request = { messages: messagesOf(recorded), maxTokens: recorded.reply.length };
  const what = JSON.stringify(recorded.messages);
  const count = await model.evaluate(
    (model, json) => model.countTokens(JSON.parse(json) as typeof request),
    JSON.stringify(request),
  );
  assert.equal(count, recorded.tokens?.length ?? recorded.promptTokens, what);
  const tokens = await model.evaluate<Tokens, unknown>(tokensOf as never, request);
  assertClose(tokens, recorded.reply, what);
  return tokens;
}

/** The case that most tests use: blots-wide.png and a text, for the tiny Qwen3.5. */
export const WIDE = recordOf("qwen35").cases[0] ?? assert.fail();
export const WIDE_URL = "/vision/pictures/blots-wide.png";
const [, WIDE_TEXT] = WIDE.messages[0]?.content ?? [];

/** Its request, with another image. */
export function asking(image: unknown): { messages: Message[]; maxTokens: number } {
  const part = (image as { type?: unknown } | null)?.type === "image_url" ? image : undefined;
  const content = [part ?? { type: "image", image }, WIDE_TEXT];
  return { messages: [{ role: "user", content: content as never }], maxTokens: WIDE.reply.length };
}

declare global {
  /** In a page, after `teach`: the reply to `asking(image)`. */
  function look(model: ChatModel, image: unknown): Promise<Tokens>;
  function askingFor(image: unknown): ReturnType<typeof asking>;
}

export async function teach(page: Page): Promise<Page> {
  await page.evaluate(`{
    const [WIDE, WIDE_TEXT] = ${JSON.stringify([{ reply: WIDE.reply }, WIDE_TEXT])};
    globalThis.askingFor = ${asking.toString()};
    globalThis.look = (model, image) => (${tokensOf.toString()})(model, askingFor(image));
  } null`);
  return page;
}
