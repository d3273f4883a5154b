/** Many clients at once, some of them rude. Each reply must be the one that its request gets alone. */

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import type { Serving } from "./serving.js";

export interface Tally {
  answered: number;
  /** With 400. */
  refused: number;
  /** With 429. */
  busy: number;
  /** By the client, on purpose. */
  dropped: number;
}

type Ask = [path: string, body: object];

const CITY = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const MALFORMED = ["{", "[]", '{"messages": 1}', '{"messages": [], "grammar": "("}', "\0\0\0"];

function asks(topic: string, seed: number): Ask[] {
  const messages = [{ role: "user", content: `Tell me about ${topic}.` }];
  const [common, chat] = [{ messages, seed, max_tokens: 60 }, "/v1/chat/completions"];
  const tools = [{ type: "function", function: { name: "look_up", parameters: CITY } }];
  return [
    [chat, { ...common, max_tokens: 24, temperature: 0.9 }],
    [chat, { ...common, tools, tool_choice: "required", stream: true }],
    [chat, { ...common, max_tokens: 30, json_schema: CITY, logprobs: seed % 2 === 0 }],
    ["/v1/completions", { prompt: topic, seed, regex: "[a-z ]{8,30}\\.", max_tokens: 40 }],
    ["/v1/messages", { ...common, max_tokens: 16, stream: seed % 2 === 0 }],
  ];
}

/** A response without what may differ from one time to the next. */
function essence(text: string): string {
  return text
    .replace(/^: .*\n\n/gm, "")
    .replace(/"(chatcmpl-|cmpl-|msg_)\w+"|"(created|cached_tokens|\w*input_tokens)":\d+/g, "");
}

export async function crowd({ url }: Serving, clients: number, seconds: number): Promise<Tally> {
  const send = (path: string, body: string, signal: AbortSignal): Promise<Response> =>
    fetch(url + path, { method: "POST", body, signal });
  const patience = (): AbortSignal => AbortSignal.timeout(120_000);
  const cases: [string, string, string][] = [];
  for (const [path, request] of ["Oslo", "the sea", "trains", "Kyoto"].flatMap(asks)) {
    const body = JSON.stringify(request);
    const response = await send(path, body, patience());
    const alone = await response.text();
    assert.equal(response.status, 200, alone);
    cases.push([path, body, essence(alone)]);
  }

  const tally: Tally = { answered: 0, refused: 0, busy: 0, dropped: 0 };
  const end = performance.now() + 1000 * seconds;
  async function client(state: number): Promise<void> {
    const below = (limit: number): number => (state = (state * 48271) % 0x7fffffff) % limit;
    while (performance.now() < end) {
      const [path, body, alone] = cases[below(cases.length)] ?? assert.fail();
      const manner = below(10);
      const signal = manner < 2 ? AbortSignal.timeout(1 << below(12)) : patience();
      try {
        const response = await send(
          path,
          manner === 2 ? (MALFORMED[below(5)] ?? "") : body,
          signal,
        );
        const text = await response.text();
        if (response.status === 429) {
          tally.busy++;
          await sleep(200);
        } else if (manner === 2) {
          assert.deepEqual([response.status, "error" in JSON.parse(text)], [400, true]);
          tally.refused++;
        } else {
          assert.equal(essence(text), alone);
          tally.answered++;
        }
      } catch (error) {
        if (manner >= 2 || !signal.aborted || error instanceof assert.AssertionError) throw error;
        tally.dropped++;
      }
    }
  }
  await Promise.all(Array.from({ length: clients }, (_, index) => client(7919 * (index + 1))));
  return tally;
}
