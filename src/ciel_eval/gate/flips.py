"""Decides, case by case, whether a flip is a real change or noise.

A flip is a new answer that contradicts the case's record, which is the answers that the baseline holds for it. The case
is asked again in doubling batches. Answers that go the old way are "strays": too many show noise and end the asking,
and few enough show that the case changed. How few depends on how many noisy cases the suite has, since each of them is
another chance of a fluke.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from typing import Literal

from ciel_eval.core.answer import RECORD_LENGTH
from ciel_eval.core.digest import position
from ciel_eval.gate.pairing import Pair
from ciel_eval.gate.questions import Rounds, Wanted, again, ask, passes, resent
from ciel_eval.gate.stats import Counts, chance_if_noisy, stratified_test

# The chance that noise alone confirms a flip anywhere in the suite: against the records, and against resent requests.
_RECORD_LEVEL = 0.002
_RESENT_LEVEL = 0.005
_DOUBT_LEVEL = 0.03  # a flip that is less likely than this, and yet not confirmed, is not called noise

_BATCH_ENDS = (2, 4, 8, 16, 32, 64, 180)  # in answers to the new request, the first included
_FEWEST_ANSWERS = 8
_MOST_ANSWERS = 64  # only a critical case, or one with a short record, goes further
_ANSWERS_BEFORE_GIVING_UP = 32
_UNSEEN_NOISY_CASES = 5  # assumed even where the records show none
_NOISY_PER_SIGN = 5  # each case seen to be noisy implies at most this many noisy cases

_MASS_FLIPS = 100
_MASS_SAMPLE = 20

FlipStatus = Literal["confirmed", "flaky", "drifted", "unconfirmed"]


@dataclass(slots=True, eq=False)
class Flip:
    pair: Pair
    lost: bool  # False: it failed on the baseline, and passes now
    status: FlipStatus = "unconfirmed"
    again_read: int = 0  # how many of the further answers decided the status
    resent_read: int = 0
    unanswered: bool = False  # more answers were wanted, and none came
    old_unanswered: bool = False

    @property
    def critical(self) -> bool:
        return self.lost and self.pair.now.case.critical

    @property
    def dissent(self) -> int:
        """The answers in the record that already went the new way."""
        return self.pair.record.count(not self.lost)

    @property
    def answers(self) -> list[bool]:
        return self.pair.fresh + passes(again(self.pair)[: self.again_read])

    @property
    def old_answers(self) -> list[bool]:
        return passes(resent(self.pair)[: self.resent_read])

    @property
    def strays(self) -> int:
        return self.answers.count(self.lost)

    @property
    def went_new_way(self) -> bool:
        """False only for a critical case that was asked twice as a precaution."""
        return self.strays < len(self.answers)


@dataclass(frozen=True, slots=True)
class Resending:
    """What the baseline's own requests can be used for."""

    possible: bool = False
    # Only at a vendor. Any other server may be the code under review, and then old requests fail because of the change.
    excuses_drift: bool = False

    def excuses(self, pair: Pair) -> bool:
        """Whether the change is cleared if the old request fails too. An edit may simply have made a case harder."""
        return self.excuses_drift or (self.possible and pair.edit is not None)


def find_flips(pairs: Iterable[Pair], *, deterministic: bool) -> list[Flip]:
    """The cases that contradict their record, and each critical case whose one passing answer may have been luck."""
    flips = []
    for pair in pairs:
        record, fresh = (pair.record[:1], pair.fresh[:1]) if deterministic else (pair.record, pair.fresh)
        if not (record and fresh):
            continue
        lead = 2 * sum(record) - len(record)
        if lead >= 0 and pair.now.case.critical and not deterministic:
            if len(fresh) == 1 or False in fresh:
                flips.append(Flip(pair, lost=True))
        elif lead > 0 and False in fresh:
            flips.append(Flip(pair, lost=True))
        elif lead < 0 and True in fresh and not (pair.edit or pair.before.answer.error):
            flips.append(Flip(pair, lost=False))
    return flips


def confirm_all(flips: Sequence[Flip], resending: Resending) -> Rounds[None]:
    """Where answers never vary, every flip is real. Only edited inputs leave a question: did the edit do it?"""
    edited = [flip for flip in flips if resending.possible and flip.pair.edit == "inputs"]
    yield from ask({flip.pair: Wanted(0, 1) for flip in edited})
    for flip in edited:
        flip.resent_read = 1
    for flip in flips:
        flip.status = "drifted" if flip.old_answers == [False] else "confirmed"


def confirm_mass_flip(flips: Sequence[Flip], allowed: float, resending: Resending) -> Rounds[bool | None]:
    """Where a hundred cases flip one way, a sample stands for them all. Returns whether they were lost, or None."""
    losses, gains = ([f for f in flips if f.lost is lost and f.pair.fresh[0] is not lost] for lost in (True, False))
    many, few = (losses, gains) if len(losses) > len(gains) else (gains, losses)
    # Cases that were already noisy flip in their hundreds in a large suite, but they flip both ways.
    if len(many) < max(_MASS_FLIPS, 4 * len(few), len(few) + 2 * allowed):
        return None
    lost = many[0].lost
    # Chosen by id alone, so that the shards' samples together hold the whole suite's.
    sample = [flip.pair for flip in nsmallest(_MASS_SAMPLE, many, key=lambda flip: position(f"sample {flip.pair.id}"))]
    yield from ask({pair: Wanted(2, int(resending.excuses(pair))) for pair in sample})
    new = [passed for pair in sample for passed in passes(again(pair)[:2])]
    old = [passed for pair in filter(resending.excuses, sample) for passed in passes(resent(pair)[:1])]
    if not new or new.count(lost) > len(new) / 4 or old.count(not lost) > len(old) / 4:
        return None
    for flip in many:
        flip.status = "confirmed"
        if flip.pair in sample:
            flip.again_read = min(2, len(again(flip.pair)))
    return lost


def confirm_flips(
    flips: Sequence[Flip], pairs: Sequence[Pair], resending: Resending, suite_size: int | None = None
) -> Rounds[None]:
    """Sets each flip's status. A shard gives `suite_size`, and asks enough for whatever the other shards hold."""
    standing = [flip for flip in flips if not _is_dismissed(flip, resending)]
    while standing:
        test = _FlukeTest(flips, standing, pairs, resending, suite_size)
        in_doubt = [flip for flip in standing if not test.is_proof(flip)]
        if not in_doubt:
            break
        wanted = {flip: _next_batch(flip, resending) for flip in in_doubt if test.worth_asking(flip)}
        yield from ask({flip.pair: batch for flip, batch in wanted.items()})
        settled = set()
        for flip in in_doubt:
            if flip not in wanted:
                flip.status = "unconfirmed" if test.leaves_doubt(flip) else "flaky"
                settled.add(flip)
            else:
                _read(flip, wanted[flip])
                if _is_dismissed(flip, resending):
                    settled.add(flip)
        standing = [flip for flip in standing if flip not in settled]
    for flip in standing:
        flip.status = "confirmed"


def _next_batch(flip: Flip, resending: Resending) -> Wanted:
    held = len(flip.answers)
    if _is_solid(flip) and not flip.critical:
        held = max(held, 2)  # one stray would not dismiss it, so a batch of one would only add a round
    end = next(end for end in _BATCH_ENDS if end > held)
    further = end - len(flip.pair.fresh)
    # Most flips are noise, which the new request alone shows. So the old one is resent only for a flip that has held,
    # and only where the record cannot stand in for it.
    promising = held >= _FEWEST_ANSWERS or (held >= _FEWEST_ANSWERS / 2 and not (flip.strays or flip.dissent))
    useful = _needs_old_request(flip, resending) or (resending.possible and len(flip.pair.record) < RECORD_LENGTH)
    old = min(further, max(_FEWEST_ANSWERS - 1, 2 * flip.resent_read))
    return Wanted(further, old if promising and useful else 0)


def _read(flip: Flip, wanted: Wanted) -> None:
    flip.again_read = min(wanted.new, len(again(flip.pair)))
    flip.unanswered = flip.again_read < wanted.new
    if wanted.old:
        flip.resent_read = min(wanted.old, len(resent(flip.pair)))
        flip.old_unanswered = flip.resent_read < wanted.old


def _is_solid(flip: Flip) -> bool:
    """Whether the record is full, and nearly all of it went the old way."""
    return len(flip.pair.record) >= RECORD_LENGTH and flip.dissent <= len(flip.pair.record) // 8


def _strays_allowed(flip: Flip, answers: int) -> float:
    """How many answers may go the old way before the case counts as flaky.

    More are allowed after a solid record, where the flip can still be proven, and for a critical case, where a miss
    costs most.
    """
    if flip.critical:
        return min(answers / 2, 2 + 0.35 * answers)
    return max(1, 0.3 * answers) if _is_solid(flip) else answers / 8


def _needs_old_request(flip: Flip, resending: Resending) -> bool:
    """Whether the flip counts only if the old request still goes the old way."""
    now, before = flip.pair.now, flip.pair.before
    # A server's prompt cache can make a borderline answer come out the same way for a whole run.
    stuck = resending.possible and flip.dissent > 0 and bool(now.request) and now.request == before.request
    return not flip.old_unanswered and (stuck or resending.excuses(flip.pair))


def _is_dismissed(flip: Flip, resending: Resending) -> bool:
    """Sets the status of a flip that the answers so far explain."""
    answers, old = len(flip.answers), flip.old_answers
    if answers > 1 and flip.strays > _strays_allowed(flip, answers):
        flip.status = "flaky"
    elif _needs_old_request(flip, resending) and old and old.count(flip.lost) <= len(old) / 4:
        # After a short record, a flaky case that mostly goes the other way looks much like drift.
        clear = _is_solid(flip) or not (flip.strays or flip.lost in old)
        flip.status = "drifted" if clear and not flip.dissent else "flaky"
    else:
        return False
    return True


class _FlukeTest:
    """How likely noise alone is to produce a flip like this one, somewhere in the suite."""

    def __init__(
        self,
        flips: Sequence[Flip],
        standing: Sequence[Flip],
        pairs: Sequence[Pair],
        resending: Resending,
        suite_size: int | None,
    ) -> None:
        self._flips, self._pairs, self._resending, self._suite_size = flips, pairs, resending, suite_size
        # The more flips hold in one direction, the less proof each needs (Benjamini and Hochberg's procedure).
        self._alike = Counter(flip.lost for flip in standing)
        self._noisy: dict[tuple[bool, bool], float] = {}

    def is_proof(self, flip: Flip) -> bool:
        if len(flip.answers) < (RECORD_LENGTH if flip.unanswered else _FEWEST_ANSWERS):
            return False
        return self._by_record(flip, len(flip.answers)) <= _RECORD_LEVEL or self._by_resent(flip) <= _RESENT_LEVEL

    def worth_asking(self, flip: Flip) -> bool:
        held = len(flip.answers)
        most = _BATCH_ENDS[-1] if flip.critical or len(flip.pair.record) < RECORD_LENGTH else _MOST_ANSWERS
        if flip.unanswered or held >= most:
            return False
        if self._suite_size:
            return True
        if not self._alike[True] and flip.strays > held / 8:
            return False  # with no loss to weigh it against, a doubtful fix decides nothing
        if held < _ANSWERS_BEFORE_GIVING_UP:
            return True
        return self._by_record(flip, most) <= _RECORD_LEVEL or (bool(flip.resent_read) and held < _MOST_ANSWERS)

    def leaves_doubt(self, flip: Flip) -> bool:
        if not flip.strays and (flip.again_read or not flip.dissent):
            return True
        return min(self._by_record(flip, len(flip.answers)), self._by_resent(flip)) <= _DOUBT_LEVEL

    def _by_record(self, flip: Flip, answers: int) -> float:
        """The chance of so few strays in this many answers, times the cases that had that chance."""
        if _needs_old_request(flip, self._resending):
            return 1.0
        record = flip.pair.record
        chance = chance_if_noisy(len(record) - flip.dissent, len(record), flip.strays, answers)
        if flip.dissent and not flip.critical:
            chance *= 2  # a case that was already noisy on the baseline needs twice the proof
        if self._suite_size:
            return chance * (_UNSEEN_NOISY_CASES + _NOISY_PER_SIGN * self._suite_size)
        return chance * self._noisy_cases(flip) / self._alike[flip.lost]

    def _by_resent(self, flip: Flip) -> float:
        if not flip.resent_read:
            return 1.0
        test = stratified_test({Counts.of(flip.old_answers, flip.answers[len(flip.pair.fresh) :]): 1})
        tried = self._suite_size or sum(other.lost == flip.lost for other in self._flips) / self._alike[flip.lost]
        return (test.p_fall if flip.lost else test.p_rise) * tried

    def _noisy_cases(self, flip: Flip) -> float:
        """How many cases could have had such a record by luck. Critical cases are counted among themselves."""
        key = flip.lost, flip.critical
        if key not in self._noisy:
            pairs = [pair for pair in self._pairs if pair.now.case.critical] if flip.critical else self._pairs
            wavered = {other.pair for other in self._flips if other.status == "flaky" and other.went_new_way}
            seen = sum(_noisy_cases_implied(pair.record, flip.lost, pair in wavered) for pair in pairs)
            # The estimate may exceed the number of cases, since in a hard suite many cases have a low chance of
            # passing.
            self._noisy[key] = min(len(pairs) if flip.critical else math.inf, _UNSEEN_NOISY_CASES + seen)
        return self._noisy[key]


def _noisy_cases_implied(record: Sequence[bool], lucky: bool, wavered: bool) -> float:
    """How many noisy cases this case implies.

    A record is lucky when it comes from a case that mostly goes the other way. About one in five such cases gives
    itself away by a mixed record, such as 1 in 4. A shorter record cannot show that, so there the flips that proved
    flaky are counted.
    """
    if len(record) < RECORD_LENGTH:
        return _NOISY_PER_SIGN * wavered
    telling = (len(record) - 1) // 2
    return (len(record) + 1) / telling if 0 < record.count(lucky) <= telling else 0
