"""Finds text in an answer: look-alike characters, Markdown, the edges of words and numbers, and the user's patterns."""

import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from threading import Lock
from typing import TypeVar

from ciel_eval.checks.check import read_text

_LOOK_ALIKES = {
    "'": "\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4\uff07",
    '"': "\u201c\u201d\u201e\u201f\u2033\uff02",
    "-": "\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d",  # not the em dash, which nobody takes for a hyphen
    " ": "\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000",
    "...": "\u2026",
    "": "\u00ad\u034f\u061c\u180e\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e"
    "\u2060\u2061\u2062\u2063\u2064\u2066\u2067\u2068\u2069\ufe0e\ufe0f\ufeff",
}
_PLAIN = {ord(character): plain for plain, characters in _LOOK_ALIKES.items() for character in characters}
# Bold, italics and code, in pairs, so that 2*3*4 and snake_case stay as they are. Struck-out text keeps its marks.
_EMPHASIS = re.compile(
    r"(?<![\d*])(\*{1,3})(?=[^\s*])([^*\n]+)(?<=\S)\1|(?<!\w)(_{1,3})(?=[^\s_])([^_\n]+)(?<=\S)\3(?!\w)|`([^`\n]+)`"
)
_SPACES = re.compile(r"\s+")
_DIGIT_SPACING = re.compile(r"(?<=\d)[ ,-](?=\d)")
_SHORT_WORD = 3

# A minus is a sign unless it joins two things, as in "3-5" and "covid-19".
SIGN = r"(?<![^\W_])(?<!-)-(?=\d)"
DIGIT_JOINER = r"(?<=\d)(?:\.(?=\d)|,(?=\d{3}(?!\d)))"
_INSIDE_NUMBER = r"(?<=\d)(?=\d)|(?<=\d\.)(?=\d)|(?<=\d,)(?=\d{3}(?!\d))"
_CUTS_START = re.compile(rf"{_INSIDE_NUMBER}|(?<={SIGN})|(?<=(?<!\S)\.)(?=\d)|(?<=\d)(?=-\d)")
_CUTS_END = re.compile(rf"{_INSIDE_NUMBER}|(?={DIGIT_JOINER})(?!\.0+(?!\.?\d))")
# -$12 does not hold 12, nor "9 500" 500. The `contains` score keeps ciel.eval's reading of those.
_CUTS_AMOUNT = re.compile(
    r"(?<=(?<![\w-])-[$€£¥₹])\d|(?<=(?<![\w-])-)[$€£¥₹]\d|(?:(?<=(?<![\w.,:])\d )|(?<=(?<![\w.,:])\d\d ))\d{3}(?!\w)"
)
# "can't" does not hold "can", "I'd" "d", nor "non-refundable" "refundable". "Paris's" holds "Paris".
_JOINED_START = re.compile(r"(?i)(?<=\bnon-)|(?<=\w')(?:s|t|d|m|re|ve|ll)\b")
_JOINED_END = re.compile(r"(?i)(?<=n)'t\b")
# These scripts put no space between words, or attach particles to them, so a word may end anywhere.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH", "IDEOGRAPHIC", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")


def plain(text: str) -> str:
    """Return the text with one form for quotes, spaces, hyphens and accents, and no invisible characters."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_PLAIN))


def equals(answer: str, wanted: str, *, case_sensitive: bool, forbidden: bool = False) -> bool:
    prepare = _preparer(wanted, case_sensitive, forbidden)
    given, wanted = prepare(answer), prepare(wanted)
    return given == wanted or (forbidden and _without_emphasis(given) == wanted)


def holds(answer: str, part: str, *, case_sensitive: bool, whole_words: bool, forbidden: bool) -> bool:
    """Return whether the answer holds the part. Unless the part is `forbidden`, it must not cut a number."""
    prepare = _preparer(part, case_sensitive, forbidden)
    given, part = prepare(answer), prepare(part)
    if forbidden and not whole_words:
        if part[:1].isdigit() and len(digits := _DIGIT_SPACING.sub("", part)) >= 6 and digits.isdigit():
            given, part = _DIGIT_SPACING.sub("", _without_emphasis(given)), digits  # a card number, however grouped
        return any(part in text for text in _readings(given))
    whole_words = whole_words or (sum(map(str.isalnum, part)) <= _SHORT_WORD and not any(map(str.isdigit, part)))
    for text in _readings(given):
        for start, end in _spans(part, text):
            if whole_words and (_inside_word(text, start) or _inside_word(text, end)):
                continue
            is_joined = whole_words and (_JOINED_START.match(text, start) or _JOINED_END.match(text, end))
            is_cut = _cuts_number(text, start, end) or _CUTS_AMOUNT.match(text, start)
            if forbidden or not (is_joined or is_cut):
                return True
    return False


def occurs(part: str, text: str) -> bool:
    """Return whether `part` is a substring that cuts no number: 14 does not hold 4, nor -5 5, but 4.00 holds 4."""
    return not part or (part in text and any(not _cuts_number(text, *span) for span in _spans(part, text)))


def readable(text: str) -> str:
    """Return the text as a person sees it once the Markdown is rendered."""
    return _without_emphasis(plain(text))


def _preparer(wanted: str, case_sensitive: bool, forbidden: bool) -> Callable[[str], str]:
    # Text of nothing but marks, as in `not-contains:…`, is about those very characters.
    is_about_marks = not any(character.isalnum() or unicodedata.category(character) == "So" for character in wanted)

    def prepare(text: str) -> str:
        if not is_about_marks:
            text = unicodedata.normalize("NFKC", plain(text)) if forbidden else plain(text)
        return text.strip() if case_sensitive else text.strip().casefold() if forbidden else text.strip().lower()

    return prepare


def _readings(text: str) -> Iterator[str]:
    """Yield the text as written, then as rendered. Both count, so a check can still ask for `**bold**`."""
    yield text
    if (rendered := _SPACES.sub(" ", _without_emphasis(text))) != text:
        yield rendered


def _without_emphasis(text: str) -> str:
    for _ in range(2):  # one kind may stand inside another
        if "*" in text or "_" in text or "`" in text:
            text = _EMPHASIS.sub(lambda match: match[2] or match[4] or match[5], text)
    return text


def _spans(part: str, text: str) -> Iterator[tuple[int, int]]:
    start = text.find(part)
    while start >= 0:
        yield start, start + len(part)
        start = text.find(part, start + 1)


def _cuts_number(text: str, start: int, end: int) -> bool:
    return bool(_CUTS_START.match(text, start) or _CUTS_END.match(text, end))


def _inside_word(text: str, position: int) -> bool:
    """Return whether the position is inside a word. A number and its unit, as in 5kg, are two words."""
    if not 0 < position < len(text):
        return False
    before, after = text[position - 1], text[position]
    return after.isdigit() if before.isdigit() else _is_letter(before) and (_is_letter(after) or after.isdigit())


@lru_cache(maxsize=4096)
def _is_letter(character: str) -> bool:
    is_letter = character == "_" or unicodedata.category(character)[0] in "LM"
    return is_letter and not unicodedata.name(character, "").startswith(_UNSPACED)


_Found = TypeVar("_Found")
_PATTERN_SECONDS = 2
_QUICK_SECONDS = 0.01
_slow_search = Lock()  # one at a time, as `regex` times a search by the whole process's use of the CPU
_LARGEST_PATTERN = 200_000  # in steps once its repeats are written out, which is about 50 MB
_PATTERN_PIECE = re.compile(
    r"\(\?#[^)]*\)|\\[pPN]\{[^}]*\}|\\.|\[\^?\]?(?:\\.|\[:\w+:\]|[^\]\\])*+\]|\{(?P<least>\d*)(?:,\d*)?\}|.", re.DOTALL
)
_VERBOSE_FLAG = re.compile(r"\(\?[a-zA-Z01]*x")
# Code points, or a range of them such as [ -~]: the pattern is about the characters themselves.
_NAMES_CHARACTERS = re.compile(r"\\[xuUN]|\\[pP]\{(?![LN]\w?\})|-~|:ascii:|:print:")
_BETWEEN_WORDS = re.compile(r"(?<=\w)[^\w\x00-\x7f](?=\w)")


class Pattern:
    """A user's regular expression. It runs on `regex`, as the standard `re` cannot be given a time limit."""

    def __init__(self, source: str) -> None:
        import regex

        if not source:
            raise ValueError("must not be empty")
        if _expanded_size(source) > _LARGEST_PATTERN:
            raise ValueError("repeats too much to fit in memory; lower the counts in {...}, or nest fewer repeats")
        try:
            self._compiled = regex.compile(source, cache_pattern=False)
        except (regex.error, RecursionError, OverflowError, KeyError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        self.source = source
        typed = _BETWEEN_WORDS.sub(lambda match: plain(match[0]), source)
        # The pattern for `plain` text. None when it tells look-alike characters apart on purpose.
        self._for_plain_text = None if _NAMES_CHARACTERS.search(source) or plain(typed) != typed else typed

    def __repr__(self) -> str:
        return f"Pattern({self.source!r})"

    def first(self, text: str) -> str | None:
        match = self._bounded(lambda **limits: self._compiled.search(text, **limits))
        return None if match is None else match[0]

    def fits(self, text: str) -> bool:
        """Return whether it matches the whole text."""
        return self._bounded(lambda **limits: self._compiled.fullmatch(text, **limits)) is not None

    def find(self, text: str, *, forbidden: bool) -> str | None:
        """Return the first match, with look-alike characters equal. A ban is also sought behind Markdown."""
        if self._for_plain_text is None:
            return self.first(text)
        pattern = compile_pattern(self._for_plain_text)
        readings = (plain(text), text, readable(text)) if forbidden else (plain(text),)
        return next((match for match in map(pattern.first, dict.fromkeys(readings)) if match is not None), None)

    def extract(self, text: str) -> str | None:
        """Return the last match that is not empty: its first group that took part, or else all of it."""
        last = self._bounded(lambda **limits: deque((m for m in self._compiled.finditer(text, **limits) if m[0]), 1))
        return next((group for group in last[0].groups() if group is not None), last[0][0]).strip() if last else None

    def matches_everything(self) -> bool:
        """Return whether it matches the empty text, and has no anchor or look-around to stop it in another."""
        try:
            return not re.search(r"(?<!\[)\^|\$|\\[AZzbBGmM]|\(\?<?[=!]|\(\*", self.source) and self.first("") == ""
        except TimeoutError:
            return False

    def _bounded(self, search: Callable[..., _Found]) -> _Found:
        """Run a search within the time limit. A slow one starts over without the GIL, so signals are handled."""
        with suppress(TimeoutError):
            return search(timeout=_QUICK_SECONDS, concurrent=False)
        try:
            with _slow_search:
                return search(timeout=_PATTERN_SECONDS, concurrent=True)
        except TimeoutError:
            fault = f"the pattern '{self.source}' ran for over {_PATTERN_SECONDS} s on this answer"
            raise TimeoutError(f"{fault}; simplify it") from None


compile_pattern = lru_cache(maxsize=256)(Pattern)


def read_pattern(value: object) -> Pattern:
    return compile_pattern(read_text(value))


def _expanded_size(source: str) -> int:
    """Estimate the pattern's compiled size. `regex` makes N + 1 copies for X{N}, so nested repeats multiply."""
    if _VERBOSE_FLAG.search(source):
        bare = re.sub(r"(\\.|\[[^\]]*\]|\(\?#)|\s+|#.*", lambda match: match[1] or "", source)
        return max(_count_steps(source), _count_steps(bare))
    return _count_steps(source)


def _count_steps(source: str) -> int:
    groups, last = [0], 0  # the size of each open group, and of the piece that a repeat would apply to
    for piece in _PATTERN_PIECE.finditer(source):
        if piece[0] == "(":
            groups.append(2)
            last = 0
        elif piece[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif piece[0] == "+" or piece["least"] is not None:
            groups[-1] += last * (1 if piece[0] == "+" else int(piece["least"].lstrip("0")[:12] or 0))
            last = 0
        elif not piece[0].startswith("(?#"):
            last = 1 + len(piece[0]) // 4
            groups[-1] += last
        if groups[-1] > _LARGEST_PATTERN:
            break
    return sum(groups)
