"""The modes that end in a verdict: find the baseline and the labels, build the job, run it, and publish the run."""

import shlex
from dataclasses import replace
from pathlib import Path

from ciel_eval.action.baseline import BaselineFinder, Unevaluated, evaluate_both
from ciel_eval.action.context import Context, as_failure
from ciel_eval.action.environment import advice_on, user_runtime
from ciel_eval.action.history import ArtifactHistory
from ciel_eval.action.publishing import Publisher
from ciel_eval.action.suite import read_shards, read_suite
from ciel_eval.core.errors import CielEvalError
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Review
from ciel_eval.github.baselines import BranchArtifacts
from ciel_eval.github.reviews import Reviews
from ciel_eval.pipeline.decide import not_evaluated
from ciel_eval.pipeline.decide.stored import merge_shards
from ciel_eval.pipeline.deliver import Delivery
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.pipeline.naming import reproduce_command
from ciel_eval.pipeline.run import evaluate, run_job
from ciel_eval.report.overview import verdict_of
from ciel_eval.runner.runner import plain_progress

_PARTIAL = "A run with 'only' or 'skip' is no baseline for one with more cases, and is left out of the history."
_UNSAFE_EVENT = "pull_request_target gives a fork's code your secrets; use pull_request."


class Evaluation:
    """A failure on the way is kept, and not raised, so that it is reported with all that was found before it."""

    def __init__(self, context: Context) -> None:
        event, suite = context.event, read_suite(context)
        self._context, self._suite, self._failure = context, suite, suite.failure
        in_queue = event.name == "merge_group"
        self._artifacts = BranchArtifacts(context.api, suite.artifact, event.baseline_branches, in_queue=in_queue)
        self._history = ArtifactHistory(context, recording=event.on_default_branch and not suite.trial)
        self._reviews = Reviews(context.api, event, suite.artifact, context.inputs.baseline_wait, context.step.log)
        self._runtime = context.runtime
        self._base: Baseline | Unevaluated | None = None
        self._shards: list[tuple[str, Run]] = []
        # The default branch has to make the first baseline.
        self._requires_baseline = context.inputs.require_baseline and not event.on_default_branch
        # As an input, `threshold` sets a least pass rate even where there is a baseline.
        self._threshold_is_floor = "threshold" in suite.settings.flags and "threshold" in suite.settings.chosen

    def run(self) -> int:
        """Run the suite, publish its verdict, and return the step's exit code."""
        context, suite = self._context, self._suite
        if not self._failure:
            self._gather()
        delivery = Delivery(None, record=self._history.recording, trial=suite.trial or context.event.on_feature_branch)
        delivered = run_job(self._job(), delivery, self._make_run)
        run, unwritten, exit_code = delivered.run, delivered.failure, verdict_of(delivered.run).exit_code
        if unwritten:
            run.warnings.append(
                context.runtime.secrets.mask(f"The step fails, as a file was not written: {unwritten}.")
            )
        is_named = suite.name_is_sure or not (self._failure and exit_code)
        Publisher(context, suite, run).publish(self._history, is_named=is_named)
        if exit_code:
            return self._failure.exit_code if self._failure else exit_code
        return unwritten.exit_code if unwritten else 0

    def _gather(self) -> None:
        """Fetch the shards and the baseline, and install the requirements."""
        context, suite = self._context, self._suite
        try:
            self._history.add_file(suite.settings.history)
            self._shards = read_shards(context, suite.to_merge)
            if not self._shards or (context.inputs.baseline and not context.inputs.git_baseline):
                self._base = BaselineFinder(context, suite, self._artifacts, self._reviews, self._history).find()
            elif self._requires_baseline and not self._shards[0][1].baseline:
                raise CielEvalError("'require-baseline' is set, and the shards had no baseline")
            if not self._shards:
                self._runtime = user_runtime(context, suite.settings.python)
        except Exception as error:
            self._failure = as_failure(error, context.runtime.env)
            self._failure.may_quote = False  # no dataset has been read yet

    def _job(self) -> Job:
        context, base, shards = self._context, self._base, self._shards
        return Job(
            replace(self._suite.settings, python=None, history=self._history.path),  # the runtime has the Python
            self._runtime,
            mode=self._suite.mode,
            origin=replace(context.event.origin, files_url=context.files_url),
            baseline=base if isinstance(base, Baseline) else None,
            no_baseline=shards[0][1].no_baseline if shards and not base else None,
            require_baseline=self._requires_baseline,
            threshold_is_floor=self._threshold_is_floor,
            review=self._review(),
            keep_records=self._history.recording,
            scheduled=context.event.name == "schedule",
            reproduce=None if self._failure or shards else self._reproduce(base),
            log=context.step.log,
            progress=plain_progress(context.step.log),
        )

    def _review(self) -> Review:
        event = self._context.event
        review = self._reviews.read(decides=not (self._failure or self._suite.settings.shard))
        if event.on_default_branch and (commit := self._base_commit()):
            return replace(review, accepted_merge=self._reviews.accepted_between(commit, event.sha))
        return review

    def _base_commit(self) -> str | None:
        if isinstance(self._base, Unevaluated):
            return self._base.commit
        compared = self._base.ref if self._base else self._shards[0][1].baseline if self._shards else None
        return compared.origin.commit if compared else None

    def _make_run(self, job: Job) -> Run:
        """Decide, bring in the earlier runs' history, and add what the Action has to warn of."""
        context, suite, mask = self._context, self._suite, self._context.runtime.secrets.mask
        run = self._decide(job)
        if run.no_baseline and run.reproduce:
            run.reproduce = mask(self._reproduce(None))
        if not suite.settings.shard and (self._history.recording or suite.to_merge):
            self._history.inherit(self._artifacts)
        warnings = [*context.warnings, *(self._reviews.problems if verdict_of(run).exit_code else ())]
        warnings += [_UNSAFE_EVENT] * (context.event.name == "pull_request_target")
        warnings += [_PARTIAL] * suite.trial
        run.warnings += map(mask, (*warnings, *advice_on(context, run, self._failure)))
        return run

    def _decide(self, job: Job) -> Run:
        if self._failure is None:
            try:
                if isinstance(self._base, Unevaluated):
                    return evaluate_both(self._context, job, self._base)
                return merge_shards(job, self._shards) if self._shards else evaluate(job)
            except Exception as error:
                self._failure = as_failure(error, job.runtime.env)
        return not_evaluated(job, self._failure)

    def _reproduce(self, base: Baseline | Unevaluated | None) -> str:
        """Write the command that gives this verdict on a developer's machine."""
        settings, inputs = self._suite.settings, self._context.inputs
        words = [{"evaluate": "regression" if base else "run"}.get(inputs.mode, inputs.mode)]
        if base:
            baseline = f"git:{base.commit[:12]}" if isinstance(base, Unevaluated) else str(inputs.baseline or "github")
            words += ["--baseline", baseline]
            if self._threshold_is_floor and "pass_rate" not in settings.min:
                words += ["--min", f"pass_rate={settings.threshold:g}"]
        command, folder = reproduce_command(settings, *words), self._context.in_repository(Path())
        return command if folder in (".", "") else f"cd {shlex.quote(folder)} && {command}"
