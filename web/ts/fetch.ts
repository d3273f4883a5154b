/** A `fetch` that answers the server's routes with a model, and uses no network. */

import type { Exchange } from "./dialects-bindings.js";
import { messageOf, TokenrailError } from "./error.js";
import { chunksOf } from "./exchange.js";
import type { Given } from "./given.js";
import { parseExactly } from "./partial.js";
import { linked, randomSeed } from "./request.js";
import { replyTo, startRoutes } from "./routes.js";
import * as routes from "./routes-bindings.js";
import { call } from "./side-module.js";
import type { ChatRequest } from "./types.js";

/** The routes that take no body. */
const LOOK_UPS: routes.Route[] = ["models", "model", "health"];

function failureOf(thrown: unknown): string {
  const error = thrown instanceof TokenrailError ? thrown : undefined;
  const overflow = error?.code === "context_exceeded" ? [error.tokens, error.limit] : undefined;
  const message = messageOf(thrown).toWellFormed();
  return JSON.stringify({ code: error?.code, message, place: error?.place, overflow });
}

function json(body: string, status = 200): Response {
  // The vendors' clients would try a 500 twice more, but a model in the page stays as it is.
  const retry = status === 200 ? {} : { "x-should-retry": "false" };
  return new Response(body, { status, headers: { "content-type": "application/json", ...retry } });
}

function refusal(path: string, thrown: unknown, ownStatus?: number): Response {
  const failure = failureOf(thrown);
  const status = ownStatus ?? routes.statusOf(failure);
  return json(routes.errorBody(path, status, failure), status);
}

function nextRequest(exchange: Exchange, signal: AbortSignal): ChatRequest | undefined {
  const text = call(() => exchange.request());
  return text === undefined ? text : { ...(parseExactly(text) as object as ChatRequest), signal };
}

/** A reply's body in pieces. Once a stream has begun, a failure is its last event. */
async function* pieces(
  given: Given,
  path: string,
  exchange: Exchange,
  signal: AbortSignal,
): AsyncGenerator<string, void> {
  let hasBegun = false;
  try {
    const model = await given;
    for (let request; (request = nextRequest(exchange, signal));) {
      // Anthropic's first event has the count, which a model tells only with its result.
      const needsCount = exchange.streams() && path === "/v1/messages";
      const promptTokens = needsCount ? await model.countTokens(request) : 0;
      for await (const chunk of chunksOf(model, exchange, request, promptTokens)) {
        hasBegun = true;
        yield chunk;
      }
    }
  } catch (thrown) {
    if (!hasBegun || signal.aborted) throw thrown;
    yield* routes.failStream(exchange, failureOf(thrown));
  } finally {
    exchange.free();
  }
}

async function generate(
  given: Given,
  path: string,
  exchange: Exchange,
  signal: AbortSignal,
): Promise<Response> {
  const [left, leave] = linked(signal);
  const streams = exchange.streams();
  const source = pieces(given, path, exchange, left);
  const stop = async (): Promise<void> => {
    leave();
    await source.return();
  };
  const first = await source.next().catch((thrown: unknown) => {
    leave();
    throw thrown;
  });
  if (!streams || left.aborted) {
    await stop();
    signal.throwIfAborted();
    return json(first.value ?? "");
  }
  const encoder = new TextEncoder();
  const body = new ReadableStream<Uint8Array>({
    start(to) {
      to.enqueue(encoder.encode(first.value ?? ""));
      // At once, whether or not anybody is reading.
      left.addEventListener("abort", () => {
        if (signal.aborted) to.error(signal.reason);
        void source.return();
      });
    },
    async pull(to) {
      const next = await source.next();
      if (next.done) {
        to.close();
        leave();
      } else to.enqueue(encoder.encode(next.value));
    },
    cancel: stop,
  });
  return new Response(body, { headers: { "content-type": "text/event-stream" } });
}

async function answer(given: Given, request: Request, signal: AbortSignal): Promise<Response> {
  const path = new URL(request.url).pathname;
  await startRoutes();
  const route = routes.routeOf(path);
  const wrong = (message: string): Error => new TokenrailError("invalid_request", message);
  if (!route) return refusal(path, wrong(`there is no route ${path}`), 404);
  const method = LOOK_UPS.includes(route) ? "GET" : "POST";
  if (request.method !== method) return refusal(path, wrong(`this route takes ${method}`), 405);
  try {
    if (method === "GET") return json(routes.plainBody(path, (await given).context));
    const body = await request.text();
    if (route === "embeddings" || route === "rerank") {
      const batch = call(() => routes.Batch.read(route, body, false));
      return json(await replyTo(batch, given, signal));
    }
    const exchange = call(() => routes.readExchange(path, body, randomSeed(), Date.now() / 1000));
    if (route === "generate") return await generate(given, path, exchange, signal);
    const asked = nextRequest(exchange, signal);
    exchange.free();
    return json(routes.plainBody(path, asked ? await (await given).countTokens(asked) : 0));
  } catch (thrown) {
    return refusal(path, thrown);
  }
}

/**
 * Gives a `fetch` for OpenAI's and Anthropic's clients, and for what is built on them. Only the path of
 * a URL counts.
 *
 * ```ts
 * const client = new OpenAI({ fetch: createFetch(load("./small.gguf")), apiKey: "none" });
 * ```
 */
export function createFetch(model: Given): typeof fetch {
  return async (input, init) => {
    const url = input instanceof Request ? input : new URL(input, "http://localhost");
    const request = new Request(url, init);
    // A request's own signal stops following its source once the request has been collected.
    const signal = init?.signal ?? (input instanceof Request ? input : request).signal;
    signal.throwIfAborted();
    // An abort doesn't wait for a model that is still loading.
    const [left, leave] = linked(signal);
    const stopped = new Promise<never>((_, reject) => left.addEventListener("abort", reject));
    try {
      return await Promise.race([answer(model, request, signal), stopped]);
    } finally {
      leave();
      signal.throwIfAborted();
    }
  };
}
