/** The demo's conversations, playground and small screens, in any browser, with a scripted model. */

import assert from "node:assert/strict";
import type { TestContext } from "node:test";

import type { Seen } from "./demo-questions.js";
import { mounts } from "./harness.js";
import { until } from "./network.js";
import { calling, scripted } from "./scripted.js";
import type { OpenTab, Tab } from "./tab.js";
import { Host, Visitor } from "./visitor.js";

const MARKDOWN = `# Title

**bold** \`a<b\` 2*3*4 <img src="/seen.png"> ![cat](http://127.0.0.1:1/cat.png)
[good](https://example.com/) [bad](javascript:alert(1))

3. three

<script>alert(1)</script>

\`\`\`
${"wide ".repeat(30)}
\`\`\`

| ${"w".repeat(60)} |
| --- |
| cell |`;

/** The part of the page that is showing. */
const PANEL = "[role=tabpanel]:not([hidden])";

/** Sends a message in the conversation that is showing, and gives what the reply shows. */
export async function ask(tab: Tab, message: string): Promise<Seen & { notes: string }> {
  await new Visitor(tab).set(`${PANEL} textarea`, message);
  await tab.click(`${PANEL} .send`);
  return lastReply(tab);
}

export function lastReply(tab: Tab): Promise<Seen & { notes: string }> {
  return tab.evaluate(async (panel) => {
    const reply = document.querySelector(`${panel} .reply:last-child`);
    while (reply?.ariaBusy === "true") await new Promise((resolve) => setTimeout(resolve, 10));
    const text = (selector: string, root = reply): string =>
      Array.from(root?.querySelectorAll(selector) ?? [], (it) => it.textContent).join("\n");
    const calls = Array.from(reply?.querySelectorAll(".card") ?? [], (card) => ({
      name: text("h3", card).replace("Tool call", ""),
      input: JSON.parse(
        text(".outcome", card) ? text(".arguments", card) : "{}",
      ) as Seen["calls"][0]["input"],
      outcome: text(".outcome", card),
    }));
    return { calls, answer: text(".text"), notes: text(".hint, .error, .stats") };
  }, PANEL);
}

/** Whether all of an element is in the part of the screen that scrolls. */
function isInView(selector: string): boolean {
  const [part, main] = [selector, "main"].map((it) =>
    document.querySelector(it)?.getBoundingClientRect(),
  );
  return !!part?.height && !!main && part.top >= main.top - 1 && part.bottom <= innerHeight + 1;
}

export async function testDemo(t: TestContext, open: OpenTab): Promise<void> {
  mounts["/scripted"] = scripted(
    [
      ["Hi", ["Hello", " there."]],
      ["Markdown", [MARKDOWN]],
      ["two dice", [calling("dice_roller", { sides: 6, count: 2 })]],
      ["Rolled 2d6", ["They fell."]],
      // Only a model that is shown the last turn has this text.
      ["They fell.Again", ["I remember."]],
    ],
    2048,
  );
  const host = await Host.start();
  host.served = "/scripted/";
  const tab = await open(host.url);
  const visitor = new Visitor(tab);
  const go = (name: string): Promise<void> => tab.click("[role=tab]", name);
  const clear = (): Promise<void> => tab.click(`${PANEL} .clear`);
  const value = (selector: string): Promise<string | undefined> =>
    tab.evaluate((it) => document.querySelector<HTMLTextAreaElement>(it)?.value, selector);
  async function constrain(kind: string, source: string): Promise<string[]> {
    await go("Playground");
    await tab.click("#kinds label", kind);
    await visitor.set("#constraint", source);
    await tab.click("#constrain");
    await until(async () => (await visitor.texts("#tokens[aria-busy=false]")).length > 0);
    return visitor.texts("#tokens .token");
  }
  await visitor.sees("scripted");

  await t.test("the agent may decline, runs a call, and remembers until Clear", async () => {
    const { calls: none, answer } = await ask(tab, "Hi");
    assert.deepEqual([none, answer], [[], "Hello there."]);
    const { calls, answer: told, notes } = await ask(tab, "Roll two dice.");
    const [, a, b, total] =
      /^Rolled 2d6: ([1-6]), ([1-6])\. The total is (\d+)/.exec(calls[0]?.outcome ?? "") ?? [];
    assert.deepEqual(
      [calls.length, Number(a) + Number(b), told],
      [1, Number(total), "They fell."],
      notes,
    );
    assert.equal((await ask(tab, "Again")).answer, "I remember.");
    await clear();
    assert.equal(await tab.evaluate(() => document.activeElement?.ariaLabel), "Message");
    assert.equal((await ask(tab, "Hi")).answer, "Hello there.");
  });

  await t.test("the calculator does whole arithmetic, and says what it can't", async () => {
    const cases = {
      "144 / 12": "12",
      "2 + 3 * (4 - 1) ^ 2": "29",
      "-2^2 - 2**3^2": "-516",
      "10 - 4 - 3": "3",
      "0.1 + 0.2": "0.3",
      "15% of 240": "36",
      "17 % 5 + sqrt(81)": "11",
      "1,000 * 3": "3000",
      "2^53 - 1": "9007199254740991",
      "20 - 19.99": "0.01",
      "80 - 15%": "68",
      "1e-7 * 2e+7": "2",
      "123456789 * 987654321": "123456789 * 987654321 is about 1.21932631112635e+17",
      "1 / 0": "nothing can be divided by zero",
      "sqrt(-1)": "sqrt(-1) is not a real number",
      "9^9^9": "9^9^9 is too large",
      "(1 +": "(1 + ends early",
      "alert(1)": '"alert" is out of place in alert(1)',
      ["(".repeat(100_000)]: "the expression is too long",
    };
    const found = await tab.evaluate(
      async ({ url, all }) => {
        const { statement } = (await import(url)) as { statement: (text: string) => string };
        return all.map((text) => {
          try {
            return statement(text).replace(`${text} = `, "");
          } catch (error) {
            return (error as Error).message;
          }
        });
      },
      { url: `${host.url}arithmetic.js`, all: Object.keys(cases) },
    );
    assert.deepEqual(found, Object.values(cases));
  });

  await t.test(
    "the clock knows cities, countries and zones, and never takes one for another",
    async () => {
      // At noon UTC on a day in July.
      const cases = {
        "Los Angeles": "5:00 AM",
        "sao paulo": "9:00 AM",
        "Portland, ME": "8:00 AM",
        "Portland, Oregon": "5:00 AM",
        "Washington, D.C.": "8:00 AM",
        Nepal: "5:45 PM",
        "Pacific/Auckland": "12:00 AM",
        EST: "8:00 AM",
        "UTC+5:30": "5:30 PM",
        "Paris, Atlantis": "no place",
      };
      const found = await tab.evaluate(
        async ({ url, all }) => {
          const { timeIn } = (await import(url)) as {
            timeIn: (place: string, now: Date) => Promise<string>;
          };
          return Promise.all(
            all.map((place) => timeIn(place, new Date("2026-07-01T12:00Z")).catch(String)),
          );
        },
        { url: `${host.url}clock.js`, all: Object.keys(cases) },
      );
      assert.deepEqual(
        found.map((text) => /\d+:\d\d [AP]M|no place/.exec(text)?.[0]),
        Object.values(cases),
      );
    },
  );

  await t.test("a full chat goes on, and only a message that is too long is refused", async () => {
    await go("Chat");
    const replies = [];
    for (let turn = 0; turn < 4; turn++) replies.push(await ask(tab, `Hi ${"~".repeat(600)}`));
    replies.push(await ask(tab, "Hi"));
    assert.deepEqual(new Set(replies.map(({ answer }) => answer)), new Set(["Hello there."]));
    assert.doesNotMatch(replies[0]?.notes ?? "", /full/);
    assert.match(replies[4]?.notes ?? "", /^The conversation is full/);
    assert.match((await ask(tab, "~".repeat(2100))).notes, /^This message is more than/);
    assert.equal((await ask(tab, "Hi")).answer, "Hello there.");
    await clear();
  });

  await t.test("a double click sends once, and stops nothing", async () => {
    await visitor.set("#chat textarea", "Hi");
    await tab.evaluate(() => {
      for (const detail of [1, 2])
        document
          .querySelector("#chat .send")
          ?.dispatchEvent(new MouseEvent("click", { detail, cancelable: true }));
    });
    assert.equal((await lastReply(tab)).answer, "Hello there.");
    assert.equal((await visitor.texts("#chat .reply")).length, 1);
  });

  await t.test("Clear leaves another tab's job running", async () => {
    await visitor.set("#agent textarea", "Hi");
    await tab.evaluate(() => {
      for (const button of ["#agent .send", "#chat .clear"])
        document.querySelector<HTMLElement>(button)?.click();
    });
    await go("Agent");
    assert.equal((await lastReply(tab)).answer, "Hello there.");
  });

  await t.test("Markdown is drawn, and nothing in it runs or is fetched", async () => {
    await go("Chat");
    const { answer } = await ask(tab, "Markdown");
    for (const text of [
      "2*3*4",
      '<img src="/seen.png">',
      "[bad](javascript:alert(1))",
      "<script>alert(1)</script>",
    ])
      assert.ok(answer.includes(text), `${text} is not in ${answer}`);
    const drawn = await tab.evaluate(() =>
      Array.from(document.querySelectorAll("#chat .text *"), (it) =>
        [it.localName, it.getAttribute("href") ?? it.getAttribute("start") ?? []].flat().join("="),
      ),
    );
    const expected =
      "h3 p strong code a=http://127.0.0.1:1/cat.png a=https://example.com/ ol=3 li pre div table tr th tr td";
    assert.equal(drawn.join(" "), expected);
    assert.deepEqual(await visitor.texts("#chat .text :is(h3, strong, code)"), [
      "Title",
      "bold",
      "a<b",
    ]);
  });

  await t.test("JSON that doesn't parse gets a line and a caret", async () => {
    const cases = [
      ['{\n  "type": string\n}', '2 | "type": string', "string"],
      ['{\n  "title": "😀",\n  "😀": 1, "uniqueItems": False\n}', "3 | ", "False"],
      ['{\n  "type": "string",\n}', "3 | }", "}"],
    ] as const;
    for (const [source, line, word] of cases) {
      await constrain("JSON Schema", source);
      const [text = "", caret = ""] = (await visitor.texts("#constraint-error pre"))
        .join()
        .split("\n");
      assert.ok(
        text.startsWith(line) && text.startsWith(word, caret.indexOf("^")),
        `${text}\n${caret}`,
      );
    }
  });

  await t.test("each part of a character shows its bytes", async () => {
    assert.deepEqual((await constrain("Regex", "😀\u200d")).slice(0, 7), [
      ...["‹F0›", "‹9F›", "‹98›", "😀"],
      ...["‹E2›", "‹80›", "‹U+200D›"],
    ]);
    assert.doesNotMatch((await visitor.texts("#alternatives")).join(), /\ufffd/);
  });

  await t.test(
    "at 320 px nothing scrolls sideways, and errors and output come into view",
    async () => {
      await tab.resize(320);
      await constrain("JSON Schema", "{\n,}");
      assert.ok(await tab.evaluate(isInView, "#constraint-error"));
      await constrain("Regex", "yes");
      assert.ok(await tab.evaluate(isInView, "#tokens"));
      await go("Images");
      await tab.click("#read");
      await visitor.reads("#image-error", /reads only text/);
      assert.ok(await tab.evaluate(isInView, "#image-error"));
      await go("Break it");
      await tab.click(".trial:nth-of-type(2) button");
      await visitor.reads(".trial[aria-busy=false]", /./);
      assert.ok(await tab.evaluate(isInView, ".trial:nth-of-type(2) .side:last-child"));
      for (const name of ["Agent", "Chat", "Images", "Playground", "Break it", "Device"]) {
        await go(name);
        const wide = await tab.evaluate(() =>
          Array.from(document.querySelectorAll("html, main, .scroller, .panel, .segments"))
            .filter((it) => it.scrollWidth > it.clientWidth)
            .map((it) => `${it.localName}.${it.className}`),
        );
        assert.deepEqual(wide, [], name);
        assert.equal(await tab.evaluate(() => document.querySelector("main")?.scrollTop), 0);
      }
    },
  );

  await t.test("edits outlive a reload, and Reset brings the sample back", async () => {
    await go("Playground");
    await visitor.set("#image-schema", "true");
    await tab.reload();
    await until(async () => (await value("#constraint")) === "yes");
    assert.equal(await value("#image-schema"), "true");
    await tab.click("#kinds label", "JSON Schema");
    assert.equal(await value("#constraint"), "{\n,}");
    await tab.click("#reset-constraint");
    assert.match((await value("#constraint")) ?? "", /biography/);
  });
  await tab.close();
}
