"""Checks on what it took to answer: tool calls, time and money. What is unknown never passes."""

from collections.abc import Mapping
from typing import Annotated, Any

from ciel_eval.checks.check import Amount, CheckResult, Unreadable, check, read_text
from ciel_eval.checks.comparison import differences
from ciel_eval.checks.structured import read_object
from ciel_eval.core.errors import CallFailed
from ciel_eval.core.metrics import format_value
from ciel_eval.core.provider import Reply

NO_TOOL_CALLS = (  # short enough for a headline
    "the answer does not report its tool calls; return or record 'tool_calls' beside 'text' ([] for none), "
    "or give a model --tools tools.json"
)


def _read_tool(value: object) -> str:
    name = read_text(value)
    if not name.strip() or "," in name or "*" in name:  # negated, such a name could never fail
        raise ValueError(f"must be the whole name of one tool, not '{name}'; write a check for each tool")
    return name


@check("name", reads_tools=lambda _: True)
def tool_called(
    reply: Reply,
    name: Annotated[str, _read_tool],
    arguments: Annotated[Mapping[str, Any], read_object] | None = None,
) -> CheckResult:
    """Pass when that tool was called with at least the given arguments."""
    calls = [call for call in reply.tool_calls if call.name == name.strip()]
    if not calls:
        others = ", ".join(dict.fromkeys(call.name for call in reply.tool_calls))
        instead = f"the calls were to {others}" if others else "no tool was"
        return CheckResult(False, f"{name} was not called; {instead}")
    given = [call.arguments if isinstance(call.arguments, Mapping) else {} for call in calls]
    faults = min((list(differences(one, arguments or {})) for one in given), key=len)
    if faults and not all(isinstance(call.arguments, Mapping) for call in calls):
        raise Unreadable(f"{name} was called, but its arguments are missing or are not a JSON object")
    return CheckResult(not faults, f"{name} was called" + (f", but {'; '.join(faults)}" if faults else ""))


@check("max", score="latency_ok")
def latency(reply: Reply, max: Amount) -> CheckResult:
    """Pass when the answer took at most that many milliseconds."""
    if reply.latency_ms is None:
        raise CallFailed("this answer's latency was not measured", "check")
    return _within("latency_mean", reply.latency_ms, max)


@check("max", score="cost_ok")  # `cost` is the suite's total
def cost(reply: Reply, max: Amount) -> CheckResult:
    """Pass when the answer cost at most that many US dollars."""
    if reply.cost is None:
        raise CallFailed("this answer's cost is unknown; set --price", "check")
    return _within("cost", reply.cost, max)


def _within(metric: str, value: float, limit: float) -> CheckResult:
    side = "within" if value <= limit else "over"
    return CheckResult(
        value <= limit, f"the answer took {format_value(metric, value)}, {side} {format_value(metric, limit)}"
    )
