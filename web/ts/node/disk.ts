/** Models on the disk: the user's own, and the cache. */

import * as fs from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

import { firstPart, locateFile } from "../bindings.js";
import { LAYOUT, type Listed, type Store } from "../cache/store.js";
import { messageOf, TokenrailError } from "../error.js";
import type { LocalLocation } from "../files/locate.js";

const FOLDER_MEMBER = /\.(json|safetensors|jinja)$/i;
/** The engine reads none of these, but looks for them to say why it can't load a folder. */
const FOREIGN = /^(tokenizer\.model|vocab\.txt|pytorch_model\.bin)$/;
/** A lock is a file that its holder keeps touching, since an ended worker can't remove it. */
const [HEARTBEAT_MS, STALE_MS] = [500, 5000];

/** Whatever exists on the disk comes first, and then what can't be a URL or a hub id. */
export function localPath(text: string): string | undefined {
  if (text.startsWith("file:")) return fileURLToPath(text);
  const isPath = /^(\.{0,2}[/\\]|[a-z]:[/\\]|[^/:]+$|[^/:]+\/[^/]+\.gguf$)/i.test(text);
  return isPath || fs.existsSync(text) ? resolve(text) : undefined;
}

/** The GGUFs in a folder, as far as it can be listed. */
async function ggufsIn(folder: string): Promise<string[]> {
  const names = await fs.promises.readdir(folder).catch(() => []);
  return names.filter((name) => /\.gguf$/i.test(name) && fs.existsSync(join(folder, name)));
}

export async function openPath(path: string, withOthers: boolean): Promise<LocalLocation> {
  try {
    const isFolder = fs.statSync(path).isDirectory();
    const { gguf, standIns } = locateFile(isFolder ? "config.json" : basename(path));
    const folder = isFolder ? path : dirname(path);
    const belongs = (name: string): boolean =>
      gguf === undefined
        ? FOLDER_MEMBER.test(name) || FOREIGN.test(name)
        : firstPart(name) === firstPart(gguf);
    // A single file may be in a folder that can't be listed.
    const names = gguf === undefined || /-of-/i.test(gguf) ? fs.readdirSync(folder) : [gguf];
    const blobs = new Map<string, Blob>();
    // An encoder asks for `1_Pooling/config.json`, and may for `2_Dense/model.safetensors`.
    const within = (name: string): string[] => [`${name}/config.json`, `${name}/model.safetensors`];
    const inner = gguf === undefined ? names.flatMap(within) : [];
    const modules = inner.filter((name) => fs.existsSync(join(folder, name)));
    const others = withOthers ? await ggufsIn(folder) : [];
    for (const name of [...names.filter(belongs), ...modules, ...others]) {
      blobs.set(name, await fs.openAsBlob(join(folder, name)));
    }
    for (const [name, file] of standIns) {
      const blob = file === undefined ? undefined : blobs.get(file);
      if (blob) blobs.set(name, blob);
      else blobs.delete(name);
    }
    return { blobs, gguf };
  } catch (thrown) {
    const code = (thrown as NodeJS.ErrnoException).code === "ENOENT" ? "model_not_found" : "io";
    throw new TokenrailError(code, `${path}: it can't be opened (${messageOf(thrown)})`, path);
  }
}

function tryLock(path: string): (() => void) | undefined {
  const touched = fs.statSync(path, { throwIfNoEntry: false })?.mtimeMs;
  if (touched !== undefined && Date.now() - touched > STALE_MS) fs.rmSync(path, { force: true });
  let file: number;
  try {
    file = fs.openSync(path, "wx");
  } catch (thrown) {
    if ((thrown as NodeJS.ErrnoException).code === "EEXIST") return undefined;
    throw thrown;
  }
  const touch = (): void => fs.futimesSync(file, new Date(), new Date());
  let heartbeat: NodeJS.Timeout | undefined = setInterval(touch, HEARTBEAT_MS).unref();
  return () => {
    if (!heartbeat) return;
    clearInterval(heartbeat);
    heartbeat = undefined;
    fs.closeSync(file);
    fs.rmSync(path, { force: true });
  };
}

export async function openStore(folder = LAYOUT): Promise<Store> {
  const { TOKENRAIL_CACHE, XDG_CACHE_HOME } = process.env;
  const [own, common] = [TOKENRAIL_CACHE, XDG_CACHE_HOME].map((dir) =>
    dir === "" ? undefined : dir,
  );
  const root = join(own ?? join(common ?? join(homedir(), ".cache"), "tokenrail"), "js", folder);
  await fs.promises.mkdir(root, { recursive: true });
  return {
    entries: async () =>
      (await fs.promises.readdir(root)).filter((name) => !name.endsWith(".lock")),
    async file(entry, name) {
      const path = join(root, entry, name);
      return fs.existsSync(path) ? await fs.openAsBlob(path) : undefined;
    },
    list: async (entry) =>
      (await fs.promises.readdir(join(root, entry))).flatMap((name): Listed[] => {
        const stats = fs.statSync(join(root, entry, name), { throwIfNoEntry: false });
        return stats ? [[name, stats.size, stats.mtimeMs]] : [];
      }),
    async open(entry, name, isPrivate) {
      await fs.promises.mkdir(join(root, entry), { recursive: true });
      const flags = fs.constants.O_RDWR | fs.constants.O_CREAT;
      const file = fs.openSync(join(root, entry, name), flags, isPrivate ? 0o600 : 0o666);
      return {
        size: () => fs.fstatSync(file).size,
        read: (into, at) => fs.readSync(file, into, 0, into.length, at),
        write: (bytes, at) => fs.writeSync(file, bytes, 0, bytes.length, at),
        truncate: (size) => fs.ftruncateSync(file, size),
        close() {
          try {
            fs.fsyncSync(file);
          } finally {
            fs.closeSync(file);
          }
        },
      };
    },
    remove: (entry, name = "") =>
      fs.promises.rm(join(root, entry, name), { recursive: true, force: true }),
    tryLock: (entry) => Promise.resolve(join(root, `${entry}.lock`)).then(tryLock),
  };
}
