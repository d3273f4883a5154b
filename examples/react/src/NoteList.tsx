import { notes, saveNotes } from "./notes";

export function NoteList() {
  const all = notes.use();
  if (all.length === 0) return <p>No notes yet. Try “Save a note: the ferry leaves at noon.”</p>;
  return (
    <ul>
      {all.map((note, index) => (
        <li key={index}>
          {note}{" "}
          <button onClick={() => saveNotes(all.filter((_, at) => at !== index))}>Delete</button>
        </li>
      ))}
    </ul>
  );
}
