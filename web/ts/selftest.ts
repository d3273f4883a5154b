import { runAlone } from "./connection.js";
import { refuseOthers, requireObject, requireSignal } from "./request.js";
import type { Backend, DeviceInfo, Options } from "./types.js";

export type SelftestOptions = Options<{
  /** By default `auto`: the one that `load` would choose. */
  backend: Backend | "auto";
  /** As for `load`. */
  threads: number;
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
  const { backend, threads, onVerdict, signal, ...rest } = options;
  refuseOthers(rest, "selftest", "backend, threads, onVerdict and signal");
  requireSignal(signal);
  const verdicts: Verdict[] = [];
  return runAlone("selftest", { backend, threads }, signal, (output) => {
    if ("backend" in output) {
      return { ...output, passed: verdicts.every(({ failure }) => !failure), verdicts };
    }
    verdicts.push(output);
    onVerdict?.(output);
    return undefined;
  });
}
