/** Scripts for a worker, which make SwiftShader stand in for other adapters and browsers. */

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
