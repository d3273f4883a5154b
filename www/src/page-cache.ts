/** The cache of the page's own files, which the page and its service worker both fill. */

const CACHE = "tokenrail-page";

/** A static host gives the same file whatever the query. */
const keyOf = (url: string): string => new URL(url, location.href).href.replace(/[?#].*/, "");

export function keptCopy(url: string): Promise<Response | undefined> {
  return caches.match(keyOf(url), { cacheName: CACHE, ignoreVary: true }).catch(() => undefined);
}

/** Stores a file's response, and uses its body up. */
export async function keepCopy(url: string, response: Response): Promise<void> {
  if (response.status !== 200) throw new Error(`the server answered ${response.status} for ${url}`);
  const tag = response.headers.get("etag");
  if (tag && tag === (await keptCopy(url))?.headers.get("etag")) void response.body?.cancel();
  else await (await caches.open(CACHE)).put(keyOf(url), response);
}
