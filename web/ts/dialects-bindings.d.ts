/** The exports of `web/dialects`, declared as `bindings.d.ts` is. Every text is JSON. */

export default function init(options: {
  module_or_path: Promise<WebAssembly.Module>;
}): Promise<unknown>;

/** A request that has been read, and the writer of its reply. */
export class Exchange {
  private constructor();
  static read(
    route: "chat" | "responses",
    body: string,
    entropy: number,
    seconds: number,
  ): Exchange;
  /** The request for the next choice, if there is one. */
  request(): string | undefined;
  streams(): boolean;
  /** These three give chunks. Without a stream, the only one is the whole reply. */
  start(warnings: string[], promptTokens: number): string[];
  event(event: string): string[];
  end(result: string): string[];
  free(): void;
}
