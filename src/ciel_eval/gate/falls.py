"""Decides whether a figure fell: the pass rate of the suite or of a group of cases, or a graded score.

Many small losses break no single case. The first answers only raise a doubt, since a lucky baseline or a spell of bad
answers looks the same. The cases are then all asked again, and those fresh answers alone decide.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

from ciel_eval.core.answer import RECORD_LENGTH, Answer
from ciel_eval.gate.flips import Resending
from ciel_eval.gate.pairing import Pair, is_evidence
from ciel_eval.gate.questions import Rounds, Wanted, again, ask, resent
from ciel_eval.gate.stats import Counts, ExactTest, sign_flip_test, stratified_test, stratified_z

PASS_RATE = "pass_rate"

# First answers raise a doubt when they are this many standard deviations down, or this share of the cases.
_DOUBTFUL_Z = 2.3
_DOUBTFUL_DROP = 0.045
_FEWEST_CASES_LOST = 1.5
_DOUBTFUL_SCORE_Z = 1.7  # three cases that all fell alike reach this
_DOUBTFUL_SHARE = 0.75  # of the least drop that matters
_MOST_ANSWERS = 8

FallStatus = Literal["fell", "inconclusive", "drifted", "noise"]
Sides = tuple[list[float], list[float]]  # one case's values, on the old side and on the new


@dataclass(slots=True, eq=False)
class Fall:
    """A figure that may have fallen, and what was found."""

    metric: str
    pairs: Sequence[Pair]  # the cases that are tested
    level: float  # the largest p-value that proves it
    group: str | None = None
    doubt_level: float = 0.06  # a p-value between `level` and this is inconclusive
    least: float = 0.0  # a smaller drop does not matter
    confirmed_losses: Sequence[float] = ()  # of the figure's other cases, which are known to be broken or fixed
    status: FallStatus = "noise"
    p_value: float = 1.0
    unanswered: bool = False  # it was in doubt, and could not be asked again
    sides: Mapping[Pair, Sides] = field(default_factory=dict)  # the values that decided the status
    again_read: int = 0
    is_class: bool = False  # the group is a classifier's class, and no tag

    @property
    def losses(self) -> dict[Pair, float]:
        return {pair: fmean(old) - fmean(new) for pair, (old, new) in self.sides.items()}

    @property
    def drop(self) -> float:
        return math.fsum(self.losses.values()) / max(1, len(self.pairs))

    @property
    def whole_drop(self) -> float:
        """The drop including the confirmed cases, which are part of the figure although they are not tested again."""
        lost = math.fsum([*self.losses.values(), *self.confirmed_losses])
        return lost / max(1, len(self.pairs) + len(self.confirmed_losses))


def first_answers(metric: str, pairs: Iterable[Pair]) -> dict[Pair, Sides]:
    """The cases in which the baseline's answers and this run's first ones are not all alike."""
    if metric == PASS_RATE:
        return {p: ([*p.record], [*p.fresh]) for p in pairs if p.record and p.fresh and not p.is_steady}
    fresh = {pair: [answer for answer in pair.now.answers if not answer.reused] for pair in pairs}
    return _sides(metric, {pair: (pair.before.record, answers) for pair, answers in fresh.items()})


def is_pass_or_fail(sides: Iterable[Sides]) -> bool:
    """Such a score, as of one check or one field, is tested as a pass rate is."""
    return all({*old, *new} <= {0, 1} for old, new in sides)


def p_of_fall(sides: Collection[Sides]) -> float:
    if is_pass_or_fail(sides):
        return stratified_test(_counts(sides)).p_fall
    return sign_flip_test(_differences(sides))[0]


def first_counts(pairs: Iterable[Pair]) -> Counter[Counts]:
    return Counter(Counts.of(p.record, p.fresh) for p in pairs if p.record and p.fresh and not p.is_steady)


def first_round_test(pairs: Iterable[Pair]) -> ExactTest:
    """The test of the pass rate on the first answers alone."""
    return stratified_test(first_counts(pairs), weighted=True)


def smallest_drop_detected(pairs: Sequence[Pair], level: float) -> float | None:
    """With the first answers alone: the drop so far, and as many more steady cases as would have to fail."""
    seen = first_counts(pairs)
    passing = [pair for pair in pairs if pair.record and pair.fresh and pair.fresh[0] and pair.is_steady]

    def is_detected(more: int) -> bool:
        lost = Counter(Counts.of(pair.record, [False] * len(pair.fresh)) for pair in passing[:more])
        return stratified_test(seen + lost, weighted=True).p_fall <= level

    enough = 1
    while not is_detected(enough):
        if enough >= len(passing):
            return None
        enough *= 2
    so_far = Fall(PASS_RATE, pairs, level, sides=first_answers(PASS_RATE, pairs)).drop
    return max(so_far, 0) + bisect_left(range(enough), True, key=is_detected) / len(pairs)


def confirm_falls(falls: Sequence[Fall], resending: Resending) -> Rounds[None]:
    """Sets the status of each. `sides` holds the first answers when this starts."""
    merged = any(pair.now.rechecked for fall in falls for pair in fall.pairs)
    waiting = dict.fromkeys(filter(_is_in_doubt, falls), 1)
    if merged:
        for fall in waiting:
            _decide_from_shards(fall, resending)
        return
    while waiting:
        yield from ask(_wanted(waiting, resending))
        waiting = {fall: more for fall, answers in waiting.items() if (more := _decide(fall, answers, resending))}


def gather_for_merge(falls: Sequence[Fall], resending: Resending, shards: int) -> Rounds[None]:
    """A shard sees only its part of a fall, so it asks again on less doubt, and records how far it asked."""
    for answers in (1, RECORD_LENGTH, _MOST_ANSWERS):
        if answers < _MOST_ANSWERS:
            falls = [fall for fall in falls if _is_in_doubt(fall, shards)]
        else:  # the dearest round takes more doubt, and is needless where this shard alone proves the fall
            unproven = (fall for fall in falls if p_of_fall(fall.sides.values()) > fall.level)
            falls = [fall for fall in unproven if _is_in_doubt(fall, max(1, shards / 1.5))]
        wanted = _wanted(dict.fromkeys(falls, answers), resending)
        yield from ask(wanted)
        for pair in wanted:
            pair.now.rechecked = answers
        for fall in falls:
            fall.sides = _against_record(fall, dict.fromkeys(fall.pairs, answers), with_first=answers == 1)


def _is_in_doubt(fall: Fall, shards: float = 1) -> bool:
    lost = math.fsum(fall.losses.values())
    if lost <= 0 or lost < _DOUBTFUL_SHARE * fall.least * len(fall.pairs):
        return False
    if not is_pass_or_fail(fall.sides.values()):
        differences = _differences(fall.sides.values())
        return -math.fsum(differences) >= _DOUBTFUL_SCORE_Z / math.sqrt(shards) * math.hypot(*differences)
    if lost < _FEWEST_CASES_LOST / shards:
        return False
    large = fall.group is None and fall.drop >= _DOUBTFUL_DROP
    return large or stratified_z(_counts(fall.sides.values())) >= _DOUBTFUL_Z / math.sqrt(shards)


def _wanted(answers_for: Mapping[Fall, int], resending: Resending) -> dict[Pair, Wanted]:
    wanted: dict[Pair, Wanted] = {}
    for fall, answers in sorted(answers_for.items(), key=lambda item: item[1]):
        # One new answer a case dispels most doubts, so the old requests wait for that.
        old = answers if answers > 1 and _needs_old_requests(fall, resending) else 0
        wanted |= dict.fromkeys(fall.pairs, Wanted(answers, old))
    return wanted


def _needs_old_requests(fall: Fall, resending: Resending) -> bool:
    short = 2 * sum(len(pair.record) < RECORD_LENGTH for pair in fall.pairs) > len(fall.pairs)
    return resending.excuses_drift or (resending.possible and short)


def _decide(fall: Fall, answers: int, resending: Resending) -> int | None:
    """Reads this many fresh answers a case. Returns how many it wants next, if any."""
    if 2 * sum(len(again(pair)) >= answers for pair in fall.pairs) <= len(fall.pairs):
        fall.status, fall.unanswered = "inconclusive", answers == 1
        return None
    counts = dict.fromkeys(fall.pairs, answers)
    fall.again_read = answers
    if answers > 1:
        _test_fresh_answers(fall, counts, resending)
        if fall.status == "fell" or answers == _MOST_ANSWERS:
            return None
        return 2 * answers if fall.status == "inconclusive" or answers < RECORD_LENGTH else None
    fall.sides = _against_record(fall, counts)
    if not _is_in_doubt(fall):
        return None
    # A clearer fall needs fewer answers to settle it.
    return 2 if p_of_fall(fall.sides.values()) <= fall.level else RECORD_LENGTH


def _decide_from_shards(fall: Fall, resending: Resending) -> None:
    """Only some shards asked again. So all the answers together must prove the fall, and the fresh ones too."""
    counts = {pair: pair.now.rechecked for pair in fall.pairs}
    rechecked = {pair: answers for pair, answers in counts.items() if answers}
    if not rechecked:
        fall.status = "inconclusive"
        return
    fresh = replace(fall, pairs=list(rechecked), least=0)
    _test_fresh_answers(fresh, rechecked, resending)
    fall.sides, fall.again_read = _against_record(fall, counts, with_first=True), max(rechecked.values())
    fall.p_value = p_of_fall(fall.sides.values())
    if fresh.status in ("noise", "drifted") or fall.drop <= fall.least or fall.p_value > fall.doubt_level:
        fall.status, fall.p_value = "drifted" if fresh.status == "drifted" else "noise", 1.0
    else:
        fall.status = "fell" if max(fresh.p_value, fall.p_value) <= fall.level else "inconclusive"


def _test_fresh_answers(fall: Fall, counts: Mapping[Pair, int], resending: Resending) -> None:
    fall.sides = _against_record(fall, counts)
    fall.p_value = by_record = p_of_fall(fall.sides.values())
    asked = [pair for pair, answers in counts.items() if answers > 1]
    old = {pair: resent(pair)[: counts[pair]] for pair in asked} if _needs_old_requests(fall, resending) else {}
    drifted = False
    if 2 * sum(map(bool, old.values())) > len(asked):
        sides = _sides(fall.metric, {pair: (old[pair], again(pair)[: counts[pair]]) for pair in asked})
        by_resent = p_of_fall(sides.values())
        fall.p_value = by_resent if resending.excuses_drift else min(1.0, 2 * min(by_record, by_resent))
        if resending.excuses_drift:
            then_and_now = _sides(fall.metric, {pair: (pair.before.record, old[pair]) for pair in asked})
            drifted = max(by_record, p_of_fall(then_and_now.values())) <= fall.doubt_level
        if resending.excuses_drift or by_resent < by_record:
            fall.sides = sides
    if fall.drop > fall.least and fall.p_value <= fall.level:
        fall.status = "fell"
    elif fall.drop > fall.least and fall.p_value <= fall.doubt_level:
        fall.status = "inconclusive"
    else:
        fall.status = "drifted" if drifted else "noise"


def _against_record(fall: Fall, counts: Mapping[Pair, int], *, with_first: bool = False) -> dict[Pair, Sides]:
    new = {pair: (pair.now.answers if with_first else []) + again(pair)[:answers] for pair, answers in counts.items()}
    return _sides(fall.metric, {pair: (pair.before.record, answers) for pair, answers in new.items()})


def _sides(metric: str, answers: Mapping[Pair, tuple[Sequence[Answer], Sequence[Answer]]]) -> dict[Pair, Sides]:
    sides = {pair: (_values(metric, old), _values(metric, new)) for pair, (old, new) in answers.items()}
    return {pair: (old, new) for pair, (old, new) in sides.items() if old and new and len({*old, *new}) > 1}


def _values(metric: str, answers: Iterable[Answer]) -> list[float]:
    if metric == PASS_RATE:
        return [answer.grade.passed for answer in answers if is_evidence(answer)]
    return [score for answer in answers if not answer.error and (score := answer.grade.scores.get(metric)) is not None]


def _counts(sides: Iterable[Sides]) -> Counter[Counts]:
    return Counter(Counts.of(old, new) for old, new in sides)


def _differences(sides: Iterable[Sides]) -> list[float]:
    """Each case's change. Both sides are cut to the same length, so that noise is as likely to go up as down."""
    return [fmean(new[: len(old)]) - fmean(old[: len(new)]) for old, new in sides]
