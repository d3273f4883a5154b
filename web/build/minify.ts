/** Minifies in place the scripts that it is given. */

import { readFile, writeFile } from "node:fs/promises";

import { minify } from "terser";

for (const file of process.argv.slice(2)) {
  const { code = "" } = await minify(await readFile(file, "utf8"), {
    module: true,
    // Bundlers find workers and wasm by the form of an expression, which only `unsafe` would change.
    compress: { inline: false, reduce_funcs: false, passes: 2 },
    // For stack traces.
    keep_classnames: true,
    keep_fnames: true,
  });
  await writeFile(file, code);
}
