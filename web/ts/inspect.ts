import { runAlone } from "./connection.js";
import { describeSource } from "./files/source.js";
import type { Inspection, InspectOptions } from "./inspection.js";
import { refuseOthers, requireFlag, requireObject, requireSignal } from "./request.js";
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
  const { quantize, kvCache, context, headersOnly = false, ...more } = options;
  const { hub, revision, token, cache = true, onProgress, signal, ...rest } = more;
  const known = "quantize, kvCache, context, headersOnly, hub, revision, token, cache";
  refuseOthers(rest, "inspect", `${known}, onProgress and signal`);
  requireFlag(headersOnly, "headersOnly");
  requireFlag(cache, "cache");
  requireSignal(signal);
  const described = describeSource(source, { hub, revision, token });
  const input = { source: described, settings: { quantize, kvCache, context }, cache, headersOnly };
  return runAlone("inspect", input, signal, (output) => {
    if (typeof output === "string") return JSON.parse(output) as Inspection;
    onProgress?.(output);
    return undefined;
  });
}
