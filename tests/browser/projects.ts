/** Users' projects, each with the packed package and some of the checkout's other packages. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cpSync, mkdirSync, symlinkSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";

import { project } from "./harness.js";

/** Makes a project, and gives its folder. `packages` has the checkout's name for each of its own. */
export function makeProject(name: string, packages: Record<string, string>): string {
  const folder = join(project, name);
  const place = (name: string): string => join(folder, "node_modules", name);
  // A copy, so that what the package imports is looked for in this project.
  cpSync(join(project, "node_modules/tokenrail"), place("tokenrail"), { recursive: true });
  for (const [name, ours] of Object.entries(packages)) {
    mkdirSync(dirname(place(name)), { recursive: true });
    symlinkSync(resolve("node_modules", ours), place(name), "junction");
  }
  return folder;
}

/** Runs TypeScript's compiler in a folder. */
export async function typeCheck(cwd: string, ...args: string[]): Promise<void> {
  const tsc = resolve("node_modules/typescript/bin/tsc");
  await promisify(execFile)("node", [tsc, ...args], { cwd }).catch((error: unknown) =>
    assert.fail((error as { stdout: string }).stdout),
  );
}
