"""Notices a model that a variable gave to both sides of a `git:` comparison, which so cannot show its change."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ciel_eval.core.errors import CielEvalError
from ciel_eval.core.run import Run
from ciel_eval.core.secrets import env_assignments
from ciel_eval.core.verdict import Reason
from ciel_eval.files import MEGABYTE, read_text
from ciel_eval.github.git import git
from ciel_eval.pipeline.job import Job


def shared_models(job: Job, run: Run) -> Iterator[Reason]:
    """Name each such model, unless the base commit itself gives the variable that value."""
    if not (job.baseline and job.baseline.variant and (commit := job.baseline.run.origin.commit)):
        return
    from ciel_eval.explain.placing import variable_holding

    for model in sorted(run.models_called & job.baseline.run.models_called):
        name = variable_holding(model, variables_of(job))
        if name and not _is_set_at(commit, name, model):
            yield Reason("shared_model", values={"model": model, "variable": name})


def variables_of(job: Job) -> Mapping[str, str]:
    """The variables that a target has, or may load from `.env`."""
    try:
        loaded = env_assignments(read_text(job.tree / job.settings.folder / ".env", "file", MEGABYTE))
    except CielEvalError:
        loaded = {}
    return {**loaded, **job.runtime.env}


def _is_set_at(commit: str, name: str, model: str) -> bool:
    with suppress(CielEvalError):  # as git fails when nothing matches
        lines = git("grep", "-h", "-I", "-i", "-w", "-F", "-e", name, commit, "--", ":/", ":(top,exclude)*.md")
        return bool(re.search(rf"(?<![\w.]){re.escape(model)}(?![\w-]|\.\d)", lines))
    return False
