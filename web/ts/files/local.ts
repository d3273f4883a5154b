import { messageOf, TokenrailError } from "../error.js";
import type { Files } from "./files.js";
import type { LocalLocation } from "./locate.js";

/** The user's own files or the cache's, read a slice at a time. */
export class LocalFiles implements Files {
  readonly gguf: string | undefined;
  readonly #blobs: Map<string, Blob>;

  constructor(
    { blobs, gguf }: LocalLocation,
    readonly describe = (name: string): string => name || "the chosen files",
  ) {
    this.gguf = gguf;
    this.#blobs = blobs;
  }

  size(name: string): Promise<number | undefined> {
    return Promise.resolve(this.#blobs.get(name)?.size);
  }

  async read(name: string, offset: number, length: number): Promise<Uint8Array> {
    const slice = this.#blobs.get(name)?.slice(offset, offset + length);
    if (slice?.size !== length) {
      throw new TokenrailError("model_truncated", "the file ends too soon: get it again");
    }
    try {
      return new Uint8Array(await slice.arrayBuffer());
    } catch (thrown) {
      const problem = "it can't be read: is it a folder, or has it changed since it was chosen?";
      throw new TokenrailError("io", `${problem} (${messageOf(thrown)})`);
    }
  }

  checksum(): Promise<undefined> {
    return Promise.resolve(undefined);
  }

  close(): void {
    // A slice holds nothing open.
  }
}
