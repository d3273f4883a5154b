/** "Try to break it": the same request with the guards on and off. The page judges each by itself. */

import { type ChatRequest, type ChatResult, load, type Model, TokenrailError } from "tokenrail";

import { damagedCopy } from "./damage.js";
import { alertOf, byId, element, reveal } from "./dom.js";
import { ENDINGS, tokenCount } from "./reply.js";
import { ARITHMETIC } from "./samples.js";
import { bindModelJob, type Loaded } from "./state.js";

const UNGUARDED = { loopLimit: 0, onLimit: "truncate", stopWhenDone: false } as const;

interface Side {
  guarded: boolean;
  loaded: Loaded;
  prompt: string;
  output: HTMLElement;
  signal: AbortSignal;
}

/** Whether it went well, and how. */
type Verdict = [good: boolean, text: string];

async function write(
  model: Model,
  side: Side,
  options: Omit<ChatRequest, "messages" | "prompt">,
): Promise<ChatResult> {
  const { output, guarded, prompt: content, signal } = side;
  const messages = [{ role: "user", content }] as const;
  for await (const event of model.stream({
    ...options,
    ...(!guarded && UNGUARDED),
    messages,
    signal,
  })) {
    signal.throwIfAborted();
    if (event.type === "result") return event.result;
    if (event.type === "text") output.append(event.text);
    output.scrollTop = output.scrollHeight;
  }
  throw new Error("the reply ended without a result");
}

function account({ usage, finishReason, forced }: ChatResult): string {
  const flagged =
    forced.length > 0 ? `flagged ${forced.map((p) => p || "as cut short").join(", ")}` : [];
  return [tokenCount(usage.completionTokens)]
    .concat(ENDINGS[finishReason] ?? [], flagged)
    .join(" · ");
}

async function runaway(side: Side): Promise<Verdict> {
  const properties = { lyrics: { type: "string", minLength: 60 }, catchy: { type: "boolean" } };
  const schema = {
    type: "object",
    properties,
    required: ["lyrics", "catchy"],
    additionalProperties: false,
  };
  const result = await write(side.loaded.model, side, { schema, maxTokens: 160, loopLimit: 40 });
  try {
    JSON.parse(result.text);
    return [true, `Valid JSON · ${account(result)}`];
  } catch {
    return [false, `Does not parse · ${account(result)}`];
  }
}

function isExpression(text: string): boolean {
  let rest = text.replace(/\d+|[a-z]/g, "x");
  for (let before = ""; before !== rest;)
    [before, rest] = [rest, rest.replace(/x [-+*/] x|\(x\)/g, "x")];
  return rest === "x";
}

async function formula(side: Side): Promise<Verdict> {
  const result = await write(side.loaded.model, side, {
    lark: ARITHMETIC,
    maxTokens: 120,
    loopLimit: 40,
  });
  const isCutOff = result.finishReason === "length" && !side.guarded;
  if (!isExpression(result.text)) return [false, `Not a formula · ${account(result)}`];
  return [!isCutOff, `${isCutOff ? "Never ended" : "A whole formula"} · ${account(result)}`];
}

async function damaged(side: Side): Promise<Verdict> {
  const { loaded, guarded, signal, output } = side;
  const files = await damagedCopy(loaded, signal);
  let model: Model | undefined;
  try {
    model = await load(files, { ...loaded.options, context: 256, checkWeights: guarded, signal });
    const result = await write(model, side, { maxTokens: 48 });
    return [false, `Loaded without a word · ${account(result)}`];
  } catch (error) {
    if (!(error instanceof TokenrailError)) throw error;
    const isLate = error.code === "non_finite_logits";
    if (!isLate && error.code !== "model_invalid") throw error;
    output.append(error.message);
    return isLate
      ? [false, "Loaded, and failed only when it ran"]
      : [true, "Refused, with the tensor named"];
  } finally {
    await model?.dispose();
  }
}

function addTrial(
  title: string,
  about: string,
  prompt: string,
  run: (side: Side) => Promise<Verdict>,
): void {
  const button = element("button", "primary action", "Run");
  const input = element("input", "");
  input.value = prompt;
  input.ariaLabel = `Prompt for ${title.toLowerCase()}`;
  const sides = [true, false].map((guarded) => {
    const [output, verdict] = [element("pre", "code"), element("p", "verdict")];
    output.tabIndex = 0;
    const heading = element("h4", "", guarded ? "Guards on" : "Guards off");
    return { guarded, output, verdict, root: element("div", "side", heading, output, verdict) };
  });
  const pair = element("div", "pair", ...sides.map(({ root }) => root));
  pair.hidden = true;
  const head = [
    element("h3", "", title),
    element("p", "hint", about),
    element("div", "row", input, button),
  ];
  const trial = element("form", "panel trial", ...head, pair);
  trial.ariaLabel = title;
  byId("break", HTMLElement).append(trial);

  bindModelJob(button, async (loaded, signal) => {
    pair.hidden = false;
    trial.ariaBusy = "true";
    for (const { output, verdict } of sides) {
      output.replaceChildren();
      verdict.replaceChildren();
      verdict.className = "verdict";
    }
    for (const { guarded, output, verdict } of sides) {
      try {
        signal.throwIfAborted();
        verdict.textContent = "Running…";
        reveal(verdict);
        const [good, text] = await run({ guarded, loaded, prompt: input.value, output, signal });
        verdict.textContent = text;
        verdict.classList.add(good ? "good" : "bad");
      } catch (error) {
        verdict.replaceChildren(signal.aborted ? "Stopped" : alertOf(error));
      }
      reveal(verdict);
    }
    trial.ariaBusy = "false";
  });
}

export function startBreaking(): void {
  addTrial(
    "A runaway string",
    "The model falls into a loop inside a JSON string. A mask alone lets it go on until the tokens run out.",
    'In JSON, give the "lyrics" of a song that goes "na na na na, hey hey" a hundred times, and whether it is "catchy".',
    runaway,
  );
  addTrial(
    "An endless formula",
    "A grammar of arithmetic always allows one more term, so a model that wants to explain itself can't stop.",
    "(b * h) / 2 is a triangle's area. Write a formula like it for a trapezoid, and explain it.",
    formula,
  );
  addTrial(
    "Damaged weights",
    "One number in a copy of the model is overwritten, as a bad disk or download might do.",
    "What is the capital of France?",
    damaged,
  );
}
