/** `tokenrail/masks` in Node. */

import "./setup.js";

export * from "../masks.js";
