"""The modes that end in a verdict: find the baseline and the labels, build the job, run it, and publish the run."""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from ciel_eval.action.baseline import ArtifactHistory, NotCompared, find_baseline
from ciel_eval.action.context import Context, as_failure
from ciel_eval.action.environment import user_runtime, ways_out
from ciel_eval.action.publishing import Publisher
from ciel_eval.action.suite import RequestedSuite, read_shards, read_suite
from ciel_eval.core.errors import CielEvalError, UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Review
from ciel_eval.github.baselines import BranchArtifacts
from ciel_eval.github.commits import baseline_branches
from ciel_eval.github.reviews import Reviews
from ciel_eval.pipeline.baseline import read_baseline
from ciel_eval.pipeline.decide import merge
from ciel_eval.pipeline.deliver import finish
from ciel_eval.pipeline.evaluate import evaluate, not_evaluated
from ciel_eval.pipeline.git_baseline import with_git_baseline
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.pipeline.naming import reproduce_command
from ciel_eval.report.overview import verdict_of
from ciel_eval.runner.runner import plain_progress

_PARTIAL = "A run with 'only' or 'skip' is no baseline for one with more cases, and is left out of the history."
_UNSAFE_EVENT = "pull_request_target gives a fork's code your secrets; use pull_request."


@dataclass
class Parts:
    """What the job is built from. A failure leaves the rest empty, and is reported with all that was found."""

    runtime: Runtime
    failure: CielEvalError | None = None
    baseline: Baseline | None = None
    no_baseline: str | None = None
    shards: list[tuple[str, Run]] = field(default_factory=list)

    @property
    def baseline_commit(self) -> str | None:
        compared = self.baseline.ref if self.baseline else self.shards[0][1].baseline if self.shards else None
        return compared.origin.commit if compared else None


def evaluate_suite(context: Context) -> int:
    event, suite = context.event, read_suite(context)
    artifacts = BranchArtifacts(context.api, suite.artifact, baseline_branches(event))
    history = ArtifactHistory(context, recording=event.on_default_branch and not suite.trial)
    parts = _gather(context, suite, artifacts, history)
    reviews = Reviews(context.api, event, suite.artifact, context.inputs.baseline_wait, context.step.log)
    review = reviews.labels_only() if parts.failure or suite.settings.shard else reviews.read(parts.baseline_commit)
    job = _job(context, suite, parts, review, history)
    run, failure = _run(context, job, parts)
    exit_code = verdict_of(run).exit_code

    if not suite.settings.shard and (history.recording or suite.to_merge):
        history.inherit(artifacts)
    warnings = [*context.warnings, *reviews.warnings, *(reviews.problems if exit_code else ())]
    warnings += [_UNSAFE_EVENT] * (event.name == "pull_request_target")
    warnings += [_PARTIAL] * suite.trial
    warnings += ways_out(context, run, failure)
    run.warnings = list(dict.fromkeys([*run.warnings, *map(context.runtime.secrets.mask, warnings)]))
    trial = suite.trial or event.on_feature_branch
    unwritten = finish(run, job, record=history.recording, trial=trial, embed_warnings=True).failure
    if unwritten:
        run.warnings.append(context.runtime.secrets.mask(f"The step fails, as a file was not written: {unwritten}."))
    Publisher(context, suite, run).publish(history, is_named=suite.name_is_sure or not (failure and exit_code))
    if exit_code:
        return failure.exit_code if failure else exit_code
    return unwritten.exit_code if unwritten else 0


def _gather(context: Context, suite: RequestedSuite, artifacts: BranchArtifacts, history: ArtifactHistory) -> Parts:
    parts, file = Parts(context.runtime, suite.failure), context.inputs.baseline
    if parts.failure:
        return parts
    try:
        history.add_file(suite.settings.history)
        if suite.to_merge:
            parts.shards = read_shards(context, suite.to_merge)
        if context.inputs.git_baseline:
            if parts.shards:
                raise UsageError("input baseline: git:REF cannot serve a merge of shards; name a results file")
        elif file:
            parts.baseline = read_baseline(file, suite.mode)
        elif parts.shards:
            parts.no_baseline = None if parts.shards[0][1].baseline else "the shards had no baseline"
        elif isinstance(found := find_baseline(context, suite, artifacts), NotCompared):
            parts.no_baseline = found.reason
        else:
            parts.baseline = Baseline(found.run, found.source, found.behind)
            history.borrow(found.archive)
        if parts.no_baseline and _requires_baseline(context):
            raise CielEvalError(f"'require-baseline' is set, and {parts.no_baseline}")
        if not parts.shards:
            parts.runtime = user_runtime(context, suite.settings.python)
    except Exception as error:
        parts.failure = as_failure(error, context.runtime.env)
        parts.failure.may_quote = False  # no dataset has been read yet
    return parts


def _requires_baseline(context: Context) -> bool:
    """The default branch has to be able to make the first one."""
    return context.inputs.require_baseline and not context.event.on_default_branch


def _job(context: Context, suite: RequestedSuite, parts: Parts, review: Review, history: ArtifactHistory) -> Job:
    compared = bool(parts.baseline or context.inputs.baseline)
    return Job(
        replace(suite.settings, python=None, history=history.path),  # the runtime has the Python
        parts.runtime,
        mode=suite.mode,
        origin=replace(context.event.origin, files_url=context.files_url),
        baseline=parts.baseline,
        no_baseline=None if parts.failure else parts.no_baseline,
        require_baseline=_requires_baseline(context),
        threshold_is_floor=_threshold_is_floor(suite),
        review=review,
        keep_records=history.recording,
        scheduled=context.event.name == "schedule",
        reproduce=None if parts.failure or parts.shards else _reproduce(context, suite, compared=compared),
        log=context.step.log,
        progress=plain_progress(context.step.log),
    )


def _threshold_is_floor(suite: RequestedSuite) -> bool:
    """As an input it holds with a baseline too."""
    return "threshold" in suite.settings.flags and "threshold" in suite.settings.chosen


def _run(context: Context, job: Job, parts: Parts) -> tuple[Run, CielEvalError | None]:
    failure = parts.failure
    if failure is None:
        try:
            if ref := context.inputs.git_baseline:
                job = with_git_baseline(job, ref, context.step.log)
            return (merge(job, parts.shards) if parts.shards else evaluate(job)), None
        except Exception as error:
            failure = as_failure(error, job.runtime.env)
    return not_evaluated(job, failure), failure


def _reproduce(context: Context, suite: RequestedSuite, *, compared: bool) -> str:
    settings, inputs = suite.settings, context.inputs
    words = [{"evaluate": "regression" if compared else "run"}.get(inputs.mode, inputs.mode)]
    if compared:
        words += ["--baseline", str(inputs.baseline or "github")]
        if _threshold_is_floor(suite) and "pass_rate" not in settings.min:
            words += ["--min", f"pass_rate={settings.threshold:g}"]
    command, folder = reproduce_command(settings, *words), context.in_repository(Path())
    return command if folder in (".", "") else f"cd {shlex.quote(folder)} && {command}"
