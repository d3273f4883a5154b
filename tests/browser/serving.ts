/** Runs `tokenrail serve`. */

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";

export interface Serving {
  url: string;
  child: ChildProcess;
  /** What it has logged so far, up to the last 64 KiB. */
  log(): string;
  /** The value of a metric, by its name and labels without the prefix. */
  metric(name: string): Promise<number>;
}

/** It stores prefixes only if it is given a folder for its `caches`. */
export async function startServer(
  binary: string,
  args: string[],
  caches?: string,
): Promise<Serving> {
  const stores = caches === undefined ? ["--prefix-cache", "0"] : [];
  const child = spawn(binary, ["serve", "--backend", "cpu", "--port", "0", ...stores, ...args], {
    env: { ...process.env, ...(caches !== undefined && { XDG_CACHE_HOME: caches }) },
  });
  let log = "";
  child.stderr.on("data", (chunk) => (log = (log + String(chunk)).slice(-65536)));
  const printed = await Promise.race([once(child.stdout, "data"), once(child, "close")]);
  const [url] = /http:\S+/.exec(String(printed)) ?? [];
  if (!url) throw new Error(`the server did not start: ${log}`);
  async function metric(name: string): Promise<number> {
    const lines = (await (await fetch(`${url}/metrics`)).text()).split("\n");
    return Number(lines.find((line) => line.startsWith(`tokenrail_${name} `))?.split(" ")[1] ?? 0);
  }
  return { url, child, log: () => log, metric };
}
