import { Connection } from "./connection.js";
import { TokenrailError } from "./error.js";
import { locate } from "./files/locate.js";
import type { Inspection, InspectOptions } from "./inspection.js";
import { refuseOthers, requireObject, requireSignal } from "./request.js";
import type { ModelSource } from "./types.js";

/**
 * Describes a model without loading it. A damaged or unsupported one is described too, with its
 * `problems`. It rejects only if the model is not there or can't be fetched, or for a bad option.
 *
 * ```ts
 * const { memory, problems } = await inspect("./small.gguf", { context: 2048, headersOnly: true });
 * ```
 */
export async function inspect(
  source: ModelSource,
  options: InspectOptions = {},
): Promise<Inspection> {
  requireObject(options, "the options", "{ context: 2048 }");
  const { quantize, context, headersOnly = false, hub, onProgress, signal, ...rest } = options;
  refuseOthers(rest, "inspect", "quantize, context, headersOnly, hub, onProgress and signal");
  if (typeof headersOnly !== "boolean") {
    throw new TokenrailError("invalid_request", "`headersOnly` must be true or false");
  }
  requireSignal(signal);
  signal?.throwIfAborted();
  const settings = { backend: undefined, quantize, context };
  const input = { location: locate(source, hub), settings, headersOnly };

  const connection = new Connection();
  const close = (): void => connection.close(new TokenrailError("disposed", "inspecting stopped"));
  signal?.addEventListener("abort", close);
  try {
    for await (const output of connection.run("inspect", input)) {
      signal?.throwIfAborted();
      if (typeof output === "string") return JSON.parse(output) as Inspection;
      onProgress?.(output);
    }
    throw new TokenrailError("internal", "inspecting ended without a report");
  } catch (thrown) {
    signal?.throwIfAborted();
    throw thrown;
  } finally {
    signal?.removeEventListener("abort", close);
    close();
  }
}
