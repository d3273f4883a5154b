/** Finds where a source's files are, by the rules of `crates/hub`. It runs in the worker. */

import { firstPart, type Located, locateFile, locateId, locateUrl, pickGguf } from "../bindings.js";
import { TokenrailError } from "../error.js";
import { host } from "../host.js";
import { invalid, type NamedSource, needlessRevision, type Source } from "./source.js";

/** A model on a server. */
export interface RemoteLocation
  extends Pick<Located, "url" | "gguf">, Partial<Omit<Located, "url" | "gguf">> {
  /** The Hugging Face id that named it, if one did. */
  hubId?: string | undefined;
  /** These two are given only for a model on the hub. */
  hub?: string | undefined;
  token?: string | undefined;
  /** For an image encoder, its model's entry in the cache. */
  owner?: string | undefined;
  /** An adapter has an entry of its own in the cache, though its folder may hold a model too. */
  isAdapter?: boolean;
  /** Chooses among the files of a repository, in place of `quant`. */
  pick?: (paths: string[]) => string;
}

/** A model in the user's own files. */
export interface LocalLocation {
  blobs: Map<string, Blob>;
  gguf: string | undefined;
}

export type Location = RemoteLocation | LocalLocation;

/** A relative path as it goes in a URL. */
export function encodePath(path: string): string {
  return path.toWellFormed().split("/").map(encodeURIComponent).join("/");
}

/** Splits a URL before its query. */
export function splitUrl({ href, search, hash }: URL): [string, string] {
  return [href.replace(/[?#].*/, ""), search + hash];
}

function parseUrl(url: string, base?: string): URL | undefined {
  try {
    return new URL(url, base);
  } catch {
    return undefined;
  }
}

function absolute(text: string, base: string | undefined): URL {
  const url = parseUrl(text, base);
  // `fetch` refuses these, in a message that quotes them.
  if (url && url.username + url.password)
    throw invalid("a URL can't have a user name or a password");
  if (url) return url;
  if (base !== undefined || text.includes("://")) throw invalid("that is not a URL");
  throw new TokenrailError("model_not_found", invalid(`there is no file "${text}"`).message);
}

function locateName({ name, base, revision, ...source }: NamedSource): RemoteLocation {
  if (!name) throw invalid("the name is empty");
  const [root, hubQuery] = splitUrl(absolute(source.hub, base));
  const hub = root.replace(/\/$/, "");
  const complete = (found: Located, query: string): RemoteLocation => ({
    ...found,
    url: found.url + query,
    ...(found.listing !== undefined && { hub, token: source.token }),
  });
  const byId = locateId(name, hub, revision);
  if (byId) return { ...complete(byId, hubQuery), hubId: revision ? `${name}@${revision}` : name };
  if (revision !== undefined) throw needlessRevision();

  const url = absolute(name, base);
  if (url.protocol === "blob:") return { url: url.href, gguf: "model.gguf" };
  if (!["https:", "http:"].includes(url.protocol) && !url.protocol.endsWith("-extension:")) {
    throw invalid(`a page can't fetch ${url.protocol} URLs (pass a local file as a File)`);
  }
  const [path, query] = splitUrl(url);
  const found = locateUrl(path, hub, parseUrl(name) !== undefined);
  // A page's query means nothing to its repository.
  return complete(found, found.isRepository ? "" : query);
}

function ggufAmong(names: string[]): string | undefined {
  const all = names.filter((name) => /\.gguf$/i.test(name));
  // An `mmproj` may come with its model.
  const models = all.filter((name) => pickGguf([firstPart(name)]));
  const ggufs = models.length > 0 ? models : all;
  if (new Set(ggufs.map(firstPart)).size > 1) throw invalid(`choose one of ${ggufs.join(", ")}`);
  const [lone] = names;
  return ggufs[0] ?? (lone !== undefined && names.length === 1 ? locateFile(lone).gguf : undefined);
}

/** A GGUF on the disk comes with the others in its folder, if `withOthers`. */
export async function locate(source: Source, withOthers = false): Promise<Location> {
  if ("path" in source) return host.openPath(source.path, withOthers);
  return "blobs" in source ? { ...source, gguf: ggufAmong(source.names) } : locateName(source);
}
