"""Tells a model's answer from the reasoning that it writes around it."""

import re
from collections.abc import Sequence
from functools import cache

NATIVE = ("<think>", "[THINK]")  # from a model's own chat template
ALL = (*NATIVE, "<thinking>", "<reasoning>", "<thought>", "<scratchpad>")  # the others are asked for in prompts
_WORD = re.compile(r"\S")


def without_reasoning(text: str, tags: Sequence[str] = ALL) -> str:
    """Drop each block that stands between sentences. A tag within a sentence or a code fence is just text."""
    if not tags or ("<" not in text and "[" not in text):
        return text
    kept, resume = list[str](), 0
    opened: re.Match[str] | None = None
    fenced = seen = False
    for mark in _marks(tuple(tags)).finditer(text):
        if opened:
            if not (mark["end"] and mark["end"].replace("/", "").lower() == opened["start"].lower()):
                continue
            if _starts_a_thought(opened) or opened.start() == resume or not _WORD.search(text, mark.end()):
                kept.append(text[resume : opened.start()])
                resume = _after_space(text, mark.end())
            opened = None
        elif mark["fence"]:
            fenced = not fenced
        elif mark["start"]:
            opened, seen = None if fenced else mark, True
        elif not (seen or fenced) and _ends_a_thought(mark):
            resume, seen = _after_space(text, mark.end()), True  # some chat templates put the start tag in the prompt
    is_cut_off = opened is not None and (opened["line"] is not None or opened.start() == resume)
    rest = text[resume : opened.start()] if opened and is_cut_off else text[resume:]
    return "".join([*kept, rest]).strip() if resume or is_cut_off else text


def _starts_a_thought(start: re.Match[str]) -> bool:
    return start["line"] is not None or start.string[: start.start()].rstrip().endswith((".", "?", "!", ">"))


def _ends_a_thought(end: re.Match[str]) -> bool:
    """Tell whether an end tag with no start ends a thought, and is not just quoted or named in a sentence."""
    before, after = end.string[: end.start()], end.string[end.end() : end.end() + 1]
    if end["line"] is not None or after == "\n":
        return True
    is_quoted = before[-1] in "`'\"(" and after in "`'\")"
    return not is_quoted and (not before[-1].isspace() or before.rstrip().endswith((".", "?", "!")))


def _after_space(text: str, position: int) -> int:
    return word.start() if (word := _WORD.search(text, position)) else len(text)


@cache
def _marks(tags: tuple[str, ...]) -> re.Pattern[str]:
    starts = "|".join(map(re.escape, tags))
    ends = "|".join(re.escape(f"{tag[0]}/{tag[1:]}") for tag in tags)
    return re.compile(rf"(?im)^ *(?P<fence>```)|(?P<line>^[ \t]*)?(?:(?P<start>{starts})|(?P<end>{ends}))")
