/**
 * What a hub's listing of a folder tells: which files there are, and their checksums.
 *
 * A file's own response is no use for those: its SHA-256 is in a header of a redirect, which a page
 * can't see, and the ETag of the storage behind that may be another kind of hash.
 */

import { type Listed, maxListingBytes, pickGguf, readListing } from "../bindings.js";
import { digest } from "../digest.js";
import { isFailure, messageOf, TokenrailError } from "../error.js";
import { displayUrl, Download, downloadError, refusal } from "./download.js";
import { encodePath, type RemoteLocation } from "./locate.js";

async function list(first: URL, token: string | undefined): Promise<Listed[]> {
  let listed: Listed[] = [];
  for (let url = first, page = 1; url.origin === first.origin; page++) {
    const download = await Download.start(url, token);
    if (download.status >= 300) throw refusal(download, true);
    const body = await (await download.rest(maxListingBytes())).text();
    const { files, next } = readListing(body, download.link, page);
    listed = listed.concat(files);
    if (next === undefined) return listed;
    url = new URL(next, url);
  }
  throw downloadError("the list of files goes on at another server");
}

/** The files of a folder, each with its name there as its path. A mirror need not offer a listing. */
export async function listFolder(listing: string, token?: string): Promise<Listed[]> {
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
  const { quant, pick, listing, token, hubId = displayUrl(new URL(location.url)) } = location;
  if (!(pick ?? location.isRepository) || listing === undefined) return location;
  let path: string | undefined;
  try {
    const files = await list(new URL(`${listing}?recursive=true`), token);
    const paths = files.map((file) => file.path);
    path = pick ? pick(paths) : pickGguf(paths, quant);
  } catch (thrown) {
    // A mirror need not offer a list, and the request for `config.json` explains other faults.
    if (quant === undefined && !pick) return location;
    const code = isFailure(thrown) ? thrown.code : "download_failed";
    throw new TokenrailError(code, `${hubId}: ${messageOf(thrown)}`, hubId);
  }
  if (path === undefined) return location;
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
