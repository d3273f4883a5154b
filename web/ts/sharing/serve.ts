/** Runs guests' jobs on a holder's worker. */

import { failureOf, isFailure, messageOf } from "../error.js";
import type { FromWorker, SentImage, ToWorker } from "../protocol.js";
import type { Holder } from "./holder.js";
import { type FromGuest, imagesOf, type Posted, type ToGuest } from "./messages.js";

type Job = Exclude<ToWorker, { type: "abort" }>;

async function restored({ pixels, ...image }: Posted): Promise<SentImage> {
  return pixels ? { ...image, source: await createImageBitmap(pixels) } : image;
}

/** Serves a guest until its lock is free, which is when it is disposed or its tab is gone. */
function admit(
  holder: Holder,
  name: string,
  onGone: () => void,
): (message: Exclude<FromGuest["message"], { type: "hello" }>) => void {
  let channel: BroadcastChannel | undefined = new BroadcastChannel(name);
  const jobs = new Map<number, AbortController>();
  let onPing: (() => void) | undefined;
  const send = (message: ToGuest): void => channel?.postMessage(message);

  holder.users++;
  void navigator.locks.request(name, () => {
    channel?.close();
    channel = undefined;
    for (const job of jobs.values()) job.abort();
    onGone();
    holder.leave();
  });

  async function run({ type, id, input }: Job, signal: AbortSignal): Promise<void> {
    const emit = (output: unknown): void => send({ type: "output", id, output } as FromWorker);
    if (type === "load") {
      onPing = () => holder.progress && emit(holder.progress);
      const loaded = await holder.loaded;
      onPing();
      onPing = undefined;
      emit(loaded);
      return;
    }
    const posted = imagesOf(input);
    const images = posted && (await Promise.all(posted.map(restored)));
    const bitmaps = images?.flatMap(({ source }) => (source instanceof ImageBitmap ? source : []));
    const whole = (images ? { ...(input as object), images } : input) as never;
    for await (const output of holder.connection.run(type, whole, signal, bitmaps)) emit(output);
  }

  return (message) => {
    if (message.type === "ping") {
      send({ type: "pong" });
      onPing?.();
    } else if (message.type === "abort") {
      jobs.get(message.id)?.abort();
    } else {
      const [{ id }, job] = [message, new AbortController()];
      jobs.set(id, job);
      void run(message, job.signal)
        .then(
          () => send({ type: "end", id }),
          (thrown: unknown) => {
            const fault = { code: "internal", message: messageOf(thrown) } as const;
            send({ type: "end", id, failure: isFailure(thrown) ? failureOf(thrown) : fault });
          },
        )
        .finally(() => jobs.delete(id));
    }
  };
}

/** Gives the function that takes guests' messages. */
export function serve(holder: Holder): (sent: FromGuest) => void {
  const guests = new Map<string, ReturnType<typeof admit>>();
  return ({ guest, message }) => {
    // Any other message may come after its guest has left.
    if (message.type === "hello") {
      const forget = (): void => void guests.delete(guest);
      guests.set(guest, admit(holder, guest, forget));
    } else {
      guests.get(guest)?.(message);
    }
  };
}
