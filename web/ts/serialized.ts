/** A request on its way out. The public types lead here, so it names none that only browsers have. */

/** A part of a message, as plain JavaScript may give it. */
export type Part = Record<string, unknown>;

/** A part that has an image, and where the request has it. */
export interface Placed {
  part: Part;
  place: string;
}

/** A request as JSON text, and the images that it names by their indices. */
export interface Serialized {
  json: string;
  images: Placed[];
}
