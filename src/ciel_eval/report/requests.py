"""Says how the requests that an application made to its model differ from the baseline's."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

from ciel_eval.core.requests import ModelRequest


def request_changes(before: Sequence[ModelRequest], now: Sequence[ModelRequest]) -> list[str]:
    """Return the lines that only one side's first request has, each after a - or a +.

    Later requests repeat the model's own replies, so they differ whenever those do.
    """
    firsts = [next((request for request in side if request.generates), None) for side in (before, now)]
    if not (firsts[0] and firsts[1]) or firsts[0].pieces == firsts[1].pieces:
        return []
    old, new = (dict.fromkeys(_lines(request.body, "")) for request in (firsts[0], firsts[1]))
    removed, added = [f"- {line}" for line in old if line not in new], [f"+ {line}" for line in new if line not in old]
    changes = list(filter(None, chain(*zip_longest(removed, added))))  # by turns, so that a cut keeps both sides
    return changes or ["  the same lines, moved or repeated"]


def _lines(value: Any, label: str) -> Iterator[str]:
    """Yield each line of each value, after its message's role or else its path: `system: Be brief.`"""
    if isinstance(value, dict):
        role = value.get("role")
        for name, item in value.items():
            if name != "role":
                is_said = role and name in ("content", "parts")
                inner = str(role) if is_said else label if name == "text" else f"{label}.{name}".removeprefix(".")
                yield from _lines(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item, label)
    else:
        text = value if isinstance(value, str) else json.dumps(value)
        yield from (f"{label}: {line}" for line in text.splitlines() if line.strip())
