"""Answers that came with the dataset."""

from collections.abc import Iterable, Mapping

from ciel_eval.core.case import Case
from ciel_eval.core.errors import CallFailed, UsageError
from ciel_eval.core.provider import ProviderSpec, Reply, Request, Runtime, ToolCall, Traits

_CURE = "give it an 'actual_output', or name the column with --column response=HEADER"


class Recorded:
    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        if spec.flag_prefix:
            raise UsageError(f"--{spec.flag_prefix}provider: recorded answers cannot judge; name a model's provider")
        return Traits("recorded")

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "Recorded":
        cls.describe(spec, runtime.env)
        return cls()

    def answer(self, request: Request) -> Reply:
        if request.case is None or (request.case.recorded is None and request.case.recorded_steps is None):
            raise CallFailed(f"the case has no recorded answer; {_CURE}", "case")
        return _reply(request.case)


def _reply(case: Case) -> Reply:
    # Beside expected passages, a recording's context is what was retrieved, unless one column gave both.
    retrieved = case.context if case.expected_context and case.context is not case.expected_context else None
    if case.recorded_steps is not None:
        given = {} if case.recorded is None else {"text": case.recorded}
        return Reply.from_steps(case.recorded_steps, cost=0.0, context=retrieved, **given)
    calls = tuple(ToolCall(name, arguments) for name, arguments in case.recorded_tools or ())
    return Reply(case.recorded or "", retrieved, calls, cost=0.0, reports_tools=case.recorded_tools is not None)


def require_answers(cases: Iterable[Case]) -> None:
    """Finds a missing answer before a judge is paid for the others."""
    for case in cases:
        if case.recorded is None and case.recorded_steps is None:
            raise UsageError(f"{case.place}: the case has no recorded answer; {_CURE}")
