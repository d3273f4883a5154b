/** The images tab: a picture, a question and a schema give JSON. */

import { TokenrailError } from "tokenrail";

import { byId, reveal } from "./dom.js";
import { bindDraft, keepDraft } from "./drafts.js";
import { clearError, showError } from "./editor.js";
import { showModel } from "./model-status.js";
import { presetButton } from "./picker.js";
import { VISION_PRESET } from "./presets.js";
import { QUESTION, SCHEMA } from "./receipt.js";
import { ENDINGS, tokenCount } from "./reply.js";
import { currentPicture, startStage, takePhoto } from "./stage.js";
import { bindModelJob, current, type Loaded, onModelChange } from "./state.js";

const MAX_TOKENS = 400;

const question = byId("image-question", HTMLTextAreaElement);
const editor = byId("image-schema", HTMLTextAreaElement);
const answer = byId("image-answer", HTMLElement);
const stats = byId("image-stats", HTMLElement);
const failure = byId("image-error", HTMLElement);
const offer = byId("offer", HTMLElement);

async function read({ model }: Loaded, signal: AbortSignal): Promise<void> {
  takePhoto();
  answer.replaceChildren();
  answer.ariaBusy = "true";
  stats.textContent = "Looking…";
  clearError(editor, failure);
  reveal(stats);
  const [started, warnings] = [performance.now(), new Array<string>()];
  try {
    const detail = byId("detail", HTMLSelectElement).value as "low" | "auto";
    const content = [
      { type: "image", image: currentPicture(), detail },
      { type: "text", text: question.value },
    ] as const;
    const messages = [{ role: "user", content }] as const;
    const schema = editor.value;
    for await (const event of model.stream({ messages, schema, maxTokens: MAX_TOKENS, signal })) {
      if (event.type === "progress") {
        stats.textContent = `Looking… ${Math.floor((100 * event.read) / event.total)}%`;
      } else if (event.type === "text") answer.append(event.text);
      else if (event.type === "warning") warnings.push(event.message);
      else if (event.type === "result") {
        const { usage, finishReason, text } = event.result;
        answer.textContent = text;
        const read = tokenCount(usage.promptTokens - usage.cachedTokens);
        const seconds = ((performance.now() - started) / 1000).toFixed(1);
        const counts = `${read} read and ${usage.completionTokens} written in ${seconds} s`;
        stats.textContent = [counts].concat(ENDINGS[finishReason] ?? [], warnings).join(" · ");
      }
    }
  } catch (error) {
    stats.textContent = "";
    if (error instanceof TokenrailError && error.code === "model_unsupported") offer.hidden = false;
    if (!signal.aborted) showError(editor, failure, error);
  }
  showModel();
  answer.ariaBusy = "false";
}

function fillFields(): void {
  bindDraft(question, "image-question", QUESTION);
  bindDraft(editor, "image-schema", SCHEMA);
  clearError(editor, failure);
}

export function startImages(): void {
  fillFields();
  byId("reset-image-form", HTMLButtonElement).onclick = () => {
    for (const name of ["image-question", "image-schema"]) keepDraft(name, undefined);
    fillFields();
  };
  offer.append(presetButton(VISION_PRESET));
  onModelChange(() => {
    offer.hidden = !!current();
    clearError(editor, failure);
  });
  bindModelJob(byId("read", HTMLButtonElement), read);
  startStage();
}
