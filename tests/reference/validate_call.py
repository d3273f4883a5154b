"""Checks a result's tool calls with the jsonschema package.

usage: validate_call.py TOOLS.json < RESULT.json
"""

import json
import sys
from pathlib import Path

import jsonschema  # type: ignore[import-untyped, unused-ignore]


def main(tools_file: Path) -> None:
    """Fails unless there is a call, and each call fits the schema of its tool."""
    tools = [tool["function"] for tool in json.loads(tools_file.read_text("utf-8"))]
    schemas = {tool["name"]: tool["parameters"] for tool in tools}
    calls = json.loads(sys.stdin.buffer.read())["toolCalls"]
    if not calls:
        sys.exit("the result has no tool call")
    for call in calls:
        jsonschema.validate(call["arguments"], schemas[call["name"]])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
