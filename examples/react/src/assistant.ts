import { cosineSimilarity, embedMany, stepCountIs, tool } from "ai";
import { load } from "tokenrail";
import { embeddingModel } from "tokenrail/ai";
import { chatTransport } from "tokenrail/ai-chat";
import { z } from "zod";

import { notes, saveNotes } from "./notes";
import { createStore } from "./store";

export const loading = createStore("Loading the models…");

const model = load("ibm-granite/granite-4.0-350m", {
  quantize: "Q8_0",
  onProgress: ({ loaded, total }) =>
    loading.set(`Loading the models: ${Math.floor((100 * loaded) / total)}%`),
});
const encoder = load("sentence-transformers/all-MiniLM-L6-v2");

Promise.all([model, encoder]).then(
  ([{ backend }]) => loading.set(`Ready, on ${backend}`),
  (error: Error) => loading.set(error.message),
);

/** The three notes that are closest in meaning to a query. */
async function search(query: string, abortSignal?: AbortSignal) {
  const all = notes.get();
  const { embeddings } = await embedMany({
    model: embeddingModel(encoder),
    values: [query, ...all],
    providerOptions: { tokenrail: { truncate: true } },
    abortSignal,
  });
  const [asked, ...vectors] = embeddings;
  return all
    .map((note, index) => ({ note, score: cosineSimilarity(asked, vectors[index]) }))
    .sort((a, b) => b.score - a.score)
    .slice(0, 3)
    .map(({ note }) => note);
}

export const transport = chatTransport(model, {
  instructions:
    "You keep the user's notes. Save what they ask you to, and search before you answer.",
  stopWhen: stepCountIs(4),
  maxOutputTokens: 300,
  tools: {
    save_note: tool({
      description: "Saves a new note.",
      inputSchema: z.object({ text: z.string() }),
      execute({ text }) {
        saveNotes([...notes.get(), text]);
        return "The note was saved.";
      },
    }),
    search_notes: tool({
      description: "Finds the saved notes about something.",
      inputSchema: z.object({ query: z.string() }),
      execute: ({ query }, { abortSignal }) => search(query, abortSignal),
    }),
  },
});
