import { runAlone } from "./connection.js";
import { TokenrailError } from "./error.js";
import { refuseOthers, requireFlag, requireObject, requireSignal } from "./request.js";
import type { Backend, DeviceInfo, Options } from "./types.js";

export type SelftestOptions = Options<{
  /** By default `auto`: the one that `load` would choose. */
  backend: Backend | "auto";
  /** As for `load`. */
  threads: number;
  /** Runs only the cases whose names hold this text. */
  only: string;
  /** On WebGPU, also tries every other variant of the products that the device offers. */
  variants: boolean;
  /** Called as each case ends. */
  onVerdict: (verdict: Verdict) => void;
  /** Stops it: the promise rejects with the signal's reason. */
  signal: AbortSignal;
}>;

/** How a back end did on one case. */
export interface Verdict {
  /** The op, formats and sizes. */
  name: string;
  /** What went wrong, if anything. */
  failure: string | undefined;
  /** The worst error, as a share of the tolerance. */
  error: number;
}

export interface SelftestReport extends DeviceInfo {
  passed: boolean;
  verdicts: Verdict[];
}

/** Holds each kernel of a back end to the scalar reference, on this device. It needs no model. */
export async function selftest(options: SelftestOptions = {}): Promise<SelftestReport> {
  requireObject(options, "the options", '{ backend: "cpu" }');
  const { backend, threads, only = "", variants = false, onVerdict, signal, ...rest } = options;
  refuseOthers(rest, "selftest", "backend, threads, only, variants, onVerdict and signal");
  if (typeof only !== "string") throw new TokenrailError("invalid_request", "`only` is a string");
  requireFlag(variants, "variants");
  requireSignal(signal);
  const verdicts: Verdict[] = [];
  return runAlone(
    "selftest",
    { settings: { backend, threads }, only, variants },
    signal,
    (output) => {
      if ("backend" in output) {
        return { ...output, passed: verdicts.every(({ failure }) => !failure), verdicts };
      }
      verdicts.push(output);
      onVerdict?.(output);
      return undefined;
    },
  );
}
