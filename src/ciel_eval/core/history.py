"""A suite's past runs, which way its metrics are going, and the user's rules for alerts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from ciel_eval.core.run import Mode, Origin
from ciel_eval.core.verdict import Limit, Status

MAX_IDS = 50  # of each kind in an entry, which keeps a history small whatever the suite's size

Direction = Literal["improving", "stable", "worsening", "too little data"]
NoiseRule = Literal["each-run", "mean-of-3", "three-falls"]


@dataclass(frozen=True, slots=True)
class Entry:
    """One run, as a line of the history holds it. Its text comes from a file, so whoever shows it escapes it."""

    run_id: str
    suite: str
    time: float  # Unix time of the run's start
    metrics: Mapping[str, float]  # only those that are known
    mode: Mode = "eval"
    verdict: Status | None = None  # None in a line of an eval_history.jsonl, which has none
    version_label: str | None = None
    origin: Origin = field(default_factory=Origin)
    model: str | None = None  # such as "openai/gpt-5.4-mini", or "mock"
    cases: int | None = None
    duration_s: float | None = None
    limits: tuple[Limit, ...] = ()  # the gate's, then the alerts' own
    # Case ids, at most MAX_IDS of each.
    flaky: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    failing: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()  # the scores among `metrics` that no check or limit uses
    problems: tuple[str, ...] = ()  # keys (see notify.problems) of what was wrong once this run had ended
    # By channel: the problems it has been told of, and has not yet been told are over.
    alerted: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)  # fields that this version does not know

    @property
    def series(self) -> str:
        """Name the runs that can be compared with each other."""
        return series_name(self.suite, self.mode)

    @property
    def measured(self) -> bool:
        """Tell whether the run evaluated. One that did not is recorded, but is in no chart or trend."""
        return self.verdict != "error"

    @property
    def date(self) -> str:
        """Write the start as `2026-03-01 02:00`, in UTC."""
        return f"{datetime.fromtimestamp(self.time, UTC):%Y-%m-%d %H:%M}"


@dataclass(frozen=True, slots=True)
class StepChange:
    """A metric's move from one level to another."""

    before: float
    after: float
    # The last run at the old level, then each run up to the first at the new one. A sudden step has two.
    runs: tuple[Entry, ...]
    age: int  # runs since the old level, the latest included
    p_value: float
    alarming: bool = False  # for the worse, on evidence strong enough for an alert


@dataclass(frozen=True, slots=True)
class Trend:
    metric: str
    direction: Direction  # by the metric's own sense: rising latency is worsening
    runs: tuple[Entry, ...]  # those the line was fitted to, oldest first; never empty
    slope: float | None = None  # per run, in the metric's unit
    p_value: float | None = None  # of the slope, two-sided
    slope_alarming: bool = False  # worsening, on evidence strong enough for an alert
    step: StepChange | None = None  # set when a step, and not the slope, gives the direction
    # When it is improving or worsening: the last run before that began, and those in which it moved.
    moved: tuple[Entry, ...] = ()
    erratic: bool = False  # it has no direction, but swings widely

    @property
    def values(self) -> list[float]:
        return [entry.metrics[self.metric] for entry in self.runs]

    @property
    def alarming(self) -> bool:
        return self.slope_alarming or (self.step is not None and self.step.alarming)

    @property
    def began(self) -> Entry | None:
        """Return the first run of the step or of the slope."""
        return self.moved[1] if self.moved else None


@dataclass(frozen=True, slots=True)
class Series:
    """One suite's evaluations, or its red-team runs."""

    name: str
    entries: tuple[Entry, ...]  # oldest first, errored runs included; never empty
    trends: Mapping[str, Trend]  # by metric: pass_rate, the scores, then the resources
    decline: StepChange | None = None  # of the pass rate from its best level, however long ago, until it recovers

    @property
    def shown(self) -> dict[str, Trend]:
        """Return the trends, less those of a classifier's labels that neither moved nor have a limit."""
        limited = {limit.metric for limit in self.entries[-1].limits}
        return {
            name: trend
            for name, trend in self.trends.items()
            if trend.moved or name in limited or not is_of_one_label(name)
        }

    def points(self, metric: str) -> list[Entry]:
        return points(self.entries, metric)


@dataclass(frozen=True, slots=True)
class AlertRules:
    """Limits here raise an alert and leave the verdict alone."""

    preset: Literal["course"] | None = None
    minimums: Mapping[str, float] = field(default_factory=dict)
    maximums: Mapping[str, float] = field(default_factory=dict)
    rule: NoiseRule = "each-run"
    pull_requests: bool = False


def is_of_one_label(metric: str) -> bool:
    return metric.startswith(("recall.", "precision."))


def series_name(suite: str, mode: Mode) -> str:
    return suite if mode == "eval" else f"{suite} (red team)"


def points(entries: Iterable[Entry], metric: str) -> list[Entry]:
    """Return the runs that measured the metric."""
    return [entry for entry in entries if entry.measured and metric in entry.metrics]
