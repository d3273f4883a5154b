/** The page's tools. They don't check their arguments' types, since the schemas are enforced. */

import type { Json, Tool } from "tokenrail";

import { MAX_EXPRESSION, statement } from "./arithmetic.js";
import { timeIn } from "./clock.js";

interface LocalTool {
  description: string;
  properties: Record<string, Json>;
  /** Gives a whole statement, which a small model passes on more faithfully than a bare value. */
  run: (input: never) => string | Promise<string>;
}

function roll({ count, sides }: { count: number; sides: number }): string {
  const rolls = Array.from({ length: count }, () => 1 + Math.floor(Math.random() * sides));
  const total = rolls.reduce((sum, one) => sum + one);
  return `Rolled ${count}d${sides}: ${rolls.join(", ")}${count > 1 ? `. The total is ${total}` : ""}.`;
}

const LOCAL: Record<string, LocalTool> = {
  dice_roller: {
    description: "Roll dice for a game.",
    properties: {
      sides: { type: "integer", description: "Sides of each die, usually 6", minimum: 2 },
      count: { type: "integer", description: "How many dice", minimum: 1, maximum: 100 },
    },
    run: roll,
  },
  get_time: {
    description: "Get the current time and date in a city, country or time zone.",
    properties: { city: { type: "string" } },
    run: ({ city }: { city: string }) => timeIn(city),
  },
  calculate: {
    description:
      "Calculate the answer to a math question: add, subtract, multiply, divide, percentages, powers and square roots.",
    properties: {
      expression: {
        type: "string",
        // Without examples, a small model more often drops a first bracket or a percent sign.
        description: "Such as (2 + 3) * 4, 5% of 80 or sqrt(2)^3",
        maxLength: MAX_EXPRESSION,
      },
    },
    run: ({ expression }: { expression: string }) => statement(expression),
  },
};

export const tools: Tool[] = Object.entries(LOCAL).map(
  ([name, { description, properties, run }]) => ({
    type: "function",
    function: {
      name,
      description,
      parameters: {
        type: "object",
        properties,
        required: Object.keys(properties),
        additionalProperties: false,
      },
    },
    execute: run,
  }),
);
