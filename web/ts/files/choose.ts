/**
 * What GGUFs' names tell: which are parts of one model, and which a tag such as `Q4_K_M` means, as
 * with llama.cpp's `-hf`. `tests/fixtures/hub-choices.json` holds this and the binary to one rule.
 */

/** How the name of a split model's part ends. */
export const PART = /-(\d{5})(-of-\d{5}\.gguf)$/i;
/** In the names of GGUFs that go with a model, and are none. */
const COMPANION = /(mmproj|imatrix|(^|\/)(mtp|dflash|eagle3|dspark)-)[^/]*$/i;
/** Past a name's start this means a whole model with a draft head, unless a plainer one is there. */
const DRAFT = /(mtp|dflash|eagle3|dspark)-[^/]*$/i;
const UNSAFE = /(^|\/)\.{0,2}(\/|$)|[\\:\p{Cc}]/u;

/** The name of the first part of the model that a file is, or is a part of. */
export function firstPart(name: string): string {
  return name.replace(PART, "-00001$2");
}

/** The name's last word, from the quantisation on if underscores join one to it. */
function tagOf(stem: string): string {
  const word = stem.split(/[-./]/).at(-1) ?? "";
  return /(?:^|_)((?:[IT]?Q|B?F|MXFP)\d.*)/.exec(word)?.[1] ?? word;
}

/** The file that a tag means, or else the tags that there are. `latest` means the default. */
export function chooseGguf(paths: string[], tag: string): string | string[] {
  const isModel = (path: string): boolean =>
    /\.gguf$/i.test(path) &&
    path === firstPart(path) &&
    !COMPANION.test(path) &&
    !UNSAFE.test(path);
  const stemOf = (path: string): string => path.replace(PART, ".gguf").slice(0, -5).toUpperCase();
  const rank = (path: string): number => Number(DRAFT.test(stemOf(path)));
  const models = paths.filter(isModel).sort((a, b) => rank(a) - rank(b));
  const find = (tag: string): string | undefined => {
    // It must stand by itself, so that `F16` is not found in `BF16`, nor `Q4_K` in `Q4_K_M`.
    const word = new RegExp(`(^|[-./])${tag.replace(/\W/g, "\\$&")}([-.]|$)`);
    const inPath = models.find((path) => word.test(stemOf(path)));
    return inPath ?? models.find((path) => tagOf(stemOf(path)) === tag);
  };
  const upper = tag.toUpperCase();
  const found = upper === "LATEST" ? (find("Q4_K_M") ?? find("Q8_0") ?? models[0]) : find(upper);
  return found ?? [...new Set(models.map((path) => tagOf(stemOf(path))))];
}
