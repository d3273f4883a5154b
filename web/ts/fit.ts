/** Whether a model is likely to fit on this device, from its headers alone. */

import { TokenrailError } from "./error.js";
import { inspect } from "./inspect.js";
import { pageMemory } from "./page-memory.js";
import { requireObject } from "./request.js";
import type { Backend, LoadOptions, ModelSource } from "./types.js";

export interface Fit {
  /** It is a guess: browsers round the device's memory down, and tell nothing of a GPU's. */
  likely: boolean;
  /** The back end that `load` would try first. */
  backend: Backend;
  /** The weights, the cache for the context or else for 4096 tokens, and a step's activations. */
  neededBytes: number;
  /** What it is taken that a page can have. */
  availableBytes: number;
  /** What the weight files come to. */
  downloadBytes: number;
  /** The same in a sentence, with what to change if it won't fit. */
  reason: string;
}

interface Device {
  gpu?: {
    requestAdapter(options: object): Promise<{ info?: { isFallbackAdapter?: boolean } } | null>;
  };
}

async function backendOf(device: Device, wanted: unknown = "auto"): Promise<Backend> {
  if (wanted === "cpu") return wanted;
  if (wanted !== "auto" && wanted !== "webgpu") {
    throw new TokenrailError("invalid_request", '`backend` is "auto", "webgpu" or "cpu"');
  }
  const request = device.gpu?.requestAdapter({ powerPreference: "high-performance" });
  const adapter = await request?.catch(() => null);
  if (wanted === "auto") return adapter && !adapter.info?.isFallbackAdapter ? "webgpu" : "cpu";
  if (adapter) return wanted;
  throw new TokenrailError(
    "backend_unavailable",
    "there is no WebGPU adapter; use the cpu back end",
  );
}

/** Takes what `load` takes, and fetches only headers. It rejects as `load` would if they are bad. */
export async function checkFit(source: ModelSource, options: LoadOptions = {}): Promise<Fit> {
  requireObject(options, "the options", "{ context: 2048 }");
  const device = (globalThis as { navigator?: Device }).navigator ?? {};
  const backend = await backendOf(device, options.backend);
  const ignored = [
    ...["backend", "threads", "checkWeights", "share"],
    ...["imageTokens", "mmproj", "preloadVision", "adapters", "draftModel", "mtp"],
  ];
  const rest = Object.fromEntries(
    Object.entries(options).filter(([key]) => !ignored.includes(key)),
  );
  const { memory, problems, files } = await inspect(source, { ...rest, headersOnly: true });
  const [problem] = problems;
  if (problem || !memory) {
    throw new TokenrailError(problem?.code ?? "internal", problem?.message ?? "", problem?.place);
  }

  const availableBytes = pageMemory(backend === "cpu");
  const likely = memory.totalBytes <= availableBytes;
  const size = (bytes: number): string =>
    bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(2)} GB`;
  const advice = likely ? "" : ": use a smaller or more quantised model, or a shorter context";
  return {
    likely,
    backend,
    neededBytes: memory.totalBytes,
    availableBytes,
    downloadBytes: files.reduce((sum, { bytes }) => sum + bytes, 0),
    reason: `it needs ${size(memory.totalBytes)}, and a page here can expect ${size(availableBytes)}${advice}`,
  };
}
