import { createStore } from "./store";

export const notes = createStore<string[]>(JSON.parse(localStorage.getItem("notes") ?? "[]"));

export function saveNotes(all: string[]) {
  localStorage.setItem("notes", JSON.stringify(all));
  notes.set(all);
}
