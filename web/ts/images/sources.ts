/** Gets the images of a request ready for the worker, or for a server. Only their users fetch this. */

import { messageOf, TokenrailError } from "../error.js";
import { stringify } from "../exact.js";
import { host } from "../host.js";
import { parseExactly } from "../partial.js";
import type { SentImage, SentRequest } from "../protocol.js";
import { linked } from "../request.js";
import type { Part, Placed, Serialized } from "../serialized.js";
import { changeImages } from "./parts.js";

const KINDS =
  "an image is a URL, a Blob, a file's bytes, or in a browser whatever `createImageBitmap` takes";

/** So that an agent's steps all see the same picture. Each call has parts of its own. */
const fetched = new WeakMap<Part, Blob>();

/** The URL of a part, or whatever it has instead. */
async function sourceOf(part: Part): Promise<unknown> {
  const link = part.image_url as { url?: unknown } | null | undefined;
  const source: unknown = await (part.type === "image" ? part.image : (link?.url ?? link));
  return source instanceof URL ? source.href : source;
}

function isDataUrl(source: unknown): source is string {
  return typeof source === "string" && /^data:/i.test(source);
}

async function download(url: string, signal: AbortSignal): Promise<Blob> {
  if (!host.isBrowser && !isDataUrl(url)) {
    // Messages may come from strangers, who must not choose what a server's own network is asked.
    throw new Error(
      "in Node only data: URLs are read. Fetch or read the image yourself, and give its bytes",
    );
  }
  const response = await fetch(url, { signal }).catch((thrown: unknown) => {
    if (isDataUrl(url))
      throw new Error("the data URL is malformed, or a CSP's connect-src does not allow data:");
    // What was thrown may quote the URL, and so a secret.
    const causes = "the URL is wrong, the network is down, or CORS or a CSP forbids it";
    const problem = `the image could not be fetched: ${causes} (${(thrown as Error).name})`;
    throw new TokenrailError("download_failed", problem);
  });
  if (response.ok) return response.blob();
  throw new TokenrailError("download_failed", `the image's server answered ${response.status}`);
}

async function read(part: Part, signal: AbortSignal): Promise<Blob | ImageBitmap> {
  const source = await sourceOf(part);
  if (typeof source === "string" && source) {
    const file = fetched.get(part) ?? (await download(source, signal));
    fetched.set(part, file);
    return file;
  }
  if (source instanceof Blob || (host.isBrowser && source instanceof ImageBitmap)) return source;
  // `instanceof` fails on a file that was picked in another window.
  if (/Blob|File/.test(Object.prototype.toString.call(source))) return new Blob([source as Blob]);
  throw new Error(KINDS);
}

/** Does the same to each image, and names the one that fails. Once a signal aborts, it gives nothing. */
async function each<T>(
  images: Placed[],
  signals: (AbortSignal | undefined)[],
  work: (image: Placed, signal: AbortSignal) => Promise<T>,
): Promise<T[] | undefined> {
  const [signal, leave] = linked(...signals);
  if (signal.aborted) return undefined;
  const stopped = new Promise<undefined>((resolve) =>
    signal.addEventListener("abort", () => resolve(undefined)),
  );
  const named = (image: Placed): Promise<T> =>
    work(image, signal).catch((thrown: unknown) => {
      const code = thrown instanceof TokenrailError ? thrown.code : "invalid_request";
      throw new TokenrailError(code, `${image.place}: ${messageOf(thrown)}`, image.place);
    });
  return Promise.race([stopped, Promise.all(images.map(named))]).finally(leave);
}

/** A file's size as a person sees it, if the browser will tell that without decoding it. */
async function measure(file: Blob): Promise<{ width: number; height: number } | undefined> {
  if (typeof Image === "undefined") return undefined;
  const element = new Image();
  await new Promise((resolve) => {
    element.onload = element.onerror = resolve;
    element.src = URL.createObjectURL(file);
  });
  URL.revokeObjectURL(element.src);
  const { naturalWidth: width, naturalHeight: height } = element;
  return width > 0 ? { width, height } : undefined;
}

/** A bitmap that nobody else has, and whose pixels may be read. */
async function ownBitmap(source: Blob | ImageBitmap): Promise<ImageBitmap> {
  const bitmap = await createImageBitmap(source).catch((thrown: unknown) => {
    throw new Error(`the browser can't decode this image (${messageOf(thrown)})`);
  });
  try {
    return structuredClone(bitmap, { transfer: [bitmap] });
  } catch {
    bitmap.close();
    throw new Error("its pixels are from another origin: load it with `crossOrigin` set");
  }
}

async function prepare({ part, place }: Placed, signal: AbortSignal): Promise<SentImage> {
  const source = await read(part, signal);
  if (source instanceof Blob) {
    if (!host.isBrowser) return { place, bytes: new Uint8Array(await source.arrayBuffer()) };
    const size = await measure(source);
    // A page without HTTPS can't hash, so there the engine hashes the pixels.
    if (size && !("subtle" in crypto)) return { place, source, ...size };
    if (size) {
      const digest = await crypto.subtle.digest("SHA-256", await source.arrayBuffer());
      return { place, source, ...size, digest: new Uint8Array(digest) };
    }
  }
  const bitmap = await ownBitmap(source);
  return { place, source: bitmap, width: bitmap.width, height: bitmap.height };
}

/** The worker's input, and what of it moves there without a copy. */
export async function forWorker(
  { json, images: placed }: Serialized,
  ...signals: (AbortSignal | undefined)[]
): Promise<[SentRequest, Transferable[]] | undefined> {
  const images = await each(placed, signals, prepare);
  const movable = images?.flatMap(({ source, bytes }): Transferable[] => {
    if (bytes) return [bytes.buffer];
    return source && !(source instanceof Blob) ? [source] : [];
  });
  return movable && [{ json, images }, movable];
}

async function toPng(source: ImageBitmap): Promise<Blob> {
  const bitmap = await ownBitmap(source);
  const canvas = new OffscreenCanvas(bitmap.width, bitmap.height);
  canvas.getContext("bitmaprenderer")?.transferFromImageBitmap(bitmap);
  return canvas.convertToBlob();
}

async function toDataUrl(file: Blob): Promise<string> {
  // The server goes by the bytes, whatever the type.
  const type = /^image\/[\w.+-]+$/.test(file.type) ? file.type : "image/png";
  if (!host.isBrowser)
    return `data:${type};base64,${Buffer.from(await file.arrayBuffer()).toString("base64")}`;
  const reader = new FileReader();
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(new Error(messageOf(reader.error)));
    reader.readAsDataURL(file.slice(0, file.size, type));
  });
}

/** The request's JSON text, with each image in it as a URL. */
export async function forServer(
  { json, images }: Serialized,
  signal: AbortSignal,
): Promise<string> {
  const urls = await each(images, [signal], async ({ part }, signal) => {
    const given = await sourceOf(part);
    // Whether a URL that Node won't fetch is fetched at all is the server's to decide.
    if (isDataUrl(given) || (typeof given === "string" && !host.isBrowser)) return given;
    const source = await read(part, signal);
    return toDataUrl(source instanceof Blob ? source : await toPng(source));
  });
  signal.throwIfAborted();
  const request = parseExactly(json) as Part;
  const messages = changeImages(request.messages, ({ part: { index, detail } }) => ({
    type: "image_url",
    image_url: { url: urls?.[index as number], detail },
  }));
  return stringify({ ...request, messages });
}
