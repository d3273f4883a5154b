/**
 * Runs the self-test of the package in the folder that is its argument, with every variant, on Dawn
 * in Node. It prints the verdicts as JSON.
 */

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

import type { Verdict } from "tokenrail";

import type * as Bindings from "../../web/ts/bindings.js";

const [dist = ""] = process.argv.slice(2);
// Its own declarations would replace the DOM's for every file.
const dawn = "webgpu" as string;
const { create } = (await import(dawn)) as { create: (flags: string[]) => unknown };
const gpu = create(["enable-dawn-features=allow_unsafe_apis"]);
Object.defineProperty(globalThis, "navigator", { value: { gpu } });

const bindings = (await import(pathToFileURL(join(dist, "bindings.js")).href)) as typeof Bindings;
const module = WebAssembly.compile(await readFile(join(dist, "bindings_bg.wasm")));
await bindings.default({ module_or_path: module });
const verdicts: Verdict[] = [];
await bindings.selftest({ backend: "webgpu" }, "", true, (verdict) => verdicts.push(verdict));
// Dawn would keep the process alive.
process.stdout.write(JSON.stringify(verdicts), () => process.exit());
