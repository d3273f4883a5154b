/** Keeps what a visitor has typed over a reload, where the browser allows it. */

const PREFIX = "tokenrail-draft-";

export function draft(name: string): string | undefined {
  try {
    return localStorage.getItem(PREFIX + name) ?? undefined;
  } catch {
    return undefined;
  }
}

/** `undefined` forgets it. */
export function keepDraft(name: string, text: string | undefined): void {
  try {
    if (text === undefined) localStorage.removeItem(PREFIX + name);
    else localStorage.setItem(PREFIX + name, text);
  } catch {
    // The field still has it, until the page is closed.
  }
}

/** Fills a field with its draft, or else its sample, and keeps each edit. */
export function bindDraft(field: HTMLTextAreaElement, name: string, sample: string): void {
  field.value = draft(name) ?? sample;
  field.oninput = () => keepDraft(name, field.value);
}
