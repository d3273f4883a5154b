/** The list of models that this browser keeps, from which each can be loaded or deleted. */

import { type CachedModel, listCache } from "tokenrail";

import { byId, describe, element, megabytes } from "./dom.js";
import { claimDownload, stopDownload } from "./loading.js";
import { entriesOf, forgetEntry, sourceOf } from "./memory.js";
import { clearMessage, say } from "./model-status.js";

const list = byId("cached", HTMLElement);
/** A download holds its entry, so every tab is told of a source that is to go. */
const deletions = new BroadcastChannel("tokenrail-page-deletions");

interface Listener {
  onPick(source: string): void;
  onDelete(source: string): void;
}

let listener: Listener;

export function link(text: string, action: () => unknown): HTMLButtonElement {
  const button = element("button", "link", text);
  button.type = "button";
  button.onclick = action;
  return button;
}

async function remove(entry: CachedModel, size: HTMLElement): Promise<void> {
  clearMessage();
  size.textContent = "deleting…";
  const source = sourceOf(entry);
  listener.onDelete(source);
  stopDownload(source);
  deletions.postMessage(source);
  try {
    // A download that has resumed since the row was made has a new date.
    const same = await entriesOf(source);
    await entry.delete();
    const left = (await listCache()).map(({ savedAt }) => savedAt.getTime());
    for (const gone of [entry, ...same])
      if (!left.includes(gone.savedAt.getTime())) forgetEntry(gone);
  } catch (error) {
    say("error", `${entry.source} was not deleted: ${describe(error)}`);
  }
  await showKept();
}

function rowOf(entry: CachedModel): HTMLElement {
  const name = link(entry.source, () => listener.onPick(sourceOf(entry)));
  const state = entry.complete ? "kept" : "so far";
  const size = element("span", "hint", `${megabytes(entry.bytes)} ${state}`);
  const button = link("Delete", () => remove(entry, size));
  button.ariaLabel = `Delete ${entry.source}`;
  return element("li", "row", name, size, button);
}

let latest = 0;

export async function showKept(): Promise<void> {
  const turn = ++latest;
  await claimDownload();
  const rows = (await listCache()).map(rowOf);
  if (turn !== latest) return;
  if (list.contains(document.activeElement)) byId("change-model", HTMLElement).focus();
  list.replaceChildren(...rows);
}

export function startKeptList(given: Listener): void {
  listener = given;
  deletions.onmessage = ({ data }: MessageEvent<string>) => stopDownload(data);
  void showKept();
}
