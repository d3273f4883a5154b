/** Where the cache keeps its bytes: a folder for each model, with flat files in it. */

/** A file that one worker has to itself. Each method throws if the disk is full. */
export interface Handle {
  size(): number;
  read(into: Uint8Array, offset: number): number;
  write(bytes: Uint8Array, offset: number): number;
  truncate(size: number): void;
  /** Writes it through to the disk first. */
  close(): void;
}

export type Listed = [name: string, bytes: number, written: number];

export interface Store {
  entries(): Promise<string[]>;
  /** The file as it is now, if there is one. */
  file(entry: string, name: string): Promise<Blob | undefined>;
  /** Each file's name, its size, and when it was last written. */
  list(entry: string): Promise<Listed[]>;
  /** Makes the entry and the file if need be. Only for a worker that has the entry's lock. */
  open(entry: string, name: string, isPrivate?: boolean): Promise<Handle>;
  /** Removes one file, or else the whole entry. */
  remove(entry: string, name?: string): Promise<void>;
  /** Gives the way to release it, or nothing if it is taken. It ends with its worker too. */
  tryLock(entry: string): Promise<(() => void) | undefined>;
}

/** A layout that older releases could not read gets a new folder, and a migration. */
export const LAYOUT = "v1";
