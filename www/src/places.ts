/** Finds the place that an error names, in the text of a constraint. */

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

/** The offset in `source` of a JSON pointer, or of a line and column, in an error's place. */
export function offsetOf(place: string, source: string): number | undefined {
  const [, pointer] = /^schema, #(.*?)(?:, character \d.*)?$/s.exec(place) ?? [];
  if (pointer !== undefined) return pointerOffsets(source).get(pointer);
  const [, character] = /^regex, character (\d+)/.exec(place) ?? [];
  if (character)
    return Array.from(source)
      .slice(0, Number(character) - 1)
      .join("").length;
  const [, line = "1", column] = /(?:line (\d+),? )?column (\d+)/.exec(place) ?? [];
  if (column === undefined) return undefined;
  const lines = source.split("\n");
  const before = lines.slice(0, Number(line) - 1).reduce((sum, text) => sum + text.length + 1, 0);
  return (
    before +
    Array.from(lines[Number(line) - 1] ?? "")
      .slice(0, Number(column) - 1)
      .join("").length
  );
}

/** The line that an offset is in, with a caret under it. */
export function excerpt(source: string, offset: number): string {
  const lines = source.slice(0, offset).split("\n");
  const before = `${lines.length} | ${(lines.at(-1) ?? "").trimStart().slice(-30)}`;
  const [after = ""] = source.slice(offset, offset + 30).split("\n");
  return `${before}${after}\n${" ".repeat(before.length)}^`;
}
