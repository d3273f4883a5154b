/**
 * Gets the page ready for visits with no network. The page stores its files itself: on a slow first
 * visit it fetches them before the service worker is there to see them go by.
 */

import { fetchList, keepRelease, type Release, releaseThatIs } from "./page-cache.js";

const PATIENCE_MS = 3000;

let isReady = false;
let keeping: Promise<void> | undefined;
const listeners: (() => void)[] = [];

function register(): Promise<unknown> {
  return navigator.serviceWorker.register("service-worker.js", { type: "module" });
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
    void keepPage();
  } catch (error) {
    warn(error);
  }
}

/**
 * Keeps the page with every wasm module that a later visit may need, since that may have threads,
 * another back end or its first grammar. After a failure, a later call tries again.
 */
export function keepPage(): Promise<void> {
  async function keep(): Promise<void> {
    try {
      await keepRelease((await (await fetchList()).json()) as Release);
      if (!navigator.serviceWorker.controller) await register();
    } finally {
      if (await releaseThatIs("kept")) void navigator.serviceWorker.ready.then(becomeReady);
    }
  }
  return (keeping ??= keep().catch((error: unknown) => {
    warn(error);
    keeping = undefined;
    addEventListener("online", () => void keepPage(), { once: true });
  }));
}

function becomeReady(): void {
  isReady = true;
  for (const listener of listeners) listener();
}

/** Whether the page and the runtime would start with no network. */
export function worksOffline(): boolean {
  return isReady;
}

export function onWorksOffline(listener: () => void): void {
  listeners.push(listener);
}
