/** The exports of `web/masks`, declared as `bindings.d.ts` is. */

export default function init(options: {
  module_or_path: Promise<WebAssembly.Module>;
}): Promise<unknown>;

export class RawVocabulary {
  private constructor();
  static fromTokens(bytes: Uint8Array, lengths: Uint32Array, ends: Uint32Array): RawVocabulary;
  static fromTokenizer(json: string, ends: Uint32Array): RawVocabulary;
  size(): number;
  /** Compiles the constraint of a request, given as JSON text. */
  compile(request: string): RawMatcher;
  free(): void;
}

export class RawMatcher {
  private constructor();
  warnings(): string[];
  mask(): Uint32Array;
  advance(token: number): boolean;
  isComplete(): boolean;
  closingBytes(): Uint8Array;
  reset(): void;
  free(): void;
}
