import type { Retriever } from "./retrieval-types.js";
import type { ChatModel } from "./types.js";

/** A model, or the promise of one. Embeddings and rankings need one that has their methods. */
export type Given = (ChatModel & Partial<Retriever>) | PromiseLike<ChatModel & Partial<Retriever>>;
