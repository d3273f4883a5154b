/** One turn of the page's agent. It knows nothing of the page, so it runs on a server's model too. */

import type { AgentEvent, AgentResult, Message, Model } from "tokenrail";

import { tools } from "./tools.js";

/**
 * A model of 350M parameters is sensitive to every word here and in the tools, and to their order.
 * `tests/browser/demo-questions.ts` has questions to try a change on.
 */
const SYSTEM: Message = { role: "system", content: "Use calculate for every math question." };
const MAX_STEPS = 4;

export async function act(
  model: Pick<Model, "agent">,
  messages: Message[],
  onEvent: (event: AgentEvent) => void,
  signal: AbortSignal,
): Promise<AgentResult> {
  const result = await model.agent({
    messages: [SYSTEM, ...messages],
    tools,
    parallelToolCalls: false,
    maxSteps: MAX_STEPS,
    // A sum may take several calls. After any other, a small model would go on calling at random.
    beforeStep({ steps }) {
      const last = steps.at(-1)?.toolResults[0]?.call.name ?? "calculate";
      return { toolChoice: last === "calculate" && steps.length < MAX_STEPS - 1 ? "auto" : "none" };
    },
    maxTokens: 256,
    onEvent,
    signal,
  });
  return { ...result, messages: result.messages.slice(1) };
}
