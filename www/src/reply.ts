/** One reply in the log, drawn as its events arrive. */

import type { ChatRequest, ChatResult, FinishReason, Model } from "tokenrail";

import { describe, element } from "./dom.js";

const ENDINGS: Partial<Record<FinishReason, string>> = {
  abort: "stopped",
  length: "reached the token limit",
  loop: "ended a loop",
};

function card(kind: string, title: string, body: HTMLElement): HTMLElement {
  return element("section", "card", element("h3", "", element("span", "badge", kind), title), body);
}

/** Token counts and speed. `pieces` holds the time at which each streamed piece came. */
function stats({ usage, finishReason }: ChatResult, started: number, pieces: number[]): string {
  const total = ((performance.now() - started) / 1000).toFixed(1);
  const read = usage.promptTokens - usage.cachedTokens;
  const parts = [`${read} tokens read and ${usage.completionTokens} written in ${total} s`];
  // A piece takes a token or more, so this leaves the prompt out and never flatters.
  const writing = ((pieces.at(-1) ?? 0) - (pieces[0] ?? 0)) / 1000;
  const timed = Math.min(pieces.length, usage.completionTokens) - 1;
  if (timed > 2 && writing > 0) parts.push(`${(timed / writing).toFixed(1)} tokens/s`);
  const ending = ENDINGS[finishReason];
  return (ending ? [...parts, ending] : parts).join(" · ");
}

export class Reply {
  readonly root = element("article", "reply");
  readonly #calls: HTMLElement[] = [];

  constructor() {
    this.root.ariaBusy = "true";
  }

  /** Streams a request into the reply. Under a schema, the text is shown as a card. */
  async stream(model: Model, request: ChatRequest): Promise<ChatResult> {
    const isJson = request.schema !== undefined;
    const text = isJson ? element("pre", "") : element("p", "text");
    const thoughts = element("p", "text hint");
    const started = performance.now();
    const pieces: number[] = [];
    for await (const event of model.stream(request)) {
      if (event.type !== "warning" && event.type !== "result") pieces.push(performance.now());
      if (event.type === "text") {
        if (!text.isConnected) this.root.append(isJson ? card("JSON", "", text) : text);
        text.append(event.text);
      } else if (event.type === "reasoning") {
        if (!thoughts.isConnected) this.root.append(thoughts);
        thoughts.append(event.text);
      } else if (event.type === "toolCall") {
        this.#call(event.index, event.name).append(event.arguments);
      } else if (event.type === "warning") {
        this.root.append(element("p", "hint", event.message));
      } else {
        const { result } = event;
        if (result.value !== undefined) text.textContent = JSON.stringify(result.value, null, 2);
        if (result.forced.length > 0) {
          const places = result.forced.map((pointer) => pointer || "the whole value").join(", ");
          this.root.append(element("p", "hint", `Cut short or filled in to stay valid: ${places}`));
        }
        this.root.append(element("p", "stats", stats(result, started, pieces)));
        return result;
      }
    }
    throw new Error("the reply ended without a result");
  }

  /** Shows what a call returned. */
  outcome(index: number, text: string): void {
    this.#calls[index]?.after(element("pre", "outcome", text));
  }

  fail(error: unknown): void {
    const note = element("p", "error", describe(error));
    note.role = "alert";
    this.root.append(note);
  }

  end(): void {
    this.root.ariaBusy = "false";
  }

  #call(index: number, name = ""): HTMLElement {
    let body = this.#calls[index];
    if (!body) {
      body = this.#calls[index] = element("pre", "arguments");
      this.root.append(card("Tool call", name, body));
    }
    return body;
  }
}
