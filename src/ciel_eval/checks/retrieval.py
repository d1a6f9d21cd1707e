"""Checks on what was retrieved."""

import math
from functools import partial
from typing import Annotated

from ciel_eval.checks.check import CheckResult, Options, check
from ciel_eval.core.case import Case
from ciel_eval.core.errors import CallFailed
from ciel_eval.core.provider import Reply
from ciel_eval.core.retrieval import ranks
from ciel_eval.core.text import one_line
from ciel_eval.core.values import read_whole


def _needs_passages(_: Options) -> list[str]:
    return ["expected_context"]


@check("k", graded=True, needs=_needs_passages, parts=lambda _references, options: [str(options["k"])])
def recall_at(case: Case, reply: Reply, k: Annotated[int, partial(read_whole, least=1)]) -> CheckResult:
    """Pass when the share of the expected passages among the first `k` reaches the threshold."""
    return _recall(case, reply, k)


@check(needs=_needs_passages)
def retrieved(case: Case, reply: Reply) -> CheckResult:
    """Pass when every expected passage was retrieved, at any rank."""
    _, missed, score, *_ = _recall(case, reply, math.inf)
    return CheckResult(not missed, missed or "every expected passage was retrieved", score)


def _recall(case: Case, reply: Reply, k: float) -> CheckResult:
    places = zip(case.expected_context or (), found := _ranks(case, reply), strict=True)
    missed = [
        f"'{one_line(passage, 60)}' {f'came at rank {rank}' if rank else 'was not retrieved'}"
        for passage, rank in places
        if not rank or rank > k
    ]
    score = 1 - len(missed) / len(found)
    return CheckResult(None, "; ".join(missed), score, {str(k): score})


@check("threshold", graded=True, needs=_needs_passages)
def mrr(case: Case, reply: Reply) -> CheckResult:
    """Pass when one over the rank of the first expected passage reaches the threshold."""
    if (first := min(filter(None, _ranks(case, reply)), default=None)) is None:
        return CheckResult(None, "no expected passage was retrieved", 0.0)
    return CheckResult(None, f"the first expected passage came at rank {first}", 1 / first)


def _ranks(case: Case, reply: Reply) -> list[int | None]:
    if (found := ranks(case, reply)) is None:
        raise CallFailed("the answer does not say what was retrieved; return 'context' beside 'text'", "case")
    return found
