/** What the page remembers between visits, beside what tokenrail's cache holds. */

import { type CachedModel, listCache } from "tokenrail";

const PREFIX = "tokenrail-";

/**
 * The source of the last model that loaded, or else the name of its file; the served model, once it
 * has been offered; the source of each entry of the cache; and what was typed in each field.
 */
type Key = "model" | "file" | "offered" | `source-${number}` | `draft-${string}`;

/** With storage turned off, every visit is a first one. */
export function recall(key: Key): string | undefined {
  try {
    return localStorage.getItem(PREFIX + key) ?? undefined;
  } catch {
    return undefined;
  }
}

export function remember(key: Key, value: string | undefined): void {
  try {
    if (value === undefined) localStorage.removeItem(PREFIX + key);
    else localStorage.setItem(PREFIX + key, value);
  } catch {
    // As in `recall`.
  }
}

const keyOf = (entry: CachedModel): Key => `source-${entry.savedAt.getTime()}`;

/** Whether the cache would list a source under this name, in the plain cases. */
function resembles(source: string, entry: CachedModel): boolean {
  const bare = (text: string): string => text.replace(/\/?([?#].*)?$/, "");
  const url = URL.canParse(source, location.href) ? new URL(source, location.href).href : source;
  return [source, bare(url)].includes(bare(entry.source));
}

/**
 * What to load to get this entry. The cache's own name for it won't do: that lacks the URL's query,
 * and with another query it is another model.
 */
export function sourceOf(entry: CachedModel): string {
  const last = recall("model");
  return recall(keyOf(entry)) ?? (last && resembles(last, entry) ? last : entry.source);
}

/** A source's entries, the newest first. A new version may be on its way beside the old one. */
export async function entriesOf(source: string): Promise<CachedModel[]> {
  return (await listCache()).filter((entry) => sourceOf(entry) === source);
}

export async function isKept(source: string): Promise<boolean> {
  return (await entriesOf(source)).some(({ complete }) => complete);
}

/** Notes which entry a load has begun to write since it `started`, and says whether there is one. */
export async function claimEntry(source: string, started: number): Promise<boolean> {
  const begun = (await listCache()).filter(({ savedAt }) => savedAt.getTime() >= started);
  // Another tab may have begun one too.
  const own =
    begun.find((entry) => resembles(source, entry)) ??
    begun.find((entry) => (recall(keyOf(entry)) ?? source) === source);
  if (own) remember(keyOf(own), source);
  return !!own;
}

export function forgetEntry(entry: CachedModel): void {
  remember(keyOf(entry), undefined);
}
