/** The CPU module's memory. */

const PAGE_BYTES = 1 << 16;
/** `web/cpu/build.rs` has the same two sizes. */
const LIMITS = { initial: 32, maximum: 65536 };
const STACK_PAGES = 16;

export function ownMemory(): WebAssembly.Memory {
  return new WebAssembly.Memory(LIMITS);
}

/** Shared memory reserves its largest size at once, which some phones refuse. */
export function sharedMemory(): WebAssembly.Memory | undefined {
  try {
    return new WebAssembly.Memory({ ...LIMITS, shared: true });
  } catch {
    return undefined;
  }
}

/** Adds room that the module's allocator will never hand out, and gives its upper end. */
export function addStack(memory: WebAssembly.Memory): number {
  return (memory.grow(STACK_PAGES) + STACK_PAGES) * PAGE_BYTES;
}
