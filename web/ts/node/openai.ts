/** `tokenrail/openai` in Node. */

import "./setup.js";

export * from "../openai.js";
