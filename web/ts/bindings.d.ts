/**
 * The exports of the Rust crate beside this folder. wasm-bindgen writes `bindings.js` when the
 * package is built; declaring it here lets the TypeScript be checked without a Rust build.
 * Every function throws or rejects with a `Failure`.
 */

import type { Shelf } from "./cache/prefixes.js";
import type { Files } from "./files/files.js";
import type { GpuProfile } from "./profile.js";
import type { SentImage, Settings } from "./protocol.js";
import type { Verdict } from "./selftest.js";
import type { DeviceInfo } from "./types.js";

/** Starts the wasm module, which by default it fetches. */
export default function init(options?: {
  module_or_path: Promise<WebAssembly.Module>;
}): Promise<{ memory: WebAssembly.Memory }>;

/** Has a panic's message reported, just before the module traps. */
export function onPanic(report: (message: string) => void): void;

/** The adapters, and any assistant, that a model is about to be loaded with. */
export class AdapterList {
  /** Reads the adapter for this place in the list, instead of any that is there or after it. */
  read(index: number, name: string, files: Files, checks: boolean): Promise<void>;
  /** Reads a draft model's headers, and keeps them if it is an assistant. */
  meet(files: Files, settings: Settings): Promise<void>;
  free(): void;
}

/** Texts on their way to results. */
export class Texts {
  private constructor();
  /** How many have no result yet. */
  left(): number;
  /** The tokens of them all. */
  tokens(): number;
  free(): void;
}

/** A loaded model. Only one call may be in progress at a time. */
export class Session {
  private constructor();
  static load(
    files: Files,
    settings: Settings,
    adapters: AdapterList,
    progress: (loaded: number, total: number) => void,
  ): Promise<Session>;
  info(): DeviceInfo;
  context(): number;
  /** Has long prefixes stored, under all that decides what the cache holds. */
  setShelf(shelf: Shelf, identity: string): void;
  /** Writes a little of a prefix, and says whether there is more. */
  storeMore(): Promise<boolean>;
  /** Loads the image encoder from these files. After a failure it can be tried again. */
  loadEncoder(files: Files, progress: (loaded: number, total: number) => void): Promise<void>;
  loadDrafter(files: Files, progress: (loaded: number, total: number) => void): Promise<void>;
  /** Checks the images that requests name from now on. It fetches the part for images. */
  setImages(images: SentImage[]): Promise<void>;
  dropImages(): void;
  /** Starts a request, given as JSON text, in place of any other. Gives its warnings. */
  start(request: string): Promise<string[]>;
  /** The tokens of a request's prompt. The request is JSON text. */
  countTokens(request: string): Promise<number>;
  /** How many tokens of the prompt had been read after the last step, and how many it has. */
  promptRead(): number;
  promptTokens(): number;
  cachedTokens(): number;
  /**
   * Takes one step, of about the work of `stride` tokens of the prompt. Gives a JSON array of events.
   * A longer step asks `isAborted` as it goes, and may end the request.
   */
  advance(stride: number, isAborted: () => boolean): Promise<string>;
  /** Ends the request. Gives a JSON array of events, the last being the result. */
  abort(): string;
  /** Traces a request, given as JSON text, in place of any other. Gives a JSON `Trace`. */
  trace(request: string): Promise<string>;
  /** Checks and tokenises some texts. */
  startBatch(request: string): Texts;
  /** Takes one step, and gives the results that are ready. */
  advanceBatch(texts: Texts): Promise<unknown[]>;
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

/** Where a model's files are. */
export interface Located {
  /** That of the file `gguf`, or else of a folder, ending in `/`. */
  url: string;
  /** Spelt as in the URL. */
  gguf: string | undefined;
  /** Names that the engine asks for, each with the file that stands in for it, if any does. */
  standIns: [string, string | undefined][];
  /** The URL at which a hub lists the folder, if it is on one. */
  listing: string | undefined;
  /** Whether it is a whole repository, in which `quant` or the default may pick a GGUF. */
  isRepository: boolean;
  quant: string | undefined;
}

/** A file, as its hub lists it. */
export interface Listed {
  path: string;
  sha1: string | undefined;
  sha256: string | undefined;
}

// The rules of `crates/hub`, as `web/src/hub.rs` describes them. URLs have no query.
export function locateId(text: string, hub: string, revision?: string): Located | undefined;
export function locateUrl(url: string, hub: string, mayBePage: boolean): Located;
export function locateFile(name: string): Pick<Located, "gguf" | "standIns">;
export function firstPart(name: string): string;
export function pickGguf(paths: string[], tag?: string): string | undefined;
/** It needs the part for images. */
export function pickMmproj(paths: string[], model: string): string;
export function maxListingBytes(): number;
export function readListing(
  body: string,
  link: string,
  number: number,
): { files: Listed[]; next: string | undefined };
export function pin(
  url: string,
  hub: string,
  commit: string,
): [url: string, listing: string] | undefined;
export function pauseBeforeRetry(
  status: number,
  retryAfter: string | undefined,
  retries: number,
): number | undefined;
