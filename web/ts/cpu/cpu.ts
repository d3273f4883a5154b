/** The CPU back end, as the engine's module sees it. Its helpers end with the worker that leads. */

import { messageOf, TokenrailError } from "../error.js";
import { host, startWorker } from "../host.js";
import { TURN_MS } from "../stride.js";
import { Board } from "./board.js";
import type { Assignment } from "./helper.js";
import { instantiate, readText } from "./instance.js";
import { addStack, ownMemory, sharedMemory } from "./memory.js";
import { bestInstructionSet, compile, type InstructionSet } from "./module.js";

/** Past this many, memory bandwidth has long been the limit. */
const MAX_DEFAULT_THREADS = 8;
/** With less than this for each thread, ops are too short to be worth splitting further. */
const WEIGHT_BYTES_PER_THREAD = 12 << 20;
const HELPER_TIMEOUT_MS = 20_000;

export interface Cpu {
  readonly instructionSet: InstructionSet;
  readonly threads: number;
  /** Carries out a message of `backends/wasm-bridge`. */
  call(message: Uint8Array, payload: Uint8Array): Float32Array;
  /** Lets messages be heard in the middle of a step, if they have waited long. */
  pause(): Promise<unknown> | undefined;
}

function defaultThreads(weightBytes: number): number {
  // On a large CPU, half of what a browser counts are hyperthreads or slow cores.
  const cores = Math.max(Math.min(host.cores(), 4), Math.floor(host.cores() / 2));
  return Math.min(cores, MAX_DEFAULT_THREADS, Math.floor(weightBytes / WEIGHT_BYTES_PER_THREAD));
}

/** Gives the worker once it is ready for tickets, or nothing if it can't be. */
async function startHelper(assignment: Assignment): Promise<Worker | undefined> {
  let worker: Worker | undefined;
  let timer: ReturnType<typeof setTimeout> | undefined;
  const started = await new Promise<boolean>((resolve, reject) => {
    timer = setTimeout(reject, HELPER_TIMEOUT_MS);
    worker = startWorker(
      "cpu/helper.js",
      () => new Worker(new URL("./helper.js", import.meta.url), { type: "module" }),
    );
    worker.onmessage = ({ data }: MessageEvent<boolean>) => resolve(data);
    worker.onerror = (event) => {
      event.preventDefault();
      resolve(false);
    };
    worker.postMessage(assignment);
  }).catch(() => false);
  clearTimeout(timer);
  if (!started) worker?.terminate();
  return started ? worker : undefined;
}

/** Starts helpers, and gives how many threads there then are. */
async function startHelpers(
  wanted: number,
  shared: Omit<Assignment, "thread" | "stack">,
): Promise<number> {
  const helpers = await Promise.all(
    Array.from({ length: wanted - 1 }, (_, index) =>
      startHelper({ ...shared, thread: index + 1, stack: addStack(shared.memory) }),
    ),
  );
  // Threads are numbered with no gaps.
  const running = [...helpers, undefined].indexOf(undefined);
  for (const helper of helpers.slice(running)) helper?.terminate();
  if (running < helpers.length) {
    const advice =
      "is helper.js served, with the page's isolation headers, and allowed by its CSP?";
    console.warn(`tokenrail: only ${running + 1} of ${wanted} threads started: ${advice}`);
  }
  return running + 1;
}

export async function startCpu(wanted: number | undefined, weightBytes: number): Promise<Cpu> {
  wanted ??= defaultThreads(weightBytes);
  const shared = wanted > 1 && host.sharesMemory() ? sharedMemory() : undefined;
  const [memory, board] = shared ? [shared, new Board()] : [ownMemory()];
  const instructionSet = bestInstructionSet();
  const module = await compile(instructionSet, shared !== undefined).catch((thrown: unknown) => {
    const message = `the CPU's .wasm file did not load: check that it is served (${messageOf(thrown)})`;
    throw new TokenrailError("backend_unavailable", message);
  });

  let reply: Float32Array | TokenrailError = new Float32Array();
  const work = (job: number, ticket: number): void => exports.work(job, ticket, 0);
  const exports = await instantiate(module, memory, {
    share: (job, tickets, pages) => board?.share(job, tickets, pages, work),
    replied: (values, length) => {
      reply = new Float32Array(memory.buffer, values >>> 0, length).slice();
    },
    failed: (outOfMemory, message, length) => {
      const code = outOfMemory ? "out_of_memory" : "internal";
      reply = new TokenrailError(code, readText(memory, message, length));
    },
  });
  exports.report_panics();
  const threads = board ? await startHelpers(wanted, { module, memory, board: board.buffer }) : 1;

  /** After a trap the module's memory can't be trusted. */
  let fault: TokenrailError | undefined;
  function call(message: Uint8Array, payload: Uint8Array): Float32Array {
    if (fault) throw fault;
    try {
      const address = exports.inbox(payload.length + message.length) >>> 0;
      if (address === 0) throw new Error("it is out of memory");
      const inbox = new Uint8Array(memory.buffer, address);
      inbox.set(payload);
      inbox.set(message, payload.length);
      exports.call(payload.length, message.length, threads);
    } catch (thrown) {
      const problem = `the CPU back end stopped, so load the model again: ${messageOf(thrown)}`;
      throw (fault = new TokenrailError("backend_failed", problem));
    }
    if (reply instanceof TokenrailError) throw reply;
    return reply;
  }

  let paused = 0;
  function pause(): Promise<unknown> | undefined {
    // The op that follows takes some time too.
    if (performance.now() - paused < TURN_MS / 2) return undefined;
    paused = performance.now();
    return host.nextTurn();
  }
  return { instructionSet, threads, call, pause };
}
