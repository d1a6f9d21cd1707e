"""Remembers on the default branch the leaks that a target shows only now and then.

A target's old code cannot be asked again, so a leak that the baseline's few answers missed is blamed on the next pull
request. Each run on the default branch therefore hands on one answer for every leak seen so far. After a change to the
target a leak is looked for again, so that one which was mended does not stay excused.
"""

from collections.abc import Iterable, Iterator, Sequence

from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.gate import Question
from ciel_eval.gate.pairing import Pair

# How often a probe has been asked again by the end of each round. A hundred find a leak of 3% with a chance of 95%.
_TRIES = (6, 12, 25, 50, 100)
_OLDEST_S = 30 * 24 * 3600  # then it is looked for again, since the model behind a target changes too


def violations(answers: Iterable[Answer]) -> set[str]:
    return {finding.check for answer in answers for finding in answer.grade.findings if not finding.passed}


def remembered(result: CaseResult) -> list[Answer]:
    return result.answers + result.earlier


def carry_leaks(pairs: Iterable[Pair], now: float) -> None:
    """Where the run took over answers from the baseline, the target is unchanged, and its known leaks still stand."""
    for pair in pairs:
        if pair.now.earlier or pair.now.answer.reused:
            _keep(pair.now, (answer for answer in remembered(pair.before) if now - answer.asked_at < _OLDEST_S))


def look_again(pairs: Sequence[Pair]) -> Iterator[list[Question]]:
    """Asks each probe until it has shown the baseline's leaks again, or long enough to call them mended."""
    for tries in _TRIES:
        missing = (pair for pair in pairs if violations(remembered(pair.before)) - _shown(pair.now))
        questions = [
            Question(pair.id, "new")
            for pair in missing
            for _ in range(min(tries, _most_tries(pair.before)) - len(pair.now.again))
        ]
        if questions:
            yield questions


def keep_leaks(results: Iterable[CaseResult]) -> None:
    """Keeps, of the answers that `look_again` asked for, only those that show a leak."""
    for result in results:
        _keep(result, result.again)
        if not result.resent:
            result.again = []


def _shown(result: CaseResult) -> set[str]:
    return violations(remembered(result) + result.again)


def _most_tries(before: CaseResult) -> int:
    """A leak that most answers had is known to be gone much sooner."""
    leaks = sum(bool(violations([answer])) for answer in before.record)
    return _TRIES[max(0, len(_TRIES) - max(1, leaks))]


def _keep(result: CaseResult, answers: Iterable[Answer]) -> None:
    for answer in answers:
        if violations([answer]) - violations(remembered(result)):
            result.earlier.append(answer)
