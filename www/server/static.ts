/** A small static file server with byte ranges, for the demo and the browser tests. */

import { once } from "node:events";
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { createServer, type RequestListener, type Server } from "node:http";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { extname, join } from "node:path";
import { pipeline } from "node:stream";

/** What to serve: each URL path, without its final slash, maps to a folder or to a file. */
export type Mounts = Record<string, string>;

const TYPES: Record<string, string> = {
  ".css": "text/css; charset=utf-8",
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript; charset=utf-8",
  ".json": "application/json",
  ".mjs": "text/javascript; charset=utf-8",
  ".svg": "image/svg+xml",
  ".wasm": "application/wasm",
};

/** The file that a request names, if it is inside a mount. */
export async function findFile(
  mounts: Mounts,
  url = "/",
): Promise<{ path: string; size: number; etag: string } | undefined> {
  try {
    const wanted = decodeURIComponent(url.replace(/\?.*/, "")).replace(/\/$/, "/index.html");
    if (wanted.split(/[/\\]/).includes("..")) return undefined;
    const [mount] = Object.entries(mounts)
      .filter(([prefix]) => `${wanted}/`.startsWith(`${prefix}/`))
      .sort(([a], [b]) => b.length - a.length);
    if (!mount) return undefined;
    const path = join(mount[1], wanted.slice(mount[0].length));
    const found = await stat(path);
    const etag = `"${found.size}-${found.mtimeMs}"`;
    return found.isFile() ? { path, size: found.size, etag } : undefined;
  } catch {
    return undefined;
  }
}

/** Answers a request with a file, or with the range of it that was asked for. */
export async function serveFile(
  mounts: Mounts,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const file = await findFile(mounts, request.url);
  if (!file) {
    response.writeHead(404).end("Not found");
    return;
  }
  if (request.headers["if-none-match"] === file.etag) {
    response.writeHead(304).end();
    return;
  }
  const [range, first = "0", last] = /^bytes=(\d+)-(\d+)?$/.exec(request.headers.range ?? "") ?? [];
  const start = Number(first);
  const end = Math.min(Number(last ?? Infinity), file.size - 1);
  if (start > end) {
    if (range) response.writeHead(416, { "content-range": `bytes */${file.size}` });
    response.end();
    return;
  }
  response.writeHead(range ? 206 : 200, {
    "accept-ranges": "bytes",
    "cache-control": "no-cache",
    "content-length": end - start + 1,
    etag: file.etag,
    "content-type": TYPES[extname(file.path)] ?? "application/octet-stream",
    ...(range && { "content-range": `bytes ${start}-${end}/${file.size}` }),
  });
  // A client that hangs up part-way is ordinary, and ends both streams.
  pipeline(createReadStream(file.path, { start, end }), response, () => undefined);
}

/** Adds the headers that let a page's workers share memory, and so the CPU use several threads. */
export function isolate(response: ServerResponse): void {
  response.setHeader("cross-origin-opener-policy", "same-origin");
  response.setHeader("cross-origin-embedder-policy", "require-corp");
}

/** Starts a server that only this machine can reach. Port 0 takes any free one. */
export async function listen(
  handler: RequestListener,
  port = 0,
): Promise<{ server: Server; origin: string }> {
  const server = createServer(handler).listen(port, "127.0.0.1");
  await once(server, "listening");
  return { server, origin: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}
