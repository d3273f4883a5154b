/** Makes a copy of the loaded model's files with one weight spoilt, as a bad disk might leave it. */

import { inspect } from "tokenrail";

import { entriesOf } from "./memory.js";
import type { Loaded } from "./state.js";

/** The bytes of an absurd number in each float format, least first. */
const ABSURD: Record<string, number[]> = { F32: [0, 0, 0, 0x5f], BF16: [0, 0x5f], F16: [0, 0x7c] };

async function filesOf({ source }: Loaded): Promise<File[]> {
  if (typeof source !== "string") return source;
  const entry = (await entriesOf(source)).find(({ complete }) => complete);
  if (!entry) throw new Error("This needs the model's files, and the browser could not keep them.");
  return entry.files();
}

/** The copy is made of slices, so it takes no room. */
export async function damagedCopy(loaded: Loaded, signal: AbortSignal): Promise<File[]> {
  const files = await filesOf(loaded);
  const { tensors } = await inspect(files, { headersOnly: true, signal });
  const norms = tensors.filter(({ shape, type }) => shape.length === 1 && type in ABSURD);
  const target = norms[norms.length >> 1];
  if (!target) throw new Error("This model has no norm to damage.");
  const bytes = Uint8Array.from(ABSURD[target.type] ?? []);
  const at = target.offset + 7 * bytes.length;
  return files.map((file) =>
    file.name === target.file
      ? new File([file.slice(0, at), bytes, file.slice(at + bytes.length)], file.name)
      : file,
  );
}
