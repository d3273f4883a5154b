/** A model server that can misbehave, and what a browser's storage can do wrong. */

import { readFileSync } from "node:fs";

import type { Page } from "playwright-core";

import { findFile } from "../../www/server/static.js";
import { mounts, type Quirk, serve } from "./harness.js";

export class Network {
  /** Refuses every connection. */
  down = false;
  /** Each number in turn is how many bytes of weights a response gets before it is dropped. */
  drops: number[] = [];
  /** Holds responses for weights half-way, until it settles. */
  gate: Promise<unknown> | undefined;
  /** Where each request for weights started. */
  starts: number[] = [];
  origin = "";

  /** On an origin of its own, which allows any other. */
  static async start(quirk?: Quirk): Promise<Network> {
    const network = new Network();
    network.origin = await serve(async (request, response) => {
      if (network.down) return !!request.socket.destroy();
      response.setHeader("access-control-allow-origin", "*");
      response.setHeader("access-control-allow-headers", "authorization, range");
      response.setHeader("access-control-expose-headers", "*");
      if (request.method === "OPTIONS") return !!response.writeHead(204).end();
      if (await quirk?.(request, response)) return true;
      const file = await findFile(mounts, request.url);
      if (!file || !/\.(gguf|safetensors)$/.test(file.path)) return false;
      const start = Number(/\d+/.exec(request.headers.range ?? "0")?.[0]);
      network.starts.push(start);
      const body = readFileSync(file.path).subarray(start);
      const range = `bytes ${start}-${file.size - 1}/${file.size}`;
      const headers = { "content-length": body.length, "content-range": range, etag: file.etag };
      const [dropAt, half] = [network.drops.shift(), body.length >> 1];
      response.writeHead(206, headers).write(body.subarray(0, dropAt ?? half));
      // A browser throws away what it has not yet handed on when a connection fails.
      if (dropAt !== undefined) setTimeout(() => response.destroy(), 500);
      else void Promise.resolve(network.gate).then(() => response.end(body.subarray(half)));
      return true;
    });
    return network;
  }

  /** Closes the gate, and gives the way to open it. */
  hold(): () => void {
    let release = (): void => undefined;
    this.gate = new Promise<void>((resolve) => (release = resolve));
    return release;
  }
}

/** Has Chromium allow the page's origin only so many bytes. */
export async function limitQuota(page: Page, quotaSize?: number): Promise<void> {
  const session = await page.context().newCDPSession(page);
  const origin = new URL(page.url()).origin;
  await session.send("Storage.overrideQuotaForOrigin", { origin, ...(quotaSize && { quotaSize }) });
}

/** Makes the newest worker's GPU vanish at its next step. */
export async function loseDevice(page: Page): Promise<void> {
  await page.workers().at(-1)?.evaluate(`{ const { createCommandEncoder } = GPUDevice.prototype;
    GPUDevice.prototype.createCommandEncoder = function (...args) {
      this.destroy();
      return createCommandEncoder.apply(this, args);
    } }; null`);
}

export async function until(condition: () => boolean | Promise<boolean>): Promise<void> {
  for (const deadline = Date.now() + 60_000; !(await condition());) {
    if (Date.now() > deadline) throw new Error(`it never came to pass: ${condition.toString()}`);
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}
