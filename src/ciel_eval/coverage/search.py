"""The search for protected lines.

Each case is asked without every line that is not yet known to be protected. If it passes, it needs none of them. If it
fails, halving finds the line at which it starts to. Those answers chose the line, so they prove nothing: the case is
then asked afresh, without that line alone and with every line. A protected line stays in for the cases that follow.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import zip_longest

from ciel_eval.core.coverage import LineStatus
from ciel_eval.explain.trials import Ask, Numbers, Stopped, Trial, TrialSearch
from ciel_eval.gate.sequential import Hypothesis, Status, settle
from ciel_eval.gate.stats import Counts, stratified_test

MOST_CHANGED = 100  # lines; more get no more calls
_PROOF_LEVEL = 0.03  # four failures without the line against three passes with it reach this p-value
_MOST_FOR_PROOF = 8  # answers a side
_REDUNDANT_AFTER = 2  # false leads to a line, which show that another says the same; one may be noise


def most_calls(cases: int, lines: int) -> int:
    """Return the most answers that a search of a whole prompt asks for, after the suite's own run."""
    return 6 * cases + 40 * lines


def most_calls_for_a_change(cases: int, lines: int) -> int:
    """Return the most answers that a pull request with so many changed lines asks for."""
    return cases + 10 * min(lines, MOST_CHANGED) if lines else 0


def spare_calls(lines: int) -> int:
    """Return up to how many answers a search goes on, once every line has a status."""
    return max(220, 7 * lines)


class _NoEvidence(Exception):
    pass


class _Proof(Hypothesis):
    """The claim that a case fails more often without a line than with it."""

    def __init__(self, controls: list[bool]) -> None:
        self.without, self.controls = list[bool](), controls

    def look(self) -> None:
        self.p_value = self._p_value(0, 0) if self._is_plausible else 1.0

    def can_reach(self, level: float) -> bool:
        return self._is_plausible and self.wanted(level) != (0, 0)

    def explanation(self, level: float) -> Status:
        return "unconfirmed" if 2 * sum(self.without) < len(self.without) else "noise"

    def wanted(self, level: float) -> tuple[int, int]:
        """Count the fewest further answers, without the line and with it, that could prove the claim."""
        if False not in self.without:
            return 1, 0
        room = [range(_MOST_FOR_PROOF - len(side) + 1) for side in (self.without, self.controls)]
        enough = ((a, b) for a in room[0] for b in room[1] if self._p_value(a, b) <= level)
        return min(enough, key=lambda more: (sum(more), more[1]), default=(0, 0))

    @property
    def is_unsteady(self) -> bool:
        """Say whether the case fails too often with every line in to notice anything."""
        return self.controls.count(False) > max(1, sum(self.controls) // 2)

    @property
    def _is_plausible(self) -> bool:
        return not self.is_unsteady and sum(self.without) <= max(1, self.without.count(False) // 2)

    def _p_value(self, failures: int, passes: int) -> float:
        return _p_value(Counts.of(self.controls + [True] * passes, self.without + [False] * failures))


@cache
def _p_value(counts: Counts) -> float:
    return stratified_test({counts: 1}) if counts.old_answers else 1.0


class Search(TrialSearch):
    """After `run`, `status` gives whatever was shown, also if the search was stopped.

    `lines_of` gives the lines that each case is sent, with the cases in the order in which to ask them.
    """

    def __init__(
        self, ask: Ask, lines_of: Mapping[str, Collection[int]], limit: int, *, deterministic: bool = False
    ) -> None:
        super().__init__(ask, limit, deterministic=deterministic)
        self.noticed: dict[int, list[str]] = {}  # each protected line, and the cases seen to fail without it
        self.needless: dict[str, Numbers] = {}  # the lines that a case passed without, at its first trial
        self._open = {case: set(lines) for case, lines in lines_of.items()}  # what the case may yet need
        self._doubtful = set[int]()
        self._false_leads = Counter[int]()  # how often halving led to a line that the case does not need alone
        self._known: dict[Trial, bool] = {}

    def status(self, line: int) -> LineStatus:
        if line in self.noticed:
            return "protected"
        is_open = line in self._doubtful or any(line in lines for lines in self._open.values())
        return "unknown" if is_open else "unprotected"

    def run(self, *, spare: int, every_case: bool = False, least_round: int = 1) -> None:
        """Give every line a status, then take a second look for as long as fewer than `spare` calls were made.

        With `every_case`, those calls also go to finding the other cases that need a protected line. `least_round` is
        how many cases to try at once, where a round is slow to start.
        """
        with suppress(Stopped):
            self._screen(least_round)
            self._find_exceptions(spare)
            self._limit = min(spare, self._limit)
            for case in self._open if every_case else ():
                self._search(case, skip=())

    def _suspects(self, case: str, skip: Collection[int]) -> Numbers:
        return frozenset(self._open[case].difference(skip))

    def _screen(self, least_round: int) -> None:
        """Ask each case without its open lines. Only passes widen a round, as a failure outdates the other trials."""
        waiting, size = list(self._open), least_round
        while waiting := [case for case in waiting if self._suspects(case, self.noticed)]:
            size = max(1, min(size, self._limit - self.calls))
            trials = [Trial(case, self._suspects(case, self.noticed)) for case in waiting[:size]]
            outcomes = self._ask(trials)
            for trial, passed in zip(trials, outcomes, strict=True):
                if passed:
                    self._open[trial.case_id] -= trial.without
                    self.needless[trial.case_id] = trial.without
                elif passed is not None:
                    self._known[trial] = False
            for trial in trials:
                self._search(trial.case_id, self.noticed)
            waiting, size = waiting[size:], 2 * size if all(outcomes) else least_round

    def _find_exceptions(self, spare: int) -> None:
        """Ask again each case that passed without a protected rule, since only with it is an exception needed."""
        for case, lines in self.needless.items():
            rest = lines.difference(self.noticed)
            if rest and rest != lines and self.calls < min(spare, self._limit):
                trial = Trial(case, rest)
                if self._ask([trial])[0] is False:
                    self._known[trial] = False
                    self._open[case] |= rest
                    self._search(case, self.noticed)

    def _search(self, case: str, skip: Collection[int]) -> None:
        """Settle the case's open lines, apart from `skip`. After an outage they stay open."""
        with suppress(_NoEvidence):
            while suspects := self._suspects(case, skip):
                if self._passes(case, suspects):
                    self._open[case] -= suspects
                    continue
                # Of two lines that say the same, one must be in for the other to be left out.
                rest = frozenset(line for line in suspects if self._false_leads[line] < _REDUNDANT_AFTER) or suspects
                if rest != suspects and self._passes(case, rest):
                    self._open[case] -= rest
                else:
                    self._prove(case, self._bisect(case, sorted(rest)))

    def _bisect(self, case: str, suspects: Sequence[int]) -> int:
        """Find the line at which the case starts to fail, as the suspects are left out one after another."""
        passing, failing = 0, len(suspects)
        while failing - passing > 1:
            middle = (passing + failing) // 2
            passed = self._passes(case, frozenset(suspects[:middle]))
            passing, failing = (middle, failing) if passed else (passing, middle)
        return suspects[passing]

    def _prove(self, case: str, line: int) -> None:
        proof, alone = _Proof(self._controls[case]), frozenset([line])
        if self._deterministic:
            proof.status = "noise" if self._passes(case, alone) else "confirmed"
        for _ in settle([] if self._deterministic else [proof], lambda _: _PROOF_LEVEL):
            without, controls = proof.wanted(_PROOF_LEVEL)
            # The two sides take turns, so that a provider's bad minute cannot pass for a line's doing.
            turns = zip_longest([Trial(case, alone)] * without, [Trial(case, frozenset())] * controls)
            trials = [trial for turn in turns for trial in turn if trial]
            outcomes = self._ask(trials)
            if all(passed is None for passed in outcomes):
                raise _NoEvidence
            for trial, passed in zip(trials, outcomes, strict=True):
                (proof.without if trial.without else proof.controls).extend([] if passed is None else [passed])
        self._open[case].discard(line)
        if proof.status == "confirmed":
            self.noticed.setdefault(line, []).append(case)
        elif proof.is_unsteady:
            self._open[case].clear()
        elif proof.status == "unconfirmed":
            self._doubtful.add(line)
        else:
            self._false_leads[line] += 1

    def _passes(self, case: str, without: Numbers) -> bool:
        """Say whether the case passes without these lines. A noisy answer is used once, as it may be wrong."""
        trial = Trial(case, without)
        passed = self._known.pop(trial, None)
        if passed is None:
            [passed] = self._ask([trial])
        if passed is None:
            raise _NoEvidence
        if self._deterministic:
            self._known[trial] = passed
        return passed
