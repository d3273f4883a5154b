/** How much of a prompt the CPU reads in one step, so that an abort is never long in being heard. */

const STEP_MS = 70;
/** The kernels take tokens four at a time, and fewer would cost nearly as much. */
const LEAST = 4;
const MOST = 128;

export class Stride {
  tokens = LEAST;

  /** Learns from a step that added so many tokens to the cache. */
  update(added: number, milliseconds: number): void {
    if (added !== this.tokens) return;
    const fitting = Math.floor((STEP_MS * added) / milliseconds / LEAST) * LEAST;
    this.tokens = Math.max(LEAST, Math.min(fitting, 2 * added, MOST));
  }
}
