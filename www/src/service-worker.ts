/** Serves the page's own files from their copies. Models are in tokenrail's own cache. */

import { appoint, fetchList, HOME, keptCopy, type Release, releaseThatIs } from "./page-cache.js";

/** How long the host has to say which release it serves. */
const PATIENCE_MS = 3000;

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

/** The host's release, or the kept one if the host is in trouble. None, if it serves something else. */
async function releaseToRun(): Promise<string> {
  try {
    const response = await fetchList(AbortSignal.timeout(PATIENCE_MS));
    if (response.status < 500 && ![408, 429].includes(response.status))
      return response.ok ? ((await response.json()) as Release).name : "";
  } catch (error) {
    if (error instanceof SyntaxError) return "";
  }
  return (await releaseThatIs("kept")) ?? "";
}

/** A visit settles on a release as it starts, and is never given a copy from another. */
async function copyFor({ mode, url }: Request): Promise<Response | undefined> {
  // The first visit started before there was a worker to see it.
  const running = (await releaseThatIs("running")) ?? (await releaseThatIs("kept"));
  const name = mode === "navigate" ? await releaseToRun() : running;
  if (name === undefined) return undefined;
  // With storage full, a visit to the same release needs no write.
  if (mode === "navigate" && name !== (await releaseThatIs("running")))
    await appoint("running", name);
  return keptCopy(name, url);
}

async function find(request: Request): Promise<Response> {
  return (await copyFor(request).catch(() => undefined)) ?? fetch(request);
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
  // tokenrail fetches models with `no-store`, as the page does the files that it stores.
  if (method === "GET" && url.startsWith(HOME) && cache !== "no-store")
    event.respondWith(find(event.request).then(isolated));
});
