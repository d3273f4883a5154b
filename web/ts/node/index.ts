/** The package in Node. */

import "./setup.js";

export * from "../index.js";
