/** Listing and deleting cached models. */

import { messageOf, TokenrailError } from "../error.js";
import { host } from "../host.js";
import { pause } from "../pause.js";
import { foldersOf, measure, readComplete, readManifest } from "./manifest.js";
import { listPrefixes, removePrefix } from "./prefixes.js";
import type { Store } from "./store.js";

/** Long enough for the lock of a load that has just been stopped to lapse. */
const LOCK_PATIENCE_MS = 6000;

/** A model in the cache. */
export interface CachedModel {
  /** The hub id, or the URL without its query. */
  source: string;
  /** What it takes up, with its prefixes. */
  bytes: number;
  /** What the stored caches of its long prompts take up. */
  prefixBytes: number;
  /** If not, the next `load` of it goes on from where the download stopped. */
  complete: boolean;
  savedAt: Date;
  /** Its files, which `load` also takes. */
  files(): Promise<File[]>;
  /** A model that is loaded goes on working. */
  delete(): Promise<void>;
  /** Deletes only its prefixes. */
  deletePrefixes(): Promise<void>;
}

async function remove(store: Store, entry: string, onlyPrefixes = false): Promise<void> {
  const [[lock], deadline] = [foldersOf(entry), Date.now() + LOCK_PATIENCE_MS];
  let release = await store.tryLock(lock);
  while (!release && Date.now() < deadline) {
    await pause(100);
    release = await store.tryLock(lock);
  }
  if (!release) throw new TokenrailError("io", "the model is being downloaded: stop that first");
  try {
    if (onlyPrefixes) {
      const files = await listPrefixes(store, entry).catch(() => []);
      await Promise.all(files.map(([name]) => removePrefix(store, entry, name)));
    } else await store.remove(entry);
  } catch (thrown) {
    throw new TokenrailError("io", `the model could not be deleted (${messageOf(thrown)})`);
  } finally {
    release();
  }
}

async function describe(store: Store, entry: string): Promise<CachedModel[]> {
  const whole = await readComplete(store, entry);
  const manifest = whole?.manifest ?? (await readManifest(store, entry, "partial"));
  if (!manifest) return [];
  async function files(): Promise<File[]> {
    const blobs = (await readComplete(store, entry))?.blobs;
    if (!blobs) throw new TokenrailError("model_not_found", "the cache does not hold all of it");
    return Array.from(blobs, ([name, blob]) => new File([blob], name));
  }
  const { source, savedAt } = manifest;
  const { loaded } = await measure(store, entry, manifest);
  const prefixBytes = (await listPrefixes(store, entry)).reduce((sum, file) => sum + file[1], 0);
  return [
    {
      source,
      bytes: loaded + prefixBytes,
      prefixBytes,
      complete: !!whole,
      savedAt: new Date(savedAt),
      files,
      delete: () => remove(store, entry),
      deletePrefixes: () => remove(store, entry, true),
    },
  ];
}

/** The models that this origin has cached, the newest first. Where there is no cache, none. */
export async function listCache(): Promise<CachedModel[]> {
  const store = await host.store().catch(() => undefined);
  if (!store) return [];
  // An entry may go while it is being read.
  const entries = (await store.entries()).map((entry) => describe(store, entry).catch(() => []));
  return (await Promise.all(entries)).flat().sort((a, b) => +b.savedAt - +a.savedAt);
}

/** Deletes every cached model. */
export async function clearCache(): Promise<void> {
  const store = await host.store().catch(() => undefined);
  if (store) await Promise.all((await store.entries()).map((entry) => remove(store, entry)));
}
