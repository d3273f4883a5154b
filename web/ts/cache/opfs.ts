/** The store in a browser: the origin private file system, with Web Locks between tabs. */

import { type Handle, LAYOUT, type Listed, type Store } from "./store.js";

/** Only workers have these, so the page's types lack them. */
interface SyncHandle {
  getSize(): number;
  read(into: Uint8Array, options: { at: number }): number;
  write(bytes: Uint8Array, options: { at: number }): number;
  truncate(size: number): void;
  flush(): void;
  close(): void;
}

function isMissing(thrown: unknown): boolean {
  return thrown instanceof DOMException && thrown.name === "NotFoundError";
}

async function open(folder: FileSystemDirectoryHandle, name: string): Promise<Handle> {
  const file = await folder.getFileHandle(name, { create: true });
  const handle = await (
    file as unknown as { createSyncAccessHandle(): Promise<SyncHandle> }
  ).createSyncAccessHandle();
  return {
    size: () => handle.getSize(),
    read: (into, at) => handle.read(into, { at }),
    write: (bytes, at) => handle.write(bytes, { at }),
    truncate: (size) => handle.truncate(size),
    close() {
      try {
        handle.flush();
      } finally {
        handle.close();
      }
    },
  };
}

/** Rejects where there is none: in some private windows, and on a page without HTTPS. */
export async function openOpfs(folder = LAYOUT): Promise<Store> {
  let root = await navigator.storage.getDirectory();
  for (const name of ["tokenrail", folder]) {
    root = await root.getDirectoryHandle(name, { create: true });
  }
  return {
    async entries() {
      const names = [];
      for await (const name of root.keys()) names.push(name);
      return names;
    },
    async file(entry, name) {
      try {
        return await (await (await root.getDirectoryHandle(entry)).getFileHandle(name)).getFile();
      } catch (thrown) {
        if (isMissing(thrown)) return undefined;
        throw thrown;
      }
    },
    open: async (entry, name) => open(await root.getDirectoryHandle(entry, { create: true }), name),
    async list(entry) {
      const files: Listed[] = [];
      for await (const handle of (await root.getDirectoryHandle(entry)).values()) {
        // Another tab may remove it meanwhile.
        const file = await (handle as FileSystemFileHandle).getFile().catch(() => undefined);
        if (file) files.push([file.name, file.size, file.lastModified]);
      }
      return files;
    },
    async remove(entry, name) {
      try {
        const folder = name === undefined ? root : await root.getDirectoryHandle(entry);
        await folder.removeEntry(name ?? entry, { recursive: true });
      } catch (thrown) {
        if (!isMissing(thrown)) throw thrown;
      }
    },
    tryLock: (entry) =>
      new Promise((resolve, reject) => {
        const hold = (lock: Lock | null): Promise<void> =>
          new Promise((release) => {
            resolve(lock ? release : undefined);
            if (!lock) release();
          });
        navigator.locks.request(`tokenrail/${entry}`, { ifAvailable: true }, hold).catch(reject);
      }),
  };
}
