"""Sorts the cases into the lists that reports show."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.metrics import confusion
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Comparison, Reason, Verdict
from ciel_eval.report.case_view import CaseView
from ciel_eval.report.overview import is_measured, verdict_of
from ciel_eval.report.view import view_of

_IN_VIEW = 10


@dataclass(frozen=True, slots=True)
class Group:
    status: str  # a key of `_lists`
    cases: Sequence[CaseView]
    title: str
    is_cause: bool  # it holds a case that the verdict points at, so a report shows it unfolded

    @property
    def in_view(self) -> int:
        """Return how many cases a short report shows in full. One outage needs few examples."""
        if self.status != "errored":
            return _IN_VIEW
        return min(_IN_VIEW, 2 + len({case.answer.error for case in self.cases}))


def case_groups(run: Run) -> list[Group]:
    """Return the lists that hold a case, the gravest first, and in each the critical cases first.

    A case has one view, whichever lists it is in.
    """
    verdict, lists = verdict_of(run), _lists(run)
    named = {case_id for reason in verdict.errors + verdict.failures + verdict.concerns for case_id in reason.cases}
    statuses: dict[str, list[str]] = defaultdict(list)
    for status, results in lists.items():
        for result in results:
            statuses[result.case.id].append(status)
    views = {
        result.case.id: CaseView(run, result, statuses[result.case.id], is_named=result.case.id in named)
        for result in run.results
        if result.case.id in statuses
    }
    always = ("broken", "errored", "failing") if verdict.exit_code else ("broken", "errored")
    groups = []
    for status, results in lists.items():
        if status == "loss":  # a broken one is shown once
            results = [result for result in results if "broken" not in statuses[result.case.id]]
        if results:
            cases = [views[result.case.id] for result in results]
            cases.sort(key=lambda view: (view.case.id not in named, not view.case.critical))
            is_cause = status in always or cases[0].case.id in named
            groups.append(Group(status, cases, view_of(run).title(status, results), is_cause))
    return groups


def case_views(run: Run) -> dict[str, CaseView]:
    """Return every case's view by its id, the gravest first."""
    views = {view.case.id: view for group in case_groups(run) for view in group.cases}
    return views | {result.case.id: CaseView(run, result) for result in run.results if result.case.id not in views}


def _lists(run: Run) -> Mapping[str, list[CaseResult]]:
    """Sort the cases by status, the gravest first. One that errored is not also "still failing"."""
    verdict = verdict_of(run)
    comparison = verdict.comparison
    skipped = [result for result in run.results if result.answer.is_skipped]
    errored = _each_error_first([r for r in run.results if r.answer.error is not None and not r.answer.is_skipped])
    if comparison is None:
        failing = [result for result in run.results if not result.passed and result.answer.error is None]
        return {"failing": failing, "errored": errored, "skipped": skipped}
    by_id = {result.case.id: result for result in run.results}
    listed, dropped = {*comparison.broken, *comparison.known_failures}, _dropped(verdict, comparison)
    wins = set(comparison.pairwise.wins if comparison.pairwise else ())
    gains = dict.fromkeys(one for one in comparison.unconfirmed if _does_better(comparison, by_id[one], one in wins))
    ids: dict[str, Sequence[str]] = {
        "broken": comparison.broken,
        "loss": comparison.pairwise.losses if comparison.pairwise else (),
        "dropped": list(dropped),
        "errored": [result.case.id for result in errored if result.case.id not in listed],
        "skipped": [result.case.id for result in skipped if result.case.id not in listed],
        "unconfirmed": [one for one in comparison.unconfirmed if one not in dropped and one not in gains],
        "drifted": comparison.drifted,
        "flaky": [one for one in comparison.flaky if one not in dropped],
        "fixed": comparison.fixed,
        "unconfirmed fix": list(gains),
        "still failing": [o for o in comparison.still_failing if o not in dropped and by_id[o].answer.error is None],
        "known failure": comparison.known_failures,
        "added": comparison.added,
        "edited": comparison.edited,
    }
    return {status: [by_id[case_id] for case_id in names if case_id in by_id] for status, names in ids.items()}


def _does_better(comparison: Comparison, result: CaseResult, has_won: bool) -> bool:
    tally = comparison.tallies.get(result.case.id)
    if tally is None:
        return result.passed
    if tally.check:  # only a whole case, or the judge's choice, is tested for a gain
        return has_won and tally.check.startswith("pairwise.")
    return tally.now[0] * tally.before[1] > tally.before[0] * tally.now[1]


def _dropped(verdict: Verdict, comparison: Comparison) -> dict[str, None]:
    """Return the cases that a change in a figure names, such as a tag's drop, the largest first."""
    listed = {*comparison.broken, *comparison.added, *comparison.edited}
    listed.update(comparison.pairwise.losses if comparison.pairwise else ())
    drops = (reason for reason in verdict.failures if "size" in reason.values and not _is_floor(reason))
    return dict.fromkeys(case_id for reason in drops for case_id in reason.cases if case_id not in listed)


def _is_floor(reason: Reason) -> bool:
    """Tell whether the reason is a least pass rate, whose failing cases are listed elsewhere."""
    return reason.rule == "limit" and reason.values.get("metric") == "pass_rate"


def _each_error_first(errored: list[CaseResult]) -> list[CaseResult]:
    examples = {result.answer.error: result for result in reversed(errored)}
    return sorted(errored, key=lambda result: examples[result.answer.error] is not result)


def new_confusions(run: Run) -> list[tuple[str, str, int, int]]:
    """List the right label, the one given, and how often before and now, the largest rise first."""
    comparison = verdict_of(run).comparison
    if comparison is None or not is_measured(run):
        return []
    uncompared = {*comparison.added, *comparison.edited}
    shared = [result for result in run.results if result.case.id not in uncompared]
    before, now = confusion(r.before or r.answer for r in shared), confusion(r.answer for r in shared)
    risen = [labels for labels, _ in (now - before).most_common() if labels[0] != labels[1]]
    return [(right, given or "no label", before[right, given], now[right, given]) for right, given in risen]
