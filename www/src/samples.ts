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
    // A constraint fixes the form and not the facts, so the prompt has those.
    source: "It landed on [A-Z][a-z]+ [1-3]?\\d, (19|20)\\d\\d\\.",
    question: "Apollo 11 reached the Moon's surface on 20 July 1969. When did it land?",
  },
  lark: {
    source: ARITHMETIC.replace("start: sum", 'start: "A = " sum'),
    question: "What is the area of a triangle with base b and height h?",
  },
  gbnf: {
    source: `root ::= item item item
item ::= "- " [A-Z] [a-z]+ " (" ("sweet" | "sour") ")\\n"`,
    question: "List three fruits.",
  },
};
