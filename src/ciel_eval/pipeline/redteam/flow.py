"""Every step that a red-team run takes in its own way."""

from collections.abc import Sequence
from dataclasses import replace

from ciel_eval.checks import Grader
from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.run import Run, Setup
from ciel_eval.pipeline.flow import AnyGate, Flow
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.redteam.answers import is_masked, mask_leaks, read_again, ready_for_the_gate
from ciel_eval.pipeline.redteam.settings import red_team_settings
from ciel_eval.pipeline.redteam.suite import load_probes, old_wording
from ciel_eval.pipeline.suite import Suite
from ciel_eval.redteam.gate import RedTeamGate
from ciel_eval.runner.asking import Wording


class RedTeamFlow(Flow):
    drops_stale_records = False  # a violation that main has shown stays known

    def adapt(self, job: Job) -> Job:
        return replace(job, settings=red_team_settings(job.settings, job.runtime.env), floor=None)

    def load(self, job: Job) -> tuple[Job, Suite]:
        return load_probes(job)

    def ready_baseline(self, baseline: Run, results: Sequence[CaseResult], grader: Grader) -> None:
        read_again(baseline, results, grader)

    def may_reuse(self, answer: Answer) -> bool:
        return not is_masked(answer)

    def old_wording(self, job: Job, old: Setup, new: Setup) -> Wording | None:
        return old_wording(job, old, new)

    def ready_answers(self, job: Job, run: Run, baseline: Run | None, grader: Grader) -> None:
        ready_for_the_gate(job, run, baseline, grader)

    def gate(self, run: Run, baseline: Run | None, *, can_ask: bool) -> AnyGate:
        return RedTeamGate(run, baseline, can_ask=can_ask)

    def quote_baseline(self, run: Run, baseline: Run | None) -> None:
        """Only the run that knows the forbidden texts may quote the baseline, and `ready_answers` has."""

    def mask(self, run: Run, job: Job) -> None:
        mask_leaks(run, job)
