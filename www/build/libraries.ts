/** Puts what the page takes from other packages into the site, so that it works with no network. */

import { readFile, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { join } from "node:path";

import { cityMapping } from "city-timezones";

const [site] = process.argv.slice(2);
if (!site) throw new Error("usage: libraries.js SITE");

const marked = await readFile(createRequire(import.meta.url).resolve("marked"), "utf8");
await writeFile(join(site, "marked.js"), marked.replace(/^\/\/# sourceMappingURL.*/m, ""));

const cities = cityMapping
  .filter(({ timezone }) => timezone)
  .sort((a, b) => b.pop - a.pop)
  .map((one) => [one.city, one.province, one.country, one.state_ansi || one.iso3, one.timezone]);
await writeFile(
  join(site, "cities.js"),
  `/* From the package city-timezones, under the MIT licence. */\nexport const CITIES = ${JSON.stringify(cities)};\n`,
);
