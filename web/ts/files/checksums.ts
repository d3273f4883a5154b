/**
 * The checksums that a hub states for its large files.
 *
 * A file's own response is no use: its SHA-256 is in a header of a redirect, which a page can't see,
 * and the ETag of the storage behind that may be another kind of hash. So the folder is listed.
 */

import { messageOf } from "../error.js";
import { displayUrl } from "./download.js";

const SHA_256 = /^[0-9a-f]{64}$/i;
const TIMEOUT_MS = 30_000;

interface Entry {
  path?: unknown;
  lfs?: { oid?: unknown };
}

/** Each file's SHA-256 by its name in the folder. A mirror need not offer a listing. */
export async function fetchChecksums(listing: string): Promise<Map<string, string>> {
  const checksums = new Map<string, string>();
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const response = await fetch(listing, { cache: "no-cache", signal });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    for (const { path, lfs } of (await response.json()) as Entry[]) {
      if (typeof path === "string" && typeof lfs?.oid === "string" && SHA_256.test(lfs.oid)) {
        checksums.set(path.slice(path.lastIndexOf("/") + 1), lfs.oid);
      }
    }
  } catch (thrown) {
    const place = displayUrl(new URL(listing));
    console.warn(
      `tokenrail: no checksums are verified, since ${place} gave none (${messageOf(thrown)})`,
    );
  }
  return checksums;
}
