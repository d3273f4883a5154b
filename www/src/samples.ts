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
    "age": { "type": "integer", "maximum": 130 },
    "city": { "enum": ["Lisbon", "Oslo", "Kyoto"] },
    "hobbies": { "type": "array", "items": { "type": "string" } },
    "story": { "type": "string", "minLength": 120 }
  },
  "required": ["name", "age", "city", "hobbies", "story"],
  "additionalProperties": false
}`,
    question: "Describe her in JSON: Mara is 34, lives in Lisbon, and likes chess and sailing.",
  },
  regex: {
    source: "(19|20)\\d\\d-(0[1-9]|1[0-2])-(0[1-9]|[12]\\d|3[01])",
    question: "On what day did Apollo 11 land on the Moon?",
  },
  lark: { source: ARITHMETIC, question: "Give the area of a triangle with base b and height h." },
  gbnf: {
    source: `root ::= item item item
item ::= "- " [A-Z] [a-z]+ " (" ("sweet" | "sour") ")\\n"`,
    question: "List three fruits.",
  },
};
