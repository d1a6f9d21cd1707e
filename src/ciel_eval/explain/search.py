"""The search for the edits to blame.

It takes one broken case and halves the edits until it has the fewest whose undoing makes that case pass. Those answers
chose the suspects, so they prove nothing: the case is then asked afresh, with and without them. Only then are the other
cases tried. What is left over starts the next search.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ciel_eval.explain.trials import Ask, Numbers, Stopped, Trial, TrialSearch
from ciel_eval.gate.sequential import Hypothesis, settle
from ciel_eval.gate.stats import Counts, stratified_test

_MOST_CALLS = 80  # for up to eight edits
_CALLS_PER_DOUBLING = 16  # of the edits, beyond eight
MOST_EDITS = 1024  # more get no more calls
_LEAD = 2  # a trial is repeated until passes lead failures, or failures passes, by so many
_MOST_REPEATS = 6
_PROOF_LEVEL = 0.005  # the p-value that names a cause; five passes against five failures reach it
_FEWEST_FOR_PROOF, _MOST_FOR_PROOF = 5, 20  # answers a side
_LARGEST_CAUSE = 3  # edits; to say that more must all be undone explains nothing
_MOST_DEAD_ENDS = 3  # cases that nothing was found to repair
_MOST_FIXED = 20  # fixed cases that are asked again


@dataclass
class SearchResult:
    repaired: dict[Numbers, list[str]] = field(default_factory=dict)  # the cases that pass with these edits undone
    together: set[Numbers] = field(default_factory=set)  # those that do harm only in company with another
    undone: Numbers = frozenset()  # enough edits to repair all those cases
    still_fixed: list[str] = field(default_factory=list)  # with `undone` undone
    unfixed: list[str] = field(default_factory=list)


def most_calls(edits: int) -> int:
    """Return the most answers that a search among so many edits asks for."""
    return _MOST_CALLS + _CALLS_PER_DOUBLING * max(0, math.ceil(math.log2(min(edits, MOST_EDITS))) - 3)


class _Proof(Hypothesis):
    """The claim that a case passes more often with a cause undone than with it in place."""

    size = _FEWEST_FOR_PROOF

    def __init__(self, controls: list[bool]) -> None:
        self.asked, self._undone, self._controls = 0, list[bool](), controls

    def add(self, outcomes: Sequence[bool | None]) -> None:
        """Take outcomes that alternate: with the cause undone, and with it in place."""
        self.asked += len(outcomes) // 2
        self._undone += [passed for passed in outcomes[0::2] if passed is not None]
        self._controls += [passed for passed in outcomes[1::2] if passed is not None]

    def look(self) -> None:
        self.p_value = stratified_test({Counts.of(self._undone, self._controls): 1}) if self._is_plausible else 1.0

    def can_reach(self, level: float) -> bool:
        return self._is_plausible and self.size < _MOST_FOR_PROOF

    @property
    def _is_plausible(self) -> bool:
        return bool(self._controls) and 2 * sum(self._undone) > len(self._undone)


class Search(TrialSearch):
    """After `run`, `findings` holds whatever was shown, also if the search was stopped.

    `broken` gives each case's sets of suspects, in the order in which to try them: a later set is searched only if the
    earlier ones explain nothing.
    """

    def __init__(
        self, ask: Ask, broken: Mapping[str, Sequence[Numbers]], fixed: Sequence[str], *, deterministic: bool = False
    ) -> None:
        self.finished = False  # every broken case was looked into
        self._broken = {case: sets for case, given in broken.items() if (sets := list(filter(None, given)))}
        self._fixed = fixed[:_MOST_FIXED]
        self._lead = 1 if deterministic else _LEAD
        edits = max((len(each) for sets in self._broken.values() for each in sets), default=1)
        super().__init__(ask, most_calls(edits), deterministic=deterministic)
        self._outcomes: defaultdict[Trial, list[bool | None]] = defaultdict(list)
        self._proved: dict[Numbers, None] = {}  # in the order found
        self._repaired = set[Trial]()  # every proof; two cases may lead to one cause

    @property
    def findings(self) -> SearchResult:
        """Sum up the causes. Almost any edit repairs a fragile case, so a lesser cause gets only what is left over."""
        every = {cause: self._repaired_by(cause) for cause in self._proved}
        found, covered = SearchResult(), set[str]()
        for cause, cases in sorted(every.items(), key=lambda item: -len(item[1])):
            left = [case for case in cases if case not in covered]
            if partners := {other for other in found.repaired if self._are_partners(cause, other)}:
                found.repaired[cause] = cases
                found.together |= {cause, *partners}
            elif left and not any(cause & other for other in found.repaired):
                found.repaired[cause] = left
                found.undone |= cause
                covered.update(left)
        for case in self._fixed if found.undone else ():
            if (margin := self._margin(Trial(case, found.undone))) > 0:
                found.still_fixed.append(case)
            elif margin <= -self._lead:
                found.unfixed.append(case)
        return found

    def _repaired_by(self, cause: Numbers) -> list[str]:
        return [case for case in self._broken if self._is_repaired(Trial(case, cause))]

    def _is_repaired(self, trial: Trial) -> bool:
        return trial in self._repaired or self._margin(trial) > 0

    def _are_partners(self, lesser: Numbers, greater: Numbers) -> bool:
        """Say whether undoing the lesser would do about as well. Only the cases that it was tried on can tell."""
        tried = {case for case in self._repaired_by(greater) if self._outcomes.get(Trial(case, lesser))}
        shared = tried.intersection(self._repaired_by(lesser))
        return bool(shared) and lesser.isdisjoint(greater) and 3 * len(shared) >= 2 * len(tried)

    def run(self) -> None:
        with suppress(Stopped):
            self._find_causes()
            self._check_the_rest()

    def _find_causes(self) -> None:
        dead_ends = 0
        for case, sets in self._broken.items():
            known = [cause for cause in self._proved if self._may_explain(cause, case)]
            self._settle([Trial(case, cause) for cause in known if not self._is_explained(case)])
            for suspects in dict.fromkeys(sets):
                if not self._is_explained(case):
                    self._explain(case, suspects)
            dead_ends += not self._is_explained(case)
            if dead_ends == _MOST_DEAD_ENDS:
                break
        self.finished = True

    def _may_explain(self, cause: Numbers, case: str) -> bool:
        """Say whether the case has these edits at all. It may never reach the agent that they are in."""
        return any(cause <= suspects for suspects in self._broken[case])

    def _is_explained(self, case: str) -> bool:
        return any(self._is_repaired(Trial(case, cause)) for cause in self._proved)

    def _explain(self, case: str, suspects: Numbers) -> None:
        """Find and prove the case's cause, and then any other edit without which that cause does no harm."""
        found: list[Numbers] = []
        while suspects and len(found) < _LARGEST_CAUSE and self._repairs(case, suspects):
            cause = self._pruned(case, self._fewest(case, frozenset(), sorted(suspects)))
            if len(cause) > _LARGEST_CAUSE or not self._prove(case, cause):
                break
            self._proved[cause] = None
            self._repaired.add(Trial(case, cause))
            found.append(cause)
            suspects -= cause
        for cause in found:
            others = [other for other in self._broken if self._may_explain(cause, other)]
            others = [other for other in others if not self._outcomes[Trial(other, cause)]]
            others = [other for other in others if len(found) > 1 or not self._is_explained(other)]
            self._ask_what_fits([Trial(other, cause) for other in others])

    def _fewest(self, case: str, undone: Numbers, suspects: Sequence[int]) -> Numbers:
        """Find the fewest suspects to undo on top of `undone`, given that all of them together repair the case."""
        if len(suspects) == 1:
            return frozenset(suspects)
        first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        for half in (first, second):
            if self._repairs(case, undone.union(half)):
                return self._fewest(case, undone, half)
        of_first = self._fewest(case, undone.union(second), first)
        return of_first | self._fewest(case, undone | of_first, second)

    def _pruned(self, case: str, cause: Numbers) -> Numbers:
        """Keep the edits that twice prove needed, since one unlucky failure would have let an innocent one in."""
        for edit in sorted(cause) * 2 if len(cause) <= _LARGEST_CAUSE + 1 else ():
            if {edit} < cause and self._repairs(case, cause - {edit}, afresh=not self._deterministic):
                cause -= {edit}
        return cause

    def _prove(self, case: str, cause: Numbers) -> bool:
        """Test the cause on fresh answers. The sides take turns, so that a bad minute cannot pass for its effect."""
        if self._deterministic:
            return self._repairs(case, cause)
        proof = _Proof(self._controls[case])
        for _ in settle([proof], lambda _: _PROOF_LEVEL):
            more = proof.size - proof.asked
            proof.add(self._ask([Trial(case, cause), Trial(case, frozenset())] * more))
        return proof.status == "confirmed"

    def _check_the_rest(self) -> None:
        """Spend the calls that are left on the fixed cases, and on the repairs that rest on one answer."""
        if undone := self.findings.undone:
            fixed = [Trial(case, undone) for case in self._fixed]
            self._ask_what_fits(fixed)
            self._settle([trial for trial in fixed if self._margin(trial) < 0])
            listed = [Trial(case, cause) for cause, cases in self.findings.repaired.items() for case in cases]
            self._settle(listed)

    def _repairs(self, case: str, undone: Numbers, *, afresh: bool = False) -> bool:
        trial = Trial(case, undone)
        if afresh:
            self._outcomes[trial].clear()
        self._settle([trial])
        return self._margin(trial) > 0

    def _settle(self, trials: Sequence[Trial]) -> None:
        while wanted := [trial for trial in trials for _ in range(self._repeats_wanted(trial))]:
            if not self._ask_what_fits(wanted):
                raise Stopped

    def _repeats_wanted(self, trial: Trial) -> int:
        outcomes = self._outcomes[trial]
        if outcomes.count(None) >= _LEAD:  # such as a model that is retired
            return 0
        return max(0, min(self._lead - abs(self._margin(trial)), _MOST_REPEATS - len(outcomes)))

    def _margin(self, trial: Trial) -> int:
        outcomes = self._outcomes.get(trial, [])
        return outcomes.count(True) - outcomes.count(False)

    def _ask_what_fits(self, trials: list[Trial]) -> bool:
        """Ask the trials that the limit on calls allows, and return whether that was all of them."""
        fitting = trials[: self._limit - self.calls]
        if fitting:
            self._ask(fitting)
        return len(fitting) == len(trials)

    def _ask(self, trials: list[Trial]) -> Sequence[bool | None]:
        outcomes = super()._ask(trials)
        for trial, passed in zip(trials, outcomes, strict=True):
            self._outcomes[trial].append(passed)
        return outcomes
