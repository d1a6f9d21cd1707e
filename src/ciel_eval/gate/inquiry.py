"""Finds out what changed between two runs: which flips are real, and whether the suite as a whole fell."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from ciel_eval.core.run import Run
from ciel_eval.gate import budget, suite
from ciel_eval.gate.asking import Asking, Flip, Question, outcomes, resent
from ciel_eval.gate.pairing import Pair
from ciel_eval.gate.resending import can_resend, confirm_in_pairs
from ciel_eval.gate.scores import ScoreShift, deciding_scores, is_drift, score_shifts
from ciel_eval.gate.stats import ExactTest, stratified_test
from ciel_eval.gate.streaks import confirm_by_streak, gather_streaks

Landslide = Literal["down", "up"] | None

_LANDSLIDE_FLIPS = 100
_LANDSLIDE_ODDS = 4
_LANDSLIDE_CASES, _LANDSLIDE_ANSWERS = 10, 4
_RETEST_CASES, _RETEST_ANSWERS = 40, 10
_WORTH_RETESTING = 0.05


@dataclass(slots=True)
class Findings:
    flips: list[Flip]
    p_value: float = 1.0  # of a fall in the pass rate
    level: float = budget.FALSE_ALARMS  # at which that was tested
    drop: float = 0.0  # in the pass rate, by the records
    fell: bool = False  # the pass rate, by more than noise
    rose: bool = False
    landslide: Landslide = None  # it moved so plainly that the flips that way were not asked again one by one
    scores: dict[str, ScoreShift] = field(default_factory=dict)
    fallen_scores: list[str] = field(default_factory=list)
    drifted_scores: list[str] = field(default_factory=list)


class Inquiry:
    def __init__(self, head: Run, baseline: Run, pairs: list[Pair], *, edited: bool = False) -> None:
        """`edited`: the cases changed too, so a loss counts unless the baseline's own request fails them as well."""
        self._head = head
        self._pairs = pairs
        self.deterministic = head.policy.deterministic or head.setup.kind == "mock"
        resendable = can_resend(head, baseline) or any(pair.now.resent for pair in pairs)
        self._edited, self._resend_once = edited, edited and resendable and self.deterministic
        self._resend = resendable and not self.deterministic
        # Behind any other address the server may be the very code under review, so drift excuses nothing there.
        self._drift_excuses = self._resend and (head.setup.vendor or edited)
        self.unsteady = [pair for pair in pairs if pair.record and pair.fresh and not pair.is_steady]
        self._scores = {} if edited else score_shifts(pairs)
        self._graded = deciding_scores(head, [name for name, shift in self._scores.items() if shift.graded])

    def decide(self) -> Asking[Findings]:
        found = Findings(
            self._flips(), drop=suite.cases_lost(self.unsteady) / max(1, len(self._pairs)), scores=self._scores
        )
        if self.deterministic:
            _confirm(found.flips)
            yield from self._try_old_request(found.flips)
        else:
            found.landslide = yield from self._landslide(found.flips)
            yield from self._confirm_each(_worth_asking(found.flips, found.landslide))
        unspent = yield from self._test_pass_rate(found)
        yield from self._test_scores(found, unspent)
        for flip in found.flips:
            if flip.outcome == "unconfirmed" and flip.dissent:
                flip.outcome = "flaky"
        return found

    def gather(self, total_cases: int) -> Asking[None]:
        """For a shard: every answer that `decide` could want, whatever the other shards hold."""
        flips = self._flips()
        if self.deterministic:
            yield from self._try_old_request(flips)
            return
        if self._drift_excuses:
            for name in self._graded:
                yield from is_drift(name, self._scores[name])
        flips = _worth_asking(flips, (yield from self._landslide(flips)))
        if self._resend:
            yield from confirm_in_pairs(flips, vendor=self._drift_excuses, most_flips=total_cases)
            yield from suite.retest(suite.sample(flips, _RETEST_CASES), _RETEST_ANSWERS)
        yield from gather_streaks(self._left_by_resending(flips), total_cases)

    def _try_old_request(self, flips: list[Flip]) -> Asking[None]:
        tried = [flip for flip in flips if self._resend_once and flip.pair.edit == "inputs"]
        if questions := [Question(flip.pair.id, "old") for flip in tried if not flip.pair.now.resent]:
            yield questions
        for flip in tried:
            flip.resent_read = 1
            if outcomes(resent(flip.pair))[:1] == [False]:
                flip.outcome = "drifted"

    def _flips(self) -> list[Flip]:
        flips = []
        for pair in self.unsteady:
            passes = pair.fresh[0]
            record = pair.record[:1] if self.deterministic else pair.record
            contradicts = 2 * record.count(passes) < len(record)
            if contradicts and not (passes and (self._edited or pair.before.answer.error)):
                flips.append(Flip(pair, lost=not passes))
        return flips

    def _landslide(self, flips: list[Flip]) -> Asking[Landslide]:
        losses = sum(pair.record[0] > pair.fresh[0] for pair in self.unsteady)
        gains = sum(pair.record[0] < pair.fresh[0] for pair in self.unsteady)
        allowed = (self._head.policy.max_drop or 0) * len(self._pairs)
        down = losses >= max(_LANDSLIDE_FLIPS, _LANDSLIDE_ODDS * gains, gains + 2 * allowed)
        if not down and gains < max(_LANDSLIDE_FLIPS, _LANDSLIDE_ODDS * losses):
            return None
        if self._drift_excuses:
            fresh = yield from suite.retest(suite.sample(flips, _LANDSLIDE_CASES), _LANDSLIDE_ANSWERS)
            if fresh and (fresh.p_fall if down else fresh.p_rise) > budget.PASS_RATE:
                return None
        return "down" if down else "up"

    def _confirm_each(self, flips: list[Flip]) -> Asking[None]:
        if self._resend:
            yield from confirm_in_pairs(flips, vendor=self._drift_excuses, most_flips=None)
        critical = sum(pair.now.case.critical for pair in self._pairs)
        yield from confirm_by_streak(self._left_by_resending(flips), cases=len(self._pairs), critical=critical)

    def _left_by_resending(self, flips: list[Flip]) -> list[Flip]:
        settled = ("confirmed", "flaky", "drifted") if self._drift_excuses else ("confirmed",)
        return [flip for flip in flips if flip.outcome not in settled and not _is_stuck_noise(flip)]

    def _test_pass_rate(self, found: Findings) -> Asking[float]:
        """Returns the part of the false-alarm budget that is still unspent."""
        asked = not found.landslide and any(flip.again_read for flip in found.flips)
        confirmed = {flip.pair for flip in found.flips if flip.outcome == "confirmed" and not self.deterministic}
        test = stratified_test(suite.strata_of(pair for pair in self.unsteady if pair not in confirmed))
        found.p_value = test.p_fall
        found.level = budget.PASS_RATE if asked else budget.FALSE_ALARMS
        if self.deterministic:
            return budget.FALSE_ALARMS
        if asked and self._resend and test.p_fall <= _WORTH_RETESTING:
            found.p_value = yield from self._retest(found.flips, test)
        found.fell = found.landslide == "down" or (found.p_value <= found.level and found.drop > 0)
        found.rose = test.p_rise <= found.level and found.drop < 0
        if not asked and (found.fell or found.rose):
            # The suite's test vouches for its flips; a rise is no proof that any case broke.
            open_flips = [flip for flip in found.flips if flip.outcome == "unconfirmed" and not flip.dissent]
            _confirm(flip for flip in open_flips if found.fell or not flip.lost)
        return budget.FALSE_ALARMS - (budget.SINGLE_CASES if asked else 0) - test.size(found.level)

    def _retest(self, flips: list[Flip], first: ExactTest) -> Asking[float]:
        in_doubt = [flip for flip in suite.sample(flips, _RETEST_CASES) if flip.outcome != "confirmed"]
        fresh = yield from suite.retest(in_doubt, _RETEST_ANSWERS)
        if fresh is None:
            return first.p_fall
        return fresh.p_fall if self._drift_excuses else min(fresh.p_fall, first.p_fall)

    def _test_scores(self, found: Findings, unspent: float) -> Asking[None]:
        for name in self._graded:
            shift = self._scores[name]
            if shift.p_fall <= unspent / len(self._graded):
                drifted = self._drift_excuses and (yield from is_drift(name, shift))
                (found.drifted_scores if drifted else found.fallen_scores).append(name)


def _worth_asking(flips: list[Flip], landslide: Landslide) -> list[Flip]:
    """A collapse blocks whatever single cases say. A great gain can still hide a case that broke."""
    return [flip for flip in flips if landslide is None or (landslide == "up" and flip.lost)]


def _is_stuck_noise(flip: Flip) -> bool:
    """A server's prompt cache can hold a close answer one way for a whole run, so there a streak proves nothing."""
    now, before = flip.pair.now, flip.pair.before
    return flip.outcome == "flaky" and flip.dissent > 0 and bool(now.request) and now.request == before.request


def _confirm(flips: Iterable[Flip]) -> None:
    for flip in flips:
        flip.outcome = "confirmed"
