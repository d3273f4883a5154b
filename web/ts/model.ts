/** `load`, and the model that it gives: a thin handle on a worker. */

import { Connection } from "./connection.js";
import { TokenrailError } from "./error.js";
import { locate } from "./files/locate.js";
import type { ModelInfo } from "./protocol.js";
import { refuseOthers, requireObject, requireSignal, serialize } from "./request.js";
import type { Trace } from "./trace.js";
import type {
  ChatRequest,
  ChatResult,
  LoadOptions,
  Model,
  ModelSource,
  StreamEvent,
} from "./types.js";

/** The result of a request that was aborted before it started. */
function unstarted(): ChatResult {
  const usage = { promptTokens: 0, cachedTokens: 0, completionTokens: 0 };
  return { text: "", reasoning: "", toolCalls: [], finishReason: "abort", forced: [], usage };
}

function handle(connection: Connection, info: ModelInfo): Model {
  async function* stream(request: ChatRequest): AsyncGenerator<StreamEvent> {
    for await (const events of connection.run("generate", serialize(request), request.signal)) {
      for (const event of JSON.parse(events) as StreamEvent[]) {
        yield event;
        if (event.type === "result") return;
      }
    }
    yield { type: "result", result: unstarted() };
  }

  async function chat(request: ChatRequest): Promise<ChatResult> {
    for await (const event of stream(request)) {
      if (event.type === "result") return event.result;
      if (event.type === "warning") console.warn(`tokenrail: ${event.message}`);
    }
    throw new TokenrailError("internal", "the reply ended without a result");
  }

  async function trace(request: ChatRequest): Promise<Trace> {
    for await (const json of connection.run("trace", serialize(request), request.signal)) {
      request.signal?.throwIfAborted();
      return JSON.parse(json) as Trace;
    }
    request.signal?.throwIfAborted();
    throw new TokenrailError("internal", "the trace ended without a result");
  }

  function dispose(): Promise<void> {
    connection.close(new TokenrailError("disposed", "the model was disposed: `load` it again"));
    return Promise.resolve();
  }

  return { ...info, chat, stream, trace, dispose };
}

/**
 * Loads a model into a worker of its own.
 *
 * ```ts
 * const model = await load("HuggingFaceTB/SmolLM2-360M-Instruct", { quantize: "Q8_0" });
 * const { text } = await model.chat({ messages: [{ role: "user", content: "Hello" }] });
 * ```
 */
export async function load(source: ModelSource, options: LoadOptions = {}): Promise<Model> {
  requireObject(options, "the options", '{ backend: "cpu" }');
  const { backend, quantize, context, threads, hub, onProgress, signal, ...rest } = options;
  refuseOthers(rest, "load", "backend, quantize, context, threads, hub, onProgress and signal");
  requireSignal(signal);
  signal?.throwIfAborted();
  const input = {
    location: locate(source, hub),
    settings: { backend, quantize, context, threads },
  };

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
