"""Finds where a text that was sent to a model is written in one file, whatever the file's language.

Only words are compared, so quotes, escapes, indentation and wrapping do not matter. A placeholder in the file, such as
`{name}`, `${name}`, `%s` or `" + name + "`, stands for any words of the text.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

_PLACEHOLDER = "\0"
_WORD = re.compile(r"[\0\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")  # these scripts have no spaces
_ESCAPED_LETTER = re.compile(r"\\u([0-9a-fA-F]{4})")
_NO_WORD = re.compile(r"""\\+[nrt]|(?<![\w'])(?:[fFrRu]|[fr][fr])(?=["'])""")  # an escape, or a string's prefix
_GLUED = re.compile(r"(?<=[a-z])(?=[A-Z])")  # by strings that were joined with no space between them
_VALUE = r"[A-Za-z_][\w.]{0,60}(?:\([^()\n]{0,60}\)|\[[^\[\]\n]{0,60}\])?"
_PLACEHOLDERS = re.compile(
    "|".join(
        (
            r"""[$#]?\{\{? ?(?:[\w.$]|["'][^"'\n]{0,4}["']\.join)(?:(?!: ["'`])[^{}\n]){0,100}\}\}?""",
            r"\{\}|%(?:\(\w+\))?[sdv]\b|\$[A-Za-z_]\w*",
            rf"""(?<=["'`])\s{{0,40}}\+\s{{0,40}}{_VALUE}""",
            rf"""\b{_VALUE}(?=\s{{0,40}}\+\s{{0,40}}["'`])""",
        )
    )
)
_MOST_PLACEHOLDERS = 12  # on either side of where a match starts


@dataclass(frozen=True, slots=True)
class Match:
    lines: tuple[int | None, ...]  # for each word of the text, its line; None where a placeholder stands for it

    @property
    def written(self) -> int:
        """Return how many of the text's words are in the file."""
        return len(self.lines) - self.lines.count(None)

    @property
    def is_telling(self) -> bool:
        """Say whether enough is written out. A few common words between placeholders would fit almost any text."""
        written, words = self.written, len(self.lines)
        return written == words or (written >= 3 and 2 * written >= words) or (written >= 5 and 4 * written >= words)

    def line_near(self, word: int) -> int:
        """Return the line of this word or, if a placeholder stands for it, of the nearest word that is written."""
        return next(line for line in (*self.lines[word::-1], *self.lines[word:]) if line)


def words_of(text: str) -> list[str]:
    """Split a text into words. A placeholder that was sent unfilled is a word too, and equal to any other."""
    return _WORD.findall(_plain(text))


class Template:
    """A file, read as words and placeholders."""

    def __init__(self, content: str) -> None:
        self._words: list[str] = []
        self._lines: list[int] = []
        self._breaks = set[int]()  # the words that come after more than a space, so that a text can start with them
        for number, line in enumerate(_plain(content).split("\n"), 1):
            end = None
            for word in _WORD.finditer(line):
                if end is None or line[end : word.start()].strip(" ") or _PLACEHOLDER in (word[0], self._words[-1]):
                    self._breaks.add(len(self._words))
                self._words.append(word[0])
                self._lines.append(number)
                end = word.end()
        self._breaks.add(len(self._words))

    def matches(self, words: Sequence[str]) -> Iterator[Match]:
        """Yield each place that could have produced the whole text."""
        seen = set[tuple[int, int]]()
        for start in self._starts(words):
            if start in seen:
                continue
            after, before = self._follow(words, *start, 1), self._follow(words, *start, -1)
            if after is not None and before is not None:
                pairs = before | after
                seen.update(pairs.items())
                yield Match(tuple(self._lines[pairs[i]] if i in pairs else None for i in range(len(words))))

    def _starts(self, words: Sequence[str]) -> Iterator[tuple[int, int]]:
        """Yield the places, in the text and in the file, at which both have the same two words in a row."""
        if len(words) == 1:
            yield from ((0, j) for j, word in enumerate(self._words) if word == words[0])
        places = defaultdict[tuple[str, str], list[int]](list)
        for i, pair in enumerate(pairwise(words)):
            places[pair].append(i)
        yield from ((i, j) for j, pair in enumerate(pairwise(self._words)) for i in places.get(pair, ()))

    def _follow(self, words: Sequence[str], i: int, j: int, step: int) -> dict[int, int] | None:
        """Pair the text's words with the file's, from here to one end of the text. None if they part before that."""
        pairs, i, j = self._run(words, i, j, step)
        if not 0 <= i < len(words):
            return pairs if j + (step < 0) in self._breaks else None
        if self._word(j) != _PLACEHOLDER:
            return None
        for _ in range(_MOST_PLACEHOLDERS):
            while self._word(j) == _PLACEHOLDER:
                j += step
            rest = range(i, len(words)) if step > 0 else range(i, -1, -1)
            runs = (self._run(words, resume, j, step) for resume in rest if words[resume] == self._word(j))
            whole = [run for run in runs if not 0 <= run[1] < len(words) or self._word(run[2]) == _PLACEHOLDER]
            if not whole:  # the placeholder stands for all the rest
                break
            more, i, j = max(whole, key=lambda run: len(run[0]))
            pairs |= more
        return pairs

    def _run(self, words: Sequence[str], i: int, j: int, step: int) -> tuple[dict[int, int], int, int]:
        """Pair equal words for as long as they last, and return the two places at which that ended too."""
        pairs = {}
        while 0 <= i < len(words) and words[i] == self._word(j):
            pairs[i] = j
            i, j = i + step, j + step
        return pairs, i, j

    def _word(self, j: int) -> str | None:
        return self._words[j] if 0 <= j < len(self._words) else None


def _plain(text: str) -> str:
    letters = _ESCAPED_LETTER.sub(lambda escape: chr(int(escape[1], 16)).replace("\n", ";"), text)
    marked = _PLACEHOLDERS.sub(lambda found: _PLACEHOLDER + "\n" * found[0].count("\n"), _NO_WORD.sub(";", letters))
    return _GLUED.sub(" ", marked)
