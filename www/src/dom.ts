/** Small helpers for the page. None of them can turn text into markup. */

import { inPageWords } from "./wording.js";

/** The element of index.html with this id. */
export function byId<T extends HTMLElement>(id: string, type: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`index.html has no ${type.name} #${id}`);
  return found;
}

/** A new element. Strings among its children become text. */
export function element<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  className: string,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[K] {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** The text of any thrown value. */
export function describe(error: unknown): string {
  return error instanceof Error ? inPageWords(error.message) : String(error);
}

/** The first element under `root` that a selector finds. */
export function within<T extends HTMLElement>(
  root: ParentNode,
  selector: string,
  type: new () => T,
): T {
  const found = root.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`index.html has no ${type.name} ${selector}`);
  return found;
}

export function alertOf(error: unknown): HTMLElement {
  const note = element("p", "error", describe(error));
  note.role = "alert";
  return note;
}

/** Scrolls as little as it takes to show something. On a phone, results are below their buttons. */
export function reveal(part: HTMLElement): void {
  part.scrollIntoView({ block: "nearest" });
}

export function megabytes(bytes: number): string {
  return bytes < 1e9 ? `${(bytes / 1e6).toFixed(0)} MB` : `${(bytes / 1e9).toFixed(1)} GB`;
}

/** The first picture among what was dropped or pasted. */
export function imageAmong(data: DataTransfer | null): File | undefined {
  return Array.from(data?.files ?? []).find(({ type }) => type.startsWith("image/"));
}

/** Lets the arrow keys, Home and End move through a row of things, of which one has the focus. */
export function arrowKeys(row: HTMLElement, choose: (item: HTMLElement) => void): void {
  row.addEventListener("keydown", (event) => {
    const items = Array.from(row.children) as HTMLElement[];
    const at = items.indexOf(document.activeElement as HTMLElement);
    const moves: Record<string, number> = {
      ArrowLeft: at - 1,
      ArrowRight: (at + 1) % items.length,
      Home: 0,
      End: -1,
    };
    const item = event.key in moves ? items.at(moves[event.key] ?? 0) : undefined;
    if (!item) return;
    event.preventDefault();
    choose(item);
    item.focus();
  });
}

/** Marks one of a row as chosen, and as the one that Tab reaches. */
export function select(item: HTMLElement): void {
  for (const other of Array.from(item.parentElement?.children ?? []) as HTMLElement[]) {
    other.ariaSelected = String(other === item);
    other.tabIndex = other === item ? 0 : -1;
  }
}
