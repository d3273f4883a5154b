/** `load`, and the model that it gives: a thin handle on a worker. */

import { runAgent } from "./agent.js";
import { choose } from "./choose.js";
import { Connection } from "./connection.js";
import { embedder } from "./embed.js";
import { TokenrailError } from "./error.js";
import { describeSource } from "./files/source.js";
import { parseExactly } from "./partial.js";
import type { Jobs, ModelInfo } from "./protocol.js";
import { type Generate, resultOf, stream } from "./replies.js";
import { refuseOthers, requireFlag, requireObject, requireSignal, serialize } from "./request.js";
import type { Trace } from "./trace.js";
import type { ChatRequest, LoadOptions, Model, ModelSource, Schema, StreamEvent } from "./types.js";

export function repliesOf(
  generate: Generate,
  disposed: AbortSignal,
): Pick<Model, "chat" | "stream" | "agent" | "choose"> {
  // The schema's own validation is what gives values their types.
  return {
    chat: (request) => resultOf(stream(generate, request)),
    stream: (request) => stream(generate, request),
    agent: (request) => runAgent(generate, request as never, disposed),
    choose: (request) => choose(generate, request),
  } as Pick<Model, "chat" | "stream" | "agent" | "choose">;
}

function handle(connection: Connection, info: ModelInfo): Model {
  const disposed = new AbortController();

  async function* generate(request: string, signal?: AbortSignal): AsyncGenerator<StreamEvent> {
    for await (const events of connection.run("generate", request, signal)) {
      yield* parseExactly(events) as StreamEvent[];
    }
  }

  /** Runs a job that has one output. */
  async function ask<Kind extends "count" | "trace">(
    kind: Kind,
    request: ChatRequest<Schema>,
  ): Promise<Jobs[Kind]["output"]> {
    try {
      for await (const output of connection.run(kind, serialize(request), request.signal)) {
        request.signal?.throwIfAborted();
        return output;
      }
    } catch (thrown) {
      // An abort fails a job that waits for a part.
      if (thrown instanceof TokenrailError && thrown.code === "backend_unavailable")
        request.signal?.throwIfAborted();
      throw thrown;
    }
    request.signal?.throwIfAborted();
    throw new TokenrailError("internal", `the ${kind} ended without a result`);
  }

  function dispose(): Promise<void> {
    const error = new TokenrailError("disposed", "the model was disposed: `load` it again");
    connection.close(error);
    disposed.abort(error);
    return Promise.resolve();
  }

  return {
    ...info,
    ...repliesOf(generate, disposed.signal),
    embed: embedder(connection),
    countTokens: (request) => ask("count", request),
    trace: async (request) => JSON.parse(await ask("trace", request)) as Trace,
    dispose,
  };
}

/**
 * Loads a model into a worker of its own.
 *
 * ```ts
 * const model = await load("ibm-granite/granite-4.0-350m", { quantize: "Q8_0" });
 * const { text } = await model.chat({ messages: [{ role: "user", content: "Hello" }] });
 * ```
 */
export async function load(source: ModelSource, options: LoadOptions = {}): Promise<Model> {
  requireObject(options, "the options", '{ backend: "cpu" }');
  const { backend, quantize, kvCache, context, threads, checkWeights, ...more } = options;
  const { hub, revision, token, cache = true, onProgress, signal, ...rest } = more;
  const known = "backend, quantize, kvCache, context, threads, checkWeights, hub, revision, token";
  refuseOthers(rest, "load", `${known}, cache, onProgress and signal`);
  requireFlag(cache, "cache");
  requireSignal(signal);
  signal?.throwIfAborted();
  const settings = { backend, quantize, kvCache, context, threads, checkWeights };
  const input = { source: describeSource(source, { hub, revision, token }), settings, cache };

  const connection = new Connection();
  // Ending the worker also cancels its downloads, and needs no help from a busy worker.
  const close = (): void => connection.close(new TokenrailError("disposed", "loading stopped"));
  signal?.addEventListener("abort", close);
  try {
    for await (const output of connection.run("load", input)) {
      signal?.throwIfAborted();
      if ("backend" in output) return handle(connection, output);
      onProgress?.(output);
    }
    throw new TokenrailError("internal", "loading ended without a model");
  } catch (thrown) {
    close();
    signal?.throwIfAborted();
    throw thrown;
  } finally {
    signal?.removeEventListener("abort", close);
  }
}
