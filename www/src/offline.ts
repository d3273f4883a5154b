/** Starts the service worker, without which the page is merely slower and needs a network. */

const PATIENCE_MS = 3000;

export async function goOffline(): Promise<void> {
  try {
    const workers = navigator.serviceWorker;
    if (workers.controller) return;
    const controlled = new Promise<boolean>((resolve) => {
      workers.addEventListener("controllerchange", () => resolve(true));
      setTimeout(resolve, PATIENCE_MS, false);
    });
    await workers.register("service-worker.js", { type: "module" });
    if (!(await controlled) || crossOriginIsolated || sessionStorage.getItem("reloaded")) return;
    // A static host can't send the headers that threads need, but the worker now does.
    sessionStorage.setItem("reloaded", "once");
    location.reload();
    await new Promise((resolve) => setTimeout(resolve, PATIENCE_MS));
  } catch (error) {
    console.warn("The page will not work offline:", error);
  }
}

/**
 * Has the service worker keep the parts of tokenrail that are fetched on demand, such as Lark. Once
 * a model has loaded they cost little, and the page may next be used with no network.
 */
export async function keepParts(): Promise<void> {
  try {
    if (!navigator.serviceWorker.controller) return;
    const files = (await (await fetch("files.json")).json()) as string[];
    // A page has no use for the decoders.
    for (const file of files)
      if (/\/parts\/(?!decoders)/.test(file)) await (await fetch(file)).blob();
  } catch (error) {
    console.warn("Some of the page may not work offline:", error);
  }
}
