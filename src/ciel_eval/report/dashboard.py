"""One offline page on how each suite has fared over time. It runs no script."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Literal

from ciel_eval.core.history import MAX_IDS, Direction, Entry, Series, Trend
from ciel_eval.core.metrics import format_value
from ciel_eval.core.text import count, named
from ciel_eval.report.charts import FRAME, LineChart, line_chart
from ciel_eval.report.figures import ALWAYS_SHOWN, metric_label
from ciel_eval.report.history import (
    CHARTED_RUNS,
    describe,
    describe_decline,
    describe_limit,
    direction_of,
    name_run,
    older_decline,
)
from ciel_eval.report.page import page_parts

_Outcome = Literal["passing", "failing", "unknown"]

_LISTED_RUNS = 10
_STRIP_RUNS = 30
_LISTED_CASES = 10


@dataclass(frozen=True, slots=True)
class _Card:
    metric: str
    measured: Entry  # the last run that measured it
    direction: Direction
    span: str  # the runs that the direction is about
    chart: LineChart

    @property
    def prominent(self) -> bool:
        return self.metric in ALWAYS_SHOWN or bool(self.chart.limit)


@dataclass(frozen=True, slots=True)
class _FlakyCase:
    id: str
    flaky: int  # runs in which the gate found it flaky
    changes: int  # of outcome, from one run to the next
    strip: list[tuple[Entry, str]]


def render_dashboard(series: Sequence[Series]) -> str:
    """Write the page, with the suites in trouble first."""
    suites = sorted(map(_suite, series), key=lambda suite: not suite["troubles"])
    helpers = {"label": metric_label, "value": format_value, "count": count, "link": _link}
    return "".join(page_parts("dashboard", (), suites=suites, frame=FRAME, **helpers))


def _troubles(suite: Series) -> Iterator[str]:
    """Say what is wrong with the suite, by how much and since when. Its last run may well have passed."""
    last = suite.entries[-1]
    same = _streak(suite, lambda entry: entry.verdict == last.verdict)
    since = f"for {count(len(same), 'run')}, since {name_run(same[0])}"
    if not last.measured:
        yield f"Could not evaluate {since}"
    if decline := describe_decline(suite):
        yield decline
    for metric, trend in suite.trends.items():
        if trend.direction == "worsening" and (not decline if metric == "pass_rate" else trend.alarming):
            yield describe(trend)
    if last.verdict == "fail":
        yield f"The gate has failed {since}" + f". Broken: {named(last.broken)}" * bool(last.broken)
    elif unfixed := _streak(suite, lambda entry: "gate" in entry.problems):
        yield f"A regression is not fixed, since {name_run(unfixed[0])}"
    yield from (describe_limit(limit) for limit in last.limits if last.measured and not limit.held)


def _suite(suite: Series) -> dict[str, object]:
    last, found = suite.entries[-1], list(_troubles(suite))
    charted = [entry for entry in suite.entries if entry.measured][-CHARTED_RUNS:]
    flaky = _flakiest(charted)
    return {
        "name": suite.name,
        "troubles": found,
        "status": last.verdict if last.verdict in ("error", "fail") or not found else "in trouble",
        "runs": len(suite.entries),
        "charted": CHARTED_RUNS if len(suite.entries) > CHARTED_RUNS else None,
        "latest": suite.entries[::-1][:_LISTED_RUNS],
        "cards": [_card(suite, trend) for trend in suite.shown.values()],
        "columns": [metric for metric in suite.trends if metric in ALWAYS_SHOWN] or list(suite.trends)[:3],
        "flakiest": flaky[:_LISTED_CASES],
        "more_flaky": len(flaky[_LISTED_CASES:]),
        "cut_lists": sum(map(_is_cut, charted)),
    }


def _streak(suite: Series, holds: Callable[[Entry], bool]) -> list[Entry]:
    """Return the latest runs of which `holds` is true, oldest first."""
    return list(takewhile(holds, reversed(suite.entries)))[::-1]


def _card(suite: Series, trend: Trend) -> _Card:
    points = suite.points(trend.metric)[-CHARTED_RUNS:]
    decline = older_decline(suite) if trend.metric == "pass_rate" else None
    chart = line_chart(trend.metric, points, decline.runs[1] if decline else trend.began)
    return _Card(trend.metric, points[-1], *direction_of(suite, trend), chart)


def _link(run: Entry) -> str | None:
    """Return the address of the CI run, if it is a web address: it comes from a file."""
    return run.origin.url if run.origin.url and run.origin.url.startswith(("https://", "http://")) else None


def _flakiest(entries: Sequence[Entry]) -> list[_FlakyCase]:
    flaky = Counter(case_id for entry in entries for case_id in entry.flaky)
    listed_after: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        for place, case_id in enumerate(entry.failing):
            listed_after[case_id].update(entry.failing[place + 1 : MAX_IDS])
    cases = []
    for case_id in {*flaky, *listed_after}:
        outcomes = [_outcome(entry, case_id, listed_after) for entry in entries]
        changes = sum(a != b for a, b in pairwise(outcome for outcome in outcomes if outcome != "unknown"))
        if flaky[case_id] or changes > 2:  # two are one break and its fix
            strip = [
                (run, "flaky" if case_id in run.flaky else seen) for run, seen in zip(entries, outcomes, strict=True)
            ]
            cases.append(_FlakyCase(case_id, flaky[case_id], changes, list(strip[-_STRIP_RUNS:])))
    return sorted(cases, key=lambda case: (-case.flaky, -case.changes, case.id))


def _outcome(entry: Entry, case_id: str, listed_after: Mapping[str, set[str]]) -> _Outcome:
    """Tell how a case did in a run, whose list of failing cases may be cut.

    The list is in the dataset's order, so a case passed if it goes on to one that other runs list after that case.
    """
    if case_id in entry.failing:
        return "failing"
    if not _is_cut(entry):
        return "passing"
    return "unknown" if listed_after.get(case_id, set()).isdisjoint(entry.failing) else "passing"


def _is_cut(entry: Entry) -> bool:
    """Tell whether more cases failed than the line lists. Another tool's line lists fewer than ours, or none."""
    failed = round((1 - entry.metrics.get("pass_rate", 1)) * (entry.cases or 0))
    return len(entry.failing) >= MAX_IDS or (entry.verdict is None and len(entry.failing) < failed)
