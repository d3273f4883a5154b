/** The playground: a constraint, and each token of the reply with what the mask removed there. */

import type { Candidate, TokenNote } from "tokenrail";

import { arrowKeys, byId, element, reveal, select, within } from "./dom.js";
import { bindDraft, draft, keepDraft } from "./drafts.js";
import { clearError, showError } from "./editor.js";
import { ENDINGS, tokenCount } from "./reply.js";
import { type Kind, SAMPLES } from "./samples.js";
import { newDecoder, spell, spellNext } from "./spelling.js";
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
let kind: Kind = "schema";

function candidateRow(candidate: Candidate, chosen: TokenNote): HTMLElement {
  const share = Math.exp(candidate.logprob ?? -Infinity);
  const bar = element("span", "bar");
  bar.style.width = `${100 * share}%`;
  const fate = candidate.id === chosen.id ? "chosen" : candidate.allowed ? "allowed" : "masked";
  const percent = share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
  const cells = [element("code", "", spell(candidate.bytes)), bar, percent, fate];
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
  const item = element("span", `token ${note.origin}`, spellNext(note.bytes, decoder));
  item.role = "option";
  item.tabIndex = -1;
  item.ariaLabel = `${spell(note.bytes)}, ${note.origin}`;
  item.onclick = () => showToken(item);
  notes.set(item, note);
  tokens.append(item);
  if (tokens.children.length > 1) return;
  showToken(item);
  reveal(tokens.parentElement ?? tokens);
}

async function run({ model }: Loaded, signal: AbortSignal): Promise<void> {
  for (const part of [tokens, stats, alternatives]) part.replaceChildren();
  clearError(editor, failure);
  tokens.ariaBusy = "true";
  const [decoder, warnings] = [newDecoder(), new Array<string>()];
  try {
    const messages = [{ role: "user", content: question.value }] as const;
    const maxTokens = byId("budget", HTMLInputElement).valueAsNumber;
    const request = { messages, [kind]: editor.value, maxTokens, topTokens: TOP_TOKENS, signal };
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
    if (!signal.aborted) showError(editor, failure, error);
  }
  tokens.ariaBusy = "false";
}

function showKind(): void {
  kind = new FormData(form).get("kind") as Kind;
  keepDraft("kind", kind);
  bindDraft(editor, kind, SAMPLES[kind].source);
  bindDraft(question, `${kind}-question`, SAMPLES[kind].question);
  clearError(editor, failure);
}

export function startPlayground(): void {
  const start = bindModelJob(byId("constrain", HTMLButtonElement), run);
  byId("kinds", HTMLElement).onchange = showKind;
  byId("reset-constraint", HTMLButtonElement).onclick = () => {
    for (const name of [kind, `${kind}-question`]) keepDraft(name, undefined);
    showKind();
  };
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) start();
  };
  arrowKeys(tokens, showToken);
  const last = Object.keys(SAMPLES).find((name) => name === draft("kind")) ?? kind;
  within(form, `[value=${last}]`, HTMLInputElement).checked = true;
  showKind();
}
