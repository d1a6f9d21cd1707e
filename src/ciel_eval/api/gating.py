"""The gate for a test suite: as one call, or as one pytest test for each case."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from io import StringIO
from os import PathLike
from pathlib import Path
from typing import Any

from ciel_eval.api.cases import EvalCase, EvalResult, StrPath, as_value_error, results_of
from ciel_eval.api.engine import Evaluation
from ciel_eval.core.case import Case
from ciel_eval.core.run import Run
from ciel_eval.core.text import one_line
from ciel_eval.pipeline.load import withholding_quotes
from ciel_eval.pipeline.load.selection import select
from ciel_eval.pipeline.load.suite import load_own_cases
from ciel_eval.report.terminal import print_report

Dataset = StrPath | Iterable[EvalCase] | None


def assert_gate(
    dataset: Dataset = None,
    agent: Any = None,
    *,
    baseline: StrPath | None = None,
    config: StrPath | None = None,
    **settings: Any,
) -> list[EvalResult]:
    """Do what `ciel-eval run` does, or `regression` given a baseline, and raise AssertionError unless it passes.

    `settings` are keys of the config file, with _ for -, and beat it. Without an agent, its provider answers.
    """
    __tracebackhide__ = True  # pytest shows the report, and not this function
    evaluation = _evaluation(dataset, agent, baseline, config, settings)
    with evaluation.started():
        run = evaluation.run()
    return _require_pass(run)


async def assert_gate_async(
    dataset: Dataset = None,
    agent: Any = None,
    *,
    baseline: StrPath | None = None,
    config: StrPath | None = None,
    **settings: Any,
) -> list[EvalResult]:
    """Do as `assert_gate` does, with the agent's and the checks' coroutines on the running event loop."""
    __tracebackhide__ = True
    evaluation = _evaluation(dataset, agent, baseline, config, settings)
    with evaluation.started():
        run = await evaluation.arun()
    return _require_pass(run)


def case_tests(
    dataset: Dataset = None,
    agent: Any = None,
    *,
    baseline: StrPath | None = None,
    config: StrPath | None = None,
    **settings: Any,
) -> Callable[..., None]:
    """Make a pytest test for each case, and one for the verdict. The selected cases are asked in one run.

    A case fails when the gate blocks on it, and is an expected failure when it fails and the gate does not.
    """
    import pytest

    evaluation = _evaluation(dataset, agent, baseline, config, settings)
    chosen = evaluation.job.settings
    with as_value_error(), withholding_quotes(chosen):
        every_case = load_own_cases(evaluation.job)[0]
        cases = select(every_case, chosen).pick(every_case)
    shared = _SharedRun(evaluation, len(cases))
    ids = [*(_test_id(case, redact=chosen.redact) for case in cases), "verdict"]

    @pytest.mark.parametrize("case_id", [*(case.id for case in cases), None], ids=ids)
    def test(request: Any, case_id: str | None) -> None:
        __tracebackhide__ = True
        items = (item for item in request.session.items if getattr(item, "function", None) is test)
        selected = {item.callspec.params["case_id"] for item in items}
        run = shared.run(selected)
        assert run.verdict
        blocking = run.verdict.blocking_cases
        # With the verdict's own test left out, a block that names no case must still fail something.
        if case_id is None or not (blocking or None in selected):
            _require_pass(run)
        if case_id is not None:
            result = shared.results[case_id]
            why = result.error or "; ".join(result.reasons) or "the gate blocks on this case"
            if case_id in blocking:
                pytest.fail(f"{why}\nanswer: {one_line(result.response)}\n{run.verdict.headline}", pytrace=False)
            if not result.passed:
                pytest.xfail(why)

    marked: Callable[..., None] = pytest.mark.xdist_group(ids[0])(test) if find_spec("xdist") else test
    return marked


class _SharedRun:
    """The one run behind a suite's tests, made by the first that needs it. If that fails, every test fails alike."""

    def __init__(self, evaluation: Evaluation, cases: int) -> None:
        self._evaluation, self._cases = evaluation, cases
        self._run: Run | Exception | None = None
        self.results: dict[str, EvalResult] = {}

    def run(self, selected: set[str | None]) -> Run:
        if self._run is None:
            evaluation, only = self._evaluation, tuple(filter(None, selected))
            if 0 < len(only) < self._cases:
                settings = replace(evaluation.job.settings, only=only, skip=(), last_failed=False)
                evaluation.job = replace(evaluation.job, settings=settings)
            try:
                with evaluation.started():
                    self._run = evaluation.run()
                self.results = {result.id: result for result in results_of(self._run)}
            except Exception as error:
                self._run = error
        if isinstance(self._run, Exception):
            raise self._run.with_traceback(None)
        return self._run


def _test_id(case: Case, *, redact: bool) -> str:
    """Name a case's test: by its id, or by its query if it has no id of its own."""
    is_nameless = case.query and case.id.startswith(case.inputs_digest())
    return one_line(case.query, 60) if is_nameless and not redact else case.id


def _evaluation(
    dataset: Dataset, agent: Any, baseline: StrPath | None, config: StrPath | None, settings: Mapping[str, Any]
) -> Evaluation:
    if isinstance(dataset, str | PathLike):
        settings, dataset = {**settings, "dataset": dataset}, None
    config_file, baseline_file = (None if path is None else Path(path) for path in (config, baseline))
    return Evaluation(settings, config_file, dataset, agent, baseline=baseline_file)


def _require_pass(run: Run) -> list[EvalResult]:
    __tracebackhide__ = True
    assert run.verdict
    if run.verdict.exit_code:
        report = StringIO()
        print_report(run, report, rich=False)
        raise AssertionError(f"{run.verdict.headline}\n\n{report.getvalue()}")
    return results_of(run)
