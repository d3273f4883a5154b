/**
 * Runs a package's self-test on Dawn in Node, and prints the verdicts as JSON. The arguments are the
 * package's `dist`, and the text that the names of the cases hold.
 */

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

import type { Verdict } from "tokenrail";

import type * as Bindings from "../../web/ts/bindings.js";

const [dist = "", only = ""] = process.argv.slice(2);
// Its own declarations would replace the DOM's for every file.
const dawn = "webgpu" as string;
const { create } = (await import(dawn)) as { create: (flags: string[]) => unknown };
const gpu = create(["enable-dawn-features=allow_unsafe_apis"]);
Object.defineProperty(globalThis, "navigator", { value: { gpu } });

// It has the parts read from the disk.
await import(pathToFileURL(join(dist, "node/setup.js")).href);
const bindings = (await import(pathToFileURL(join(dist, "bindings.js")).href)) as typeof Bindings;
const module = WebAssembly.compile(await readFile(join(dist, "bindings_bg.wasm")));
await bindings.default({ module_or_path: module });
const verdicts: Verdict[] = [];
await bindings.selftest({ backend: "webgpu" }, only, true, (verdict) => verdicts.push(verdict));
// Dawn would keep the process alive.
process.stdout.write(JSON.stringify(verdicts), () => process.exit());
