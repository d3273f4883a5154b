"""Scores an OpenAI-compatible server on cases of the Berkeley Function Calling Leaderboard.

The judge is BFCL's own checker, and `jsonschema` says whether each call is valid. Replies are
appended to a file as they come, and a later run asks only for those that the file lacks.
"""

import argparse
import importlib
import json
import os
import sys
import types
import urllib.error
import urllib.request
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ALWAYS = "simple_java_47"
MAX_TOKENS = 512
# The last two need tokenrail's `any_order`, and its or llama.cpp's `/apply-template`.
MODES = ["constrained", "any-order", "unconstrained"]
# The checker reads Java's and JavaScript's values from source text. Here they come as JSON, so
# they are judged as Python's are.
PYTHON_TYPES = {
    "String": "string",
    "char": "string",
    "long": "integer",
    "double": "float",
    "Boolean": "boolean",
    "Array": "array",
    "ArrayList": "array",
    "HashMap": "dict",
}
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def retyped(schema: Json, names: dict[str, str]) -> Json:
    """A schema with other names for its types."""
    result = dict(schema)
    if "type" in schema:
        result["type"] = names.get(schema["type"], schema["type"])
    if "items" in schema:
        result["items"] = retyped(schema["items"], names)
    if "properties" in schema:
        properties = schema["properties"].items()
        result["properties"] = {key: retyped(value, names) for key, value in properties}
    return result


def functions(case: Json, *renamings: dict[str, str]) -> list[Json]:
    result: list[Json] = case["functions"]
    for names in renamings:
        result = [{**f, "parameters": retyped(f["parameters"], names)} for f in result]
    return result


def post(url: str, body: Json) -> Any:
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("BFCL_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=900) as response:
        return json.load(response)


def calls_in(text: str) -> list[Json] | None:
    """Reads `<tool_call>` blocks, with or without their closing tags. `None` if one is broken."""
    calls = []
    for block in text.split("<tool_call>")[1:]:
        try:
            value = json.JSONDecoder().raw_decode(block.lstrip())[0]
            for call in value if isinstance(value, list) else [value]:
                calls.append({str(call["name"]): dict(call["arguments"])})
        except (ValueError, KeyError, TypeError):
            return None
    return calls


def ask(url: str, model: str, case: Json, mode: str) -> Json:
    """The reply's `calls`, which are `None` if they don't parse, and how it ended."""
    described = functions(case, PYTHON_TYPES, JSON_TYPES)
    tools = [{"type": "function", "function": function} for function in described]
    common = {"model": model, "temperature": 0, "max_tokens": MAX_TOKENS}
    body = {**common, "messages": case["messages"], "tools": tools}
    if mode == "unconstrained":
        prompt = post(url.removesuffix("/v1") + "/apply-template", body)["prompt"]
        choice = post(f"{url}/completions", {**common, "prompt": prompt})["choices"][0]
        return {"calls": calls_in(choice["text"]), "ending": choice["finish_reason"]}
    if mode == "any-order":
        body["any_order"] = True
    choice = post(f"{url}/chat/completions", body)["choices"][0]
    made = [call["function"] for call in choice["message"].get("tool_calls") or []]
    try:
        calls = [{call["name"]: json.loads(call["arguments"])} for call in made]
    except ValueError:
        calls = None
    return {"calls": calls, "ending": choice["finish_reason"]}


def is_correct(case: Json, calls: list[Json] | None) -> bool:
    if not case["ground_truth"] or not calls:
        return not case["ground_truth"] and not calls
    # The real table of models imports every vendor's client. All it would say is to keep dots.
    table = types.ModuleType("bfcl_eval.constants.model_config")
    keeps_dots = {"any": types.SimpleNamespace(underscore_to_dot=False)}
    vars(table)["MODEL_CONFIG_MAPPING"] = keeps_dots
    sys.modules[table.__name__] = table
    checker = importlib.import_module("bfcl_eval.eval_checker.ast_eval.ast_checker")
    described, truth = functions(case, PYTHON_TYPES), case["ground_truth"]
    language, category = checker.Language.PYTHON, case["category"]
    return bool(
        checker.ast_checker(described, calls, truth, language, category, "any")["valid"]
    )


def is_valid(case: Json, calls: list[Json] | None) -> bool:
    validator = importlib.import_module("jsonschema").Draft202012Validator
    schemas = {
        f["name"]: f["parameters"] for f in functions(case, PYTHON_TYPES, JSON_TYPES)
    }
    return calls is not None and all(
        name in schemas and validator(schemas[name]).is_valid(arguments)
        for call in calls
        for name, arguments in call.items()
    )


def spread(cases: list[Json], count: int) -> list[Json]:
    """So many cases at even steps, and the one that once took a server down."""
    count = min(count, len(cases))
    ids = {cases[index * len(cases) // count]["id"] for index in range(count)} | {
        ALWAYS
    }
    return [case for case in cases if case["id"] in ids]


def read_lines(path: Path) -> list[Json]:
    return [
        json.loads(line)
        for line in path.read_text("utf-8-sig").splitlines()
        if line.strip()
    ]


def report(
    cases: list[Json], modes: list[str], replies: dict[tuple[str, str], Json]
) -> None:
    rows: defaultdict[str, Counter[str]] = defaultdict(Counter)
    totals = ["all", "invalid", "cut off", "refused"]
    for case in cases:
        for row in [case["category"], *totals]:
            rows[row]["cases"] += 1
        for mode in modes:
            reply = replies[case["id"], mode]
            is_refused, is_cut = (
                reply["ending"] == "refused",
                reply["ending"] == "length",
            )
            correct = not is_refused and is_correct(case, reply["calls"])
            invalid = not (is_refused or is_cut or is_valid(case, reply["calls"]))
            for row, counts in zip(
                totals, [correct, invalid, is_cut, is_refused], strict=True
            ):
                rows[row][mode] += counts
            rows[case["category"]][mode] += correct
    columns = ["cases", *modes]
    print(f"{'correct':<20}" + "".join(f"{column:>15}" for column in columns))
    for row in sorted(rows.keys() - totals) + totals:
        print(f"{row:<20}" + "".join(f"{rows[row][column]:>15}" for column in columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--url", required=True, help="with its /v1")
    parser.add_argument("--model", required=True)
    parser.add_argument("--cases", type=int, default=120)
    parser.add_argument("--modes", default="constrained")
    args = parser.parse_args()
    modes, url = args.modes.split(","), args.url.rstrip("/")
    if not set(modes) <= set(MODES):
        parser.error(f"the modes are {', '.join(MODES)}")
    cases = spread(read_lines(args.data), args.cases)

    # A run that was killed may have left half a line.
    kept = args.results.read_bytes() if args.results.exists() else b""
    with args.results.open("ab") as file:
        file.truncate(kept.rfind(b"\n") + 1)
    lines = read_lines(args.results)
    replies = {(r["id"], r["mode"]): r for r in lines if r["model"] == args.model}
    print(
        f"{len(replies)} replies of {args.model} are in {args.results} already",
        file=sys.stderr,
    )

    def run(case: Json) -> None:
        for mode in [mode for mode in modes if (case["id"], mode) not in replies]:
            try:
                reply = ask(url, args.model, case, mode)
            except urllib.error.HTTPError as error:
                if error.code != 400:
                    raise
                reply = {
                    "calls": None,
                    "ending": "refused",
                    "error": error.read().decode(),
                }
            reply |= {"id": case["id"], "mode": mode, "model": args.model}
            replies[case["id"], mode] = reply
            with args.results.open("ab") as file:
                file.write(json.dumps(reply).encode() + b"\n")

    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(run, cases))
    except OSError as error:
        sys.exit(f"{url}: {error}. Run it again to go on from here")
    report(cases, modes, replies)


if __name__ == "__main__":
    main()
