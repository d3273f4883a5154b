/**
 * One worker for all the loads of a model, in a page and in its site's tabs. The first load holds
 * the worker, and says so by a Web Lock, which the browser takes back however the tab ends. Later
 * loads are its guests. What only they need, `guest.ts` and `serve.ts`, is fetched when one comes.
 */

import { Connection } from "../connection.js";
import { digest } from "../digest.js";
import { TokenrailError } from "../error.js";
import { host } from "../host.js";
import type { Jobs, Loaded } from "../protocol.js";
import { unlessAborted } from "../request.js";
import type { Progress } from "../types.js";
import type { FromGuest } from "./messages.js";

/** Another tab takes a moment to make its claim, unless it has frozen. */
const CLAIM_MS = 3000;

/** A model that is wanted, until a signal aborts with the error for its unfinished jobs. */
export interface Wish {
  input: Jobs["load"]["input"];
  share: boolean;
  until: AbortSignal;
  onProgress?: ((progress: Progress) => void) | undefined;
  /** The holder that this model is to be taken over from, and what it held. */
  after?: { name: string; identity: string };
}

/** A loaded model, wherever its worker is. */
export interface Runner extends Loaded {
  run: <K extends keyof Jobs>(
    type: K,
    input: Jobs[K]["input"],
    signal?: AbortSignal,
    transfer?: Transferable[],
  ) => AsyncGenerator<Jobs[K]["output"]>;
}

export interface Holder {
  connection: Connection;
  /** The worker ends with the last of them. */
  users: number;
  leave: () => void;
  progress?: Progress;
  loaded: Promise<Loaded>;
}

/** Resolves once the lock is held. It is let go when the signal aborts. */
export function holdLock(name: string, until: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    const hold = (): Promise<unknown> => {
      resolve();
      return unlessAborted(new Promise(() => undefined), until);
    };
    navigator.locks.request(name, hold).catch(reject);
  });
}

/** Takes a name as a holder of a model. Gives it, and those of earlier holders, newest first. */
async function claim({ input }: Wish, own: Connection, until: AbortSignal): Promise<string[]> {
  const { source, mmproj, draftModel, adapters = [], cache } = input;
  const sources = [source, mmproj ?? source, draftModel ?? source, ...adapters.map(([, at]) => at)];
  if (!host.isBrowser || !cache || !sources.every((it) => "name" in it)) return [];
  // Only the worker can tell a relative URL from a Hugging Face id.
  let located: string | undefined;
  for await (located of own.run("locate", sources));
  const key = JSON.stringify([crossOriginIsolated, located, input], (field, value: unknown) =>
    field === "base" || field === "name" ? undefined : value,
  );
  // The whole origin can read names, and the key has the token.
  const kind = `tokenrail model v1 ${await digest("SHA-256", new Blob([key]))}`;
  // One claim at a time, so that no two loads wait for each other.
  return navigator.locks.request(kind, { signal: AbortSignal.timeout(CLAIM_MS) }, async () => {
    const { held = [] } = await navigator.locks.query();
    const name = `${kind} ${Date.now()} ${crypto.randomUUID()}`;
    await holdLock(name, until);
    const others = held.flatMap((lock) => (lock.name?.startsWith(`${kind} `) ? lock.name : []));
    return [name, ...new Set(others.sort().reverse())];
  });
}

/** Loads a model, or joins a load that has it. */
export async function acquire(wish: Wish): Promise<Runner> {
  const { input, until, after } = wish;
  until.throwIfAborted();
  const resigned = new AbortController();
  const connection = new Connection(undefined, () => resigned.abort());
  let channel: BroadcastChannel | undefined;
  let announce: ((loaded: Loaded) => void) | undefined;
  const holder: Holder = {
    connection,
    users: 1,
    leave() {
      if (--holder.users === 0) close();
    },
    loaded: new Promise((resolve) => (announce = resolve)),
  };
  function close(): void {
    connection.close(new TokenrailError("disposed", "the model was disposed"));
    channel?.close();
  }
  function onProgress(progress: Progress): void {
    until.throwIfAborted();
    holder.progress = progress;
    wish.onProgress?.(progress);
  }

  // Ending the worker also cancels its downloads, and needs no help from a busy worker.
  until.addEventListener("abort", close);
  try {
    // A page without HTTPS has no locks, and keeps its model to itself.
    const claiming = wish.share ? claim(wish, connection, resigned.signal).catch(() => []) : [];
    const [name, ...others] = await unlessAborted(claiming, until);
    if (name) {
      let serving: Promise<(sent: FromGuest) => void> | undefined;
      (channel = new BroadcastChannel(name)).onmessage = ({ data }: MessageEvent<FromGuest>) => {
        serving ??= import("./serve.js").then(({ serve }) => serve(holder));
        serving.then(
          (receive) => receive(data),
          () => resigned.abort(),
        );
      };
    }
    if (others.length > 0) {
      const script = import("./guest.js").catch(() => undefined);
      const guest = await unlessAborted(script, until);
      const joined = await guest?.join(wish, others, connection, onProgress);
      if (joined) {
        close();
        return joined;
      }
    }
    for await (const output of connection.run("load", { ...input, identity: after?.identity })) {
      if ("info" in output) {
        until.throwIfAborted();
        if (!output.identity) resigned.abort();
        announce?.(output);
        until.addEventListener("abort", () => {
          connection.abandon(until);
          holder.leave();
        });
        return {
          ...output,
          run: (type, input, signal, transfer) =>
            connection.run(type, input, signal, transfer, until),
        };
      }
      onProgress(output);
    }
    throw new TokenrailError("internal", "loading ended without a model");
  } catch (thrown) {
    close();
    throw thrown;
  } finally {
    until.removeEventListener("abort", close);
  }
}
