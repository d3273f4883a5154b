import { load } from "tokenrail";

const PERSON = {
  type: "object",
  properties: { name: { type: "string" }, age: { type: "integer" }, city: { type: "string" } },
  required: ["name", "age", "city"],
};

const status = document.querySelector("[role=status]");
const form = document.querySelector("form");
const controls = document.querySelector("fieldset");
const output = document.querySelector("pre");

async function answer(model, messages) {
  for await (const event of model.stream({ messages, maxTokens: 300 })) {
    if (event.type === "text") output.append(event.text);
  }
}

async function extract(model, messages) {
  const { value } = await model.chat({ messages, schema: PERSON, maxTokens: 100 });
  output.append(JSON.stringify(value, null, 2));
}

async function start() {
  const model = await load("ibm-granite/granite-4.0-350m", {
    quantize: "Q8_0",
    onProgress({ loaded, total }) {
      status.textContent = `Loading the model: ${Math.floor((100 * loaded) / total)}%`;
    },
  });
  status.textContent = `Ready, on ${model.backend}`;
  controls.disabled = false;

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const messages = [{ role: "user", content: form.elements.text.value }];
    const run = event.submitter.value === "extract" ? extract : answer;
    output.textContent = "";
    controls.disabled = true;
    await run(model, messages).catch((error) => output.append(error.message));
    controls.disabled = false;
  });
}

start().catch((error) => (status.textContent = error.message));
