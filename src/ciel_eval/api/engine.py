"""Hands a Python caller's arguments to the command line's pipeline."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from warnings import warn

from ciel_eval.api.agent import AgentProvider, CallerThread, LocalCheck, name_of, version_of
from ciel_eval.api.cases import EvalCase, as_value_error, for_engine, several
from ciel_eval.checks import suggestions
from ciel_eval.config import OPTIONS, load_settings
from ciel_eval.config.loading import PLURALS
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Run
from ciel_eval.core.secrets import Secrets
from ciel_eval.pipeline.deliver import Delivery
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.roles import is_mock_model
from ciel_eval.pipeline.plan.baseline import read_baseline
from ciel_eval.pipeline.run import evaluate, run_job

_UNDECIDED = ("dry_run", "shard")  # they end without a verdict, which must not read as a pass
_OTHER_ANSWERERS = ("provider", "target")


class Evaluation:
    """Reads the arguments at once, and runs inside `started()`. Keyword arguments are read as flags are."""

    def __init__(
        self,
        given: Mapping[str, Any],
        config: Path | None,
        cases: Iterable[EvalCase] | None,
        agent: Any,
        *,
        retriever: Any = None,
        baseline: Path | None = None,
        allow_unchecked: bool = False,
    ) -> None:
        self._agent, self._retriever, self._baseline = agent, retriever, baseline
        self._functions: dict[str, Any] = {}  # the checks that are callables, by the name that results give them
        self._warnings: list[str] = []
        with as_value_error():
            settings = load_settings(self._flags(given), config)
            for key in _UNDECIDED:
                if getattr(settings, key):
                    raise UsageError(f"'{key}' decides nothing, so it is for the command line only; remove it")
            converted = None if cases is None else for_engine(cases, self._named)
        if agent is not None and not settings.target and (settings.provider or is_mock_model(settings.model)):
            # The agent takes the place of the config file's model, so that model's settings are not the agent's.
            inherited: dict[str, Any] = {"model": None, "param": {}}
            settings = replace(settings, **{key: none for key, none in inherited.items() if key not in settings.flags})
        if agent is not None and "concurrency" not in settings.chosen:
            settings = replace(settings, concurrency=1)
        runtime = Runtime(dict(os.environ), Secrets(os.environ))
        self.job = Job(
            settings,
            runtime,
            require_overlap=True,
            cases=converted,
            allow_unchecked=allow_unchecked,
            as_ciel_eval=allow_unchecked,
            log=_log,
        )

    @contextmanager
    def started(self) -> Iterator[None]:
        with as_value_error():
            if self._baseline:
                self.job = replace(self.job, baseline=read_baseline(self._baseline))
            try:
                yield
            finally:
                self.job.runtime.stop.set()  # an interrupt or a cancelled task must not leave the engine asking
        for warning in self._warnings:
            warn(warning, stacklevel=4)

    def run(self) -> Run:
        return CallerThread.serve(self._run) if self._agent is not None or self._functions else self._run(None)

    async def arun(self) -> Run:
        return await CallerThread.serve_async(self._run)

    def _run(self, thread: CallerThread | None) -> Run:
        job, provider = self.job, None
        if thread:
            local = {
                name: (version_of(function), partial(LocalCheck, function, thread))
                for name, function in self._functions.items()
            }
            job = replace(job, runtime=replace(job.runtime, local_checks=local))
            if self._agent is not None:
                provider = AgentProvider(self._agent, self._retriever, job.settings, thread)
        # In a test, `history` is the whole suite's although it is an argument, so only a name sets a subset apart.
        inputs, is_named = [self._baseline] if self._baseline else [], job.settings.name is not None
        delivery = Delivery(self._warnings.extend, inputs, record_subsets=is_named)
        delivered = run_job(replace(job, provider=provider), delivery, self._evaluate)
        if delivered.failure:
            raise delivered.failure
        return delivered.run

    def _evaluate(self, job: Job) -> Run:
        run = evaluate(job)
        if isinstance(job.provider, AgentProvider):
            job.provider.score_retrieval(run)
        hints = suggestions(run)  # for a report; a program run with -W error would die of them
        self._warnings += [warning for warning in run.warnings if warning not in hints]
        return run

    def _flags(self, given: Mapping[str, Any]) -> dict[str, Any]:
        flags = {PLURALS.get(key, key): value for key, value in given.items() if value is not None}
        for key in flags:
            if key not in OPTIONS:
                raise UsageError(f"unknown setting '{key}': {did_you_mean(key, OPTIONS)}")
            if self._agent is not None and key in _OTHER_ANSWERERS:
                raise UsageError(f"the agent answers, so '{key}' has no effect; remove one of them")
        if "check" in flags:
            flags["check"] = [self._named(check) for check in several(flags["check"])]
        return flags

    def _named(self, check: Any) -> Any:
        if not callable(check):
            return check
        name, number = name_of(check), 1
        while self._functions.setdefault(name, check) != check:
            number += 1
            name = f"{name_of(check)}#{number}"
        return f"python:{name}"


def _log(line: str) -> None:
    sys.stderr.write(f"{line}\n")
