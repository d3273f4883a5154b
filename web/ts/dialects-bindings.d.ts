/** The exports of `web/dialects`, declared as `bindings.d.ts` is. Every text is JSON. */

export default function init(options: {
  module_or_path: Promise<WebAssembly.Module>;
}): Promise<unknown>;

/** A request that has been read, and the writer of its reply. */
export class Exchange {
  private constructor();
  static chat(body: string, entropy: number, seconds: number): Exchange;
  request(): string;
  streams(): boolean;
  /** These three give chunks. Without a stream, the only one is the whole reply. */
  start(warnings: string[]): string[];
  event(event: string): string[];
  end(result: string): string[];
  free(): void;
}
