/** Scripts for a worker, which make SwiftShader stand in for other adapters and browsers. */

import type { Worker } from "playwright-core";

export const HARDWARE =
  'Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false })';

/** Each call to the CPU's module seems to take a second, so any GPU is faster. */
export const SLOW_CPU = `{
  const [{ instantiate }, now] = [WebAssembly, performance.now.bind(performance)];
  let skew = 0;
  performance.now = () => now() + skew;
  WebAssembly.instantiate = async (...args) => {
    const made = await instantiate(...args);
    if (!made.exports?.inbox) return made;
    const call = (...args) => ((skew += 1000), made.exports.call(...args));
    return { exports: { ...made.exports, call } };
  };
}`;

/** What `auto` takes. */
export const FAST_HARDWARE = `${HARDWARE}; ${SLOW_CPU}`;

/** As in Firefox, the device answers only on a timer. */
export const SLOW_ANSWERS = `{
  const { mapAsync } = GPUBuffer.prototype;
  GPUBuffer.prototype.mapAsync = async function (...args) {
    await mapAsync.apply(this, args);
    await new Promise((resolve) => setTimeout(resolve, 100));
  };
}`;

/** No features, and no extensions of WGSL. A kernel that uses one anyway doesn't compile. */
export const NO_FEATURES = `{
  Object.defineProperty(GPUAdapter.prototype, "features", { value: new Set() });
  Object.defineProperty(GPU.prototype, "wgslLanguageFeatures", { value: undefined });
  ${editingShaders('(code) => code.replace(/dot4[IU]8Packed|requires /g, "nonsense")')};
}`;

/** Passes each kernel's source through a function. */
export function editingShaders(edit: string): string {
  return `{ const { createShaderModule } = GPUDevice.prototype;
    GPUDevice.prototype.createShaderModule = function ({ code, label }) {
      return createShaderModule.call(this, { code: (${edit})(code), label });
    } }`;
}

/**
 * Counts WebGPU's calls, and the bytes that are read back. While `answersLate` is set, readings end
 * only when the worker has gone quiet, all together, and each such time counts as a wait.
 */
export const COUNTING = `{
  globalThis.counts = {};
  const add = (name, count = 1) => (counts[name] = (counts[name] ?? 0) + count);
  let [quiet, timer, end] = [];
  const { mapAsync } = GPUBuffer.prototype;
  GPUBuffer.prototype.mapAsync = function (mode, offset = 0, size = this.size - offset) {
    add("bytes", size);
    const mapped = mapAsync.call(this, mode, offset, size);
    if (!globalThis.answersLate) return (add("waits"), mapped);
    // A step in flight asks for its reading in the same turn as the one before it, or in the next.
    const round = (quiet ??= new Promise((resolve) => (end = resolve)));
    clearTimeout(timer);
    const latest = (timer = setTimeout(async () => {
      await mapped;
      if (timer === latest) (add("waits"), (quiet = undefined), end());
    }, 150));
    return round.then(() => mapped);
  };
  const watched = [
    [GPUDevice, /^create(?!CommandEncoder)/],
    [GPUCommandEncoder, /^begin/],
    [GPUComputePassEncoder, /^dispatch/],
    [GPUQueue, /^(submit|onSubmitted)/],
    [GPUBuffer, /^mapAsync/],
  ];
  for (const [{ prototype }, names] of watched) {
    for (const name of Object.getOwnPropertyNames(prototype).filter((name) => names.test(name))) {
      const method = prototype[name];
      prototype[name] = function (...args) {
        add(name);
        return method.apply(this, args);
      };
    }
  }
}`;

export type Calls = Partial<Record<string, number>>;

/** What `COUNTING` has counted since this was last asked. */
export function calls(worker: Worker): Promise<Record<string, number>> {
  return worker.evaluate("[counts, (counts = {})][0]");
}
