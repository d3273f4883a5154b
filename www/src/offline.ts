/**
 * Gets the page ready for visits with no network. The page stores its files itself: on a slow first
 * visit it fetches them before the service worker is there to see them go by.
 */

import { keepCopy } from "./page-cache.js";

const PATIENCE_MS = 3000;
/** The wasm modules of the package's other entry points, and of its decoders for Node. */
const UNUSED = /-bindings_bg\.wasm$|\/decoders\.wasm$/;

let isReady = false;
let keeping: Promise<void> | undefined;
const listeners: (() => void)[] = [];

function register(): Promise<unknown> {
  return navigator.serviceWorker.register("service-worker.js", { type: "module" });
}

async function keepFiles(wanted: (file: string) => boolean): Promise<void> {
  const files = (await (await fetch("files.json")).json()) as string[];
  const keep = async (file: string): Promise<void> => keepCopy(file, await fetch(file));
  await Promise.all(["./", "files.json", ...files].filter(wanted).map(keep));
}

function warn(error: unknown): void {
  console.warn("The page may not work offline:", error);
}

/** Starts the service worker, without which the page is merely slower and needs a network. */
export async function goOffline(): Promise<void> {
  try {
    const workers = navigator.serviceWorker;
    if (!workers.controller) {
      const isControlled = await new Promise<boolean>((resolve, reject) => {
        workers.addEventListener("controllerchange", () => resolve(true));
        setTimeout(resolve, PATIENCE_MS, false);
        register().catch(reject);
      });
      if (isControlled && !crossOriginIsolated && !sessionStorage.getItem("reloaded")) {
        // A static host can't send the headers that threads need, but the worker now does.
        sessionStorage.setItem("reloaded", "once");
        location.reload();
        await new Promise((resolve) => setTimeout(resolve, PATIENCE_MS));
      }
    }
    keepFiles((file) => !file.endsWith(".wasm")).catch(warn);
  } catch (error) {
    warn(error);
  }
}

/**
 * Keeps every wasm module that a later visit may need, since that may have threads, another back end
 * or its first grammar. Beside a model they cost little. After a failure, a later call tries again.
 */
export function keepRuntime(): Promise<void> {
  async function keep(): Promise<void> {
    if (!navigator.serviceWorker.controller) await register();
    await Promise.all([keepFiles((file) => !UNUSED.test(file)), navigator.serviceWorker.ready]);
    isReady = true;
    for (const listener of listeners) listener();
  }
  return (keeping ??= keep().catch((error: unknown) => {
    warn(error);
    keeping = undefined;
    addEventListener("online", () => void keepRuntime(), { once: true });
  }));
}

/** Whether the page and the runtime would start with no network. */
export function worksOffline(): boolean {
  return isReady;
}

export function onWorksOffline(listener: () => void): void {
  listeners.push(listener);
}
