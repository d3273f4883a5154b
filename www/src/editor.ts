/** A field for a schema or a grammar, and the note under it that says what is wrong, and where. */

import { TokenrailError } from "tokenrail";

import { describe, element, reveal } from "./dom.js";
import { excerpt, offsetOf } from "./places.js";

export function clearError(editor: HTMLTextAreaElement, note: HTMLElement): void {
  note.hidden = true;
  editor.ariaInvalid = "false";
}

export function showError(editor: HTMLTextAreaElement, note: HTMLElement, error: unknown): void {
  const offset = error instanceof TokenrailError ? offsetOf(error, editor.value) : undefined;
  note.replaceChildren(describe(error));
  note.hidden = false;
  editor.ariaInvalid = String(offset !== undefined);
  if (offset !== undefined) {
    note.append(element("pre", "excerpt", excerpt(editor.value, offset)));
    const [word = " "] = /^("[^"\n]*"|\w+)/.exec(editor.value.slice(offset)) ?? [];
    editor.setSelectionRange(offset, offset + word.length);
    editor.focus({ preventScroll: true });
  }
  reveal(note);
}
