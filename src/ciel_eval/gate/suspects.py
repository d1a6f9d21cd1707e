"""Picks, from the first answers, the checks that may have broken or been fixed. Only further answers can prove it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ciel_eval.core.answer import RECORD_LENGTH, Answer
from ciel_eval.core.metrics import FIELD_SCORE, scores_in_use
from ciel_eval.core.run import Run
from ciel_eval.gate.cases import CaseChange, NoAnswer, Outcome, PreferenceChange, responded
from ciel_eval.gate.outcomes import RUNS, Check, failed_checks, preference_score, writes_check, written
from ciel_eval.gate.pairing import Pair, could_be_same, is_evidence
from ciel_eval.gate.questions import first_answers, passed

CRITICAL_TRIES = 4  # so many show a case that fails half the time in 15 runs of 16


@dataclass(frozen=True, slots=True)
class Suspects:
    head: Run
    redacted: bool  # on either side
    exact: bool  # the answers never vary, so the first on each side says it all

    def losses(self, pairs: Sequence[Pair], set_aside: Sequence[Pair]) -> Iterator[CaseChange]:
        """Yield the possible losses. A case that is `set_aside` is excused only for the checks it fails on main."""
        for pair in pairs:
            answers, record = self._answers(pair), self._record(pair)
            passes = [answer.grade.passed for answer in record]
            # Half is enough for a critical case. With no record, the baseline is asked.
            had_passed = 2 * sum(passes) + (pair.now.case.critical or not passes) > len(passes)
            if had_passed and not all(answer.grade.passed for answer in answers):
                yield CaseChange(self.head, pair, passed)
            yield from self._checks_lost(pair, answers, record)
        for pair in set_aside:
            if not all(answer.grade.passed for answer in self._record(pair)):
                yield from self._checks_lost(pair, self._answers(pair), self._record(pair))
        yield from self._unanswered(pairs)

    def fixes(self, pairs: Sequence[Pair]) -> Iterator[CaseChange]:
        """Yield the possible fixes. A case must pass every check, so that half a fix cannot pay for a whole break."""
        for pair in pairs:
            record = self._record(pair)
            failed = 2 * sum(answer.grade.passed for answer in record) < len(record) and not pair.before.answer.error
            if failed and not pair.edit and any(answer.grade.passed for answer in self._answers(pair, lost=False)):
                yield CaseChange(self.head, pair, _failed, lost=False)

    def preferences(self, pairs: Sequence[Pair], *, lost: bool) -> Iterator[CaseChange]:
        way = -1 if lost else 1
        scores = {preference_score(p.now.answer, at) for p in pairs for at in range(len(p.now.answer.preferences))}
        for pair in pairs:
            first = pair.now.answer
            for place in range(len(first.preferences) if lost or first.passed else 0):
                tries = (first, *pair.now.again[: self._further(pair) * lost])
                if 2 * sum(preference_score(answer, place) == way for answer in tries) > len(tries):
                    yield PreferenceChange(self.head, pair, place, lost=lost, one_sided=-way not in scores)

    def newly_failed(self, pair: Pair, changes: Sequence[CaseChange]) -> tuple[str, ...]:
        """List the keys of all the checks that a broken case now fails. The accept label covers only these."""
        answers = [*first_answers(pair), *pair.now.again[: max(change.size for change in changes)]]
        answers, record = list(filter(is_evidence, answers)), self._record(pair)
        now, before = (Counter(c for answer in side for c in self._failed(answer)) for side in (answers, record))
        new = [check for check in now if 2 * before[check] < max(1, len(record))]
        checks = {check for check in new if 2 * now[check] >= len(answers)} or set(new)
        checks.update(change.check for change in changes if change.check)
        checks.update(filter(None, [self._changed_writes(pair, answers, record)]))
        return tuple(sorted(check.key for check in checks))

    def _checks_lost(self, pair: Pair, answers: Sequence[Answer], record: Sequence[Answer]) -> Iterator[CaseChange]:
        if not (answers and record) or pair.now.grading != pair.before.grading:
            return  # a check that the baseline was not graded by did not pass there
        failing = {check for answer in answers for check in self._failed(answer)}
        for check in sorted(failing):
            change = CaseChange(self.head, pair, self._passes(check), check)
            held = change.record[:1] if self.exact else change.record
            if 2 * sum(held) > len(held) and not self._is_whole_case(check, (*answers, *record)):
                yield change
        # A fix has to write something else.
        if self.head.setup.grading.writes and failing.issuperset(set.intersection(*map(self._failed, record))):
            yield from self._writes_lost(pair, answers, record)

    def _is_whole_case(self, check: Check, answers: Sequence[Answer]) -> bool:
        """Say whether the check passed exactly where the case did, so that testing the case tests it."""
        same = all(answer.grade.passed == (check not in self._failed(answer)) for answer in answers)
        return same and not check.name.startswith(FIELD_SCORE)

    def _writes_lost(self, pair: Pair, answers: Sequence[Answer], record: Sequence[Answer]) -> Iterator[CaseChange]:
        if not (check := self._changed_writes(pair, answers, record)):
            return
        globs = self.head.setup.grading.writes
        usual, is_full = written(record[0], globs) or "", len(record) >= RECORD_LENGTH

        def holds(answer: Answer) -> bool | None:
            if (writes := written(answer, globs)) is None:
                return None
            # A short record cannot show that the writes never vary, as they do with a new id each time.
            return could_be_same(writes, usual) if is_full else writes_check(writes) != check

        yield CaseChange(self.head, pair, holds, check)

    def _changed_writes(self, pair: Pair, answers: Sequence[Answer], record: Sequence[Answer]) -> Check | None:
        """Name the new writes, if they differ from ones that never varied on the baseline."""
        globs = self.head.setup.grading.writes
        if not globs or pair.edit or self.redacted:
            return None
        usual = [writes for answer in record if (writes := written(answer, globs)) is not None]
        if len(usual) < len(record) or len(set(usual)) != 1:
            return None
        now = (writes for answer in answers if (writes := written(answer, globs)) is not None)
        other = Counter(writes for writes in now if not could_be_same(writes, usual[0]))
        return writes_check(other.most_common(1)[0][0]) if other else None

    def _unanswered(self, pairs: Sequence[Pair]) -> Iterator[CaseChange]:
        silent = [pair for pair in pairs if responded(pair.now.answer) is False]
        if self.exact or not (silent and self.head.setup.can.run_user_code):
            return
        if witness := next((pair for pair in pairs if pair.now.answer.error is None), None):
            changes = (NoAnswer(self.head, pair, witness) for pair in silent)
            yield from (change for change in changes if change.record and all(change.record) and not any(change.new))

    def _further(self, pair: Pair) -> int:
        return tries_beyond_first(pair) if not self.exact else 0

    def _answers(self, pair: Pair, *, lost: bool = True) -> list[Answer]:
        answers = [*first_answers(pair), *pair.now.again[: self._further(pair) * lost]]
        return list(filter(is_evidence, answers))[: 1 if self.exact else None]

    def _record(self, pair: Pair) -> list[Answer]:
        return list(filter(is_evidence, pair.before.record))[: 1 if self.exact else None]

    def _failed(self, answer: Answer) -> set[Check]:
        return failed_checks(answer, by_name=self.redacted)

    def _passes(self, check: Check) -> Outcome:
        def passes(answer: Answer) -> bool | None:
            if not is_evidence(answer) or not (answer.has_reply or check == RUNS):
                return None
            return check not in self._failed(answer)

        return passes


def tries_beyond_first(pair: Pair) -> int:
    """Return how many more answers a case gives before any doubt is raised: none, unless it is critical."""
    tried = len(first_answers(pair))
    return max(0, CRITICAL_TRIES - tried) if tried and pair.now.case.critical else 0


def shows_noise(head: Run, pairs: Sequence[Pair]) -> bool:
    """Say whether some case has both passed and failed on the baseline, or does better here in any way."""
    scores = scores_in_use(head, {name for pair in pairs for name in pair.before.answer.grade.scores})
    for pair in pairs:
        before, now = pair.before.answer, pair.now.answer
        if pair.edit or before.error is not None:
            continue
        has_risen = any((now.grade.scores.get(name) or 0) > (before.grade.scores.get(name) or 0) for name in scores)
        has_won = any(preference.outcome == "win" for preference in now.preferences)
        if has_risen or has_won or now.passed > before.passed or len({a.passed for a in pair.before.record}) > 1:
            return True
    return False


def _failed(answer: Answer) -> bool | None:
    return not answer.grade.passed if is_evidence(answer) else None
