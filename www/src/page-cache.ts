/**
 * The copies of the page's own files. Scripts work only with the wasm modules of their own release, so
 * each release has a cache to itself, which is used only once it is whole.
 */

/** What `www/build/release.ts` writes. */
export interface Release {
  name: string;
  files: string[];
}

/** The newest release that is whole, and the one that the latest visit runs. */
type Role = "kept" | "running";

export const HOME = new URL("./", location.href).href;
const ROLES = `tokenrail-roles ${HOME}`;
const PREFIX = `tokenrail-release ${HOME} `;
const LIST = `${HOME}release.json`;

/** `no-store` goes round the service worker. */
export function fetchList(signal: AbortSignal | null = null): Promise<Response> {
  return fetch(LIST, { cache: "no-store", signal });
}

export async function releaseThatIs(role: Role): Promise<string | undefined> {
  return (await caches.match(HOME + role, { cacheName: ROLES }))?.text();
}

export async function appoint(role: Role, name: string): Promise<void> {
  await (await caches.open(ROLES)).put(HOME + role, new Response(name));
}

export async function keptCopy(name: string, url: string): Promise<Response | undefined> {
  const options = { cacheName: PREFIX + name, ignoreSearch: true, ignoreVary: true };
  // The list is stored last.
  return (await caches.match(LIST, options)) && caches.match(url, options);
}

async function fill({ name, files }: Release): Promise<void> {
  const cache = await caches.open(PREFIX + name);
  const options = { cache: "no-store", priority: "low" } as const;
  await Promise.all(["./", ...files].map((file) => cache.add(new Request(HOME + file, options))));
  const list = await fetchList();
  if (((await list.clone().json()) as Release).name !== name)
    throw new Error("the site changed as it was being stored");
  await cache.put(LIST, list);
}

/** Stores a release, and only then lets go of the one before. One tab does it at a time. */
export async function keepRelease(release: Release): Promise<void> {
  await navigator.locks.request(ROLES, async () => {
    if (!(await keptCopy(release.name, LIST))) await fill(release);
    await appoint("kept", release.name);
    const inUse = [release.name, await releaseThatIs("running")].map((name) => `${PREFIX}${name}`);
    for (const cache of await caches.keys())
      if (cache.startsWith(PREFIX) && !inUse.includes(cache)) await caches.delete(cache);
  });
}
