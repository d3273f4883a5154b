/** Loading a model. The one that is there stays until the new one works, if there is room for both. */

import { checkFit, type Fit, load, type Progress } from "tokenrail";

import { claimEntry, isKept, remember } from "./memory.js";
import { showDownload, showLoadEnd, showLoadStart } from "./model-status.js";
import { showModel, showOpening } from "./model-status.js";
import { keepPage } from "./offline.js";
import { current, type Loaded, setLoaded, stop } from "./state.js";

export interface Wanted {
  source: Loaded["source"];
  backend: Loaded["options"]["backend"];
  /** Even if it may not fit. */
  anyway?: boolean;
}

/** `replaced` is the end of a load that another took over from. */
export type Outcome =
  | { kind: "loaded" | "unkept" | "cancelled" | "replaced" }
  | { kind: "unfit"; reason: string }
  | { kind: "failed"; error: unknown };

interface Attempt {
  wanted: Wanted;
  started: number;
  controller: AbortController;
}

let attempt: Attempt | undefined;
/** The memory that the loaded model takes. */
let heldBytes = 0;
/** A model that had to make room, and can come back with no download. */
let displaced: Wanted | undefined;
let isFetchingEncoder = false;

function ggufOf(source: Wanted["source"]): string | undefined {
  const names = typeof source === "string" ? [source] : source.map((file) => file.name);
  const ggufs = names.filter((name) => /\.gguf($|[?#])|^[\w.-]+\/[\w.-]+:\w+$/i.test(name));
  return ggufs.find((name) => !name.startsWith("mmproj")) ?? ggufs[0];
}

export function nameOf(source: Wanted["source"]): string {
  const path = ggufOf(source) ?? (typeof source === "string" ? source : "Local files");
  const name = /([^/]+?)(\.gguf)?\/?$/i.exec(path.replace(/[?#].*/, ""))?.[1] ?? path;
  return name.replace(/-GGUF(?=:|$)/i, "");
}

/** Shows a load's progress, as a download only if it is one. */
async function follower(mine: Attempt): Promise<(progress: Progress) => void> {
  const { source } = mine.wanted;
  let isLocal = typeof source !== "string" || (await isKept(source));
  let first: { loaded: number; at: number } | undefined;
  return ({ loaded, total, vision }) => {
    if (vision) {
      isFetchingEncoder = loaded < total;
      if (attempt) return;
      if (isFetchingEncoder) showDownload("Image encoder", loaded, total);
      else showModel();
      return;
    }
    if (!first) {
      first = { loaded, at: performance.now() };
      // A kept model is fetched again if the server has a newer one.
      if (typeof source === "string")
        void claimEntry(source, mine.started).then((isNew) => (isLocal &&= !isNew));
    }
    const seconds = (performance.now() - first.at) / 1000;
    const speed = seconds > 1 ? (loaded - first.loaded) / seconds : undefined;
    if (isLocal) showOpening(loaded, total);
    else showDownload("Downloading", loaded, total, speed);
  };
}

async function makeRoom({ source, backend }: Wanted, fit: Fit): Promise<void> {
  const old = current();
  if (!old) return;
  // Whoever asks for the same again wants a fresh one, as after a lost GPU.
  const isSame = old.source === source && old.options.backend === backend;
  if (!isSame && heldBytes + fit.neededBytes <= fit.availableBytes) return;
  setLoaded(undefined);
  await old.model.dispose();
  if (typeof old.source !== "string" || (await isKept(old.source)))
    displaced = { source: old.source, backend: old.options.backend, anyway: true };
}

async function run(mine: Attempt): Promise<Outcome> {
  const { source, backend, anyway } = mine.wanted;
  const { signal } = mine.controller;
  const options = { backend, quantize: ggufOf(source) ? undefined : "Q8_0" } as const;
  // This also finds most wrong names and files, before anything is given up.
  const fit = await checkFit(source, { ...options, signal });
  if (!fit.likely && !anyway) return { kind: "unfit", reason: fit.reason };
  await makeRoom(mine.wanted, fit);
  const model = await load(source, { ...options, onProgress: await follower(mine), signal });
  const old = current();
  [heldBytes, displaced] = [fit.neededBytes, undefined];
  setLoaded({ model, name: nameOf(source), source, options });
  void old?.model.dispose();
  void keepPage();
  remember("model", typeof source === "string" ? source : undefined);
  remember("file", typeof source === "string" ? undefined : nameOf(source));
  return { kind: typeof source === "string" && model.cache === "none" ? "unkept" : "loaded" };
}

async function claim({ wanted: { source }, started }: Attempt): Promise<void> {
  if (typeof source === "string") await claimEntry(source, started);
}

export async function loadModel(wanted: Wanted): Promise<Outcome> {
  attempt?.controller.abort();
  const mine = (attempt = { wanted, started: Date.now(), controller: new AbortController() });
  showLoadStart();
  const outcome = await run(mine).catch((error: unknown): Outcome =>
    mine.controller.signal.aborted ? { kind: "cancelled" } : { kind: "failed", error },
  );
  await claim(mine);
  if (attempt !== mine) return { kind: "replaced" };
  attempt = undefined;
  showLoadEnd();
  const back = displaced;
  displaced = undefined;
  if (back) void loadModel(back);
  return outcome;
}

export function isLoading(): boolean {
  return !!attempt;
}

export function cancelLoad(): void {
  attempt?.controller.abort();
}

/** Makes sure that the entry which is being written, if any, is known by its source. */
export async function claimDownload(): Promise<void> {
  if (attempt) await claim(attempt);
}

/** Stops whatever this tab is fetching for a source. */
export function stopDownload(source: string): void {
  if (attempt?.wanted.source === source) cancelLoad();
  if (isFetchingEncoder && current()?.source === source) stop();
}
