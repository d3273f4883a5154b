/** Listing and deleting cached models. */

import { messageOf, TokenrailError } from "../error.js";
import { host } from "../host.js";
import { pause } from "../pause.js";
import { foldersOf, type Manifest, measure, readComplete, readManifest } from "./manifest.js";
import { listPrefixes, removePrefix } from "./prefixes.js";
import type { Store } from "./store.js";

/** Long enough for the lock of a load that has just been stopped to lapse. */
const LOCK_PATIENCE_MS = 6000;

/** A model in the cache. */
export interface CachedModel {
  /** The hub id, or the URL without its query. */
  source: string;
  /** What it takes up, with its image encoder and its prefixes. */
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

/** One folder of the cache. */
interface Entry {
  folder: string;
  manifest: Manifest;
  complete: boolean;
  bytes: number;
  prefixBytes: number;
}

async function read(store: Store, folder: string): Promise<Entry[]> {
  const whole = await readComplete(store, folder);
  const manifest = whole?.manifest ?? (await readManifest(store, folder, "partial"));
  if (!manifest) return [];
  const { loaded } = await measure(store, folder, manifest);
  const prefixBytes = (await listPrefixes(store, folder)).reduce((sum, file) => sum + file[1], 0);
  return [{ folder, manifest, complete: !!whole, bytes: loaded + prefixBytes, prefixBytes }];
}

async function readAll(store: Store): Promise<Entry[]> {
  // An entry may go while it is being read.
  const entries = (await store.entries()).map((folder) => read(store, folder).catch(() => []));
  return (await Promise.all(entries)).flat();
}

function owns(model: Entry, { manifest }: Entry): boolean {
  return manifest.owner === foldersOf(model.folder)[0];
}

function describe(store: Store, entry: Entry, all: Entry[]): CachedModel {
  const { folder, manifest, complete, prefixBytes } = entry;
  const withEncoders = (all: Entry[]): Entry[] => [entry, ...all.filter((it) => owns(entry, it))];
  async function files(): Promise<File[]> {
    const found = withEncoders(await readAll(store)).map((it) => readComplete(store, it.folder));
    const held = await Promise.all(found);
    if (!held[0]) throw new TokenrailError("model_not_found", "the cache does not hold all of it");
    const blobs = new Map(held.reverse().flatMap((it) => [...(it?.blobs ?? [])]));
    return Array.from(blobs, ([name, blob]) => new File([blob], name));
  }
  return {
    source: manifest.source,
    bytes: withEncoders(all).reduce((sum, { bytes }) => sum + bytes, 0),
    prefixBytes,
    // An encoder is listed alone only if its model has gone.
    complete: complete && !manifest.owner,
    savedAt: new Date(manifest.savedAt),
    files,
    async delete() {
      for (const it of withEncoders(await readAll(store)).reverse()) await remove(store, it.folder);
    },
    deletePrefixes: () => remove(store, folder, true),
  };
}

/** The models that this origin has cached, the newest first. Where there is no cache, none. */
export async function listCache(): Promise<CachedModel[]> {
  const store = await host.store().catch(() => undefined);
  if (!store) return [];
  const all = await readAll(store);
  const models = all.filter((entry) => !all.some((other) => owns(other, entry)));
  return models.map((it) => describe(store, it, all)).sort((a, b) => +b.savedAt - +a.savedAt);
}

/** Deletes every cached model. */
export async function clearCache(): Promise<void> {
  const store = await host.store().catch(() => undefined);
  if (store) await Promise.all((await store.entries()).map((entry) => remove(store, entry)));
}
