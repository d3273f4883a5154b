import { StrictMode } from "react";
import { createRoot } from "react-dom/client";

import { Chat } from "./Chat";
import { NoteList } from "./NoteList";

createRoot(document.querySelector("main")!).render(
  <StrictMode>
    <h1>Notes assistant</h1>
    <NoteList />
    <Chat />
  </StrictMode>,
);
