/** What `cargo xtask demo` runs: serves the built page, and a GGUF as the page's default model. */

import { basename } from "node:path";

import { isolate, listen, serveFile } from "./static.js";

const [site, model, port, mmproj] = process.argv.slice(2);
if (!site || !model) throw new Error("usage: main.js SITE MODEL.gguf [PORT [MMPROJ.gguf]]");

// The package knows a GGUF's URL by its ending, and looks for its image encoder under this name.
const name = basename(model).replace(/(\.gguf)?$/i, ".gguf");
const mounts = {
  "": site,
  [`/models/${name}`]: model,
  ...(mmproj && { [`/models/mmproj-${name}`]: mmproj }),
};
const config = JSON.stringify({ model: `./models/${encodeURIComponent(name)}` });

try {
  const { origin } = await listen(
    (request, response) => {
      isolate(response);
      if (request.url !== "/demo.json") void serveFile(mounts, request, response);
      else response.writeHead(200, { "content-type": "application/json" }).end(config);
    },
    Number(port ?? 0),
  );
  console.log(`Open ${origin}/ in a browser. Ctrl-C stops the server.`);
} catch (error) {
  console.error(`error: the server could not start: choose another --port (${String(error)})`);
  process.exitCode = 1;
}
