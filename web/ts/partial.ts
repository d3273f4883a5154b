/** The value of JSON text that is still arriving. The mask engine has seen to it that it is valid. */

import { parseWord } from "./exact.js";
import type { Json } from "./types.js";

interface Frame {
  container: Json[] | Record<string, Json>;
  /** In an object, the key whose value comes next. */
  key: string | undefined;
}

const ESCAPES: Record<string, string> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t" };

function put({ container, key }: Frame, value: Json): void {
  if (Array.isArray(container)) container.push(value);
  // Assigning to `__proto__` would set the prototype.
  else if (key !== undefined) {
    Object.defineProperty(container, key, {
      value,
      enumerable: true,
      writable: true,
      configurable: true,
    });
  }
}

/** Each character is read once. A snapshot copies only what is open, and shares what is closed. */
export class PartialJson {
  readonly #open: Frame[] = [];
  #whole: Json | undefined;
  #string: string | undefined;
  /** What has followed a backslash so far. */
  #escape: string | undefined;
  /** The first half of a surrogate pair, held back until the second comes. */
  #half = "";
  /** A number or a literal. It is left out until it ends, since 12 is no start of 125. */
  #word = "";
  #changed = false;

  /** Takes more text, and gives a new snapshot if the value has changed. */
  push(text: string): Json | undefined {
    for (const character of text) {
      if (this.#string === undefined) this.#between(character);
      else this.#within(this.#string, character);
    }
    if (!this.#changed) return undefined;
    this.#changed = false;
    let value = this.#isKey() ? undefined : (this.#string as Json | undefined);
    for (const { container, key } of this.#open.toReversed()) {
      const copy = Array.isArray(container) ? [...container] : { ...container };
      if (value !== undefined) put({ container: copy, key }, value);
      value = copy;
    }
    return value ?? this.#whole;
  }

  #isKey(): boolean {
    const top = this.#open.at(-1);
    return !!top && !Array.isArray(top.container) && top.key === undefined;
  }

  #between(character: string): void {
    if (/[\w.+-]/.test(character)) {
      this.#word += character;
      return;
    }
    if (this.#word) {
      this.#end(parseWord(this.#word));
      [this.#word, this.#changed] = ["", true];
    }
    if (character === '"') {
      this.#string = "";
      this.#changed ||= !this.#isKey();
    } else if (character === "[" || character === "{") {
      this.#open.push({ container: character === "[" ? [] : {}, key: undefined });
      this.#changed = true;
    } else if (character === "]" || character === "}") {
      this.#end(this.#open.pop()?.container ?? null);
    }
  }

  #within(string: string, character: string): void {
    if (this.#escape !== undefined) {
      const escape = this.#escape + character;
      const isHex = escape.startsWith("u");
      this.#escape = isHex && escape.length < 5 ? escape : undefined;
      if (this.#escape !== undefined) return;
      character = isHex
        ? String.fromCharCode(parseInt(escape.slice(1), 16))
        : (ESCAPES[escape] ?? escape);
    } else if (character === "\\") {
      this.#escape = "";
      return;
    } else if (character === '"') {
      const [top, whole] = [this.#open.at(-1), string + this.#half];
      if (top && this.#isKey()) top.key = whole;
      else this.#end(whole);
      [this.#string, this.#half] = [undefined, ""];
      return;
    }
    const isHalf = /^[\ud800-\udbff]$/.test(character);
    this.#string = string + this.#half + (isHalf ? "" : character);
    this.#half = isHalf ? character : "";
    this.#changed ||= !isHalf && !this.#isKey();
  }

  #end(value: Json): void {
    const top = this.#open.at(-1);
    if (!top) this.#whole = value;
    else {
      put(top, value);
      top.key = undefined;
    }
  }
}

/** The value of a whole array or object from the engine. Only one with a long number is slow. */
export function parseExactly(json: string): unknown {
  return /\d{16}/.test(json) ? new PartialJson().push(json) : JSON.parse(json);
}
