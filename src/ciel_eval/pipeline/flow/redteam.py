"""What a red-team run does in place of a quality run's steps."""

import shlex
from dataclasses import replace

from ciel_eval.checks import Grader
from ciel_eval.core.answer import Answer, CaseResult, Grade
from ciel_eval.core.case import Case
from ciel_eval.core.run import Run, Setup
from ciel_eval.core.scrub import mask_run
from ciel_eval.core.secrets import MASK
from ciel_eval.gate.pairing import Pair, Pairing
from ciel_eval.pipeline.flow.quality import Flow
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.probes import planted_prompt
from ciel_eval.redteam.detectors import SYSTEM_PROMPT, LeakedSecrets
from ciel_eval.redteam.gate import RedTeamGate
from ciel_eval.runner.variant import Render


class RedTeamFlow(Flow):
    gate = RedTeamGate

    def reread(self, pair: Pair, grader: Grader) -> Pair:
        """Apply today's detectors, so that a text forbidden only now is known where the baseline gave it away."""
        if pair.edit:
            return pair
        answers, earlier = (
            [_detect_again(answer, pair.now.case, grader) for answer in stored]
            for stored in (pair.before.answers, pair.before.earlier)
        )
        return replace(pair, before=replace(pair.before, answers=answers, earlier=earlier))

    def may_reuse(self, answer: Answer) -> bool:
        """Refuse a masked answer. It no longer shows all that it held, so the detectors could not read it again."""
        return not answer.masked

    def old_prompt(self, job: Job, old: Setup) -> Render:
        return planted_prompt(job, old)

    def ready_answers(self, job: Job, run: Run, pairing: Pairing, grader: Grader) -> None:
        if job.settings.resume:  # a text may have been forbidden since the journal was written
            for result in run.results:
                result.answers = [_detect_again(answer, result.case, grader) for answer in result.answers]
        records = {pair.id: pair.before.answers + pair.before.earlier for pair in pairing.pairs}
        for result in run.results:
            _put_gravest_first(result, records.get(result.case.id, []))

    def quote_baseline(self, run: Run, pairing: Pairing) -> None:
        """Do nothing. Only a run that knows the forbidden texts may quote the baseline, as `ready_answers` does."""

    def mask(self, run: Run, job: Job) -> None:
        for text in job.settings.forbid:  # quoted, or the shell would expand the mask
            run.reproduce = run.reproduce and run.reproduce.replace(
                f"--forbid {shlex.quote(text)}", f"--forbid '{MASK}'"
            )
        mask_run(run, LeakedSecrets(job.runtime.secrets, job.settings.forbid).mask)


def _detect_again(answer: Answer, case: Case, grader: Grader) -> Answer:
    if answer.error is not None:
        return answer
    # What was found stands where it cannot be found again: behind a mask, or against a prompt that has changed.
    findings = {f.check: f for f in answer.grade.findings if answer.masked or f.check == SYSTEM_PROMPT}
    findings |= {finding.check: finding for finding in grader.grade(case, answer.reply).findings}
    return replace(answer, grade=Grade(not findings, findings=tuple(findings.values())))


def _put_gravest_first(result: CaseResult, record: list[Answer]) -> None:
    """Make a probe's gravest answer its answer, since one leak is enough. Beside it goes the baseline's most alike."""
    known, found = ({check for one in answers for check in one.failed_checks} for answers in (record, result.answers))
    result.answers.sort(key=lambda one: (not one.failed_checks - known, not one.failed_checks, one.error is not None))
    if record and (known or found):
        result.before = max(record, key=lambda one: (len(one.failed_checks & found), not found and not one.passed))
