"""The rules: what leaves a run without a measurement, what blocks it, and what rules out "Safe to merge"."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.effects import writes_match_nothing
from ciel_eval.core.metrics import FIELD_SCORE
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Comparison, Reason
from ciel_eval.gate.evidence import LEAST_GROUP_DROP, Evidence, groups_of
from ciel_eval.gate.falls import PASS_RATE, Fall
from ciel_eval.gate.flips import Flip
from ciel_eval.gate.pairing import (
    Pair,
    Pairing,
    expectation_moved,
    has_made_up_id,
    is_evidence,
    metadata_moved,
    mostly_compared,
)
from ciel_eval.gate.questions import again
from ciel_eval.gate.stats import chance_of_share

# A rewrite of equal quality breaks some cases and fixes others: this many standard deviations of that are let through.
_RESHUFFLE_SPREAD = 3
_MOST_RESHUFFLED = 0.05  # of the suite
_COLLAPSE_LEVEL = 0.004  # how often such a rewrite may be taken for the collapse of a group

MOST_NAMED = 10  # cases, for a figure to which every case adds a little
_MOST_FIELDS = 3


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
    """The reasons why the run measured too little to pass or fail."""
    if head.aborted or not head.results:
        yield Reason("aborted", quotes={"error": head.aborted}) if head.aborted else Reason("no_cases")
        return
    # A check that grades the baseline's answer and keeps raising on this one has measured the case: it is broken.
    broken = {flip.pair.id for flip in flips if flip.status == "confirmed" and flip.pair.now.answer.check_raised}
    errored = [result for result in head.results if result.answer.error is not None and result.case.id not in broken]
    if exceeds(len(errored), head.policy.max_errors * len(head.results)):
        ((commonest, _),) = Counter(result.answer.error or "" for result in errored).most_common(1)
        values = {"total": len(head.results), "bound": head.policy.max_errors}
        yield Reason("too_many_errors", ids_of(errored), values, {"error": commonest})
    unanswered = [result for result in head.results if not any(map(is_evidence, result.answers))]
    in_doubt = (flip.pair for flip in flips if flip.lost and flip.status == "unconfirmed")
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


def fallen_figures(
    head: Run, pairing: Pairing, comparison: Comparison, found: Evidence, excused: Collection[str]
) -> Iterator[Reason]:
    fell = found.suite.status == "fell"
    if fell:
        yield Reason("suite_fell", largest_drops(found.suite), {"size": found.drop, **_describe(found.suite)})
    collapsed = {reason.values["tag"]: reason for reason in _collapsed_groups(head, pairing, comparison, excused)}
    yield from collapsed.values()
    for fall in found.groups:
        # When the whole suite fell, a tag is reported only if it fell much further.
        is_news = fall.group not in collapsed and not (fell and fall.drop < 2 * found.drop)
        if fall.status == "fell" and is_news and not fall.is_class:
            yield Reason("tag_fell", largest_drops(fall), {"size": fall.whole_drop, **_describe(fall)})
    shown = {change.name: {"before": change.before, "now": change.now} for change in comparison.metrics}
    for fall in found.scores:
        if fall.status == "fell":
            yield Reason(
                "score_fell", largest_drops(fall), {"size": fall.drop, **shown[fall.metric], **_describe(fall)}
            )
    if comparison.inconclusive and head.policy.fail_inconclusive:
        size = max(found.drop, *(fall.drop for fall in found.falls), 1 / comparison.shared)
        yield Reason("inconclusive_blocks", _in_doubt(found), {"size": size})


def _describe(fall: Fall) -> dict[str, str | float | None]:
    return {**_figure(fall), "p_value": fall.p_value, "repeated": fall.again_read > 0}


def _figure(fall: Fall) -> dict[str, str | None]:
    if fall.is_class:
        return {"metric": f"recall.{fall.group}", "tag": None}
    return {"metric": fall.metric, "tag": fall.group}


def largest_drops(fall: Fall) -> tuple[str, ...]:
    """The cases that account for a fall, the largest drop first."""
    losses = sorted(((loss, pair.id) for pair, loss in fall.losses.items() if loss > 0), key=lambda loss: -loss[0])
    return tuple(case_id for _, case_id in losses[: None if fall.metric == PASS_RATE else MOST_NAMED])


def _collapsed_groups(
    head: Run, pairing: Pairing, comparison: Comparison, excused: Collection[str]
) -> Iterator[Reason]:
    """The tags in which breaks gather. A harmless rewrite scatters its breaks and fixes over the whole suite."""
    broken, fixed = set(comparison.broken).difference(excused), set(comparison.fixed)
    pairs = pairing.pairs + [pair for pair in pairing.edited if pair.id in broken]
    groups = groups_of(head, pairs) if broken else {}
    for name, members in groups.items():
        broke = tuple(pair.id for pair in members if pair.id in broken)
        net = len(broke) - sum(pair.id in fixed for pair in members)
        if net < 2 or not exceeds(net / len(members), (head.policy.max_drop or 0) + LEAST_GROUP_DROP):
            continue
        p_value = chance_of_share(len(members), net, len(pairs), len(broken), len(fixed))
        if p_value * len(groups) <= _COLLAPSE_LEVEL:
            yield Reason("tag_collapsed", broke, {"tag": name, "total": len(members), "p_value": p_value})


def _in_doubt(found: Evidence) -> tuple[str, ...]:
    lost = [flip.pair.id for flip in found.flips if flip.lost and flip.status == "unconfirmed" and not flip.pair.edit]
    unresolved = (largest_drops(fall) for fall in found.falls if fall.status == "inconclusive")
    return tuple(dict.fromkeys(chain(lost, *unresolved)))


def critical_cases(pairing: Pairing, broken: Collection[str]) -> Iterator[Reason]:
    """A new or edited critical case must pass, and no critical case may be removed or lose its mark."""
    uncompared = (*pairing.added, *(pair.now for pair in pairing.edited if pair.id not in broken))
    failing = (result for result in uncompared if not result.passed and is_evidence(result.answer))
    yield from about("critical_failed", (result.case.id for result in failing if result.case.critical))
    yield from about("critical_removed", (result.case.id for result in pairing.removed if result.case.critical))
    unmarked = (pair.id for pair in pairing.matched if pair.before.case.critical and not pair.now.case.critical)
    yield from about("critical_unmarked", unmarked)


def concerns(head: Run, pairing: Pairing, comparison: Comparison | None, found: Evidence) -> Iterator[Reason]:
    """What a reader must look at although it does not block, the gravest first."""
    failing = {result.case.id for result in head.results if not result.passed and result.answer.error is None}
    broken = set(comparison.broken if comparison else ())
    unexplained = failing - broken
    if comparison:
        yield from about("broken", comparison.broken, fixed=len(comparison.fixed))
        yield from _doubts(comparison, found, failing)
        yield from about("writes_changed", comparison.writes_changed)
    errored = (result.case.id for result in head.results if result.answer.error is not None)
    yield from about("errored", (case_id for case_id in errored if case_id not in broken), total=len(head.results))
    yield from about("removed_passing", (result.case.id for result in pairing.removed if _passes(result)))
    yield from about("edited_failing", (pair.id for pair in pairing.edited if pair.id in unexplained))
    yield from about(
        "fails_new_checks", (p.id for p in pairing.pairs if p.now.passed_old_checks and p.id in unexplained)
    )
    if comparison:
        yield from about("added_failing", (case_id for case_id in comparison.added if case_id in failing))
    moved = [
        *filter(expectation_moved, pairing.edited),
        *(pair for pair in pairing.pairs if metadata_moved(pair, head)),
    ]
    redacted = any(pair.is_redacted for pair in moved)
    yield from about("reference_moved", (pair.id for pair in moved), redacted=redacted)
    if writes_match_nothing(head) and any("effects" in result.answer.grade.scores for result in head.results):
        yield Reason("no_writes")
    if head.total_cases:
        yield Reason("partial", values={"ran": len(head.results), "total": head.total_cases})
    if comparison and not mostly_compared(comparison.shared, len(head.results)):
        yield Reason("few_compared", values={"shared": comparison.shared, "total": len(head.results)})


def _doubts(comparison: Comparison, found: Evidence, failing: Collection[str]) -> Iterator[Reason]:
    lost = [flip for flip in found.flips if flip.lost and not flip.pair.edit]
    if comparison.inconclusive:
        # If the suite was not asked again, the report names the newly failing cases and no figure.
        unresolved = (f for f in found.falls if f.status == "inconclusive" and (f.again_read or f is not found.suite))
        figure = next(({"drop": fall.drop, **_describe(fall)} for fall in unresolved), {})
        values = {"asked": not found.could_not_ask, "detectable": comparison.detectable_drop, **figure}
        yield Reason("inconclusive", _in_doubt(found), values)
    else:
        yield from about("unconfirmed", (f.pair.id for f in lost if f.status == "unconfirmed" and f.pair.id in failing))
    doubted = (flip for flip in lost if flip.critical and flip.status in ("flaky", "unconfirmed"))
    yield from about("critical_in_doubt", (flip.pair.id for flip in doubted))
    yield from about("drifted", (case_id for case_id in comparison.drifted if case_id in failing))


def _passes(result: CaseResult) -> bool:
    return any(answer.passed for answer in result.record)


def _fallen_fields(comparison: Comparison) -> Iterator[Reason]:
    """The JSON fields that fell, the furthest first. Beside broken cases, even a small fall says where to look."""
    fields = (change for change in comparison.metrics if change.name.startswith(FIELD_SCORE))
    fallen = [f for f in fields if (f.delta or 0) < 0 and (f.status == "worse" or comparison.broken)]
    for change in sorted(fallen, key=lambda change: change.delta or 0)[:_MOST_FIELDS]:
        if change.status == "worse" or change.delta == min(other.delta or 0 for other in fallen):
            yield Reason("field_fell", values={"metric": change.name, "before": change.before, "now": change.now})


def remarks(pairing: Pairing, comparison: Comparison, found: Evidence) -> Iterator[Reason]:
    if found.mass_flip is not None:
        yield Reason("mass_flip", values={"down": found.mass_flip})
    yield from _fallen_fields(comparison)
    yield from about("writes_differ", found.writes.unasked)
    if found.writes.hidden:
        yield Reason("writes_hidden")
    fell = any(fall.status == "fell" for fall in found.falls)
    if found.could_not_ask and not (comparison.inconclusive or comparison.broken or fell):
        yield Reason("could_not_ask", values={"detectable": comparison.detectable_drop})
    for fall in found.falls:
        if fall.status == "drifted" and (fall.group is None or found.suite.status != "drifted"):
            yield Reason("figure_drifted", values=_figure(fall))
    if any(map(has_made_up_id, pairing.added)):
        yield from about("maybe_reworded", (result.case.id for result in pairing.removed if has_made_up_id(result)))
    yield from about("recovered", (pair.id for pair in pairing.pairs if pair.before.answer.error and pair.now.passed))
