"""Reads lines of `[format, value]`, and prints each that jsonschema or Pydantic rejects."""

import datetime
import ipaddress
import json
import re
import sys
import uuid
from typing import Any

import jsonschema  # type: ignore[import-untyped, unused-ignore]
import pydantic

TYPES: list[Any] = [
    datetime.date,
    datetime.time,
    datetime.datetime,
    datetime.timedelta,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    pydantic.AnyUrl,
    pydantic.EmailStr,
    pydantic.UUID4,
    re.Pattern,
    uuid.UUID,
]


def main() -> None:
    """Holds each value to the type for which Pydantic itself writes that format."""
    adapters = {a.json_schema()["format"]: a for a in map(pydantic.TypeAdapter, TYPES)}
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    for line in sys.stdin.buffer:
        name, value = json.loads(line)
        if name not in checker.checkers and name not in adapters:
            sys.exit(f"nothing checks {name}: install tests/requirements.txt")
        if not checker.conforms(value, name):
            print("jsonschema rejects", json.dumps([name, value]))
        try:
            if name in adapters:
                adapters[name].validate_json(json.dumps(value), strict=True)
        except pydantic.ValidationError:
            print("Pydantic rejects", json.dumps([name, value]))


if __name__ == "__main__":
    main()
