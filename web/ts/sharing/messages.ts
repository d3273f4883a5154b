/**
 * What a guest and a holder say to each other: the worker's own messages, and pings. A guest writes
 * to the channel that has the holder's name, and is answered on the one that has its own.
 */

import type { FromWorker, SentImage, SentRequest, ToWorker } from "../protocol.js";

export interface FromGuest {
  guest: string;
  message: ToWorker | { type: "hello" } | { type: "ping" };
}

export type ToGuest = FromWorker | { type: "pong" };

/** An image whose bitmap has become `pixels`, since Firefox sends no bitmap to another tab. */
export type Posted = SentImage & { pixels?: ImageData };

/** The images of any job's input. */
export function imagesOf(input: unknown): Posted[] | undefined {
  return (input as Partial<SentRequest> | undefined)?.images;
}
