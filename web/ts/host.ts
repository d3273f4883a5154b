/** What differs between a browser and Node. `node/` replaces these before anything uses them. */

import { openOpfs } from "./cache/opfs.js";
import type { Store } from "./cache/store.js";
import type { LocalLocation } from "./files/locate.js";

export interface Host {
  /** If so, it decodes images itself, and its own rules say which URLs may be fetched. */
  isBrowser: boolean;
  /** The class that starts a worker, if there is one. */
  workerClass(): typeof Worker | undefined;
  /** Only in Node: the package's files where they were installed, by their paths in `dist`. */
  installed?: { url(path: string): URL; start(path: string): Worker };
  /** Compiles one of the package's own modules. */
  compile(url: URL, signal?: AbortSignal): Promise<WebAssembly.Module>;
  /** How many threads can run at once over shared memory. */
  cores(): number;
  /** Whether workers can share memory at all. */
  sharesMemory(): boolean;
  /** Lets a busy worker's messages in. */
  nextTurn(): Promise<unknown>;
  /** Where models are cached, or another folder beside that. It rejects if there is nowhere. */
  store(folder?: string): Promise<Store>;
  /** The place on the disk that a model's name stands for, if any. */
  localPath(source: string): string | undefined;
  openPath(path: string, withOthers: boolean): Promise<LocalLocation>;
  /** The defaults of the options of these names. */
  hub: string;
  token: string | undefined;
}

/** A worker's script must be of the page's origin, but it may import one that isn't. */
function workerClass(): typeof Worker | undefined {
  if (typeof Worker === "undefined") return undefined;
  return class extends Worker {
    constructor(script: string | URL, options?: WorkerOptions) {
      const url = new URL(script, location.href);
      if (url.origin === location.origin) {
        super(url, options);
        return;
      }
      const href = JSON.stringify(url.href);
      const text = options?.type === "module" ? `import ${href};` : `importScripts(${href});`;
      // It is not revoked, since some browsers fetch a worker's script only later.
      super(URL.createObjectURL(new Blob([text], { type: "text/javascript" })), options);
    }
  };
}

async function compile(url: URL, signal?: AbortSignal): Promise<WebAssembly.Module> {
  const response = await fetch(url, { signal: signal ?? null });
  if (!response.ok) throw new Error(`the server answered ${response.status} for ${url.href}`);
  // Streaming lets the browser cache the compiled code, but it insists on the type.
  return response.headers.get("content-type") === "application/wasm"
    ? WebAssembly.compileStreaming(response)
    : WebAssembly.compile(await response.arrayBuffer());
}

let turns: MessageChannel | undefined;

/** A timer would do too, but costs 4 ms a token. */
function nextTurn(): Promise<unknown> {
  const { port1, port2 } = (turns ??= new MessageChannel());
  return new Promise((resolve) => {
    port1.onmessage = resolve;
    port2.postMessage(null);
  });
}

export const host: Host = {
  isBrowser: true,
  workerClass,
  compile,
  cores: () => navigator.hardwareConcurrency || 1,
  sharesMemory: () => globalThis.crossOriginIsolated,
  nextTurn,
  store: openOpfs,
  localPath: () => undefined,
  openPath: () => Promise.reject(new Error("a browser has no paths")),
  hub: "https://huggingface.co",
  token: undefined,
};

/**
 * Runs `create` with `Worker` meaning the host's class. Bundlers find a worker's script only where
 * they see `new Worker(new URL(…, import.meta.url))`, word for word.
 */
export function startWorker(path: string, create: () => Worker): Worker {
  if (host.installed) return host.installed.start(path);
  const original = Object.getOwnPropertyDescriptor(globalThis, "Worker");
  const value = host.workerClass();
  if (!value) throw new Error("there are no workers here");
  if (original?.configurable === false) return create();
  Object.defineProperty(globalThis, "Worker", { value, configurable: true });
  try {
    return create();
  } finally {
    if (original) Object.defineProperty(globalThis, "Worker", original);
    else Reflect.deleteProperty(globalThis, "Worker");
  }
}
