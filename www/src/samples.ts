/** What the playground starts with. */

export type Kind = "schema" | "regex" | "lark" | "gbnf";

export const ARITHMETIC = `start: sum
sum: product | sum " + " product | sum " - " product
product: atom | product " * " atom | product " / " atom
atom: NUMBER | NAME | "(" sum ")"
NUMBER: /[0-9]{1,4}/
NAME: /[a-z]/`;

export const SAMPLES: Record<Kind, { source: string; question: string }> = {
  schema: {
    source: `{
  "type": "object",
  "properties": {
    "name": { "type": "string" },
    "born": { "type": "integer", "minimum": 1900 },
    "country": { "enum": ["PT", "NO", "JP"] },
    "hobbies": { "type": "array", "maxItems": 2 },
    "biography": { "type": "string" }
  },
  "required": ["name", "born", "country",
               "hobbies", "biography"],
  "additionalProperties": false
}`,
    question:
      "Describe her in JSON, with a long biography: Mara, born in 1992, lives in Portugal and likes chess and sailing.",
  },
  regex: {
    source: "(19|20)\\d\\d-(0[1-9]|1[0-2])-(0[1-9]|[12]\\d|3[01])",
    question: "On what day did Apollo 11 land on the Moon?",
  },
  lark: {
    source: ARITHMETIC,
    question: "A triangle's area is (b * h) / 2. Give a formula for twice that.",
  },
  gbnf: {
    source: `root ::= item item item
item ::= "- " [A-Z] [a-z]+ " (" ("sweet" | "sour") ")\\n"`,
    question: "List three fruits.",
  },
};
