/**
 * Draws a model's Markdown. The parser's tokens become elements one by one, and no HTML is ever
 * parsed, so whatever the model writes can neither run nor fetch anything.
 */

import { element } from "./dom.js";
import { Lexer, type MarkedToken, type Token, type Tokens } from "./marked.js";

/** What is nested deeper is shown as it was written. */
const MAX_DEPTH = 16;
const WRAPPERS = {
  paragraph: "p",
  blockquote: "blockquote",
  strong: "strong",
  em: "em",
  del: "del",
} as const;

function link(href: string, content: (Node | string)[], raw: string): Node | string {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return raw;
  const anchor = element("a", "", ...content);
  return Object.assign(anchor, { href, title: href, target: "_blank", rel: "noopener noreferrer" });
}

function table({ header, rows }: Tokens.Table, depth: number): HTMLElement {
  const drawn = [header, ...rows].map((cells) => {
    const row = element("tr", "");
    for (const { header, align, tokens } of cells) {
      const cell = element(header ? "th" : "td", "", ...drawAll(tokens, depth));
      cell.style.textAlign = align ?? "left";
      row.append(cell);
    }
    return row;
  });
  return element("div", "table", element("table", "", ...drawn));
}

function draw(token: MarkedToken, depth: number): Node | string | (Node | string)[] {
  const inner = (): (Node | string)[] => drawAll(("tokens" in token && token.tokens) || [], depth);
  switch (token.type) {
    case "paragraph":
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return element(WRAPPERS[token.type], "", ...inner());
    case "heading":
      // The page's own headings rank above a reply's.
      return element(token.depth < 3 ? "h3" : "h4", "", ...inner());
    case "list": {
      const items = token.items.map(({ tokens }) => element("li", "", ...drawAll(tokens, depth)));
      if (!token.ordered) return element("ul", "", ...items);
      return Object.assign(element("ol", "", ...items), { start: Number(token.start) });
    }
    case "table":
      return table(token, depth);
    case "code":
      return element("pre", "code", token.text);
    case "codespan":
      return element("code", "", token.text);
    case "link":
      return link(token.href, inner(), token.raw);
    case "image":
      return link(token.href, [token.text || token.href], token.raw);
    case "br":
    case "hr":
      return element(token.type, "");
    case "space":
      return [];
    case "escape":
      return token.text;
    case "text":
      return token.tokens ? inner() : token.text;
    default:
      return token.raw;
  }
}

function drawAll(tokens: Token[], depth: number): (Node | string)[] {
  return tokens.flatMap((token, at) => {
    // To Markdown, 2*3*4 is a 2, a slanted 3 and a 4.
    const isArithmetic = token.raw.startsWith("*") && /[\w)]$/.test(tokens[at - 1]?.raw ?? "");
    return isArithmetic || depth > MAX_DEPTH ? token.raw : draw(token as MarkedToken, depth + 1);
  });
}

export function drawMarkdown(text: string): (Node | string)[] {
  try {
    return drawAll(Lexer.lex(text), 0);
  } catch {
    // The parser recurses, and thousands of quotes in one another overflow its stack.
    return [text];
  }
}
