"""Which way each metric is going, by a steady slope or by a step, and since which run."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from ciel_eval.core.history import Direction, Entry, Series, StepChange, Trend, is_of_one_label, points
from ciel_eval.core.metrics import ADVISORY_SCORES, RESOURCE_UNITS, higher_is_better, unit_of

WINDOW = 7
LONG_WINDOW = 20  # for a step, and for a slope too slow or too noisy to show in WINDOW runs
_DECLINE_WINDOW = 500
_FEWEST = 3
_FEWEST_TO_ALARM = 5
_SIGNIFICANT = 0.05
_ROUNDING = 1 - 1e-9  # so that a change of exactly the least size counts
_TOTALS = ("tokens", "cost")
# The smallest change per run that matters. Other sizes are multiples of it.
_LEAST_SCORE_CHANGE = 0.005
_LEAST_RESOURCE_CHANGE = 0.02  # of the metric's own level
_LEAST_LATENCY_CHANGE_MS = 10.0
NOTABLE = WINDOW - 1  # three points: the least slope, kept up for a whole window
_LARGE = 20  # ten points
# In standard errors. A large step is shown on less evidence than a p-value asks of three or four runs.
_CLEAR_STEP = 4.0
_CLEAR_DECLINE = 5.0  # more, since it is measured from the best of many runs
_GRADUAL = 8.0  # variances by which a gradual move must fit better than a sudden one
# The p-value that an alarm needs. The metrics of a group share it, so more metrics bring no more false alarms.
_ALARM_LEVELS = {"pass_rate": 0.005, "scores": 0.003, "resources": 0.001}


class Line(NamedTuple):
    slope: float
    p_value: float  # two-sided, against a slope of 0


class _Ramp(NamedTuple):
    """Level at `before` up to the value at `start`, level at `after` from the one at `end`, and straight between."""

    start: int
    end: int
    before: float
    after: float
    explained: float  # sums of squares
    residual: float


def analyse(entries: Iterable[Entry]) -> list[Series]:
    """Group runs, given in time order, into series with their trends. The series that ran last comes first."""
    grouped: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        grouped[entry.series].append(entry)
    suites = [replace(series_of(runs), decline=_decline(runs)) for runs in grouped.values()]
    return sorted(suites, key=lambda series: -series.entries[-1].time)


def series_of(entries: Sequence[Entry]) -> Series:
    """Make a series, with a trend for each metric that a recent run measured and that the suite uses."""
    recent = [entry for entry in entries if entry.measured][-WINDOW:]
    latest = {name: entry for entry in recent for name in entry.metrics}
    names = {name for name, entry in latest.items() if name not in entry.unused}
    order = ["pass_rate", *sorted(name for name in names if _group(name) == "scores"), *RESOURCE_UNITS]
    runs = {name: tuple(points(entries, name)[-LONG_WINDOW:]) for name in order if name in names}
    watched = [name for name in runs if _may_alarm(name, runs[name])]
    trends = {}
    for name in runs:
        peers = sum(_group(other) == _group(name) for other in watched)
        trends[name] = _trend(name, runs[name], _ALARM_LEVELS[_group(name)] / peers if name in watched else 0.0)
    return Series(entries[-1].series, tuple(entries), trends)


def least_change(metric: str, values: Sequence[float]) -> float:
    """Return the smallest change per run that matters."""
    if metric not in RESOURCE_UNITS:
        return _LEAST_SCORE_CHANGE
    relative = _LEAST_RESOURCE_CHANGE * sum(values) / len(values)
    return max(relative, _LEAST_LATENCY_CHANGE_MS) if unit_of(metric) == "ms" else relative


def loss(metric: str, change: float) -> float:
    """Return the change with the sign that makes a change for the worse positive."""
    return -change if higher_is_better(metric) else change


def comparable(metric: str, runs: Sequence[Entry]) -> list[float]:
    """Return the values, with totals scaled to the last run's size: a growing suite is no rising cost."""
    size = runs[-1].cases if metric in _TOTALS else None
    return [run.metrics[metric] * (size / run.cases if size and run.cases else 1) for run in runs]


def fit_line(values: Sequence[float]) -> Line:
    """Fit a least-squares line to three or more equally spaced values."""
    size = len(values)
    mean = math.fsum(values) / size
    xs = [index - (size - 1) / 2 for index in range(size)]
    ys = [value - mean for value in values]
    xx, yy = math.fsum(x * x for x in xs), math.fsum(y * y for y in ys)
    if yy == 0 or min(values) == max(values):
        return Line(0.0, 1.0)
    xy = math.fsum(x * y for x, y in zip(xs, ys, strict=True))
    return Line(xy / xx, _p_value(min(1.0, abs(xy) / math.sqrt(xx * yy)), size - 2))


def _trend(metric: str, runs: tuple[Entry, ...], alarm_level: float) -> Trend:
    if len(runs) < _FEWEST:
        return Trend(metric, "too little data", runs)
    values = comparable(metric, runs)
    sloped = _slope(metric, runs, values, alarm_level)
    step = _latest_step(metric, runs, values, alarm_level)
    if step is None:
        return sloped
    direction = _direction(metric, step.after - step.before)
    if sloped.direction == direction:
        is_slope = len(step.runs) > 3  # it took three runs or more
    else:
        is_slope = sloped.slope_alarming or (sloped.direction != "stable" and step.age >= WINDOW)
    return sloped if is_slope else replace(sloped, direction=direction, step=step, moved=step.runs, erratic=False)


def _slope(metric: str, runs: tuple[Entry, ...], values: Sequence[float], alarm_level: float) -> Trend:
    def moving(size: int, line: Line, alarming: bool) -> Trend:
        direction = _direction(metric, line.slope)
        moved = runs[_onset(values, line.slope, size) :]
        return Trend(metric, direction, runs[-size:], *line, alarming and direction == "worsening", moved=moved)

    recent = values[-WINDOW:]
    least = least_change(metric, recent) * _ROUNDING
    short = fit_line(recent)
    is_moving = abs(short.slope) >= least and short.p_value < _SIGNIFICANT
    alarming = len(runs) >= _FEWEST_TO_ALARM and short.p_value < alarm_level
    if len(runs) > WINDOW and not (is_moving and alarming):
        long = fit_line(values)
        is_far = abs(long.slope) * (len(runs) - 1) >= least * NOTABLE
        if is_far and long.p_value < alarm_level and short.slope / long.slope >= 0.5:  # and it has not levelled off
            return moving(len(runs), long, alarming=True)
    if is_moving:
        return moving(len(recent), short, alarming)
    return Trend(metric, "stable", runs[-WINDOW:], *short, erratic=max(recent) - min(recent) > _LARGE * least)


def _onset(values: Sequence[float], slope: float, fitted: int) -> int:
    """Find the last value before the slope began, which may be before the `fitted` last ones."""
    last = len(values) - 1
    for first in (0, len(values) - fitted):  # an earlier move the other way can hide it from the first look
        ramp = _best_ramp(values[first:], ((start, last - first) for start in range(last - first)))
        if (ramp.after - ramp.before) * slope > 0:
            return first + ramp.start
    return len(values) - fitted


def _latest_step(
    metric: str, runs: tuple[Entry, ...], values: Sequence[float], alarm_level: float
) -> StepChange | None:
    """Split the runs where two levels fit best, then the later part again, so an old step hides no new one."""
    places = len(runs) - 2  # each was a chance to find one
    found, first = None, 0
    while len(part := values[first:]) >= _FEWEST:
        split = _best_ramp(part, ((start, start + 1) for start in range(1, len(part) - 1)))
        size, least = split.after - split.before, least_change(metric, part) * _ROUNDING
        if size and abs(size) >= NOTABLE * least and (part[-1] - split.before) / size > 0.5:  # and is not undone
            noise = _least_noise(metric, runs[-1], least)
            t, freedom = _t_value(split, len(part), noise), len(part) - 2
            p_value = min(1.0, places * _p_value(t / math.sqrt(t * t + freedom), freedom))
            is_large = metric not in RESOURCE_UNITS and abs(size) >= _LARGE * least
            if p_value < _SIGNIFICANT or (is_large and t >= _CLEAR_STEP):
                split = _gradual_if_better(part, split, noise)
                step = _step(runs[first:], split, p_value)
                # Latency and cost spike by themselves, so one run is not enough for them.
                lasted = step.age > 1 or metric not in RESOURCE_UNITS
                is_sure = len(runs) >= _FEWEST_TO_ALARM and p_value < alarm_level and lasted
                found = replace(step, alarming=is_sure and loss(metric, size) > 0)
        first += split.end
    return found


def _decline(entries: Sequence[Entry]) -> StepChange | None:
    """Find a loss in the pass rate that is too old or too slow for a trend to show."""
    runs = points(entries, "pass_rate")[-_DECLINE_WINDOW:]
    if len(runs) < _FEWEST:
        return None
    values = [run.metrics["pass_rate"] for run in runs]
    width = min(WINDOW, max(2, len(runs) // 3))
    best = max(range(len(runs) - width + 1), key=lambda first: math.fsum(values[first : first + width]))
    runs, values = runs[best:], values[best:]
    if len(runs) < _FEWEST:
        return None
    least = _LEAST_SCORE_CHANGE * _ROUNDING
    noise = _least_noise("pass_rate", runs[-1], least)
    split = _best_ramp(values, ((start, start + 1) for start in range(len(runs) - 1)))
    ramp = _gradual_if_better(values, split, noise)
    size, t, freedom = ramp.before - ramp.after, _t_value(ramp, len(runs), noise), len(runs) - 2
    if size < NOTABLE * least or t < _CLEAR_DECLINE or ramp.before - values[-1] < min(size / 2, _LARGE * least):
        return None
    return _step(runs, ramp, _p_value(t / math.sqrt(t * t + freedom), freedom))


def _step(runs: Sequence[Entry], ramp: _Ramp, p_value: float) -> StepChange:
    return StepChange(
        ramp.before, ramp.after, tuple(runs[ramp.start : ramp.end + 1]), len(runs) - 1 - ramp.start, p_value
    )


def _gradual_if_better(values: Sequence[float], sudden: _Ramp, noise: float) -> _Ramp:
    around = ((start, end) for start in range(sudden.end) for end in range(sudden.end, len(values)))
    gradual = _best_ramp(values, around)
    variance = max(gradual.residual / (len(values) - 2), noise**2)
    return gradual if gradual.explained - sudden.explained > _GRADUAL * variance else sudden


def _best_ramp(values: Sequence[float], spans: Iterable[tuple[int, int]]) -> _Ramp:
    """Fit the best ramp among those with the given starts and ends. Running sums make each try O(1)."""
    size, mean = len(values), math.fsum(values) / len(values)
    ys = [value - mean for value in values]
    sums = list(accumulate(ys))
    moments = list(accumulate(index * y for index, y in enumerate(ys)))
    best = (-1.0, 0, 1, 0.0, 0.0)
    for start, end in spans:
        # The values are regressed on x, which is 0 up to the start and rises evenly to 1 at the end.
        length, tail = end - start, size - 1 - end
        x = (length + 1) / 2 + tail
        xx = (length + 1) * (2 * length + 1) / (6 * length) + tail - x * x / size
        xy = (moments[end] - moments[start] - start * (sums[end] - sums[start])) / length - sums[end]
        if xy * xy / xx > best[0]:
            best = (xy * xy / xx, start, end, xy / xx, x / size)
    explained, start, end, change, mean_x = best
    before = mean - change * mean_x
    return _Ramp(start, end, before, before + change, explained, max(0.0, math.fsum(y * y for y in ys) - explained))


def _least_noise(metric: str, run: Entry, least: float) -> float:
    """Return the noise to assume: a suite that never varied may still hold a flaky case, worth half a case."""
    return max(least, 0.5 / run.cases) if metric not in RESOURCE_UNITS and run.cases else least


def _t_value(ramp: _Ramp, size: int, noise: float) -> float:
    return math.sqrt(ramp.explained / max(ramp.residual / (size - 2), noise**2, 1e-300))


def _p_value(correlation: float, freedom: int) -> float:
    """Return the two-sided p-value of a correlation, by the finite series of Student's t."""
    cosine_squared = 1 - correlation**2
    odd = freedom % 2
    series, term = 0.0, math.sqrt(cosine_squared) if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= cosine_squared * (power + 1) / (power + 2)
    inside = (math.asin(correlation) + correlation * series) * 2 / math.pi if odd else correlation * series
    return max(0.0, 1 - inside)


def _direction(metric: str, change: float) -> Direction:
    return "worsening" if loss(metric, change) > 0 else "improving"


def _group(metric: str) -> str:
    return "resources" if metric in RESOURCE_UNITS else metric if metric == "pass_rate" else "scores"


def _may_alarm(metric: str, runs: Sequence[Entry]) -> bool:
    """Tell whether the metric may alert. One that only repeats the pass rate would report a loss twice."""
    repeats = metric != "pass_rate" and all(run.metrics[metric] == run.metrics.get("pass_rate") for run in runs)
    # One flaky case moves the recall of a small label by many points, and a history does not hold its size.
    return metric not in ADVISORY_SCORES and not is_of_one_label(metric) and not repeats
