/** One HTTP response, read front to back, and what each way of failing means. */

import { messageOf, TokenrailError } from "../error.js";

const HTML = /^\s*<(!doctype html|!--|html|head|body|meta|script|title)/i;

/** A URL for messages, without the query, which may hold a secret. */
export function displayUrl(url: URL): string {
  return url.href.replace(/[?#].*/, "").replace(/\/\/[^/]*@/, "//");
}

/** A failed download. */
export function downloadError(problem: string): TokenrailError {
  return new TokenrailError("download_failed", problem);
}

/** Explains an HTTP status that isn't success. */
export function refusal(status: number, fromHub: boolean): TokenrailError {
  let meaning = "try again later";
  if (status === 401 || status === 403) {
    meaning = fromHub
      ? 'the repository is gated, private or misspelt (start a relative URL with "./")'
      : "access is denied";
    meaning += "; download the model yourself and pass it as Files";
  } else if (status === 429) {
    meaning = "too many requests were made; wait a while and try again";
  } else if (status < 500) {
    meaning = "check the URL";
  }
  return downloadError(`the server answered ${status}: ${meaning}`);
}

/** Weights are too large for the HTTP cache to be relied on, so they go round it. */
function fetchFrom(url: URL, from: number): Promise<Response> {
  // With a range, browsers also ask for no compression, so the length is the file's own. They then
  // fail on a file that is stored compressed, and older ones on a server that refuses a preflight.
  const ranged = fetch(url, { cache: "no-store", headers: { range: `bytes=${from}-` } });
  return ranged.catch(() => fetch(url, { cache: "no-store" }));
}

export class Download {
  /** The offset in the file of the next byte that `next` gives. */
  position: number;
  /** The whole file's length, if the headers tell it. */
  readonly total: number | undefined;
  readonly status: number;
  readonly #reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
  #chunk: Uint8Array = new Uint8Array();

  private constructor(response: Response, from: number) {
    const { headers, status } = response;
    // Other origins often hide Content-Range; Content-Length they can't.
    const [, start, total] = /(\d+)-\d+\/(\d+)/.exec(headers.get("content-range") ?? "") ?? [];
    const length = headers.has("content-encoding") ? null : headers.get("content-length");
    this.position = status === 206 ? Number(start ?? from) : 0;
    if (status === 206 && total) this.total = Number(total);
    else if (length && /^\d+$/.test(length)) this.total = this.position + Number(length);
    this.status = status;
    this.#reader = response.body?.getReader();
  }

  /** Asks for a file: whole, or from an offset on, which a server is free to ignore. */
  static async start(url: URL, from?: number): Promise<Download> {
    try {
      return new Download(
        await (from === undefined ? fetch(url) : fetchFrom(url, from)),
        from ?? 0,
      );
    } catch (thrown) {
      const causes = "the network is down, or the server does not allow this origin (CORS)";
      throw downloadError(`the request failed: ${causes} (${messageOf(thrown)})`);
    }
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
    // It rejects if the body has already failed, which no longer matters.
    this.#reader?.cancel().catch(() => undefined);
  }

  /** The error for a body that stops early. */
  cutOff(): TokenrailError {
    const problem = `the download is truncated: it was cut off after ${this.position} bytes`;
    return downloadError(`${problem}: check the connection and try again`);
  }

  async #fill(): Promise<void> {
    while (this.#reader && this.#chunk.length === 0) {
      const { done, value } = await this.#reader.read().catch(() => Promise.reject(this.cutOff()));
      if (done) return;
      this.#chunk = value;
    }
  }
}
