/** A model behind the shape of OpenAI's `chat.completions.create`. The server's own code reads and writes it. */

import init, { Exchange } from "./dialects-bindings.js";
import type * as OpenAI from "./openai-types.js";
import { stringify } from "./exact.js";
import { parseExactly } from "./partial.js";
import { plainJson, randomSeed, requireObject } from "./request.js";
import { isStandard } from "./schema.js";
import { call, starter } from "./side-module.js";
import type { ChatModel, ChatRequest, Schema, StreamEvent } from "./types.js";

export type * from "./openai-types.js";

const start = starter(init, () => new URL("./dialects-bindings_bg.wasm", import.meta.url));

/** Reads a request. A Zod schema is no JSON, so a name stands for it on the way through wasm. */
function read(params: object): [Exchange, ChatRequest<Schema>] {
  const schemas = new Map<unknown, Schema>();
  const body = plainJson(params, (key, value) => {
    if (key === "execute" && typeof value === "function") return undefined;
    if (!["schema", "json_schema", "parameters"].includes(key) || !isStandard(value)) return value;
    const name = `schema ${randomSeed()}`;
    schemas.set(name, value);
    return name;
  });
  const exchange = call(() => Exchange.chat(body, randomSeed(), Date.now() / 1000));
  const request = parseExactly(exchange.request()) as ChatRequest<Schema>;
  request.schema = schemas.get(request.schema) ?? request.schema;
  for (const tool of request.tools ?? []) {
    const described = (tool as Partial<typeof tool> | null)?.function;
    const parameters = schemas.get(described?.parameters);
    if (described && parameters) described.parameters = parameters;
  }
  return [exchange, request];
}

function write(exchange: Exchange, event: StreamEvent<Schema>): string[] {
  // A `value` may be anything that Zod has made of it.
  if (event.type === "result")
    return exchange.end(stringify({ ...event.result, value: undefined }));
  const isTheEngines = ["text", "reasoning", "toolCall", "token"].includes(event.type);
  return isTheEngines ? exchange.event(JSON.stringify(event)) : [];
}

async function* chunks(
  model: ChatModel | PromiseLike<ChatModel>,
  exchange: Exchange,
  request: ChatRequest<Schema>,
): AsyncGenerator {
  let warnings: string[] | undefined = [];
  try {
    for await (const event of (await model).stream(request)) {
      request.signal?.throwIfAborted();
      if (event.type === "warning") {
        console.warn(`tokenrail: ${event.message}`);
        warnings?.push(event.message);
        continue;
      }
      const texts = [
        ...(warnings ? exchange.start(warnings) : []),
        ...call(() => write(exchange, event)),
      ];
      warnings = undefined;
      for (const text of texts) yield JSON.parse(text);
    }
  } finally {
    exchange.free();
  }
}

/**
 * ```ts
 * const client = openAI(await load("./small.gguf"));
 * const { choices } = await client.chat.completions.create({ messages });
 * ```
 */
export function openAI(model: ChatModel | PromiseLike<ChatModel>): OpenAI.Client {
  async function create(params: object, options?: OpenAI.RequestOptions): Promise<unknown> {
    requireObject(params, "the request", "{ messages }");
    await start();
    const [exchange, request] = read(params);
    const streams = exchange.streams();
    const stream = chunks(model, exchange, { ...request, signal: options?.signal ?? undefined });
    // So that a request that is refused rejects, as with OpenAI's client.
    const first = await stream.next();
    if (!streams) return stream.return(undefined).then((): unknown => first.value);
    return (async function* () {
      try {
        yield first.value;
        yield* stream;
      } finally {
        await stream.return(undefined);
      }
    })();
  }
  return { chat: { completions: { create } } } as OpenAI.Client;
}
