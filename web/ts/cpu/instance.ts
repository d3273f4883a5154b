/** One worker's instance of the CPU module. */

import type { Exports, Leader } from "./module.js";

export function readText(memory: WebAssembly.Memory, address: number, length: number): string {
  // A decoder refuses shared memory, hence the copy.
  return new TextDecoder().decode(new Uint8Array(memory.buffer, address >>> 0, length).slice());
}

export async function instantiate(
  module: WebAssembly.Module,
  memory: WebAssembly.Memory,
  leader: Leader,
): Promise<Exports> {
  const panicked = (message: number, length: number): never => {
    throw new Error(`a fault in tokenrail: ${readText(memory, message, length)}`);
  };
  const imports = { env: { memory }, host: { ...leader, panicked } };
  return (await WebAssembly.instantiate(module, imports)).exports as unknown as Exports;
}
