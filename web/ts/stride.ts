/** How much of a prompt is read in one step, so that an abort is never long in being heard. */

interface Pace {
  milliseconds: number;
  /** Steps are multiples of this. */
  least: number;
  most: number;
}

/** The longest that work on the CPU keeps a message waiting, where it can be cut so fine. */
export const TURN_MS = 70;

/** Fewer than four tokens would cost nearly as much. */
const CPU: Pace = { milliseconds: TURN_MS, least: 4, most: 128 };
/** Small steps leave a GPU idle, so it gets longer. */
const GPU: Pace = { milliseconds: 300, least: 128, most: 512 };

export class Stride {
  tokens: number;
  readonly #pace: Pace;

  constructor(isCpu: boolean) {
    this.#pace = isCpu ? CPU : GPU;
    this.tokens = this.#pace.least;
  }

  /** Learns from a step that added so many tokens to the cache. */
  update(added: number, taken: number): void {
    if (added < this.tokens) return;
    const { milliseconds, least, most } = this.#pace;
    const fitting = Math.floor((milliseconds * added) / taken / least) * least;
    this.tokens = Math.max(least, Math.min(fitting, 2 * added, most));
  }
}
