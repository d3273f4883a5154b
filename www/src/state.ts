/** The model that all the demos share, and the one job that runs at a time. */

import type { LoadOptions, Model } from "tokenrail";

export interface Loaded {
  model: Model;
  name: string;
  /** What it was loaded from, and how. */
  source: string | File[];
  options: Pick<LoadOptions, "backend" | "quantize">;
}

interface Action {
  button: HTMLButtonElement;
  label: string;
  needsModel: boolean;
}

let loaded: Loaded | undefined;
let running: { action: Action; controller: AbortController } | undefined;
const actions: Action[] = [];
const listeners: (() => void)[] = [];

function showButtons(): void {
  for (const action of actions) {
    const { button, label, needsModel } = action;
    const isRunning = running?.action === action;
    button.textContent = isRunning ? "Stop" : label;
    button.disabled = !isRunning && (!!running || (needsModel && !loaded));
    button.title = isRunning ? "Stop (Esc)" : needsModel && !loaded ? "Load a model first" : "";
  }
}

export function current(): Loaded | undefined {
  return loaded;
}

export function stop(): void {
  running?.controller.abort();
}

export function setLoaded(next: Loaded | undefined): void {
  stop();
  loaded = next;
  showButtons();
  for (const listener of listeners) listener();
}

export function onModelChange(listener: () => void): void {
  listeners.push(listener);
}

/** Makes a button start a job, and stop it while it runs. Gives a way to start it without a click. */
export function bindJob(
  button: HTMLButtonElement,
  job: (signal: AbortSignal) => Promise<void>,
  needsModel = false,
): () => void {
  const action = { button, label: button.textContent, needsModel };
  actions.push(action);
  showButtons();
  function start(): void {
    if (running || (needsModel && !loaded) || button.form?.reportValidity() === false) return;
    running = { action, controller: new AbortController() };
    showButtons();
    void job(running.controller.signal).finally(() => {
      running = undefined;
      showButtons();
    });
  }
  button.onclick = (event) => {
    event.preventDefault();
    // The second half of a double click would undo the first.
    if (event.detail > 1) return;
    if (running?.action === action) stop();
    else start();
  };
  return start;
}

/** The same, for a job that needs the model. */
export function bindModelJob(
  button: HTMLButtonElement,
  job: (loaded: Loaded, signal: AbortSignal) => Promise<void>,
): () => void {
  return bindJob(button, async (signal) => loaded && (await job(loaded, signal)), true);
}
