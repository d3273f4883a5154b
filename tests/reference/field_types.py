"""With `list`, prints `[name, schema]` for a model with a field of each of Pydantic's types. With
`check`, reads lines of `[name, text]`, and prints each that Pydantic rejects.
"""

import collections
import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import pathlib
import re
import sys
import uuid
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import BaseModel, Field


class Stop(BaseModel, frozen=True):
    kind: Literal["stop"] = "stop"
    pier: int


class Tree(BaseModel, extra="forbid"):
    kind: Literal["tree"]
    branches: list["Tree"] = []


class Tide(enum.Enum):
    HIGH = "high"
    LOW = 0


class Point(NamedTuple):
    x: float
    y: float = 0


OWN = """AnyUrl EmailStr UUID4 PositiveInt NegativeInt NonNegativeInt PositiveFloat
    NonPositiveFloat FiniteFloat StrictBool StrictInt StrictStr SecretStr AwareDatetime JsonValue"""
TYPES: dict[str, Any] = {
    **{each.__name__: each for each in [str, int, float, bool, bytes, dict, list]},
    **{name: getattr(pydantic, name) for name in OWN.split()},
    "none": None,
    "any": Any,
    "date": datetime.date,
    "time": datetime.time,
    "datetime": datetime.datetime,
    "timedelta": datetime.timedelta,
    "uuid": uuid.UUID,
    "path": pathlib.Path,
    "pattern": re.Pattern,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "enum": Tide,
    "literal": Literal["a", 1, True],
    "bounded string": Annotated[str, Field(min_length=2, max_length=5, pattern="^a")],
    "bounded number": Annotated[float, Field(gt=-1, le=2.5)],
    "multiple": Annotated[int, Field(ge=0, multiple_of=5)],
    "optional": Stop | None,
    "union": int | str | list[int],
    "tagged": Annotated[Stop | Tree, Field(discriminator="kind")],
    "recursive": Tree,
    "bounded list": Annotated[list[Stop], Field(min_length=1, max_length=3)],
    "deque": collections.deque[int],
    "tuple": tuple[str, int],
    "named tuple": Point,
    "set of strings": set[str],
    "set of floats": set[float],
    "set of enums": frozenset[Tide],
    "set of models": Annotated[set[Stop], Field(min_length=1)],
    "set of tuples": set[tuple[bool, bool]],
    "set of sets": set[frozenset[int]],
    "mapping": dict[str, list[int]],
    "mapping of literals": dict[Literal["a", "b"], int],
    "counter": collections.Counter[str],
}
# Pydantic checks more of these than the JSON Schema that it writes for them says.
LOOSE = """HttpUrl NameEmail UUID1 IPvAnyNetwork PastDate FutureDatetime NaiveDatetime Base64Str
    Json ByteSize IPvAnyAddress"""
SAY_TOO_LITTLE: dict[str, Any] = {
    **{name: getattr(pydantic, name) for name in LOOSE.split()},
    "decimal": decimal.Decimal,
    "fraction": fractions.Fraction,
    "complex": complex,
    "network": ipaddress.IPv4Network,
    "mapping of integers": dict[int, str],
}


def main() -> None:
    models = {
        name: pydantic.create_model("Model", field=(kind, ...))
        for name, kind in (TYPES | SAY_TOO_LITTLE).items()
    }
    if sys.argv[1] == "list":
        for name, model in models.items():
            print(json.dumps([name, model.model_json_schema()]))
        return
    for name, text in map(json.loads, sys.stdin.buffer):
        try:
            if name in TYPES:
                models[name].model_validate_json(text)
        except pydantic.ValidationError:
            print("Pydantic rejects", json.dumps([name, text]))


if __name__ == "__main__":
    main()
