"""ciel.eval's Evaluator."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ciel_eval.api.cases import Check, EvalCase, EvalResult, StrPath, results_of, run_of
from ciel_eval.api.engine import Evaluation
from ciel_eval.core.run import DEFAULT_THRESHOLD, Run
from ciel_eval.store.writing import kpis, write_results


class Evaluator:
    """Asks an agent each case, and grades its answers. `settings` are keys of the config file, with _ for -."""

    def __init__(
        self,
        *,
        agent: Any = None,
        tenant_id: str | None = None,
        use_third_party: bool = False,
        retriever: Any = None,
        checks: Sequence[Check] = (),
        **settings: Any,
    ) -> None:
        self.agent = agent
        self.tenant_id = tenant_id
        self.use_third_party = use_third_party
        self.retriever = retriever
        self.results: list[EvalResult] = []
        self._settings = {"check": checks, **settings}
        self._run = run_of([])

    def run(self, dataset: Iterable[EvalCase], *, threshold: float = DEFAULT_THRESHOLD) -> list[EvalResult]:
        """Evaluate the cases, replacing an earlier run's results. `threshold` is the least score that passes."""
        cases = list(dataset)
        evaluation = self._evaluation(cases, threshold)
        with evaluation.started():
            return self._keep(evaluation.run() if cases else run_of([]))

    async def arun(self, dataset: Iterable[EvalCase], *, threshold: float = DEFAULT_THRESHOLD) -> list[EvalResult]:
        """Do as `run` does, with the agent's coroutines on the running event loop."""
        cases = list(dataset)
        evaluation = self._evaluation(cases, threshold)
        with evaluation.started():
            return self._keep(await evaluation.arun() if cases else run_of([]))

    def kpis(self) -> dict[str, Any]:
        """Return the counts, the pass rate, each score's mean under `metrics`, and latency, tokens and cost."""
        return kpis(self._current_run())

    def export(self, path: StrPath) -> dict[str, Any]:
        """Write a results file, which can be a baseline, and return what it holds."""
        write_results(self._current_run(), Path(path))
        return dict(json.loads(Path(path).read_bytes()))

    def _evaluation(self, cases: list[EvalCase], threshold: float) -> Evaluation:
        given = {"tenant_id": self.tenant_id, "third_party": self.use_third_party, **self._settings}
        given["threshold"] = threshold
        agent = _no_agent if self.agent is None else self.agent
        # A program's results must not depend on a config file that happens to lie in its folder.
        evaluation = Evaluation(given, Path(os.devnull), cases, agent, retriever=self.retriever, allow_unchecked=True)
        evaluation.job = replace(evaluation.job, settings=replace(evaluation.job.settings, config=None, folder=Path()))
        return evaluation

    def _keep(self, run: Run) -> list[EvalResult]:
        self._run, self.results = run, results_of(run)
        return self.results

    def _current_run(self) -> Run:
        """Return the run that `results` describes. A program may have filtered them, or pooled several runs."""
        return self._run if self.results == results_of(self._run) else run_of(self.results)


def _no_agent(query: str) -> str:
    raise RuntimeError("there is no agent; pass one as Evaluator(agent=...)")
