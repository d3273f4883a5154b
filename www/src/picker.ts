/** Choosing and loading a model: the header, and the form under it. */

import { type Backend, load, type Model, type Progress } from "tokenrail";

import { byId, describe } from "./dom.js";

const form = byId("model-form", HTMLFormElement);
const toggle = byId("change-model", HTMLButtonElement);
const source = byId("source", HTMLInputElement);
const files = byId("files", HTMLInputElement);
const choice = byId("backend-choice", HTMLSelectElement);
const status = byId("status", HTMLElement);
const progress = byId("progress", HTMLProgressElement);
const badge = byId("backend", HTMLElement);
const fallback = byId("fallback", HTMLElement);
const failure = byId("load-error", HTMLElement);

let model: Model | undefined;
let loading = new AbortController();
let onChange: (model: Model | undefined) => void;

function show(target: HTMLElement, text: string | undefined): void {
  target.textContent = text ?? "";
  target.hidden = !text;
}

function openForm(open: boolean): void {
  form.hidden = !open;
  toggle.ariaExpanded = String(open);
}

function setModel(next: Model | undefined): void {
  model = next;
  show(badge, next && { webgpu: "WebGPU", cpu: "CPU" }[next.backend]);
  show(fallback, next?.fallbackReason && `This runs on the CPU: ${next.fallbackReason}.`);
  badge.title = fallback.textContent;
  onChange(next);
}

function onProgress({ loaded, total }: Progress): void {
  progress.value = loaded / total;
  status.textContent = `Loading ${(loaded / 1e6).toFixed(0)} of ${(total / 1e6).toFixed(0)} MB`;
}

async function open(wanted: string | File[]): Promise<void> {
  const names = typeof wanted === "string" ? [wanted.trim()] : wanted.map((file) => file.name);
  const gguf = names.find((name) => /\.gguf($|\?)/i.test(name));
  const path = gguf ?? (typeof wanted === "string" ? wanted : "Local files");
  const name = /([^/?]+?)(\.gguf)?\/?(\?.*)?$/i.exec(path)?.[1] ?? path;

  loading.abort();
  loading = new AbortController();
  const { signal } = loading;
  void model?.dispose();
  setModel(undefined);
  openForm(false);
  show(failure, undefined);
  status.textContent = "Loading…";
  // Screen readers then wait for the end, and don't read out every megabyte.
  status.ariaBusy = "true";
  progress.value = 0;
  progress.hidden = false;
  try {
    const backend = choice.value as Backend | "auto";
    const quantize = gguf ? undefined : "Q8_0";
    setModel(await load(wanted, { backend, quantize, onProgress, signal }));
    status.textContent = name;
  } catch (error) {
    if (signal.aborted) return;
    status.textContent = "No model";
    show(failure, describe(error));
    openForm(true);
  }
  status.ariaBusy = "false";
  progress.hidden = true;
}

/** The model that `cargo xtask demo` serves. Any other host has none, and the visitor chooses. */
async function servedModel(): Promise<string | undefined> {
  try {
    const response = await fetch("demo.json");
    return ((await response.json()) as { model?: string }).model;
  } catch {
    return undefined;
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
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    void open(Array.from(event.dataTransfer.files));
  });
}

/** Wires up the controls. `listener` hears of each model as it is loaded and let go. */
export async function startPicker(listener: typeof onChange): Promise<void> {
  onChange = listener;
  toggle.onclick = () => {
    openForm(toggle.ariaExpanded !== "true");
    source.focus();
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
  acceptDrops();

  const served = await servedModel();
  if (served) await open((source.value = served));
}
