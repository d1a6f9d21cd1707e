"""Finds the passages that a case expects among those that were retrieved."""

import math
import re
from itertools import zip_longest
from typing import NamedTuple
from unicodedata import normalize

from ciel_eval.core.answer import Answer, check_name
from ciel_eval.core.case import Case
from ciel_eval.core.provider import Reply

# Anything shorter, or with no space in it, is taken for an id, and is not sought inside a passage.
_SHORTEST_QUOTE = 12
_RECALL = re.compile(r"recall_at\.\d+")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u9fff]")  # Thai, Lao, Japanese and Chinese


def ranks(case: Case, reply: Reply) -> list[int | None] | None:
    """Where each expected passage came, from 1, or None if it did not. None as a whole is unknown."""
    if not case.expected_context or (reply.context is None and reply.context_ids is None):
        return None
    passages = zip_longest(reply.context_ids or (), reply.context or (), fillvalue="")
    retrieved = [(name.strip(), _bare(text)) for name, text in passages]
    return [_rank(wanted, retrieved) for wanted in case.expected_context]


def _rank(wanted: str, retrieved: list[tuple[str, str]]) -> int | None:
    bare = _bare(wanted)
    is_quote = len(bare) >= _SHORTEST_QUOTE and (" " in bare or _UNSPACED.search(bare))
    for rank, (name, text) in enumerate(retrieved, 1):
        if bare and (wanted.strip() == name or bare == text or (is_quote and _holds(text, bare))):
            return rank
    return None


def _holds(text: str, quote: str) -> bool:
    """Not as part of a longer word or number: "handbook page 1" is not in "handbook page 12"."""
    return quote in text and re.search(f"(?<![a-z0-9]){re.escape(quote)}(?![a-z0-9])", text) is not None


def _bare(text: str) -> str:
    return " ".join(normalize("NFKC", text).casefold().split())


class Retrieval(NamedTuple):
    """The expected passages of a case, by what became of them."""

    found: list[str]
    lost: list[str]  # the baseline's answer had them
    missing: list[str]  # it had not, or that is unknown


def retrieval_of(case: Case, now: Answer, before: Answer | None) -> Retrieval | None:
    """Say which passages an answer lost or lacks, or return None if that is unknown."""
    if (places := ranks(case, now.reply)) is None:
        return None
    earlier = (before and ranks(case, before.reply)) or [None] * len(places)
    told, depth = Retrieval([], [], []), _depth(now, places)
    for passage, rank, old_rank in zip(case.expected_context or (), places, earlier, strict=True):
        is_in, was_in = (place is not None and place <= depth for place in (rank, old_rank))
        (told.found if is_in else told.lost if was_in else told.missing).append(passage)
    return told


def _depth(answer: Answer, places: list[int | None]) -> float:
    """Return the last rank that counts as found: that of a failed check on retrieval, if there is one."""
    failed = {check_name(finding.check) for finding in answer.grade.findings if not finding.passed}
    if "mrr" in failed:
        return min(filter(None, places), default=math.inf) - 1
    cuts = (int(name.removeprefix("recall_at.")) for name in answer.grade.scores if _RECALL.fullmatch(name))
    return min(cuts, default=math.inf) if "recall_at" in failed else math.inf
