"""Grades the baseline's stored answers by this run's checks, so that both sides are held to the same."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ciel_eval.checks import Grader
from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.run import Run
from ciel_eval.gate.pairing import Pair, Pairing


@dataclass(frozen=True, slots=True)
class Regrade:
    """A baseline's case, and those of its answers that are graded again."""

    pair: Pair
    answers: list[Answer]
    is_spot_check: bool = False  # no change is known, so the other answers stand if this one's outcome does

    @property
    def gradable(self) -> list[Answer]:
        return [answer for answer in self.answers if answer.has_reply]

    def regraded_pair(self, graded: Iterator[Answer], grader: Grader) -> Pair:
        """Take one answer from `graded` for each gradable one."""
        old, new = self.pair.before, self.pair.now
        ungraded = grader.ungraded(new.case)
        record = [next(graded) if answer.has_reply else replace(answer, grade=ungraded) for answer in self.answers]
        checks = [check.spec for check in grader.checks_of(new.case)]
        record = [_by_possible_checks(now, was, checks) for now, was in zip(record, self.answers, strict=True)]
        if self.is_spot_check and record[0].failed_checks == old.answer.failed_checks:
            record += old.record[1:]
        checks_changed = old.grading != new.grading or old.fingerprint == new.fingerprint
        new.passed_old_checks = checks_changed and old.passed and not record[0].passed
        own = len(old.answers)
        before = replace(old, answers=record[:own], earlier=record[own:], grading=new.grading)
        return Pair(new, before, None if self.pair.edit == "grading" else self.pair.edit)


def _by_possible_checks(regraded: Answer, stored: Answer, checks: Sequence[CheckSpec]) -> Answer:
    """Hold a coding agent's stored answer to the checks that can still read it, as its workspace is gone.

    As an error it would be no evidence at all, and adding a command to a case would hide a break of its other checks.
    """
    workspace, findings = stored.reply.workspace, regraded.grade.findings
    if stored.error is not None or workspace is None or workspace.serves(checks):
        return regraded
    grade = replace(stored.grade, passed=all(finding.passed for finding in findings), findings=findings)
    return replace(regraded, grade=grade, error=None, error_kind=None)


def find_regrades(run: Run, baseline: Run, pairing: Pairing, grader: Grader) -> list[Regrade]:
    """List the baseline's cases that must be graded again. Where an answer's text is gone, its old grade stands."""
    regrades = []
    for pair in pairing.matched:
        old, case = pair.before, pair.now.case
        if pair.edit == "inputs" or not pair.now.grading or not is_readable(old, baseline):
            continue
        if _is_graded_otherwise(pair, run, baseline):
            # A judge costs money, so where one is needed the record starts afresh from its first answer.
            regrades.append(Regrade(pair, old.record[:1] if grader.judge_calls(case) else old.record))
        elif _has_python_check(pair.now, run) and not grader.judge_calls(case):
            # Only its modules are in a digest, and it may read any other file.
            regrades.append(Regrade(pair, old.record[:1], is_spot_check=True))
    return regrades


def apply_regrades(pairing: Pairing, regrades: Iterable[Regrade], graded: Iterable[Answer], grader: Grader) -> Pairing:
    answers = iter(graded)
    return pairing.with_pairs(regrade.regraded_pair(answers, grader) for regrade in regrades)


def is_readable(result: CaseResult, run: Run) -> bool:
    """Say whether a case's stored answers are whole: neither redacted nor masked."""
    return not (run.redacted or any(answer.masked for answer in result.record))


def checks_named(result: CaseResult, run: Run) -> list[CheckSpec]:
    """List the checks that the suite, the case and its turns name."""
    on_turns = (check for turn in result.case.dialogue for check in turn.checks)
    return [*run.setup.grading.checks, *result.case.checks, *on_turns]


def _is_graded_otherwise(pair: Pair, run: Run, baseline: Run) -> bool:
    old, new = pair.before, pair.now
    if old.grading != new.grading or (pair.edit and old.fingerprint != new.fingerprint):
        return True
    # A finding is named by its check as it was written, and the gate compares findings by name.
    if not old.case_masked and {*map(str, checks_named(old, baseline))} != {*map(str, checks_named(new, run))}:
        return True
    # A Python check may read the case's metadata and the watched files, which are not in the digest of the checks.
    reads_otherwise = old.case.metadata != new.case.metadata or baseline.setup.code != run.setup.code
    return reads_otherwise and _has_python_check(new, run)


def _has_python_check(result: CaseResult, run: Run) -> bool:
    return any(check.name == "python" for check in checks_named(result, run))
