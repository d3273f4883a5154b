/**
 * A model's files on a server.
 *
 * Text files are small, and often compressed in transit so that the headers misstate their length:
 * they are fetched whole. Weight files are streamed. One response stays open, and reads that move
 * forward draw on it, so a file takes a few requests however many reads it has. If it drops,
 * another takes over from the same byte.
 */

import { type Listed, pin } from "../bindings.js";
import { TokenrailError } from "../error.js";
import { pause } from "../pause.js";
import { displayUrl, Download, downloadError, Interruption, refusal } from "./download.js";
import type { Files } from "./files.js";
import { fitsTag, listFolder } from "./hub.js";
import { encodePath, type RemoteLocation, splitUrl } from "./locate.js";

/** Between the connections that take up a dropped download. */
const PAUSES_MS = [250, 500, 1000, 2000, 4000];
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
  readonly #signatures = new Map<string, string>();
  readonly #texts = new Map<string, Blob>();
  /** The files for which the server sent an HTML page. */
  readonly #pages = new Set<string>();
  readonly #standIns: Map<string, string | undefined>;
  /** The URLs of the model and its listing in one commit, once a hub has named that. */
  #pinned: { url: string; listing: string } | undefined;
  #listing: Promise<Listed[]> | undefined;
  #open: { name: string; download: Download } | undefined;
  #buffer = new Uint8Array();

  constructor(location: RemoteLocation) {
    this.gguf = location.gguf;
    this.#location = location;
    this.#standIns = new Map(location.standIns);
  }

  describe(name: string): string {
    return displayUrl(this.url(name));
  }

  async size(name: string): Promise<number | undefined> {
    if (this.#standIns.has(name) && !this.#standIns.get(name)) return undefined;
    if (!this.#sizes.has(name))
      this.#sizes.set(name, await this.#persist(() => this.#measure(name)));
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
      const bytes = await this.#persist(async () => {
        const download = await this.#seek(name, at);
        const bytes = await download.next(end - at);
        if (bytes.length === 0) throw download.cutOff();
        return bytes;
      });
      this.#buffer.set(bytes, at - offset);
      at += bytes.length;
    }
    return this.#buffer.subarray(0, length);
  }

  async checksum(name: string): Promise<string | undefined> {
    return (await this.#listed(this.#standIns.get(name) ?? name))?.sha256;
  }

  close(): void {
    this.#open?.download.cancel();
    this.#open = undefined;
  }

  /** What the server's headers said of a file's version. */
  signature(name: string): string {
    return this.#signatures.get(name) ?? "";
  }

  /** Where the first request for a file starts its range. Text has none, and so may be compressed. */
  startOf(name: string): number | undefined {
    return TEXT_FILE.test(name) ? undefined : 0;
  }

  url(name: string, model = this.#location.url): URL {
    const url = new URL(model);
    if (this.gguf === undefined) url.pathname += encodePath(this.#standIns.get(name) ?? name);
    // Another part of a split GGUF, whose name is spelt as in a URL too.
    else if (name && name !== this.gguf) url.pathname = url.pathname.replace(/[^/]*$/, () => name);
    return url;
  }

  /** What a hub's listing says of a file. */
  async #listed(name: string): Promise<Listed | undefined> {
    const { listing, token } = this.#location;
    if (listing === undefined) return undefined;
    this.#listing ??= listFolder(this.#pinned?.listing ?? listing, token);
    // A GGUF's name is spelt as in its URL.
    return (await this.#listing).find(({ path }) =>
      [path, encodePath(path), encodeURI(path.toWellFormed())].includes(name),
    );
  }

  /** Whether a text file has a hub's hash. The engine holds the large ones to their checksums. */
  async fits(name: string, file: Blob, tag: string): Promise<boolean> {
    return this.#location.listing === undefined || !TEXT_FILE.test(name) || fitsTag(file, tag);
  }

  async #start(name: string, from?: number): Promise<Download> {
    this.close();
    const { url, hub, token } = this.#location;
    const download = await Download.start(this.url(name, this.#pinned?.url), token, from);
    this.#open = { name, download };
    if (hub !== undefined && download.commit !== null && !this.#pinned) {
      const [path, query] = splitUrl(new URL(url));
      const pinned = pin(path, hub, download.commit);
      if (pinned) this.#pinned = { url: pinned[0] + query, listing: pinned[1] };
    }
    return download;
  }

  /** Tries a step again, on a new connection, until it has been cut off several times running. */
  async #persist<T>(step: () => Promise<T>): Promise<T> {
    for (const milliseconds of PAUSES_MS) {
      try {
        return await step();
      } catch (thrown) {
        if (!(thrown instanceof Interruption)) throw thrown;
        this.close();
        await pause(milliseconds);
      }
    }
    return step();
  }

  #requireSuccess(download: Download): void {
    if (download.status >= 300) throw refusal(download, "hubId" in this.#location);
  }

  /** Fetches a file for the first time. */
  async #measure(name: string): Promise<number | undefined> {
    const isText = TEXT_FILE.test(name);
    const download = await this.#start(name, this.startOf(name));
    const { status } = download;
    // Only an empty file has no byte 0.
    if (status === 416) return 0;
    // Object stores that forbid listing answer 403 for a missing file, beside files that they serve.
    const hidden = status === 403 && this.#texts.size > 0 && (isText || name === WEIGHTS);
    if (status === 404 || status === 410 || hidden) {
      const revision =
        download.hubError === "RevisionNotFound" ? " (there is no such revision)" : "";
      this.#requireOptional(name, `the server answered ${status}${revision}`);
      return this.#requireUnlisted(name);
    }
    this.#requireSuccess(download);
    if (await download.isWebPage()) {
      this.#pages.add(name);
      this.#requireOptional(name, HTML_PAGE);
      return this.#requireUnlisted(name);
    }
    this.#signatures.set(name, download.signature);
    if (isText) {
      const [text, listed] = [await download.rest(MAX_TEXT_BYTES), await this.#listed(name)];
      // Another origin may hide its ETags.
      const tag = listed?.sha1 ?? download.signature;
      if (!(await this.fits(name, text, tag))) {
        throw downloadError("the download has the wrong hash: try again");
      }
      this.#texts.set(name, text);
      return download.position;
    }
    if (download.total !== undefined) return download.total;
    // With no length in the headers, the only way to learn it without holding the file is to count.
    while ((await download.next()).length > 0);
    return download.position;
  }

  /** A model without one of its lesser files would load, and run wrongly. */
  async #requireUnlisted(name: string): Promise<undefined> {
    if (!TEXT_FILE.test(name) || !(await this.#listed(name))) return undefined;
    throw downloadError("the server did not send this file, though it lists it: try again");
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
        `check the Hugging Face id "${hubId}"; name a GGUF as owner/repo:Q4_K_M or owner/repo/file.gguf, ` +
        'and start a relative URL with "./"';
    }
    throw new TokenrailError("model_not_found", `${answer}: ${advice}`);
  }

  /** A response whose next byte is the one at `offset`. */
  async #seek(name: string, offset: number): Promise<Download> {
    let download = this.#open?.name === name ? this.#open.download : undefined;
    const gap = offset - (download?.position ?? 0);
    if (!download || gap < 0 || (gap > MAX_SKIP_BYTES && download.status === 206)) {
      download = await this.#start(name, offset);
      this.#requireSuccess(download);
      const size = this.#sizes.get(name);
      const isSame =
        (download.total ?? size) === size && download.signature === this.signature(name);
      if (download.position > offset || !isSame) {
        throw downloadError("the file changed as it downloaded: try again");
      }
    }
    while (download.position < offset) {
      if ((await download.next(offset - download.position)).length === 0) throw download.cutOff();
    }
    return download;
  }
}
