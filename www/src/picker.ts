/** Choosing a model: the form under the header, dropped files, and the model that a visit starts with. */

import type { Backend } from "tokenrail";

import { byId, describe, element, imageAmong } from "./dom.js";
import { link, showKept, startKeptList } from "./kept-list.js";
import { cancelLoad, isLoading, loadModel, nameOf, type Outcome, type Wanted } from "./loading.js";
import { isKept, recall, remember } from "./memory.js";
import { clearMessage, say } from "./model-status.js";
import { type Preset, PRESETS } from "./presets.js";
import { current } from "./state.js";
import { inPageWords } from "./wording.js";

/** How long a kept model waits to hear whether the host serves a new one. */
const PATIENCE_MS = 3000;

const form = byId("model-form", HTMLFormElement);
const toggle = byId("change-model", HTMLButtonElement);
const field = byId("source", HTMLInputElement);
const files = byId("files", HTMLInputElement);

/** The files whose names the field shows, until it is edited. */
let chosenFiles: File[] | undefined;
/** The model that the host serves, until it has been loaded or turned down. */
let offer: string | undefined;

export function chosenBackend(): Backend | "auto" {
  return byId("backend-choice", HTMLSelectElement).value as Backend | "auto";
}

function openForm(open: boolean): void {
  if (!open && form.contains(document.activeElement)) toggle.focus();
  form.hidden = !open;
  toggle.ariaExpanded = String(open);
  if (open) void showKept();
}

function fillIn(source: Wanted["source"]): void {
  chosenFiles = typeof source === "string" ? undefined : source;
  field.value = typeof source === "string" ? source : source.map(({ name }) => name).join(", ");
}

function report(outcome: Outcome, source: Wanted["source"]): void {
  const [name, old] = [nameOf(source), current()?.name];
  const still = old ? ` ${old} is still loaded.` : "";
  switch (outcome.kind) {
    case "unkept":
      say(
        "notice",
        `${name} works, but this browser did not keep it: its storage is full or turned off. ` +
          "It will be downloaded again next time. Deleting another model may make room.",
      );
      break;
    case "cancelled":
      say("notice", `Loading ${name} was stopped.${still}`);
      break;
    case "unfit":
      say(
        "error",
        `This model may not fit: ${inPageWords(outcome.reason)}. `,
        link("Load it anyway", () => open(source, true)),
      );
      break;
    case "failed":
      say("error", `${describe(outcome.error).replace(/\.?$/, ".")}${still}`);
      break;
    case "loaded":
    case "replaced":
  }
}

async function open(source: Wanted["source"], anyway = false): Promise<void> {
  fillIn(source);
  clearMessage();
  openForm(false);
  const outcome = await loadModel({ source, backend: chosenBackend(), anyway });
  // Only a load that the network or a reload cut short starts again unasked.
  if (offer && (source !== offer || outcome.kind !== "failed")) remember("offered", offer);
  report(outcome, source);
  const isOver = ["loaded", "unkept", "replaced"].includes(outcome.kind);
  if (!isOver || !form.hidden) openForm(true);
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

export function presetButton({ source, name, note }: Preset): HTMLButtonElement {
  const button = element("button", "", element("strong", "", name), element("span", "hint", note));
  button.type = "button";
  button.onclick = () => void open(source);
  return button;
}

export function startPicker(): void {
  toggle.onclick = () => {
    clearMessage();
    openForm(toggle.ariaExpanded !== "true");
    if (!form.hidden) field.focus();
  };
  byId("cancel", HTMLButtonElement).onclick = cancelLoad;
  field.oninput = () => (chosenFiles = undefined);
  form.onsubmit = (event) => {
    event.preventDefault();
    void open(chosenFiles ?? field.value.trim());
  };
  byId("pick", HTMLButtonElement).onclick = () => files.click();
  files.onchange = () => {
    if (files.files?.length) void open(Array.from(files.files));
    files.value = "";
  };
  byId("presets", HTMLElement).append(...PRESETS.map(presetButton));
  acceptDrops();
  startKeptList({
    onPick: (source) => void open(source),
    onDelete(source) {
      if (source === offer) remember("offered", offer);
    },
  });
}

/** The model that `cargo xtask demo` serves. */
async function servedModel(signal: AbortSignal | null): Promise<string | undefined> {
  try {
    return ((await (await fetch("demo.json", { signal })).json()) as { model?: string }).model;
  } catch {
    return undefined;
  }
}

/** A served model is downloaded unasked just once. After that a visit opens the last one, if kept. */
export async function loadFirstModel(): Promise<void> {
  const last = recall("model");
  const kept = last && (await isKept(last)) ? last : undefined;
  const served = await servedModel(kept ? AbortSignal.timeout(PATIENCE_MS) : null);
  if (served) {
    const preset = { source: served, name: nameOf(served), note: "served with this page" };
    byId("presets", HTMLElement).prepend(presetButton(preset));
  }
  offer = served === recall("offered") ? undefined : served;
  if (isLoading() || current()) return;
  const [first, file] = [offer ?? kept, recall("file")];
  if (first) await open(first);
  else if (file) say("notice", `A page can't open a file by itself: choose ${file} again.`);
  else if (last && !field.value) fillIn(last);
}
