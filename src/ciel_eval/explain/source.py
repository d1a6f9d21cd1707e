"""Finds the file and line at which a part of a model request is written. Where that is in doubt it names none."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from ciel_eval.explain.alignment import align, sentences
from ciel_eval.explain.template_match import Template, words_of

_SHORT = 3  # words; a shorter text could be any name in the code, so its punctuation must be there too
_NEAR = 5  # lines
# These may quote a prompt. An application seldom reads them, unless it retrieves its own documentation.
_TESTS = re.compile(r"(^|/)(tests?|__tests__|__snapshots__|cassettes)/|(^|/)test_[^/]*$|[._](test|spec)\.\w+$")
_DOCUMENTATION = re.compile(r"(^|/)((README|CHANGELOG)[^/]*|docs?/(?!.*(?i:prompt)).*\.(mdx?|rst|html?))$")
_IMPORT = re.compile(r"\s*(import|from)\s")


class Place(NamedTuple):
    file: str
    line: int


class Source:
    """A project's text files by path, and the baseline's version of those that changed ("" for a new file).

    `before` is None where the baseline's commit cannot be had.
    """

    def __init__(self, files: Mapping[str, str], before: Mapping[str, str] | None = None) -> None:
        self._files, self._before = files, before or {}
        self._template = cache(Template)
        self._diff = cache(lambda file: _Diff(self._before.get(file, ""), self._files.get(file, "")))

    def find(self, text: str, near: Sequence[str] = (), was: str = "") -> Place | None:
        """Find a line or sentence. `near` are its neighbours in the request, which tell two equal lines apart.

        If it is a rewording of `was`, the place is that of the first word that changed.
        """
        places = self._search(self._files, text, was)
        if was and self._before and not any(map(self._is_new, places)):  # the change may be in a placeholder's value
            value = changed_words(was, text)[1]
            places = [place for place in self._holding(self._files, value) if self._is_new(place)] or places
        return _only(places, self._is_new, _is_read, lambda place: self._neighbours(self._files, place, near))

    def find_removed(self, text: str, near: Sequence[str] = ()) -> Place | None:
        """Find the line that now stands where a text was deleted."""
        places = [place for place in self._search(self._before, text, "") if self._is_gone(place)]
        return self._today(_only(places, _is_read, lambda place: self._neighbours(self._before, place, near)))

    def find_value(self, value: str, name: str = "") -> Place | None:
        """Find a model, a tool's name or a parameter's value. Such words are everywhere, so only a new line counts."""
        places = [place for place in self._holding(self._files, value) if self._is_new(place)]
        named = [place for place in places if _is_about(self._files, place, name)]
        return _only(named if name and len(value) < _SHORT * 2 else places, _is_read, named.__contains__)

    def find_removed_value(self, value: str, name: str = "") -> Place | None:
        """Find the line from which such a word was deleted. Of several, the one that also holds `name`."""
        kept = [place for place in self._holding(self._files, value) if self._is_new(place)]
        places = [place for place in self._holding(self._before, value) if self._is_gone(place)]
        places = [place for place in places if self._today(place) not in kept]
        return self._today(_only(places, _is_read, lambda place: _is_about(self._before, place, name, besides=value)))

    def _search(self, files: Mapping[str, str], text: str, was: str) -> list[Place]:
        """List the best places for the text or, as code may put a line together, for its first changed sentence."""
        changed = [sentence for sentence in sentences(text) if sentence.strip() not in was]
        for part in dict.fromkeys((text, *changed[:1])):
            if found := sorted(self._matches(files, part, was)):
                # A quotation has its placeholders filled in, so it must not outdo the template that it came from.
                most = {_is_read(place): written for written, place in found}
                return [place for written, place in found if written == most[_is_read(place)]]
        return []

    def _matches(self, files: Mapping[str, str], text: str, was: str) -> Iterator[tuple[int, Place]]:
        words = words_of(text)
        first_changed = min(_common_start(words, words_of(was)), len(words) - 1)
        counts = Counter(word for word in words if word.isascii() and word.isalnum())  # others may be escaped
        for file, content in files.items() if words else ():
            if len(words) < _SHORT and text.strip() not in content:
                continue
            missing = sum(times for word, times in counts.items() if word not in content)
            if file in self._before or 4 * missing <= 3 * len(words):
                for match in self._template(content).matches(words):
                    place = Place(file, match.line_near(first_changed))
                    # Documentation, or a template with few words of its own, is believed only on an edited line.
                    is_telling = match.is_telling and not _DOCUMENTATION.search(file)
                    if is_telling or (self._is_gone if files is self._before else self._is_edited)(place):
                        yield match.written, place

    def _holding(self, files: Mapping[str, str], value: str) -> Iterator[Place]:
        """Yield the lines of changed files that hold the value as a whole word, imports aside."""
        whole = re.compile(rf"(?<![\w.-]){re.escape(value)}(?![\w-]|\.\d)")
        for file in self._before if value else ():
            for number, line in enumerate(files.get(file, "").split("\n"), 1):
                if whole.search(line) and not _IMPORT.match(line):
                    yield Place(file, number)

    def _neighbours(self, files: Mapping[str, str], place: Place, near: Sequence[str]) -> int:
        file = {place.file: files[place.file]}
        return sum(any(abs(at.line - place.line) <= _NEAR for at in self._search(file, text, "")) for text in near)

    def _is_new(self, place: Place) -> bool:
        return place.file in self._before and place.line in self._diff(place.file).added

    def _is_edited(self, place: Place) -> bool:
        return bool(self._before.get(place.file)) and self._is_new(place)

    def _is_gone(self, place: Place) -> bool:
        return place.line in self._diff(place.file).removed

    def _today(self, place: Place | None) -> Place | None:
        if place is None or not self._files.get(place.file):
            return None
        return Place(place.file, self._diff(place.file).removed[place.line])


class _Diff:
    def __init__(self, old: str, new: str) -> None:
        self.added = set[int]()
        self.removed = dict[int, int]()  # each old line that is gone or changed, and the new line in its place
        old_lines, new_lines = ([f"{line}\n" for line in text.removesuffix("\n").split("\n")] for text in (old, new))
        i = j = 1
        for was, now in align(old_lines, new_lines):
            if was.strip() != now.strip():
                self.added.update([j] if now else ())
                self.removed.update({i: min(j, len(new_lines))} if was else {})
            i, j = i + bool(was), j + bool(now)


def changed_words(old: str, new: str) -> tuple[str, str]:
    """Return what is left of each text without the words that both start with and end with."""
    was, now = old.split(), new.split()
    start = _common_start(was, now)
    end = _common_start(was[start:][::-1], now[start:][::-1])
    removed, added = (" ".join(words[start : len(words) - end]).strip(".,:;!?\"'") for words in (was, now))
    return removed, added


def _common_start(one: Sequence[str], other: Sequence[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


def _only(places: Collection[Place], *preferences: Callable[[Place], int]) -> Place | None:
    """Return the one place that the preferences, in their order, put first. None if there are several."""
    ranks = {place: [prefer(place) for prefer in preferences] for place in places}
    top = max(ranks.values(), default=None)
    best = [place for place, rank in ranks.items() if rank == top]
    return best[0] if len(best) == 1 else None


def _is_read(place: Place) -> bool:
    return not (_TESTS.search(place.file) or _DOCUMENTATION.search(place.file))


def _is_about(files: Mapping[str, str], place: Place, name: str, besides: str = "") -> bool:
    """Say whether the line holds the name, in any case and spelling: max_tokens, MAX_TOKENS or maxTokens."""
    line = files[place.file].split("\n")[place.line - 1].replace(besides, "")
    return name.replace("_", "").lower() in line.replace("_", "").lower()
