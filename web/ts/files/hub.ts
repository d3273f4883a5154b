/**
 * What a hub's listing of a folder tells: which files there are, and their checksums.
 *
 * A file's own response is no use for those: its SHA-256 is in a header of a redirect, which a page
 * can't see, and the ETag of the storage behind that may be another kind of hash.
 */

import { messageOf, TokenrailError } from "../error.js";
import { displayUrl, Download, refusal } from "./download.js";
import { encodePath, type RemoteLocation } from "./locate.js";

const SHA_256 = /^[0-9a-f]{64}$/i;
const MAX_LISTING_BYTES = 16 << 20;

interface Entry {
  path: string;
  lfs?: { oid?: unknown };
}

async function list(url: URL, token: string | undefined): Promise<Entry[]> {
  const download = await Download.start(url, token);
  if (download.status >= 300) throw refusal(download, true);
  const entries = JSON.parse(await (await download.rest(MAX_LISTING_BYTES)).text()) as Entry[];
  return entries.filter(({ path }) => typeof path === "string");
}

/** Each file's SHA-256 by its name in the folder. A mirror need not offer a listing. */
export async function fetchChecksums(
  listing: string,
  token?: string,
): Promise<Map<string, string>> {
  const checksums = new Map<string, string>();
  try {
    for (const { path, lfs } of await list(new URL(listing), token)) {
      if (typeof lfs?.oid === "string" && SHA_256.test(lfs.oid)) {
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

/** The quantisation at the end of a GGUF's name, such as `Q4_K_M` or `BF16`. */
function quantOf(path: string): string | undefined {
  return /(?:^|[-._/])((?:I?Q\d|TQ\d|B?F\d|MXFP\d)\w*)\.gguf$/i.exec(path)?.[1]?.toUpperCase();
}

/** Turns `owner/repo:QUANT` into the file that it means. */
export async function resolveQuant(location: RemoteLocation): Promise<RemoteLocation> {
  const { quant, listing, token, hubId } = location;
  if (quant === undefined || listing === undefined) return location;
  const entries = await list(new URL(`${listing}?recursive=true`), token).catch(
    (thrown: unknown) => {
      const code = thrown instanceof TokenrailError ? thrown.code : "download_failed";
      throw new TokenrailError(code, `${hubId ?? ""}: ${messageOf(thrown)}`, hubId);
    },
  );
  // A vision projector has a quantisation in its name too.
  const paths = entries.map(({ path }) => path).filter((path) => !/mmproj|\.\./i.test(path));
  const found = paths.filter((path) => quantOf(path) === quant.toUpperCase());
  const [path] = found;
  if (path === undefined || found.length > 1) {
    const quants = [...new Set(paths.flatMap((path) => quantOf(path) ?? []))].join(", ");
    const problem = path
      ? `several files are ${quant}, so name one as owner/repo/file.gguf: ${found.join(", ")}`
      : `there is no ${quant} file; the repository has ${quants || "no GGUF in a single file"}`;
    throw new TokenrailError("model_not_found", `${hubId ?? ""}: ${problem}`, hubId);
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
