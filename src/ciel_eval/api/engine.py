"""Hands a Python caller's arguments to the command line's pipeline."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from warnings import warn

from ciel_eval.api.agent import AgentProvider
from ciel_eval.api.errors import as_value_error
from ciel_eval.api.home import Home
from ciel_eval.checks import suggestions
from ciel_eval.config import OPTIONS, Settings, load_settings
from ciel_eval.config.loading import PLURALS
from ciel_eval.core.case import Case
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Run
from ciel_eval.core.secrets import Secrets
from ciel_eval.pipeline.baseline import read_baseline
from ciel_eval.pipeline.deliver import finish, preflight
from ciel_eval.pipeline.evaluate import evaluate
from ciel_eval.pipeline.job import Job

_UNDECIDED = ("dry_run", "shard")  # they end without a verdict, which must not read as a pass
_OTHER_ANSWERERS = ("provider", "target")


def read_settings(given: Mapping[str, Any], config: Path | None, *, has_agent: bool) -> Settings:
    """Keyword arguments are read as flags are, and beat the config file."""
    flags = {PLURALS.get(key, key): value for key, value in given.items() if value is not None}
    for key in flags:
        if key not in OPTIONS:
            raise UsageError(f"unknown setting '{key}': {did_you_mean(key, OPTIONS)}")
        if has_agent and key in _OTHER_ANSWERERS:
            raise UsageError(f"the agent answers, so '{key}' has no effect; remove one of them")
    settings = load_settings(flags, config)
    for key in _UNDECIDED:
        if getattr(settings, key):
            raise UsageError(f"'{key}' decides nothing, so it is for the command line only; remove it")
    return replace(settings, concurrency=1) if has_agent and "concurrency" not in settings.chosen else settings


@dataclass
class Evaluation:
    job: Job
    agent: Any
    retriever: Any
    warnings: list[str]

    def run(self, home: Home | None = None) -> Run:
        """`home` is where the agent runs, if there is one."""
        job = self.job
        provider = AgentProvider(self.agent, self.retriever, job.settings, home) if home else None
        run = evaluate(replace(job, provider=provider))
        if provider:
            provider.score_retrieval(run)
        hints = suggestions(run)  # for a report; a program run with -W error would die of them
        self.warnings += [warning for warning in run.warnings if warning not in hints]
        finished = finish(run, job)
        if finished.failure:
            raise finished.failure
        self.warnings += finished.warnings
        return run


@contextmanager
def evaluation(
    settings: Settings,
    cases: Sequence[Case] | None,
    agent: Any,
    *,
    retriever: Any = None,
    baseline: Path | None = None,
    allow_unchecked: bool = False,
) -> Iterator[Evaluation]:
    runtime = Runtime(dict(os.environ), Secrets(os.environ))
    with as_value_error():
        base = read_baseline(baseline) if baseline else None
        job = Job(settings, runtime, baseline=base, require_overlap=True, cases=cases, allow_unchecked=allow_unchecked)
        pending = Evaluation(job, agent, retriever, preflight(job, [baseline] if baseline else []))
        try:
            yield pending
        finally:
            runtime.stop.set()  # an interrupt or a cancelled task must not leave the engine asking
    for warning in pending.warnings:
        warn(warning, stacklevel=4)
