"""Reads YAML without guessing types: `no`, `007` and `3.10` stay as they were typed, and mappings know their lines."""

import json
import math
import re
import sys
from dataclasses import dataclass
from typing import Any, NoReturn

from ciel_eval.core.errors import UsageError
from ciel_eval.files import MEGABYTE

MAX_DEPTH = 100
TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH} levels; flatten them"
MAX_ALIAS = 16 * MEGABYTE
MAX_ALIASED = 512 * MEGABYTE
_VALUE_SIZE = 64  # what any value weighs besides its text, so that a bomb of empty lists counts too

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_STANDARD_TAG = "tag:yaml.org,2002:"


class Unquoted(str):
    """A scalar written without quotes, which its reader may take for a number or a boolean."""

    __slots__ = ()


class LinedMapping(dict[str, Any]):
    """`repeated` holds the keys that were written twice; the last value stands."""

    __slots__ = ("key_lines", "line", "repeated")

    def __init__(self, line: int | None = None) -> None:
        self.line = line
        self.key_lines: dict[str, int] = {}
        self.repeated: tuple[str, ...] = ()

    def note_repeat(self, key: str) -> None:
        self.repeated = (*self.repeated[:9], key)


def parse_yaml(text: str, source: str) -> object:
    """Return the one document in `text`, or None if it is empty. `source` names it in errors."""
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        return _Builder(loader(str(text)), source).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may reach its own limit before ours
            raise UsageError(f"{source}:{line}: {TOO_DEEP}") from None
        start = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        cure = "indent with spaces, and put quotes around text that holds ': ' or starts with a symbol"
        if ":\N{NO-BREAK SPACE}" in text:
            cure = "a colon is followed by a no-break space; type a plain one"
        raise UsageError(f"{source}:{line}: not valid YAML: {error.problem}{start}; {cure}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(error.character)))) + 1
        raise UsageError(
            f"{source}:{line}: YAML cannot hold the character U+{error.character:04X}; remove it"
        ) from None


def line_of(mapping: object, key: str | None = None) -> int | None:
    """Return the line of a key, or of the mapping itself."""
    if not isinstance(mapping, LinedMapping):
        return None
    return mapping.line if key is None else mapping.key_lines.get(key, mapping.line)


def typed(value: Any, *, lossless: bool = False) -> Any:
    """Return plain data, with unquoted scalars read as JSON's numbers and booleans.

    `lossless` leaves as text whatever would be written back differently, such as `3.10` and `TRUE`.
    """
    if isinstance(value, Unquoted):
        read = _read_scalar(str(value))
        return str(value) if lossless and not isinstance(read, str) and json.dumps(read) != value else read
    if isinstance(value, dict):
        return {key: typed(item, lossless=lossless) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item, lossless=lossless) for item in value]
    return value


def as_typed(value: object) -> str:
    """Return a scalar's own text, or JSON in which every number keeps its digits."""
    return str(value) if isinstance(value, str) else _as_json(value)


def _as_json(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_json(key)}: {_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    if isinstance(value, Unquoted) and _NUMBER.fullmatch(value):
        return str(value)
    return json.dumps(typed(value), ensure_ascii=False)


def _read_scalar(text: str) -> object:
    number = _NUMBER.fullmatch(text)
    if not number:
        return _BOOLEANS.get(text, text)
    if not number.lastindex:
        return int(text)
    return float(text) if math.isfinite(float(text)) else text


@dataclass(slots=True)
class _Anchored:
    value: object
    size: int
    height: int


class _Builder:
    """Builds from the parser's events: PyYAML's own composer recurses in C without a limit, and keeps every node."""

    def __init__(self, parser: Any, source: str) -> None:
        self._next = parser.get_event
        self._source = source
        self._anchors: dict[str, _Anchored] = {}
        self._size = 0  # of everything so far, with aliases written out
        self._aliased = 0
        self._deepest = 0

    def document(self) -> object:
        self._next()
        document = None
        while type(self._next()).__name__ == "DocumentStartEvent":
            event = self._next()
            value = self._value(event, 0)
            if value is not None:
                if document is not None:
                    self._refuse(event, "a second YAML document starts here; remove the '---' and keep one")
                document = value
            self._next()
        return document

    def _value(self, event: Any, depth: int) -> object:
        kind = type(event).__name__
        if kind == "AliasEvent":
            return self._alias(event, depth)
        if event.anchor is None:
            return self._build(event, kind, depth)
        size, deepest, self._deepest = self._size, self._deepest, depth
        value = self._build(event, kind, depth)
        self._anchors[event.anchor] = _Anchored(value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _build(self, event: Any, kind: str, depth: int) -> object:
        self._size += _VALUE_SIZE
        tag = event.tag
        if tag and (not tag.startswith(_STANDARD_TAG) or "/" in tag):
            self._refuse(event, f"the YAML tag '{tag}' is not supported; put quotes around text that starts with '!'")
        if kind == "ScalarEvent":
            self._size += len(event.value)
            if event.style or tag == f"{_STANDARD_TAG}str":
                return event.value
            return None if event.value in _NULLS else Unquoted(event.value)
        self._reach(event, depth + 1)
        if kind == "MappingStartEvent":
            return self._mapping(event, depth + 1)
        items = []
        while type(event := self._next()).__name__ != "SequenceEndEvent":
            items.append(self._value(event, depth + 1))
        return items

    def _mapping(self, start: Any, depth: int) -> LinedMapping:
        mapping = LinedMapping(start.start_mark.line + 1)
        merged: list[LinedMapping] = []
        while type(event := self._next()).__name__ != "MappingEndEvent":
            written = self._value(event, depth)
            if not isinstance(written, str | None):
                self._refuse(event, "a key must be text; put quotes around a value that starts with '{' or '['")
            key = sys.intern(str(getattr(event, "value", written)))
            value = self._value(self._next(), depth)
            if key == "<<" and isinstance(written, Unquoted):
                merged += self._merged(event, value)
                continue
            if key in mapping:
                mapping.note_repeat(key)
            mapping[key] = value
            mapping.key_lines[key] = event.start_mark.line + 1
        for other in merged:
            for key in other:
                mapping.setdefault(key, other[key])
                mapping.key_lines.setdefault(key, other.key_lines[key])
        return mapping

    def _merged(self, event: Any, value: object) -> list[LinedMapping]:
        others: list[Any] = value if isinstance(value, list) else [value]
        if not all(isinstance(other, LinedMapping) for other in others):
            self._refuse(event, "'<<' merges mappings only; give it an alias such as *defaults")
        return others

    def _alias(self, event: Any, depth: int) -> object:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            cure = f"define &{event.anchor} above it, or put quotes around text that starts with '*'"
            self._refuse(event, f"the alias *{event.anchor} names no finished anchor; {cure}")
        self._size += anchored.size
        self._aliased += anchored.size
        if anchored.size > MAX_ALIAS or self._aliased > MAX_ALIASED:
            limits = f"{MAX_ALIAS // MEGABYTE} MB each or {MAX_ALIASED // MEGABYTE} MB in all"
            self._refuse(event, f"aliases expand past the limit of {limits}; use fewer")
        self._reach(event, depth + anchored.height)
        return anchored.value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            self._refuse(event, TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _refuse(self, event: Any, problem: str) -> NoReturn:
        raise UsageError(f"{self._source}:{event.start_mark.line + 1}: {problem}")
