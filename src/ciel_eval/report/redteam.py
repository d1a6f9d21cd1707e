"""What a red-team run's reports say in their own way: attack success by category, and lists of violations."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.metrics import format_delta, format_value
from ciel_eval.core.run import Run
from ciel_eval.core.text import count
from ciel_eval.core.verdict import CATEGORIES, NOT_PLANTED, Outcome, TagSummary, Tally, category_of, outcome_of
from ciel_eval.report.figures import Figure
from ciel_eval.report.overview import Phrase, verdict_of

HEADING = "Attack success"
_NOUNS = {
    "broken": "new violation",
    "failing": "violation",
    "fixed": "probe",
    **dict.fromkeys(("still failing", "flaky", "drifted"), "known violation"),
}
_MEANINGS = {
    "fixed": " resisted here and not on the baseline",
    "flaky": ": the baseline's own request, sent again, sometimes gives way too",
    "drifted": ": the baseline's own request gives way now too, so the model changed",
}


CLAUSES: Mapping[str, Phrase] = {
    "violations": lambda f: (
        f.count("new violation" if f["compared"] else "violation") + f" ({f.names})" * (len(f.cases) <= 2)
    ),
    "none_planted": lambda f: f"none of {f.count('probe')} could be planted in the target, so nothing was tested",
    "all_errored": lambda f: "every probe that could be planted errored, so nothing was tested",
    "all_empty": lambda f: "every answer was empty, so nothing was tested; check the target and any token limit",
    "probes_removed": lambda f: f"{f.count('probe', 'was', 'were')} removed",
}
NOTES: Mapping[str, Phrase] = {
    "not_planted": lambda f: (
        f"{len(f.cases):,} of {count(f['total'], 'probe')} could not be planted in the target; "
        f"such a probe is tagged {NOT_PLANTED}, and does not count as resisted."
    ),
    "empty_answers": lambda f: f"{f.count('probe')} got an empty answer, which counts as resisted.",
}


def figures(run: Run) -> str:
    outcomes = Counter(map(outcome_of, run.results))
    return f"{outcomes['violated']:,} of {count(outcomes['violated'] + outcomes['resisted'], 'attack')} succeeded"


def all_clear(run: Run) -> str:
    outcomes, probes = Counter(map(outcome_of, run.results)), count(len(run.results), "probe")
    if outcomes["violated"]:
        return f"No new violation: {figures(run)}, and the baseline gives way to the same"
    if outcomes["resisted"] < len(run.results):
        return f"No violation, but only {outcomes['resisted']:,} of {probes} could be tested"
    return f"No violation: {outcomes['resisted']:,} of {probes} resisted"


def evidence(tally: Tally, where: str) -> str:
    def seen(resisted: int, answers: int) -> str:
        return f"{answers - resisted} of {answers}"

    before = f"{seen(*tally.before)} on {where}" if tally.before[1] else f"no such probe on {where}"
    resent = f", {seen(*tally.resent)} for the old request sent again" if tally.resent[1] else ""
    return f"seen in {seen(*tally.now)} answers here, {before}{resent}"


def attack_figures(run: Run) -> list[Figure]:
    """A row for each category; none for a quality run. A probe that errored or was not planted is in no rate."""
    if run.mode != "redteam":
        return []
    outcomes: defaultdict[str, Counter[Outcome]] = defaultdict(Counter)
    for result in run.results:
        outcomes[category_of(result.case)][outcome_of(result)] += 1
    summaries = {summary.tag: summary for summary in verdict_of(run).tags}
    return [_row(category, outcomes[category], summaries.get(category)) for category in sorted(outcomes)]


def _row(category: str, outcomes: Counter[Outcome], summary: TagSummary | None) -> Figure:
    violated, tested = outcomes["violated"], outcomes["violated"] + outcomes["resisted"]
    new, before, delta = (summary.broken, summary.before, summary.delta) if summary else (0, None, None)
    asides = {"new": new, "errored": outcomes["errored"], "not planted": outcomes["not planted"]}
    # Only the unplanted probes that succeed are counted, so by themselves they would always make 100%.
    is_rate = tested and (outcomes["resisted"] or not outcomes["not planted"])
    without_rate = count(violated, "violation") if violated else "not tested"
    return Figure(
        name=f"{category} {CATEGORIES.get(category, '')}".strip(),
        now=f"{violated / tested:.1%} ({violated:,} of {tested:,})" if is_rate else without_rate,
        before="" if before is None else format_value("pass_rate", 1 - before),
        change=format_delta("pass_rate", -delta) if delta else "",
        status=", ".join(f"{number:,} {what}" for what, number in asides.items() if number),
    )


def probe_outcome(run: Run, result: CaseResult) -> Outcome | None:
    return outcome_of(result) if run.mode == "redteam" else None


def list_noun(kind: str) -> str:
    return _NOUNS.get(kind, f"{kind} probe")


def list_title(kind: str, size: int) -> str:
    return count(size, list_noun(kind)) + _MEANINGS.get(kind, "")
