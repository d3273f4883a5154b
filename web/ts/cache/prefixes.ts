/** The stored prefixes of a cached model. They lie in its entry, and so go when it does. */

import { foldersOf, readManifest } from "./manifest.js";
import type { Listed, Store } from "./store.js";

/** What their files' names start with. It changes with their format. */
const MARK = "prefix-v1-";

/** One saved copy of a model. */
export interface Home {
  store: Store;
  folder: string;
  savedAt: number;
}

/** `Shelf` of the engine. */
export interface Shelf {
  list(): Promise<Listed[]>;
  read(name: string, offset: number, length: number): Promise<Uint8Array>;
  write(name: string, offset: number, bytes: Uint8Array): Promise<void>;
  remove(name: string): Promise<void>;
}

export async function listPrefixes(store: Store, folder: string): Promise<Listed[]> {
  const files = (await store.list(folder)).filter(([name]) => name.startsWith(MARK));
  return files.map(([name, ...rest]) => [name.slice(MARK.length), ...rest]);
}

export function removePrefix(store: Store, folder: string, name: string): Promise<void> {
  return store.remove(folder, MARK + name);
}

export function shelfOf({ store, folder, savedAt }: Home): Shelf {
  return {
    list: () => listPrefixes(store, folder),
    async read(name, offset, length) {
      const part = (await store.file(folder, MARK + name))?.slice(offset, offset + length);
      const bytes = await part?.arrayBuffer();
      if (bytes?.byteLength !== length) throw new Error("the file is gone, or too short");
      return new Uint8Array(bytes);
    },
    async write(name, offset, bytes) {
      const release = await store.tryLock(foldersOf(folder)[0]);
      try {
        // Or the entry of a deleted model would come back, with text in it and no listing.
        if (!release || (await readManifest(store, folder, "complete"))?.savedAt !== savedAt)
          throw new Error("the cached model is being changed, or is gone");
        const handle = await store.open(folder, MARK + name, true);
        try {
          if (handle.write(bytes, offset) !== bytes.length) throw new Error("the disk is full");
        } finally {
          handle.close();
        }
      } finally {
        release?.();
      }
    },
    remove: (name) => removePrefix(store, folder, name),
  };
}
