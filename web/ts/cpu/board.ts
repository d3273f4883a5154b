/**
 * Where the leader posts a job as a stack of tickets, and all workers take them.
 *
 * The leader waits for the tickets to be done, not for the helpers to arrive, so one that is asleep
 * or has lost its core holds nobody up unless it is in the middle of a ticket.
 */

/** The two busy counters have cache lines of their own. */
const [UNTAKEN, UNDONE, JOB, TICKETS, PAGES] = [0, 32, 64, 65, 66];
const [HELPERS_ASLEEP, LEADER_ASLEEP, BROKEN] = [96, 97, 98];
const BYTES = 512;
/** Checks before a worker sleeps: far longer than the gap between two ops, and under a millisecond. */
const SPINS = 50_000;

export type Work = (job: number, ticket: number) => void;

export class Board {
  readonly #cells: Int32Array<SharedArrayBuffer>;

  constructor(readonly buffer = new SharedArrayBuffer(BYTES)) {
    this.#cells = new Int32Array(buffer);
  }

  /** The leader's part: returns when every ticket is done, and throws if one failed. */
  share(job: number, tickets: number, pages: number, work: Work): void {
    const cells = this.#cells;
    cells[JOB] = job;
    cells[TICKETS] = tickets;
    cells[PAGES] = pages;
    Atomics.store(cells, UNDONE, tickets);
    Atomics.store(cells, UNTAKEN, tickets);
    if (Atomics.load(cells, HELPERS_ASLEEP) > 0) Atomics.notify(cells, UNTAKEN);
    this.#take(work);
    this.#await(UNDONE, LEADER_ASLEEP, false);
    if (Atomics.load(cells, BROKEN)) throw new Error("a fault in tokenrail: a thread failed");
  }

  /** A helper's part, which ends only with its worker or with a failure. */
  help(memory: WebAssembly.Memory, work: Work): never {
    let pages = 0;
    const update: Work = (job, ticket) => {
      if (pages !== this.#cells[PAGES]) {
        pages = this.#cells[PAGES] ?? 0;
        // Engines tell other workers of growth only in their own time, unless they ask.
        memory.grow(0);
      }
      work(job, ticket);
    };
    for (;;) {
      this.#await(UNTAKEN, HELPERS_ASLEEP, true);
      this.#take(update);
    }
  }

  #take(work: Work): void {
    const cells = this.#cells;
    while (Atomics.load(cells, UNTAKEN) > 0) {
      const left = Atomics.sub(cells, UNTAKEN, 1);
      if (left <= 0) return;
      try {
        work(cells[JOB] ?? 0, (cells[TICKETS] ?? 0) - left);
      } catch (thrown) {
        Atomics.store(cells, BROKEN, 1);
        throw thrown;
      } finally {
        const isLast = Atomics.sub(cells, UNDONE, 1) === 1;
        if (isLast && Atomics.load(cells, LEADER_ASLEEP) > 0) Atomics.notify(cells, UNDONE);
      }
    }
  }

  /** Spins, then sleeps, until a counter is above zero, or until it no longer is. */
  #await(counter: number, sleepers: number, positive: boolean): void {
    const cells = this.#cells;
    for (let spins = 0; ; spins++) {
      const seen = Atomics.load(cells, counter);
      if (seen > 0 === positive) return;
      if (spins < SPINS) continue;
      // Either the other side sees this count or the wait sees its change, so no call is lost.
      Atomics.add(cells, sleepers, 1);
      Atomics.wait(cells, counter, seen);
      Atomics.sub(cells, sleepers, 1);
      spins = 0;
    }
  }
}
