"""Turns what the rules found into a verdict, given what maintainers have accepted or waived."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ciel_eval.core.answer import CaseResult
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

Values = dict[str, bool | int | float | str | None]

MOST_NAMED = 10  # cases, for a figure to which every case adds a little
# These mean "this check of this case fails now", so accepting one of them accepts the others.
_CHECK_FAILS = frozenset({"broken", "critical_broken", "critical_failed", "max_broken", "collapsed", "violations"})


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
    balances: Mapping[str, float] = field(default_factory=dict)
    proven: bool = False  # the failures stand, whatever the errors hide


def exceeds(value: float, bound: float) -> bool:
    """Say whether the value is above the bound. One that meets it exactly is not, however the two were rounded."""
    return value - bound > 1e-9 * max(abs(value), abs(bound))


def about(rule: str, cases: Iterable[str], **values: bool | float | str | None) -> Iterator[Reason]:
    """Yield a reason that names these cases, if there are any."""
    if ids := tuple(cases):
        yield Reason(rule, ids, values)


def ids_of(results: Iterable[CaseResult]) -> tuple[str, ...]:
    return tuple(result.case.id for result in results)


def conclude(ruling: Ruling, review: Review) -> Verdict:
    if ruling.proven and ruling.failures and ACCEPT_LABEL not in map(str.casefold, review.labels):
        ruling.failures, ruling.errors = ruling.failures + ruling.errors, []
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
        balances={} if label == ACCEPT_LABEL or review.accepted_merge else ruling.balances,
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
    """Return the failures that go beyond the accepted ones, each with only its new cases.

    A failure with a `size` is a figure, and may have grown by its `noise` and no more. Any other is covered case by
    case, and check by check.
    """
    new = []
    for failure in failures:
        alike = [reason for reason in accepted if _subject(reason) == _subject(failure)]
        if "size" in failure.values:
            if all(exceeds(_number(failure, "size"), _number(old, "size") + _number(old, "noise")) for old in alike):
                new.append(failure)
            continue
        known: defaultdict[str, set[str]] = defaultdict(set)
        for reason in alike:
            for case_id in reason.cases:
                known[case_id].update(reason.checks.get(case_id, ()))
        cases = tuple(c for c in failure.cases if not (c in known and known[c].issuperset(failure.checks.get(c, ()))))
        if cases or not alike:
            new.append(replace(failure, cases=cases))
    return new


def _new_cases(failure: Reason, accepted: Sequence[Reason]) -> Sequence[str]:
    """Return the cases to name as newly failing. Of the failures that are figures, only a pass rate names any."""
    if "size" not in failure.values:
        return failure.cases
    known = {case_id for reason in accepted for case_id in reason.cases}
    is_pass_rate = failure.values.get("metric") == "pass_rate"
    return [case_id for case_id in failure.cases if is_pass_rate and case_id not in known]


def _subject(reason: Reason) -> tuple[object, ...]:
    if reason.rule in _CHECK_FAILS:
        return ("a check fails",)
    return reason.rule, *map(reason.values.get, ("metric", "kind", "tag", "label"))


def _number(reason: Reason, name: str) -> float:
    value = reason.values.get(name)
    return value if isinstance(value, int | float) else 0.0
