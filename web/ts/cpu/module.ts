/** Chooses, compiles and instantiates one of the builds of `web/cpu`. */

import { host } from "../host.js";

/** Addresses are signed on their way out of wasm, so each needs `>>> 0`. */
export interface Exports {
  __stack_pointer: WebAssembly.Global;
  report_panics(): void;
  inbox(length: number): number;
  call(payloadLength: number, messageLength: number, threads: number): void;
  work(job: number, ticket: number, thread: number): void;
}

/** What the module asks of the worker that leads. */
export interface Leader {
  share(job: number, tickets: number, pages: number): void;
  replied(values: number, length: number): void;
  failed(outOfMemory: number, message: number, length: number): void;
}

export type InstructionSet = "relaxed-simd" | "simd128";

/** A module whose one function swizzles two vectors, the relaxed way. */
const RELAXED_PROBE = Uint8Array.of(
  ...[0, 0x61, 0x73, 0x6d, 1, 0, 0, 0, 1, 5, 1, 0x60, 0, 1, 0x7b, 3, 2, 1, 0, 10, 15, 1, 13, 0],
  ...[0x41, 0, 0xfd, 0x0f, 0x41, 0, 0xfd, 0x0f, 0xfd, 0x80, 2, 0x0b],
);

export function bestInstructionSet(): InstructionSet {
  return WebAssembly.validate(RELAXED_PROBE) ? "relaxed-simd" : "simd128";
}

export function compile(set: InstructionSet, shared: boolean): Promise<WebAssembly.Module> {
  // Each is spelt out for bundlers.
  const [own, common] =
    set === "simd128"
      ? [
          new URL("./simd128.wasm", import.meta.url),
          new URL("./simd128-shared.wasm", import.meta.url),
        ]
      : [
          new URL("./relaxed-simd.wasm", import.meta.url),
          new URL("./relaxed-simd-shared.wasm", import.meta.url),
        ];
  return host.compile(shared ? common : own);
}
