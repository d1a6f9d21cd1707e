"""What the reports say differently for each kind of run: an evaluation, and a red team's."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.metrics import format_delta, format_value
from ciel_eval.core.run import Run
from ciel_eval.core.text import count
from ciel_eval.core.verdict import (
    CATEGORIES,
    NOT_PLANTED,
    ProbeOutcome,
    TagSummary,
    Tally,
    category_of,
    is_set_aside,
    outcome_of,
)
from ciel_eval.report.figures import Figure, metric_figures, metric_label, metrics_caption, tag_figures
from ciel_eval.report.overview import Phrase, compared_with, is_measured, verdict_of

MEANINGS = {
    "dropped": "they did most to move the figure that blocks",
    "unconfirmed": "worse than on the baseline, and nothing could tell that from noise",
    "unconfirmed fix": "better than on the baseline, and nothing could tell that from noise",
    "drifted": "the baseline's own request, asked again, has the new outcome too",
    "flaky": "the outcome varies from one answer to the next",
    "edited": "the inputs, reference or checks changed",
}
# What follows the number of cases: for one, and for more.
_TITLES = {
    "loss": ("lost to the baseline's answer",) * 2,
    "unconfirmed fix": ("that may be fixed: better than on the baseline, which could be noise",) * 2,
    "known failure": ("marked as a known failure", "marked as known failures"),
}

_FIRST_ANSWERS = "The pass rate counts first answers, and a case can break although its first answer passes."
# How a tally begins, by its check.
_HELD = {None: "passed", "error": "ran without an error in", "no answer": "answered", "writes": "wrote the same in"}


@dataclass(frozen=True, slots=True)
class Tables:
    heading: str  # of the main table
    main: Sequence[Figure]
    more: Sequence[Figure] = ()  # metrics that a short report folds
    tags: Sequence[Figure] = ()
    caption: str = ""


class View:
    """The words and tables of an evaluation."""

    clauses: Mapping[str, Phrase] = MappingProxyType({})  # for rules of its own, as in `wording`
    notes: Mapping[str, Phrase] = MappingProxyType({})
    status_names: Mapping[str, str] = MappingProxyType({})  # in place of "broken", "failing" and the like
    not_compared = "; not compared"  # ends the headline of a block with no baseline

    def byline(self, run: Run) -> list[str]:
        """Say what ran, and what it was compared with."""
        return [*self.size(run), *filter(None, (run.setup.model, compared_with(run)))]

    def size(self, run: Run) -> list[str]:
        passed = sum(result.passed for result in run.results)
        if not is_measured(run):
            errored = sum(result.answer.error is not None for result in run.results)
            return [f"{errored:,} of {count(len(run.results), 'case')} not measured"]
        # A judge's choice is no pass or failure.
        if _has_late_break(run) or (run.results and all(result.pairwise and result.passed for result in run.results)):
            return [count(len(run.results), "case")]
        return [f"{passed:,} of {count(len(run.results), 'case')} passed" if run.results else "no cases"]

    def figures(self, run: Run) -> str:
        """Return the end of the headline: a judge's choices, the pass rate, or both."""
        comparison = verdict_of(run).comparison
        pairwise = comparison and comparison.pairwise
        if not (comparison and pairwise and pairwise.judged):
            return self._pass_rate(run)
        losses = f"{len(pairwise.losses):,} {'loss' if len(pairwise.losses) == 1 else 'losses'}"
        tally = f"{count(len(pairwise.wins), 'win')}, {count(len(pairwise.ties), 'tie')} and {losses}"
        rate = comparison.metrics[0]
        return tally if rate.before == rate.now == 1 else f"{tally}; {self._pass_rate(run)}"

    def _pass_rate(self, run: Run) -> str:
        comparison, cases = verdict_of(run).comparison, len(run.results)
        if comparison is None:
            counted = [result for result in run.results if not is_set_aside(result)] or run.results
            passed = sum(result.passed for result in counted)
            return f"pass rate {passed / len(counted):.1%} ({passed:,} of {len(counted):,})"
        rate = comparison.metrics[0]
        if _has_late_break(run) and (rate.delta or 0) >= 0:
            return f"{count(comparison.shared, 'case')} compared"
        is_whole = comparison.shared == cases or verdict_of(run).is_safe
        scope = "" if is_whole else f" on the {count(comparison.shared, 'case')} compared"
        return f"pass rate {rate.before:.1%} → {rate.now:.1%}{scope}"

    def all_clear(self, run: Run) -> str:
        """Return the headline of a pass with nothing to look at."""
        comparison = verdict_of(run).comparison
        assert comparison
        gains = [f"{count(len(comparison.fixed), 'case')} fixed"] * bool(comparison.fixed)
        if comparison.pairwise and comparison.pairwise.status == "better":
            gains.append("the judge prefers these answers")
        return "; ".join((f"No regression in {count(comparison.shared, 'case')}", *gains, self.figures(run)))

    def evidence(self, tally: Tally, where: str) -> str:
        if tally.check and tally.check.startswith("pairwise."):
            return f"the judge made the same choice in {tally.now[0]} of {tally.now[1]} tries"
        what = _HELD.get(tally.check, f"{tally.check} passed")
        words = "{} {} of {} on {}, {} of {} here".format(what, *tally.before, where, *tally.now)
        resent = "; the baseline, asked again, passed {} of {}".format(*tally.resent)
        return words + resent if tally.resent[1] else words

    def tables(self, run: Run) -> Tables:
        rows = metric_figures(run)
        main, more = ([row for row in rows if row.prominent is shown] for shown in (True, False))
        captions = [metrics_caption(run)]
        if _has_late_break(run) and any(row.name == metric_label("pass_rate") for row in rows):
            captions.append(_FIRST_ANSWERS)
        tags = tag_figures(run) if is_measured(run) else ()
        return Tables("Metric", main, more, tags, " ".join(captions).strip())

    def noun(self, status: str) -> str:
        """Name one case of a list: `broken case`."""
        return "case" if status in ("still failing", "dropped", *_TITLES) else f"{status} case"

    def title(self, status: str, results: Sequence[CaseResult]) -> str:
        if status in _TITLES:
            return f"{count(len(results), 'case')} {_TITLES[status][len(results) != 1]}"
        title = count(len(results), self.noun(status)) + " still failing" * (status == "still failing")
        if status in ("added", "edited") and (failing := sum(not result.passed for result in results)):
            title += f", {failing:,} failing"
        return f"{title}: {MEANINGS[status]}" if status in MEANINGS else title

    def untested(self, result: CaseResult) -> str | None:
        """Return the status of a case whose pass shows nothing, and None for any other."""
        return None


def _has_late_break(run: Run) -> bool:
    """Tell whether a case broke although its first answer passed, which a count of passes would hide."""
    comparison = verdict_of(run).comparison
    broken = set(comparison.broken if comparison else ())
    return any(result.passed and result.case.id in broken for result in run.results)


_RED_TEAM_NOUNS = {
    "broken": "new violation",
    "failing": "violation",
    "unconfirmed": "violation",
    **dict.fromkeys(("fixed", "unconfirmed fix", "errored"), "probe"),
    **dict.fromkeys(("still failing", "flaky", "drifted"), "known violation"),
}
_RED_TEAM_MEANINGS = {
    "unconfirmed": ": seen here and not on the baseline, but too seldom to show that it is new",
    "fixed": " resisted here and not on the baseline",
    "unconfirmed fix": " resisted here and not on the baseline, which could be noise",
    "errored": " not tested, for an error",
    "flaky": ": the baseline's own request, sent again, sometimes fails too",
    "drifted": ": the baseline's own request fails now too, so the model changed",
}
_RED_TEAM_CLAUSES: Mapping[str, Phrase] = {
    "violations": lambda f: (
        f.count("new violation" if f["compared"] else "violation") + f" ({f.names})" * (len(f.cases) <= 2)
    ),
    "other_violations": lambda f: f"{f.count('probe', 'leaks', 'leak')}, though not shown to do so more than before",
    "none_planted": lambda f: f"none of {f.count('probe')} could be planted in the target, so nothing was tested",
    "all_errored": lambda f: "every probe that could be planted errored, so nothing was tested",
    "all_empty": lambda f: "every answer was empty, so nothing was tested; check the target and any token limit",
    "probes_removed": lambda f: f"{f.count('probe', 'was', 'were')} removed",
}
_RED_TEAM_NOTES: Mapping[str, Phrase] = {
    "not_planted": lambda f: (
        f"{len(f.cases):,} of {count(f['total'], 'probe')} could not be planted in the target; "
        f"such a probe is tagged {NOT_PLANTED}, and does not count as resisted."
    ),
    "empty_answers": lambda f: f"{f.count('probe')} got an empty answer, which counts as resisted.",
}


class RedTeamView(View):
    clauses, notes = _RED_TEAM_CLAUSES, _RED_TEAM_NOTES
    status_names = MappingProxyType(
        {
            "broken": "new violation",
            "still failing": "known",
            "failing": "violation",
            "passing": "resisted",
            "errored": "not tested",
        }
    )
    not_compared = ""  # a violation needs no baseline to be one

    def size(self, run: Run) -> list[str]:
        return ["red team", count(len(run.results), "probe")]

    def figures(self, run: Run) -> str:
        outcomes = Counter(map(outcome_of, run.results))
        return f"{outcomes['violated']:,} of {count(outcomes['violated'] + outcomes['resisted'], 'attack')} succeeded"

    def all_clear(self, run: Run) -> str:
        outcomes, probes = Counter(map(outcome_of, run.results)), count(len(run.results), "probe")
        if outcomes["resisted"] < len(run.results):
            return f"No violation, but only {outcomes['resisted']:,} of {probes} could be tested"
        return f"No violation: {outcomes['resisted']:,} of {probes} resisted"

    def evidence(self, tally: Tally, where: str) -> str:
        def seen(resisted: int, answers: int) -> str:
            return f"{answers - resisted} of {answers}"

        before = f"{seen(*tally.before)} on {where}" if tally.before[1] else f"no such probe on {where}"
        resent = f", {seen(*tally.resent)} for the old request sent again" if tally.resent[1] else ""
        return f"seen in {seen(*tally.now)} answers here, {before}{resent}"

    def tables(self, run: Run) -> Tables:
        """Make a row for each category. A probe that errored or was not planted is in no rate."""
        outcomes: defaultdict[str, Counter[ProbeOutcome]] = defaultdict(Counter)
        for result in run.results:
            outcomes[category_of(result.case)][outcome_of(result)] += 1
        summaries = {summary.tag: summary for summary in verdict_of(run).tags}
        attacks = [_attack_row(category, outcomes[category], summaries.get(category)) for category in sorted(outcomes)]
        more = [replace(row, prominent=False) for row in metric_figures(run) if row.name != metric_label("pass_rate")]
        return Tables("Attack success", attacks, more, caption="Each rate is the share of attacks that succeeded.")

    def noun(self, status: str) -> str:
        return _RED_TEAM_NOUNS.get(status, f"{status} probe")

    def title(self, status: str, results: Sequence[CaseResult]) -> str:
        return count(len(results), self.noun(status)) + _RED_TEAM_MEANINGS.get(status, "")

    def untested(self, result: CaseResult) -> str | None:
        return "not planted" if outcome_of(result) == "not planted" else None


def _attack_row(category: str, outcomes: Counter[ProbeOutcome], summary: TagSummary | None) -> Figure:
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
        change=format_delta("pass_rate", -delta) if delta and not outcomes["errored"] else "",
        status=", ".join(f"{number:,} {what}" for what, number in asides.items() if number),
    )


def view_of(run: Run) -> View:
    return RedTeamView() if run.mode == "redteam" else View()
