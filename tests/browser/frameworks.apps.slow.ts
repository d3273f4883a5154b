/** The package under Next on the server, and under LangChain. `tests/apps` names their versions. */

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test, type TestContext } from "node:test";
import { promisify } from "node:util";

import { listen } from "../../www/server/static.js";
import { project } from "./harness.js";
import { RETRIEVAL } from "./retrieval.js";
import { scripted, TIDES } from "./scripted.js";

// Not in `project`, whose lock file Next would take for that of a workspace.
const app = mkdtempSync(join(tmpdir(), "tokenrail-app-"));
after(() => rmSync(app, { recursive: true }));
const env = { ...process.env, NEXT_TELEMETRY_DISABLED: "1", MODEL: scripted(TIDES, 2048) };
const NEXT = "node_modules/next/dist/bin/next";

async function run(program: string, ...args: string[]): Promise<string> {
  const { stdout, stderr } = await promisify(execFile)(program, args, { cwd: app, env });
  return stdout + stderr;
}

mkdirSync(join(app, "app/reply"), { recursive: true });
cpSync("tests/apps/package.json", join(app, "package.json"));
await run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline");
const PACKAGE = "node_modules/tokenrail";
cpSync(join(project, PACKAGE), join(app, PACKAGE), { recursive: true });

// It uses each thing that the package finds by a path: both workers, and both kinds of module.
const ROUTE = `import { load } from "tokenrail";
  import { openAI } from "tokenrail/openai";

  export async function POST(request) {
    const model = await load(process.env.MODEL, { threads: 2 });
    const { choices } = await openAI(model).chat.completions.create(await request.json());
    await model.dispose();
    return Response.json([model.threads, choices[0].message.content]);
  }`;
writeFileSync(join(app, "app/reply/route.js"), ROUTE);

/** Starts a server of Next's on a free port, and asks its route. */
async function assertAnswers(t: TestContext, cwd: string, ...args: string[]): Promise<void> {
  const where = { HOSTNAME: "127.0.0.1", PORT: String(await freePort()) };
  const child = spawn("node", args, { cwd, env: { ...env, ...where } });
  t.after(() => child.kill());
  let log = "";
  await new Promise((resolve, reject) => {
    for (const output of [child.stdout, child.stderr])
      output.on("data", (text) => (log += String(text)).includes("Ready") && resolve(undefined));
    child.on("exit", () => reject(new Error(log)));
  });
  const body = JSON.stringify({ messages: [{ role: "user", content: "5.8 metres" }] });
  const response = await fetch(`http://127.0.0.1:${where.PORT}/reply`, { method: "POST", body });
  assert.equal(await response.text(), '[2,"The tide is high."]', log);
}

async function freePort(): Promise<number> {
  const { server, origin } = await listen(() => undefined);
  await new Promise((resolve) => server.close(resolve));
  return Number(new URL(origin).port);
}

const LOCAL = ["--hostname", "127.0.0.1"];

test("a route handler loads a model in Next's dev server", (t) =>
  assertAnswers(t, app, NEXT, "dev", ...LOCAL));

for (const bundler of ["turbopack", "webpack"]) {
  test(`and in Next's build by ${bundler}, with no configuration`, async (t) => {
    assert.doesNotMatch(await run("node", NEXT, "build", `--${bundler}`), /warning/i);
    await assertAnswers(t, app, NEXT, "start", ...LOCAL);
  });
}

test("and in a standalone build that has been moved", async (t) => {
  writeFileSync(join(app, "next.config.js"), 'export default { output: "standalone" };');
  await run("node", NEXT, "build");
  const moved = mkdtempSync(join(tmpdir(), "tokenrail-standalone-"));
  cpSync(join(app, ".next/standalone"), moved, { recursive: true });
  await assertAnswers(t, moved, "server.js").finally(() => rmSync(moved, { recursive: true }));
});

test("LangChain calls, streams and embeds through the package's fetch", async () => {
  const program = `import { ChatOpenAI, OpenAIEmbeddings } from "@langchain/openai";
    import { load } from "tokenrail";
    import { createFetch } from "tokenrail/fetch";

    const on = (source) => ({ apiKey: "none", configuration: { fetch: createFetch(load(source)) } });
    const chat = new ChatOpenAI({ model: "local", ...on(process.env.MODEL) });
    const parameters = { type: "object", properties: { port: { type: "string" } } };
    const tools = [{ type: "function", function: { name: "get_tide", parameters } }];
    const { tool_calls } = await chat.bindTools(tools).invoke("The tide at Brest?");
    let text = "";
    for await (const { content } of await chat.stream("5.8 metres")) text += content;
    const embedder = new OpenAIEmbeddings(on(${JSON.stringify(join(RETRIEVAL, "mpnet"))}));
    const length = Math.hypot(...(await embedder.embedQuery("a cod")));
    console.log(JSON.stringify([tool_calls[0].args, text, length.toFixed(3)]));`;
  writeFileSync(join(app, "chain.js"), program);
  const printed = await run("node", "chain.js");
  assert.match(printed, /^\[\{"port":"Brest"\},"The tide is high\.","1\.000"\]$/m);
});
