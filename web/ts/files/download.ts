/** One HTTP response, read front to back, and what each way of failing means. */

import { pauseBeforeRetry } from "../bindings.js";
import { messageOf, TokenrailError } from "../error.js";
import { pause } from "../pause.js";

const HTML = /^\s*<(!doctype html|!--|html|head|body|meta|script|title)/i;
/** No answer at all is taken as this status. */
const UNAVAILABLE = 503;
/** A connection that is silent for this long has dropped. */
const STALL_MS = 60_000;
/** How long a server has to say that a cached file is out of date. */
const REVALIDATE_MS = 3000;

/** A URL for messages, without the query, which may hold a secret. */
export function displayUrl(url: URL): string {
  return url.href.replace(/[?#].*/, "").replace(/\/\/[^/]*@/, "//");
}

/** A failure that another attempt may well not meet. */
export class Interruption extends TokenrailError {
  constructor(problem: string) {
    super("download_failed", problem);
  }
}

/** A failed download. */
export function downloadError(problem: string): TokenrailError {
  return new TokenrailError("download_failed", problem);
}

/** Explains an HTTP status that isn't success. */
export function refusal(
  { status, hubError, retryAfter }: Download,
  fromHub: boolean,
): TokenrailError {
  let meaning = "try again later";
  if (hubError === "GatedRepo") {
    meaning = "the repository is gated: accept its terms on the hub, and pass your `token`";
  } else if (status === 401 || status === 403) {
    meaning = fromHub
      ? 'the repository is gated, private or misspelt: pass a `token` that may read it, or start a relative URL with "./"'
      : "access is denied; download the model yourself and pass it as Files";
  } else if (status === 429) {
    const wait = Number(retryAfter) ? `${retryAfter} seconds` : "a while";
    const more = fromHub ? ", or pass a `token`, which has a higher limit" : "";
    meaning = `too many requests were made; wait ${wait} and try again${more}`;
  } else if (status === 404 && fromHub) {
    const problem = "the server answered 404: check the Hugging Face id and the revision";
    return new TokenrailError("model_not_found", problem);
  } else if (status < 500) {
    meaning = "check the URL";
  }
  return downloadError(`the server answered ${status}: ${meaning}`);
}

/** Models are too large for the HTTP cache to be relied on, so they go round it. */
function fetchFrom(
  url: URL,
  token: string | undefined,
  from: number | undefined,
  signal: AbortSignal,
): Promise<Response> {
  // A redirect to another origin drops the token.
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const whole = (): Promise<Response> => fetch(url, { cache: "no-store", headers, signal });
  if (from === undefined) return whole();
  // With a range, browsers also ask for no compression, so the length is the file's own. They then
  // fail on a file that is stored compressed, and older ones on a server that refuses a preflight.
  const ranged = { ...headers, range: `bytes=${from}-` };
  return fetch(url, { cache: "no-store", headers: ranged, signal }).catch((thrown: unknown) => {
    // Starting a large file again is worse than asking again for its rest.
    if (from > 0 && rangesWork.has(url.origin)) throw thrown;
    return whole();
  });
}

/** The origins that have answered a request for a range. */
const rangesWork = new Set<string>();

const connections = new Set<AbortController>();
let isHalted = false;

/** Cuts off this worker's downloads and refuses new ones, or lets them run again. */
export function haltDownloads(halt: boolean): void {
  isHalted = halt;
  if (halt) for (const connection of connections) connection.abort();
  connections.clear();
}

export function requireUnhalted(): void {
  if (isHalted) throw new TokenrailError("disposed", "loading stopped");
}

export class Download {
  /** The offset in the file of the next byte that `next` gives. */
  position: number;
  /** The whole file's length, if the headers tell it. */
  readonly total: number | undefined;
  readonly status: number;
  /** What the headers say of the file's version, if anything. */
  readonly signature: string;
  readonly hubError: string | null;
  /** The commit that a hub says the file is of. */
  readonly commit: string | null;
  /** The headers of these names. */
  readonly link: string;
  readonly retryAfter: string | undefined;
  readonly #connection: AbortController;
  readonly #reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
  #chunk: Uint8Array = new Uint8Array();

  private constructor(response: Response, from: number, connection: AbortController) {
    const { headers, status } = response;
    // Other origins often hide Content-Range; Content-Length they can't.
    const [, start, total] = /(\d+)-\d+\/(\d+)/.exec(headers.get("content-range") ?? "") ?? [];
    const length = headers.has("content-encoding") ? null : headers.get("content-length");
    this.position = status === 206 ? Number(start ?? from) : 0;
    if (status === 206 && total) this.total = Number(total);
    else if (length && /^\d+$/.test(length)) this.total = this.position + Number(length);
    this.status = status;
    // Compression makes an ETag weak, and changes nothing else.
    this.signature = headers.get("etag")?.replace(/^W\//, "") ?? headers.get("last-modified") ?? "";
    this.hubError = headers.get("x-error-code");
    this.commit = headers.get("x-repo-commit");
    this.link = headers.get("link") ?? "";
    this.retryAfter = headers.get("retry-after") ?? undefined;
    this.#connection = connection;
    this.#reader = response.body?.getReader();
  }

  static async #attempt(
    url: URL,
    token: string | undefined,
    from: number | undefined,
    limit: number,
  ): Promise<Download> {
    requireUnhalted();
    const connection = new AbortController();
    connections.add(connection);
    const timer = setTimeout(() => connection.abort(new Error("there was no answer")), limit);
    try {
      const response = await fetchFrom(url, token, from, connection.signal);
      if (response.status === 206) rangesWork.add(url.origin);
      return new Download(response, from ?? 0, connection);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Asks for a file: whole, or from an offset on, which a server is free to ignore. */
  static async start(url: URL, token?: string, from?: number): Promise<Download> {
    for (let retries = 0; ; retries++) {
      let wait: number | undefined;
      try {
        const download = await Download.#attempt(url, token, from, STALL_MS);
        wait = pauseBeforeRetry(download.status, download.retryAfter, retries);
        if (wait === undefined) return download;
        download.cancel();
      } catch (thrown) {
        requireUnhalted();
        wait = pauseBeforeRetry(UNAVAILABLE, undefined, retries);
        const causes = "the network is down, or the server does not allow this origin (CORS)";
        const problem = `the request failed: ${causes} (${messageOf(thrown)})`;
        if (wait === undefined) throw from ? new Interruption(problem) : downloadError(problem);
      }
      await pause(wait);
    }
  }

  /** Whether the server now has another version of a file. One that can't be reached has none. */
  static async differs(
    url: URL,
    token: string | undefined,
    size: number | null,
    signature: string,
    from?: number,
  ): Promise<boolean> {
    const download = await Download.#attempt(url, token, from, REVALIDATE_MS).catch(
      () => undefined,
    );
    if (!download) return false;
    const timer = setTimeout(() => download.cancel(), REVALIDATE_MS);
    // A captive portal answers every request with a page of its own.
    const isFile = download.status < 300 && !(await download.isWebPage().catch(() => true));
    clearTimeout(timer);
    download.cancel();
    const sameSize = from === undefined || (download.total ?? size) === size;
    return isFile && (size === null || download.signature !== signature || !sameSize);
  }

  /** All that is left of a body that should be small. */
  async rest(mostBytes: number): Promise<Blob> {
    const parts: Uint8Array<ArrayBuffer>[] = [];
    for (let part = await this.next(); part.length > 0; part = await this.next()) {
      if (this.position > mostBytes) {
        const problem = `it is over ${mostBytes >> 20} MiB, too large for such a file`;
        throw new TokenrailError("model_invalid", problem);
      }
      parts.push(part as Uint8Array<ArrayBuffer>);
    }
    return new Blob(parts);
  }

  /** Whether the body is a web page, which single-page hosts send in place of a 404. */
  async isWebPage(): Promise<boolean> {
    await this.#fill();
    return HTML.test(new TextDecoder().decode(this.#chunk.subarray(0, 256)));
  }

  /** Up to `most` more bytes; none at the end of the body. */
  async next(most = Infinity): Promise<Uint8Array> {
    await this.#fill();
    const bytes = this.#chunk.subarray(0, most);
    this.#chunk = this.#chunk.subarray(bytes.length);
    this.position += bytes.length;
    return bytes;
  }

  cancel(): void {
    this.#connection.abort();
  }

  /** The error for a body that stops early. */
  cutOff(): TokenrailError {
    const problem = `the download is truncated: it was cut off after ${this.position} bytes`;
    return new Interruption(`${problem}: check the connection and try again`);
  }

  async #fill(): Promise<void> {
    while (this.#reader && this.#chunk.length === 0) {
      const timer = setTimeout(() => this.cancel(), STALL_MS);
      const reading = this.#reader.read().finally(() => clearTimeout(timer));
      const { done, value } = await reading.catch(() => Promise.reject(this.cutOff()));
      if (done) return;
      this.#chunk = value;
    }
  }
}
