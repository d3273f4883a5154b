/** Gives a load its files: from the cache, through it, or round it. */

import { isFailure, messageOf } from "../error.js";
import { displayUrl, Download } from "../files/download.js";
import type { Files } from "../files/files.js";
import { resolveQuant } from "../files/hub.js";
import { LocalFiles } from "../files/local.js";
import type { Location, RemoteLocation } from "../files/locate.js";
import { RemoteFiles } from "../files/remote.js";
import { host } from "../host.js";
import { pause } from "../pause.js";
import type { CacheUse, Progress } from "../types.js";
import { FillingFiles, warnUncached } from "./filling.js";
import { entryOf, foldersOf, type Manifest, measure, newestOf } from "./manifest.js";
import { readComplete, readManifest } from "./manifest.js";
import type { Home } from "./prefixes.js";
import type { Store } from "./store.js";

const POLL_MS = 250;
/** Another tab whose download stands still for this long is not waited for. */
const PATIENCE_MS = 10_000;
/** What a cached copy may be to blame for. A wrong checksum is a `download_failed`. */
const DAMAGE = ["model_invalid", "model_truncated", "io", "download_failed"];

export interface Use<T> {
  /** `read` takes a cached model, but stores none. */
  cache: "off" | "read" | "fill";
  /** Told of another tab's download, while that is waited for. */
  onProgress(progress: Progress): void;
  run(files: Files): Promise<T>;
}

/** The result, how the cache was used, and where it has the files that gave that result. */
type Ran<T> = [T, CacheUse, Home?];

async function runOn<T>(files: Files, use: Use<T>): Promise<T> {
  try {
    return await use.run(files);
  } finally {
    files.close();
  }
}

async function uncached<T>(location: RemoteLocation, use: Use<T>): Promise<Ran<T>> {
  return [await runOn(new RemoteFiles(await resolveQuant(location)), use), "none"];
}

function isDamage(thrown: unknown): boolean {
  return isFailure(thrown) && DAMAGE.includes(thrown.code);
}

interface Copy extends Home {
  /** Nothing, if they are not whole, or one has the wrong hash. */
  files?: Files | undefined;
  /** Whether the server says that it has others now. */
  isStale?: boolean;
}

/** The newest complete copy of a model, unless it was saved at the time `besides`. */
async function findCopy(
  store: Store,
  entry: string,
  at: RemoteLocation,
  { besides, asksServer = true }: { besides?: number | undefined; asksServer?: boolean } = {},
): Promise<Copy | undefined> {
  const newest = await newestOf(store, entry, "complete");
  if (!newest || newest.manifest.savedAt === besides) return undefined;
  const { gguf, path = "", files, savedAt } = newest.manifest;
  const copy = { store, folder: newest.folder, savedAt };
  const found = await readComplete(store, copy.folder).catch(() => undefined);
  if (!found) return copy;
  const remote = new RemoteFiles({ ...at, url: at.url + path, gguf });
  for (const { name, signature } of files) {
    const blob = found.blobs.get(name);
    if (blob && !(await remote.fits(name, blob, signature).catch(() => false))) return copy;
  }
  const changes = (asksServer ? files : []).map(({ name, size, signature }) =>
    Download.differs(remote.url(name), at.token, size, signature, remote.startOf(name)),
  );
  return {
    ...copy,
    files: new LocalFiles({ blobs: found.blobs, gguf }, (name) => remote.describe(name)),
    isStale: (await Promise.all(changes)).includes(true),
  };
}

/** Waits while another tab makes headway with the entry. Gives the lock, or nothing if it stalls. */
async function awaitLock<T>(
  store: Store,
  entry: string,
  use: Use<T>,
): Promise<(() => void) | undefined> {
  for (let loaded = -1, idle = 0; idle < PATIENCE_MS; idle += POLL_MS) {
    const release = await store.tryLock(entry);
    if (release) return release;
    const filling = await newestOf(store, entry, "partial");
    const now =
      filling && (await measure(store, filling.folder, filling.manifest).catch(() => undefined));
    if (now && now.loaded > loaded) {
      [loaded, idle] = [now.loaded, 0];
      use.onProgress(now);
    }
    await pause(POLL_MS);
  }
  return undefined;
}

/** Downloads into an entry whose lock is held. */
async function fill<T>(
  store: Store,
  entry: string,
  at: RemoteLocation,
  use: Use<T>,
): Promise<Ran<T>> {
  const resolved = await resolveQuant(at);
  const earlier = await readManifest(store, entry, "partial");
  const manifest: Manifest = {
    source: at.hubId ?? displayUrl(new URL(at.url)),
    path: resolved === at ? undefined : resolved.url.slice(at.url.length),
    gguf: resolved.gguf,
    owner: at.owner,
    savedAt: Date.now(),
    files: earlier?.files ?? [],
  };
  const files = new FillingFiles(new RemoteFiles(resolved), store, entry, manifest);
  try {
    const result = await use.run(files);
    const stored = await files.commit().catch(warnUncached);
    await files.release();
    const kept = stored && (await readComplete(store, entry).catch(() => undefined));
    if (kept) files.switchTo(new LocalFiles({ blobs: kept.blobs, gguf: resolved.gguf }));
    const home = { store, folder: entry, savedAt: manifest.savedAt };
    return kept ? [result, "stored", home] : [result, "none"];
  } catch (thrown) {
    await files.release();
    const isUnusable = isFailure(thrown) && thrown.code.startsWith("model_");
    if (files.interrupted || !(isUnusable || isDamage(thrown))) throw thrown;
    await store.remove(entry).catch(() => undefined);
    if (!files.resumed || !isDamage(thrown)) throw thrown;
    // If the old bytes could not be removed they would be tried again, without end.
    return (await readManifest(store, entry, "partial"))
      ? await uncached(at, use)
      : await fill(store, entry, at, use);
  } finally {
    files.close();
  }
}

/** Downloads beside any old copy, which is removed only once the new one has loaded. */
async function replace<T>(
  store: Store,
  entry: string,
  at: RemoteLocation,
  use: Use<T>,
  old: Copy | undefined,
): Promise<Ran<T>> {
  const [first, second] = foldersOf(entry);
  const begun = (await newestOf(store, entry, "partial"))?.folder;
  const folder = (old ? old.folder === first : begun === second) ? second : first;
  // What is left complete there is older still, and a damaged copy is not worth its space.
  const useless = (await readManifest(store, folder, "complete")) ? [folder] : [];
  if (old && !old.isStale) useless.push(old.folder);
  const removals = Promise.all(useless.map((name) => store.remove(name)));
  if (!(await removals.then(() => true, warnUncached))) return uncached(at, use);
  const filled = await fill(store, folder, at, use);
  await store.remove(folder === first ? second : first).catch(() => undefined);
  return filled;
}

async function download<T>(
  store: Store,
  entry: string,
  at: RemoteLocation,
  use: Use<T>,
  old: Copy | undefined,
): Promise<Ran<T>> {
  if (use.cache === "read") return uncached(at, use);
  const release = await awaitLock(store, entry, use).catch(() => undefined);
  if (!release) {
    warnUncached("another tab is storing it, and has stalled");
    return uncached(at, use);
  }
  try {
    const theirs = await findCopy(store, entry, at, { besides: old?.savedAt });
    if (!theirs?.files || theirs.isStale)
      return await replace(store, entry, at, use, theirs ?? old);
    release();
    return [await runOn(theirs.files, use), "hit", theirs];
  } finally {
    release();
  }
}

async function throughCache<T>(store: Store, at: RemoteLocation, use: Use<T>): Promise<Ran<T>> {
  const entry = await entryOf(at);
  const copy = await findCopy(store, entry, at);
  try {
    if (copy?.files && !copy.isStale) return [await runOn(copy.files, use), "hit", copy];
  } catch (thrown) {
    if (!isDamage(thrown)) throw thrown;
  }
  try {
    return await download(store, entry, at, use, copy);
  } catch (thrown) {
    const isTheServers = isFailure(thrown) && /^(model|download)_/.test(thrown.code);
    if (!copy?.files || !copy.isStale || !isTheServers) throw thrown;
    console.warn(`tokenrail: using the cached model, as the new one failed (${messageOf(thrown)})`);
    return [await runOn(copy.files, use), "hit", copy];
  }
}

/** The cached copy that a load would take as it is, if there is one. */
export async function currentCopy(location: Location): Promise<Home | undefined> {
  if ("blobs" in location) return undefined;
  const copy = await findCopy(await host.store(), await entryOf(location), location);
  copy?.files?.close();
  return copy?.files && !copy.isStale ? copy : undefined;
}

/** Runs something on the cached copy, if that is the one wanted. The server is not asked. */
export async function withCopy<T>(
  at: Location,
  use: Use<T>,
  isWanted: (home: Home) => boolean,
): Promise<Ran<T> | undefined> {
  if ("blobs" in at) return undefined;
  const copy = await findCopy(await host.store(), await entryOf(at), at, { asksServer: false });
  return copy?.files && isWanted(copy) ? [await runOn(copy.files, use), "hit", copy] : undefined;
}

/** Runs something on a model's files, again if the cache let it down, and says how that was used. */
export async function withFiles<T>(location: Location, use: Use<T>): Promise<Ran<T>> {
  if ("blobs" in location) return [await runOn(new LocalFiles(location), use), "none"];
  if (use.cache === "off" || !/^https?:/.test(location.url)) return uncached(location, use);
  const store = await host.store().catch((thrown: unknown) => {
    if (use.cache === "fill") warnUncached(thrown);
  });
  return store ? throughCache(store, location, use) : uncached(location, use);
}
