/** Choosing and loading a model: the header, and the form under it. */

import { type Backend, checkFit, listCache, load, type Model, type Progress } from "tokenrail";

import { byId, describe, element, imageAmong, megabytes } from "./dom.js";
import { keepParts } from "./offline.js";
import { current, setLoaded } from "./state.js";

type Preset = readonly [owner: string, name: string, note: string];

export const VISION_PRESET: Preset = [
  "HuggingFaceTB",
  "SmolVLM-256M-Instruct",
  "515 MB, a model that reads images",
];
const PRESETS: Preset[] = [
  ["HuggingFaceTB", "SmolLM2-135M-Instruct", "270 MB, quickest"],
  ["ibm-granite", "granite-4.0-350m", "705 MB, a good start, trained for tools"],
  ["HuggingFaceTB", "SmolLM2-1.7B-Instruct", "3.4 GB, knows more"],
  VISION_PRESET,
];
const LAST_MODEL = "tokenrail-model";

const form = byId("model-form", HTMLFormElement);
const toggle = byId("change-model", HTMLButtonElement);
const cancel = byId("cancel", HTMLButtonElement);
const source = byId("source", HTMLInputElement);
const files = byId("files", HTMLInputElement);
const status = byId("status", HTMLElement);
const progress = byId("progress", HTMLProgressElement);
const badge = byId("backend", HTMLElement);
const failure = byId("load-error", HTMLElement);

let loading = new AbortController();

function openForm(open: boolean): void {
  form.hidden = !open;
  toggle.ariaExpanded = String(open);
  if (open) void showCache();
}

function showState(text: string, state: "loading" | Model | undefined): void {
  const model = state === "loading" ? undefined : state;
  status.textContent = text;
  // Screen readers then wait for the end, and don't read out every megabyte.
  status.ariaBusy = String(state === "loading");
  progress.hidden = cancel.hidden = state !== "loading";
  badge.hidden = !model;
  badge.textContent = model?.backend === "cpu" ? `CPU × ${model.threads}` : "WebGPU";
  badge.title = model?.fallbackReason ?? model?.device ?? "";
}

/** Names the loaded model again, after any news of its image encoder. */
export function showModel(): void {
  const loaded = current();
  if (loaded) showState(loaded.name, loaded.model);
}

function fail(...message: (string | Node)[]): void {
  showState("No model", undefined);
  failure.replaceChildren(...message);
  failure.hidden = message.length === 0;
  openForm(true);
}

function link(text: string, action: () => unknown): HTMLButtonElement {
  const button = element("button", "link", text);
  button.type = "button";
  button.onclick = action;
  return button;
}

async function showCache(): Promise<void> {
  const rows = (await listCache()).map((entry) => {
    const remove = link("Delete", () =>
      entry.delete().then(showCache, (error: unknown) => (remove.textContent = describe(error))),
    );
    const size = `${megabytes(entry.bytes)} ${entry.complete ? "kept" : "so far"}`;
    const name = link(entry.source, () =>
      open((source.value = lastIf(entry.source) ?? entry.source)),
    );
    return element("li", "row", name, element("span", "hint", size), remove);
  });
  byId("cached", HTMLElement).replaceChildren(...rows);
}

function remember(wanted?: string): string | null {
  try {
    if (wanted) localStorage.setItem(LAST_MODEL, wanted);
    return localStorage.getItem(LAST_MODEL);
  } catch {
    return null;
  }
}

/** What was last loaded, as it was typed, if the cache lists it as this. The list has no queries. */
function lastIf(listed: string): string | undefined {
  const last = remember() ?? "";
  const url = URL.canParse(last, location.href) ? new URL(last, location.href).href : "";
  const bare = (text: string): string => text.replace(/\/?(\?.*)?$/, "");
  return last && [last, bare(url)].includes(bare(listed)) ? last : undefined;
}

async function open(wanted: string | File[], anyway = false): Promise<void> {
  const names = typeof wanted === "string" ? [wanted.trim()] : wanted.map((file) => file.name);
  const gguf = names.find((name) => /\.gguf($|\?)|^[\w.-]+\/[\w.-]+:\w+$/i.test(name));
  const path = gguf ?? (typeof wanted === "string" ? wanted : "Local files");
  const name = /([^/?]+?)(\.gguf)?\/?(\?.*)?$/i.exec(path)?.[1] ?? path;

  loading.abort();
  loading = new AbortController();
  const { signal } = loading;
  void current()?.model.dispose();
  setLoaded(undefined);
  openForm(false);
  failure.hidden = true;
  showState("Loading…", "loading");
  progress.value = 0;
  const started = performance.now();
  function onProgress({ loaded, total, vision }: Progress): void {
    const speed = megabytes((1000 * loaded) / (performance.now() - started));
    const done = `${megabytes(loaded)} of ${megabytes(total)}`;
    progress.value = loaded / total;
    progress.hidden = false;
    status.ariaBusy = "true";
    status.textContent = vision ? `Image encoder: ${done}` : `${done}, ${speed}/s`;
    if (vision && loaded === total) showModel();
  }
  try {
    const backend = byId("backend-choice", HTMLSelectElement).value as Backend | "auto";
    const options = { backend, quantize: gguf ? undefined : "Q8_0" } as const;
    const fit = anyway ? undefined : await checkFit(wanted, { ...options, signal });
    if (fit?.likely === false) {
      fail(
        `This model may not fit: ${fit.reason}. `,
        link("Load it anyway", () => open(wanted, true)),
      );
      return;
    }
    const model = await load(wanted, { ...options, onProgress, signal });
    if (typeof wanted === "string") remember(wanted.trim());
    setLoaded({ model, name, source: wanted, options });
    showState(name, model);
    void keepParts();
  } catch (error) {
    if (!signal.aborted) fail(describe(error));
  }
}

function acceptDrops(): void {
  const { classList } = document.body;
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    classList.add("dragging");
  });
  addEventListener("dragleave", () => classList.remove("dragging"));
  addEventListener("drop", (event) => {
    classList.remove("dragging");
    if (!event.dataTransfer?.files.length || imageAmong(event.dataTransfer)) return;
    event.preventDefault();
    void open(Array.from(event.dataTransfer.files));
  });
}

export function presetButton([owner, name, note]: Preset): HTMLButtonElement {
  const button = element("button", "", element("strong", "", name), element("span", "hint", note));
  button.type = "button";
  button.onclick = () => void open((source.value = `${owner}/${name}`));
  return button;
}

export function startPicker(): void {
  toggle.onclick = () => {
    openForm(toggle.ariaExpanded !== "true");
    source.focus();
  };
  cancel.onclick = () => {
    loading.abort();
    fail();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    void open(source.value);
  };
  byId("pick", HTMLButtonElement).onclick = () => files.click();
  files.onchange = () => {
    if (files.files?.length) void open(Array.from(files.files));
    files.value = "";
  };
  byId("presets", HTMLElement).append(...PRESETS.map(presetButton));
  acceptDrops();
  void showCache();
}

/** The model that `cargo xtask demo` serves, or else the last one if it needs no download. */
export async function loadFirstModel(): Promise<void> {
  const served = await fetch("demo.json")
    .then(async (response) => ((await response.json()) as { model?: string }).model)
    .catch(() => undefined);
  const kept = (await listCache()).map(({ source, complete }) => complete && lastIf(source));
  const first = served ?? kept.find(Boolean);
  if (first && progress.hidden && !current()) await open((source.value = first));
}
