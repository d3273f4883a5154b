/** The images in a request's messages. It has what can't wait: `sources.ts` is fetched for the rest. */

import { messageOf, TokenrailError } from "../error.js";
import type { Part, Placed } from "../serialized.js";
import type * as Sources from "./sources.js";

function tagOf(value: unknown): string {
  return Object.prototype.toString.call(value);
}

/** A canvas, a video, a frame and the like, from any window. */
function isDrawable(value: unknown): value is ImageBitmapSource {
  return /Image|Canvas|Video/.test(tagOf(value));
}

function isBytes(value: unknown): value is BufferSource {
  return ArrayBuffer.isView(value) || tagOf(value).endsWith("ArrayBuffer]");
}

function isImagePart(part: unknown): part is Part {
  return ["image", "image_url"].includes((part as Part | null | undefined)?.type as string);
}

/** A copy in which each image part is changed. What is malformed stays, for the engine to refuse. */
export function changeImages<T>(messages: T, change: (image: Placed) => unknown): T {
  if (!Array.isArray(messages)) return messages;
  return messages.map((message: Part | null | undefined, index) => {
    const parts = message?.content;
    if (!Array.isArray(parts) || !parts.some(isImagePart)) return message;
    const content = parts.map((part: unknown, at) =>
      isImagePart(part) ? change({ part, place: `messages[${index}].content[${at}]` }) : part,
    );
    return { ...message, content };
  }) as T;
}

async function snapshot(image: ImageBitmapSource | BufferSource): Promise<Blob | ImageBitmap> {
  if (isBytes(image)) return new Blob([image]);
  const element = image as Partial<HTMLImageElement>;
  if (element.complete === false) await element.decode?.();
  return createImageBitmap(image);
}

/** A copy that has its image as that is now. If that fails, whoever reads the image is told. */
export function capturePart(part: Part): Part {
  const [copy, { image }] = [{ ...part }, part];
  if (isBytes(image) || isDrawable(image)) {
    const taken = (copy.image = snapshot(image));
    taken.then((ready) => (copy.image = ready), messageOf);
  }
  return copy;
}

/** A request whose images are safe from whatever its caller does next. */
export function capture<T>(request: T): T {
  const messages = (request as Part | null | undefined)?.messages;
  if (!Array.isArray(messages)) return request;
  return { ...request, messages: changeImages(messages, ({ part }) => capturePart(part)) };
}

/** A tool's result as parts, if it has an image. Mere JSON never counts, so data can't name a URL. */
export function partsOf(output: unknown): unknown[] | undefined {
  const parts = [output].flat().map((item) => {
    if (typeof item === "string") return { type: "text", text: item };
    const isImage = isDrawable(item) || (item instanceof Blob && item.type.startsWith("image/"));
    return isImage ? { type: "image", image: item } : item;
  });
  const isReal = (part: unknown): boolean =>
    isImagePart(part) &&
    (isBytes(part.image) || isDrawable(part.image) || /Blob|File|URL/.test(tagOf(part.image)));
  if (parts.some(isReal))
    return parts.map((part) => (isImagePart(part) ? capturePart(part) : part));
  return undefined;
}

export function sources(): Promise<typeof Sources> {
  return import("./sources.js").catch((thrown: unknown) => {
    const problem = `tokenrail's script for images did not load: check the network (${messageOf(thrown)})`;
    throw new TokenrailError("backend_unavailable", problem);
  });
}
