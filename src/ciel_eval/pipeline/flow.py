"""What a quality run (the usual kind) and a red-team run do differently, once they are loaded."""

import shlex
from dataclasses import replace
from typing import Protocol

from ciel_eval.checks import Grader
from ciel_eval.core.answer import Answer, CaseResult, Grade, check_name
from ciel_eval.core.case import Case
from ciel_eval.core.run import Mode, Run, Setup
from ciel_eval.core.scrub import mask_run
from ciel_eval.core.secrets import MASK
from ciel_eval.core.verdict import Review, Verdict
from ciel_eval.gate import Gate, Question
from ciel_eval.gate.pairing import Pair, Pairing
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.probes import planted_prompt
from ciel_eval.redteam.detectors import SYSTEM_PROMPT, LeakedSecrets
from ciel_eval.redteam.gate import RedTeamGate
from ciel_eval.runner.variant import Render
from ciel_eval.templates import Prompt


class AnyGate(Protocol):
    def questions(self) -> list[Question]: ...

    def verdict(self, review: Review | None = None) -> Verdict: ...


class Flow:
    """A quality run's steps, in the order in which they are taken."""

    def reread(self, pair: Pair, grader: Grader) -> Pair:
        """Update the baseline's grades where their digests cannot tell that they are out of date."""
        return pair

    def may_reuse(self, answer: Answer) -> bool:
        return True

    def old_prompt(self, job: Job, old: Setup) -> Render:
        """Make the baseline's messages from the templates that it stored."""
        return lambda case: Prompt(old.prompt, old.system).messages(case)

    def ready_answers(self, job: Job, run: Run, pairing: Pairing, grader: Grader) -> None:
        """Complete the results, between the first round and the gate."""
        for result in run.results:
            result.tool_checks = tuple(map(check_name, grader.tool_checks(result.case)))

    def gate(
        self, run: Run, baseline: Run | None, pairing: Pairing, *, can_ask: bool = False, can_ask_old: bool = False
    ) -> AnyGate:
        return Gate(run, baseline, pairing, can_ask=can_ask, can_ask_old=can_ask_old)

    def quote_baseline(self, run: Run, pairing: Pairing) -> None:
        """Set each result's `before`, for the reports, where the baseline's answer looks different."""
        for result in run.results:
            result.before = None
        comparison = run.verdict.comparison if run.verdict else None
        losses = set(comparison.pairwise.losses if comparison and comparison.pairwise else ())
        for pair in pairing.matched:
            before = (_winner(pair) if pair.id in losses else None) or _typical(pair.before.record)
            # A report may show a later answer, where the first does not bear out the verdict.
            is_weighed = pair.id in losses or (comparison and pair.id in comparison.tallies)
            if is_weighed or _visible(before) != _visible(pair.now.answer):
                pair.now.before = before

    def mask(self, run: Run, job: Job) -> None:
        mask_run(run, job.runtime.secrets.mask)


class RedTeamFlow(Flow):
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
        """A masked answer no longer shows all that it held, so the detectors could not read it again."""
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

    def gate(
        self, run: Run, baseline: Run | None, pairing: Pairing, *, can_ask: bool = False, can_ask_old: bool = False
    ) -> AnyGate:
        return RedTeamGate(run, baseline, pairing, can_ask=can_ask, can_ask_old=can_ask_old)

    def quote_baseline(self, run: Run, pairing: Pairing) -> None:
        """Only a run that knows the forbidden texts may quote the baseline, so `ready_answers` does that."""

    def mask(self, run: Run, job: Job) -> None:
        for text in job.settings.forbid:  # quoted, or the shell would expand the mask
            run.reproduce = run.reproduce and run.reproduce.replace(
                f"--forbid {shlex.quote(text)}", f"--forbid '{MASK}'"
            )
        mask_run(run, LeakedSecrets(job.runtime.secrets, job.settings.forbid).mask)


def flow_of(mode: Mode) -> Flow:
    return RedTeamFlow() if mode == "redteam" else Flow()


def _typical(record: list[Answer]) -> Answer:
    """Pick the newest answer that agrees with most of the record, in its outcome and then in the checks it fails."""
    margin = sum(1 if answer.passed else -1 for answer in record)
    usual = [answer for answer in record if not margin or answer.passed == (margin > 0)]
    if not margin:
        return usual[0]
    return max(usual, key=lambda answer: sum(other.failed_checks == answer.failed_checks for other in usual))


def _winner(pair: Pair) -> Answer | None:
    """Find the baseline's answer that the case first lost to, since the judge's reason speaks of that one."""
    judged = (one for answer in (*pair.now.answers, *pair.now.again) for one in answer.preferences)
    place = next((one.baseline_index for one in judged if one.outcome == "loss"), None)
    return None if place is None else next(iter((pair.before.record + pair.now.resent)[place:]), None)


def _visible(answer: Answer) -> tuple[object, ...]:
    return answer.passed, answer.error, answer.reply.text, answer.reply.context, answer.reply.all_steps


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
