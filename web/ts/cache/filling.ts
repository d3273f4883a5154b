/** A model's files on a server, kept in the cache as they go by. */

import { messageOf } from "../error.js";
import type { Files } from "../files/files.js";
import type { RemoteFiles } from "../files/remote.js";
import { type FileRecord, type Manifest, writeManifest } from "./manifest.js";
import type { Handle, Store } from "./store.js";

const PIECE_BYTES = 4 << 20;

export function warnUncached(thrown: unknown): void {
  console.warn(
    `tokenrail: the model is not cached, so it will download again (${messageOf(thrown)})`,
  );
}

/** Each file is stored from its start with no gaps, so its size says where to resume. */
export class FillingFiles implements Files {
  readonly gguf: string | undefined;
  /** Whether bytes from an earlier download were used. */
  resumed = false;
  /** Whether the server, and not what it sent, was the cause of a failure. */
  interrupted = false;
  readonly #remote: RemoteFiles;
  /** Nothing, once it has failed or is done with: from then on every read goes to the server. */
  #store: Store | undefined;
  readonly #entry: string;
  readonly #manifest: Manifest;
  readonly #records = new Map<string, FileRecord>();
  readonly #handles = new Map<string, Handle>();
  #buffer = new Uint8Array();
  #stored: Files | undefined;

  /** `manifest` lists what an earlier download left. The caller has the entry's lock. */
  constructor(remote: RemoteFiles, store: Store, entry: string, manifest: Manifest) {
    this.gguf = remote.gguf;
    this.#remote = remote;
    this.#store = store;
    this.#entry = entry;
    this.#manifest = manifest;
  }

  describe(name: string): string {
    return this.#remote.describe(name);
  }

  async size(name: string): Promise<number | undefined> {
    if (this.#stored) return this.#stored.size(name);
    const size = await this.#fromServer(this.#remote.size(name));
    this.#records.set(name, { name, size: size ?? null, signature: this.#remote.signature(name) });
    return size;
  }

  async read(name: string, offset: number, length: number): Promise<Uint8Array> {
    if (this.#stored) return this.#stored.read(name, offset, length);
    const end = offset + length;
    const handle = end <= ((await this.size(name)) ?? -1) ? await this.#handle(name) : undefined;
    if (handle && (await this.#extend(name, handle, end))) {
      if (this.#buffer.length < length) this.#buffer = new Uint8Array(length);
      const bytes = this.#buffer.subarray(0, length);
      if (await this.#attempt(() => whole(handle.read(bytes, offset), bytes))) return bytes;
    }
    return this.#fromServer(this.#remote.read(name, offset, length));
  }

  checksum(name: string): Promise<string | undefined> {
    return (this.#stored ?? this.#remote).checksum(name);
  }

  close(): void {
    this.#remote.close();
  }

  /** Fetches what the load did not need, and marks the entry complete. Says whether it could. */
  async commit(): Promise<boolean> {
    for (const { name, size } of this.#records.values()) {
      const handle = size === null ? undefined : await this.#handle(name);
      if (handle) await this.#extend(name, handle, size ?? 0);
    }
    // A file's place in the list is its name in the store, so one that has gone keeps its place.
    const listed = this.#manifest.files.map(({ name }) => name);
    const files = [...new Set([...listed, ...this.#records.keys()])].map(
      (name) => this.#records.get(name) ?? { name, size: null, signature: "" },
    );
    return this.#attempt(async (store) => {
      this.#closeHandles();
      await writeManifest(store, this.#entry, "complete", { ...this.#manifest, files });
    });
  }

  /** Has later reads, which are a trace's or an image encoder's, go to the finished entry. */
  switchTo(stored: Files): void {
    this.#stored = stored;
  }

  /** Leaves the store as it is. */
  async release(): Promise<void> {
    await this.#attempt(() => this.#closeHandles());
    this.#store = undefined;
  }

  async #fromServer<T>(request: Promise<T>): Promise<T> {
    try {
      return await request;
    } catch (thrown) {
      this.interrupted = true;
      throw thrown;
    }
  }

  /** Whatever goes wrong with the store, the load goes on without it and frees what it took. */
  async #attempt(action: (store: Store) => void | Promise<void>): Promise<boolean> {
    const store = this.#store;
    if (!store) return false;
    try {
      await action(store);
      return true;
    } catch (thrown) {
      warnUncached(thrown);
      this.#store = undefined;
      try {
        this.#closeHandles();
      } catch {
        // They are closed all the same, and their bytes are about to be removed.
      }
      await store.remove(this.#entry).catch(() => undefined);
      return false;
    }
  }

  #closeHandles(): void {
    const failures = [];
    for (const handle of this.#handles.values()) {
      try {
        handle.close();
      } catch (thrown) {
        failures.push(thrown);
      }
    }
    this.#handles.clear();
    if (failures.length > 0) throw failures[0];
  }

  async #handle(name: string): Promise<Handle | undefined> {
    const record = this.#records.get(name);
    if (!record || this.#handles.has(name)) return this.#handles.get(name);
    await this.#attempt(async (store) => {
      const { files } = this.#manifest;
      const found = files.findIndex((file) => file.name === name);
      const [index, old] = [found < 0 ? files.length : found, files[found]];
      const handle = await store.open(this.#entry, String(index));
      this.#handles.set(name, handle);
      // With no signature, nothing shows that the bytes are of the same version.
      const isSame = old?.signature === record.signature && old.size === record.size;
      if (isSame && record.signature) this.resumed ||= handle.size() > 0;
      else handle.truncate(0);
      files[index] = record;
      await writeManifest(store, this.#entry, "partial", this.#manifest);
    });
    return this.#handles.get(name);
  }

  /** Stores a file up to `end`, and says whether the store still works. */
  async #extend(name: string, handle: Handle, end: number): Promise<boolean> {
    for (let at = handle.size(); at < end; at += PIECE_BYTES) {
      const length = Math.min(PIECE_BYTES, end - at);
      const bytes = await this.#fromServer(this.#remote.read(name, at, length));
      if (!(await this.#attempt(() => whole(handle.write(bytes, at), bytes)))) return false;
    }
    return true;
  }
}

function whole(done: number, bytes: Uint8Array): void {
  if (done !== bytes.length) throw new Error("the disk is full, or has failed");
}
