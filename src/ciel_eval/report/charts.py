"""The geometry of the pages' charts. The templates draw them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.history import Entry
from ciel_eval.core.metrics import confusion, format_value, percentile, unit_of
from ciel_eval.core.text import shorten
from ciel_eval.report.figures import bound_in_words

WIDTH, HEIGHT = 360, 150
LEFT, RIGHT, TOP, BOTTOM = 48, 350, 10, 128  # the plot's edges
FRAME = {"width": WIDTH, "height": HEIGHT, "left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM}
_BINS = 30
_FEWEST_ANSWERS = 10  # that have a shape to chart
_MOST_LABELS = 100


@dataclass(frozen=True, slots=True)
class Mark:
    x: float
    y: float
    label: str
    alarming: bool = False


@dataclass(frozen=True, slots=True)
class Histogram:
    bar_width: float
    bars: list[Mark]  # each one's top left corner
    x_ticks: list[Mark]
    y_ticks: list[Mark]
    spread: list[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class LineChart:
    points: list[Mark]
    slot: float  # the width of each run's column, which shows its tooltip
    began: float | None  # the x at which a step or a slope began
    limit: str  # a path: a level for each run that had a limit
    limit_label: str
    x_ticks: list[Mark]
    y_ticks: list[Mark]


@dataclass(frozen=True, slots=True)
class Cell:
    cases: int
    change: int  # among the cases that the baseline has too
    shade: int  # from 0 to 4, by the cell's share of its row


@dataclass(frozen=True, slots=True)
class ConfusionMatrix:
    answered: list[str | None]  # the columns; None is an answer that is no label
    rows: list[tuple[str, float, int, list[Cell]]]  # the reference's label, its recall, its cases, and a cell a column
    labels_left_out: int


class _Scale:
    """Maps values onto `start`..`end`, with its ends at round numbers."""

    def __init__(self, low: float, high: float, start: float, end: float, least_step: float = 1e-9) -> None:
        rough = max((high - low) / 4, least_step)
        power = 10.0 ** math.floor(math.log10(rough))
        self.step = next(power * size for size in (1, 2, 5, 10) if power * size >= rough * 0.999)
        first = math.floor(low / self.step + 1e-6)
        last = max(first + 1, math.ceil(high / self.step - 1e-6))
        self.ticks = [place * self.step for place in range(first, last + 1)]
        self._start, self._per_unit = start, (end - start) / ((last - first) * self.step)

    def __call__(self, value: float) -> float:
        return round(self._start + (value - self.ticks[0]) * self._per_unit, 1)

    def label(self, tick: float, factor: int = 1) -> str:
        if self.step >= 10_000:
            return f"{tick / 1000:,.0f}k"
        return f"{tick * factor:,.{max(0, -math.floor(math.log10(self.step * factor) + 1e-6))}f}"


def latency_histogram(answers: Iterable[Answer]) -> Histogram | None:
    """Chart the fresh latencies. The last bar holds all beyond the scale, so a stalled call flattens nothing."""
    fresh = (answer.reply.latency_ms for answer in answers if answer.error is None and not answer.reused)
    now = sorted(max(0, ms) for ms in fresh if ms is not None)
    if len(now) < _FEWEST_ANSWERS:
        return None
    x = _Scale(0, percentile(now, 0.99), LEFT, RIGHT, least_step=1)
    width = x.ticks[-1] / _BINS
    bins = Counter(min(_BINS - 1, int(ms / width)) for ms in now)
    y = _Scale(0, max(bins.values()), BOTTOM, TOP, least_step=1)

    def bar(place: int) -> Mark:
        upper = "and above" if place == _BINS - 1 else f"to {(place + 1) * width:,.0f} ms"
        return Mark(x(place * width), y(bins[place]), f"{place * width:,.0f} ms {upper}: {bins[place]:,}")

    shares = {"Fastest": 0, "Median": 0.5, "p95": 0.95, "Slowest": 1}
    return Histogram(
        bar_width=round((RIGHT - LEFT) / _BINS - 1, 1),
        bars=[bar(place) for place in sorted(bins)],
        x_ticks=[Mark(x(tick), BOTTOM, f"{x.label(tick)} ms") for tick in x.ticks],
        y_ticks=[Mark(LEFT, y(tick), y.label(tick)) for tick in y.ticks],
        spread=[(name, format_value("latency_mean", percentile(now, share))) for name, share in shares.items()],
    )


def confusion_matrix(results: Sequence[CaseResult]) -> ConfusionMatrix | None:
    """Lay out the labels: first those that lost most cases, then those that are confused most."""
    counts = confusion(result.answer for result in results)
    if not counts:
        return None
    pairs = [
        (one.before, one.answer) for one in results if one.before and one.before.grade.label and one.answer.grade.label
    ]
    changes = confusion(now for _, now in pairs)
    changes.subtract(confusion(before for before, _ in pairs))
    sizes, mistakes = Counter[str](), Counter[str]()
    for (reference, answered), cases in counts.items():
        sizes[reference] += cases
        for label in {reference, answered or reference}:
            mistakes[label] += cases * (reference != answered)
    mistakes.update({answered: 0 for _, answered in changes if answered})  # an answer that is no longer given

    def worst_first(label: str) -> tuple[int, int, int, str]:
        return min(0, changes[label, label]), counts[label, label] - sizes[label], -mistakes[label], label

    kept = sorted(mistakes, key=lambda label: (min(0, changes[label, label]), -mistakes[label]))[:_MOST_LABELS]
    labels = sorted(kept, key=worst_first)
    columns = [*labels, *{answered for _, answered in (*counts, *changes) if answered is None}]

    def cell(reference: str, answered: str | None) -> Cell:
        cases = counts[reference, answered]
        return Cell(cases, changes[reference, answered], math.ceil(4 * cases / sizes[reference]))

    rows = [
        (label, counts[label, label] / sizes[label], sizes[label], [cell(label, answered) for answered in columns])
        for label in labels
        if sizes[label]
    ]
    return ConfusionMatrix(columns, rows, len(mistakes) - len(labels))


def line_chart(metric: str, entries: Sequence[Entry], began: Entry | None = None) -> LineChart:
    """Chart a metric with its runs evenly apart, as ten pushes in an hour would otherwise hide each other."""
    values = [entry.metrics[metric] for entry in entries]
    limits = [
        [limit for limit in entry.limits if limit.metric == metric and limit.tag is None and limit.kind != "rise"]
        for entry in entries
    ]
    y = _value_scale(metric, [*values, *(limit.bound for applied in limits for limit in applied)])
    slot = (RIGHT - LEFT) / len(entries)
    xs = [round(LEFT + (place + 0.5) * slot, 2) for place in range(len(entries))]
    points = [
        Mark(x, y(value), _describe(entry, format_value(metric, value)), not all(limit.held for limit in applied))
        for x, value, entry, applied in zip(xs, values, entries, limits, strict=True)
    ]
    levels: dict[float, list[tuple[float, float]]] = {}
    for place, applied in enumerate(limits):
        for bound in {limit.bound for limit in applied}:
            spans = levels.setdefault(bound, [])
            start = spans.pop()[0] if spans and spans[-1][1] == place else place
            spans.append((start, place + 1))
    factor, suffix = (100, "%") if unit_of(metric) == "share" else (1, "")
    return LineChart(
        points=points,
        slot=round(slot, 2),
        began=next((round(x - slot / 2, 2) for x, entry in zip(xs, entries, strict=True) if entry is began), None),
        limit=" ".join(
            f"M{LEFT + start * slot:.1f} {y(bound)}H{LEFT + stop * slot:.1f}"
            for bound, spans in levels.items()
            for start, stop in spans
        ),
        limit_label=", ".join(dict.fromkeys(map(bound_in_words, limits[-1]))),
        x_ticks=[Mark(xs[place], BOTTOM, _when(entries[place], entries)) for place in sorted({0, len(entries) - 1})],
        y_ticks=[Mark(LEFT, y(tick), y.label(tick, factor) + suffix) for tick in y.ticks],
    )


def _value_scale(metric: str, values: Sequence[float]) -> _Scale:
    """Make a scale with a margin, so that a steady metric draws a steady line."""
    low, high = min(values), max(values)
    bounded = unit_of(metric) in ("share", "score") and 0 <= low <= high <= 1  # another tool's line can hold anything
    margin = 0.02 if bounded else max(abs(low), abs(high)) * 0.05 or 1
    top = min(high + margin, 1) if bounded else high + margin
    return _Scale(max(low - margin, min(0, low)), top, BOTTOM, TOP)


def _when(entry: Entry, entries: Sequence[Entry]) -> str:
    day, time = entry.date.split()
    one_day = entries[0].date.startswith(day) and entries[-1].date.startswith(day)
    return " · ".join(filter(None, (time if one_day else day, shorten(entry.version_label or "", 12))))


def _describe(entry: Entry, value: str) -> str:
    return " · ".join(filter(None, (value, entry.date, entry.version_label, (entry.origin.commit or "")[:7])))
