/** Keeps the page's own files for visits with no network. Models are in tokenrail's own cache. */

const CACHE = "tokenrail-page";

/** The page's types lack a service worker's. */
interface Scope {
  addEventListener(type: string, listener: (event: WorkerEvent) => void): void;
  skipWaiting(): Promise<void>;
  clients: { claim(): Promise<void> };
}

interface WorkerEvent {
  request: Request;
  waitUntil(work: Promise<unknown>): void;
  respondWith(response: Promise<Response>): void;
}

const scope = self as unknown as Scope;
const home = new URL("./", location.href).href;

/** A visit needs only some of the wasm modules, so those are kept as they are used. */
async function install(): Promise<void> {
  const files = (await (await fetch("files.json")).json()) as string[];
  await (
    await caches.open(CACHE)
  ).addAll(["./", ...files.filter((file) => !file.endsWith(".wasm"))]);
  await scope.skipWaiting();
}

async function answer(event: WorkerEvent): Promise<Response> {
  const { request } = event;
  const cache = await caches.open(CACHE).catch(() => undefined);
  let response: Response | undefined;
  try {
    response = await fetch(request);
    if (response.status === 200 && cache) event.waitUntil(cache.put(request, response.clone()));
  } catch {
    response = await cache?.match(request, { ignoreSearch: true });
  }
  if (!response?.status) return response ?? Response.error();
  if (response.headers.has("cross-origin-embedder-policy")) return response;
  const headers = new Headers(response.headers);
  headers.set("cross-origin-opener-policy", "same-origin");
  headers.set("cross-origin-embedder-policy", "require-corp");
  return new Response(response.body, { status: response.status, headers });
}

scope.addEventListener("install", (event) => event.waitUntil(install()));
scope.addEventListener("activate", (event) => event.waitUntil(scope.clients.claim()));
scope.addEventListener("fetch", (event) => {
  const { url, method, cache } = event.request;
  // tokenrail fetches models with `no-store`.
  if (method === "GET" && url.startsWith(home) && cache !== "no-store")
    event.respondWith(answer(event));
});
