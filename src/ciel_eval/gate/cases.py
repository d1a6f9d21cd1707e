"""Decides, check by check, whether a case has changed or is only noisy."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from ciel_eval.core.answer import RECORD_LENGTH, Answer
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Tally
from ciel_eval.gate.outcomes import ANSWERS, Check, pairwise_name, preference_score
from ciel_eval.gate.pairing import Pair
from ciel_eval.gate.questions import (
    Change,
    Wanted,
    first_answers,
    has_short_record,
    resending_shows_main,
    resent_answers,
)
from ciel_eval.gate.sequential import Hypothesis, Status
from ciel_eval.gate.stats import chance_if_noisy, chance_of_losing, lowest_likely_rate

# Whether an answer goes the way that the baseline's did. None: it does not say.
Outcome = Callable[[Answer], bool | None]

_MOST_ANSWERS = 64  # twice as many against a short record that cannot be added to
# A check that still passes more often than this has not broken, and is not asked about any longer.
_PASS_RATE_WHEN_BROKEN, _PASS_RATE_WHEN_CRITICAL = 0.25, 0.6


def most_answers(record: int, can_ask_old: bool) -> int:
    """Return the most further answers that the gate asks of one case, on both sides together."""
    return _MOST_ANSWERS * (2 if can_ask_old or record < RECORD_LENGTH else 1)


class CaseChange(Change):
    """The claim that a case, or one `check` of it, no longer goes the way that it did on the baseline.

    An answer that still goes the old way "holds". For a loss that is a pass, and for a fix a failure.
    """

    def __init__(self, head: Run, pair: Pair, holds: Outcome, check: Check | None = None, *, lost: bool = True) -> None:
        self.pair, self.check, self.lost, self._holds = pair, check, lost, holds
        self.critical = lost and pair.now.case.critical
        self.most_held = _PASS_RATE_WHEN_CRITICAL if self.critical else _PASS_RATE_WHEN_BROKEN
        self.record = self._outcomes(pair.before.record)
        self.new = self._outcomes(first_answers(pair))
        self.resent: list[bool] = []
        self.asked = False  # some further answer says something
        self._answered, self._resent_size, self._in_shard = False, 0, head.shard is not None
        # A server's prompt cache can make a borderline answer come out the same way for a whole run.
        borderline = not all(self.record) and bool(pair.now.request) and pair.now.request == pair.before.request
        # An edit may simply have made the case harder.
        self._trusts_resent = resending_shows_main(head) or bool(pair.edit) or borderline or not self.record

    @property
    def _tolerates_holding(self) -> bool:
        """Say whether to go on after an answer that holds. Stopping there saves many calls."""
        old = self._reference
        return self.critical or (self.most_held > 0 and old.count(False) <= len(old) // 8)

    @property
    def tally(self) -> Tally:
        def passes(outcomes: Sequence[bool]) -> tuple[int, int]:
            return outcomes.count(self.lost), len(outcomes)

        return Tally(passes(self.record), passes(self.new), passes(self.resent), self.check and self.check.name)

    def wanted(self) -> Iterator[Wanted]:
        yield Wanted(self.pair, "new", self.size)
        yield Wanted(self.pair, "old", self._resent_wanted())

    def look(self) -> None:
        self._resent_size = self._resent_wanted()
        again = self.pair.now.again[: self.size]
        further = self._outcomes(again)
        self.asked = bool(further)
        self._answered = len(again) == self.size and (self.size < RECORD_LENGTH or 2 * len(further) >= self.size)
        self.new = self._outcomes(first_answers(self.pair)) + further
        self.resent = self._read_resent()
        self.p_value = self._chance(sum(self.new), len(self.new))

    def count_as_exact(self) -> None:
        """Confirm the change on the first answers, for a target whose answers never vary."""
        self.resent = self._outcomes(resent_answers(self.pair, 1))
        if self.resent == [False]:
            self.status = "drifted" if self.record else "noise"
        else:
            self.status = "confirmed" if self.record or self.resent else "unconfirmed"

    def is_proven(self, level: float) -> bool:
        awaits_answers = self._answered and (self.size < 2 or (self._trusts_resent and not self._resent_size))
        return self.p_value <= level and not awaits_answers

    def can_reach(self, level: float) -> bool:
        most = _MOST_ANSWERS if self.resent else most_answers(len(self.record), can_ask_old=False)
        # The first answer was picked for going the new way, so it is not counted.
        rate = lowest_likely_rate(sum(self.new), len(self.new) - 1)
        if not self._answered or self.size >= most or rate > self.most_held or self._has_drifted:
            return False
        if any(self.new) and not self._tolerates_holding:
            return False
        # A shard does not know the level that `merge` will use.
        return self._in_shard or self._best_chance(round(most * rate), most) <= level

    def explanation(self, level: float) -> Status:
        if self._has_drifted:
            steady = all(self.record) and (len(self.record) >= RECORD_LENGTH or not any(self.new + self.resent))
            return "drifted" if steady and self.record else "noise"
        if not any(self.new) and (self.asked or all(self.record)):
            return "unconfirmed"
        return super().explanation(level) if self.lost else "noise"

    @property
    def _has_drifted(self) -> bool:
        old = self.resent
        return self._trusts_resent and len(old) >= RECORD_LENGTH and sum(old) <= _PASS_RATE_WHEN_BROKEN * len(old)

    @property
    def _may_resend(self) -> bool:
        return self._trusts_resent or (has_short_record(self.pair) and all(self.resent))

    @property
    def _reference(self) -> list[bool]:
        """Return the baseline's outcomes that the new ones are tested against."""
        if all(self.resent):
            return self.record + self.resent
        return self.resent if self._trusts_resent else self.record

    def _resent_wanted(self) -> int:
        # Most doubts are noise, which the new side alone shows. So the old side waits for a change that has lasted.
        waits = any(self.new) and not has_short_record(self.pair)
        lasted = self._resent_size or self.size >= (2 * RECORD_LENGTH if waits else 2)
        return min(self.size, _MOST_ANSWERS) if lasted and self._may_resend else self._resent_size

    def _read_resent(self) -> list[bool]:
        return self._outcomes(resent_answers(self.pair, self._resent_size))

    def _chance(self, held: int, answers: int) -> float:
        old = self._reference
        return _chance_against(sum(old), len(old), held, answers)

    def _best_chance(self, held: int, answers: int) -> float:
        """Return the p-value that so many new answers would give, with as many from the baseline if it can be asked."""
        if not (self._may_resend and (self.resent or not self._resent_size)):
            return self._chance(held, answers)
        failed = round(answers * lowest_likely_rate(self.resent.count(False), len(self.resent)))
        return _chance_against(answers - failed, answers, held, answers)

    def _outcomes(self, answers: Iterable[Answer]) -> list[bool]:
        return [outcome for outcome in map(self._holds, answers) if outcome is not None]


def _chance_against(old_held: int, old: int, held: int, answers: int) -> float:
    """Return the chance that noise gives these outcomes.

    A mixed baseline needs more proof, since it can be mixed in many ways. So does a long one, since far more checks
    nearly always pass than an even spread of chances would have it.
    """
    margin = max(1 + old - old_held, (old + 1) / (RECORD_LENGTH + 1))
    return chance_if_noisy(old_held, old, held, answers) * margin if old else 1.0


class NoAnswer(CaseChange):
    """The claim that a target stopped responding to one case, while it still responds to another, the `control`."""

    def __init__(self, head: Run, pair: Pair, control: Pair) -> None:
        super().__init__(head, pair, responded, ANSWERS)
        self._control = control

    @property
    def tally(self) -> Tally:
        return Tally((sum(self.record), len(self.record)), (sum(self.new), len(self.new)), check=ANSWERS.name)

    def wanted(self) -> Iterator[Wanted]:
        yield Wanted(self.pair, "new", self.size)
        yield Wanted(self._control, "new", self._resent_wanted())

    def is_proven(self, level: float) -> bool:
        return bool(self.resent) and all(self.resent) and super().is_proven(level)

    def can_reach(self, level: float) -> bool:
        return not any(self.new) and all(self.resent) and super().can_reach(level)

    def explanation(self, level: float) -> Status:
        return "noise"  # the case is reported as errored

    def _read_resent(self) -> list[bool]:
        return self._outcomes(self._control.now.again[: self._resent_size])


def responded(answer: Answer) -> bool | None:
    """Say whether the target responded. A rate limit or a stopped run says nothing about the case."""
    return None if answer.rate_limited or answer.error_kind == "skipped" else answer.error_kind != "outage"


class PreferenceChange(CaseChange):
    """The claim that the judge keeps preferring the baseline's answer to a case or, for a fix, the new one.

    `one_sided` says that no case of the suite went the other way, as half of them would by chance.
    """

    def __init__(self, head: Run, pair: Pair, place: int, *, lost: bool, one_sided: bool) -> None:
        def holds(answer: Answer) -> bool | None:
            score = preference_score(answer, place)
            return None if score is None else score != (-1 if lost else 1)

        super().__init__(head, pair, holds, Check(pairwise_name(place)), lost=lost)
        self.place, self._trusts_resent = place, resending_shows_main(head)
        self.record = [True] * len(pair.before.record)
        self.most_held, self._one_sided = _PASS_RATE_WHEN_BROKEN, one_sided
        self._judged: list[Answer] = []

    @property
    def _tolerates_holding(self) -> bool:
        """Go on only after a run of losses, since half of all answers lose by chance."""
        return self.critical or not any(self.new[:RECORD_LENGTH])

    @property
    def tally(self) -> Tally:
        return Tally((0, 0), (self.new.count(False), len(self.new)), check=self.check and self.check.name)

    def look(self) -> None:
        answers = (self.pair.now.answer, *self.pair.now.again[: self.size])
        self._judged = judged_answers(self.pair, answers, self.place, trusted=self._trusts_resent)
        super().look()
        self.new = self._outcomes(self._judged)
        self.p_value = self._chance(sum(self.new), len(self.new))

    def explanation(self, level: float) -> Status:
        if not any(self.new) and (self.critical or self._one_sided):
            return "unconfirmed"
        return Hypothesis.explanation(self, level)

    def _resent_wanted(self) -> int:
        return min(self.size, _MOST_ANSWERS) * self._trusts_resent

    def _read_resent(self) -> list[bool]:
        return []  # they are what the judge compares with, and have no outcome of their own

    def _chance(self, held: int, answers: int) -> float:
        """Return the p-value. A lucky old answer beats every new one, so proof grows with the number of old answers."""
        old = len({answer.preferences[self.place].baseline_index for answer in self._judged})
        if not old:
            return 1.0
        # One text again and again is no run of unlucky samples: the target has a new habit.
        if len(self._judged) > 2 and len({answer.reply.text for answer in self._judged}) == 1:
            return chance_if_noisy(old, old, held, answers)
        return chance_of_losing(tuple(Counter(number % old for number in range(answers)).values()), held)

    def _best_chance(self, held: int, answers: int) -> float:
        has_more_old = self.size < 2 or has_unused_old(self.pair, self.size, trusted=self._trusts_resent)
        return 0.0 if has_more_old else self._chance(held, answers)


def judged_answers(pair: Pair, answers: Iterable[Answer], place: int, *, trusted: bool) -> list[Answer]:
    """List the judged answers: only those compared with the baseline's fresh ones, if any were and are `trusted`."""
    judged = [answer for answer in answers if preference_score(answer, place) is not None]
    fresh = [answer for answer in judged if answer.preferences[place].baseline_index >= len(pair.before.record)]
    return fresh if trusted and fresh else judged


def has_unused_old(pair: Pair, size: int, *, trusted: bool) -> bool:
    """Say whether more new answers than `size` would be compared with old answers that none has met yet."""
    return size < len(pair.before.record) or (trusted and bool(pair.now.resent))
