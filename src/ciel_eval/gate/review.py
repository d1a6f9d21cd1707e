"""Turns what the rules found into a verdict, given what maintainers have accepted or waived."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ciel_eval.core.run import Shard
from ciel_eval.core.verdict import (
    ACCEPT_LABEL,
    SKIP_LABEL,
    Comparison,
    Limit,
    Reason,
    Review,
    Status,
    TagSummary,
    Verdict,
)

# These mean "this case fails now", so accepting one of them for a case accepts the others.
_CASE_FAILS = frozenset({"broken", "critical_broken", "critical_failed", "max_broken", "violations"})
# A failure with a `size` is a figure, which noise moves. Once accepted, it may grow this many times before it is new.
_ROOM_TO_GROW = 2
_MOST_FURTHER_LOSS = 0.1  # of a pass rate; without it, accepting a loss of half the cases would excuse all


@dataclass(slots=True)
class Ruling:
    """What the rules have found so far. In each list the most telling comes first."""

    errors: list[Reason] = field(default_factory=list)
    failures: list[Reason] = field(default_factory=list)
    concerns: list[Reason] = field(default_factory=list)
    remarks: list[Reason] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    tags: Sequence[TagSummary] = ()
    comparison: Comparison | None = None


def shard_verdict(shard: Shard) -> Verdict:
    return Verdict("pass", concerns=(Reason("shard", values={"index": shard.index, "count": shard.count}),))


def cases_accepted_ahead(review: Review) -> set[str]:
    return {case_id for reason in review.accepted_ahead if reason.rule in _CASE_FAILS for case_id in reason.cases}


def conclude(ruling: Ruling, review: Review) -> Verdict:
    own = _not_covered(ruling.failures, review.accepted_ahead)
    excused = cases_accepted_ahead(review).intersection(ruling.comparison.broken if ruling.comparison else ())
    if excused or own != ruling.failures:
        ruling.concerns.append(Reason("accepted_ahead", tuple(sorted(excused))))
    ruling.failures = own
    status, label = _apply_labels(ruling, review)
    return Verdict(
        status,
        label=label,
        errors=tuple(ruling.errors),
        failures=tuple(ruling.failures),
        concerns=tuple(ruling.concerns),
        remarks=tuple(ruling.remarks),
        limits=tuple(ruling.limits),
        tags=tuple(ruling.tags),
        comparison=ruling.comparison,
    )


def _apply_labels(ruling: Ruling, review: Review) -> tuple[Status, str | None]:
    labels = {label.casefold() for label in review.labels}
    if not (ruling.errors or ruling.failures):
        return "pass", None
    acceptance = review.acceptance
    new = _not_covered(ruling.failures, acceptance.failures) if acceptance else []
    if ACCEPT_LABEL in labels and not (ruling.errors or new):
        ruling.remarks.insert(0, Reason("accepted", values={"commit": acceptance.commit if acceptance else None}))
        return "pass", ACCEPT_LABEL
    if SKIP_LABEL in labels:
        ruling.remarks.insert(0, Reason("waived"))
        return "waived", SKIP_LABEL
    if ACCEPT_LABEL in labels and ruling.errors:
        ruling.remarks.insert(0, Reason("accept_covers_no_error"))
    elif ACCEPT_LABEL in labels and acceptance:
        ruling.failures.sort(key=lambda reason: not _not_covered([reason], acceptance.failures))
        cases = dict.fromkeys(case_id for reason in new for case_id in _new_cases(reason, acceptance.failures))
        values = {"commit": acceptance.commit, "known": bool(acceptance.failures)}
        ruling.remarks.insert(0, Reason("accept_outdated", tuple(cases), values))
    return "error" if ruling.errors else "fail", None


def _not_covered(failures: Sequence[Reason], accepted: Sequence[Reason]) -> list[Reason]:
    """The failures that go beyond the accepted ones, each with only its new cases."""
    new = []
    for failure in failures:
        alike = [reason for reason in accepted if _subject(reason) == _subject(failure)]
        if "size" in failure.values:
            if not any(_size(failure) <= _largest_covered(reason) for reason in alike):
                new.append(failure)
            continue
        known = {case_id for reason in alike for case_id in reason.cases}
        cases = tuple(case_id for case_id in failure.cases if case_id not in known)
        if cases or not alike:
            new.append(replace(failure, cases=cases))
    return new


def _new_cases(failure: Reason, accepted: Sequence[Reason]) -> Sequence[str]:
    """The cases to name as newly failing. Of the failures that are figures, only a pass rate names any."""
    if "size" not in failure.values:
        return failure.cases
    known = {case_id for reason in accepted for case_id in reason.cases}
    is_pass_rate = failure.values.get("metric") == "pass_rate"
    return [case_id for case_id in failure.cases if is_pass_rate and case_id not in known]


def _subject(reason: Reason) -> tuple[object, ...]:
    if reason.rule in _CASE_FAILS:
        return ("case fails",)
    return reason.rule, *map(reason.values.get, ("metric", "kind", "tag"))


def _largest_covered(accepted: Reason) -> float:
    size, is_pass_rate = _size(accepted), accepted.values.get("metric") == "pass_rate"
    return min(_ROOM_TO_GROW * size, size + _MOST_FURTHER_LOSS) if is_pass_rate else _ROOM_TO_GROW * size


def _size(reason: Reason) -> float:
    size = reason.values.get("size")
    return size if isinstance(size, int | float) else 0.0
