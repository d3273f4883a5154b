// Reads lines of `[format, value]`, and prints each that Ajv or Zod rejects.

import { stdin, stdout } from "node:process";
import { text } from "node:stream/consumers";

import { Ajv } from "ajv";
import addFormats from "ajv-formats";
import { z } from "zod";

const ajv = addFormats(new Ajv());
const judges = new Map();

function judgesOf(format) {
  const schema = { type: "string", format };
  // Zod has no type for a relative reference, and reads the format as an absolute URL.
  const zod = format === "uri-reference" ? z.string() : z.fromJSONSchema(schema);
  return {
    Ajv: format in ajv.formats ? ajv.compile(schema) : () => true,
    Zod: (value) => zod.safeParse(value).success,
  };
}

for (const line of (await text(stdin)).split("\n").filter(Boolean)) {
  const [format, value] = JSON.parse(line);
  if (!judges.has(format)) judges.set(format, judgesOf(format));
  for (const [name, accepts] of Object.entries(judges.get(format))) {
    if (!accepts(value)) stdout.write(`${name} rejects ${line}\n`);
  }
}
