/** The pixels of a request's images, for `web/src/picture.rs`. It runs in the worker. */

import type { SentImage } from "../protocol.js";

/** Only the file that is being read is held decoded. */
let decoded: ImageBitmap | undefined;

/** Has to come before an image's strips are read. */
export async function decode({ source }: SentImage): Promise<void> {
  decoded?.close();
  if (source instanceof Blob) decoded = await createImageBitmap(source);
}

/** Some rows, as RGBA. */
export function readStrip(image: SentImage, top: number, rows: number): Uint8Array {
  const { source, width = 0, height = 0 } = image;
  const bitmap = source instanceof Blob ? decoded : source;
  const context = new OffscreenCanvas(width, rows).getContext("2d", { willReadFrequently: true });
  if (!bitmap || !context) throw new Error("it has no canvas for it");
  context.drawImage(bitmap, 0, -top, width, height);
  return new Uint8Array(context.getImageData(0, 0, width, rows).data.buffer);
}

export function release(images: SentImage[]): void {
  decoded?.close();
  for (const { source } of images) if (!(source instanceof Blob)) source?.close();
}
