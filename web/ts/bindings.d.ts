/**
 * The exports of the Rust crate beside this folder. wasm-bindgen writes `bindings.js` when the
 * package is built; declaring it here lets the TypeScript be checked without a Rust build.
 * Every function throws or rejects with a `Failure`.
 */

import type { Files } from "./files/files.js";
import type { GpuProfile } from "./profile.js";
import type { Settings } from "./protocol.js";
import type { Verdict } from "./selftest.js";
import type { DeviceInfo } from "./types.js";

/** Starts the wasm module, which by default it fetches. */
export default function init(options?: {
  module_or_path: Promise<WebAssembly.Module>;
}): Promise<{ memory: WebAssembly.Memory }>;

/** Has a panic's message reported, just before the module traps. */
export function onPanic(report: (message: string) => void): void;

/** A loaded model. Only one call may be in progress at a time. */
export class Session {
  private constructor();
  static load(
    files: Files,
    settings: Settings,
    progress: (loaded: number, total: number) => void,
  ): Promise<Session>;
  info(): DeviceInfo;
  context(): number;
  /** Starts a request, given as JSON text, in place of any other. Gives its warnings. */
  start(request: string): string[];
  cachedTokens(): number;
  /** Takes one step, of at most `stride` tokens of the prompt. Gives a JSON array of events. */
  advance(stride?: number): Promise<string>;
  /** Ends the request. Gives a JSON array of events, the last being the result. */
  abort(): string;
  /** Traces a request, given as JSON text, in place of any other. Gives a JSON `Trace`. */
  trace(request: string): Promise<string>;
  /** Starts on some texts, in place of any others. */
  startEmbedding(texts: string[], truncate: boolean): void;
  /** Takes one step, and gives the embeddings of its texts. Once all are done, there are none. */
  advanceEmbedding(): Promise<Float32Array[]>;
  /** Whether the request has yet to give its result. */
  isRunning(): boolean;
}

/** `tokenrail inspect`: describes a model, as JSON text. */
export function inspect(
  files: Files,
  settings: Settings,
  headersOnly: boolean,
  progress: (loaded: number, total: number) => void,
): Promise<string>;

/** `tokenrail match`: tests constraints against texts, with a model's tokens or with bytes. */
export class Checker {
  private constructor();
  static open(files?: Files): Promise<Checker>;
  checkLine(line: string): string;
}

/** `tokenrail selftest`: holds a back end to the reference. */
export function selftest(
  settings: Settings,
  only: string,
  variants: boolean,
  report: (verdict: Verdict) => void,
): Promise<DeviceInfo>;

/** Times a made-up model on the GPU. */
export function profile(
  shape: string,
  promptTokens: number,
): Promise<{ profile: Omit<GpuProfile, "text">; text: string }>;

export class RawVocabulary {
  private constructor();
  static fromTokens(bytes: Uint8Array, lengths: Uint32Array, ends: Uint32Array): RawVocabulary;
  static fromTokenizer(json: string, ends: Uint32Array): RawVocabulary;
  size(): number;
  /** Compiles the constraint of a request, given as JSON text. */
  compile(request: string): RawMatcher;
  free(): void;
}

export class RawMatcher {
  private constructor();
  warnings(): string[];
  mask(): Uint32Array;
  advance(token: number): boolean;
  isComplete(): boolean;
  closingBytes(): Uint8Array;
  reset(): void;
  free(): void;
}
