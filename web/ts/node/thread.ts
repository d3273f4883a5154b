/** Runs a Web Worker's script in a thread of Node. */

import "./setup.js";

import { parentPort, workerData } from "node:worker_threads";

Object.assign(globalThis, {
  postMessage: (message: unknown) => parentPort?.postMessage(message),
  // An error that nothing catches ends the thread, which its parent hears of.
  addEventListener(type: string, listener: (event: { data: unknown }) => void) {
    if (type === "message") parentPort?.on("message", (data: unknown) => listener({ data }));
  },
});
await import(workerData as string);
