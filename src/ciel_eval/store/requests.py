"""Stores an answer's model requests so that text which repeats is written once.

A request names the earlier one whose beginning it repeats, as each turn of a dialogue does. In a results file its other
pieces and its reply are indexes into the file's list of `texts`, which all cases share.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from ciel_eval.core.requests import ModelRequest

Texts = dict[str, int]  # each with its index
_LOOK_BACK = 8  # requests; nested agents take turns
_PLAIN_FIELDS = [item for item in fields(ModelRequest) if item.name not in ("pieces", "reply")]


def pack(requests: Sequence[ModelRequest], texts: Texts | None) -> list[dict[str, Any]]:
    """Write requests as plain data. Their texts are added to `texts`, or with none are written in place."""

    def stored(text: str) -> str | int:
        return text if texts is None else texts.setdefault(text, len(texts))

    entries = []
    for index, request in enumerate(requests):
        entry = {item.name: value for item in _PLAIN_FIELDS if (value := getattr(request, item.name)) != item.default}
        shared = 0
        for at in reversed(range(max(0, index - _LOOK_BACK), index)):
            if more := _shared_beyond(shared, request.pieces, requests[at].pieces):
                shared += more
                entry["begins_as"] = (at, shared)
        entries.append(entry | {"pieces": list(map(stored, request.pieces[shared:])), "reply": stored(request.reply)})
    return entries


def unpack(entries: Sequence[Any], texts: Sequence[str]) -> tuple[ModelRequest, ...]:
    """Read the validated entries that `pack` wrote. Raise IndexError if one names a missing text or request."""

    def text_of(stored: str | int) -> str:
        return stored if isinstance(stored, str) else texts[stored]

    requests: list[ModelRequest] = []
    for entry in entries:
        source, shared = entry.begins_as
        pieces = (*(requests[source].pieces[:shared] if shared else ()), *map(text_of, entry.pieces))
        plain = {item.name: getattr(entry, item.name) for item in _PLAIN_FIELDS}
        requests.append(ModelRequest(pieces=pieces, reply=text_of(entry.reply), **plain))
    return tuple(requests)


def _shared_beyond(least: int, one: Sequence[str], other: Sequence[str]) -> int:
    """Return the length of the common prefix minus `least`, or 0 if it is no longer than that."""
    lengths = range(least + 1, min(len(one), len(other)) + 1)
    return bisect_left(lengths, True, key=lambda length: one[:length] != other[:length])
