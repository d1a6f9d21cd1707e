"""GitHub Markdown in which other people's text stays text.

GitHub finds mentions, references and emoji after it has parsed the Markdown, so a backslash does not stop them.
Only a code span does.
"""

import html
import itertools
import re
from collections.abc import Iterable, Sequence

from ciel_eval.core.text import log_safe, one_line, printable

_LIVE_WORD = re.compile(
    r"""
    [\\`*\[\]<>&|~@\#$]                          # markup, mentions, references and maths
    | (?<![^\W_])_ | _(?![^\W_])                 # emphasis, which an underscore inside a word is not
    | :// | www\.                                # links
    | :[\w+-]+:                                  # emoji
    | (?<![a-z])(?:gh-\d|cve-|ghsa-)             # issues and advisories
    | (?<![a-z\d])(?=\d*[a-f])(?=[a-f]*\d)[a-f\d]{7}  # commits
    """,
    re.VERBOSE | re.IGNORECASE,
)
_BLOCK_OPENER = re.compile(r"[-+=:]+|\d+[.)]")
_SIGNS = frozenset({"<", ">", "<=", ">=", "&"})  # harmless when they stand alone inside a line
_BACKTICKS = re.compile("`+")
_LONGEST_FENCE = 255  # GitHub's parser takes any longer one to be this long
_ALIGNMENTS = {"l": ":--", "r": "--:", "c": ":-:"}


def code(text: str, limit: int = 200) -> str:
    """Write data as a code span, on one line. Empty text gives nothing."""
    line = log_safe(one_line(text, limit))
    taken = {len(ticks) for ticks in _BACKTICKS.findall(line)}
    ticks = "`" * next(length for length in itertools.count(1) if length not in taken)
    pad = " " if taken else ""
    return f"{ticks}{pad}{line}{pad}{ticks}" if line else ""


def prose(sentence: str, limit: int = 1000) -> str:
    """Write a sentence on one line. Only the words that GitHub would act on become code."""
    words = one_line(sentence, limit).split()
    return " ".join(_quote(word) if _is_live(word, place == 0) else word for place, word in enumerate(words))


def _is_live(word: str, opens_the_line: bool) -> bool:
    if opens_the_line:
        return bool(_LIVE_WORD.search(word) or _BLOCK_OPENER.fullmatch(word))
    return word not in _SIGNS and bool(_LIVE_WORD.search(word))


def _quote(word: str) -> str:
    opened = word.lstrip("('\"")
    bare = opened.rstrip(".,;)'\"" if opened.startswith(":") else ".,;:)'\"")
    return f"{word.removesuffix(opened)}{code(bare, len(bare))}{opened.removeprefix(bare)}"


def fence(text: str, language: str = "") -> str:
    """Write a block of code, with its line breaks."""
    body = _BACKTICKS.sub(lambda ticks: ticks[0][: _LONGEST_FENCE - 1], log_safe(printable(text)))
    ticks = "`" * (max([2, *map(len, _BACKTICKS.findall(body))]) + 1)
    return f"{ticks}{language}\n{body}\n{ticks}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str = "") -> str:
    """Write a table of Markdown cells, less its empty columns. `align` has l, r or c a column."""
    body = list(rows)
    rule = [_ALIGNMENTS[side] for side in align.ljust(len(header), "l")]
    kept = [column for column in range(len(header)) if column == 0 or any(row[column] for row in body)]
    # A pipe ends a cell even inside a code span.
    return "\n".join(
        "| " + " | ".join(row[column].replace("|", r"\|") for column in kept) + " |" for row in (header, rule, *body)
    )


def fold(summary: str, body: str) -> str:
    """Fold the Markdown `body` under `summary`, which is our own words and never a user's."""
    return f"<details><summary>{html.escape(summary, quote=False)}</summary>\n\n{body}\n\n</details>"
