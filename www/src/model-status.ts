/** What the header says of the model: its name, a load's progress, and what went wrong. */

import { byId, megabytes, reveal } from "./dom.js";
import { current } from "./state.js";

const status = byId("status", HTMLElement);
const progress = byId("progress", HTMLProgressElement);
const badge = byId("backend", HTMLElement);
const cancel = byId("cancel", HTMLButtonElement);
const toggle = byId("change-model", HTMLButtonElement);
const message = byId("load-message", HTMLElement);

function show(text: string, isBusy: boolean): void {
  status.textContent = text;
  // Screen readers then wait for the end, and don't read out every megabyte.
  status.ariaBusy = String(isBusy);
  progress.hidden = !isBusy;
}

/** Names the loaded model, unless another is on its way. */
export function showModel(): void {
  if (!cancel.hidden) return;
  const { model, name = "No model" } = current() ?? {};
  show(name, false);
  badge.hidden = !model;
  badge.textContent = model?.backend === "cpu" ? `CPU × ${model.threads}` : "WebGPU";
  badge.title = model?.fallbackReason ?? model?.device ?? "";
}

export function showLoadStart(): void {
  show("Loading…", true);
  progress.value = 0;
  [cancel.hidden, badge.hidden] = [false, true];
}

export function showLoadEnd(): void {
  if (document.activeElement === cancel) toggle.focus();
  cancel.hidden = true;
  showModel();
}

/** Bytes that come over the network. */
export function showDownload(what: string, loaded: number, total: number, speed?: number): void {
  const rate = speed ? `, ${megabytes(speed)}/s` : "";
  show(`${what}: ${megabytes(loaded)} of ${megabytes(total)}${rate}`, true);
  progress.value = loaded / total;
}

/** Bytes that this device already has. */
export function showOpening(loaded: number, total: number): void {
  show(`Opening from this device: ${Math.floor((100 * loaded) / total)}%`, true);
  progress.value = loaded / total;
}

/** Puts a line under the header, where it is seen whether the form is open or not. */
export function say(kind: "error" | "notice", ...parts: (string | Node)[]): void {
  message.className = kind;
  message.replaceChildren(...parts);
  message.hidden = false;
  reveal(message);
}

export function clearMessage(): void {
  if (message.contains(document.activeElement)) toggle.focus();
  message.hidden = true;
}
