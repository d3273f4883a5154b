/** The demo page. It uses nothing of tokenrail but the package's public API. */

import type { Message, Model } from "tokenrail";

import { byId, element } from "./dom.js";
import { DEFAULT_SCHEMA, type Mode, MODES } from "./modes.js";
import { startPicker } from "./picker.js";
import { Reply } from "./reply.js";

const composer = byId("composer", HTMLFormElement);
const input = byId("message", HTMLTextAreaElement);
const schema = byId("schema", HTMLTextAreaElement);
const sendButton = byId("send", HTMLButtonElement);
const stopButton = byId("stop", HTMLButtonElement);
const scroller = byId("scroller", HTMLElement);
const log = byId("log", HTMLElement);

let model: Model | undefined;
let history: Message[] = [];
let running: AbortController | undefined;

function mode(): Mode {
  const chosen = MODES[new FormData(composer).get("mode") as string];
  if (!chosen) throw new Error("index.html names a mode that does not exist");
  return chosen;
}

function showButtons(): void {
  sendButton.disabled = !model;
  sendButton.hidden = !!running;
  stopButton.hidden = !running;
}

async function send(): Promise<void> {
  const content = input.value.trim();
  if (!model || running || !content) return;
  const reply = new Reply();
  log.append(element("p", "user", content), reply.root);
  scroller.scrollTop = scroller.scrollHeight;
  input.value = "";
  running = new AbortController();
  showButtons();
  try {
    const message: Message = { role: "user", content };
    const { signal } = running;
    await mode().answer({ model, message, history, schemaText: schema.value, reply, signal });
  } catch (error) {
    if (!running.signal.aborted) reply.fail(error);
    input.value ||= content;
  }
  reply.end();
  running = undefined;
  if (document.activeElement === stopButton) input.focus();
  showButtons();
}

function showMode(): void {
  const { hint, examples } = mode();
  byId("mode-hint", HTMLElement).textContent = hint;
  schema.hidden = mode() !== MODES.json;
  const buttons = examples.map((example) => {
    const button = element("button", "", example);
    button.onclick = () => {
      input.value = example;
      input.focus();
      void send();
    };
    return button;
  });
  byId("examples", HTMLElement).replaceChildren(...buttons);
}

/** Keeps the newest text in view, unless the reader has scrolled up. */
function followLog(): void {
  let height = 0;
  new ResizeObserver(() => {
    const wasAtEnd = scroller.scrollTop + scroller.clientHeight >= height - 48;
    height = scroller.scrollHeight;
    if (wasAtEnd && log.hasChildNodes()) scroller.scrollTop = height;
  }).observe(log);
}

composer.onsubmit = (event) => {
  event.preventDefault();
  void send();
};
input.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  void send();
};
stopButton.onclick = () => running?.abort();
addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
});
byId("modes", HTMLElement).onchange = showMode;
byId("clear", HTMLElement).onclick = () => {
  running?.abort();
  history = [];
  log.replaceChildren();
};

schema.value = DEFAULT_SCHEMA;
showMode();
followLog();
await startPicker((loaded) => {
  running?.abort();
  model = loaded;
  showButtons();
});
