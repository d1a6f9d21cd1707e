"""The steps in which a quality run and a red-team run differ. No other file of the pipeline asks which it is."""

from collections.abc import Sequence
from typing import Protocol

from ciel_eval.checks import Grader
from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.run import Mode, Run, Setup
from ciel_eval.core.scrub import mask_run
from ciel_eval.core.verdict import Review, Verdict
from ciel_eval.gate import Gate, Question
from ciel_eval.pipeline.baseline import shared_pairs
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.suite import Suite, load_suite
from ciel_eval.runner.asking import Wording
from ciel_eval.templates import Prompt


class AnyGate(Protocol):
    def questions(self) -> list[Question]: ...

    def verdict(self, review: Review | None = None) -> Verdict: ...


class Flow:
    """The steps in their order, as a quality run takes them."""

    drops_stale_records = True

    def adapt(self, job: Job) -> Job:
        """Without the settings that belong to another kind of run."""
        return job

    def load(self, job: Job) -> tuple[Job, Suite]:
        """Also the job to go on with."""
        return job, load_suite(job)

    def ready_baseline(self, baseline: Run, results: Sequence[CaseResult], grader: Grader) -> None:
        """In place, before any of its answers is reused."""

    def may_reuse(self, answer: Answer) -> bool:
        return True

    def old_wording(self, job: Job, old: Setup, new: Setup) -> Wording | None:
        """The baseline's prompt, model and parameters. The address and the key are always this run's."""
        return Wording(lambda case: Prompt(old.prompt, old.system).messages(case), old.model, old.params, old=True)

    def ready_answers(self, job: Job, run: Run, baseline: Run | None, grader: Grader) -> None:
        """In place, between the first round and the gate."""

    def gate(self, run: Run, baseline: Run | None, *, can_ask: bool) -> AnyGate:
        return Gate(run, baseline, can_ask=can_ask)

    def quote_baseline(self, run: Run, baseline: Run | None) -> None:
        """Keeps the baseline's answer beside each one that differs from it."""
        for result in run.results:
            result.before = None
        for old, new in shared_pairs(baseline, run.results) if baseline else ():
            before = _typical(old.record)
            if _visible(before) != _visible(new.answer):
                new.before = before

    def mask(self, run: Run, job: Job) -> None:
        mask_run(run, job.runtime.secrets.mask)


def flow_of(mode: Mode) -> Flow:
    if mode == "eval":
        return Flow()
    from ciel_eval.pipeline.redteam.flow import RedTeamFlow

    return RedTeamFlow()


def _typical(record: list[Answer]) -> Answer:
    """The newest answer that agrees with most of the record."""
    margin = sum(1 if answer.passed else -1 for answer in record)
    return next(answer for answer in record if not margin or answer.passed == (margin > 0))


def _visible(answer: Answer) -> tuple[object, ...]:
    return answer.passed, answer.error, answer.reply.text, answer.reply.context, answer.reply.tool_calls
