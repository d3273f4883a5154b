/** One op of a model, over all the tokens that it ran on. */
export interface OpTrace {
  /** Its kind, such as `linear` or `attention`. */
  op: string;
  /** Counted from 0. The embedding and the output head are in none. */
  layer?: number;
  /** The tensors that it reads. */
  weights: string[];
  /** The least of its finite results. */
  min: number;
  /** The greatest. */
  max: number;
  /** Their root mean square. */
  rms: number;
  /** How many results are NaN or infinite. */
  nonFinite: number;
  /** The largest relative distance of a sampled row from the reference's, if both are finite. */
  error?: number;
  /** Whether the CPU reference agrees, if it could be asked. */
  agrees?: boolean;
}

/** The op at which things went wrong. */
export interface Fault {
  /** Its place in `ops`. */
  index: number;
  /** The position of the token whose row is wrong. */
  position: number;
  /** `model` if the reference fails too, `backend` if it doesn't, `unknown` if it had no weights. */
  blame: "model" | "backend" | "unknown";
  /** The layer, the op and its tensors, in words. */
  place: string;
  /** What happened, and what to do. */
  message: string;
}

/** What each op of a model computed for one request. */
export interface Trace {
  steps: number;
  tokens: number;
  /** Each op that ran, in order. */
  ops: OpTrace[];
  /** The first op that disagrees with the reference, or else the first that is not finite. */
  fault?: Fault;
  /** Why the weights could not be read again, if they couldn't. */
  unchecked?: string;
}
