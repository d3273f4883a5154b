/** The page's end of the worker. However the worker ends, every job that waits on it is told. */

import { errorOf, messageOf, TokenrailError } from "./error.js";
import { host, startWorker } from "./host.js";
import type { FromWorker, Jobs, ToWorker } from "./protocol.js";

/** After these, a model that is loaded again must be a new one. */
const LASTING = ["device_lost", "backend_failed"];

/** A worker, or the way to another load's. */
export interface Port {
  onmessage: ((event: MessageEvent<FromWorker>) => void) | null;
  onmessageerror: ((event: MessageEvent) => void) | null;
  onerror: ((event: ErrorEvent) => void) | null;
  postMessage(message: ToWorker, transfer: Transferable[]): void;
  terminate(): void;
  /** Told whether there are jobs. In Node, a worker that has none lets the program end. */
  keepAlive?(wanted: boolean): void;
}

/** One job's outputs, held until they are read, so that a slow reader never holds up the worker. */
class Inbox {
  owner: AbortSignal | undefined;
  #outputs: unknown[] = [];
  #end: { error: TokenrailError | undefined } | undefined;
  #wake: (() => void) | undefined;

  push(output: unknown): void {
    this.#outputs.push(output);
    this.#wake?.();
  }

  end(error?: TokenrailError): void {
    this.#end = { error };
    this.#wake?.();
  }

  async *read(): AsyncGenerator {
    for (;;) {
      if (this.#outputs.length > 0) yield* this.#outputs.splice(0);
      else if (this.#end?.error) throw this.#end.error;
      else if (this.#end) return;
      else await new Promise<void>((resolve) => (this.#wake = resolve));
    }
  }
}

function start(): Worker {
  if (!host.installed && !host.workerClass()) {
    throw new TokenrailError(
      "backend_unavailable",
      "tokenrail runs models in a worker, and there is none here: use a browser or Node",
    );
  }
  try {
    return startWorker(
      "worker.js",
      () => new Worker(new URL("./worker.js", import.meta.url), { type: "module" }),
    );
  } catch (thrown) {
    throw new TokenrailError("worker_failed", `the worker could not start (${messageOf(thrown)})`);
  }
}

export class Connection {
  readonly #worker: Port;
  readonly #onUnfit: (() => void) | undefined;
  readonly #jobs = new Map<number, Inbox>();
  #nextId = 0;
  #closed: TokenrailError | undefined;

  /** `onUnfit` is called once the worker has ended, or its device has failed. */
  constructor(port: Port = start(), onUnfit?: () => void) {
    [this.#worker, this.#onUnfit] = [port, onUnfit];
    this.#worker.onmessage = ({ data }: MessageEvent<FromWorker>) => this.#receive(data);
    this.#worker.onmessageerror = () => this.#crash("it sent a message that could not be read");
    this.#worker.onerror = (event: Event) => {
      event.preventDefault();
      const { message } = event as Partial<ErrorEvent>;
      if (message) this.#crash(message);
      else
        this.#crash("its script did not load: is worker.js served, and allowed by the page's CSP?");
    };
  }

  /**
   * Runs a job and yields its outputs. The signal, or leaving the loop, asks the worker to stop.
   * Once its `owner` has aborted, it is refused.
   */
  async *run<K extends keyof Jobs>(
    type: K,
    input: Jobs[K]["input"],
    signal?: AbortSignal,
    transfer: Transferable[] = [],
    owner?: AbortSignal,
  ): AsyncGenerator<Jobs[K]["output"]> {
    owner?.throwIfAborted();
    if (this.#closed) throw this.#closed;
    if (signal?.aborted) return;
    const id = this.#nextId++;
    const inbox = Object.assign(new Inbox(), { owner });
    const abort = (): void => {
      if (this.#jobs.has(id)) this.#worker.postMessage({ type: "abort", id }, []);
    };
    signal?.addEventListener("abort", abort);
    try {
      this.#worker.postMessage({ type, id, input } as ToWorker, transfer);
      this.#jobs.set(id, inbox);
      this.#worker.keepAlive?.(true);
      yield* inbox.read() as AsyncGenerator<Jobs[K]["output"]>;
    } finally {
      signal?.removeEventListener("abort", abort);
      abort();
      this.#forget(id);
    }
  }

  /** Stops one owner's jobs, which fail at once with its reason. */
  abandon(owner: AbortSignal): void {
    for (const [id, inbox] of this.#jobs) {
      if (inbox.owner !== owner) continue;
      inbox.end(owner.reason as TokenrailError);
      this.#worker.postMessage({ type: "abort", id }, []);
      this.#forget(id);
    }
  }

  /** Ends the worker, with its memory and GPU device. Open and later jobs fail with `error`. */
  close(error: TokenrailError): void {
    this.#closed = error;
    this.#worker.terminate();
    this.#onUnfit?.();
    for (const inbox of this.#jobs.values()) inbox.end(error);
    this.#jobs.clear();
  }

  #forget(id: number): void {
    this.#jobs.delete(id);
    this.#worker.keepAlive?.(this.#jobs.size > 0);
  }

  #crash(cause: string): void {
    if (this.#closed) return;
    const message = `the model's worker stopped, so the model must be loaded again: ${cause}`;
    this.close(new TokenrailError("worker_failed", message));
  }

  #receive(message: FromWorker): void {
    if (message.type === "crash") {
      this.#crash(message.message);
    } else if (message.type === "output") {
      this.#jobs.get(message.id)?.push(message.output);
    } else {
      const { id, failure } = message;
      if (failure && LASTING.includes(failure.code)) this.#onUnfit?.();
      this.#jobs.get(id)?.end(failure && errorOf(failure));
      this.#forget(id);
    }
  }
}

/** Runs a job in a worker of its own, until `take` makes a result of one of its outputs. */
export async function runAlone<K extends keyof Jobs, T>(
  type: K,
  input: Jobs[K]["input"],
  signal: AbortSignal | undefined,
  take: (output: Jobs[K]["output"]) => T | undefined,
): Promise<T> {
  signal?.throwIfAborted();
  const connection = new Connection();
  const close = (): void => connection.close(new TokenrailError("disposed", `${type} stopped`));
  signal?.addEventListener("abort", close);
  try {
    for await (const output of connection.run(type, input)) {
      signal?.throwIfAborted();
      const result = take(output);
      if (result !== undefined) return result;
    }
    throw new TokenrailError("internal", `${type} ended without a report`);
  } catch (thrown) {
    signal?.throwIfAborted();
    throw thrown;
  } finally {
    signal?.removeEventListener("abort", close);
    close();
  }
}
