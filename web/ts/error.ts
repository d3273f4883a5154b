import type { AgentResult } from "./agent.js";

/** The kind of a failure. Codes are stable, and more may be added. */
export type ErrorCode =
  | "model_not_found"
  | "model_truncated"
  | "model_invalid"
  | "model_unsupported"
  | "download_failed"
  | "io"
  | "constraint_invalid"
  | "constraint_unsupported"
  | "constraint_unsatisfiable"
  | "constraint_too_large"
  | "invalid_request"
  | "template_failed"
  | "context_exceeded"
  | "limit_too_low"
  | "limit_reached"
  | "non_finite_logits"
  | "backend_unavailable"
  | "backend_failed"
  | "device_lost"
  | "out_of_memory"
  | "internal"
  | "validation_failed"
  | "server_failed"
  | "disposed"
  | "worker_failed";

/** What every failure in tokenrail rejects with. */
export class TokenrailError extends Error {
  override readonly name = "TokenrailError";
  /** The kind of failure, for programs. */
  readonly code: ErrorCode;
  /** Where it happened: a URL, a tensor, a JSON pointer, a line and column. The message has it too. */
  readonly place: string | undefined;
  /** With `context_exceeded` and `limit_too_low`: at least so many tokens were needed. */
  tokens?: number | undefined;
  /** The most that were allowed. */
  limit?: number | undefined;
  /** Of a mistake in a grammar or in a schema's text, from 1. */
  line?: number | undefined;
  /** In that line, in characters from 1. */
  column?: number | undefined;
  /** From `agent`: what it had done before it failed, since its tools may have had effects. */
  done?: Pick<AgentResult, "messages" | "steps">;

  constructor(code: ErrorCode, message: string, place?: string) {
    super(message);
    this.code = code;
    this.place = place;
  }
}

/** An error as plain data, which is how it leaves the wasm module and the worker. */
export interface Failure extends Pick<TokenrailError, "tokens" | "limit" | "line" | "column"> {
  code: ErrorCode;
  message: string;
  place?: string | undefined;
}

export function failureOf({ code, message, place, tokens, limit, line, column }: Failure): Failure {
  return { code, message, place, tokens, limit, line, column };
}

export function errorOf(failure: Failure): TokenrailError {
  const { code, message, place, ...numbers } = failureOf(failure);
  return Object.assign(new TokenrailError(code, message, place), numbers);
}

/** Whether a thrown value is a failure that tokenrail reported, as opposed to a fault. */
export function isFailure(thrown: unknown): thrown is Failure {
  return typeof (thrown as Partial<Failure> | null | undefined)?.code === "string";
}

/** The text of any thrown value. */
export function messageOf(thrown: unknown): string {
  return thrown instanceof Error || isFailure(thrown) ? thrown.message : String(thrown);
}
