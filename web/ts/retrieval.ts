/** A model's `embed`, `rerank` and `classify`, whether a worker runs it or a server. */

import { TokenrailError } from "./error.js";
import { plainJson, refuseOthers, requireObject, requireSignal } from "./request.js";
import type { Ranked, Retriever, TextOptions } from "./retrieval-types.js";

/** The next results, how many texts have none yet, and the tokens of all the texts. */
export interface BatchStep {
  results: unknown[];
  left: number;
  tokens?: number;
}

/** Runs a request of the engine's, and gives its results in order, some at a time. */
export type RunBatch = (json: string, signal?: AbortSignal) => AsyncIterable<BatchStep>;

export function retrieverOf(run: RunBatch): Retriever {
  async function ask(
    fields: { task: string; query?: unknown },
    input: unknown,
    options: TextOptions = {},
    known: string[] = [],
  ): Promise<unknown[]> {
    requireObject(options, "the options", "{ truncate: true }");
    const { signal, onProgress, ...rest } = options;
    const others = Object.entries(rest).filter(([key]) => ![...known, "truncate"].includes(key));
    refuseOthers(
      Object.fromEntries(others),
      fields.task,
      `${[...known, "truncate"].join(", ")}, onProgress and signal`,
    );
    requireSignal(signal);
    // Spreading fills any holes, which `every` would skip.
    const texts = Array.isArray(input) ? [...(input as unknown[])] : [input];
    if (!texts.every((text) => typeof text === "string")) {
      const message = `\`${fields.task}\` takes a string or an array of strings`;
      throw new TokenrailError("invalid_request", message);
    }
    const results: unknown[][] = [];
    for await (const step of run(plainJson({ ...rest, ...fields, texts }), signal)) {
      signal?.throwIfAborted();
      results.push(step.results);
      onProgress?.({ done: texts.length - step.left, total: texts.length, tokens: step.tokens });
    }
    signal?.throwIfAborted();
    return results.flat();
  }

  const each =
    (task: string, known?: string[]) =>
    async (input: unknown, options?: TextOptions): Promise<unknown> => {
      const results = await ask({ task }, input, options, known);
      return Array.isArray(input) ? results : results[0];
    };

  return {
    embed: each("embed", ["prompt", "dimensions"]),
    classify: each("classify"),
    async rerank(query, documents, options) {
      // A copy, since the caller's may change meanwhile.
      const texts = [documents].flat();
      const ranking = (await ask({ task: "rerank", query }, documents, options, [
        "top",
      ])) as Ranked[];
      return ranking.map((ranked) => ({ ...ranked, document: texts[ranked.index] }));
    },
  } as Retriever;
}
