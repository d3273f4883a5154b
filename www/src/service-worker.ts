/** Serves the page's own files when the host doesn't. Models are in tokenrail's own cache. */

import { keepCopy, keptCopy } from "./page-cache.js";

/** How long the host has to send the page, and to start on any other file that there is a copy of. */
const PATIENCE_MS = { page: 3000, file: 10_000 };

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

/** Once the host has failed, the rest of a visit comes from the copies: at once, and of one release. */
let isHostDown = false;

async function fromHost(event: WorkerEvent, signal: AbortSignal | null = null): Promise<Response> {
  const response = await fetch(event.request, signal ? { signal } : undefined);
  if (response.status === 200)
    event.waitUntil(keepCopy(event.request.url, response.clone()).catch(() => undefined));
  return response;
}

/** The host's answer, unless it is late or says that the host is in trouble. */
async function ifHealthy(event: WorkerEvent, isPage: boolean): Promise<Response | undefined> {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), PATIENCE_MS[isPage ? "page" : "file"]);
  try {
    const response = await fromHost(event, controller.signal);
    if (response.status >= 500 || [408, 429].includes(response.status)) return undefined;
    if (isPage) await response.clone().blob();
    return response;
  } catch {
    return undefined;
  } finally {
    clearTimeout(timer);
  }
}

async function find(event: WorkerEvent): Promise<Response> {
  const isPage = event.request.mode === "navigate";
  if (isPage) isHostDown = false;
  const copy = await keptCopy(event.request.url);
  if (!copy) return fromHost(event);
  const fresh = isHostDown ? undefined : await ifHealthy(event, isPage);
  isHostDown ||= !fresh;
  return fresh ?? copy;
}

/** Adds the headers that threads need. */
function isolated(response: Response): Response {
  if (!response.status || response.headers.has("cross-origin-embedder-policy")) return response;
  const headers = new Headers(response.headers);
  headers.set("cross-origin-opener-policy", "same-origin");
  headers.set("cross-origin-embedder-policy", "require-corp");
  return new Response(response.body, { status: response.status, headers });
}

scope.addEventListener("install", (event) => event.waitUntil(scope.skipWaiting()));
scope.addEventListener("activate", (event) => event.waitUntil(scope.clients.claim()));
scope.addEventListener("fetch", (event) => {
  const { url, method, cache } = event.request;
  // tokenrail fetches models with `no-store`.
  if (method === "GET" && url.startsWith(home) && cache !== "no-store")
    event.respondWith(find(event).then(isolated));
});
