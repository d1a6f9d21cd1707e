"""A request's parameters with its tools under their names, so that a change reads as one of `tools.refund`."""

from collections.abc import Mapping
from typing import Any


def with_named_tools(params: Mapping[str, Any]) -> Mapping[str, Any]:
    """Key the tools by name if each is a function with its own, as those of --tools are. Else change nothing."""
    tools = params.get("tools")
    if not isinstance(tools, list | tuple) or not all(map(_is_function, tools)):
        return params
    functions = [dict(tool["function"]) for tool in tools]
    named = {function.pop("name"): function for function in functions}
    return {**params, "tools": named} if len(named) == len(tools) else params


def with_listed_tools(params: Mapping[str, Any]) -> Mapping[str, Any]:
    """Put named tools back into the list that is sent. Servers refuse an empty list."""
    if not isinstance(named := params.get("tools"), Mapping):
        return params
    tools = [{"type": "function", "function": {"name": name, **rest}} for name, rest in named.items()]
    return {**params, "tools": tools} if tools else {key: value for key, value in params.items() if key != "tools"}


def comparable(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Return both with named tools, unless only their order changed, which shows only in the lists."""
    before, now = (with_named_tools({"tools": [], **side}) for side in (old, new))
    are_named = all(isinstance(side["tools"], Mapping) for side in (before, now))
    return (before, now) if are_named and before["tools"] != now["tools"] else (old, new)


def _is_function(tool: Any) -> bool:
    if not isinstance(tool, Mapping) or tool.keys() != {"type", "function"} or tool["type"] != "function":
        return False
    return isinstance(tool["function"], Mapping) and isinstance(tool["function"].get("name"), str)
