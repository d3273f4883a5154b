/** Links the engine's module to a part of it, when `crates/parts` asks for one. */

import { messageOf } from "./error.js";
import { host } from "./host.js";

/** Each is spelt out for bundlers. */
const URLS = {
  webgpu: () => new URL("./parts/webgpu.wasm", import.meta.url),
  gguf: () => new URL("./parts/gguf.wasm", import.meta.url),
  folder: () => new URL("./parts/folder.wasm", import.meta.url),
  "normal-forms": () => new URL("./parts/normal-forms.wasm", import.meta.url),
  grammars: () => new URL("./parts/grammars.wasm", import.meta.url),
  trace: () => new URL("./parts/trace.wasm", import.meta.url),
  checks: () => new URL("./parts/checks.wasm", import.meta.url),
  clock: () => new URL("./parts/clock.wasm", import.meta.url),
  inspect: () => new URL("./parts/inspect.wasm", import.meta.url),
  answers: () => new URL("./parts/answers.wasm", import.meta.url),
  split: () => new URL("./parts/split.wasm", import.meta.url),
  prefixes: () => new URL("./parts/prefixes.wasm", import.meta.url),
  vision: () => new URL("./parts/vision.wasm", import.meta.url),
  decoders: () => new URL("./parts/decoders.wasm", import.meta.url),
  unigram: () => new URL("./parts/unigram.wasm", import.meta.url),
  calls: () => new URL("./parts/calls.wasm", import.meta.url),
  retrieval: () => new URL("./parts/retrieval.wasm", import.meta.url),
  hybrids: () => new URL("./parts/hybrids.wasm", import.meta.url),
  packed: () => new URL("./parts/packed.wasm", import.meta.url),
  adapters: () => new URL("./parts/adapters.wasm", import.meta.url),
  kernels: () => new URL("./parts/kernels.wasm", import.meta.url),
  drafter: () => new URL("./parts/drafter.wasm", import.meta.url),
};

let fetching: AbortController | undefined;

/** Gives up on the part that is on its way, if any, since its server may never answer. */
export function abortPart(): void {
  fetching?.abort();
}

export async function addPart(name: keyof typeof URLS, main: WebAssembly.Exports): Promise<void> {
  const { signal } = (fetching = new AbortController());
  try {
    const module = await host.compile(URLS[name](), signal);
    const [lent, table] = [{ ...main }, main.t0 as WebAssembly.Table];
    // A function of the main file is named by its slot in the table.
    for (const { name: slot } of WebAssembly.Module.imports(module)) {
      if (+slot < table.length) lent[slot] = table.get(+slot) as WebAssembly.ExportValue;
    }
    await WebAssembly.instantiate(module, { main: lent });
  } catch (thrown) {
    const advice =
      thrown instanceof WebAssembly.LinkError
        ? "it is from another release, so reload the page"
        : "check the network, and that it is served";
    const message = `tokenrail's ${name}.wasm did not load: ${advice} (${messageOf(thrown)})`;
    throw new Error(message, { cause: thrown });
  }
}
