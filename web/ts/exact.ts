/** JSON that loses no digit: an integer that a number can't hold is a `bigint`. */

import type { Json } from "./types.js";

/** A number gives back as they were written up to 15 digits, and any zeros after them. */
const FITS = /^-?\d{1,15}0*$/;

/** The value of a JSON number, `true`, `false` or `null`. */
export function parseWord(word: string): Json {
  const value = JSON.parse(word) as Json;
  const [, integer] = /^(-?\d+)(\.0+)?$/.exec(word) ?? [];
  if (integer === undefined || Number.isSafeInteger(value)) return value;
  return FITS.test(integer) && Number.isFinite(value) ? value : BigInt(integer);
}

/** As `JSON.stringify`, and writes a `bigint` as its digits. */
export function stringify(
  value: unknown,
  replace = (_key: string, value: unknown): unknown => value,
): string {
  // `JSON.rawJSON` is too new. No text can hold this mark by chance or by design.
  const mark = crypto.getRandomValues(new Uint32Array(4)).join("x");
  const json = JSON.stringify(value, (key, each: unknown) =>
    typeof each === "bigint" ? `${mark}${each}${mark}` : replace(key, each),
  );
  return json.replaceAll(`"${mark}`, "").replaceAll(`${mark}"`, "");
}

/** The path to a `bigint` in a value, if it has one. */
export function placeOfBigInt(root: unknown, name: string): string | undefined {
  for (const pending: [unknown, string][] = [[root, name]]; pending.length > 0;) {
    const [value, place] = pending.pop() ?? [];
    if (typeof value === "bigint") return place;
    if (typeof value !== "object" || value === null) continue;
    for (const [key, part] of Object.entries(value)) pending.push([part, `${place}/${key}`]);
  }
  return undefined;
}
