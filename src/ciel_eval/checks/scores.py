"""The six scores of ciel.eval, each from 0 to 1, and the tokens that they count."""

import inspect
import re
import unicodedata
from collections import Counter
from collections.abc import Awaitable, Sequence
from functools import lru_cache
from typing import Any

from ciel_eval.checks.matching import DIGIT_JOINER, SIGN, occurs

REFERENCE_SCORES = ("exact_match", "contains", "f1_token")
CONTEXT_SCORES = ("faithfulness", "context_relevance")

_ASCII_TOKEN = re.compile(rf"(?:{SIGN})?[a-z0-9]+(?:{DIGIT_JOINER}[a-z0-9]+)*")
_SPACED_TOKEN = re.compile(rf"(?:{SIGN})?[^ .,-]+(?:{DIGIT_JOINER}[^ .,-]+)*")
# Thai, Lao, Myanmar, Khmer and kana have no spaces between words, and too few letters for one to mean anything.
_UNSPACED_RUN = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\uff66-\uff9f]+")


def exact_match(actual: str | None, expected: str | None) -> float:
    """Return 1 if the texts are equal, apart from letter case and the space around them."""
    return float(actual is not None and expected is not None and normalise(actual) == normalise(expected))


def contains(actual: str | None, expected: str | None) -> float:
    """Return 1 if `actual` holds `expected`, in any letter case, and not as part of another number."""
    return float(actual is not None and expected is not None and occurs(normalise(expected), normalise(actual)))


def f1_token(actual: str | None, expected: str | None) -> float:
    """Return the harmonic mean of precision and recall over distinct tokens."""
    given, wanted = tokens(actual), tokens(expected)
    if not given and not wanted:
        return 1.0
    return 2 * len(given.keys() & wanted.keys()) / (len(given) + len(wanted))


def faithfulness(answer: str | None, context: str | None) -> float:
    """Return the share of the answer's tokens that the context has too."""
    return _share_found(tokens(answer), tokens(context))


def context_relevance(
    query: str | None, context: str | None, *, retriever: Any = None, tenant_id: str | None = None
) -> float:
    """Return the share of the context's tokens that the query has too. A retriever's results replace the context."""
    if retriever is not None:
        context = "\n\n".join(retrieve(retriever, query, tenant_id))
    return _share_found(tokens(context), tokens(query))


def answer_relevance(answer: str | None, query: str | None) -> float:
    """Return how much of the query the answer takes up; half of its distinct tokens score 1."""
    asked = tokens(query)
    return min(1.0, len(tokens(answer).keys() & asked.keys()) / max(1, len(asked) // 2))


def retrieve(retriever: Any, query: str | None, tenant_id: str | None) -> tuple[str, ...]:
    """Return the texts of `retriever.results(query, tenant_id=...)`, which may be a coroutine."""
    items = retriever.results(query, tenant_id=tenant_id)
    if inspect.isawaitable(items):
        items = _wait_for(items)
    return tuple(str(getattr(item, "text", item)) for item in items or ())


def standard_scores(answer: str, query: str, references: Sequence[str], context: str | None) -> dict[str, float | None]:
    """Return those of the six scores that apply, in ciel.eval's order. Of several references, the best counts."""
    scores: dict[str, float | None] = {}
    if answer in references:  # the usual right answer, for which all three are 1
        scores.update(dict.fromkeys(REFERENCE_SCORES, 1.0))
    elif references:
        scores["exact_match"] = max([exact_match(answer, reference) for reference in references])
        scores["contains"] = max([contains(answer, reference) for reference in references])
        scores["f1_token"] = max([f1_token(answer, reference) for reference in references])
    if context is not None:
        scores["faithfulness"] = faithfulness(answer, context)
        scores["context_relevance"] = context_relevance(query, context)
    scores["answer_relevance"] = answer_relevance(answer, query)
    return scores


def standard_names(has_reference: bool, has_context: bool) -> tuple[str, ...]:
    return (*(REFERENCE_SCORES if has_reference else ()), *(CONTEXT_SCORES if has_context else ()), "answer_relevance")


def _share_found(text: Counter[str], source: Counter[str]) -> float:
    """Return the share of the text's tokens that the source has, each counted at most as often as it is there."""
    found = sum([min(text[token], source[token]) for token in text.keys() & source.keys()])
    return found / text.total() if found else 0.0


def _wait_for(pending: Awaitable[Any]) -> Any:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait() -> Any:
        return await pending

    with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running an event loop
        return thread.submit(asyncio.run, wait()).result()


def normalise(text: str) -> str:
    text = text.strip().lower()
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\u2212", "-")


@lru_cache(maxsize=32)  # the six scores of one answer share their texts
def tokens(text: str | None) -> Counter[str]:
    """Count each token of the text. The result is cached: do not change it."""
    text = normalise(text or "")
    if text.isascii():
        return Counter(_ASCII_TOKEN.findall(text))
    return Counter(_SPACED_TOKEN.findall(_UNSPACED_RUN.sub(_letter_pairs, text.translate(_SPACING))))


def _letter_pairs(match: re.Match[str]) -> str:
    run = match[0]
    return f" {' '.join(run[start : start + 2] for start in range(max(1, len(run) - 1)))} "


class _Spacing(dict[int, str]):
    """A table for str.translate, filled as characters are met: `re` has no class for combining marks."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        name = unicodedata.name(character, "")
        if name.startswith("CJK UNIFIED"):
            spaced = f" {character} "
        elif "VARIATION SELECTOR" not in name and unicodedata.category(character)[0] in "LMN":
            spaced = character
        else:
            spaced = character if character in ".,-" else " "
        self[code] = spaced
        return spaced


_SPACING = _Spacing()
