/** The playground: a constraint, and each token of the reply with what the mask removed there. */

import { type Candidate, type GenerationOptions, type JsonSchema } from "tokenrail";
import { type TokenNote, TokenrailError } from "tokenrail";

import { arrowKeys, byId, describe, element, select } from "./dom.js";
import { excerpt, offsetOf } from "./places.js";
import { ENDINGS, tokenCount } from "./reply.js";
import { type Kind, SAMPLES } from "./samples.js";
import { bindModelJob, type Loaded } from "./state.js";

const TOP_TOKENS = 6;
const ORIGINS = {
  free: "The model's first choice was allowed.",
  forced: "The mask removed the model's first choice.",
  guard: "A guard wrote this without asking the model, so that the reply would end validly.",
};

const form = byId("constraint-form", HTMLFormElement);
const editor = byId("constraint", HTMLTextAreaElement);
const question = byId("question", HTMLTextAreaElement);
const failure = byId("constraint-error", HTMLElement);
const tokens = byId("tokens", HTMLElement);
const stats = byId("token-stats", HTMLElement);
const alternatives = byId("alternatives", HTMLElement);
const notes = new WeakMap<HTMLElement, TokenNote>();
const drafts = structuredClone(SAMPLES);
let kind: Kind = "schema";

/** A token on its own, with its blanks made visible. */
function spell({ bytes }: Candidate): string {
  const text = new TextDecoder().decode(Uint8Array.from(bytes));
  return text.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→") || "‹end›";
}

function candidateRow(candidate: Candidate, chosen: TokenNote): HTMLElement {
  const share = Math.exp(candidate.logprob ?? -Infinity);
  const bar = element("span", "bar");
  bar.style.width = `${100 * share}%`;
  const fate = candidate.id === chosen.id ? "chosen" : candidate.allowed ? "allowed" : "masked";
  const percent = share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
  const cells = [element("code", "", spell(candidate)), bar, percent, fate];
  return element("tr", fate, ...cells.map((cell) => element("td", "", cell)));
}

function showToken(item: HTMLElement): void {
  const note = notes.get(item);
  if (!note) return;
  select(item);
  const isListed = note.origin === "guard" || note.top.some(({ id }) => id === note.id);
  const rows = [...note.top, ...(isListed ? [] : [note])].map((other) => candidateRow(other, note));
  alternatives.replaceChildren(
    element("p", "hint", ORIGINS[note.origin]),
    element("table", "", ...rows),
  );
}

function addToken(note: TokenNote, decoder: TextDecoder): void {
  const text = decoder.decode(Uint8Array.from(note.bytes), { stream: true });
  const item = element("span", `token ${note.origin}`, note.bytes.length > 0 ? text : "‹end›");
  item.role = "option";
  item.tabIndex = -1;
  item.ariaLabel = `${spell(note)}, ${note.origin}`;
  item.onclick = () => showToken(item);
  notes.set(item, note);
  tokens.append(item);
  if (tokens.children.length === 1) showToken(item);
}

function showError(error: unknown): void {
  // A JSON syntax error has its place in its message.
  const place = error instanceof TokenrailError ? (error.place ?? "") : describe(error);
  const offset = offsetOf(place, editor.value);
  failure.replaceChildren(describe(error));
  failure.hidden = false;
  editor.ariaInvalid = String(offset !== undefined);
  if (offset === undefined) return;
  failure.append(element("pre", "", excerpt(editor.value, offset)));
  const [word = " "] = /^("[^"]*"|\w+)/.exec(editor.value.slice(offset)) ?? [];
  editor.focus();
  editor.setSelectionRange(offset, offset + word.length);
}

export function parseSchema(text: string): JsonSchema {
  try {
    // `null` would mean no schema at all.
    return (JSON.parse(text.replace(/^\ufeff/, " ")) as JsonSchema | null) ?? [];
  } catch (error) {
    throw new Error(`The schema is not JSON: ${describe(error)}`, { cause: error });
  }
}

function constraint(): GenerationOptions {
  return kind === "schema" ? { schema: parseSchema(editor.value) } : { [kind]: editor.value };
}

async function run({ model }: Loaded, signal: AbortSignal): Promise<void> {
  for (const part of [tokens, stats, alternatives]) part.replaceChildren();
  failure.hidden = true;
  editor.ariaInvalid = "false";
  tokens.ariaBusy = "true";
  const [decoder, warnings] = [new TextDecoder(), new Array<string>()];
  try {
    const messages = [{ role: "user", content: question.value }] as const;
    const maxTokens = byId("budget", HTMLInputElement).valueAsNumber;
    const request = { messages, ...constraint(), maxTokens, topTokens: TOP_TOKENS, signal };
    for await (const event of model.stream(request)) {
      if (event.type === "token") addToken(event, decoder);
      else if (event.type === "warning") warnings.push(event.message);
      else if (event.type === "result") {
        const { usage, finishReason, forced } = event.result;
        const cut =
          forced.length > 0 ? `cut short: ${forced.map((p) => p || "the reply").join(", ")}` : [];
        const parts = [tokenCount(usage.completionTokens)].concat(
          ENDINGS[finishReason] ?? [],
          cut,
          warnings,
        );
        stats.textContent = parts.join(" · ");
      }
    }
  } catch (error) {
    if (!signal.aborted) showError(error);
  }
  tokens.ariaBusy = "false";
}

function showKind(): void {
  kind = new FormData(form).get("kind") as Kind;
  ({ source: editor.value, question: question.value } = drafts[kind]);
  failure.hidden = true;
  editor.ariaInvalid = "false";
}

export function startPlayground(): void {
  const start = bindModelJob(byId("constrain", HTMLButtonElement), run);
  byId("kinds", HTMLElement).onchange = () => {
    drafts[kind] = { source: editor.value, question: question.value };
    showKind();
  };
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) start();
  };
  arrowKeys(tokens, showToken);
  showKind();
}
