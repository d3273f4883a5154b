/** The two conversations: with tools, and without. */

import type { Message, Model } from "tokenrail";

import { act } from "./agent.js";
import { byId, element, within } from "./dom.js";
import { Reply } from "./reply.js";
import { bindModelJob } from "./state.js";

interface Turn {
  model: Model;
  /** The conversation so far, up to the new message. */
  messages: Message[];
  reply: Reply;
  signal: AbortSignal;
}

/** Gives the conversation to remember. */
type Answer = (turn: Turn) => Promise<Message[]>;

const agent: Answer = async ({ model, messages, reply, signal }) => {
  const result = await act(model, messages, (event) => reply.show(event), signal);
  if (result.stopReason === "forced") reply.note("The call was cut short, so it was not run.");
  // Templates expect every turn to end with an answer.
  return result.messages.at(-1)?.role === "assistant" ? result.messages : messages.slice(0, -1);
};

const chat: Answer = async ({ model, messages, reply, signal }) => {
  const sampling = { temperature: 0.4, topP: 0.9, maxTokens: 512 };
  for await (const event of model.stream({ messages, ...sampling, onOverflow: "drop", signal })) {
    reply.show(event);
    if (event.type === "result" && event.result.text) {
      return [...messages, { role: "assistant", content: event.result.text }];
    }
  }
  return messages.slice(0, -1);
};

/** Keeps the newest text in view, unless the reader has scrolled up. */
function follow(scroller: HTMLElement, log: HTMLElement): void {
  let height = 0;
  new ResizeObserver(() => {
    const wasAtEnd = scroller.scrollTop + scroller.clientHeight >= height - 48;
    height = scroller.scrollHeight;
    if (wasAtEnd && log.hasChildNodes()) scroller.scrollTop = height;
  }).observe(log);
}

function start(id: string, answer: Answer, examples: string[]): void {
  const panel = byId(id, HTMLElement);
  panel.append(byId("conversation", HTMLTemplateElement).content.cloneNode(true));
  const part = (selector: string): HTMLElement => within(panel, selector, HTMLElement);
  const [welcome, scroller, log] = [part(".welcome"), part(".scroller"), part(".log")];
  const input = within(panel, "textarea", HTMLTextAreaElement);
  let history: Message[] = [];
  /** Stops this conversation's reply, and not the job of another tab. */
  let clearing = new AbortController();

  const send = bindModelJob(
    within(panel, ".send", HTMLButtonElement),
    async ({ model }, stopped) => {
      const signal = AbortSignal.any([stopped, clearing.signal]);
      const content = input.value.trim();
      if (!content) return;
      const reply = new Reply();
      log.append(element("p", "user", content), reply.root);
      scroller.scrollTop = scroller.scrollHeight;
      input.value = "";
      try {
        const next = await answer({
          model,
          messages: [...history, { role: "user", content }],
          reply,
          signal,
        });
        if (reply.root.isConnected) history = next;
      } catch (error) {
        if (!signal.aborted) reply.fail(error);
        if (reply.root.isConnected) input.value ||= content;
      }
      reply.end();
    },
  );
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send();
  };
  part(".clear").onclick = () => {
    clearing.abort();
    clearing = new AbortController();
    history = [];
    log.replaceChildren();
    // The button is hidden now.
    input.focus();
  };
  const buttons = examples.map((example) => {
    const button = element("button", "", example);
    button.onclick = () => {
      input.value = example;
      input.focus();
      send();
    };
    return button;
  });
  welcome.append(element("div", "choices", ...buttons));
  scroller.prepend(welcome);
  follow(scroller, log);
}

export function startConversations(): void {
  start("agent", agent, [
    "Multiply 1234 by 5678.",
    "What time is it in Tokyo?",
    "Roll a die with 20 sides.",
  ]);
  start("chat", chat, [
    "Why is the sky blue?",
    "Write a haiku about trains.",
    "Name three uses for a brick.",
  ]);
}
