/** Real coding agents and Python's frameworks, against the server's defaults and a scripted model. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { test } from "node:test";

import { project, provided } from "./harness.js";
import { calling, type Script, serveScript, TIDES } from "./scripted.js";
import type { Serving } from "./serving.js";

interface Run {
  program: string;
  args: string[];
  env?: Record<string, string>;
}

/** Runs a program with a home of its own and none of the user's keys, and gives what it prints. */
function run({ program, args, env }: Run, cwd: string): Promise<string> {
  const HOME = mkdtempSync(join(project, "home-"));
  const options = { cwd, env: { PATH: process.env.PATH, HOME, ...env }, timeout: 300_000 };
  return new Promise((done) => {
    const child = execFile(program, args, options, (failure, stdout, stderr) =>
      done(failure ? `failed: ${stdout}${stderr}` : stdout),
    );
    child.stdin?.end();
  });
}

const installed = (name: string): string => join(provided("AGENTS"), "node_modules/.bin", name);
const TASK = "Say what note.txt holds.";

// Each is set up as the guide says, and has all its other use of the network turned off.
const claude = (url: string, ...args: string[]): Run => ({
  program: installed("claude"),
  args: ["--print", TASK, ...args],
  env: {
    ...{ ANTHROPIC_BASE_URL: url, ANTHROPIC_AUTH_TOKEN: "unused" },
    ...{ CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1", DISABLE_AUTOUPDATER: "1" },
  },
});

const codex = (url: string, ...args: string[]): Run => ({
  program: installed("codex"),
  args: [
    ...["exec", "--skip-git-repo-check", ...args, TASK],
    ...[
      "model_provider=tokenrail",
      `model_providers.tokenrail={name="tokenrail",base_url="${url}/v1"}`,
      ...["analytics.enabled=false", "check_for_update_on_startup=false", "features.plugins=false"],
    ].flatMap((setting) => ["--config", setting]),
  ],
});

function opencode(url: string): Run {
  const options = { baseURL: `${url}/v1` };
  const tokenrail = { npm: "@ai-sdk/openai-compatible", options, models: { local: {} } };
  const off = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE"];
  return {
    program: installed("opencode"),
    args: ["run", TASK],
    env: {
      OPENCODE_CONFIG_CONTENT: JSON.stringify({
        model: "tokenrail/local",
        provider: { tokenrail },
      }),
      ...Object.fromEntries(off.map((name) => [`OPENCODE_DISABLE_${name}`, "1"])),
      ...{ OPENCODE_PURE: "1", npm_config_offline: "true" },
    },
  };
}

/** A folder with a note, whose text the model can learn only through a tool. */
function workspace(): { cwd: string; note: string; secret: string } {
  const [cwd, secret] = [join(mkdtempSync(join(project, "work-")), "boat"), randomUUID()];
  mkdirSync(cwd);
  writeFileSync(join(cwd, "note.txt"), secret);
  return { cwd, note: join(cwd, "note.txt"), secret };
}

async function assertSmooth(server: Serving): Promise<void> {
  assert.doesNotMatch(server.log(), /refused|failed|guard fired/);
  const cached = await server.metric("cached_tokens_total");
  assert.ok(cached > 0.4 * (await server.metric("prompt_tokens_total")), server.log());
}

const CAT = { cmd: "cat note.txt", login: false };
const ROUND_TRIPS: [string, (url: string) => Run, (note: string) => string][] = [
  ["Claude Code", claude, (file_path) => calling("Read", { file_path })],
  [
    "Codex, whose own models call a tool with a grammar,",
    codex,
    () => calling("exec", { input: `text(await tools.exec_command(${JSON.stringify(CAT)}));\n` }),
  ],
  [
    "Codex, under a model's name that it doesn't know,",
    (url) => codex(url, "--model", "local"),
    () => calling("exec_command", CAT),
  ],
  ["opencode", opencode, (filePath) => calling("read", { filePath })],
];

for (const [name, agent, read] of ROUND_TRIPS) {
  test(`${name} finishes a tool round trip, and its prompt is read once`, async () => {
    const { cwd, note, secret } = workspace();
    const server = await serveScript([
      [TASK, ["<think>", "It needs reading.", "</think>", "Reading it.", read(note)]],
      [secret, ["It holds ", secret]],
    ]);
    assert.match(await run(agent(server.url), cwd), new RegExp(`^It holds ${secret}$`, "m"));
    await assertSmooth(server);
  });
}

test("Claude Code loads a deferred tool, and calls it", async () => {
  const { cwd } = workspace();
  const server = await serveScript([
    [TASK, [calling("ToolSearch", { query: "select:CronList" })]],
    ["The tool CronList is now available", [calling("CronList", {})]],
    ["No scheduled jobs", ["There are none."]],
  ]);
  assert.equal(await run(claude(server.url), cwd), "There are none.\n");
});

test("Codex applies a patch that is held to its grammar", async () => {
  const { cwd } = workspace();
  const input = '*** Begin Patch\n*** Add File: new.txt\n+a "quoted" line\n*** End Patch\n';
  const server = await serveScript([
    [TASK, [calling("apply_patch", { input })]],
    ["A new.txt", ["Patched."]],
  ]);
  const agent = codex(server.url, "--model", "gpt-5.5", "--sandbox", "workspace-write");
  assert.equal(await run(agent, cwd), "Patched.\n");
  assert.equal(readFileSync(join(cwd, "new.txt"), "utf8"), 'a "quoted" line\n');
});

test("Codex hands a task to another agent, and hears back", async () => {
  const task = { message: "Count the gulls", task_name: "deck", fork_turns: "none" };
  const server = await serveScript([
    [TASK, [calling("collaboration.spawn_agent", task)]],
    ['"/root/deck"', [calling("collaboration.wait_agent", {})]],
    [task.message, ["Nine gulls"]],
    ["Nine gulls", ["It saw nine."]],
  ]);
  assert.equal(await run(codex(server.url), workspace().cwd), "It saw nine.\n");
});

test("the agents know a prompt that is too long for what it is", async () => {
  const [{ cwd }, { url }] = [
    workspace(),
    await serveScript([[TASK, ["Unheard"]]], { context: 4096 }),
  ];
  assert.match(await run(claude(url), cwd), /^failed: Prompt is too long/);
  assert.match(await run(codex(url), cwd), /ran out of room in the model's context window/);
});

test("opencode shortens a conversation that has grown too long, and goes on", async () => {
  const { cwd, note, secret } = workspace();
  writeFileSync(note, `${secret}\n${`${"1".repeat(999)}\n`.repeat(30)}`);
  const server = await serveScript(
    [
      [TASK, [calling("read", { filePath: note })]],
      [secret, ["In short, it has digits."]],
      ["In short", ["It went on."]],
    ],
    { context: 40_000 },
  );
  assert.match(await run(opencode(server.url), cwd), /It went on/);
  assert.match(server.log(), /refused.*context_exceeded/);
});

const FRAMEWORKS: Script = [
  ...TIDES,
  ["Report the buoy", [calling("final_result", { colour: "red", number: 7 })]],
];
const SMOLAGENTS: Script = [
  ["tide at Brest", [calling("get_tide", { port: "Brest" })]],
  ["5.8 metres", [calling("final_answer", { answer: "The tide is high." })]],
  ["Count the buoys", ['{"thought": "Observation: seven.",', ' "code": "final_answer(7)"}']],
];

for (const name of [
  ...["LangChain on chat", "LangChain on responses"],
  ...["pydantic-ai on chat", "pydantic-ai on responses", "smolagents"],
]) {
  test(`${name} passes a streamed tool loop and a structured answer`, async () => {
    const server = await serveScript(name === "smolagents" ? SMOLAGENTS : FRAMEWORKS);
    const args = [resolve("tests/clients/frameworks.py"), name, `${server.url}/v1`];
    const python = { program: provided("PYTHON"), args, env: { HF_HUB_OFFLINE: "1" } };
    assert.match(await run(python, project), /^(?!failed)[^]*passed\n$/);
    assert.doesNotMatch(server.log(), /refused/);
  });
}
