import { runAlone } from "./connection.js";
import { TokenrailError } from "./error.js";
import { refuseOthers, requireObject, requireSignal } from "./request.js";
import type { Options } from "./types.js";

export type ProfileOptions = Options<{
  /** The size of the made-up model, in Q4_K_M. By default `0.6B`, which takes about 0.5 GB. */
  shape: "135M" | "0.6B" | "1.7B" | "8B";
  /** The tokens of the step that is timed for prefill: up to 512, the default. 0 leaves it out. */
  promptTokens: number;
  /** Stops it: the promise rejects with the signal's reason. */
  signal: AbortSignal;
}>;

/** One step of the model. */
export interface ProfilePhase {
  tokens: number;
  /** Of work on the GPU. */
  seconds: number;
  /** Of what the GPU can do, where 1 is all. */
  share: number;
  /** The time of all the step's launches of each kind of kernel. */
  kernels: { name: string; launches: number; seconds: number }[];
}

export interface GpuProfile {
  device: string;
  /** The variants that were chosen. */
  kernels: string;
  /** Whether times are by the GPU's clock. The host's includes some waiting. */
  timestamps: boolean;
  /** That the idle GPU takes to answer. */
  waitSeconds: number;
  bytesPerSecond: number;
  /** In `f32`. */
  multiplyAddsPerSecond: number;
  /** Its share is of the bandwidth. */
  decode: ProfilePhase;
  /** Its share is of the arithmetic rate, which narrower types can pass. */
  prefill: ProfilePhase | undefined;
  /** All this as a table. */
  text: string;
}

/** Measures how near WebGPU comes to this GPU's limits, kernel by kernel. It needs no model. */
export async function profileGpu(options: ProfileOptions = {}): Promise<GpuProfile> {
  requireObject(options, "the options", '{ shape: "135M" }');
  const { shape = "0.6B", promptTokens = 512, signal, ...rest } = options;
  refuseOthers(rest, "profileGpu", "shape, promptTokens and signal");
  requireSignal(signal);
  if (typeof shape !== "string" || !Number.isInteger(promptTokens) || promptTokens >>> 0 > 512) {
    const message = "`shape` is a string, and `promptTokens` a whole number from 0 to 512";
    throw new TokenrailError("invalid_request", message);
  }
  return runAlone("profile", { shape, promptTokens }, signal, (output) => output);
}
