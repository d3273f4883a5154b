/** The page's tools. They don't check their arguments, since the schemas are enforced. */

import type { Json, Tool } from "tokenrail";

const ZONES = {
  Berlin: "Europe/Berlin",
  Delhi: "Asia/Kolkata",
  London: "Europe/London",
  "New York": "America/New_York",
  Paris: "Europe/Paris",
  Sydney: "Australia/Sydney",
  Tokyo: "Asia/Tokyo",
};

const OPERATIONS = {
  add: (a: number, b: number) => a + b,
  subtract: (a: number, b: number) => a - b,
  multiply: (a: number, b: number) => a * b,
  divide: (a: number, b: number) => a / b,
};

interface LocalTool {
  description: string;
  properties: Record<string, Json>;
  run: (input: never) => string;
}

const LOCAL: Record<string, LocalTool> = {
  calculate: {
    description: "Do arithmetic on two numbers.",
    properties: {
      operation: { enum: Object.keys(OPERATIONS) },
      a: { type: "number" },
      b: { type: "number" },
    },
    run({ a, operation, b }: { a: number; operation: keyof typeof OPERATIONS; b: number }) {
      const answer = OPERATIONS[operation](a, b);
      return Number.isFinite(answer) ? String(Number(answer.toPrecision(15))) : "undefined";
    },
  },
  get_time: {
    description: "Get the current time in a city.",
    properties: { city: { enum: Object.keys(ZONES) } },
    run({ city }: { city: keyof typeof ZONES }) {
      const format = { weekday: "long", hour: "numeric", minute: "2-digit" } as const;
      return new Date().toLocaleString("en", { ...format, timeZone: ZONES[city] });
    },
  },
  roll_die: {
    description: "Roll a die.",
    properties: { sides: { enum: [4, 6, 8, 10, 12, 20, 100] } },
    run: ({ sides }: { sides: number }) => String(1 + Math.floor(Math.random() * sides)),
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
