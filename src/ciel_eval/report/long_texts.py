"""Cuts the page's long texts so that they still show where they differ."""

import json
import re
from collections.abc import Iterable
from itertools import groupby

LONGEST = 20_000
_AROUND = 300  # characters kept beside a change, where a text is too long to show whole
_SENTENCE_END = re.compile(r"(?<=[\n。])|(?<=[.!?,] )")
_FENCED = re.compile(r"(```\w*\n)?(.*?)(```)?", re.DOTALL)


def comparable(before: str, now: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return two answers' `text` in the form that best shows how they differ, and as `written` if that is another."""
    left, right = (_sorted_json(before), _sorted_json(now)) if before and before != now else (None, None)
    if left and right and left != right:  # if they are equal, how they are written is all that changed
        left, right = cut_alike(left, right)
        return {"text": left, "written": cut(before)}, {"text": right, "written": cut(now)}
    left, right = cut_alike(before, now)
    return {"text": left}, {"text": right}


def _sorted_json(text: str) -> str | None:
    """Rewrite JSON with sorted keys and a value a line, inside its code fence if it has one."""
    if not text.lstrip().startswith(("{", "[", "```")):
        return None
    opening, content, closing = _FENCED.fullmatch(text.strip()).groups("")  # type: ignore[union-attr]
    try:
        value = json.dumps(json.loads(content), ensure_ascii=False, indent=2, sort_keys=True)
    except (ValueError, RecursionError):
        return None
    return f"{opening}{value}\n{closing}".rstrip()


def cut_alike(before: str, now: str, limit: int = LONGEST) -> tuple[str, str]:
    """Cut long texts by leaving out what they share, so that a change shows wherever it is."""
    if max(len(before), len(now)) <= limit or not (before and now) or before == now:
        return cut(before, limit), cut(now, limit)
    start = _shared_start(before, now)
    end = _shared_start(before[start:][::-1], now[start:][::-1])
    middles = [text[start : len(text) - end] for text in (before, now)]
    if max(map(len, middles)) > limit:
        sides = [_SENTENCE_END.split(middle) for middle in middles]
        shared = set(sides[0]) & set(sides[1])
        runs = ((("".join(run), same) for same, run in groupby(side, shared.__contains__)) for side in sides)
        middles = ["".join(_ends(text) if same else text for text, same in side) for side in runs]
    opening, ending = (_ends(text, min(_AROUND, limit // 4)) for text in (now[:start], now[len(now) - end :]))
    left, right = (opening + cut(middle, limit) + ending for middle in middles)
    return left, right


def cut_apart(text: str, others: Iterable[str], limit: int) -> str:
    """Cut a long text to where it parts from the one of the others that is most like it."""
    parting = max((_shared_start(text, other) for other in others if other != text), default=0)
    start = max(0, parting - _AROUND // 3) if len(text) > limit else 0
    return _ends(text[:start], _AROUND // 3) + cut(text[start:], limit)


def _shared_start(one: str, other: str) -> int:
    differing = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _ends(text: str, kept: int = _AROUND) -> str:
    return text if len(text) <= 3 * kept else text[:kept] + _left_out(len(text) - 2 * kept) + text[-kept:]


def cut(text: str, limit: int = LONGEST) -> str:
    return text if len(text) <= limit else text[:limit] + _left_out(len(text) - limit)


def _left_out(characters: int) -> str:
    return f" [… {characters:,} characters left out …] "
