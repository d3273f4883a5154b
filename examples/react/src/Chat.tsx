import { useChat } from "@ai-sdk/react";

import { loading, transport } from "./assistant";

export function Chat() {
  const { messages, sendMessage, status, stop, error } = useChat({ transport });
  const isBusy = status === "submitted" || status === "streaming";

  return (
    <section>
      <p role="status">{loading.use()}</p>
      <div role="log">
        {messages.map(({ id, role, parts }) => (
          <p key={id}>
            <b>{role === "user" ? "You: " : "Assistant: "}</b>
            {parts.map((part, index) => {
              if (part.type === "text") return part.text;
              if (part.type === "tool-search_notes" && part.state === "output-available")
                return <i key={index}>(found: {part.output.join("; ")}) </i>;
              return null;
            })}
          </p>
        ))}
      </div>
      {error && <p role="alert">{error.message}</p>}
      <form action={(form) => void sendMessage({ text: String(form.get("text")) })}>
        <input name="text" aria-label="Message" size={30} required />{" "}
        <button disabled={isBusy}>Send</button>{" "}
        <button type="button" disabled={!isBusy} onClick={stop}>
          Stop
        </button>
      </form>
    </section>
  );
}
