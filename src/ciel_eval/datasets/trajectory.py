"""Maps promptfoo's `trajectory:*` assertions onto the checks of tool calls.

There a tool's name is a glob in any letter case, and a call that failed still counts. A ValueError holds the words that
complete "the assertion ... has no counterpart".
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ciel_eval.core.checkspec import CheckSpec

_MOST_CALLS = 1000
_NAMING = ("name", "pattern", "type")


def trajectory_checks(name: str, value: Any, *, negate: bool) -> list[CheckSpec]:
    checks = _checks(name, value)
    # Negated, a list of tools means that none is used. The opposite of a range would be either of two checks.
    if negate and len(checks) > 1 and not isinstance(value, list):
        raise ValueError(" with both a least and a most number of calls")
    return [replace(check, negate=check.negate != negate) for check in checks]


def _checks(name: str, value: Any) -> list[CheckSpec]:
    options = value if isinstance(value, dict) else {}
    match name:
        case "tool-used" if options:
            return _counted(_tool(value, "min", "max"), options.get("min", 1), options.get("max"))
        case "tool-used" if value:
            return [_tools([_tool(item)]) for item in (value if isinstance(value, list) else [value])]
        case "step-count" if options.get("type") in ("tool", ["tool"]):
            return _counted(_tool({"name": "*", **options}, "min", "max"), options.get("min", 0), options.get("max"))
        case "step-count":
            raise ValueError(" on steps other than 'type: tool'")
        case "tool-sequence":
            steps, mode = options.get("steps") if options else value, options.get("mode", "in_order")
            if isinstance(steps, list) and steps and mode in ("in_order", "exact"):
                return [_tools(list(map(_tool, steps)), match="exact" if mode == "exact" else "ordered")]
        case "tool-args-match":
            tool = _tool(value, "args", "arguments", "mode")
            arguments, mode = options.get("args", options.get("arguments")), options.get("mode", "partial")
            if isinstance(arguments, dict) and mode in ("partial", "exact"):
                return [_tools([{"name": tool, "arguments": arguments}], arguments=mode)]
        case "goal-success":
            if isinstance(goal := options.get("goal") if options else value, str):
                return [CheckSpec("rubric", f"The steps and the answer achieve this goal: {goal}")]
        case _ if name != "tool-used":
            raise ValueError("")
    raise ValueError(" with this value")


def _tool(written: Any, *other_keys: str) -> str:
    if isinstance(written, dict):
        if unknown := written.keys() - {*_NAMING, *other_keys}:
            raise ValueError(f" with '{min(unknown)}'")
        if written.get("type", "tool") not in ("tool", ["tool"]):
            raise ValueError(" on steps other than 'type: tool'")
        written = written.get("pattern") or written.get("name")
    if not isinstance(written, str) or not written.strip():
        raise ValueError(" with no tool's name")
    return written


def _counted(tool: str, least: Any, most: Any) -> list[CheckSpec]:
    """At most N calls is not having N + 1 of them."""
    bounds = [least] if most is None else [least, most]
    if not all(type(bound) is int and 0 <= bound <= _MOST_CALLS for bound in bounds) or bounds == [0]:
        raise ValueError(" with this 'min' and 'max'")
    checks = [_tools([tool] * least)] if least else []
    return checks if most is None else [*checks, replace(_tools([tool] * (most + 1)), negate=True)]


def _tools(calls: Sequence[Any], **options: str) -> CheckSpec:
    return CheckSpec("tools", options={"value": list(calls), **options, "glob": True, "include_failed": True})
