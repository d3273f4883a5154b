/** Makes Node the host, for the thread that imports this. */

import { readFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { setImmediate } from "node:timers/promises";
import { Worker as Thread } from "node:worker_threads";

import { type Host, host } from "../host.js";
import { localPath, openPath, openStore } from "./disk.js";

/** As much of a Web Worker as the package uses. */
class NodeWorker {
  onmessage: ((event: { data: unknown }) => void) | undefined;
  onerror: ((event: { message: string; preventDefault(): void }) => void) | undefined;
  readonly #thread: Thread;

  constructor(script: URL) {
    // The program's own flags, such as `--input-type`, may not suit a worker.
    const options = { workerData: script.href, execArgv: [] };
    this.#thread = new Thread(new URL("./thread.js", import.meta.url), options);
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
  workerClass: () => NodeWorker as unknown as typeof Worker,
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
