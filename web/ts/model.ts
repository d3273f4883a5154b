/** `load`, and the model that it gives: a thin handle on a worker. */

import { runAgent } from "./agent.js";
import { choose } from "./choose.js";
import { TokenrailError } from "./error.js";
import { describeSource, type Source } from "./files/source.js";
import { capture, sources } from "./images/parts.js";
import { parseExactly } from "./partial.js";
import { type Generate, resultOf, stream } from "./replies.js";
import { refuseOthers, requireFlag, requireObject, requireSignal, serialize } from "./request.js";
import { retrieverOf } from "./retrieval.js";
import type { Serialized } from "./serialized.js";
import { acquire, type Runner } from "./sharing/holder.js";
import type { Trace } from "./trace.js";
import type { ChatRequest, LoadOptions, Model, ModelSource } from "./types.js";
import type { AnyTool, Schema, StreamEvent } from "./types.js";

export function repliesOf(
  generate: Generate,
  countTokens: Model["countTokens"],
  disposed: AbortSignal,
): Pick<Model, "chat" | "stream" | "agent" | "choose"> {
  // The schema's own validation is what gives values their types.
  return {
    chat: (request) => resultOf(stream(generate, capture(request))),
    stream: (request) => stream(generate, capture(request)),
    agent: (request) => runAgent({ generate, countTokens }, capture(request) as never, disposed),
    choose: (request) => choose(generate, capture(request)),
  } as Pick<Model, "chat" | "stream" | "agent" | "choose">;
}

function handle(
  runner: Runner,
  disposed: AbortSignal,
  dispose: () => void,
  onProgress: LoadOptions["onProgress"],
): Model {
  /** A request joins the worker's queue once its images have been read. */
  async function* run(
    kind: "generate" | "count" | "trace",
    request: Serialized,
    signal?: AbortSignal,
  ): AsyncGenerator<string | number> {
    const { json, images } = request;
    const [input, transfer] =
      images.length > 0
        ? ((await (await sources()).forWorker(request, signal, disposed)) ?? [])
        : [{ json }];
    // If a signal stopped the reading, the job ends before it is sent.
    for await (const output of runner.run(kind, input ?? { json }, signal, transfer)) {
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
  async function ask(
    kind: "count" | "trace",
    request: ChatRequest<Schema, AnyTool>,
  ): Promise<unknown> {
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

  const countTokens: Model["countTokens"] = (request) => ask("count", request) as Promise<number>;
  return {
    ...runner.info,
    ...repliesOf(generate, countTokens, disposed),
    ...retrieverOf((json, signal) => runner.run("batch", json, signal)),
    countTokens,
    trace: async (request) => JSON.parse((await ask("trace", request)) as string) as Trace,
    dispose() {
      dispose();
      return Promise.resolve();
    },
  };
}

/**
 * Loads a model into a worker. Loads of the same model share one, in a page and across its tabs.
 *
 * ```ts
 * const model = await load("ibm-granite/granite-4.0-350m", { quantize: "Q8_0" });
 * const { text } = await model.chat({ messages: [{ role: "user", content: "Hello" }] });
 * ```
 */
export async function load(source: ModelSource, options: LoadOptions = {}): Promise<Model> {
  requireObject(options, "the options", '{ backend: "cpu" }');
  const { backend, quantize, kvCache, context, threads, checkWeights, mtp, ...more } = options;
  const { imageTokens, mmproj, preloadVision = false, adapters = {}, draftModel, ...others } = more;
  const { hub, revision, token, cache = true, share = true, onProgress, signal, ...rest } = others;
  const known =
    "backend, quantize, kvCache, context, threads, checkWeights, imageTokens, mmproj, preloadVision";
  const sourcing =
    "adapters, draftModel, mtp, hub, revision, token, cache, share, onProgress and signal";
  refuseOthers(rest, "load", `${known}, ${sourcing}`);
  requireObject(adapters, "`adapters`", '{ name: "owner/repo" }');
  requireFlag(cache, "cache");
  requireFlag(share, "share");
  requireFlag(preloadVision, "preloadVision");
  requireFlag(mtp ?? false, "mtp");
  if (mtp && draftModel) {
    throw new TokenrailError("invalid_request", "give `mtp` or `draftModel`, not both");
  }
  requireSignal(signal);
  signal?.throwIfAborted();
  const input = {
    source: describeSource(source, { hub, revision, token }),
    mmproj: mmproj === undefined ? mmproj : describeSource(mmproj, { hub, token }),
    draftModel: draftModel === undefined ? draftModel : describeSource(draftModel, { hub, token }),
    adapters: Object.entries(adapters).map(([name, at]): [string, Source] => [
      name,
      describeSource(at, { hub, token }),
    ]),
    settings: { backend, quantize, kvCache, context, threads, checkWeights, imageTokens, mtp },
    cache,
  };

  const disposed = new AbortController();
  const dispose = (): void =>
    disposed.abort(new TokenrailError("disposed", "the model was disposed: `load` it again"));
  signal?.addEventListener("abort", dispose);
  try {
    const runner = await acquire({ input, share, until: disposed.signal, onProgress });
    async function preload(): Promise<void> {
      for await (const progress of runner.run("encoder", undefined)) {
        signal?.throwIfAborted();
        onProgress?.(progress);
      }
    }
    if (preloadVision) await Promise.all([preload(), sources()]);
    signal?.throwIfAborted();
    return handle(runner, disposed.signal, dispose, onProgress);
  } catch (thrown) {
    dispose();
    signal?.throwIfAborted();
    throw thrown;
  } finally {
    signal?.removeEventListener("abort", dispose);
  }
}
