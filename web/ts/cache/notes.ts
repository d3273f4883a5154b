/** Short texts that the wasm module keeps beside the models. Each function rejects if it can't. */

import { host } from "../host.js";

const FILE = "note.txt";

export async function readNote(folder: string, name: string): Promise<string | undefined> {
  const store = await host.store(folder);
  return (await store.file(name, FILE))?.text();
}

export async function writeNote(folder: string, name: string, text: string): Promise<void> {
  const handle = await (await host.store(folder)).open(name, FILE);
  try {
    handle.truncate(0);
    handle.write(new TextEncoder().encode(text), 0);
  } finally {
    handle.close();
  }
}
