/** The benchmark, the GPU's profile, the self-test, and a report of them. */

import { type Backend, type Model, profileGpu, selftest } from "tokenrail";

import { alertOf, byId, describe, element } from "./dom.js";
import { onWorksOffline, worksOffline } from "./offline.js";
import { chosenBackend } from "./picker.js";
import { bindJob, bindModelJob, current, onModelChange } from "./state.js";
import { tools } from "./tools.js";

const [PROMPT_WORDS, REPLY_TOKENS] = [128, 32];
/** Each round starts with another word, so that none finds its prompt cached. The first warms up. */
const WORDS = [" up", " on", " in", " to"];
const FIGURES = [
  ["Reading", "tokens/s"],
  ["Writing", "tokens/s"],
  ["A tool call", "ms"],
] as const;

const lines = { benchmark: "not run", selftest: "not run", profile: "not run" };
/** The self-test's failed cases, which are reported even if it doesn't reach its end. */
const failures: string[] = [];

function showReport(): void {
  const { model, name = "none" } = current() ?? {};
  const rows = {
    browser: navigator.userAgent,
    cores: `${navigator.hardwareConcurrency}${crossOriginIsolated ? "" : " (the page is not isolated)"}`,
    model: name,
    ...(model && { device: `${model.backend}, ${model.device}, threads: ${model.threads}` }),
    ...(model?.kernels && { kernels: model.kernels }),
    ...(model?.fallbackReason && { "no GPU": model.fallbackReason }),
    offline: worksOffline() ? "ready" : "not ready",
    benchmark: lines.benchmark,
    "self-test": lines.selftest + failures.join(""),
    profile: lines.profile,
  };
  const text = Object.entries(rows).map(([key, value]) => `${key}:`.padEnd(11) + value);
  byId("report", HTMLElement).textContent = text.join("\n");
  byId("copy", HTMLElement).textContent = "Copy";
}

function showFigures(values: number[]): void {
  const tiles = FIGURES.map(([name, unit], index) => {
    const value = values[index]?.toFixed((values[index] ?? 0) < 100 ? 1 : 0) ?? "–";
    return element(
      "div",
      "",
      element("dt", "", name),
      element("dd", "", value, element("small", "", unit)),
    );
  });
  byId("figures", HTMLElement).replaceChildren(...tiles);
}

async function round(model: Model, word: string, signal: AbortSignal): Promise<number[]> {
  const timed: (
    request: Parameters<Model["chat"]>[0],
  ) => Promise<{ read: number; written: number; ms: number }> = async (request) => {
    const start = performance.now();
    const { usage } = await model.chat({ ...request, signal });
    signal.throwIfAborted();
    return {
      read: usage.promptTokens - usage.cachedTokens,
      written: usage.completionTokens,
      ms: performance.now() - start,
    };
  };
  const prompt = word.repeat(PROMPT_WORDS);
  const reading = await timed({ prompt, maxTokens: 1 });
  // The prompt is now cached. Drafting would guess this text, and flatter the figure.
  const writing = await timed({ prompt, maxTokens: REPLY_TOKENS, drafting: false });
  const asking = (content: string): Parameters<Model["chat"]>[0] => ({
    messages: [{ role: "user", content }],
    ...{ tools, toolChoice: "required", parallelToolCalls: false, maxTokens: 64 },
  });
  // As in an agent's second turn, the tools have been read and the question is new.
  await timed(asking("Roll a die."));
  const call = await timed(asking("What time is it in Tokyo?"));
  return [(1000 * reading.read) / reading.ms, (1000 * writing.written) / writing.ms, call.ms];
}

async function benchmark(model: Model, note: HTMLElement, signal: AbortSignal): Promise<void> {
  const rounds: number[][] = [];
  let medians: number[] = [];
  for (const [index, word] of WORDS.entries()) {
    note.textContent = index === 0 ? "Warming up…" : `Round ${index} of ${WORDS.length - 1}…`;
    const figures = await round(model, word, signal);
    if (index === 0) continue;
    rounds.push(figures);
    medians = figures.map(
      (_, i) => rounds.map((r) => r[i] ?? 0).sort((a, b) => a - b)[rounds.length >> 1] ?? 0,
    );
    showFigures(medians);
  }
  note.textContent = "The median of three rounds, after a warm-up.";
  const parts = FIGURES.map(
    ([name, unit], i) => `${name.toLowerCase()} ${medians[i]?.toFixed(1) ?? ""} ${unit}`,
  );
  lines.benchmark = parts.join(", ");
}

/** The back end that is chosen in the form, or else the model's. */
function backendToTest(): Backend | "auto" {
  const chosen = chosenBackend();
  return chosen === "auto" ? (current()?.model.backend ?? chosen) : chosen;
}

async function test(note: HTMLElement, signal: AbortSignal): Promise<void> {
  const squares = byId("verdicts", HTMLElement);
  squares.replaceChildren();
  failures.length = 0;
  note.textContent = "Testing…";
  const { verdicts, backend, device } = await selftest({
    backend: backendToTest(),
    onVerdict({ name, failure }) {
      const square = element("span", failure ? "bad" : "good");
      square.title = failure ? `${name}: ${failure}` : name;
      squares.append(square);
      if (failure) failures.push(`\n  ${name}: ${failure}`);
    },
    signal,
  });
  note.textContent = `${verdicts.length - failures.length} of ${verdicts.length} passed on ${backend} (${device})`;
  lines.selftest = note.textContent;
}

async function profile(note: HTMLElement, signal: AbortSignal): Promise<void> {
  note.textContent = "Compiling and timing the kernels…";
  const { decode, prefill, text } = await profileGpu({ signal });
  const percent = (share = 0): string => `${(100 * share).toFixed(0)}%`;
  note.textContent =
    `Writing uses ${percent(decode.share)} of this GPU's bandwidth, and reading ` +
    `${percent(prefill?.share)} of its arithmetic. The report has each kernel's time.`;
  lines.profile = `\n${text.trimEnd()}`;
}

async function reporting(
  line: keyof typeof lines,
  signal: AbortSignal,
  job: (note: HTMLElement) => Promise<void>,
): Promise<void> {
  const note = byId(`${line}-note`, HTMLElement);
  await job(note).catch((error: unknown) => {
    note.replaceChildren(signal.aborted ? "Stopped." : alertOf(error));
    lines[line] = signal.aborted ? "stopped" : `failed: ${describe(error)}`;
  });
  showReport();
}

export function startDevice(): void {
  bindModelJob(byId("benchmark", HTMLButtonElement), ({ model }, signal) =>
    reporting("benchmark", signal, (note) => benchmark(model, note, signal)),
  );
  bindJob(byId("selftest", HTMLButtonElement), (signal) =>
    reporting("selftest", signal, (note) => test(note, signal)),
  );
  bindJob(byId("profile", HTMLButtonElement), (signal) =>
    reporting("profile", signal, (note) => profile(note, signal)),
  );
  const [copy, report] = [byId("copy", HTMLElement), byId("report", HTMLElement)];
  copy.onclick = async () => {
    try {
      await navigator.clipboard.writeText(report.textContent);
      copy.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(report);
    }
  };
  const reset = (): void => {
    lines.benchmark = "not run";
    showFigures([]);
    showReport();
  };
  onModelChange(reset);
  onWorksOffline(showReport);
  reset();
}
