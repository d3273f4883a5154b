/** Language models in the browser, whose tool calls and structured output always parse. */

export { TokenrailError, type ErrorCode } from "./error.js";
export { inspect } from "./inspect.js";
export type * from "./inspection.js";
export { load } from "./model.js";
export { selftest, type SelftestOptions, type SelftestReport, type Verdict } from "./selftest.js";
export type * from "./trace.js";
export type * from "./types.js";
