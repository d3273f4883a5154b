/** A model behind the shape of OpenAI's client. The server's own code reads and writes it. */

import init, { Exchange } from "./dialects-bindings.js";
import { chunksOf } from "./exchange.js";
import type { Given } from "./given.js";
import { capturePart, changeImages } from "./images/parts.js";
import type * as OpenAI from "./openai-types.js";
import { parseExactly } from "./partial.js";
import { plainJson, randomSeed, requireObject } from "./request.js";
import { replyTo, startRoutes } from "./routes.js";
import { Batch } from "./routes-bindings.js";
import { isStandard } from "./schema.js";
import type { Part } from "./serialized.js";
import { call, starter } from "./side-module.js";
import type { ChatRequest, Schema } from "./types.js";

export type * from "./openai-types.js";

const start = starter(
  init,
  "dialects-bindings_bg.wasm",
  () => new URL("./dialects-bindings_bg.wasm", import.meta.url),
);

type Route = Parameters<typeof Exchange.read>[0];

/** Where a request may have a schema. `*` is each item of a list. */
const SCHEMA_PLACES = [
  ["json_schema"],
  ["response_format", "schema"],
  ["response_format", "json_schema", "schema"],
  ["tools", "*", "function", "parameters"],
  ["text", "format", "schema"],
  ["tools", "*", "parameters"],
  ["tools", "*", "tools", "*", "parameters"],
];

/** Where each route's request may have a part with an image. */
const PART_PLACES = {
  chat: [["messages", "*", "content", "*"]],
  responses: [
    ["input", "*", "content", "*"],
    ["input", "*", "output", "*"],
  ],
};

/** A copy in which `change` has been applied at a place, if there is such a place. */
function changed(
  value: unknown,
  [key, ...rest]: string[],
  change: (value: unknown) => unknown,
): unknown {
  if (key === undefined) return change(value);
  if (Array.isArray(value))
    return key === "*" ? value.map((item) => changed(item, rest, change)) : value;
  if (typeof value !== "object" || value === null || !(key in value)) return value;
  return { ...value, [key]: changed((value as Record<string, unknown>)[key], rest, change) };
}

/** The parts of type `image`, by the URLs that stand for them. */
type Images = Map<unknown, Part>;

/** A request that has been read. A Zod schema is no JSON, so a name stands for it in there. */
interface Reading {
  exchange: Exchange;
  schemas: Map<unknown, unknown>;
  images: Images;
}

/** Nor is a canvas or a file JSON. Each is captured, and a part of OpenAI's takes its place. */
function nameImages(route: Route, params: object): [unknown, Images] {
  const images: Images = new Map();
  const named = (given: unknown): unknown => {
    const part = given as Part | null;
    if (part?.type !== "image") return part;
    const url = `data:,${randomSeed()}`;
    images.set(url, capturePart(part));
    return route === "chat"
      ? { type: "image_url", image_url: { url } }
      : { type: "input_image", image_url: url };
  };
  const places = PART_PLACES[route];
  return [places.reduce<unknown>((plain, place) => changed(plain, place, named), params), images];
}

function read(route: Route, params: unknown, images: Images): Reading {
  const schemas = new Map<unknown, unknown>();
  const named = (schema: unknown): unknown => {
    if (!isStandard(schema)) return schema;
    const name = `schema ${randomSeed()}`;
    schemas.set(name, schema);
    return name;
  };
  let plain = changed(params, ["tools", "*", "execute"], () => undefined);
  for (const place of SCHEMA_PLACES) plain = changed(plain, place, named);
  const body = plainJson(plain);
  const exchange = call(() => Exchange.read(route, body, randomSeed(), Date.now() / 1000));
  return { exchange, schemas, images };
}

/** The model's request for each choice. */
function* requests({ exchange, schemas, images }: Reading): Generator<ChatRequest<Schema>> {
  const restored = (messages: unknown): unknown =>
    changeImages(messages, ({ part }) => images.get((part.image_url as Part).url) ?? part);
  for (let json; (json = call(() => exchange.request()));) {
    let request = changed(parseExactly(json), ["messages"], restored);
    for (const place of [["schema"], ["tools", "*", "function", "parameters"]]) {
      request = changed(request, place, (schema) => schemas.get(schema) ?? schema);
    }
    yield request as ChatRequest<Schema>;
  }
}

async function* chunks(
  model: Given,
  reading: Reading,
  signal: AbortSignal | undefined,
): AsyncGenerator {
  const { exchange, schemas } = reading;
  // A response gives back its request's tools and format.
  const unnamed = (_: string, value: unknown): unknown => schemas.get(value) ?? value;
  try {
    for (const request of requests(reading)) {
      for await (const text of chunksOf(await model, exchange, { ...request, signal }))
        yield JSON.parse(text, unnamed);
    }
  } finally {
    exchange.free();
  }
}

/** Adds the `output_text` that OpenAI's client does. */
function withText(response: OpenAI.Response): OpenAI.Response {
  const parts = response.output.flatMap((item) => (item.type === "message" ? item.content : []));
  return { ...response, output_text: parts.map(({ text }) => text).join("") };
}

/**
 * ```ts
 * const client = openAI(await load("./small.gguf"));
 * const { choices } = await client.chat.completions.create({ messages });
 * ```
 */
export function openAI(model: Given): OpenAI.Client {
  async function create(
    route: Route,
    params: object,
    options?: OpenAI.RequestOptions,
  ): Promise<unknown> {
    requireObject(params, "the request", route === "chat" ? "{ messages }" : "{ input }");
    const [named, images] = nameImages(route, params);
    await start();
    const reading = read(route, named, images);
    const streams = reading.exchange.streams();
    const stream = chunks(model, reading, options?.signal ?? undefined);
    // So that a request that is refused rejects, as with OpenAI's client.
    const first = await stream.next();
    if (!streams) {
      await stream.return(undefined);
      return route === "chat" ? first.value : withText(first.value as OpenAI.Response);
    }
    return (async function* () {
      try {
        yield first.value;
        yield* stream;
      } finally {
        await stream.return(undefined);
      }
    })();
  }
  async function batch(
    route: "embeddings" | "rerank",
    params: object,
    options?: OpenAI.RequestOptions,
  ): Promise<unknown> {
    requireObject(params, "the request", route === "rerank" ? "{ query, documents }" : "{ input }");
    const body = plainJson(params);
    await startRoutes();
    const read = call(() => Batch.read(route, body, true));
    return JSON.parse(await replyTo(read, model, options?.signal ?? undefined));
  }
  return {
    chat: { completions: { create: create.bind(undefined, "chat") } },
    responses: { create: create.bind(undefined, "responses") },
    embeddings: { create: batch.bind(undefined, "embeddings") },
    rerank: batch.bind(undefined, "rerank"),
  } as OpenAI.Client;
}
