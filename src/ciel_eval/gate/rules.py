"""The rules: what leaves a run without a measurement, what blocks it, and what rules out "Safe to merge"."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Comparison, Reason
from ciel_eval.gate.asking import Flip, again
from ciel_eval.gate.inquiry import Findings
from ciel_eval.gate.pairing import Pair, Pairing, is_evidence, mostly_compared

# A rewrite of equal quality breaks some cases and fixes others: this many standard deviations of that are let through.
_RESHUFFLE_SPREAD = 3
_MOST_RESHUFFLED = 0.05  # of the suite


def exceeds(value: float, bound: float) -> bool:
    """A value that meets its bound exactly holds, however the two were rounded."""
    return value - bound > 1e-9 * max(abs(value), abs(bound))


def about(rule: str, cases: Iterable[str], **values: bool | float | str | None) -> Iterator[Reason]:
    """A reason that names these cases, if there are any."""
    if ids := tuple(cases):
        yield Reason(rule, ids, values)


def ids_of(results: Iterable[CaseResult]) -> tuple[str, ...]:
    return tuple(result.case.id for result in results)


def is_lost_to_outages(head: Run) -> bool:
    """Whether the verdict is an error already, whatever more answers would say."""
    outages = sum(not is_evidence(result.answers[0]) for result in head.results)
    return exceeds(outages, head.policy.max_errors * (head.shard.total_cases if head.shard else len(head.results)))


def errors(head: Run, pairs: Sequence[Pair] = (), flips: Sequence[Flip] = ()) -> Iterator[Reason]:
    """Never green without a measurement."""
    if head.aborted or not head.results:
        yield Reason("aborted", quotes={"error": head.aborted}) if head.aborted else Reason("no_cases")
        return
    # A check that grades the baseline's answer and keeps raising on this one has measured the case: it is broken.
    broken = {flip.pair.id for flip in flips if flip.outcome == "confirmed" and flip.pair.now.answer.check_raised}
    errored = [result for result in head.results if result.answer.error is not None and result.case.id not in broken]
    if exceeds(len(errored), head.policy.max_errors * len(head.results)):
        ((commonest, _),) = Counter(result.answer.error or "" for result in errored).most_common(1)
        values = {"total": len(head.results), "bound": head.policy.max_errors}
        yield Reason("too_many_errors", ids_of(errored), values, {"error": commonest})
    unanswered = [result for result in head.results if not any(map(is_evidence, result.answers))]
    in_doubt = (flip.pair for flip in flips if flip.lost and flip.outcome == "unconfirmed")
    cut_short = [pair.now for pair in in_doubt if len(again(pair)) < len(pair.now.again)]
    yield from about("critical_hidden", (result.case.id for result in unanswered + cut_short if result.case.critical))
    if pairs and not any(result.passed for result in head.results) and not any(pair.before.passed for pair in pairs):
        yield Reason("nothing_passes")


def broken_cases(head: Run, comparison: Comparison, excused: Collection[str]) -> Iterator[Reason]:
    """`excused` are the cases that another pull request broke, and was accepted for."""
    policy, fixed = head.policy, len(comparison.fixed)
    broken = tuple(case_id for case_id in comparison.broken if case_id not in excused)
    if exceeds(len(broken) - fixed, _allowance(head, comparison)):
        yield Reason("broken", broken, {"fixed": fixed, "max_drop": policy.max_drop})
    critical = {result.case.id for result in head.results if result.case.critical}
    yield from about("critical_broken", (case_id for case_id in broken if case_id in critical))
    if policy.max_broken is not None and len(broken) > policy.max_broken:
        yield Reason("max_broken", broken, {"bound": policy.max_broken})


def _allowance(head: Run, comparison: Comparison) -> float:
    """By how many cases the broken may outnumber the fixed."""
    if head.policy.max_drop is not None:
        return head.policy.max_drop * comparison.shared
    if head.setup.kind == "mock":
        return 0
    return min(_RESHUFFLE_SPREAD * math.sqrt(len(comparison.fixed)), _MOST_RESHUFFLED * comparison.shared)


def fallen_suite(head: Run, comparison: Comparison, found: Findings) -> Iterator[Reason]:
    allowed = head.policy.max_drop or 0
    lost = tuple(flip.pair.id for flip in found.flips if flip.lost)
    if found.fell and exceeds(found.drop, allowed):
        yield Reason("suite_fell", lost, {"size": found.drop, "p_value": found.p_value})
    for metric in comparison.metrics:
        if metric.name in found.fallen_scores and exceeds(drop := -(metric.delta or 0), allowed):
            values = {"before": metric.before, "now": metric.now, "p_value": found.scores[metric.name].p_fall}
            yield Reason("score_fell", (), {"metric": metric.name, "size": drop, **values})
    if comparison.inconclusive and head.policy.fail_inconclusive:
        yield Reason("inconclusive_blocks", lost, {"size": found.drop})


def critical_cases(pairing: Pairing, broken: Collection[str]) -> Iterator[Reason]:
    """With nothing to show that it failed before, a critical case has to pass. Nor may it quietly go."""
    uncompared = (*pairing.added, *(pair.now for pair in pairing.edited if pair.id not in broken))
    failing = (result for result in uncompared if not result.passed and is_evidence(result.answer))
    yield from about("critical_failed", (result.case.id for result in failing if result.case.critical))
    yield from about("critical_removed", (result.case.id for result in pairing.removed if result.case.critical))
    unmarked = (pair.id for pair in pairing.matched if pair.before.case.critical and not pair.now.case.critical)
    yield from about("critical_unmarked", unmarked)


def concerns(head: Run, pairing: Pairing, comparison: Comparison | None) -> Iterator[Reason]:
    """What a reader must look at although it does not block, the gravest first."""
    failing = {result.case.id for result in head.results if not result.passed and result.answer.error is None}
    broken = set(comparison.broken if comparison else ())
    if comparison:
        yield from about("broken", comparison.broken, fixed=len(comparison.fixed))
        yield from _doubts(head, comparison, failing)
    errored = (result.case.id for result in head.results if result.answer.error is not None)
    yield from about("errored", (case_id for case_id in errored if case_id not in broken), total=len(head.results))
    yield from about("removed_passing", (result.case.id for result in pairing.removed if _passes(result)))
    yield from about("edited_failing", (pair.id for pair in pairing.edited if pair.id in failing - broken))
    if comparison:
        yield from about("added_failing", (case_id for case_id in comparison.added if case_id in failing))
    yield from about("reference_moved", (pair.id for pair in pairing.edited if _follows_its_answer(pair)))
    if head.total_cases:
        yield Reason("partial", values={"ran": len(head.results), "total": head.total_cases})
    if comparison and not mostly_compared(comparison.shared, len(head.results)):
        yield Reason("few_compared", values={"shared": comparison.shared, "total": len(head.results)})


def _doubts(head: Run, comparison: Comparison, failing: Collection[str]) -> Iterator[Reason]:
    lost = tuple(case_id for case_id in comparison.unconfirmed if case_id in failing)
    if comparison.inconclusive:
        yield Reason("inconclusive", lost, {"p_value": comparison.p_value, "detectable": comparison.detectable_drop})
    else:
        yield from about("unconfirmed", lost)
    doubted = {*lost, *(case_id for case_id in comparison.flaky if case_id in failing)}
    yield from about("critical_in_doubt", (r.case.id for r in head.results if r.case.critical and r.case.id in doubted))
    yield from about("drifted", (case_id for case_id in comparison.drifted if case_id in failing))


def _passes(result: CaseResult) -> bool:
    return any(answer.passed for answer in result.record)


def _follows_its_answer(pair: Pair) -> bool:
    """The reference and the answer changed together, which is also how a regression is made to pass."""
    now, before = pair.now, pair.before
    if not (now.passed and pair.edit != "grading"):
        return False
    if not before.case.references:  # it had none, or its text was redacted
        return bool(now.case.references) and not before.case.query and not before.case.vars
    same_answer = any(answer.reply.text == now.answer.reply.text for answer in before.record)
    return not (same_answer or set(now.case.references) == set(before.case.references))


def remarks(pairing: Pairing, found: Findings) -> Iterator[Reason]:
    if found.landslide:
        yield Reason("landslide", values={"down": found.landslide == "down"})
    for name in found.drifted_scores:
        yield Reason("score_drifted", values={"metric": name})
    yield from about("recovered", (pair.id for pair in pairing.pairs if pair.before.answer.error and pair.now.passed))
