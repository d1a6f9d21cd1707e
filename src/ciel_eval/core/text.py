"""Makes other people's text safe to show."""

import re
from collections.abc import Sequence

# Controls, bidirectional overrides and lone surrogates: they move the cursor, reorder a line or cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LINE_BREAKS = "\r\u2028\u2029\x85"
# A GitHub runner obeys `::name` at the start of a line, and `##[name]` anywhere in one. Azure's form is `##vso[`.
_RUNNER_COMMAND = re.compile(r"^(\s*:)(?=:)|(#)(?=#(?:vso)?\[)", re.MULTILINE)


def printable(text: str) -> str:
    """Keep tabs and line breaks, and replace whatever else is not text."""
    return _UNPRINTABLE.sub(lambda found: "\n" if found[0] in _LINE_BREAKS else "\ufffd", text.replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def one_line(text: str, limit: int = 2000) -> str:
    return shorten(" ".join(printable(text).split()), limit)


def log_safe(text: str) -> str:
    """Defuse CI log commands. Apply it last, to whole lines as they will be printed."""
    return _RUNNER_COMMAND.sub(r"\1\2 ", text)


def count(number: int, noun: str) -> str:
    """`1 case`, `3 cases`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def named(names: Sequence[str], most: int = 5) -> str:
    """`a, b and 3 more`."""
    shown = ", ".join(one_line(name, 60) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def excerpts(before: str, now: str, limit: int) -> tuple[str, str]:
    """Two texts cut to `limit`, so that they still show where they part and how they end."""
    before, now = " ".join(before.split()), " ".join(now.split())
    parting = next((place for place, (a, b) in enumerate(zip(before, now, strict=False)) if a != b), None)
    if parting is None:
        parting = 0 if before == now else min(len(before), len(now))
    if max(len(before), len(now)) > limit and parting > limit // 2:
        start = parting - limit // 4
        start = max(start, before.find(" ", start, parting) + 1)
        before, now = f"…{before[start:]}", f"…{now[start:]}"
    return _without_middle(before, limit), _without_middle(now, limit)


def _without_middle(text: str, limit: int) -> str:
    ending = limit // 3
    return text if len(text) <= limit else f"{text[: limit - ending - 3]} … {text[-ending:]}"
