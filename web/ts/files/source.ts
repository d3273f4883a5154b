/** Checks a `ModelSource`, and adds what only the page knows, for the worker to `locate` it by. */

import { TokenrailError } from "../error.js";
import { host } from "../host.js";
import type { LoadOptions, ModelSource } from "../types.js";

export interface NamedSource {
  /** A Hugging Face id or a URL. */
  name: string;
  /** What a relative URL starts from. Node has none. */
  base: string | undefined;
  hub: string;
  revision: string | undefined;
  token: string | undefined;
}

export type Source = NamedSource | { blobs: Map<string, Blob>; names: string[] } | { path: string };

export function invalid(problem: string): TokenrailError {
  const forms = "a Hugging Face id (owner/repo), the URL of a .gguf file or of a folder, or Files";
  return new TokenrailError("invalid_request", `${problem}: the model must be ${forms}`);
}

export function needlessRevision(): TokenrailError {
  return new TokenrailError("invalid_request", "`revision` applies only to a Hugging Face id");
}

function fromBlobs(list: unknown[]): Source {
  if (list.length === 0) throw invalid("no file was given");
  if (!list.every((item) => item instanceof Blob)) throw invalid("that is not a File");
  const pathOf = (blob: Partial<File>): string[] => blob.webkitRelativePath?.split("/") ?? [];
  // A picked folder includes its subfolders, whose files must not hide its own.
  const deepestFirst = list.sort((a, b) => pathOf(b).length - pathOf(a).length);
  const blobs = new Map(deepestFirst.map((b) => [b instanceof File ? b.name : "model.gguf", b]));
  const names = [...blobs.keys()];
  // An encoder asks for `1_Pooling/config.json`.
  for (const blob of deepestFirst.filter((blob) => pathOf(blob).length > 2)) {
    blobs.set(pathOf(blob).slice(-2).join("/"), blob);
  }
  return { blobs, names };
}

export type SourceOptions = Pick<LoadOptions, "hub" | "revision" | "token">;

export function describeSource(source: ModelSource, options: SourceOptions): Source {
  // The environment's token is for the environment's hub.
  const { hub = host.hub, revision, token = options.hub ? undefined : host.token } = options;
  if (token !== undefined && !(typeof token === "string" && /^[!-~]*$/.test(token.trim()))) {
    throw new TokenrailError("invalid_request", "`token` must be a Hugging Face access token");
  }
  if (revision !== undefined && (typeof revision !== "string" || /^\.*$/.test(revision))) {
    throw new TokenrailError("invalid_request", "`revision` must name a branch, a tag or a commit");
  }
  let path: string | undefined;
  if (typeof source === "string" || source instanceof URL) {
    const name = String(source).trim();
    const scope = globalThis as { document?: Document; location?: { href: string } };
    const base = scope.document?.baseURI ?? scope.location?.href;
    path = host.localPath(name);
    if (path === undefined) return { name, base, hub: String(hub), revision, token: token?.trim() };
  }
  if (revision !== undefined) throw needlessRevision();
  if (path !== undefined) return { path };
  if (source instanceof Blob) return fromBlobs([source]);
  const list = Object(source) as Iterable<unknown>;
  if (Symbol.iterator in list || "length" in list) return fromBlobs(Array.from(list));
  throw invalid("that is no model");
}
