"""Works out which suite the step is about: its settings, its name and, for a merge, its shards."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ciel_eval.action.context import Context, as_failure
from ciel_eval.config import Settings, load_settings
from ciel_eval.core.errors import CielEvalError, UsageError
from ciel_eval.core.run import Mode, Run
from ciel_eval.github.artifacts import (
    PARTIAL,
    PREFIX,
    Artifact,
    artifact_name,
    artifact_names,
    artifacts_of_run,
    download,
    shard_name,
    suite_of,
    whole_of,
)
from ciel_eval.pipeline.deliver import check_outputs
from ciel_eval.pipeline.load.policy import own_settings
from ciel_eval.pipeline.naming import suite_names
from ciel_eval.pipeline.project_files import matching_files
from ciel_eval.store.history import read_history

_SHARD_IN_CONFIG = (
    "'shard' in the config file would pass without a verdict; make it an input of a matrix job, "
    "and add a job with 'mode: merge'"
)


@dataclass(frozen=True)
class RequestedSuite:
    settings: Settings  # with a `failure`, only as much as names the suite and keeps its cases private
    mode: Mode
    names: list[str]  # its own, and then those that its other datasets would give it
    failure: CielEvalError | None = None
    name_is_sure: bool = True  # a typo can change it, and no later run would replace a comment under that name
    trial: bool = False  # a manual run with the input `only` or `skip`
    to_merge: tuple[Artifact, ...] = ()

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def artifact(self) -> str:
        """The name under which the whole suite's results are looked for, and its comment is kept."""
        return artifact_name(self.name, self.mode)

    @property
    def upload_name(self) -> str:
        shard = self.settings.shard
        return (shard_name(self.artifact, *shard) if shard else self.artifact) + PARTIAL * self.trial


def read_suite(context: Context) -> RequestedSuite:
    """Read the settings. A failure is returned with all that could be read, to be reported under the suite's name."""
    inputs, env = context.inputs, context.runtime.env
    has_own_cases = inputs.mode == "redteam"  # its probes are built in
    mode: Mode = "redteam" if has_own_cases else "eval"
    trial = context.event.name == "workflow_dispatch" and bool({"only", "skip"} & inputs.flags.keys())
    shards: list[Artifact] = []
    failure = None
    try:
        settings = _load(context)
        if inputs.mode == "merge":
            named = settings.name or settings.dataset
            whole, shards = _shards_of_run(context, suite_names(settings, env)[0] if named else None)
            name, mode = suite_of(whole)
            settings = replace(settings, name=name, shard=None)
            trial = trial or any(shard.name.endswith(PARTIAL) for shard in shards)
        names = suite_names(settings, env)
        settings = own_settings(mode, settings, env)
        check_outputs(settings, filter(None, [inputs.baseline]))
        if settings.history and settings.history.exists():
            read_history(settings.history)  # refuses a file that is no history
    except Exception as error:
        settings, failure = _outline(context), as_failure(error, env)
        names, failure.may_quote = suite_names(settings, env), False  # no dataset has been read yet
    sure = _name_is_sure(settings) or (has_own_cases and not settings.dataset)
    return RequestedSuite(settings, mode, names, failure, sure, trial, tuple(shards))


def _load(context: Context) -> Settings:
    inputs = context.inputs
    try:
        os.chdir(inputs.working_directory)
    except OSError as error:
        raise UsageError(f"input working-directory: {inputs.working_directory}: {error.strerror}") from None
    settings = load_settings(inputs.flags, inputs.config)
    if inputs.problem:
        raise inputs.problem
    if settings.dry_run:
        raise UsageError("dry-run would pass without measuring anything; remove it, and use it on the command line")
    if settings.shard and "shard" not in inputs.flags and inputs.mode != "merge":
        raise UsageError(_SHARD_IN_CONFIG)
    return settings


def _outline(context: Context) -> Settings:
    """Return the settings that a report of a failure needs: the name, `redact` and the alerts, and no output file."""
    inputs = context.inputs
    settings = Settings(name=inputs.flags.get("name"), dataset=tuple(inputs.flags.get("dataset", ())))
    naming = {key: value for key, value in inputs.flags.items() if key in ("name", "dataset", "shard", "redact")}
    for flags in (naming, inputs.flags):
        with suppress(UsageError):
            settings = load_settings(flags, inputs.config)
    shard = settings.shard if "shard" in inputs.flags and inputs.mode != "merge" else None
    return replace(settings.without_outputs(), shard=shard)


def _name_is_sure(settings: Settings) -> bool:
    if settings.name or not settings.dataset:
        return bool(settings.name)
    return Path(settings.dataset[0]).exists() or bool(matching_files(settings.dataset[:1]))


def _shards_of_run(context: Context, suite: str | None) -> tuple[str, list[Artifact]]:
    """Return the merged artifact's name, and its shards. `suite` may be None if the run has shards of only one."""
    by_whole: dict[str, list[Artifact]] = {}
    for artifact in artifacts_of_run(context.api, context.event.run_id):
        if whole := whole_of(artifact.name):
            by_whole.setdefault(whole, []).append(artifact)
    wanted = artifact_names(suite) if suite else sorted(by_whole)
    names = [name for name in wanted if name in by_whole]
    choices = ", ".join(name.removeprefix(PREFIX) for name in sorted(by_whole))
    if not names:
        cure = f"it has shards of {choices}" if choices else "list the shards' job under 'needs'"
        raise CielEvalError(f"this workflow run has no shards{f' of {suite}' if suite else ''} to merge; {cure}")
    if len(names) > 1 and not suite:
        raise UsageError(f"this workflow run has shards of several suites; set the 'name' input to one of {choices}")
    return names[0], sorted(by_whole[names[0]], key=lambda artifact: artifact.name)


def read_shards(context: Context, artifacts: tuple[Artifact, ...]) -> list[tuple[str, Run]]:
    shards = []
    for artifact in artifacts:
        archive = download(context.api, artifact)
        if archive is None:
            raise CielEvalError(f"the artifact {artifact.name} has expired; run all the shards again")
        run = archive.results()
        if run.shard is None and run.aborted:
            raise CielEvalError(f"{artifact.name} was not evaluated: {run.aborted}")
        shards.append((artifact.name, run))
    return shards
