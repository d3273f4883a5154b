/** `tokenrail/fetch` in Node. */

import "./setup.js";

export * from "../fetch.js";
