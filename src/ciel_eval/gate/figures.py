"""Decides whether a figure has changed: the pass rate of the suite, a tag or a class, a score, or the judge's choices.

Many small losses break no single case. The first answers only raise a doubt, since a spell of bad answers looks the
same. All the cases are then asked again, and those fresh answers must prove the change by themselves.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean, variance

from ciel_eval.core.answer import Answer
from ciel_eval.core.run import Run
from ciel_eval.gate.cases import has_unused_old, judged_answers
from ciel_eval.gate.outcomes import pairwise_name, preference_score
from ciel_eval.gate.pairing import Pair
from ciel_eval.gate.questions import (
    Change,
    Wanted,
    first_answers,
    has_short_record,
    passed,
    resending_shows_main,
    resent_answers,
)
from ciel_eval.gate.sequential import DOUBT_LIMIT, Status
from ciel_eval.gate.stats import Counts, best_chance, permutation_test, stratified_test, stratified_z

PASS_RATE = "pass_rate"
LEAST_SCORE_DROP = 0.02  # what a score may lose, unless --max-drop says otherwise

_MOST_ANSWERS = 8
# First answers raise a doubt when they are two standard errors down, or less far but by enough to matter.
_DOUBTFUL_Z, _DOUBTFUL_Z_WHEN_LARGE = 2.0, 1.0
_LARGE_DROP = 0.04
_DOUBTFUL_PREFERENCES = 0.15
_WEIGHTS = 6  # steps in which the size of a case's move counts

Sides = Mapping[Pair, tuple[list[float], list[float]]]  # each case's values on the old side and on the new


class FigureChange(Change):
    """The claim that the mean of a metric over some cases has dropped or, unless `lost`, risen."""

    def __init__(self, head: Run, metric: str, pairs: Sequence[Pair], *, lost: bool = True) -> None:
        self.metric, self.pairs, self.lost = metric, pairs, lost
        self.asked = False  # most of the cases gave a further answer
        self._answered = False
        self._shards = head.shard.count if head.shard else 0
        # In merged shards, only the answers that a shard asked of all its cases alike are a fair sample.
        self._merged = not head.shard and any(pair.now.rechecked for pair in pairs)
        self._trusts_resent = resending_shows_main(head)
        self._short_records = 2 * sum(map(has_short_record, pairs)) > len(pairs)
        self._resends = self._trusts_resent or self._short_records
        self._drifted = False
        self._sides = self._every = self._first = self._against(_record, first_answers)

    @property
    def losses(self) -> dict[Pair, float]:
        """Return by how much each case that moved has dropped, in the answers that decided."""
        sign = 1 if self.lost else -1
        return {pair: sign * (fmean(old) - fmean(new)) for pair, (old, new) in self._sides.items()}

    @property
    def drop(self) -> float:
        return math.fsum(self.losses.values()) / max(1, len(self.pairs))

    @property
    def noise(self) -> float:
        """Return how far another run's `drop` may differ by chance: three standard errors of the difference."""
        spread = math.fsum(variance(new) / len(new) for _, new in self._sides.values() if len(new) > 1)
        return 3 * math.sqrt(2 * spread) / max(1, len(self.pairs))

    def is_in_doubt(self, *, whole_suite: bool) -> bool:
        """Say whether the first answers are worth the price of asking again. A shard sees only its part of a drop."""
        parts = max(1, self._shards)
        lost, z = abs(self.drop) * len(self.pairs), stratified_z(_counts(self._first)) * math.sqrt(parts)
        if (self.drop > 0) != self.lost or (self.metric == PASS_RATE and lost * parts <= 1):
            return False  # a single case has a test of its own
        if self.metric != PASS_RATE and len(self._first) > 1 and _are_apart(self._first):
            return True
        large = abs(self.drop) >= (_LARGE_DROP if self.metric == PASS_RATE else LEAST_SCORE_DROP)
        return z >= (_DOUBTFUL_Z_WHEN_LARGE if large and whole_suite else _DOUBTFUL_Z)

    def wanted(self) -> Iterator[Wanted]:
        for pair in self.pairs:
            yield Wanted(pair, "new", self.size)
            # One new answer a case dispels most doubts, so the old side waits for that.
            yield Wanted(pair, "old", self.size * (self._resends and self.size > 1))

    def look(self) -> None:
        self._note_answers()
        if not self.asked:
            self.p_value = _p_value(self._first)
            return
        self._sides = self._against(_record, self._again)
        self._every = self._against(_record, self._all_new)
        self.p_value = by_record = max(_p_value(self._sides), _p_value(self._every))
        if self.size > 1 and self._has_resent:
            resent = self._against(self._resent, self._again)
            # Where the old side may have changed too, it can add to the proof and never take from it.
            if self._trusts_resent or 2 * _p_value(resent) < by_record:
                self._sides = resent
                self._every = self._against(lambda pair: _record(pair) + self._resent(pair), self._all_new)
                self.p_value = _p_value(resent) * (1 if self._trusts_resent else 2)
                self._drifted = max(by_record, _p_value(self._against(_record, self._resent))) <= DOUBT_LIMIT

    def is_proven(self, level: float) -> bool:
        """Apply the level. Each look is one more chance of a false positive, so the early ones need far more proof."""
        if self._answered and self.size < _MOST_ANSWERS:
            return self.size > 1 and self.p_value <= level * (self.size / _MOST_ANSWERS) ** 2
        return self.p_value <= level

    def can_reach(self, level: float) -> bool:
        if not self._answered or self.size >= _MOST_ANSWERS:
            return False
        old_grows = self._short_records if self.size == 1 else self._has_resent
        # The fresh answers are few, so they end the asking only if they show no drop at all.
        best = best_chance(_counts(self._every), _MOST_ANSWERS, max(1, self._shards), old_grows)
        return min(best, self.p_value) <= level and (self.drop > 0) == self.lost

    def explanation(self, level: float) -> Status:
        apart = _are_apart(self._sides)
        if super().explanation(level) == "unconfirmed" or (self.asked and apart and self.drop > LEAST_SCORE_DROP):
            return "unconfirmed"
        return "drifted" if self._drifted else "noise"

    @property
    def _has_resent(self) -> bool:
        return self._resends and any(map(self._resent, self.pairs))

    def _note_answers(self) -> None:
        if self._shards:
            for pair in self.pairs:
                pair.now.rechecked = max(pair.now.rechecked, self.size)
        held = [len(self._again(pair)) for pair in self.pairs]
        enough = 0 if self._merged else len(held) / 2
        self.asked = sum(answers > 0 for answers in held) > enough
        self._answered = sum(answers == self.size for answers in held) > enough

    def _again(self, pair: Pair) -> list[Answer]:
        return pair.now.again[: min(self.size, pair.now.rechecked) if self._merged else self.size]

    def _all_new(self, pair: Pair) -> list[Answer]:
        return first_answers(pair) + self._again(pair)

    def _resent(self, pair: Pair) -> list[Answer]:
        return resent_answers(pair, len(self._again(pair)))

    def _against(self, old: Callable[[Pair], Sequence[Answer]], new: Callable[[Pair], Sequence[Answer]]) -> Sides:
        """Return the cases whose values are not all alike. For a rise the sides are swapped, which makes it a drop."""
        sides = {}
        for pair in self.pairs:
            before, now = values_of(self.metric, old(pair)), values_of(self.metric, new(pair))
            if before and now and len({*before, *now}) > 1:
                sides[pair] = (before, now) if self.lost else (now, before)
        return sides


class PreferenceDrop(FigureChange):
    """The claim that, by one pairwise check, the judge prefers the baseline's answers across the suite.

    Two samples of one prompt are as likely to win as to lose. A lucky old answer beats every new one, though, so each
    old answer counts once.
    """

    def __init__(self, head: Run, place: int, pairs: Sequence[Pair]) -> None:
        judged = [pair for pair in pairs if place < len(pair.now.answer.preferences)]
        self.place, self._compared = place, len(judged)
        changed = [pair for pair in judged if not pair.now.answer.preferences[place].identical]
        super().__init__(head, pairwise_name(place), changed)
        self.first = self._scores(lambda pair: [pair.now.answer])
        self._read = self.first

    @property
    def losses(self) -> dict[Pair, float]:
        return {pair: -fmean(scores) for pair, scores in self._read.items()}

    @property
    def drop(self) -> float:
        return math.fsum(self.losses.values()) / self._compared

    @property
    def noise(self) -> float:
        varying = sum(len({*scores, *self.first.get(pair, ())}) > 1 for pair, scores in self._read.items())
        return 3 * math.sqrt(varying) / self._compared

    def is_in_doubt(self, *, whole_suite: bool) -> bool:
        return _p_of_losses(self.first) <= _DOUBTFUL_PREFERENCES * (2 if self._shards else 1)

    def wanted(self) -> Iterator[Wanted]:
        for pair in self.pairs:
            yield Wanted(pair, "new", self.size)
            yield Wanted(pair, "old", self.size * self._trusts_resent)

    def look(self) -> None:
        self._note_answers()
        self._read = self._scores(self._again) if self.asked else self.first
        every = self._scores(lambda pair: [pair.now.answer, *self._again(pair)])
        self.p_value = max(_p_of_losses(self._read), _p_of_losses(every))

    def is_proven(self, level: float) -> bool:
        return self.p_value <= level

    def can_reach(self, level: float) -> bool:
        has_more_old = any(has_unused_old(pair, self.size, trusted=self._trusts_resent) for pair in self.pairs)
        promising = self.p_value <= 2 * _DOUBTFUL_PREFERENCES / self.size or (self._shards and self.drop > 0)
        return bool(self._answered and self.size < _MOST_ANSWERS / 2 and has_more_old and promising)

    def _scores(self, answers_of: Callable[[Pair], Sequence[Answer]]) -> dict[Pair, list[int]]:
        scores = {}
        for pair in self.pairs:
            judged = judged_answers(pair, answers_of(pair), self.place, trusted=self._trusts_resent)
            by_old_answer = {answer.preferences[self.place].baseline_index: answer for answer in reversed(judged)}
            if by_old_answer:
                scores[pair] = [preference_score(answer, self.place) or 0 for answer in by_old_answer.values()]
        return scores


def values_of(metric: str, answers: Iterable[Answer]) -> list[float]:
    """List what each answer adds to the pass rate or to a score, less the answers that say nothing."""
    if metric == PASS_RATE:
        return [outcome for outcome in map(passed, answers) if outcome is not None]
    return [score for answer in answers if not answer.error and (score := answer.grade.scores.get(metric)) is not None]


def _are_apart(sides: Sides) -> bool:
    """Say whether no new answer is as good as an old one. That is a sign where the cases are too few for any test."""
    return bool(sides) and all(min(old) > max(new) for old, new in sides.values())


def _record(pair: Pair) -> list[Answer]:
    return pair.before.record


def _counts(sides: Sides) -> Counter[Counts]:
    """Count each case's values above their mean, weighted by their range. For 0 and 1, that counts the passes."""
    ranges = {pair: max(*old, *new) - min(*old, *new) for pair, (old, new) in sides.items()}
    widest, counts = max(ranges.values(), default=1), Counter[Counts]()
    steps = 1 if widest == min(ranges.values(), default=1) else _WEIGHTS
    for pair, (old, new) in sides.items():
        mean, weight = (sum(old) + sum(new)) / (len(old) + len(new)), math.ceil(ranges[pair] / widest * steps)
        counts[Counts(sum(v > mean for v in old), len(old), sum(v > mean for v in new), len(new), weight)] += 1
    return counts


def _p_value(sides: Sides) -> float:
    return stratified_test(_counts(sides))


def _p_of_losses(scores: Mapping[Pair, Sequence[int]]) -> float:
    """Return the p-value of the losses. Each case counts once, so that an equal rewrite's wins and losses cancel."""
    return permutation_test(map(sum, scores.values()))[0]
