/**
 * Finds the files of a loaded model's image encoder, and loads it. It runs in the worker, and so is
 * not imported on demand: Vite 7 can't build a worker that has an `import()`.
 */

import { locateUrl, pickMmproj, type Session } from "../bindings.js";
import { foldersOf } from "../cache/manifest.js";
import type { Home } from "../cache/prefixes.js";
import { withFiles } from "../cache/session.js";
import { isFailure } from "../error.js";
import { requireUnhalted } from "../files/download.js";
import type { Files } from "../files/files.js";
import { locate, type Location } from "../files/locate.js";
import { RemoteFiles } from "../files/remote.js";
import type { Jobs } from "../protocol.js";
import type { Progress } from "../types.js";

/** How a model was loaded, its files, and where the cache has them. */
export type Origin = Jobs["load"]["input"] & { files: Files; home: Home | undefined };

/** The files of `own`, and those of `more` that it lacks. Their reads stop when downloads do. */
function joined(own: Files, more: Files): Files {
  async function holder(name: string): Promise<Files> {
    requireUnhalted();
    if (own === more || (await own.size(name)) !== undefined) return own;
    // Some stores' 403 for a missing file is understood only after one that is there.
    await more.size("config.json");
    return more;
  }
  return {
    gguf: own.gguf,
    describe: (name) => more.describe(name),
    size: async (name) => (await holder(name)).size(name),
    read: async (name, offset, length) => (await holder(name)).read(name, offset, length),
    checksum: async (name) => (await holder(name)).checksum(name),
    close() {
      own.close();
      more.close();
    },
  };
}

/** Where the `mmproj` of the GGUF `name` is. `url` is the GGUF's own, if it has one. */
function mmprojOf(at: Location, name: string, url: string): Location {
  if ("blobs" in at) return { ...at, gguf: pickMmproj([...at.blobs.keys()], name) };
  const { hub } = at;
  if (hub === undefined) {
    // A plain server lists nothing, so this tries the name that converters give.
    const gguf = at.url.startsWith("blob:") ? pickMmproj([], name) : `mmproj-${name}`;
    return { url: new RemoteFiles(at).url(gguf).href, gguf };
  }
  // After the hub come the owner, the name, `resolve` and the revision.
  const path = url.slice(hub.length).split("/").slice(5).join("/");
  const pick = (paths: string[]): string => pickMmproj(paths, decodeURIComponent(path));
  return { ...at, ...locateUrl(url.slice(0, -path.length), hub, false), pick };
}

/** Gives the encoder's files, which the session keeps. */
export async function loadEncoder(
  session: Session,
  { source, mmproj, cache, files: own, home }: Origin,
  onProgress: (progress: Progress) => void,
): Promise<Files> {
  async function see(files: Files, first = files): Promise<Files> {
    const both = joined(first, files);
    const loading = session.loadEncoder(both, (loaded, total) => onProgress({ loaded, total }));
    await loading.catch((thrown: unknown) => {
      // Or the cache would take the failed read for damage, and drop its copy.
      requireUnhalted();
      throw thrown;
    });
    return both;
  }
  async function from(at: Location, isCached: boolean, run = see): Promise<Files> {
    const owned = { ...at, owner: home && foldersOf(home.folder)[0] };
    return (await withFiles(owned, { cache: isCached ? "fill" : "off", onProgress, run }))[0];
  }
  if (mmproj) return from(await locate(mmproj), cache);
  const { gguf } = own;
  if (gguf === undefined && !home) return see(own);
  const at = { ...(await locate(source, true)), isRepository: false };
  try {
    if (gguf !== undefined) return await from(mmprojOf(at, gguf, own.describe(gguf)), !!home);
    // The model's entry has the weights, but not the processor's settings.
    return await from(at, true, (more) => see(more, own));
  } catch (thrown) {
    const code = isFailure(thrown) && thrown.code;
    // The entry may have been deleted since.
    if (gguf === undefined && code === "io") return from(at, false);
    // With no files to choose from, it says that the model can't see.
    if (gguf !== undefined && code === "model_not_found") pickMmproj([], gguf);
    throw thrown;
  }
}
