/** The worker that holds one model. It runs requests one at a time, in the order that they came. */

import init, { AdapterList, inspect, onPanic, profile, selftest, Session } from "./bindings.js";
import type { Texts } from "./bindings.js";
import { type Home, shelfOf } from "./cache/prefixes.js";
import { currentCopy, withCopy, withFiles } from "./cache/session.js";
import { failureOf, isFailure, messageOf, TokenrailError } from "./error.js";
import { haltDownloads } from "./files/download.js";
import type { Files } from "./files/files.js";
import { locate } from "./files/locate.js";
import type { Source } from "./files/source.js";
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
  work: (job: Job, loaded: Session) => Promise<void>;
  /** Of a batch that has started. */
  texts?: Texts;
}

type Work<T> = (job: Job, session: Session, input: T) => Promise<void>;

let session: Session | undefined;
/** The session keeps the model's files and the encoder's, to read weights again for a trace. */
let origin: Origin | undefined;
let encoderFiles: Files | undefined;
/** A GPU takes whole batches. */
let stride = new Stride(true);
/** Requests that have not started, and batches that have given way to them, by id. */
const waiting = new Map<number, Job>();
let running: Job | undefined;
let started: Promise<string | undefined> | undefined;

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
    if (!waiting.has(id)) send({ type: "end", id });
  } catch (thrown) {
    if (isFailure(thrown)) send({ type: "end", id, failure: failureOf(thrown) });
    else crash(thrown);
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

async function resolve(id: number, sources: Source[]): Promise<void> {
  await (started ??= start());
  const locations = await Promise.all(sources.map((at) => locate(at)));
  send({ type: "output", id, output: JSON.stringify(locations) });
}

function nameOf({ folder, savedAt }: Home): string {
  return `${folder} ${savedAt}`;
}

/** `homes` are those of the adapters, the model and its draft model. */
function identityOf(build: string | undefined, homes: (Home | undefined)[]): string | undefined {
  const copies = homes.map((home) => home && nameOf(home));
  return copies.every(Boolean) ? [build, ...copies].join() : undefined;
}

async function identify(id: number, input: Jobs["identify"]["input"]): Promise<void> {
  const build = await (started ??= start());
  const copyOf = async (at: Source, isAdapter: boolean): Promise<Home | undefined> =>
    currentCopy({ ...(await locate(at)), isAdapter });
  const adapters = (input.adapters ?? []).map(([, at]) => copyOf(at, true));
  const models = [input.source, input.draftModel].flatMap((at) => (at ? copyOf(at, false) : []));
  // The load that follows will tell of any failure.
  const homes = await Promise.all([...adapters, ...models]).catch(() => [undefined]);
  send({ type: "output", id, output: identityOf(build, homes) });
}

/** A model that is taken over must not change under its user, nor be downloaded unasked. */
function withFilesOf(identity: string, build = ""): typeof withFiles {
  const isWanted = (home: Home): boolean =>
    identity.startsWith(`${build},`) && identity.includes(nameOf(home));
  return async (location, use) => {
    const ran = await withCopy(location, use, isWanted);
    if (ran) return ran;
    const cause = "the tab that ran the model has gone, and the cache no longer has that version";
    throw new TokenrailError("worker_failed", `${cause}: \`load\` it again`);
  };
}

async function load(id: number, input: Jobs["load"]["input"]): Promise<void> {
  const { source, settings, cache } = input;
  const build = await (started ??= start());
  const read = input.identity ? withFilesOf(input.identity, build) : withFiles;
  const homes: (Home | undefined)[] = [];
  const onProgress = (output: Progress): void => send({ type: "output", id, output });
  const [use, adapters] = [
    { cache: cache ? "fill" : "off", onProgress } as const,
    new AdapterList(),
  ];
  for (const [index, [name, at]] of (input.adapters ?? []).entries()) {
    const run = (files: Files): Promise<void> =>
      adapters.read(index, name, files, settings.checkWeights !== false);
    const location = { ...(await locate(at)), isAdapter: true };
    homes.push((await read(location, { ...use, run }))[2]);
  }
  const small = input.draftModel && (await locate(input.draftModel));
  if (small) {
    const run = (files: Files): Promise<void> => adapters.meet(files, settings);
    await read(small, { ...use, cache: cache ? "read" : "off", run });
  }
  const onRead = (loaded: number, total: number): void => onProgress({ loaded, total });
  const [[loaded, files], cacheUse, home] = await read(await locate(source), {
    ...use,
    run: async (files): Promise<[Session, Files]> => [
      await Session.load(files, settings, adapters, onRead),
      files,
    ],
  });
  adapters.free();
  homes.push(home);
  if (small) {
    const tell = (progress: Progress): void => onProgress({ ...progress, draft: true });
    const run = (files: Files): Promise<void> =>
      loaded.loadDrafter(files, (loaded, total) => tell({ loaded, total }));
    homes.push((await read(small, { ...use, onProgress: tell, run }))[2]);
  }
  [session, origin] = [loaded, { ...input, files, home }];
  const info = { ...session.info(), context: session.context(), cache: cacheUse };
  if (home && build) {
    const { backend, device, kernels } = info;
    const { quantize, kvCache, mtp } = settings;
    const identity = [build, home.savedAt, quantize, kvCache, !mtp, backend, device, kernels];
    session.setShelf(shelfOf(home), identity.join());
  }
  stride = new Stride(info.backend === "cpu");
  send({ type: "output", id, output: { info, identity: identityOf(build, homes) } });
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
    const [before, since] = [session.cachedTokens(), performance.now()];
    const events = job.aborted
      ? session.abort()
      : await session.advance(stride.tokens, () => job.aborted);
    stride.update(session.cachedTokens() - before, performance.now() - since);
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

/** Takes one step, and then goes to the back of the queue, so that a query need not wait for it. */
async function batch(job: Job, session: Session, request: string): Promise<void> {
  const texts = (job.texts ??= session.startBatch(request));
  const results = await session.advanceBatch(texts);
  const output = { results, left: texts.left(), tokens: texts.tokens() };
  send({ type: "output", id: job.id, output });
  await host.nextTurn();
  if (output.left > 0 && !job.aborted) waiting.set(job.id, job);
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
  waiting.set(id, { id, aborted: false, work: (job, loaded) => work(job, loaded, input) });
  if (!running) void drain();
}

async function drain(): Promise<void> {
  // A map's iterator also visits what is added meanwhile, and skips what is deleted.
  for (const [id, job] of waiting) {
    waiting.delete(id);
    running = job;
    const unloaded = (): Error => new TokenrailError("internal", "no model is loaded");
    await report(id, session ? job.work(job, session) : Promise.reject(unloaded()));
    if (!waiting.has(id)) job.texts?.free();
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
    case "locate":
      void report(id, resolve(id, data.input));
      break;
    case "identify":
      void report(id, identify(id, data.input));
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
      } else {
        waiting.get(id)?.texts?.free();
        if (waiting.delete(id)) send({ type: "end", id });
      }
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
