/** Gives a load its files: from the cache, through it, or round it. */

import { isFailure } from "../error.js";
import { displayUrl, Download } from "../files/download.js";
import type { Files } from "../files/files.js";
import { resolveQuant } from "../files/hub.js";
import { LocalFiles } from "../files/local.js";
import type { Location, RemoteLocation } from "../files/locate.js";
import { RemoteFiles } from "../files/remote.js";
import { host } from "../host.js";
import type { CacheUse, Progress } from "../types.js";
import { FillingFiles, warnUncached } from "./filling.js";
import { entryOf, type Manifest, measure, readComplete, readManifest } from "./manifest.js";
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

async function runOn<T>(files: Files, use: Use<T>): Promise<T> {
  try {
    return await use.run(files);
  } finally {
    files.close();
  }
}

async function uncached<T>(location: RemoteLocation, use: Use<T>): Promise<[T, CacheUse]> {
  return [await runOn(new RemoteFiles(await resolveQuant(location)), use), "none"];
}

function isDamage(thrown: unknown): boolean {
  return isFailure(thrown) && DAMAGE.includes(thrown.code);
}

/** The files of a complete entry, unless the server says that it has others now. */
async function findFresh(
  store: Store,
  entry: string,
  at: RemoteLocation,
): Promise<Files | undefined> {
  const found = await readComplete(store, entry).catch(() => undefined);
  if (!found) return undefined;
  const { gguf, path = "", files } = found.manifest;
  const remote = new RemoteFiles({ ...at, url: at.url + path, gguf });
  const present = files.filter(({ size }) => size !== null);
  const changes = present.map(({ name, size, signature }) =>
    Download.differs(remote.url(name), at.token, size, signature, remote.startOf(name)),
  );
  if ((await Promise.all(changes)).includes(true)) return undefined;
  return new LocalFiles({ blobs: found.blobs, gguf }, (name) => remote.describe(name));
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
    const manifest = await readManifest(store, entry, "partial");
    const now = manifest && (await measure(store, entry, manifest).catch(() => undefined));
    if (now && now.loaded > loaded) {
      [loaded, idle] = [now.loaded, 0];
      use.onProgress(now);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
  return undefined;
}

/** Downloads into an entry whose lock is held. */
async function fill<T>(
  store: Store,
  entry: string,
  at: RemoteLocation,
  use: Use<T>,
): Promise<[T, CacheUse]> {
  const resolved = await resolveQuant(at);
  const earlier = await readManifest(store, entry, "partial");
  const manifest: Manifest = {
    source: at.hubId ?? displayUrl(new URL(at.url)),
    path: at.quant && resolved.url.slice(at.url.length),
    gguf: resolved.gguf,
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
    return [result, kept ? "stored" : "none"];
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

async function throughCache<T>(
  store: Store,
  at: RemoteLocation,
  use: Use<T>,
): Promise<[T, CacheUse]> {
  const entry = await entryOf(at);
  const before = await readManifest(store, entry, "complete");
  const cached = await findFresh(store, entry, at);
  try {
    if (cached) return [await runOn(cached, use), "hit"];
  } catch (thrown) {
    if (!isDamage(thrown)) throw thrown;
  }
  if (use.cache === "read") return uncached(at, use);

  const release = await awaitLock(store, entry, use).catch(() => undefined);
  if (!release) {
    warnUncached("another tab is storing it, and has stalled");
    return uncached(at, use);
  }
  try {
    const now = await readManifest(store, entry, "complete");
    const isNew = now && now.savedAt !== before?.savedAt;
    const theirs = isNew && (await findFresh(store, entry, at));
    if (theirs) {
      release();
      return [await runOn(theirs, use), "hit"];
    }
    const isClear = !now || (await store.remove(entry).then(() => true, warnUncached));
    return await (isClear ? fill(store, entry, at, use) : uncached(at, use));
  } finally {
    release();
  }
}

/** Runs something on a model's files, again if the cache let it down, and says how that was used. */
export async function withFiles<T>(location: Location, use: Use<T>): Promise<[T, CacheUse]> {
  if ("path" in location) location = await host.openPath(location.path);
  if ("blobs" in location) return [await runOn(new LocalFiles(location), use), "none"];
  if (use.cache === "off" || !/^https?:/.test(location.url)) return uncached(location, use);
  const store = await host.store().catch((thrown: unknown) => {
    if (use.cache === "fill") warnUncached(thrown);
  });
  return store ? throughCache(store, location, use) : uncached(location, use);
}
