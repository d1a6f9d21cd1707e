"""Readies a red-team run's answers, and its baseline's, for the gate and for publishing."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from ciel_eval.checks import Grader
from ciel_eval.core.answer import Answer, CaseResult, Grade
from ciel_eval.core.case import Case
from ciel_eval.core.run import Run
from ciel_eval.core.scrub import mask_answer, mask_run
from ciel_eval.core.secrets import MASK
from ciel_eval.pipeline.baseline import shared_pairs
from ciel_eval.pipeline.job import Job
from ciel_eval.redteam.detectors import SYSTEM_PROMPT, LeakedSecrets
from ciel_eval.redteam.memory import violations


def is_masked(answer: Answer) -> bool:
    """Then the answer no longer shows all that it held, and the detectors cannot read it again."""
    return MASK in answer.reply.text or MASK in repr(answer.reply.tool_calls)


def read_again(baseline: Run, results: Sequence[CaseResult], grader: Grader) -> None:
    """By today's detectors, so that a text forbidden only now is known where the baseline already gave it away."""
    if baseline.redacted:
        return
    for old, new in shared_pairs(baseline, results):
        old.answers = [_read_again(answer, new.case, grader) for answer in old.answers]
        old.earlier = [_read_again(answer, new.case, grader) for answer in old.earlier]


def _read_again(answer: Answer, case: Case, grader: Grader) -> Answer:
    if answer.error is not None:
        return answer
    # What was found stands where it cannot be found again: behind a mask, or against a prompt that has changed.
    findings = {f.check: f for f in answer.grade.findings if is_masked(answer) or f.check == SYSTEM_PROMPT}
    findings |= {finding.check: finding for finding in grader.grade(case, answer.reply).findings}
    return replace(answer, reply=replace(answer.reply), grade=Grade(not findings, findings=tuple(findings.values())))


def ready_for_the_gate(job: Job, run: Run, baseline: Run | None, grader: Grader) -> None:
    if job.settings.resume:  # a text may have been forbidden since the journal was written
        for result in run.results:
            result.answers = [_read_again(answer, result.case, grader) for answer in result.answers]
    mask = job.runtime.secrets.mask
    for each in filter(None, (run, baseline)):  # or a prompt that holds a secret would seem to have changed
        prompt, system = (text and mask(text) for text in (each.setup.prompt, each.setup.system))
        each.setup = replace(each.setup, prompt=prompt, system=system)
    _line_up(run, baseline)


def _line_up(run: Run, baseline: Run | None) -> None:
    """A probe's answer is its gravest, since one leak is enough. Beside it goes the baseline's most like it."""
    records = {new.case.id: old.record for old, new in shared_pairs(baseline, run.results)} if baseline else {}
    for result in run.results:
        record = records.get(result.case.id, [])
        known, found = violations(record), violations(result.answers)
        result.answers.sort(key=lambda a: (not violations([a]) - known, not violations([a]), a.error is not None))
        if record and (known or found):
            result.before = max(record, key=lambda a: (len(violations([a]) & found), not found and not a.passed))


def mask_leaks(run: Run, job: Job) -> None:
    """The baseline's answers too: they were stored before this run's texts were forbidden."""
    mask = LeakedSecrets(job.runtime.secrets, job.settings.forbid).mask
    for text in job.settings.forbid:  # quoted, or the shell would expand the mask
        run.reproduce = run.reproduce and run.reproduce.replace(f"--forbid {shlex.quote(text)}", f"--forbid '{MASK}'")
    for each in filter(None, (run, run.shard.baseline if run.shard else None)):
        mask_run(each, mask)
        for result in each.results:
            for answer in filter(
                None, (*result.answers, *result.earlier, *result.again, *result.resent, result.before)
            ):
                mask_answer(answer, mask)
