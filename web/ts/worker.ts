/** The worker that holds one model. It runs requests one at a time, in the order that they came. */

import init, { AdapterList, inspect, onPanic, profile, selftest, Session } from "./bindings.js";
import { shelfOf } from "./cache/prefixes.js";
import { withFiles } from "./cache/session.js";
import { isFailure, messageOf, TokenrailError } from "./error.js";
import { haltDownloads } from "./files/download.js";
import type { Files } from "./files/files.js";
import { locate } from "./files/locate.js";
import { host } from "./host.js";
import { loadEncoder, type Origin } from "./images/encoder.js";
import { release } from "./images/pixels.js";
import { abortPart } from "./parts.js";
import type { FromWorker, Jobs, SentImage, SentRequest, ToWorker } from "./protocol.js";
import { Stride } from "./stride.js";
import type { Progress } from "./types.js";

/** With so many tokens of a prompt still to read, its progress is worth showing. */
const LONG_PROMPT = 100;

interface Job {
  id: number;
  aborted: boolean;
  isLoading?: boolean;
}

type Work<T> = (job: Job, session: Session, input: T) => Promise<void>;

let session: Session | undefined;
/** The session keeps the model's files and the encoder's, to read weights again for a trace. */
let origin: Origin | undefined;
let encoderFiles: Files | undefined;
/** A GPU takes whole batches. */
let stride: Stride | undefined;
/** Requests that have not started, by id. */
const waiting = new Map<number, (job: Job, loaded: Session) => Promise<void>>();
let running: Job | undefined;

function send(message: FromWorker): void {
  postMessage(message);
}

/** After a trap the module's memory can't be trusted, so the page ends this worker. */
function crash(thrown: unknown): void {
  // A panic reports itself first. What traps without one is an allocation that failed.
  const hint = thrown instanceof WebAssembly.RuntimeError ? " (it may be out of memory)" : "";
  send({ type: "crash", message: messageOf(thrown) + hint });
}

/** Runs a job, and tells the page how it ended. */
async function report(id: number, job: Promise<void>): Promise<void> {
  try {
    await job;
    send({ type: "end", id });
  } catch (thrown) {
    if (isFailure(thrown)) {
      const { code, message, place } = thrown;
      send({ type: "end", id, failure: { code, message, place } });
    } else {
      crash(thrown);
    }
  }
}

/** Gives the name of the build. */
async function start(): Promise<string | undefined> {
  const module = host.compile(new URL("./bindings_bg.wasm", import.meta.url));
  const exports = await init({ module_or_path: module }).catch((thrown: unknown) => {
    const advice = "check that the .wasm file is served, and that a CSP allows 'wasm-unsafe-eval'";
    const message = `the WebAssembly module did not start: ${advice} (${messageOf(thrown)})`;
    throw new TokenrailError("worker_failed", message);
  });
  onPanic(crash);
  return Object.keys(exports).find((name) => name.startsWith("memory of build"));
}

async function describe(id: number, input: Jobs["inspect"]["input"]): Promise<void> {
  await start();
  const { source, settings, cache, headersOnly } = input;
  const onProgress = (output: Progress): void => send({ type: "output", id, output });
  const [output] = await withFiles(await locate(source), {
    cache: cache ? "read" : "off",
    onProgress,
    run: (files) =>
      inspect(files, settings, headersOnly, (loaded, total) => onProgress({ loaded, total })),
  });
  send({ type: "output", id, output });
}

async function load(id: number, input: Jobs["load"]["input"]): Promise<void> {
  const { source, settings, cache } = input;
  const build = await start();
  const onProgress = (output: Progress): void => send({ type: "output", id, output });
  const [use, adapters] = [
    { cache: cache ? "fill" : "off", onProgress } as const,
    new AdapterList(),
  ];
  for (const [index, [name, at]] of (input.adapters ?? []).entries()) {
    const run = (files: Files): Promise<void> =>
      adapters.read(index, name, files, settings.checkWeights !== false);
    const location = { ...(await locate(at)), isAdapter: true };
    await withFiles(location, { ...use, run });
  }
  const onRead = (loaded: number, total: number): void => onProgress({ loaded, total });
  const [[loaded, files], cacheUse, home] = await withFiles(await locate(source), {
    ...use,
    run: async (files): Promise<[Session, Files]> => [
      await Session.load(files, settings, adapters, onRead),
      files,
    ],
  });
  adapters.free();
  [session, origin] = [loaded, { ...input, files, home }];
  const output = { ...session.info(), context: session.context(), cache: cacheUse };
  if (home && build) {
    const { backend, device, kernels } = output;
    const { quantize, kvCache } = settings;
    const identity = [build, home.savedAt, quantize, kvCache, backend, device, kernels];
    session.setShelf(shelfOf(home), identity.join());
  }
  stride = new Stride(output.backend === "cpu");
  send({ type: "output", id, output });
}

async function check(id: number, input: Jobs["selftest"]["input"]): Promise<void> {
  await start();
  const { settings, only, variants } = input;
  const output = await selftest(settings, only, variants, (output) =>
    send({ type: "output", id, output }),
  );
  send({ type: "output", id, output });
}

async function measure(id: number, input: Jobs["profile"]["input"]): Promise<void> {
  await start();
  const measured = await profile(input.shape, input.promptTokens);
  send({ type: "output", id, output: { ...measured.profile, text: measured.text } });
}

async function storePrefix(job: Job, session: Session): Promise<void> {
  try {
    while (!job.aborted && (await session.storeMore())) await host.nextTurn();
  } catch (thrown) {
    if (!isFailure(thrown)) throw thrown;
    console.warn(`tokenrail: the prompt's cache was not stored (${thrown.message})`);
  }
}

async function generate(job: Job, session: Session, request: string): Promise<void> {
  const emit = (output: string): void => send({ type: "output", id: job.id, output });
  const warnings = await session.start(request).catch((thrown: unknown) => {
    if (job.aborted && isFailure(thrown)) return [];
    throw thrown;
  });
  emit(JSON.stringify(warnings.map((message) => ({ type: "warning", message }))));
  let reported = 0;
  while (session.isRunning()) {
    await host.nextTurn();
    const [before, started] = [session.cachedTokens(), performance.now()];
    const events = job.aborted ? session.abort() : await session.advance(stride?.tokens);
    stride?.update(session.cachedTokens() - before, performance.now() - started);
    const [read, total] = [session.promptRead(), session.promptTokens()];
    if (!job.aborted && read > reported && (reported > 0 || total - read >= LONG_PROMPT)) {
      emit(JSON.stringify([{ type: "progress", read, total }]));
      reported = read;
    }
    // Before the result, after which a page may be left or a program may end.
    if (!session.isRunning()) await storePrefix(job, session);
    emit(events);
  }
}

async function count({ id }: Job, session: Session, request: string): Promise<void> {
  send({ type: "output", id, output: await session.countTokens(request) });
}

async function trace({ id }: Job, session: Session, request: string): Promise<void> {
  send({ type: "output", id, output: await session.trace(request) });
}

async function batch(job: Job, session: Session, request: string): Promise<void> {
  session.startBatch(request);
  while (!job.aborted) {
    const output = await session.advanceBatch();
    if (!output) return;
    send({ type: "output", id: job.id, output });
    await host.nextTurn();
  }
}

/** Gets the session ready for some images. An abort is no failure. */
async function see(job: Job, session: Session, images: SentImage[] = []): Promise<void> {
  const onProgress = (progress: Progress): void =>
    send({ type: "output", id: job.id, output: { ...progress, vision: true } });
  job.isLoading = true;
  try {
    // First, so that a bad image costs no download.
    await session.setImages(images);
    encoderFiles ??= origin && (await loadEncoder(session, origin, onProgress));
  } catch (thrown) {
    if (!job.aborted || !isFailure(thrown)) throw thrown;
  } finally {
    haltDownloads((job.isLoading = false));
  }
}

function withImages(work: Work<string>): Work<SentRequest> {
  return async (job, session, { json, images }) => {
    if (!images) return work(job, session, json);
    try {
      await see(job, session, images);
      if (!job.aborted) await work(job, session, json);
    } finally {
      session.dropImages();
      release(images);
    }
  };
}

function enqueue<T>(id: number, work: Work<T>, input: T): void {
  waiting.set(id, (job, loaded) => work(job, loaded, input));
  if (!running) void drain();
}

async function drain(): Promise<void> {
  // A map's iterator also visits what is added meanwhile, and skips what is deleted.
  for (const [id, work] of waiting) {
    waiting.delete(id);
    running = { aborted: false, id };
    const unloaded = (): Error => new TokenrailError("internal", "no model is loaded");
    await report(id, session ? work(running, session) : Promise.reject(unloaded()));
    origin?.files.close();
    encoderFiles?.close();
  }
  running = undefined;
}

addEventListener("message", ({ data }: MessageEvent<ToWorker>) => {
  const { id } = data;
  switch (data.type) {
    case "inspect":
      void report(id, describe(id, data.input));
      break;
    case "load":
      void report(id, load(id, data.input));
      break;
    case "selftest":
      void report(id, check(id, data.input));
      break;
    case "profile":
      void report(id, measure(id, data.input));
      break;
    case "generate":
    case "count":
    case "trace":
      enqueue(id, withImages({ generate, count, trace }[data.type]), data.input);
      break;
    case "encoder":
      enqueue(id, see, []);
      break;
    case "batch":
      enqueue(id, batch, data.input);
      break;
    case "abort":
      if (running?.id === id) {
        running.aborted = true;
        abortPart();
        if (running.isLoading) haltDownloads(true);
      } else if (waiting.delete(id)) send({ type: "end", id });
      break;
  }
});

// A trap in an async export never settles its promise. It surfaces as one of these.
addEventListener("error", (event) => {
  event.preventDefault();
  crash(event.error ?? event.message);
});
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof WebAssembly.RuntimeError) crash(event.reason);
});
