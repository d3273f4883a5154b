/**
 * A model's files on a server.
 *
 * Text files are small, and often compressed in transit so that the headers misstate their length:
 * they are fetched whole. Weight files are streamed. One response stays open, and reads that move
 * forward draw on it, so a file takes a few requests however many reads it has.
 */

import { TokenrailError } from "../error.js";
import { fetchChecksums } from "./checksums.js";
import { displayUrl, Download, downloadError, refusal } from "./download.js";
import type { Files } from "./files.js";
import { encodePath, type RemoteLocation } from "./locate.js";

const TEXT_FILE = /\.(json|jinja)$/;
const WEIGHTS = "model.safetensors";
const HTML_PAGE = "the server sent an HTML page in place of the file";
const MAX_TEXT_BYTES = 64 << 20;
/** A gap up to this long is read past, which is quicker than a new request. */
const MAX_SKIP_BYTES = 4 << 20;

export class RemoteFiles implements Files {
  readonly gguf: string | undefined;
  readonly #location: RemoteLocation;
  readonly #sizes = new Map<string, number | undefined>();
  readonly #texts = new Map<string, Blob>();
  /** The files for which the server sent an HTML page. */
  readonly #pages = new Set<string>();
  #checksums: Promise<Map<string, string>> | undefined;
  #open: { name: string; download: Download } | undefined;
  #buffer = new Uint8Array();

  constructor(location: RemoteLocation) {
    this.gguf = location.gguf;
    this.#location = location;
  }

  describe(name: string): string {
    return displayUrl(this.#url(name));
  }

  async size(name: string): Promise<number | undefined> {
    if (!this.#sizes.has(name)) this.#sizes.set(name, await this.#measure(name));
    return this.#sizes.get(name);
  }

  async read(name: string, offset: number, length: number): Promise<Uint8Array> {
    const end = offset + length;
    if (end > ((await this.size(name)) ?? 0)) {
      throw new TokenrailError("model_truncated", "the file ends too soon");
    }
    const text = this.#texts.get(name);
    if (text) return new Uint8Array(await text.slice(offset, end).arrayBuffer());

    if (this.#buffer.length < length) this.#buffer = new Uint8Array(length);
    for (let at = offset; at < end;) {
      const download = await this.#seek(name, at);
      const bytes = await download.next(end - at);
      if (bytes.length === 0) throw download.cutOff();
      this.#buffer.set(bytes, at - offset);
      at += bytes.length;
    }
    return this.#buffer.subarray(0, length);
  }

  async checksum(name: string): Promise<string | undefined> {
    const { listing } = this.#location;
    if (listing === undefined) return undefined;
    this.#checksums ??= fetchChecksums(listing);
    // A GGUF's name is spelt as in its URL.
    const isIt = (listed: string): boolean =>
      listed === name || encodePath(listed) === name || encodeURI(listed.toWellFormed()) === name;
    return [...(await this.#checksums)].find(([listed]) => isIt(listed))?.[1];
  }

  close(): void {
    this.#open?.download.cancel();
    this.#open = undefined;
  }

  #url(name: string): URL {
    const url = new URL(this.#location.url);
    if (this.gguf === undefined) url.pathname += encodePath(name);
    return url;
  }

  async #start(name: string, from?: number): Promise<Download> {
    this.close();
    const download = await Download.start(this.#url(name), from);
    this.#open = { name, download };
    return download;
  }

  #requireSuccess({ status }: Download): void {
    if (status >= 300) throw refusal(status, "hubId" in this.#location);
  }

  /** Fetches a file for the first time. */
  async #measure(name: string): Promise<number | undefined> {
    const isText = TEXT_FILE.test(name);
    const download = await this.#start(name, isText ? undefined : 0);
    const { status } = download;
    // Only an empty file has no byte 0.
    if (status === 416) return 0;
    // Object stores that forbid listing answer 403 for a missing file, beside files that they serve.
    const hidden = status === 403 && this.#texts.size > 0 && (isText || name === WEIGHTS);
    if (status === 404 || status === 410 || hidden) {
      this.#requireOptional(name, `the server answered ${status}`);
      return undefined;
    }
    this.#requireSuccess(download);
    if (await download.isWebPage()) {
      this.#pages.add(name);
      this.#requireOptional(name, HTML_PAGE);
      return undefined;
    }
    if (isText) return this.#keepText(name, download);
    if (download.total !== undefined) return download.total;
    // With no length in the headers, the only way to learn it without holding the file is to count.
    while ((await download.next()).length > 0);
    return download.position;
  }

  /** The engine reports missing files, but for those that show a wrong name more can be said. */
  #requireOptional(name: string, answer: string): void {
    if (name !== (this.gguf ?? "config.json")) {
      // One file of weights is optional until it turns out that there are no shards either.
      const needed = name === `${WEIGHTS}.index.json` ? WEIGHTS : name;
      const isNeeded = name !== WEIGHTS && /^tokenizer\.json$|\.safetensors$/.test(needed);
      if (!isNeeded || !this.#pages.has(needed)) return;
      throw new TokenrailError("model_not_found", `${HTML_PAGE} ${needed}: check that it has one`);
    }
    const { hubId } = this.#location;
    let advice = "check that the URL is that of a .gguf file, or of a folder with config.json";
    if (hubId) {
      advice =
        `check the Hugging Face id "${hubId}"; name a GGUF as owner/repo/file.gguf, ` +
        'and start a relative URL with "./"';
    }
    throw new TokenrailError("model_not_found", `${answer}: ${advice}`);
  }

  async #keepText(name: string, download: Download): Promise<number> {
    const parts: Uint8Array<ArrayBuffer>[] = [];
    for (let part = await download.next(); part.length > 0; part = await download.next()) {
      if (download.position > MAX_TEXT_BYTES) {
        const problem = `it is over ${MAX_TEXT_BYTES >> 20} MiB, too large for such a file`;
        throw new TokenrailError("model_invalid", problem);
      }
      parts.push(part as Uint8Array<ArrayBuffer>);
    }
    this.#texts.set(name, new Blob(parts));
    return download.position;
  }

  /** A response whose next byte is the one at `offset`. */
  async #seek(name: string, offset: number): Promise<Download> {
    let download = this.#open?.name === name ? this.#open.download : undefined;
    const gap = offset - (download?.position ?? 0);
    if (!download || gap < 0 || (gap > MAX_SKIP_BYTES && download.status === 206)) {
      download = await this.#start(name, offset);
      this.#requireSuccess(download);
      const size = this.#sizes.get(name);
      if (download.position > offset || (download.total ?? size) !== size) {
        throw downloadError("the file changed as it downloaded: try again");
      }
    }
    while (download.position < offset) {
      if ((await download.next(offset - download.position)).length === 0) throw download.cutOff();
    }
    return download;
  }
}
