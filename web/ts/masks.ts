/** The mask engine alone, for logits that another runtime computes. It runs on the calling thread. */

import { TokenrailError } from "./error.js";
import init, { type RawMatcher, RawVocabulary } from "./masks-bindings.js";
import { refuseOthers, requireObject, serialize } from "./request.js";
import { call, starter } from "./side-module.js";
import type { Options, Schema } from "./types.js";

export { type ErrorCode, TokenrailError } from "./error.js";

/** A model's tokens, and the ids of those that end a reply. */
export type VocabularySource = { endTokens: readonly number[] } & (
  | {
      /** A tokenizer.json, as text or parsed. */
      tokenizer: string | object;
    }
  | {
      /** Each token's bytes or text, in order of id. A control token is `null`. */
      tokens: readonly (Uint8Array | string | null)[];
    }
);

/** One of the first four, as in a request. */
export type Constraint = Options<{
  schema: Schema;
  regex: string;
  lark: string;
  gbnf: string;
  anyOrder: boolean;
}>;

export interface Vocabulary {
  readonly size: number;
  /** Throws if the constraint can't be enforced. */
  compile(constraint: Constraint): Matcher;
  /** Frees it now, rather than when it is collected. Its matchers go on working. */
  dispose(): void;
}

/** A place in a constraint. Every token that it allows leaves a way to finish. */
export interface Matcher {
  /** What the constraint holds that has no effect, such as an unknown `format`. */
  readonly warnings: readonly string[];
  /** Bit `id % 32` of word `id >> 5` says whether a token may come next. */
  mask(): Uint32Array;
  /** Sets the logit of each token that may not come next to `-Infinity`, spare ones too. */
  apply(logits: Float32Array | Float64Array | number[]): void;
  /** Takes the next token. It throws if that is not allowed, and changes nothing. */
  advance(token: number): void;
  /** Whether the text may end here. */
  isComplete(): boolean;
  /** The bytes of a short text that would complete it, for when tokens run out. */
  closingBytes(): Uint8Array;
  /** Goes back to the start, and keeps what has been worked out. */
  reset(): void;
  dispose(): void;
}

const start = starter(
  init,
  "masks-bindings_bg.wasm",
  () => new URL("./masks-bindings_bg.wasm", import.meta.url),
);

/** Guards something in the module's memory. */
function own<R extends { free(): void }>(
  create: () => R,
): { use<T>(action: (raw: R) => T): T; dispose: () => void } {
  let raw: R | undefined = call(create);
  return {
    use(action) {
      const alive = raw;
      if (!alive) throw new TokenrailError("disposed", "it was disposed");
      return call(() => action(alive));
    },
    dispose: () => {
      raw?.free();
      raw = undefined;
    },
  };
}

function isId(token: number): boolean {
  return token === token >>> 0;
}

function matcher(create: () => RawMatcher): Matcher {
  const owned = own(create);
  const mask = (): Uint32Array => owned.use((raw) => raw.mask());
  return {
    warnings: owned.use((raw) => raw.warnings()),
    mask,
    apply(logits) {
      const words = mask();
      for (let first = 0; first < logits.length; first += 32) {
        const word = words[first >> 5] ?? 0;
        if (word === 0xffffffff) continue;
        for (let id = first; id < Math.min(first + 32, logits.length); id++) {
          if (((word >>> (id & 31)) & 1) === 0) logits[id] = -Infinity;
        }
      }
    },
    advance(token) {
      if (!isId(token) || !owned.use((raw) => raw.advance(token))) {
        throw new TokenrailError("invalid_request", `token ${String(token)} is not allowed here`);
      }
    },
    isComplete: () => owned.use((raw) => raw.isComplete()),
    closingBytes: () => owned.use((raw) => raw.closingBytes()),
    reset: () => owned.use((raw) => raw.reset()),
    dispose: owned.dispose,
  };
}

function rawVocabulary(source: VocabularySource): RawVocabulary {
  if (!Array.isArray(source.endTokens) || !source.endTokens.every(isId)) {
    throw new TokenrailError("invalid_request", "`endTokens` must be an array of token ids");
  }
  const ends = Uint32Array.from(source.endTokens);
  if ("tokenizer" in source && source.tokenizer) {
    const { tokenizer } = source;
    return RawVocabulary.fromTokenizer(
      typeof tokenizer === "string" ? tokenizer : JSON.stringify(tokenizer),
      ends,
    );
  }
  const isToken = (token: unknown): boolean =>
    token === null || typeof token === "string" || token instanceof Uint8Array;
  const list = "tokens" in source ? source.tokens : undefined;
  if (!list || !Array.isArray(list satisfies unknown) || !Array.from(list).every(isToken)) {
    throw new TokenrailError(
      "invalid_request",
      "give a `tokenizer`, or `tokens`: bytes, strings or null",
    );
  }
  const encoder = new TextEncoder();
  const tokens = list.map((token) =>
    token instanceof Uint8Array ? token : encoder.encode(token ?? ""),
  );
  const lengths = Uint32Array.from(tokens, ({ length }) => length);
  const bytes = new Uint8Array(lengths.reduce((sum, length) => sum + length, 0));
  let at = 0;
  for (const token of tokens) {
    bytes.set(token, at);
    at += token.length;
  }
  return RawVocabulary.fromTokens(bytes, lengths, ends);
}

export async function createVocabulary(source: VocabularySource): Promise<Vocabulary> {
  requireObject(source, "the vocabulary", "{ tokenizer, endTokens: [2] }");
  await start();
  const owned = own(() => rawVocabulary(source));
  return {
    size: owned.use((raw) => raw.size()),
    compile(constraint) {
      requireObject(constraint, "the constraint", '{ regex: "yes|no" }');
      const { schema, regex, lark, gbnf, anyOrder, ...rest } = constraint;
      refuseOthers(rest, "compile", "schema, regex, lark, gbnf and anyOrder");
      const { json } = serialize({ prompt: "", schema, regex, lark, gbnf, anyOrder });
      return matcher(() => owned.use((raw) => raw.compile(json)));
    },
    dispose: owned.dispose,
  };
}
