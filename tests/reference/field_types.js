// With `list`, prints `[name, schema]` for an object with a field of each of Zod's types. With
// `check`, reads lines of `[name, text]`, and prints each that Zod rejects.

import { argv, stdin, stdout } from "node:process";
import { text } from "node:stream/consumers";

import { z } from "zod";

const stop = z.object({ pier: z.int() });
const tree = z.object({
  get branches() {
    return z.array(tree).optional();
  },
});
const PLAIN = `string number int int32 uint32 float32 float64 boolean null any unknown json stringbool
  email uuid uuidv4 uuidv6 uuidv7 guid url hostname nanoid cuid cuid2 ulid xid ksuid ipv4 ipv6 mac
  cidrv4 cidrv6 base64 base64url hex e164 emoji httpUrl jwt`;
const types = {
  ...Object.fromEntries(PLAIN.split(/\s+/).map((name) => [name, z[name]()])),
  date: z.iso.date(),
  time: z.iso.time(),
  datetime: z.iso.datetime(),
  "datetime with an offset": z.iso.datetime({ offset: true, precision: 3 }),
  "local datetime": z.iso.datetime({ local: true }),
  duration: z.iso.duration(),
  hash: z.hash("sha256"),
  "bounded string": z.string().min(2).max(5),
  affixes: z.string().startsWith("a.").endsWith("z").includes("m"),
  lowercase: z.string().lowercase(),
  regex: z.string().regex(/^[A-Z]{2}\d+$/),
  "bounded number": z.number().gt(-1).lte(2.5),
  multiple: z.int().positive().multipleOf(5),
  literal: z.literal(["a", 1, true]),
  enum: z.enum(["a", "b"]),
  template: z.templateLiteral([z.int(), z.enum(["px", "em"])]),
  optional: z.string().optional(),
  nullable: z.int().nullable(),
  nullish: stop.nullish(),
  default: z.int().default(1),
  readonly: z.array(z.int()).readonly(),
  pipe: z.string().transform((value) => value.length),
  array: z.array(stop).min(1).max(3),
  tuple: z.tuple([z.string(), z.int()]),
  "tuple with a rest": z.tuple([z.string()], z.boolean()),
  strict: z.strictObject({ a: z.int() }),
  loose: z.looseObject({ a: z.int() }),
  catchall: stop.catchall(z.string()),
  record: z.record(z.string(), z.int()),
  "record of an enum": z.record(z.enum(["a", "b"]), z.int()),
  "partial record": z.partialRecord(z.enum(["a", "b"]), z.int()),
  union: z.union([z.string(), stop]),
  xor: z.xor([z.string(), z.int()]),
  tagged: z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("a"), a: z.int() }),
    z.object({ kind: z.literal("b") }),
  ]),
  intersection: z.intersection(stop, z.object({ b: z.string() })),
  recursive: tree,
};
// Zod checks more of these than the JSON Schema that it writes for them says, and which characters are
// emoji depends on the version of Unicode.
const SAY_TOO_LITTLE = ["stringbool", "httpUrl", "jwt", "emoji"];
const objectOf = (name) => z.object({ field: types[name] });

if (argv[2] === "list") {
  for (const name of Object.keys(types)) {
    const schema = objectOf(name)["~standard"].jsonSchema.input({ target: "draft-2020-12" });
    stdout.write(`${JSON.stringify([name, schema])}\n`);
  }
} else {
  for (const line of (await text(stdin)).split("\n").filter(Boolean)) {
    const [name, json] = JSON.parse(line);
    const isTaken = objectOf(name).safeParse(JSON.parse(json)).success;
    if (!isTaken && !SAY_TOO_LITTLE.includes(name)) stdout.write(`Zod rejects ${line}\n`);
  }
}
