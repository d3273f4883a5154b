/** Language models in the browser, whose tool calls and structured output always parse. */

export {
  type AgentEvent,
  type AgentRequest,
  type AgentResult,
  type StepChanges,
  tool,
  type ToolResult,
} from "./agent.js";
export { type CachedModel, clearCache, listCache } from "./cache/list.js";
export { connect, type ConnectOptions } from "./connect.js";
export { TokenrailError, type ErrorCode } from "./error.js";
export { checkFit, type Fit } from "./fit.js";
export { inspect } from "./inspect.js";
export type * from "./inspection.js";
export { load } from "./model.js";
export { type GpuProfile, profileGpu, type ProfileOptions, type ProfilePhase } from "./profile.js";
export { selftest, type SelftestOptions, type SelftestReport, type Verdict } from "./selftest.js";
export { isForced } from "./replies.js";
export type * from "./retrieval-types.js";
export type * from "./trace.js";
export type * from "./types.js";
