/** Finds the place that an error names, in the text of a constraint. */

import type { TokenrailError } from "tokenrail";

/** Where in JSON text each pointer's key, or else its value, starts. */
function pointerOffsets(json: string): Map<string, number> {
  const offsets = new Map([["", 0]]);
  const open: { pointer: string; index: number | undefined }[] = [];
  let pointer = "";
  for (const { 0: token, 1: key, index: at } of json.matchAll(
    /("(?:[^"\\]|\\.)*")\s*:|"(?:[^"\\]|\\.)*"|[\w.+-]+|[[\]{}]/g,
  )) {
    const top = open.at(-1);
    if (token === "]" || token === "}") {
      open.pop();
      continue;
    }
    if (top && (key ?? top.index) !== undefined) {
      const name = key ? (JSON.parse(key) as string) : String(top.index);
      if (top.index !== undefined) top.index++;
      pointer = `${top.pointer}/${name.replaceAll("~", "~0").replaceAll("/", "~1")}`;
      offsets.set(pointer, at);
    }
    if (token === "[" || token === "{")
      open.push({ pointer, index: token === "[" ? 0 : undefined });
  }
  return offsets;
}

/** The offset in `source` of what an error names: a line and column, a pointer or a character. */
export function offsetOf(
  { place = "", line, column }: TokenrailError,
  source: string,
): number | undefined {
  // Places count characters, and a string counts UTF-16 units.
  const after = (start: number, count: number): number =>
    start + Array.from(source.slice(start)).slice(0, count).join("").length;
  if (line !== undefined && column !== undefined) {
    const before = source.split("\n", line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    return after(before, column - 1);
  }
  const [, pointer] = /^schema, #(.*?)(?:, character \d.*)?$/s.exec(place) ?? [];
  if (pointer !== undefined) return pointerOffsets(source).get(pointer);
  const [, character] = /^regex, character (\d+)/.exec(place) ?? [];
  return character ? after(0, Number(character) - 1) : undefined;
}

/** The line that an offset is in, with a caret under it. */
export function excerpt(source: string, offset: number): string {
  const lines = source.slice(0, offset).split("\n");
  const before = `${lines.length} | ${(lines.at(-1) ?? "").trimStart().slice(-24)}`;
  const [after = ""] = source.slice(offset, offset + 30).split("\n");
  return `${before}${after}\n${" ".repeat(before.length)}^`;
}
