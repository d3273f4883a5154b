/** `connect`: the model of a `tokenrail serve`, for a device that can't run one itself. */

import { errorOf, type Failure, isFailure, messageOf, TokenrailError } from "./error.js";
import { capture, sources } from "./images/parts.js";
import { repliesOf } from "./model.js";
import { parseExactly } from "./partial.js";
import { abortedResult } from "./replies.js";
import { linked, refuseOthers, requireObject, requireSignal, serialize } from "./request.js";
import { type BatchStep, retrieverOf } from "./retrieval.js";
import type { Retriever } from "./retrieval-types.js";
import type { Serialized } from "./serialized.js";
import type { AnyTool, ChatModel, ChatRequest, Schema, StreamEvent, Usage } from "./types.js";

export interface ConnectOptions {
  /** The server's `--api-key`. */
  apiKey?: string | undefined;
  /** Stops the connecting, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

type Sent = StreamEvent | { type: "start"; usage: Usage } | { type: "error"; error: Failure };

class Server {
  readonly #base: URL;
  readonly #headers: Record<string, string>;

  constructor(url: string | URL, apiKey: string | undefined) {
    try {
      this.#base = new URL(url, (globalThis.location as Location | undefined)?.href);
      if (!/^https?:$/.test(this.#base.protocol)) throw new Error();
    } catch {
      const message = "a server's URL starts with http:// or https://";
      throw new TokenrailError("invalid_request", message);
    }
    this.#base.pathname = this.#base.pathname.replace(/(\/v1)?\/*$/, "/");
    this.#headers = apiKey === undefined ? {} : { authorization: `Bearer ${apiKey}` };
  }

  failure(cause: string): TokenrailError {
    const place = this.#base.origin + this.#base.pathname;
    return new TokenrailError("server_failed", `${place}: ${cause}`, place);
  }

  async fetch(path: string, init: RequestInit): Promise<Response> {
    const sent = fetch(new URL(path, this.#base), { ...init, headers: this.#headers });
    const response = await sent.catch((thrown: unknown) => {
      const advice = "is it running, and for a page, does its --allow-origin name this one?";
      throw this.failure(`the server can't be reached: ${advice} (${messageOf(thrown)})`);
    });
    if (response.ok) return response;
    const body = (await response.json().catch(() => null)) as { error?: unknown } | null;
    const error = isFailure(body?.error) ? body.error : undefined;
    if (error && response.status === 400) throw errorOf(error);
    throw this.failure(`it answered ${response.status}${error ? `: ${error.message}` : ""}`);
  }
}

/** The data of each server-sent event, which the server keeps to one line. */
async function* eventsOf({ body }: Response): AsyncGenerator<Sent> {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let line = "";
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
    const pieces = read.value.split("\n");
    const rest = pieces.pop() ?? "";
    for (const piece of pieces) {
      line += piece;
      if (line.startsWith("data:")) yield parseExactly(line.slice("data:".length)) as Sent;
      line = "";
    }
    line += rest;
  }
}

async function posting(request: Serialized, signal: AbortSignal): Promise<RequestInit> {
  const { json, images } = request;
  const body = images.length > 0 ? await (await sources()).forServer(request, signal) : json;
  return { method: "POST", body, signal };
}

function modelOn(server: Server, context: number): ChatModel & Retriever {
  const disposed = new AbortController();

  async function* generate(body: Serialized, signal?: AbortSignal): AsyncGenerator<StreamEvent> {
    const [left, leave] = linked(signal, disposed.signal);
    // It gets no calls, since only the server's own result would say whether they were forced.
    const soFar = abortedResult();
    try {
      const init = await posting(body, left);
      for await (const event of eventsOf(await server.fetch("tokenrail/v1/generate", init))) {
        left.throwIfAborted();
        if (event.type === "error") throw errorOf(event.error);
        if (event.type === "text" || event.type === "reasoning") soFar[event.type] += event.text;
        if (event.type === "start") soFar.usage = event.usage;
        else yield event;
        if (event.type === "result") return;
      }
      throw new Error("it has no result");
    } catch (thrown) {
      disposed.signal.throwIfAborted();
      if (signal?.aborted) yield { type: "result", result: soFar };
      else if (thrown instanceof TokenrailError) throw thrown;
      else throw server.failure(`the reply broke off (${messageOf(thrown)})`);
    } finally {
      // Closing the connection is what stops the server's work.
      leave();
    }
  }

  /** Posts a request whose answer is one JSON value, and gives that or null. */
  async function ask(path: string, body: Serialized, signal?: AbortSignal): Promise<unknown> {
    const [left, leave] = linked(signal, disposed.signal);
    try {
      const response = await server.fetch(`tokenrail/v1/${path}`, await posting(body, left));
      const answer: unknown = await response.json().catch(() => null);
      left.throwIfAborted();
      return answer;
    } catch (thrown) {
      disposed.signal.throwIfAborted();
      signal?.throwIfAborted();
      throw thrown;
    } finally {
      leave();
    }
  }

  async function countTokens(request: ChatRequest<Schema, AnyTool>): Promise<number> {
    const answer = await ask("count", serialize(capture(request)), request.signal);
    const tokens = (answer as { tokens?: number } | null)?.tokens;
    if (tokens === undefined) throw server.failure("its answer has no count");
    return tokens;
  }

  async function* batch(json: string, signal?: AbortSignal): AsyncGenerator<BatchStep> {
    const results = await ask("batch", { json, images: [] }, signal);
    if (!Array.isArray(results)) throw server.failure("its answer has no results");
    const isVector = (it: unknown): it is number[] =>
      Array.isArray(it) && typeof it[0] === "number";
    yield {
      results: results.map((it: unknown) => (isVector(it) ? Float32Array.from(it) : it)),
      left: 0,
    };
  }

  function dispose(): Promise<void> {
    disposed.abort(new TokenrailError("disposed", "the model was disposed: `connect` again"));
    return Promise.resolve();
  }

  return {
    context,
    ...repliesOf(generate, countTokens, disposed.signal),
    ...retrieverOf(batch),
    countTokens,
    dispose,
  };
}

/**
 * Gives the model that a `tokenrail serve` runs, with the same requests and results as a loaded one.
 *
 * ```ts
 * const model = await load(source).catch(() => connect("https://example.com"));
 * ```
 */
export async function connect(
  url: string | URL,
  options: ConnectOptions = {},
): Promise<ChatModel & Retriever> {
  requireObject(options, "the options", '{ apiKey: "…" }');
  const { apiKey, signal, ...rest } = options;
  refuseOthers(rest, "connect", "apiKey and signal");
  requireSignal(signal);
  const server = new Server(url, apiKey);
  try {
    const response = await server.fetch("v1/models", { signal: signal ?? null });
    const list = (await response.json().catch(() => null)) as {
      data?: ({ owned_by?: string; context_length: number } | null)[];
    } | null;
    const model = list?.data?.[0];
    if (model?.owned_by !== "tokenrail") throw server.failure("it is not a tokenrail server");
    return modelOn(server, model.context_length);
  } catch (thrown) {
    signal?.throwIfAborted();
    throw thrown;
  }
}
