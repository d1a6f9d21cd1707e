"""The metric and tag tables that every report shows, as plain text."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ciel_eval.core.history import is_of_one_label
from ciel_eval.core.metrics import (
    ADVISORY_SCORES,
    MACRO_F1,
    PASS_K,
    RESOURCE_UNITS,
    format_delta,
    format_value,
    pass_k,
    scores_in_use,
    summarise,
    unit_of,
)
from ciel_eval.core.run import Run
from ciel_eval.core.text import count
from ciel_eval.core.verdict import Limit, MetricChange, Pairwise
from ciel_eval.report.overview import is_measured, verdict_of

_LABELS = {
    "pass_rate": "Pass rate",
    "latency_p50": "Latency, median",
    "latency_p95": "Latency, p95",
    "latency_mean": "Latency, mean",
    "first_token_p50": "Time to first token, median",
    "first_token_p95": "Time to first token, p95",
    "tokens": "Tokens",
    "cost": "Cost",
    "cost_per_request": "Cost per request",
}
ALWAYS_SHOWN = frozenset({"pass_rate", MACRO_F1, "latency_p95", "first_token_p95", "cost"})
# These move with a metric that is always shown, or decide nothing.
_SHOWN_ONLY_WITH_A_LIMIT = ADVISORY_SCORES | {"latency_p50", "latency_mean", "first_token_p50", "cost_per_request"}
_MOST_CLASSES = 10
# With no limit on it, a smaller change in tokens or cost is shown, but is called neither better nor worse.
_LEAST_SHARE, _LEAST_COST = 0.1, 0.01
NOT_MEASURED = "not measured"
HEADINGS = {
    "before": "Baseline",
    "now": "Now",
    "change": "Change",
    "interval": "95% interval",
    "status": "Status",
    "limit": "Limit",
}
_STATUS_WORDS = {"same": "no change", "noise": "within noise", "moved": "", "unknown": ""}


@dataclass(frozen=True, slots=True)
class Figure:
    """A row of a table. What does not apply is empty."""

    name: str
    now: str
    before: str = ""
    change: str = ""
    interval: str = ""
    status: str = ""
    limit: str = ""
    held: bool = True
    prominent: bool = True  # otherwise a short report folds the row or leaves it out


def metric_label(metric: str) -> str:
    return _LABELS.get(metric, metric)


def filled_columns(figures: Sequence[Figure]) -> dict[str, str]:
    """Return the heading of each field that some row has."""
    return {field: heading for field, heading in HEADINGS.items() if any(getattr(row, field) for row in figures)}


def bound_in_words(limit: Limit) -> str:
    """Write a minimum or a maximum: `≥ 80.0%`."""
    return f"{'≥' if limit.kind == 'min' else '≤'} {format_value(limit.metric, limit.bound)}"


def scores_shown(run: Run, names: Collection[str]) -> set[str]:
    """Return those of the scores that a check or a limit of this suite uses."""
    return {*scores_in_use(run, names), *(limit.metric for limit in verdict_of(run).limits)}


def metric_figures(run: Run) -> list[Figure]:
    """Make a row for each known figure that the suite uses, with a judge's choices first."""
    verdict = verdict_of(run)
    limits: dict[str, list[Limit]] = defaultdict(list)
    for limit in verdict.limits:
        if limit.tag is None:
            limits[limit.metric].append(limit)
    changes = {change.name: change for change in verdict.comparison.metrics} if verdict.comparison else {}
    values = {name: change.now for name, change in changes.items()}
    if not changes and run.results:
        values = summarise([result.answer for result in run.results])
        values |= pass_k([result.answers for result in run.results])
    for name, applied in limits.items():
        values.setdefault(name, next((limit.value for limit in applied if limit.kind != "rise"), None))
    used = set(scores_in_use(run, values)) - _redundant(values)
    if not run.setup.can.call_models:  # a mock's time, tokens and cost say nothing
        used -= RESOURCE_UNITS.keys()
    moved = _classes_that_moved(changes)
    # The strictest pass^k, where it says more than the pass rate.
    strictest = [name for name in values if name.startswith(PASS_K) and values[name] != values["pass_rate"]][-1:]
    pairwise, measured = verdict.comparison and verdict.comparison.pairwise, is_measured(run)
    figures = _choices(pairwise) if pairwise and pairwise.judged else []
    if figures and values["pass_rate"] == 1 == changes["pass_rate"].before:  # where a judge chooses, all answers pass
        used.discard("pass_rate")
    for name, value in values.items():
        change = changes.get(name)
        is_known = value is not None and not (unit_of(name) == "ms" and value < 1)
        if not (name in limits or (name in used and is_known and (name in moved or not is_of_one_label(name)))):
            continue
        if measured or name in RESOURCE_UNITS:
            change = change if name in limits else _unless_slight(change, len(run.results))
            is_news = name in (*moved, *strictest) or (_is_news(change, changes) and not is_of_one_label(name))
            figures.append(_metric(name, value, change, limits.get(name, []), is_news))
        elif name == "pass_rate":
            figures.append(
                Figure(metric_label(name), NOT_MEASURED, format_value(name, change.before) if change else "")
            )
    return figures


def _choices(pairwise: Pairwise) -> list[Figure]:
    status = _STATUS_WORDS.get(pairwise.status, pairwise.status)
    lists = {"Wins": pairwise.wins, "Losses": pairwise.losses, "Ties": pairwise.ties}
    telling = "Wins" if status == "better" else "Losses"
    return [
        Figure(name, f"{len(cases):,} of {pairwise.judged:,}", status=status * (name == telling))
        for name, cases in lists.items()
    ]


def _unless_slight(change: MetricChange | None, cases: int) -> MetricChange | None:
    if not (change and change.delta and change.before and unit_of(change.name) in ("usd", "tokens")):
        return change
    least_cost = {"cost": _LEAST_COST, "cost_per_request": _LEAST_COST / cases}.get(change.name, 0)
    least = max(_LEAST_SHARE * change.before, least_cost)
    return replace(change, status="moved", interval=None) if abs(change.delta) < least else change


def metrics_caption(run: Run) -> str:
    """Explain why the table's pass rate differs from the whole suite's, if it can."""
    comparison = verdict_of(run).comparison
    if comparison is None or comparison.shared == len(run.results):
        return ""
    return f"Baseline, now and change are over the {count(comparison.shared, 'case')} that both runs share."


def tag_figures(run: Run) -> list[Figure]:
    """Make a row for each tag's pass rate, the tags in trouble first."""
    verdict = verdict_of(run)
    limits: dict[str | None, list[Limit]] = defaultdict(list)
    for limit in verdict.limits:
        limits[limit.tag].append(limit)
    return [
        Figure(
            name=tag.tag,
            now=f"{format_value('pass_rate', tag.pass_rate)} of {tag.cases:,}",
            before="" if tag.before is None else format_value("pass_rate", tag.before),
            change="" if tag.delta is None else format_delta("pass_rate", tag.delta),
            status=f"{tag.broken:,} broken" if tag.broken else "",
            limit=_limits(limits[tag.tag], format_value("pass_rate", tag.pass_rate)),
            held=all(limit.held for limit in limits[tag.tag]),
        )
        for tag in sorted(verdict.tags, key=lambda tag: (all(limit.held for limit in limits[tag.tag]), -tag.broken))
    ]


def _redundant(names: Collection[str]) -> set[str]:
    """Return `recall_at` if it is the mean of just one score, such as `recall_at.3`, and so repeats it."""
    return {"recall_at"} if sum(name.startswith("recall_at.") for name in names) == 1 else set()


def _classes_that_moved(changes: Mapping[str, MetricChange]) -> set[str]:
    """Pick the recalls to show: those that the gate marked, then the largest moves."""
    recalls = [change for name, change in changes.items() if name.startswith("recall.") and change.delta]
    recalls.sort(key=lambda change: (change.status != "worse", -abs(change.delta or 0)))
    return {change.name for change in recalls[:_MOST_CLASSES]}


def _is_news(change: MetricChange | None, changes: Mapping[str, MetricChange]) -> bool:
    rate = changes.get("pass_rate")
    if change is None or change.status not in ("better", "worse") or change.name in _SHOWN_ONLY_WITH_A_LIMIT:
        return False
    # The score of a suite's only yes-or-no check is its pass rate over again.
    return rate is None or (change.before, change.now) != (rate.before, rate.now)


def _metric(name: str, value: float | None, change: MetricChange | None, limits: Sequence[Limit], news: bool) -> Figure:
    now = format_value(name, value)
    # An unmoved pass rate keeps its interval: it says how little a small suite can promise.
    interval = change.interval if change and (change.delta or name == "pass_rate") else None
    return Figure(
        name=metric_label(name),
        now=now,
        before=format_value(name, change.before) if change else "",
        change=format_delta(name, change.delta) if change and change.delta is not None else "",
        interval=_interval(name, *interval) if interval else "",
        status=_STATUS_WORDS.get(change.status, change.status) if change else "",
        limit=_limits(limits, now),
        held=all(limit.held for limit in limits),
        prominent=name in ALWAYS_SHOWN or bool(limits) or news,
    )


def _interval(metric: str, low: float, high: float) -> str:
    """Write an interval with no unit, except for a cost: the change beside it has the unit."""
    ends = [format_delta(metric, end) for end in (low, high)]
    return " to ".join(end if metric.startswith("cost") else end.partition(" ")[0] for end in ends)


def _limits(limits: Sequence[Limit], shown: str) -> str:
    return ", ".join(_limit(limit, shown) for limit in limits)


def _limit(limit: Limit, shown: str) -> str:
    if limit.kind == "rise":
        return f"rise ≤ {limit.bound * 100:g}%"
    bound = bound_in_words(limit)
    # A limit is on all cases, while a comparison shows only the shared ones.
    measured = format_value(limit.metric, limit.value)
    return bound if measured == shown else f"{bound} (all cases: {measured})"
