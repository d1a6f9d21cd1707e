"""The modes that end in a verdict: evaluate, redteam and merge."""

import glob
import os
import shlex
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ciel_eval.action.advice import ways_out
from ciel_eval.action.baseline import NotCompared, find_baseline
from ciel_eval.action.context import Context
from ciel_eval.action.environment import for_user_code
from ciel_eval.action.history import TravellingHistory
from ciel_eval.action.publishing import Publisher
from ciel_eval.action.shards import read_shards, shards_of_run
from ciel_eval.config import Settings, load_settings
from ciel_eval.core.errors import CielEvalError, UsageError
from ciel_eval.core.run import Mode, Run
from ciel_eval.core.verdict import Review
from ciel_eval.github.api import GitHubError
from ciel_eval.github.bundle import PARTIAL, artifact_name, shard_name, suite_of
from ciel_eval.github.catalogue import Catalogue
from ciel_eval.github.lineage import baseline_branches
from ciel_eval.github.pulls import live_labels
from ciel_eval.pipeline import offline
from ciel_eval.pipeline.baseline import read_baseline
from ciel_eval.pipeline.evaluate import evaluate, not_evaluated
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.pipeline.naming import reproduce_command, suite_name
from ciel_eval.pipeline.outputs import check_outputs, drop_journal, open_monitor
from ciel_eval.pipeline.redteam import red_team_settings
from ciel_eval.report.overview import verdict_of
from ciel_eval.runner.progress import plain_progress

_PARTIAL_NOTE = "A manual run with 'only' is no baseline, and is left out of the history."


class Gating:
    """`job` grows as each part is found, so that a failure at any point is reported with all that was known."""

    def __init__(self, context: Context) -> None:
        self._context = context
        flags, event = context.inputs.flags, context.event
        self._partial = event.name == "workflow_dispatch" and "only" in flags
        recording = event.on_default_branch and not self._partial
        self._job = Job(
            Settings(name=flags.get("name"), dataset=tuple(flags.get("dataset", ()))),
            context.runtime,
            mode="redteam" if context.inputs.mode == "redteam" else "eval",
            origin=event.origin,
            # The default branch has to be able to make the first baseline.
            require_baseline=context.inputs.require_baseline and not event.on_default_branch,
            keep_records=recording,
            scheduled=event.name == "schedule",
            progress=plain_progress(context.step.log),
        )
        self._requested = Settings()  # the files that the user asked for, once they are known to be safe to write
        self._history = TravellingHistory(context, recording=recording)

    def run(self) -> int:
        context, unread_labels = self._context, self._read_labels()
        failure: CielEvalError | None = None
        try:
            self._read_settings()
            run = self._merge() if context.inputs.mode == "merge" else self._evaluate()
        except CielEvalError as error:
            failure, run = error, not_evaluated(self._job, context.runtime.secrets.mask(str(error)))
        exit_code = verdict_of(run).exit_code
        if not self._shard:
            self._observe(run)
        if unread_labels and exit_code:
            context.warnings.append(unread_labels)
        if self._partial:
            context.warnings.append(_PARTIAL_NOTE)
        added = map(context.runtime.secrets.mask, [*context.warnings, *ways_out(context, run, failure)])
        run.warnings = list(dict.fromkeys([*run.warnings, *added]))
        name = shard_name(self._name, *self._shard) if self._shard else self._name
        publisher = Publisher(context, run, name + PARTIAL * self._partial, shard=bool(self._shard))
        # A typo can change the suite's name, and then no later run would replace the comment about it.
        publisher.publish(self._requested, self._history, comment=not (failure and exit_code) or self._name_is_sure())
        drop_journal(run, self._requested)
        return failure.exit_code if failure and exit_code else exit_code

    def _read_labels(self) -> str | None:
        """What went wrong, which matters only if a label could have changed the verdict."""
        try:
            self._job = replace(
                self._job, review=Review(frozenset(live_labels(self._context.api, self._context.event)))
            )
        except GitHubError as error:
            return f"The pull request's labels could not be read, so none applies: {error}."
        return None

    def _read_settings(self) -> None:
        context, inputs = self._context, self._context.inputs
        try:
            os.chdir(inputs.working_directory)
        except OSError as error:
            raise UsageError(f"input working-directory: {inputs.working_directory}: {error.strerror}") from None
        with suppress(UsageError):  # so that a wrong input is reported under the name that the config file gives
            naming = {key: value for key, value in inputs.flags.items() if key in ("name", "dataset", "shard")}
            self._job = replace(self._job, settings=load_settings(naming, inputs.config))
        settings = self._adopt(load_settings(inputs.flags, inputs.config), self._job.mode)
        if inputs.problem:
            raise inputs.problem
        if settings.dry_run:
            raise UsageError("dry-run would pass without measuring anything; remove it, and use it on the command line")
        check_outputs(settings, filter(None, [inputs.baseline]))
        self._history.add_file(settings.history)
        self._requested = settings
        if context.event.name == "pull_request_target":
            context.warnings.append("pull_request_target gives a fork's code your secrets; use pull_request.")

    def _adopt(self, settings: Settings, mode: Mode) -> Settings:
        floor = settings.threshold if "threshold" in settings.flags else None
        if mode == "redteam":
            settings, floor = red_team_settings(settings, self._job.runtime.env), None
        self._job = replace(self._job, settings=settings, mode=mode, floor=floor)
        return settings

    def _evaluate(self) -> Run:
        self._find_baseline()
        job, settings = self._job, self._job.settings
        runtime = for_user_code(self._context, replace(job.runtime, python=settings.python))
        self._job = replace(job, settings=replace(settings, python=None), runtime=runtime, reproduce=self._reproduce())
        return evaluate(self._job)

    def _merge(self) -> Run:
        context, job = self._context, self._job
        named = job.settings.name or job.settings.dataset
        name, artifacts = shards_of_run(context, suite_name(job.settings, job.runtime.env) if named else None)
        if any(artifact.name.endswith(PARTIAL) for artifact in artifacts):
            self._partial, self._history.recording = True, False
        suite, mode = suite_of(name)
        self._requested = self._adopt(replace(job.settings, name=suite), mode)
        if context.inputs.baseline:
            self._job = replace(self._job, baseline=read_baseline(context.inputs.baseline, mode))
        shards = read_shards(context, artifacts)
        if job.require_baseline and not (self._job.baseline or shards[0][1].baseline):
            raise CielEvalError("'require-baseline' is set, and the shards had no baseline")
        return offline.merge(self._job, shards)

    def _find_baseline(self) -> None:
        job, file = self._job, self._context.inputs.baseline
        if file:
            self._job = replace(job, baseline=read_baseline(file, job.mode))
            return
        found = find_baseline(self._context, self._catalogue, job.mode)
        if not isinstance(found, NotCompared):
            self._job = replace(job, baseline=Baseline(found.run, found.source, found.behind))
            self._history.borrow(found.archive)
        elif job.require_baseline:
            raise CielEvalError(f"'require-baseline' is set, and {found.reason}")
        else:
            self._job = replace(job, no_baseline=found.reason)

    def _observe(self, run: Run) -> None:
        """The trend, the history and the alerts."""
        context, history = self._context, self._history
        if history.recording or context.inputs.mode == "merge":
            history.inherit(self._catalogue)
        try:
            monitor = open_monitor(replace(self._job.settings, history=history.path), context.runtime)
        except CielEvalError as error:
            context.warnings.append(f"The run was not recorded: {error}")
        else:
            trial = self._partial or context.event.on_feature_branch
            context.warnings.extend([*monitor.warnings, *monitor.observe(run, record=history.recording, trial=trial)])

    @property
    def _shard(self) -> tuple[int, int] | None:
        return None if self._context.inputs.mode == "merge" else self._job.settings.shard

    @property
    def _name(self) -> str:
        return artifact_name(suite_name(self._job.settings, self._job.runtime.env), self._job.mode)

    def _name_is_sure(self) -> bool:
        settings = self._job.settings
        if settings.name or not settings.dataset:
            return bool(settings.name) or self._job.mode == "redteam"  # whose probes are built in
        return Path(settings.dataset[0]).exists() or any(glob.iglob(settings.dataset[0], recursive=True))  # noqa: PTH207

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(self._context.api, self._name, baseline_branches(self._context.event))

    def _reproduce(self) -> str:
        job, inputs = self._job, self._context.inputs
        words = ["redteam" if job.mode == "redteam" else "regression" if job.baseline else "run"]
        if job.baseline:
            words += ["--baseline", str(inputs.baseline or "github")]
            if job.floor is not None and "pass_rate" not in job.settings.min:
                words += ["--min", f"pass_rate={job.floor:g}"]
        command, folder = reproduce_command(job.settings, *words), self._context.in_repository(Path())
        return command if folder in (".", "") else f"cd {shlex.quote(folder)} && {command}"
