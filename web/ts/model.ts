/** `load`, and the model that it gives: a thin handle on a worker. */

import { runAgent } from "./agent.js";
import { choose } from "./choose.js";
import { Connection } from "./connection.js";
import { TokenrailError } from "./error.js";
import { describeSource, type Source } from "./files/source.js";
import { capture, sources } from "./images/parts.js";
import { parseExactly } from "./partial.js";
import type { ModelInfo } from "./protocol.js";
import { type Generate, resultOf, stream } from "./replies.js";
import { refuseOthers, requireFlag, requireObject, requireSignal, serialize } from "./request.js";
import { retrieverOf } from "./retrieval.js";
import type { Serialized } from "./serialized.js";
import type { Trace } from "./trace.js";
import type { ChatRequest, LoadOptions, Model, ModelSource, Progress } from "./types.js";
import type { Schema, StreamEvent } from "./types.js";

export function repliesOf(
  generate: Generate,
  disposed: AbortSignal,
): Pick<Model, "chat" | "stream" | "agent" | "choose"> {
  // The schema's own validation is what gives values their types.
  return {
    chat: (request) => resultOf(stream(generate, capture(request))),
    stream: (request) => stream(generate, capture(request)),
    agent: (request) => runAgent(generate, capture(request) as never, disposed),
    choose: (request) => choose(generate, capture(request)),
  } as Pick<Model, "chat" | "stream" | "agent" | "choose">;
}

function handle(
  connection: Connection,
  info: ModelInfo,
  onProgress: LoadOptions["onProgress"],
): Model {
  const disposed = new AbortController();

  /** A request joins the worker's queue once its images have been read. */
  async function* run(
    kind: "generate" | "count" | "trace",
    request: Serialized,
    signal?: AbortSignal,
  ): AsyncGenerator<string | number> {
    const { json, images } = request;
    const [input, transfer] =
      images.length > 0
        ? ((await (await sources()).forWorker(request, signal, disposed.signal)) ?? [])
        : [{ json }];
    // If a signal stopped the reading, the job ends before it is sent.
    for await (const output of connection.run(kind, input ?? { json }, signal, transfer)) {
      if (typeof output === "object") onProgress?.(output);
      else yield output;
    }
  }

  async function* generate(request: Serialized, signal?: AbortSignal): AsyncGenerator<StreamEvent> {
    for await (const events of run("generate", request, signal)) {
      yield* parseExactly(events as string) as StreamEvent[];
    }
  }

  /** Runs a job that has one output. */
  async function ask(kind: "count" | "trace", request: ChatRequest<Schema>): Promise<unknown> {
    try {
      for await (const output of run(kind, serialize(capture(request)), request.signal)) {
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
    ...retrieverOf((json, signal) => connection.run("batch", json, signal)),
    countTokens: (request) => ask("count", request) as Promise<number>,
    trace: async (request) => JSON.parse((await ask("trace", request)) as string) as Trace,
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
  const { imageTokens, mmproj, preloadVision = false, adapters = {}, ...others } = more;
  const { hub, revision, token, cache = true, onProgress, signal, ...rest } = others;
  const known =
    "backend, quantize, kvCache, context, threads, checkWeights, imageTokens, mmproj, preloadVision";
  const sourcing = "adapters, hub, revision, token, cache, onProgress and signal";
  refuseOthers(rest, "load", `${known}, ${sourcing}`);
  requireObject(adapters, "`adapters`", '{ name: "owner/repo" }');
  requireFlag(cache, "cache");
  requireFlag(preloadVision, "preloadVision");
  requireSignal(signal);
  signal?.throwIfAborted();
  const input = {
    source: describeSource(source, { hub, revision, token }),
    mmproj: mmproj === undefined ? mmproj : describeSource(mmproj, { hub, token }),
    adapters: Object.entries(adapters).map(([name, at]): [string, Source] => [
      name,
      describeSource(at, { hub, token }),
    ]),
    settings: { backend, quantize, kvCache, context, threads, checkWeights, imageTokens },
    cache,
  };

  const connection = new Connection();
  // Ending the worker also cancels its downloads, and needs no help from a busy worker.
  const close = (): void => connection.close(new TokenrailError("disposed", "loading stopped"));
  signal?.addEventListener("abort", close);
  try {
    let info: ModelInfo | undefined;
    async function follow(job: AsyncIterable<Progress | ModelInfo>): Promise<void> {
      for await (const output of job) {
        signal?.throwIfAborted();
        if ("backend" in output) info = output;
        else onProgress?.(output);
      }
    }
    await follow(connection.run("load", input));
    if (preloadVision) await Promise.all([follow(connection.run("encoder", undefined)), sources()]);
    signal?.throwIfAborted();
    if (info) return handle(connection, info, onProgress);
    throw new TokenrailError("internal", "loading ended without a model");
  } catch (thrown) {
    close();
    signal?.throwIfAborted();
    throw thrown;
  } finally {
    signal?.removeEventListener("abort", close);
  }
}
