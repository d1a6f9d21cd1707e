"""Each metric before and now, over the cases that both runs share."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from ciel_eval.core.answer import Answer
from ciel_eval.core.metrics import percentile
from ciel_eval.core.verdict import MetricChange
from ciel_eval.gate import budget
from ciel_eval.gate.inquiry import Findings
from ciel_eval.gate.pairing import Pair
from ciel_eval.gate.stats import mean_interval, share_interval, sign_flip_test

Status = Literal["same", "better", "worse", "noise", "inconclusive", "unknown"]
Column = tuple[list[float], list[float]]  # before and now, case by case

_LATENCY_LEVEL = 0.01
_LATENCY_FEWEST_CASES = 7  # with fewer, no paired test reaches that level
_LATENCY_JITTER_MS = 10.0
_LATENCY_SWING = 0.1  # a service is that much faster or slower from one hour to the next, in every case at once


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


LATENCIES: dict[str, Callable[[Sequence[float]], float]] = {
    "latency_p50": lambda values: percentile(sorted(values), 0.5),
    "latency_p95": lambda values: percentile(sorted(values), 0.95),
    "latency_mean": _mean,
}


class Deltas:
    def __init__(self, pairs: Sequence[Pair]) -> None:
        self._answers = [(pair.before.answers[0], pair.now.answers[0]) for pair in pairs]
        self._answered = [(old, new) for old, new in self._answers if _arrived(old) and _arrived(new)]
        self.all_reused = bool(pairs) and all(new.reused for _, new in self._answers)
        self._latencies: Column = ([], [])
        for old, new in self._answered:
            if old.reply.latency_ms is not None and new.reply.latency_ms is not None and not new.reused:
                self._latencies[0].append(old.reply.latency_ms)
                self._latencies[1].append(new.reply.latency_ms)

    def changes(self, found: Findings, pass_rate_status: Status, *, exact: bool) -> tuple[MetricChange, ...]:
        """`exact`: the target is deterministic, so no movement of a score is noise."""
        passes: Column = ([old.passed for old, _ in self._answers], [new.passed for _, new in self._answers])
        rate = _share_change("pass_rate", passes, pass_rate_status)
        scores = (
            replace(rate, name=name) if column == passes else _score_change(name, column, found, exact)
            for name, column in self._score_columns().items()
        )
        return (rate, *scores, *self._resource_changes())

    def slower_beyond_noise(self, metric: str, rise: float) -> bool:
        """Whether the answers are slower than the baseline's, plus `rise`, by more than chance explains."""
        return _slower(metric, *self._latencies, rise)

    def _score_columns(self) -> dict[str, Column]:
        columns: defaultdict[str, Column] = defaultdict(lambda: ([], []))
        for old, new in self._answers:
            old_scores = old.grade.scores
            for name, score in new.grade.scores.items():
                before, now = columns[name]
                if score is not None and (old_score := old_scores.get(name)) is not None:
                    before.append(old_score)
                    now.append(score)
        return columns

    def _resource_changes(self) -> list[MetricChange]:
        tokens = self._known(lambda answer: answer.reply.usage.total if answer.reply.usage else None)
        costs = self._known(lambda answer: answer.reply.cost)
        return [
            *map(self._latency_change, LATENCIES),
            _amount_change("tokens", tokens, len(self._answered)),
            _amount_change("cost", costs, len(self._answered)),
            _amount_change("cost_per_request", costs, 1),
        ]

    def _known(self, amount_of: Callable[[Answer], float | None]) -> Column:
        """A side is empty as soon as one of its amounts is unknown."""
        column: Column = ([], [])
        for side, amounts in enumerate(column):
            for answers in self._answered:
                if (amount := amount_of(answers[side])) is None:
                    amounts.clear()
                    break
                amounts.append(amount)
        return column

    def _latency_change(self, name: str) -> MetricChange:
        old, new = self._latencies
        if not old:
            return MetricChange(name, None, None, None, "unknown")
        before, now = LATENCIES[name](old), LATENCIES[name](new)
        status: Status = "same" if now == before else "noise"
        if _slower(name, old, new, _LATENCY_SWING):
            status = "worse"
        elif _slower(name, new, old, _LATENCY_SWING):
            status = "better"
        interval = mean_interval(_differences(self._latencies)) if name == "latency_mean" else None
        return MetricChange(name, before, now, now - before, status, interval)


def _arrived(answer: Answer) -> bool:
    return answer.error is None or answer.error_kind == "check"


def _differences(column: Column) -> list[float]:
    return [now - before for before, now in zip(*column, strict=True)]


def _share_change(name: str, column: Column, status: Status) -> MetricChange:
    before, now = map(_mean, column)
    if (status == "worse" and now >= before) or (status == "better" and now <= before):
        status = "noise"  # flaky cases hid the change in the total, and the status describes the figures beside it
    if status == "noise" and now == before:
        status = "same"
    return MetricChange(name, before, now, now - before, status, share_interval(_differences(column)))


def _score_change(name: str, column: Column, found: Findings, exact: bool) -> MetricChange:
    if not column[0]:
        return MetricChange(name, None, None, None, "unknown")
    shift, delta = found.scores.get(name), _mean(column[1]) - _mean(column[0])
    # A score that moved only in cases whose flips were confirmed has moved for certain.
    confirmed = {flip.pair for flip in found.flips if flip.outcome == "confirmed"}
    certain = exact or (shift is not None and all(pair in confirmed for pair, _ in shift.moves))
    status: Status = "noise"
    if delta < 0 and (certain or name in found.fallen_scores or (shift and shift.p_fall <= budget.PASS_RATE)):
        status = "worse"
    elif delta > 0 and (certain or (shift and shift.p_rise <= budget.PASS_RATE)):
        status = "better"
    return _share_change(name, column, status)


def _amount_change(name: str, column: Column, requests: int) -> MetricChange:
    before, now = (_mean(amounts) * requests if amounts else None for amounts in column)
    if before is None or now is None:
        return MetricChange(name, before, now, None, "unknown")
    each = mean_interval(_differences(column))
    status: Status = "worse" if now > before else "better"
    if now == before:
        status = "same"
    elif each and each[0] <= 0 <= each[1]:
        status = "noise"
    return MetricChange(name, before, now, now - before, status, each and (each[0] * requests, each[1] * requests))


def _slower(metric: str, before: Sequence[float], now: Sequence[float], rise: float) -> bool:
    allowed = [max(latency * (1 + rise), latency + _LATENCY_JITTER_MS) for latency in before]
    if LATENCIES[metric](now) <= LATENCIES[metric](allowed):
        return False
    cases = list(zip(allowed, now, strict=True))
    if len(cases) < _LATENCY_FEWEST_CASES:
        return all(new > 1.5 * limit for limit, new in cases)
    # Either the cases are slower by and large, or more of them are among the slowest.
    slow = percentile(sorted([*allowed, *now]), 0.9)
    overall, tail = (new - limit for limit, new in cases), ((new > slow) - (limit > slow) for limit, new in cases)
    return min(sign_flip_test(overall)[1], sign_flip_test(tail)[1]) <= _LATENCY_LEVEL
