/** Works out arithmetic that is written as text, with nothing that could run code. */

const FUNCTIONS = new Map<string, (value: number) => number>([
  ["sqrt", Math.sqrt],
  ["abs", Math.abs],
  ["round", Math.round],
]);
/** This bounds the depth of the recursion too. */
export const MAX_EXPRESSION = 200;

/** Drops the digits that binary fractions leave behind, as in 20 - 19.99. */
function add(a: number, b: number): number {
  const decimals = 14 - Math.floor(Math.log10(Math.max(Math.abs(a), Math.abs(b))));
  return decimals > 0 && decimals <= 100 ? Number((a + b).toFixed(decimals)) : a + b;
}

/** `%` is a remainder between two values, and otherwise a percentage: "15% of 80", or "80 - 15%". */
function evaluate(expression: string): number {
  if (expression.length > MAX_EXPRESSION) throw new Error("the expression is too long");
  const ungrouped = expression.replace(/(?<=\d),(?=\d{3}\b)/g, "");
  const tokens: string[] =
    ungrouped.match(/(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|[a-z]+|\*\*|\S/g) ?? [];
  const take = (...wanted: string[]): string | undefined =>
    wanted.includes(tokens[0] ?? "") ? tokens.shift() : undefined;
  const unexpected = (token?: string): Error =>
    new Error(token ? `"${token}" is out of place in ${expression}` : `${expression} ends early`);

  function sum(): number {
    let value = product();
    for (let sign; (sign = take("+", "-"));) {
      const isShare = tokens[1] === "%" && ["+", "-", ")", undefined].includes(tokens[2]);
      const term = product() * (isShare ? value : 1);
      value = add(value, sign === "+" ? term : -term);
    }
    return value;
  }
  function product(): number {
    let value = signed();
    for (let sign; (sign = take("*", "of", "/", "%"));) {
      const other = signed();
      if (sign === "*" || sign === "of") value *= other;
      else if (other === 0) throw new Error("nothing can be divided by zero");
      else value = sign === "/" ? value / other : value % other;
    }
    return value;
  }
  function signed(): number {
    if (take("-")) return -signed();
    let base = atom();
    if (!/^(?!of)[\w.(]/.test(tokens[1] ?? "") && take("%")) base /= 100;
    return take("^", "**") ? base ** signed() : base;
  }
  function atom(): number {
    const token = tokens.shift();
    if (token === "pi") return Math.PI;
    if (/\d/.test(token ?? "")) return Number(token);
    const apply = FUNCTIONS.get(token ?? "");
    if (apply) return apply(atom());
    if (token !== "(") throw unexpected(token);
    const value = sum();
    if (!take(")")) throw unexpected(tokens[0]);
    return value;
  }

  const value = sum();
  if (tokens.length > 0) throw unexpected(tokens[0]);
  if (Number.isNaN(value)) throw new Error(`${expression} is not a real number`);
  if (!Number.isFinite(value)) throw new Error(`${expression} is too large`);
  // 15 digits hide what binary fractions round, as in 0.1 + 0.2.
  return Number.isSafeInteger(value) ? value : Number(value.toPrecision(15));
}

/** The expression with its value, which is called exact only if a number holds all its whole digits. */
export function statement(expression: string): string {
  const value = evaluate(expression);
  return Math.abs(value) > Number.MAX_SAFE_INTEGER
    ? `${expression} is about ${value.toExponential()}`
    : `${expression} = ${value}`;
}
