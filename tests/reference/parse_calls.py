"""Reads lists of calls with Python's own parser, and prints those that tokenrail read otherwise.

usage: parse_calls.py < LINES

Each line is JSON: the text of a list of calls, and the text of its `[name, arguments]` pairs.
"""

import ast
import json
import re
import sys
import warnings

STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*["]""", re.DOTALL)
JSON_WORDS = {"true": True, "false": False, "null": None}


class JsonWords(ast.NodeTransformer):
    """Models write JSON's words among Python's."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(JSON_WORDS[node.id])


def read(text: str) -> list[object]:
    """The name and the arguments of each call. A string may hold a line break as it is."""
    source = STRING.sub(lambda string: string[0].replace("\n", "\\n"), text)
    calls = ast.parse(source, mode="eval").body
    assert isinstance(calls, ast.List)
    pairs: list[object] = []
    for call in calls.elts:
        assert isinstance(call, ast.Call) and not call.args
        values = {
            it.arg: ast.literal_eval(JsonWords().visit(it.value))
            for it in call.keywords
        }
        assert len(values) == len(call.keywords)
        pairs.append([ast.unparse(call.func), values])
    return pairs


def main() -> None:
    # It warns of a backslash that starts no escape, and keeps it.
    warnings.simplefilter("ignore")
    for line in sys.stdin.buffer:
        text, pairs = json.loads(line)
        # As text, since to Python 1 equals True.
        if json.dumps(read(text)) != json.dumps(json.loads(pairs)):
            print(ascii(text))


if __name__ == "__main__":
    main()
