/** A worker that does nothing but take tickets. */

import { Board } from "./board.js";
import { instantiate } from "./instance.js";

/** The one message that a helper gets. It answers with whether it has started. */
export interface Assignment {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  board: SharedArrayBuffer;
  thread: number;
  stack: number;
}

function onlyLeader(): never {
  throw new Error("a fault in tokenrail: a helper was asked to lead");
}

async function help({ module, memory, board, thread, stack }: Assignment): Promise<void> {
  const leader = { share: onlyLeader, replied: onlyLeader, failed: onlyLeader };
  const exports = await instantiate(module, memory, leader).catch(() => undefined);
  postMessage(exports !== undefined);
  if (!exports) return;
  exports.__stack_pointer.value = stack;
  new Board(board).help(memory, (job, ticket) => exports.work(job, ticket, thread));
}

addEventListener("message", ({ data }: MessageEvent<Assignment>) => void help(data));
