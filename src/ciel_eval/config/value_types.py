"""The types of value that a setting takes. A flag, a config key and an Action input are all read by the same one."""

import glob
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ciel_eval.core.errors import did_you_mean
from ciel_eval.core.values import read_bool, read_number, read_share, read_whole
from ciel_eval.datasets import read_check
from ciel_eval.datasets.yaml_text import typed
from ciel_eval.providers.offline import parse_mock_map
from ciel_eval.providers.prices import Price


@dataclass(frozen=True)
class ValueType:
    metavar: str
    parse: Callable[[Any], Any]  # raises ValueError with the cure
    schema: Mapping[str, Any]
    shape: Literal["one", "switch", "list", "map"] = "one"
    rebase: Callable[[Path, Any], Any] | None = None  # makes a config file's path relative to that file


def _text(raw: object) -> str:
    if isinstance(raw, Mapping | list | tuple) or raw is None:
        raise ValueError("needs one value, not a list or a mapping; quote text that starts with { or [")
    return str(raw)


def _number(raw: object) -> float:
    return read_number(_text(raw), 0, percent=True)


def _share(raw: object) -> float:
    return read_share(_text(raw))


def _seconds(raw: object) -> float:
    value = _number(raw)
    if not 0 < value <= 86_400:
        raise ValueError(f"must be a number of seconds above 0 and up to 86,400, not '{raw}'")
    return value


def _switch(raw: object) -> bool:
    return read_bool(_text(raw))


def _rebase_glob(folder: Path, pattern: str) -> str:
    """Join a pattern to a folder whose name, such as `app [1]`, is no pattern. A plain path stays a plain path."""
    return str(Path(glob.escape(str(folder)) if {"*", "?"} & set(pattern) else folder, pattern))


def _rebase_watched(folder: Path, entry: str) -> str:
    return entry if entry.startswith("env:") else _rebase_glob(folder, entry)


def _pattern(raw: object) -> str:
    try:
        return re.compile(_text(raw)).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"must be a regular expression: {error}") from None


def _shard(raw: object) -> tuple[int, int]:
    index, _, count = _text(raw).replace(" ", "").partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise ValueError(f"'{raw}' is not a shard; write I/N with I from 1 to N, such as 2/4")
    return int(index), int(count)


def _price(raw: object) -> Price:
    parts = raw.split(",") if isinstance(raw, str) else raw
    if isinstance(parts, list) and len(parts) in (2, 3):
        return Price(*map(_number, parts))
    raise ValueError("write USD per million tokens as INPUT,OUTPUT or INPUT,OUTPUT,CACHED, such as 0.25,2")


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text


def _mock_map(raw: object) -> dict[str, str]:
    if isinstance(raw, Mapping):
        return {str(key): _text(value) for key, value in raw.items()}
    return parse_mock_map(_text(raw))


def whole(least: int, most: int = 10**9) -> ValueType:
    def parse(raw: object) -> int:
        return read_whole(_text(raw), least, most)

    return ValueType("N", parse, {"type": "integer", "minimum": least, "maximum": most})


def choice(*choices: str) -> ValueType:
    def parse(raw: object) -> str:
        if (word := _text(raw).strip().lower()) not in choices:
            raise ValueError(f"'{raw}' is unknown: {did_you_mean(word, choices)}")
        return word

    return ValueType("|".join(choices), parse, {"enum": list(choices)})


def _tools(raw: object) -> Path | str:
    if isinstance(raw, Mapping | list | tuple):
        raise ValueError("name one file, or one server as in 'mcp:python server.py', with no space after the colon")
    written = _text(raw).strip()
    return written if written.lower().startswith("mcp:") else Path(written)


def _rebase_tools(folder: Path, tools: Path | str) -> Path | str:
    return folder / tools if isinstance(tools, Path) else tools


def text(metavar: str) -> ValueType:
    return ValueType(metavar, lambda raw: _text(raw).strip(), {"type": ["string", "number"]})


def many(item: ValueType) -> ValueType:
    def parse(raw: object) -> tuple[Any, ...]:
        return tuple(map(item.parse, raw if isinstance(raw, list | tuple) else [raw]))

    def rebase(folder: Path, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(item.rebase(folder, value) for value in values) if item.rebase else values

    return ValueType(
        item.metavar, parse, {"anyOf": [item.schema, {"type": "array", "items": item.schema}]}, "list", rebase
    )


def names(metavar: str) -> ValueType:
    """Make the type of a list of names that hold no comma, so that `a, b` is read as two."""
    listed = many(text(metavar))

    def parse(raw: object) -> tuple[str, ...]:
        return tuple(name.strip() for item in listed.parse(raw) for name in item.split(",") if name.strip())

    return replace(listed, parse=parse)


def pairs(key: str, value: ValueType, from_text: Callable[[str], Any] = str) -> ValueType:
    metavar = f"{key}={value.metavar}"

    def split(written: object) -> tuple[str, Any]:
        name, equals, rest = _text(written).partition("=")
        if not (equals and name.strip()):
            raise ValueError(f"write each one as {metavar}")
        return name, from_text(rest)

    def parse(raw: object) -> dict[str, Any]:
        items = raw.items() if isinstance(raw, Mapping) else map(split, raw if isinstance(raw, list | tuple) else [raw])
        return {str(name).strip(): value.parse(item) for name, item in items}

    return ValueType(metavar, parse, {"type": "object", "additionalProperties": value.schema}, "map")


_NUMERIC = {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": "^[0-9.]+ ?%$"}]}
_STRING_OR_OBJECT = {"type": ["string", "object"]}

VERBATIM = ValueType("TEXT", _text, {"type": ["string", "number", "boolean"]})
PATTERN = ValueType("PATTERN", _pattern, {"type": "string"})
FILE = ValueType("FILE", lambda raw: Path(_text(raw).strip()), {"type": "string"}, rebase=Path.joinpath)
TOOLS = ValueType("FILE|mcp:SERVER", _tools, FILE.schema, rebase=_rebase_tools)
GLOB = ValueType("GLOB", lambda raw: _text(raw).strip(), {"type": "string"}, rebase=_rebase_glob)
WATCHED = ValueType("GLOB|env:NAME", GLOB.parse, GLOB.schema, rebase=_rebase_watched)
NUMBER = ValueType("VALUE", _number, _NUMERIC)
SHARE = ValueType("SHARE", _share, _NUMERIC)
SECONDS = ValueType("SECONDS", _seconds, {"type": "number", "exclusiveMinimum": 0})
SWITCH = ValueType("", _switch, {"type": "boolean"}, "switch")
SHARD = ValueType("I/N", _shard, {"type": "string", "pattern": "^[0-9]+/[0-9]+$"})
PRICE = ValueType("IN,OUT[,CACHED]", _price, {"type": ["string", "array"], "items": {"type": "number"}})
PARAMETERS = pairs("KEY", ValueType("VALUE", typed, {}), _json_or_text)
BODY = ValueType("TEMPLATE", typed, {"type": ["string", "object", "array"]})
CHECK = ValueType("SPEC", lambda raw: read_check(raw, "check"), _STRING_OR_OBJECT)
MOCK_MAP = ValueType("KEY=ANSWER,...", _mock_map, _STRING_OR_OBJECT)
