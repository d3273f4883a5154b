/**
 * Where a model's bytes come from. The engine asks for one thing at a time, mostly in order, and
 * puts the file's name in front of any error.
 */
export interface Files {
  /** The name of the model's GGUF file, or `undefined` if it is a safetensors folder. */
  readonly gguf: string | undefined;
  /** What errors call a file. The empty name is the folder. */
  describe(name: string): string;
  /** A file's length in bytes, or `undefined` if there is no such file. */
  size(name: string): Promise<number | undefined>;
  /** Exactly `length` bytes, which the next call may overwrite. */
  read(name: string, offset: number, length: number): Promise<Uint8Array>;
  /** The SHA-256 that a hub states for a file, in hexadecimal. */
  checksum(name: string): Promise<string | undefined>;
  /** Drops any open connection. A later read opens another. */
  close(): void;
}
