/** What the small wasm modules share. They run on the calling thread, and are fetched when first used. */

import { type Failure, messageOf, TokenrailError } from "./error.js";
import { host } from "./host.js";

type Init = (options: { module_or_path: Promise<WebAssembly.Module> }) => Promise<unknown>;

/** Gives a function that starts the module, once, or again if that failed. `url` is for bundlers. */
export function starter(init: Init, path: string, url: () => URL): () => Promise<void> {
  let started: Promise<unknown> | undefined;
  return async () => {
    try {
      await (started ??= init({
        module_or_path: host.compile(host.installed?.url(path) ?? url()),
      }));
    } catch (thrown) {
      started = undefined;
      const problem = `the WebAssembly module did not start (${messageOf(thrown)})`;
      throw new TokenrailError("backend_unavailable", problem);
    }
  };
}

/** Calls into a module, which throws its failures as JSON text. */
export function call<T>(action: () => T): T {
  try {
    return action();
  } catch (thrown) {
    if (typeof thrown !== "string") throw thrown;
    const { code, message, place } = JSON.parse(thrown) as Failure;
    throw new TokenrailError(code, message, place);
  }
}
