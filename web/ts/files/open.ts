import type { Files } from "./files.js";
import { LocalFiles } from "./local.js";
import type { Location } from "./locate.js";
import { RemoteFiles } from "./remote.js";

/** The reader for a model's location. */
export function openFiles(location: Location): Files {
  return "blobs" in location ? new LocalFiles(location) : new RemoteFiles(location);
}
