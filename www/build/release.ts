/** Lists the finished site's files for its offline copy, under a name that changes when any does. */

import { createHash } from "node:crypto";
import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";

const [site] = process.argv.slice(2);
if (!site) throw new Error("usage: release.js SITE");

/** Itself, and the wasm modules of the package's other entry points and of its decoders for Node. */
const UNUSED = /^release\.json$|-bindings_bg\.wasm$|\/decoders\.wasm$/;

const [hash, files] = [createHash("sha256"), new Array<string>()];
for (const path of (await readdir(site, { recursive: true })).sort()) {
  const file = path.replaceAll("\\", "/");
  if (UNUSED.test(file) || !(await stat(join(site, path))).isFile()) continue;
  files.push(file);
  hash.update(file).update(await readFile(join(site, path)));
}
await writeFile(join(site, "release.json"), JSON.stringify({ name: hash.digest("hex"), files }));
