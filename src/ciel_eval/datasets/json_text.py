"""Reads JSON and JSON Lines as `yaml_text` reads YAML: numbers keep their digits, and mappings know their lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.datasets.yaml_text import MAX_DEPTH, TOO_DEEP, LinedMapping, Unquoted

_TO_NEXT_BRACKET = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}])', re.DOTALL)
_VALUE_START = re.compile(r"\S")
# An escaped backslash, a whole surrogate pair, or half a pair, which no output could encode.
_SURROGATE = re.compile(r"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w))")


def parse_json(text: str, source: str) -> Iterator[tuple[int, object]]:
    """Yield each top-level value with the line it starts on: one for JSON, many for JSON Lines."""
    text = _SURROGATE.sub(lambda match: "\ufffd" if match[1] else match[0], text)
    lines = iter(_object_lines(text, source))

    def build(pairs: list[tuple[str, Any]]) -> LinedMapping:
        mapping = LinedMapping(next(lines))
        for key, value in pairs:
            if key in mapping:
                mapping.note_repeat(key)
            mapping[key] = value
        return mapping

    decoder = json.JSONDecoder(
        object_pairs_hook=build, parse_float=Unquoted, parse_int=Unquoted, parse_constant=Unquoted, strict=False
    )
    line, counted, end = 1, 0, 0
    while start := _VALUE_START.search(text, end):
        line += text.count("\n", counted, start.start())
        counted = start.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            within = f", in the record from line {line}" if 1 < line < error.lineno else ""
            cure = "use double quotes, close every bracket, and remove comments and trailing commas"
            raise UsageError(f"{source}:{error.lineno}: not valid JSON: {problem}{within}; {cure}") from None
        yield line, value


def _object_lines(text: str, source: str) -> list[int]:
    """Return the first line of every object, in the order they close, which is the order the decoder builds them in."""
    lines: list[int] = []
    opened: list[int] = []
    line, position = 1, 0
    while match := _TO_NEXT_BRACKET.match(text, position):
        line += text.count("\n", position, match.end())
        position = match.end()
        if match[1] in "[{":
            opened.append(line)
            if len(opened) > MAX_DEPTH:
                raise UsageError(f"{source}:{line}: {TOO_DEEP}")
        elif opened:
            first = opened.pop()
            if match[1] == "}":
                lines.append(first)
    return lines
