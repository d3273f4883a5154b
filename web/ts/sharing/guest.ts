/** Uses a model that another load holds, and finds it a new home if that one goes. */

import { Connection, type Port } from "../connection.js";
import { TokenrailError } from "../error.js";
import type { FromWorker, Jobs, Loaded, ToWorker } from "../protocol.js";
import { unlessAborted } from "../request.js";
import type { Progress } from "../types.js";
import { acquire, holdLock, type Runner, type Wish } from "./holder.js";
import { type FromGuest, imagesOf, type Posted, type ToGuest } from "./messages.js";

const PING_MS = 250;
/** A holder that answers no ping for this long has frozen, or its page is stuck. */
const PATIENCE_MS = 5000;
/** It must also have missed so many, since it may be this page that stood still. */
const MISSED_PINGS = 3;

class Gone extends TokenrailError {
  constructor() {
    super("worker_failed", "the tab that ran the model closed or froze: send the request again");
  }
}

function posted(image: Posted): Posted {
  const { source, ...rest } = image;
  if (!(source instanceof ImageBitmap)) return image;
  const { width, height } = source;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  if (!context) throw new TokenrailError("out_of_memory", `${image.place}: no canvas can hold it`);
  context.drawImage(source, 0, 0);
  return { ...rest, pixels: context.getImageData(0, 0, width, height) };
}

/** A connection to a holder's worker. It closes with `Gone` if the holder goes or freezes. */
async function visit(holder: string, until: AbortSignal): Promise<Connection> {
  const [guest, left] = [`tokenrail guest ${crypto.randomUUID()}`, new AbortController()];
  await holdLock(guest, left.signal);
  const [outgoing, incoming] = [new BroadcastChannel(holder), new BroadcastChannel(guest)];
  const send = (message: FromGuest["message"]): void => outgoing.postMessage({ guest, message });
  const lose = (): void => connection.close(new Gone());
  const leave = (): void => connection.close(until.reason as TokenrailError);
  let timer: ReturnType<typeof setInterval> | undefined;
  let [heardAt, missed] = [0, 0];

  function ping(): void {
    if (++missed > MISSED_PINGS && performance.now() - heardAt > PATIENCE_MS) lose();
    else send({ type: "ping" });
  }

  const port: Port = {
    onmessage: null,
    onmessageerror: null,
    onerror: null,
    postMessage(message: ToWorker) {
      const input = "input" in message ? message.input : undefined;
      const images = imagesOf(input)?.map(posted);
      send(
        images ? ({ ...message, input: { ...(input as object), images } } as ToWorker) : message,
      );
    },
    keepAlive(hasJobs) {
      if (!hasJobs) {
        clearInterval(timer);
        timer = undefined;
      } else if (timer === undefined) {
        [heardAt, missed, timer] = [performance.now(), 0, setInterval(ping, PING_MS)];
      }
    },
    terminate() {
      clearInterval(timer);
      until.removeEventListener("abort", leave);
      outgoing.close();
      incoming.close();
      left.abort();
    },
  };
  const connection = new Connection(port);
  incoming.onmessageerror = lose;
  incoming.onmessage = (event: MessageEvent<ToGuest>) => {
    [heardAt, missed] = [performance.now(), 0];
    if (event.data.type !== "pong") port.onmessage?.(event as MessageEvent<FromWorker>);
  };
  const watch = { mode: "shared", signal: left.signal } as const;
  navigator.locks.request(holder, watch, () => left.signal.aborted || lose()).catch(() => false);
  send({ type: "hello" });
  port.keepAlive?.(true);
  until.addEventListener("abort", leave);
  if (until.aborted) leave();
  return connection;
}

/** Once the holder is gone, jobs that had not begun go to a successor, and so do later ones. */
function outliving(connection: Connection, { info, identity }: Loaded, wish: Wish): Runner {
  let successor: Promise<Runner> | undefined;

  async function* run<K extends keyof Jobs>(
    type: K,
    input: Jobs[K]["input"],
    signal?: AbortSignal,
    transfer: Transferable[] = [],
  ): AsyncGenerator<Jobs[K]["output"]> {
    let hasBegun = false;
    try {
      for await (const output of connection.run(type, input, signal)) {
        hasBegun = true;
        yield output;
      }
    } catch (thrown) {
      wish.until.throwIfAborted();
      if (!(thrown instanceof Gone)) throw thrown;
      if (signal?.aborted) return;
      if (hasBegun) throw thrown;
      successor ??= acquire(wish).catch((failure: unknown) => {
        successor = undefined;
        throw failure;
      });
      const next = await unlessAborted(successor, signal).catch((failure: unknown) => {
        wish.until.throwIfAborted();
        if (!signal?.aborted) throw failure;
      });
      if (next) yield* next.run(type, input, signal, transfer);
    } finally {
      for (const moved of transfer) if (moved instanceof ImageBitmap) moved.close();
    }
  }

  return { info: { ...info, cache: "hit" }, identity, run };
}

/** Which model a load would give from the cache, if the server has no newer one. */
async function identify(own: Connection, { input }: Wish): Promise<string | undefined> {
  for await (const identity of own.run("identify", input)) return identity;
  return undefined;
}

/** Waits for a holder's model. The last progress is kept back, in case it is not the one wanted. */
async function loadedBy(
  connection: Connection,
  onProgress: (progress: Progress) => void,
): Promise<[Loaded | undefined, Progress | undefined]> {
  let loaded: Loaded | undefined;
  let last: Progress | undefined;
  try {
    // The holder needs no input, which has the token and would go where the whole origin can read.
    for await (const output of connection.run("load", undefined as never)) {
      if ("info" in output) loaded = output;
      else if (output.loaded === output.total) last = output;
      else onProgress(output);
    }
  } catch (thrown) {
    if (!(thrown instanceof Gone)) throw thrown;
    loaded = undefined;
  }
  return [loaded, last];
}

/** Joins the first holder that has just what `own` would load, and waits for any that is loading. */
export async function join(
  wish: Wish,
  holders: string[],
  own: Connection,
  onProgress: (progress: Progress) => void,
): Promise<Runner | undefined> {
  const { until, after } = wish;
  // All are pinged from now on, so that the frozen ones cost one wait between them.
  const visits = await Promise.all(
    holders
      .filter((name) => name !== after?.name)
      .map(async (name) => [name, await visit(name, until)] as const),
  );
  let joined: Connection | undefined;
  try {
    for (const [name, connection] of visits) {
      const [loaded, last] = await loadedBy(connection, onProgress);
      const identity = loaded && (after?.identity ?? (await identify(own, wish)));
      if (identity && identity === loaded.identity) {
        if (last) onProgress(last);
        joined = connection;
        const next = { ...wish, onProgress: undefined, after: { name, identity } };
        return outliving(connection, loaded, next);
      }
      connection.close(new Gone());
    }
    return undefined;
  } finally {
    for (const [, connection] of visits) if (connection !== joined) connection.close(new Gone());
  }
}
