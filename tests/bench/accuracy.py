"""Scores an OpenAI-compatible server on extraction, on calls and on whole tool loops.

Cases on even lines, from 0, are for tuning, and the others for reporting. A language model wrote
those in `loops.jsonl` and `writing.jsonl`.
"""

import argparse
import json
import re
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import bfcl
from bfcl import Json, post, read_lines

HERE = Path(__file__).parent
HALVES = {"tuning": slice(0, None, 2), "report": slice(1, None, 2)}
# As in the package's `agent`.
MAX_STEPS = 5


@dataclass(frozen=True)
class Bench:
    url: str
    model: str
    data: Path
    half: slice

    def reply(self, **body: object) -> Json:
        body |= {"model": self.model, "max_tokens": bfcl.MAX_TOKENS}
        message: Json = post(f"{self.url}/chat/completions", body)["choices"][0][
            "message"
        ]
        return message

    def answer(self, case: Json, schema: Json) -> Json:
        named = {"name": "answer", "schema": schema}
        form = {"type": "json_schema", "json_schema": named}
        message = self.reply(messages=case["messages"], response_format=form)
        value: Json = json.loads(message["content"])
        return {key: each for key, each in value.items() if each not in (None, "")}

    def count(
        self, file: Path, score: Callable[[Json], Counter[str]], clients: int = 4
    ) -> Counter[str]:
        with ThreadPoolExecutor(clients) as pool:
            return sum(pool.map(score, read_lines(file)[self.half]), Counter())


def words(value: object) -> list[str]:
    """Without case, punctuation and articles."""
    every = re.sub(r"[^\w\s]", " ", str(value).lower()).split()
    return [word for word in every if word not in ("a", "an", "the")]


def extract(bench: Bench, schema_of: Callable[[Json], Json], clients: int = 4) -> str:
    def score(case: Json) -> Counter[str]:
        given, expected = bench.answer(case, schema_of(case)), case["expected"]
        right = sum(
            words(v) == words(expected[k]) for k, v in given.items() if k in expected
        )
        return Counter(cases=1, given=len(given), expected=len(expected), right=right)

    started = time.monotonic()
    n = bench.count(bench.data / "extraction.jsonl", score, clients)
    seconds = (time.monotonic() - started) / n["cases"]
    f1 = 2 * n["right"] / (n["given"] + n["expected"])
    counts = f"{n['right']} right of {n['given']} given and {n['expected']} expected"
    return f"F1 {f1:.3f}: {counts}" + f"; {seconds:.2f} s each" * (clients == 1)


def with_quotes(case: Json) -> Json:
    properties = case["schema"]["properties"].items()
    quoted = {key: {**value, "x-quote": True} for key, value in properties}
    return {**case["schema"], "properties": quoted}


def only_required(case: Json) -> Json:
    """The fields that the text has, so that only their values are in question."""
    properties = case["schema"]["properties"].items()
    kept = {key: value for key, value in properties if key in case["expected"]}
    return {**case["schema"], "properties": kept, "required": list(kept)}


def write(bench: Bench) -> str:
    """Optional fields that the model is meant to fill from its own head."""

    def score(case: Json) -> Counter[str]:
        fields = case["schema"]["properties"].keys()
        given = bench.answer(case, case["schema"]).keys() & fields
        return Counter(given=len(given), fields=len(fields))

    n = bench.count(HERE / "writing.jsonl", score)
    return f"{n['given']} of {n['fields']} fields filled"


def call(bench: Bench) -> str:
    def score(case: Json) -> Counter[str]:
        calls = bfcl.ask(bench.url, bench.model, case, "constrained")["calls"]
        kind = "simple" if case["category"].startswith("simple") else case["category"]
        counts = {
            "cases": 1,
            "right": bfcl.is_correct(case, calls),
            "called": bool(calls),
        }
        rows = [(row, name, n) for row in (kind, "all") for name, n in counts.items()]
        return Counter({f"{row} {name}": int(n) for row, name, n in rows})

    n = bench.count(bench.data / "bfcl.jsonl", score)
    rows = sorted(key.removesuffix(" cases") for key in n if key.endswith(" cases"))
    return "".join(
        f"\n  {row:<18} {n[f'{row} right']} of {n[f'{row} cases']} right, "
        f"{n[f'{row} called']} with a call"
        for row in rows
    )


def loop(bench: Bench) -> str:
    def score(case: Json) -> Counter[str]:
        messages = [{"role": "user", "content": case["question"]}]
        tools = [{"type": "function", "function": case["tool"]}]
        result = case["result"]
        result = (
            result
            if isinstance(result, str)
            else json.dumps(result, separators=(",", ":"))
        )
        for _ in range(MAX_STEPS):
            message = bench.reply(messages=messages, tools=tools)
            if not message.get("tool_calls"):
                text = (message["content"] or "").replace(",", "").lower()
                carries = len(messages) > 1 and case["carries"].lower() in text
                return Counter(cases=1, answered=1, carries=int(carries))
            messages.append(message)
            for made in message["tool_calls"]:
                messages.append(
                    {"role": "tool", "tool_call_id": made["id"], "content": result}
                )
        return Counter(cases=1)

    n = bench.count(HERE / "loops.jsonl", score)
    return f"{n['answered']} of {n['cases']} end in an answer, {n['carries']} with the result"


TASKS: dict[str, Callable[[Bench], str]] = {
    # One request at a time, since it is also timed.
    "extraction": lambda bench: extract(bench, lambda case: case["schema"], 1),
    "quoted": lambda bench: extract(bench, with_quotes),
    "required": lambda bench: extract(bench, only_required),
    "writing": write,
    "calls": call,
    "loops": loop,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--url", required=True, help="with its /v1")
    parser.add_argument("--model", required=True)
    parser.add_argument("--half", choices=HALVES, default="report")
    parser.add_argument("--tasks", default=",".join(TASKS))
    args = parser.parse_args()
    tasks = args.tasks.split(",")
    if not set(tasks) <= TASKS.keys():
        parser.error(f"the tasks are {', '.join(TASKS)}")
    bench = Bench(args.url.rstrip("/"), args.model, args.data, HALVES[args.half])
    for task in tasks:
        print(f"{task:<11}{TASKS[task](bench)}", flush=True)


if __name__ == "__main__":
    main()
