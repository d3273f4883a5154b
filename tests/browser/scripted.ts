/**
 * A model that follows a script, so that a client's whole conversation can be foretold. It has real
 * weights, by which each token alone decides the next, and its template ends the prompt with the
 * token that starts the right reply.
 */

import assert from "node:assert/strict";
import { cpSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after } from "node:test";

import { project, provided, TINY } from "./harness.js";
import { type Serving, startServer } from "./serving.js";

/** Pairs of a text and a reply in pieces. The last whose text is in the conversation is given. */
export type Script = [string, string[]][];

const [WIDTH, END] = [32, 2];

/** A call as one piece of a reply. */
export function calling(name: string, input: object): string {
  return `<tool_call>\n{"name": "${name}", "arguments": ${JSON.stringify(input)}}\n</tool_call>`;
}

function template(script: Script): string {
  const cues = script.map(([text], at) => `{% if ${JSON.stringify(text)} in said %}<|cue${at}|>`);
  const branches = cues.reverse().join("").replaceAll("|>{% if", "|>{% elif");
  return `{% if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}
{%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% set said = messages | map(attribute="content") | join %}
{%- if add_generation_prompt %}<|im_start|>assistant
${branches}{% endif %}{% endif %}`;
}

/** As a byte-level vocabulary spells ASCII. */
function spelled(piece: string): string {
  return piece.replace(/[^!-~]/g, (blank) => String.fromCharCode(256 + blank.charCodeAt(0)));
}

/** `next` gives the token that follows each of the script's. Any other is followed by the end. */
function weights(size: number, next: Map<number, number>): Buffer {
  assert.ok(next.size < WIDTH, "the script is too long");
  const [embedding, head] = [new Float32Array(size * WIDTH), new Float32Array(size * WIDTH)];
  const states = [-1, ...next.keys()];
  for (let id = 0; id < size; id++) embedding[id * WIDTH + Math.max(0, states.indexOf(id))] = 1;
  states.forEach((id, state) => (head[(next.get(id) ?? END) * WIDTH + state] = 8));
  const [ones, zeros] = [new Float32Array(WIDTH).fill(1), new Float32Array(WIDTH * WIDTH)];
  const inLayer = (names: string, values: Float32Array): [string, Float32Array][] =>
    names.split(" ").map((name) => [`model.layers.0.${name}`, values]);
  const tensors: [string, Float32Array][] = [
    ["model.embed_tokens", embedding],
    ["lm_head", head],
    ["model.norm", ones],
    ...inLayer("input_layernorm post_attention_layernorm", ones),
    ...inLayer("self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj", zeros),
    ...inLayer("mlp.gate_proj mlp.up_proj mlp.down_proj", zeros),
  ];
  let end = 0;
  const entries = tensors.map(([name, { length, byteLength }]) => {
    const shape = length === WIDTH ? [WIDTH] : [length / WIDTH, WIDTH];
    return [`${name}.weight`, { dtype: "F32", shape, data_offsets: [end, (end += byteLength)] }];
  });
  const [header, length] = [JSON.stringify(Object.fromEntries(entries)), Buffer.alloc(8)];
  length.writeUInt32LE(header.length);
  const data = tensors.map(([, values]) => Buffer.from(values.buffer));
  return Buffer.concat([length, Buffer.from(header), ...data]);
}

/** Writes the model, and gives its folder. */
export function scripted(script: Script, context: number): string {
  const folder = mkdtempSync(join(project, "scripted-"));
  cpSync(TINY, folder, { recursive: true });
  const read = (name: string): unknown => JSON.parse(readFileSync(join(TINY, name), "utf8"));
  const tokenizer = read("tokenizer.json") as {
    added_tokens: object[];
    model: { vocab: Record<string, number> };
  };
  const { vocab } = tokenizer.model;
  const idOf = (piece: string): number => (vocab[spelled(piece)] ??= Object.keys(vocab).length);
  // A model that may think first writes a required call's start itself. Else the engine would.
  idOf("<think>");
  const next = new Map<number, number>();
  for (const [at, [, pieces]] of script.entries()) {
    const content = `<|cue${at}|>`;
    tokenizer.added_tokens.push({ ...tokenizer.added_tokens[0], id: idOf(content), content });
    const ids = [content, ...pieces].map(idOf);
    for (const [index, id] of ids.entries()) {
      assert.ok(!next.has(id), "a piece may come only once");
      next.set(id, ids[index + 1] ?? END);
    }
  }
  const size = Object.keys(vocab).length;
  const config = {
    ...(read("config.json") as object),
    ...{ vocab_size: size, max_position_embeddings: context, tie_word_embeddings: false },
    ...{ hidden_size: WIDTH, intermediate_size: WIDTH, num_hidden_layers: 1 },
    ...{ num_attention_heads: 1, num_key_value_heads: 1 },
  };
  writeFileSync(join(folder, "config.json"), JSON.stringify(config));
  writeFileSync(join(folder, "tokenizer.json"), JSON.stringify(tokenizer));
  writeFileSync(join(folder, "chat_template.jinja"), template(script));
  writeFileSync(join(folder, "model.safetensors"), weights(size, next));
  return folder;
}

/** Serves a model until the test, or the file's tests, end. */
export async function serveScript(
  script: Script,
  { context = 131_072, flags = new Array<string>() } = {},
): Promise<Serving> {
  const [model, caches] = [scripted(script, context), mkdtempSync(join(project, "caches-"))];
  const server = await startServer(provided("BINARY"), [model, ...flags], caches);
  after(() => server.child.kill("SIGKILL"));
  return server;
}

/** What the clients' tests ask for: a tool loop, and a structured answer. */
export const TIDES: Script = [
  [
    "tide at Brest",
    [
      "<think>",
      "A tool",
      " knows.",
      "</think>",
      "Let me look.",
      calling("get_tide", { port: "Brest" }),
    ],
  ],
  ["5.8 metres", ["The tide", " is high."]],
  ["Describe the buoy", ['{"colour": "red",', ' "number": 7}']],
];
