/**
 * What an entry of the cache says of itself. An entry is a folder, named by a hash of its URL:
 *
 * - `0`, `1`, …: the start of each of the model's files, in the manifest's order;
 * - `partial.json`: the manifest so far, which lets a download resume;
 * - `complete.json`: the manifest again, written last. Only an entry that has it is ever loaded;
 * - any files of `prefixes.ts`.
 *
 * A model has two such folders to choose from, so that a new version never goes over the old one.
 * What its image encoder needs comes later, if at all, and so has an entry of its own.
 */

import { digest } from "../digest.js";
import type { RemoteLocation } from "../files/locate.js";
import type { Store } from "./store.js";

export interface FileRecord {
  name: string;
  /** `null` for a file that the server does not have. */
  size: number | null;
  /** What the server's headers said of its version. */
  signature: string;
}

export interface Manifest {
  /** The hub id, or the URL without its query. */
  source: string;
  /** Where in the repository the file was found, if a quantisation named it. */
  path?: string | undefined;
  gguf?: string | undefined;
  /** If the files are an image encoder's, the first folder of its model. */
  owner?: string | undefined;
  /** In milliseconds since 1970. */
  savedAt: number;
  files: FileRecord[];
}

export type Stage = "partial" | "complete";

/** The query counts, since it may choose the model, but it may be secret, so it is not stored. */
export async function entryOf(location: RemoteLocation): Promise<string> {
  const { url, owner, quant, standIns = [] } = location;
  const picked = standIns.find(([name, file]) => file !== undefined && file !== name)?.[1];
  const choice = owner ?? quant?.toUpperCase() ?? picked;
  const text = (choice ? `${url}#${choice}` : url) + (location.isAdapter ? " adapter" : "");
  return (await digest("SHA-256", new Blob([text]))).slice(0, 32);
}

/** A model's two folders. The first one's name is that of their lock. */
export function foldersOf(entry: string): [string, string] {
  const first = entry.replace(/-b$/, "");
  return [first, `${first}-b`];
}

/** The folder whose manifest of this stage is the newer, if either has one. */
export async function newestOf(
  store: Store,
  entry: string,
  stage: Stage,
): Promise<{ folder: string; manifest: Manifest } | undefined> {
  let newest;
  for (const folder of foldersOf(entry)) {
    const manifest = await readManifest(store, folder, stage);
    if (manifest && !(newest && newest.manifest.savedAt > manifest.savedAt))
      newest = { folder, manifest };
  }
  return newest;
}

/** A manifest that was cut short by a crash is none. */
export async function readManifest(
  store: Store,
  entry: string,
  stage: Stage,
): Promise<Manifest | undefined> {
  try {
    const text = await (await store.file(entry, `${stage}.json`))?.text();
    const manifest = JSON.parse(text ?? "") as Manifest;
    const isRecord = ({ name }: FileRecord): boolean => typeof name === "string";
    return typeof manifest.source === "string" && manifest.files.every(isRecord)
      ? manifest
      : undefined;
  } catch {
    return undefined;
  }
}

export async function writeManifest(
  store: Store,
  entry: string,
  stage: Stage,
  manifest: Manifest,
): Promise<void> {
  const bytes = new TextEncoder().encode(JSON.stringify(manifest));
  const handle = await store.open(entry, `${stage}.json`);
  try {
    handle.truncate(0);
    if (handle.write(bytes, 0) !== bytes.length) throw new Error("the disk is full");
  } finally {
    handle.close();
  }
}

/** What an entry holds of each file, by the file's own name. */
export async function storedFiles(
  store: Store,
  entry: string,
  { files }: Manifest,
): Promise<Map<string, Blob>> {
  const blobs = new Map<string, Blob>();
  for (const [index, { name, size }] of files.entries()) {
    if (size !== null) blobs.set(name, (await store.file(entry, String(index))) ?? new Blob());
  }
  return blobs;
}

/** An entry's manifest and files, if it is complete and they are all still whole. */
export async function readComplete(
  store: Store,
  entry: string,
): Promise<{ manifest: Manifest; blobs: Map<string, Blob> } | undefined> {
  const manifest = await readManifest(store, entry, "complete");
  if (!manifest) return undefined;
  const blobs = await storedFiles(store, entry, manifest);
  const isWhole = manifest.files.every(
    ({ name, size }) => (blobs.get(name)?.size ?? null) === size,
  );
  return isWhole ? { manifest, blobs } : undefined;
}

/** The bytes that an entry has, and that it will have, as far as is known. */
export async function measure(
  store: Store,
  entry: string,
  manifest: Manifest,
): Promise<{ loaded: number; total: number }> {
  const blobs = [...(await storedFiles(store, entry, manifest)).values()];
  return {
    loaded: blobs.reduce((sum, { size }) => sum + size, 0),
    total: manifest.files.reduce((sum, { size }) => sum + (size ?? 0), 0),
  };
}
