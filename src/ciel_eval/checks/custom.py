"""The user's own Python function as a check."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from operator import methodcaller
from typing import Annotated, Any, NamedTuple

from ciel_eval.checks.check import Options, Resource, check, read_text
from ciel_eval.checks.structured import read_object
from ciel_eval.core.case import Case
from ciel_eval.core.provider import Reply, Runtime
from ciel_eval.usercode import UserFunction
from ciel_eval.usercode.source import source_digest, source_file


class _Offered(NamedTuple):
    """What the function may ask for by name."""

    expected: str | None
    references: list[str]
    query: str
    context: str | None
    metadata: Mapping[str, Any]
    vars: Mapping[str, Any]
    tool_calls: list[dict[str, Any]]
    steps: list[dict[str, Any]]


def _find(options: Options, runtime: Runtime) -> Options:
    target = options["function"]
    fit = methodcaller("require_fit", offered=_Offered._fields, arguments=options.get("arguments") or ())
    if target in runtime.local_checks:  # a callable that a Python caller passed
        version, start = runtime.local_checks[target]
        return {**options, "function": Resource(target, version, partial(start, runtime), fit)}
    version, file = source_digest(target, runtime, with_imports=True), source_file(target, runtime)
    code = file.read_text("utf-8", "replace") if file else ""
    return {**options, "function": Resource(target, version, partial(UserFunction, target, runtime), fit, code)}


def _reads_tools(options: Options) -> bool:
    """Return whether the function asks for the calls, which is known only once it has been imported."""
    asked_for = {*getattr(options["function"], "parameters", ())} - {*(options.get("arguments") or ())}
    return not asked_for.isdisjoint(("tool_calls", "steps"))


def _source(options: Options) -> dict[str, str]:
    return {options["function"].name: options["function"].version}


@check("function", graded=True, prepare=_find, reads_tools=_reads_tools, source=_source)
def python(
    answer: str,
    case: Case,
    reply: Reply,
    function: Annotated[UserFunction, read_text],
    references: Sequence[str] = (),
    context: str | None = None,
    arguments: Annotated[Mapping[str, Any], read_object] | None = None,
) -> object:
    """Pass when your function returns true, or a score that reaches the threshold."""
    offered = _Offered(
        expected=references[0] if references else None,
        references=list(references),
        query=case.query,
        context=context,
        metadata=case.metadata,
        vars=case.vars,
        tool_calls=[asdict(call) for call in reply.tool_calls],
        steps=[{**asdict(step), "failed": step.failed} for step in reply.all_steps],
    )
    return function.call(answer, **{**offered._asdict(), **(arguments or {})})
