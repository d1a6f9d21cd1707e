"""Each metric before and now, over the cases that both runs share, and whether its move is more than noise."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from heapq import nlargest
from statistics import fmean

from ciel_eval.core.answer import Answer
from ciel_eval.core.metrics import FIRST_TOKEN, RESOURCE_UNITS, class_metrics, pass_k, percentile, scores_in_use
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import MetricChange, MetricStatus
from ciel_eval.gate.evidence import Evidence
from ciel_eval.gate.pairing import Pair
from ciel_eval.gate.policy import allowed_drop
from ciel_eval.gate.review import MOST_NAMED
from ciel_eval.gate.stats import mean_interval, permutation_test, share_interval, signed_ranks

Column = tuple[list[float], list[float]]  # before and now, case by case

_LEVEL = 0.01
_FEWEST_CASES = 7  # with fewer, no paired test reaches that level
_FAR_OUT = 5  # standard deviations
_LATENCY_JITTER_MS = 10.0
_LATENCY_SWING = 0.1  # a service is that much faster or slower from one hour to the next, in every case at once

_LATENCIES: dict[str, Callable[[Sequence[float]], float]] = {
    "latency_p50": lambda values: percentile(sorted(values), 0.5),
    "latency_p95": lambda values: percentile(sorted(values), 0.95),
    "latency_mean": fmean,
    "first_token_p50": lambda values: percentile(sorted(values), 0.5),
    "first_token_p95": lambda values: percentile(sorted(values), 0.95),
}


def value_of(metric: str, answer: Answer) -> float | None:
    """Return what one answer adds to a score, or to latency, tokens or cost."""
    match RESOURCE_UNITS.get(metric):
        case "ms":
            return answer.reply.first_token_ms if metric in FIRST_TOKEN else answer.reply.latency_ms
        case "tokens":
            return answer.reply.usage.total if answer.reply.usage else None
        case "usd":
            return answer.reply.cost
    return answer.grade.scores.get(metric)


class Measurements:
    """The first answers of each case, on both sides."""

    def __init__(self, head: Run, pairs: Sequence[Pair]) -> None:
        self._head, self.pairs = head, pairs
        self._exact = head.policy.deterministic or not head.setup.can.vary
        self._answers = [(pair.before.answers[0], pair.now.answers[0]) for pair in pairs]
        self._answered = [(old, new) for old, new in self._answers if old.has_reply and new.has_reply]
        self.all_reused = bool(pairs) and all(new.reused for _, new in self._answers)
        replies = [(old.reply, new.reply) for old, new in self._answered if not new.reused]
        self._latencies = _known((old.latency_ms, new.latency_ms) for old, new in replies)
        self._first_tokens = _known((old.first_token_ms, new.first_token_ms) for old, new in replies)

    def changes(self, found: Evidence, pass_rate_status: MetricStatus) -> tuple[MetricChange, ...]:
        passes: Column = ([old.passed for old, _ in self._answers], [new.passed for _, new in self._answers])
        rate = self._share_change("pass_rate", passes, pass_rate_status)
        columns, policy = self._score_columns(), self._head.policy
        used = {*scores_in_use(self._head, columns), *policy.minimums, *policy.maximums}
        scores = []
        for name, column in columns.items():
            if not column[0]:
                scores.append(MetricChange(name, None, None, None, "unknown"))
            elif name in used and column == passes:
                scores.append(replace(rate, name=name))
            elif name in used:
                # Of two scores that are always equal only one was tested, and it speaks for both.
                twins = (figure.metric for figure in found.figures if columns.get(figure.metric) == column)
                tested = name if found.figure(name) else next(twins, name)
                scores.append(self._share_change(name, column, self._score_status(tested, column, found)))
            else:
                scores.append(self._share_change(name, column, "moved"))
        amounts = map(self._amount_change, ("tokens", "cost", "cost_per_request"))
        timed = [name for name in _LATENCIES if self._first_tokens[0] or name not in FIRST_TOKEN]
        resources = (*map(self._latency_change, timed), *amounts)
        return (rate, *self._pass_k_changes(), *scores, *resources, *self._classes(found))

    def rose_beyond_noise(self, metric: str, allowed: float) -> bool:
        """Say whether a rise of more than the `allowed` share is more than noise."""
        if metric in _LATENCIES:
            return _slower(metric, *self._times(metric), allowed)
        return metric not in RESOURCE_UNITS or self._grew(metric, *self._amounts(metric))

    def largest_rises(self, metric: str) -> tuple[str, ...]:
        values = ((value_of(metric, p.before.answer), value_of(metric, p.now.answer), p.id) for p in self.pairs)
        rises = {case_id: new - old for old, new, case_id in values if old is not None and new and new > old}
        return tuple(nlargest(MOST_NAMED, rises, key=rises.__getitem__))

    def _pass_k_changes(self) -> Iterator[MetricChange]:
        """Yield the moves of pass@k and pass^k. They decide nothing: the pass rate's test has used the same answers."""
        now = pass_k([pair.now.answers for pair in self.pairs])
        before = pass_k([pair.before.record for pair in self.pairs]) if now else {}
        for name, value in now.items():
            if name in before:
                yield _change(name, before[name], value, "moved", None)
            else:
                yield MetricChange(name, None, value, None, "unknown")

    def _classes(self, found: Evidence) -> Iterator[MetricChange]:
        """Yield a classifier's figures. One is better or worse when the cases known to have changed move it."""
        dropped = (group for group in found.groups.values() if group.status == "confirmed")
        changed = {*found.broken, *found.fixed, *(pair for group in dropped for pair in group.losses)}
        labelled = [pair for pair in self.pairs if pair.now.answer.grade.label]
        both = [pair for pair in labelled if pair.before.answer.grade.label]
        before = class_metrics(pair.before.answer for pair in both)
        known = class_metrics((pair.now if pair in changed else pair.before).answer for pair in both)
        for name, now in class_metrics(pair.now.answer for pair in both or labelled).items():
            if name not in before:
                yield MetricChange(name, None, now, None, "unknown")
                continue
            delta, certain = now - before[name], known.get(name, now) - before[name]
            status: MetricStatus = "noise" if delta else "same"
            if certain * delta > 0:
                status = _direction(delta) if abs(certain) > allowed_drop(self._head, name) else "moved"
            yield MetricChange(name, before[name], now, delta, status)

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

    def _score_status(self, name: str, column: Column, found: Evidence) -> MetricStatus:
        tested, delta = found.figure(name), fmean(column[1]) - fmean(column[0])
        if tested and tested.status == "unconfirmed":
            return "inconclusive"
        if tested and tested.status == "confirmed" and tested.drop > 0:
            return "worse" if tested.drop > allowed_drop(self._head, name) else "moved"
        confirmed = found.broken.keys() | found.fixed.keys()
        moved = (p for p in self.pairs if value_of(name, p.before.answer) != value_of(name, p.now.answer))
        if all(pair in confirmed for pair in moved):
            return _direction(delta)
        if tested and tested.asked and delta < 0:
            return "noise"
        if not self._exact and min(permutation_test(_differences(column))) > _LEVEL / 2:
            return "noise"
        return _direction(delta) if abs(delta) > allowed_drop(self._head, name) else "moved"

    def _share_change(self, name: str, column: Column, status: MetricStatus) -> MetricChange:
        before, now = map(fmean, column)
        if (status in ("worse", "inconclusive") and now >= before) or (status == "better" and now <= before):
            status = "noise"  # flaky cases hid the change in the total, and the status describes the figures beside it
        if self._exact or status == "moved":
            return _change(name, before, now, status, None)
        differences = _differences(column)
        graded = any(difference % 1 for difference in differences)
        return _change(name, before, now, status, (mean_interval if graded else share_interval)(differences))

    def _amounts(self, metric: str) -> Column:
        """List each side's tokens or costs. A side is empty as soon as one of its amounts is unknown."""
        sides = ([value_of(metric, answers[side]) for answers in self._answered] for side in (0, 1))
        old, new = ([] if None in amounts else [amount or 0 for amount in amounts] for amounts in sides)
        return old, new

    def _amount_change(self, name: str) -> MetricChange:
        old, new = column = self._amounts(name)
        requests = 1 if name == "cost_per_request" else len(self._answered)
        before, now = (fmean(amounts) * requests if amounts else None for amounts in column)
        if before is None or now is None:
            return MetricChange(name, before, now, None, "unknown")
        is_real = self._grew(name, old, new) if now > before else now < before and self._grew(name, new, old)
        status = _direction(before - now) if is_real else "noise"
        each = None if self._exact else mean_interval(_differences(column))
        return _change(name, before, now, status, each and (each[0] * requests, each[1] * requests))

    def _grew(self, metric: str, before: list[float], now: list[float]) -> bool:
        """Say whether the cases use more by and large, or a few of them use far more than noise could explain."""
        rises = _differences((before, now))
        if self._exact or permutation_test(signed_ranks(rises))[1] <= _LEVEL / 2:
            return True
        # Noise goes both ways, so the cases that used less are a measure of it. So are the baseline's own answers.
        most_noise = (math.fsum(rises) / _FAR_OUT) ** 2  # the largest variance from which this rise stands out
        if math.fsum(rises) <= 0 or most_noise <= 2 * math.fsum(rise**2 for rise in rises if rise < 0):
            return False
        records = ([v for a in p.before.record if (v := value_of(metric, a)) is not None] for p in self.pairs)
        return most_noise > math.fsum((record[0] - record[1]) ** 2 for record in records if len(record) > 1)

    def _times(self, metric: str) -> Column:
        return self._first_tokens if metric in FIRST_TOKEN else self._latencies

    def _latency_change(self, name: str) -> MetricChange:
        old, new = self._times(name)
        if not old:
            return MetricChange(name, None, None, None, "unknown")
        status: MetricStatus = "noise"
        if _slower(name, old, new, _LATENCY_SWING):
            status = "worse"
        elif _slower(name, new, old, _LATENCY_SWING):
            status = "better"
        interval = mean_interval(_differences(self._latencies)) if name == "latency_mean" else None
        return _change(name, _LATENCIES[name](old), _LATENCIES[name](new), status, interval)


def _change(
    name: str, before: float, now: float, status: MetricStatus, interval: tuple[float, float] | None
) -> MetricChange:
    """Describe a metric's move. Its interval, which is of first answers alone, goes if it contradicts the status."""
    if now == before:
        status = "same"
    if interval and (interval[0] <= 0 <= interval[1]) == (status in ("better", "worse")):
        interval = None
    return MetricChange(name, before, now, now - before, status, interval)


def _direction(gain: float) -> MetricStatus:
    return "worse" if gain < 0 else "better"


def _known(values: Iterable[tuple[float | None, float | None]]) -> Column:
    both = [(old, new) for old, new in values if old is not None and new is not None]
    return [old for old, _ in both], [new for _, new in both]


def _differences(column: Column) -> list[float]:
    return [now - before for before, now in zip(*column, strict=True)]


def _slower(metric: str, before: Sequence[float], now: Sequence[float], rise: float) -> bool:
    allowed = [max(latency * (1 + rise), latency + _LATENCY_JITTER_MS) for latency in before]
    if _LATENCIES[metric](now) <= _LATENCIES[metric](allowed):
        return False
    cases = list(zip(allowed, now, strict=True))
    if len(cases) < _FEWEST_CASES:
        return all(new > 1.5 * limit for limit, new in cases)
    # Either the cases are slower by and large, or more of them are among the slowest.
    slow = percentile(sorted([*allowed, *now]), 0.9)
    overall, tail = (new - limit for limit, new in cases), ((new > slow) - (limit > slow) for limit, new in cases)
    return min(permutation_test(overall)[1], permutation_test(tail)[1]) <= _LEVEL
