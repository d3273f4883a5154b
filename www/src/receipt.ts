/** What the images tab starts with. */

import { element } from "./dom.js";

export const QUESTION = "What is the name of the shop, the date and the total?";
export const SCHEMA = `{
  "type": "object",
  "properties": {
    "shop": { "type": "string", "maxLength": 40 },
    "date": { "type": "string", "format": "date" },
    "total": { "type": "number", "minimum": 0 }
  },
  "required": ["shop", "date", "total"]
}`;

const [WIDTH, MARGIN, LINE] = [448, 40, 48];
/** A line of one text is centred. */
const LINES = [
  ["CORNER BAKERY"],
  ["2026-05-09"],
  [],
  ["Rye bread", "4.20"],
  ["Croissant", "2.30"],
  ["Green tea", "3.25"],
  [],
  ["TOTAL", "9.75"],
  ["Thank you"],
];

export function drawReceipt(): HTMLCanvasElement {
  const canvas = element("canvas", "");
  [canvas.width, canvas.height] = [WIDTH, LINES.length * LINE + 2 * MARGIN];
  canvas.role = "img";
  canvas.ariaLabel = `A receipt: ${LINES.flat().join(", ")}`;
  const context = canvas.getContext("2d");
  if (!context) return canvas;
  context.fillStyle = "#fffef9";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.fillStyle = "#1b201e";
  context.textBaseline = "middle";
  for (const [index, [text, price]] of LINES.entries()) {
    const y = MARGIN + (index + 0.5) * LINE;
    context.font = `${text === text?.toUpperCase() ? "bold" : ""} 32px sans-serif`;
    context.textAlign = price ? "left" : "center";
    if (text) context.fillText(text, price ? MARGIN : WIDTH / 2, y);
    else context.fillRect(MARGIN, y, WIDTH - 2 * MARGIN, 2);
    context.textAlign = "right";
    if (price) context.fillText(price, WIDTH - MARGIN, y);
  }
  return canvas;
}
