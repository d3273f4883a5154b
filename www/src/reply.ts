/** One reply in a conversation, drawn as its events arrive. */

import { type AgentEvent, type ChatResult, type FinishReason, TokenrailError } from "tokenrail";

import { alertOf, element } from "./dom.js";
import { drawMarkdown } from "./markdown.js";

export const ENDINGS: Partial<Record<FinishReason, string>> = {
  abort: "stopped",
  length: "reached the token limit",
  loop: "ended a loop",
};

const TOO_LONG = "This message is more than the model can read at once. Send a shorter one.";
const FORGETS = "The conversation is full, so the model no longer sees its oldest messages.";

export function tokenCount(count: number): string {
  return count === 1 ? "1 token" : `${count} tokens`;
}

export class Reply {
  readonly root = element("article", "reply");
  readonly #stats = element("p", "stats");
  /** Where each call's arguments go, by its id. */
  readonly #calls = new Map<string, HTMLElement>();
  /** What is being written to. */
  #open: HTMLElement | undefined;
  /** All that it has been given, since Markdown's later marks change what came before. */
  #source = "";
  readonly #started = performance.now();
  /** When this step's first piece came. */
  #writingSince: number | undefined;
  readonly #totals = { read: 0, written: 0, timed: 0, milliseconds: 0 };

  constructor() {
    this.root.ariaBusy = "true";
  }

  show(event: AgentEvent): void {
    if (event.type === "text" || event.type === "reasoning") {
      const kind = event.type === "text" ? "text" : "text hint";
      if (this.#open?.className !== kind) {
        this.root.append((this.#open = element("div", kind)));
        this.#source = "";
      }
      this.#source += event.text;
      this.#writingSince ??= performance.now();
      this.#open.replaceChildren(...drawMarkdown(this.#source));
    } else if (event.type === "toolCall") {
      if (event.id !== undefined) {
        this.#calls.set(event.id, (this.#open = element("pre", "arguments")));
        const title = element("h3", "", element("span", "badge", "Tool call"), event.name ?? "");
        this.root.append(element("section", "card", title, this.#open));
      }
      this.#open?.append(event.arguments);
    } else if (event.type === "toolResult") {
      const outcome = element("pre", "outcome", event.error ?? String(event.output));
      this.#calls.get(event.call.id)?.after(outcome);
    } else if (event.type === "warning") {
      this.note(event.message.includes("Old messages left out") ? FORGETS : event.message);
    } else if (event.type === "result") {
      this.#count(event.result);
    }
  }

  note(text: string): void {
    // Each step of an agent has the same warnings.
    if (!this.root.textContent.includes(text)) this.root.append(element("p", "hint", text));
  }

  fail(error: unknown): void {
    const isTooLong = error instanceof TokenrailError && error.code === "context_exceeded";
    this.root.append(alertOf(isTooLong ? TOO_LONG : error));
  }

  end(): void {
    if (this.#stats.textContent) this.root.append(this.#stats);
    this.root.ariaBusy = "false";
  }

  #count({ usage, finishReason }: ChatResult): void {
    const [totals, now] = [this.#totals, performance.now()];
    totals.read += usage.promptTokens - usage.cachedTokens;
    totals.written += usage.completionTokens;
    // The first piece of a call is many tokens that came with the prompt, so only text is timed.
    if (this.#open?.className === "text" && this.#writingSince !== undefined) {
      totals.timed += usage.completionTokens - 1;
      totals.milliseconds += now - this.#writingSince;
    }
    this.#open = this.#writingSince = undefined;
    const seconds = ((now - this.#started) / 1000).toFixed(1);
    const parts = [`${totals.read} tokens read and ${totals.written} written in ${seconds} s`];
    if (totals.timed > 2)
      parts.push(`${((1000 * totals.timed) / totals.milliseconds).toFixed(1)} tokens/s`);
    this.#stats.textContent = parts.concat(ENDINGS[finishReason] ?? []).join(" · ");
  }
}
