"""Parses texts with the lark package.

usage: parse_texts.py < {"lark": GRAMMAR, "texts": [TEXT, ...]}
"""

import json
import sys

import lark


def main() -> None:
    """Fails unless the grammar accepts every text."""
    job = json.loads(sys.stdin.buffer.read())
    parser = lark.Lark(job["lark"], lexer="dynamic_complete")
    for text in job["texts"]:
        parser.parse(text)


if __name__ == "__main__":
    main()
