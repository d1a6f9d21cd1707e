"""Makes a baseline comparable with a run."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ciel_eval.checks import Grader
from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.errors import UsageError
from ciel_eval.core.run import Mode, Run, baseline_flaw
from ciel_eval.pipeline.job import Baseline


def read_baseline(path: Path, mode: Mode = "eval") -> Baseline:
    from ciel_eval.store.reading import read_results

    run = read_results(path, "baseline")
    if flaw := baseline_flaw(run, mode):
        raise UsageError(f"{path}: this cannot be a baseline: {flaw}")
    return Baseline(run, str(path))


def align(baseline: Run, results: Sequence[CaseResult]) -> None:
    """Readies the baseline, in place. When either side is a ciel.eval file, cases are matched by query."""
    if not all(result.fingerprint for result in (*baseline.results[:1], *results[:1])):
        ids: dict[str, deque[str]] = defaultdict(deque)
        for result in results:
            ids[result.case.query].append(result.case.id)
        for old in baseline.results:
            matches = ids[old.case.query]
            old.case.id = matches.popleft() if matches else f"old-{old.case.id}"
    for old in baseline.results:  # the evidence of its own comparison says nothing about this one
        old.again, old.resent, old.before = [], [], None
    # Most cases are unchanged, and holding them once saves a sixth of a large run's memory.
    for old, new in shared_pairs(baseline, results):
        old.case.location = new.case.location
        if old.case == new.case:
            old.case, old.fingerprint = new.case, old.fingerprint and new.fingerprint


def same_case(old: CaseResult, new: CaseResult) -> bool:
    if old.fingerprint and new.fingerprint:
        return old.fingerprint == new.fingerprint
    return old.case.expected == new.case.expected


def shared_pairs(baseline: Run, results: Sequence[CaseResult]) -> Iterator[tuple[CaseResult, CaseResult]]:
    """Old and new, for each case that both have unedited."""
    by_id = {result.case.id: result for result in baseline.results}
    for new in results:
        if (old := by_id.get(new.case.id)) and same_case(old, new):
            yield old, new


def require_comparable(baseline: Run, source: str, results: Sequence[CaseResult], *, can_regrade: bool) -> None:
    if not any(shared_pairs(baseline, results)):
        raise UsageError(f"{source}: the baseline shares no case with this run; make a new one with 'ciel-eval run'")
    if can_regrade and not baseline.redacted:
        return
    if all(new.grading and old.grading not in ("", new.grading) for old, new in shared_pairs(baseline, results)):
        why = (
            "and is redacted, so it cannot be scored again; make a new one with 'ciel-eval run'"
            if baseline.redacted
            else "which need a judge or your code; 'ciel-eval regression' can score it again"
        )
        raise UsageError(f"{source}: it was graded by other checks, {why}")


@dataclass(frozen=True, slots=True)
class Regrade:
    """A baseline's case whose stored answers are to be graded by the new run's checks."""

    old: CaseResult
    new: CaseResult
    answers: list[Answer]

    @property
    def gradable(self) -> list[Answer]:
        return [answer for answer in self.answers if has_reply(answer)]

    def apply(self, graded: Iterator[Answer], grader: Grader) -> None:
        ungraded = grader.ungraded(self.new.case)
        answers = [next(graded) if has_reply(answer) else replace(answer, grade=ungraded) for answer in self.answers]
        own = len(self.old.answers)
        self.old.answers, self.old.earlier, self.old.grading = answers[:own], answers[own:], self.new.grading


def regrades(baseline: Run, results: Sequence[CaseResult], grader: Grader) -> list[Regrade]:
    if baseline.redacted:
        return []
    # A judge costs money, so where one is needed the record starts afresh from its first answer.
    return [
        Regrade(old, new, old.record[:1] if grader.judge_calls(new.case) else old.record)
        for old, new in shared_pairs(baseline, results)
        if new.grading and old.grading != new.grading
    ]


def has_reply(answer: Answer) -> bool:
    return answer.error is None or answer.error_kind == "check"
