/**
 * What a hub's listing of a folder tells: which files there are, and their checksums.
 *
 * A file's own response is no use for those: its SHA-256 is in a header of a redirect, which a page
 * can't see, and the ETag of the storage behind that may be another kind of hash.
 */

import { messageOf, TokenrailError } from "../error.js";
import { chooseGguf } from "./choose.js";
import { displayUrl, Download, downloadError, refusal } from "./download.js";
import { encodePath, type RemoteLocation } from "./locate.js";

const MAX_LISTING_BYTES = 16 << 20;
/** A page has 1,000 files. */
const MAX_PAGES = 32;
const MAX_PATH_LENGTH = 1024;

export interface Entry {
  path: string;
  /** The hash by which Git knows the file, or its pointer if it is large. */
  oid?: unknown;
  lfs?: { oid?: unknown };
}

async function list(first: URL, token: string | undefined): Promise<Entry[]> {
  let entries: Entry[] = [];
  // The token must not follow a link to another server.
  for (let url = first, page = 0; page < MAX_PAGES && url.origin === first.origin; page++) {
    const download = await Download.start(url, token);
    if (download.status >= 300) throw refusal(download, true);
    const listed = JSON.parse(await (await download.rest(MAX_LISTING_BYTES)).text()) as Entry[];
    entries = entries.concat(
      listed.filter(({ path }) => typeof path === "string" && path.length <= MAX_PATH_LENGTH),
    );
    if (download.nextPage === undefined) return entries;
    url = new URL(download.nextPage, url);
  }
  throw downloadError("the list of files is too long, or goes on at another server");
}

/** The files of a folder, each with its name there as its path. A mirror need not offer a listing. */
export async function listFolder(listing: string, token?: string): Promise<Entry[]> {
  try {
    const entries = await list(new URL(listing), token);
    return entries.map((entry) => ({ ...entry, path: entry.path.split("/").at(-1) ?? "" }));
  } catch (thrown) {
    const place = displayUrl(new URL(listing));
    console.warn(
      `tokenrail: no checksums are verified, since ${place} gave none (${messageOf(thrown)})`,
    );
    return [];
  }
}

/**
 * Turns `owner/repo:QUANT` into the file that it means, and `owner/repo` into the default one if
 * there are GGUFs and no safetensors.
 */
export async function resolveQuant(location: RemoteLocation): Promise<RemoteLocation> {
  const { gguf, quant, listing, token, hubId } = location;
  if (gguf !== undefined || hubId === undefined || listing === undefined) return location;
  const entries = await list(new URL(`${listing}?recursive=true`), token).catch(
    (thrown: unknown) => {
      // A mirror need not offer a list, and the request for `config.json` explains other faults.
      if (quant === undefined) return [];
      const code = thrown instanceof TokenrailError ? thrown.code : "download_failed";
      throw new TokenrailError(code, `${hubId}: ${messageOf(thrown)}`, hubId);
    },
  );
  const paths = entries.map(({ path }) => path);
  if (quant === undefined && paths.some((path) => path.endsWith(".safetensors"))) return location;
  const path = chooseGguf(paths, quant ?? "latest");
  if (typeof path !== "string") {
    if (quant === undefined) return location;
    const problem = `there is no ${quant} file; the repository has ${path.join(", ") || "no GGUF"}`;
    throw new TokenrailError("model_not_found", `${hubId}: ${problem}`, hubId);
  }
  const slash = path.lastIndexOf("/");
  return {
    ...location,
    url: location.url + encodePath(path),
    gguf: encodePath(path.slice(slash + 1)),
    listing: slash < 0 ? listing : `${listing}/${encodePath(path.slice(0, slash))}`,
    quant: undefined,
  };
}

/**
 * Whether a small file has the hash that a hub tags it with: its name in Git, or on some mirrors the
 * SHA-1 of its bytes alone. A tag that is no such hash fits any file.
 */
export async function fitsTag(file: Blob, tag: string): Promise<boolean> {
  const expected = /^"?([0-9a-f]{40})"?$/.exec(tag)?.[1];
  // A page without HTTPS can't hash, and has no cache to spoil either.
  if (!expected || !("subtle" in crypto)) return true;
  for (const start of [`blob ${file.size}\0`, ""]) {
    if ((await digest("SHA-1", new Blob([start, file]))) === expected) return true;
  }
  return false;
}

/** In hexadecimal. */
export async function digest(algorithm: string, data: Blob): Promise<string> {
  const hash = new Uint8Array(await crypto.subtle.digest(algorithm, await data.arrayBuffer()));
  return Array.from(hash, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
