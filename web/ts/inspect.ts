import { runAlone } from "./connection.js";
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
  const input = { location: locate(source, hub), settings: { quantize, context }, headersOnly };
  return runAlone("inspect", input, signal, (output) => {
    if (typeof output === "string") return JSON.parse(output) as Inspection;
    onProgress?.(output);
    return undefined;
  });
}
