"""What is wrong after a run, and what has recovered.

Each problem has a key. Keys are stored in the history, so their forms and meanings must not change: `error`, `gate`,
`broken:CASE`, `min|max|rise:METRIC:BOUND[:TAG]`, `trend:METRIC` and `step:METRIC:RUN`. A *step* is a sudden change of a
metric, and a *slope* a gradual one.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from ciel_eval.core.digest import digest
from ciel_eval.core.history import MAX_IDS, AlertRules, Entry, NoiseRule, Series, Trend, points
from ciel_eval.core.metrics import format_delta, format_value, unit_of
from ciel_eval.core.run import Run
from ciel_eval.core.text import named
from ciel_eval.core.verdict import Limit, Verdict
from ciel_eval.report.history import describe, describe_limit, name_run, span
from ciel_eval.trends import LONG_WINDOW, NOTABLE, WINDOW, comparable, least_change, loss, series_of

_ROUNDING = 1e-12
_BROKEN = "broken:"
STEP = "step:"
_LIMIT_RULES = {"limit", "rise"}  # each breach of these is a problem of its own


@dataclass(frozen=True, slots=True)
class Condition:
    key: str
    wrong: bool | None  # None: this run cannot tell, so it stays as it was
    title: str  # a few words for when it is wrong
    text: str  # how it stands now
    parts: tuple[str, ...] = ()  # keys of its details; a new one is news although the condition is not

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key, *self.parts)


def assess(run: Run, verdict: Verdict, series: Series, rule: NoiseRule, before: Collection[str]) -> list[Condition]:
    """Return how each possible problem stands. `series` ends with this run, and `before` holds the open keys."""
    if verdict.status == "error":
        others = (said.removesuffix(".") for said in verdict.reasons[1 : len(verdict.errors)])
        return [Condition("error", True, "could not evaluate", "; ".join((verdict.headline, *others)))]
    metrics = series.entries[-1].metrics
    pass_rate = format_value("pass_rate", metrics.get("pass_rate"))
    return [
        Condition("error", False, "", f"the suite can be evaluated again; pass_rate is {pass_rate}"),
        _gate(run, verdict, before, pass_rate),
        *_limits(series, rule, before),
        *movements(series, rule, before),
        *(Condition(key, None, "", "") for key in sorted(before) if _is_on_unknown_metric(key, metrics)),
    ]


def still_wrong(conditions: Sequence[Condition], before: Collection[str]) -> tuple[str, ...]:
    """Return the keys to remember. A run that could not evaluate settles nothing."""
    keys = [key for condition in conditions if condition.wrong for key in condition.keys]
    unsettled = {condition.key for condition in conditions if condition.wrong is None}
    return tuple(dict.fromkeys([*keys, *(key for key in before if "error" in keys or key in unsettled)]))


def _gate(run: Run, verdict: Verdict, before: Collection[str], pass_rate: str) -> Condition:
    """Assess whatever the gate blocked for, other than its limits."""
    broken = verdict.comparison.broken if verdict.comparison else ()
    rules = {reason.rule for reason in verdict.failures}
    breached = bool(rules & _LIMIT_RULES)
    blocked = verdict.status == "fail" and bool(broken or rules - _LIMIT_RULES)
    # The run that regressed becomes the next baseline, and the gate then passes though nothing was fixed.
    known = {key for key in before if key.startswith(_BROKEN)}
    failing = (result.case.id for result in run.results if not result.passed) if known else ()
    unfixed = [case_id for case_id in failing if _broken_key(case_id) in known][:MAX_IDS]
    parts = tuple(dict.fromkeys(map(_broken_key, [*(broken[:MAX_IDS] if blocked else ()), *unfixed])))
    if blocked:
        title = "regression" if verdict.comparison else "the gate failed"
        return Condition("gate", True, title, _why_blocked(run, verdict, broken), parts)
    if unfixed:
        text = f"cases that broke in an earlier run still fail: {named(unfixed)}; pass_rate is {pass_rate}"
        return Condition("gate", True, "regression", text, parts)
    over = "the cases that broke no longer fail" if known else "the gate finds no fault but its limits"
    return Condition("gate", False, "", f"{over if known or breached else 'the gate passes'}; pass_rate is {pass_rate}")


def _why_blocked(run: Run, verdict: Verdict, broken: Sequence[str]) -> str:
    details = [f"Broken: {named(broken)}"] if broken else []
    for change in verdict.comparison.metrics[:1] if verdict.comparison else ():
        details.append(f"{change.name} changed by {format_delta(change.name, change.delta)}")
    since, until = run.baseline.origin.commit if run.baseline else None, run.origin.commit
    if since and until:
        details.append(f"No new commit since {until[:7]}" if since == until else f"Commits {since[:7]}..{until[:7]}")
    worded = list(zip(verdict.failures, verdict.reasons[len(verdict.errors) :], strict=False))
    others = (said.removesuffix(".") for reason, said in worded[1:] if reason.rule not in _LIMIT_RULES)
    return ". ".join(("; ".join((verdict.headline, *others)), *details))


def alert_limits(rules: AlertRules, metrics: Mapping[str, float]) -> list[Limit]:
    """Apply the preset's limits and the user's, which replace them metric by metric. An unknown value holds."""
    minimums, maximums = {}, {}
    if rules.preset:
        accuracy = "accuracy" if "accuracy" in metrics and "pass_rate" not in rules.minimums else "pass_rate"
        minimums = {accuracy: 0.85, "judged_faithfulness": 0.80, "format": 0.95}
        maximums = {"latency_p95": 5000.0, "cost_per_request": 0.01}
    limits = [Limit(name, "min", bound, None, True) for name, bound in {**minimums, **rules.minimums}.items()]
    limits += [Limit(name, "max", bound, None, True) for name, bound in {**maximums, **rules.maximums}.items()]
    return [_applied(limit, metrics.get(limit.metric)) for limit in limits]


def _limits(series: Series, rule: NoiseRule, before: Collection[str]) -> Iterator[Condition]:
    for limit in series.entries[-1].limits:
        key = f"{limit.kind}:{limit.metric}:{limit.bound:g}" + (f":{digest(limit.tag)}" if limit.tag else "")
        wrong, text = _limit_state(limit, series.entries, rule, was_breached=key in before)
        yield Condition(key, wrong, f"{limit.metric} {'warning' if limit.held else 'breach'}", text)


def _limit_state(
    limit: Limit, entries: Sequence[Entry], rule: NoiseRule, *, was_breached: bool
) -> tuple[bool | None, str]:
    """Return whether the limit counts as breached after the last entry, or None if unknown, and a sentence."""
    if limit.kind == "rise":
        return not limit.held, describe_limit(limit)
    if limit.value is None or (unit_of(limit.metric) == "ms" and limit.metric not in entries[-1].metrics):
        return None, ""
    recent = points(entries, limit.metric)[-4:]
    if rule == "each-run" or len(recent) < 2 or limit.tag is not None:  # a tag's pass rate is not among the metrics
        return not limit.held, describe_limit(limit)
    values = [entry.metrics[limit.metric] for entry in recent]
    if rule == "mean-of-3":
        mean = _applied(limit, sum(values[-3:]) / len(values[-3:]))
        return not mean.held, f"the mean of the last {len(values[-3:])} runs' {describe_limit(mean)}"
    if _worsened_three_times(limit, comparable(limit.metric, recent)):
        path = " → ".join(format_value(limit.metric, value) for value in values)
        return True, f"{describe_limit(limit)}, after 3 changes for the worse in a row: {path}"
    # Without this, a metric that collapsed in one step and stayed there would never be reported.
    stayed = not any(_applied(limit, value).held for value in values[-3:]) and len(values) >= 3
    return not limit.held and (was_breached or stayed), describe_limit(limit)


def _applied(limit: Limit, value: float | None) -> Limit:
    held = value is None or _shortfall(limit, value - limit.bound) <= _ROUNDING
    return Limit(limit.metric, limit.kind, limit.bound, value, held)


def _shortfall(limit: Limit, change: float) -> float:
    return -change if limit.kind == "min" else change


def _worsened_three_times(limit: Limit, values: Sequence[float]) -> bool:
    losses = [_shortfall(limit, after - before) for before, after in pairwise(values)]
    return len(losses) == 3 and min(losses) > 0 and sum(losses) >= least_change(limit.metric, values) * 3 - _ROUNDING


def movements(series: Series, rule: NoiseRule, before: Collection[str]) -> list[Condition]:
    """Return the steps and slopes of the metrics that the last run measured."""
    measured = (metric for metric in series.trends if metric in series.entries[-1].metrics)
    return [condition for metric in measured for condition in _movements(series, metric, rule, before)]


def _movements(series: Series, metric: str, rule: NoiseRule, before: Collection[str]) -> list[Condition]:
    """Return a metric's steps and its slope. A loss that passes for both is reported once."""
    trend, runs = series.trends[metric], series.points(metric)[-2 * LONG_WINDOW :]
    values = comparable(metric, runs)
    # An older step has become the metric's level. It is forgotten with no all-clear.
    recent = range(max(1, len(runs) - LONG_WINDOW), len(runs))
    known = {
        first: _known_step(metric, runs, values, first)
        for first in recent
        if before and _step_key(metric, runs[first]) in before
    }
    steps = list(known.values())
    slope_is_known = f"trend:{metric}" in before
    # A further step is one from the level that the last one left.
    unrecovered = [first for first, condition in known.items() if condition.wrong]
    latest = series_of(runs[unrecovered[-1] :]).trends[metric] if unrecovered else trend
    step = latest.step
    if step and step.alarming and (1 if rule == "each-run" else 3) <= step.age < WINDOW:
        title = _step_title(metric, step.after - step.before)
        text = f"{describe(latest)}: {span(step.runs)}"
        # An earlier step is not reported if it is part of a slope that was.
        if len(runs) - step.age not in known and (step.age == 1 or not slope_is_known):
            steps.append(Condition(_step_key(metric, step.runs[1]), True, title, text))
    if any(condition.wrong for condition in steps) and not slope_is_known:
        return steps
    return [*steps, _slope(trend, slope_is_known)]


def _known_step(metric: str, runs: Sequence[Entry], values: Sequence[float], first: int) -> Condition:
    """Assess a reported step. It is over three quarters of the way back, or within half the least step."""
    level = median(values[max(0, first - 5) : first])
    size = loss(metric, median(values[first:-1] or values[first:]) - level)
    wrong = loss(metric, values[-1] - level) > max(size / 4, NOTABLE / 2 * least_change(metric, [level]))
    then, now = format_value(metric, level), format_value(metric, values[-1])
    text = f"{metric} is {'still' if wrong else 'back at'} {now}; it was {then} before {name_run(runs[first])}"
    return Condition(_step_key(metric, runs[first]), wrong, _step_title(metric, values[-1] - level), text)


def _step_title(metric: str, change: float) -> str:
    return f"{metric} {'dropped' if change < 0 else 'rose'}"


def _step_key(metric: str, first: Entry) -> str:
    return f"{STEP}{metric}:{digest(first.run_id)}"


def _slope(trend: Trend, is_known: bool) -> Condition:
    metric, key, values = trend.metric, f"trend:{trend.metric}", trend.values
    then, now = format_value(metric, values[0]), format_value(metric, values[-1])
    # Harder to leave than to enter, or a noisy slope would alert and recover by turns.
    lasts = is_known and loss(metric, trend.slope or 0) > 0 and loss(metric, values[-1] - values[0]) > 0
    if not (trend.slope_alarming or lasts):
        return Condition(key, False, "", f"{metric} has stopped worsening, and is now {now}")
    if trend.direction == "worsening" and not (is_known and trend.step):  # that step is told on its own
        text = f"{describe(trend)}: {span(trend.moved)}"
    else:
        text = f"{metric} has worsened, {then} → {now}: {span(trend.runs)}"
    return Condition(key, True, f"{metric} is worsening", text)


def _is_on_unknown_metric(key: str, metrics: Collection[str]) -> bool:
    """Tell whether the problem is about a metric that this run lacks, as latency is when all was reused."""
    kind, _, rest = key.partition(":")
    is_measured = any(f"{rest}:".startswith(f"{name}:") for name in metrics)
    return kind in ("min", "max", "rise", "trend", "step") and not is_measured


def _broken_key(case_id: str) -> str:
    return _BROKEN + digest(case_id)
