"""Tells the instructions in an application's model requests from what it fills in, and leaves some out in flight."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ciel_eval.capture.view import Text, put, view_of
from ciel_eval.core.case import Case
from ciel_eval.core.requests import Body, ModelRequest
from ciel_eval.core.scrub import Mask
from ciel_eval.coverage.lines import edits_between, is_instruction, leave_out
from ciel_eval.explain.alignment import sentences
from ciel_eval.explain.source import Place

_QUERY = "{input}"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
# What differs from run to run with no change in the source: the date, the time, an id.
_PASSING = re.compile(
    rf"\b(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|{_MONTH} +\d+|\d+ {_MONTH}|\d+:\d\d(?::[\d.]+)?(?: ?[AP]M)?)\b"
    r"|(?<![\w/.:-])(?=[\w/.:-]{0,80}\d)[\w/.:-]{7,}\w"
)
_DOCUMENT = re.compile(r"\.(md|mdx|txt|rst|html?|csv|tsv|json|xml)$")
_HOLDS_PROMPTS = re.compile("prompt|instruction|agent|system", re.IGNORECASE)


def key_of(text: str) -> str:
    """Name a line in a way that holds from one request to the next."""
    return _PASSING.sub("#", text.strip())


def with_query_hidden(text: str, query: str) -> str:
    """Put a placeholder where the user's words stand, so that what surrounds them is the same in every case."""
    found = list(re.finditer(rf"(?<![A-Za-z0-9]){re.escape(query)}(?![A-Za-z0-9])", text)) if query in text else []
    return f"{text[: found[-1].start()]}{_QUERY}{text[found[-1].end() :]}" if found and query else text


def leave_out_of_body(keys: Collection[str], query: str, mask: Mask, body: Body) -> Body:
    """Leave the lines with these keys out of a request that is on its way."""
    for text, written in _written(view_of(body).texts, query):
        rest = leave_out(written, lambda piece: key_of(mask(piece)) in keys)
        if rest != written:
            put(body, text.path, rest if written == text.text else query.join(rest.rsplit(_QUERY, 1)))
    return body


@dataclass
class SentLine:
    text: str
    near: tuple[str, ...]
    is_whole: bool  # not just a sentence of a short line
    may_be_query: bool  # its message is the user's, and the case does not say which part, as a test does not
    is_common: bool = False  # most cases that reach its step of the application are sent it
    cases: dict[str, None] = field(default_factory=dict)

    def is_instruction(self, find: Callable[[], Place | None]) -> bool:
        """Say whether the line is an instruction. One that few cases get may be retrieved, so it must be in code."""
        if self.is_common:
            return True
        place = None if self.may_be_query else find()
        return bool(place and (not _DOCUMENT.search(place.file) or _HOLDS_PROMPTS.search(place.file)))


class Sent:
    """The lines of the system and user messages that the application wrote, by their key."""

    def __init__(self, cases: Iterable[tuple[Case, Sequence[ModelRequest], str]]) -> None:
        """Read each case's requests, less the text that we gave the application, which is not its own."""
        self.lines: dict[str, SentLine] = {}
        self.keys_of: dict[str, tuple[str, ...]] = {}  # by case, in order
        steps = [(case.id, *step) for case, requests, given in cases for step in self._read(case, requests, given)]
        counts = Counter((tools, key) for _, tools, key in {(c, t, key) for c, t, keys in steps for key in keys})
        for _, tools, keys in steps:
            most = max((counts[tools, key] for key in keys), default=0)
            for key, is_system in keys.items():
                cases_sent = counts[tools, key]
                self.lines[key].is_common |= 2 * cases_sent > most and (is_system or cases_sent > 1)

    def _read(
        self, case: Case, requests: Sequence[ModelRequest], given: str
    ) -> Iterator[tuple[tuple[str, ...], dict[str, bool]]]:
        """Yield each request's tools, and its keys with whether they are in a system message."""
        own = {key_of(piece) for line in given.split("\n") for piece in (line, *sentences(line))}
        every: dict[str, bool] = {}
        for view in (view_of(request.body) for request in requests if request.generates):
            keys = {}
            for text, written in _written(view.texts, case.query):
                may_be_query = text.speaker == "user" and written == text.text
                for key, piece, near, is_whole in _pieces(written):
                    if key not in own:
                        line = self.lines.setdefault(key, SentLine(piece, near, is_whole, may_be_query))
                        line.is_whole |= is_whole
                        line.cases[case.id] = None
                        keys[key] = text.speaker == "system"
            every |= keys
            self.keys_of[case.id] = tuple(every)
            yield tuple(tool.name for tool in view.tools), keys


def _written(texts: Iterable[Text], query: str) -> Iterator[tuple[Text, str]]:
    for text in texts:
        if text.speaker in ("system", "user"):
            yield text, text.text if text.speaker == "system" else with_query_hidden(text.text, query)


@lru_cache(maxsize=256)
def _pieces(text: str) -> list[tuple[str, str, tuple[str, ...], bool]]:
    """List each line and each of its sentences: its key, its text, its neighbours, and whether it is the line."""
    lines = [" ".join(edit.added).strip() for edit in edits_between("", text)]
    return [
        (key_of(piece), piece.strip(), (*lines[max(0, at - 2) : at], *lines[at + 1 : at + 3]), piece == line)
        for at, line in enumerate(lines)
        for piece in dict.fromkeys((line, *sentences(line)))
        if is_instruction(piece)
    ]
