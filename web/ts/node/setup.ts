/** Makes Node the host, for the thread that imports this. */

import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { dirname, join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { fileURLToPath, pathToFileURL } from "node:url";
import { Worker as Thread } from "node:worker_threads";

import { type Host, host } from "../host.js";
import { localPath, openPath, openStore } from "./disk.js";

/**
 * One of the package's files. A bundler for servers, such as Next's, makes of `new URL(…)` what only a
 * browser could follow. But it leaves `import.meta.url` as this file's own place, and it takes along the
 * files that it sees `fs` asked about, which here are all the package's.
 */
function url(path: string): URL {
  const file = join(dirname(fileURLToPath(import.meta.url)), "..", path);
  if (!existsSync(file))
    throw new Error(`there is no ${file}: have the bundler leave tokenrail in node_modules`);
  return pathToFileURL(file);
}

/** As much of a Web Worker as the package uses. */
class NodeWorker {
  onmessage: ((event: { data: unknown }) => void) | undefined;
  onerror: ((event: { message: string; preventDefault(): void }) => void) | undefined;
  readonly #thread: Thread;

  constructor(path: string) {
    // The program's own flags, such as `--input-type`, may not suit a worker.
    const options = { workerData: url(path).href, execArgv: [] };
    // A bundler that saw `new` would bundle the script, which could then import no other.
    this.#thread = Reflect.construct(Thread, [url("node/thread.js"), options]) as Thread;
    const fail = (message: string): void =>
      this.onerror?.({ message, preventDefault: () => undefined });
    this.#thread.on("message", (data: unknown) => this.onmessage?.({ data }));
    this.#thread.on("error", ({ message }) => fail(message));
    this.#thread.on("exit", (code) => fail(`it exited with code ${code}`));
  }

  postMessage(message: unknown, transfer?: ArrayBuffer[]): void {
    this.#thread.postMessage(message, transfer);
  }

  terminate(): void {
    void this.#thread.terminate();
  }

  keepAlive(wanted: boolean): void {
    if (wanted) this.#thread.ref();
    else this.#thread.unref();
  }
}

const { HF_ENDPOINT, HF_TOKEN } = process.env;

Object.assign(host, {
  isBrowser: false,
  workerClass: () => undefined,
  installed: { url, start: (path) => new NodeWorker(path) as unknown as Worker },
  compile: async (url) => WebAssembly.compile(await readFile(url)),
  cores: availableParallelism,
  sharesMemory: () => true,
  // Not a message channel: Node takes 1,000 messages from one port before it looks at another.
  nextTurn: () => setImmediate(),
  store: openStore,
  localPath,
  openPath,
  hub: HF_ENDPOINT?.length ? HF_ENDPOINT : host.hub,
  token: HF_TOKEN?.length ? HF_TOKEN : undefined,
} satisfies Host);
