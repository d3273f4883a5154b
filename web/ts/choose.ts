/** `choose`: the probability of each of some labels. */

import { TokenrailError } from "./error.js";
import { type Generate, resultOf, stream } from "./replies.js";
import type { ChatResult, Choice, ChooseRequest } from "./types.js";

export async function choose(generate: Generate, request: ChooseRequest): Promise<Choice> {
  if (!Array.isArray((request as Partial<ChooseRequest> | undefined)?.labels)) {
    throw new TokenrailError("invalid_request", '`choose` needs `labels`, such as ["yes", "no"]');
  }
  const result: ChatResult & Partial<Choice> = await resultOf(stream(generate, request));
  const { text: label, probabilities, usage } = result;
  if (probabilities) return { label, probabilities, usage };
  request.signal?.throwIfAborted();
  throw new TokenrailError("internal", "the labels were given no probabilities");
}
