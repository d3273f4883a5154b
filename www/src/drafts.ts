/** Keeps what a visitor has typed over a reload, where the browser allows it. */

import { recall, remember } from "./memory.js";

export function draft(name: string): string | undefined {
  return recall(`draft-${name}`);
}

/** `undefined` forgets it. */
export function keepDraft(name: string, text: string | undefined): void {
  remember(`draft-${name}`, text);
}

/** Fills a field with its draft, or else its sample, and keeps each edit. */
export function bindDraft(field: HTMLTextAreaElement, name: string, sample: string): void {
  field.value = draft(name) ?? sample;
  field.oninput = () => keepDraft(name, field.value);
}
