/** Starts the machine's Firefox, which Playwright can't drive: its pages talk to a test's server. */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { TestContext } from "node:test";

import { project } from "./harness.js";

const firefox = process.env.TOKENRAIL_TEST_FIREFOX;

/** Why Firefox's tests are skipped, if they are. Under CI they fail instead. */
export const NO_FIREFOX = !firefox && !process.env.CI && "Firefox is not installed";

/** Shows a URL until the test ends. Settles when Firefox exits. */
export function startFirefox(
  t: TestContext,
  url: string,
  preferences: Record<string, number | boolean> = {},
): Promise<unknown> {
  assert.ok(firefox, "TOKENRAIL_TEST_FIREFOX is not set");
  const profile = mkdtempSync(join(project, "profile-"));
  // With no name resolving, it can't call home. The tests' servers have addresses.
  const lines = Object.entries({ "network.dns.disabled": true, ...preferences }).map(
    ([name, value]) => `user_pref("${name}", ${value});`,
  );
  writeFileSync(join(profile, "user.js"), lines.join("\n"));
  const browser = spawn(firefox, ["--headless", "--no-remote", "--profile", profile, url], {
    stdio: "ignore",
    env: { ...process.env, HOME: profile },
  });
  const exited = once(browser, "exit");
  t.after(() => browser.kill() && exited);
  return exited;
}
