"""Watches the tools that pydantic-ai, the OpenAI Agents SDK and LangChain run while a target answers a case.

A framework's result leaves out what a delegate did and, in the Agents SDK, whether a call ran at all. So the one
method through which each framework runs a tool is wrapped, to record the call and to serve the case's result in
place of the tool. Outside `recording` a wrapper changes nothing.

The worker loads this file under the user's interpreter: standard library only, Python 3.9 or newer.
"""

from __future__ import annotations

import gc
import json
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

# A tool that raises one of these has not failed: it waits for a person or for the application.
_PAUSES = {"ApprovalRequired", "CallDeferred", "GraphInterrupt"}


@dataclass(eq=False)
class Call:
    id: str | None
    name: str
    arguments: Any
    batch: object  # equal for the calls of one reply of a model
    parent: Call | None = None  # the call that was running when this one was made
    result: Any = None
    outcome: str = "done"


@dataclass
class Recording:
    results: Mapping[str, str]  # the case's, by the tool's name
    calls: list[Call] = field(default_factory=list)  # in the order in which they began
    watched: set[str] = field(default_factory=set)  # the Agents SDK's tools of which every run is recorded
    mistake: LookupError | None = None  # why a tool was kept from running


_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)
_running: ContextVar[Call | None] = ContextVar("running", default=None)
_wrapping = threading.RLock()


@contextmanager
def recording(results: Mapping[str, str] | None) -> Iterator[Recording]:
    """Record the calls that are made in this context, and serve `results` to the tools that they name."""
    _wrap_frameworks()
    token = _recording.set(current := Recording(results or {}))
    try:
        yield current
    finally:
        _recording.reset(token)
        if current.mistake:  # a framework may have passed it on to the model, as a tool's failure
            raise current.mistake from None


@contextmanager
def _recorded(current: Recording, call: Call, list_tools: Callable[[], Collection[str]]) -> Iterator[str | None]:
    """Record the call that runs in the block. Give the case's result for it, or None if the tool itself is to run."""
    for written in () if call.name in current.results else current.results:
        if _resembles(written, call.name) and written not in list_tools():
            current.mistake = LookupError(f"tool_results: no tool is named '{written}'; did you mean '{call.name}'?")
            raise current.mistake
    call.parent, call.outcome = _running.get(), "unknown"
    current.calls.append(call)
    token = _running.set(call)
    try:
        yield current.results.get(call.name)
    except BaseException as error:
        pauses = not _PAUSES.isdisjoint(kind.__name__ for kind in type(error).__mro__)
        call.result, call.outcome = (None, "pending") if pauses else (str(error), "failed")
        raise
    else:
        call.outcome = "done" if call.outcome == "unknown" else call.outcome
    finally:
        _running.reset(token)


def _resembles(written: str, tool: str) -> bool:
    """Tell whether two names differ only by a typo, letter case and separators, or a prefix such as a server's."""
    written, tool = (re.sub(r"[\s_.-]", "", name.lower()) for name in (written, tool))
    ours, theirs = ({name[:at] + name[at + 1 :] for at in range(len(name) + 1)} for name in (written, tool))
    return tool.endswith(written) or not ours.isdisjoint(theirs)


def _fail_running_call() -> None:
    if call := _running.get():
        call.outcome = "failed"


def _wrap_pydantic_ai(module: Any) -> None:
    call_tool = module.CombinedToolset.call_tool

    @wraps(call_tool)
    async def watched(self: Any, name: str, tool_args: Any, ctx: Any, tool: Any, *more: Any, **named: Any) -> Any:
        current, outer = _recording.get(), _running.get()
        batch = (getattr(ctx, "run_id", None) or id(ctx.messages), ctx.run_step)
        is_passed_on = outer and (outer.id, outer.batch) == (ctx.tool_call_id, batch)  # toolsets nest
        if current is None or is_passed_on or tool.tool_def.kind == "output":
            return await call_tool(self, name, tool_args, ctx, tool, *more, **named)
        call = Call(ctx.tool_call_id, name, dict(tool_args), batch)
        manager = getattr(ctx, "tool_manager", None)
        with _recorded(current, call, lambda: getattr(manager, "tools", None) or ()) as served:
            call.result = (
                await call_tool(self, name, tool_args, ctx, tool, *more, **named) if served is None else served
            )
        return call.result

    module.CombinedToolset.call_tool = watched


def _wrap_agents_sdk(module: Any) -> None:
    get_all_tools = module.AgentBase.get_all_tools

    @wraps(get_all_tools)
    async def watched(self: Any, *more: Any, **named: Any) -> Any:
        tools = await get_all_tools(self, *more, **named)
        if current := _recording.get():
            for tool in (tool for tool in tools if hasattr(tool, "on_invoke_tool")):  # others run at OpenAI
                current.watched.add(tool.name)
                with _wrapping:
                    if not isinstance(tool.on_invoke_tool, _AgentsSdkInvoker):
                        tool.on_invoke_tool = _AgentsSdkInvoker(tool.on_invoke_tool)
            for server in self.mcp_servers:
                _wrap_mcp_server(server)
        return tools

    module.AgentBase.get_all_tools = watched
    # The SDK turns a tool's exception into an ordinary result, in words that the user may choose.
    tools: Any = sys.modules["agents.tool"]
    if explain := getattr(tools, "maybe_invoke_function_tool_failure_error_function", None):

        def explain_failure(**named: Any) -> Any:
            _fail_running_call()
            return explain(**named)

        tools.maybe_invoke_function_tool_failure_error_function = explain_failure


class _AgentsSdkInvoker:
    """Stands in for a tool's `on_invoke_tool`, whose attributes the SDK reads."""

    def __init__(self, invoke: Any) -> None:
        self._invoke = invoke

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_invoke"), name)

    async def __call__(self, context: Any, arguments: str) -> Any:
        if (current := _recording.get()) is None:
            return await self._invoke(context, arguments)
        call = Call(context.tool_call_id, context.tool_name, arguments, (id(context.usage), context.usage.requests))
        with _recorded(current, call, lambda: current.watched) as served:
            call.result = await self._invoke(context, arguments) if served is None else served
        return call.result


def _wrap_mcp_server(server: Any) -> None:
    """Mark a call as failed when its MCP server says so, as the Agents SDK drops that flag."""
    call_tool = server.call_tool

    async def watched(*given: Any, **named: Any) -> Any:
        result = await call_tool(*given, **named)
        if getattr(result, "is_error", None) or getattr(result, "isError", None):
            _fail_running_call()
        return result

    if "call_tool" not in vars(server):
        server.call_tool = watched


def _wrap_langchain(module: Any) -> None:
    run, arun = module.BaseTool.run, module.BaseTool.arun

    def begin(tool: Any, given: Any, named: Mapping[str, Any]) -> Call | None:
        """Return the call to record, or None where one tool wraps another of the same name."""
        call_id, outer = named.get("tool_call_id"), _running.get()
        if outer and outer.name == tool.name and call_id in (None, outer.id):
            return None
        if isinstance(given, dict):  # less the state and the stores that a graph injects
            given = {name: value for name, value in given.items() if name in tool.args or _is_plain(value)}
        graph = (named.get("config") or {}).get("metadata") or {}
        return Call(call_id, tool.name, given, graph.get("langgraph_step") if call_id else None)

    def list_tools() -> set[str]:
        """Name every tool in the process, as LangChain does not tell a tool which others its agent has."""
        return {getattr(one, "name", "") for one in gc.get_objects() if issubclass(type(one), module.BaseTool)}

    def message(call: Call, text: str) -> Any:
        return module.ToolMessage(text, tool_call_id=call.id, name=call.name) if call.id else text

    def end(call: Call, output: Any) -> Any:
        call.result = getattr(output, "content", output if _is_plain(output) else "")
        if getattr(output, "status", None) == "error":
            call.outcome = "failed"
        return output

    @wraps(run)
    def watched(self: Any, tool_input: Any, *more: Any, **named: Any) -> Any:
        if not ((current := _recording.get()) and (call := begin(self, tool_input, named))):
            return run(self, tool_input, *more, **named)
        with _recorded(current, call, list_tools) as served:
            return end(call, run(self, tool_input, *more, **named) if served is None else message(call, served))

    @wraps(arun)
    async def awatched(self: Any, tool_input: Any, *more: Any, **named: Any) -> Any:
        if not ((current := _recording.get()) and (call := begin(self, tool_input, named))):
            return await arun(self, tool_input, *more, **named)
        with _recorded(current, call, list_tools) as served:
            return end(call, await arun(self, tool_input, *more, **named) if served is None else message(call, served))

    module.BaseTool.run, module.BaseTool.arun = watched, awatched


def _is_plain(value: Any) -> bool:
    with suppress(TypeError, ValueError, RecursionError):
        return bool(json.dumps(value))
    return False


# Each is taken out once its module is wrapped.
_unwrapped: dict[str, Callable[[Any], None]] = {
    "pydantic_ai.toolsets.combined": _wrap_pydantic_ai,
    "agents.agent": _wrap_agents_sdk,
    "langchain_core.tools.base": _wrap_langchain,
}


def _wrap(module: Any) -> None:
    with _wrapping:
        # A project's own package may be called `agents` too.
        is_namesake = module.__name__ == "agents.agent" and not hasattr(module, "AgentBase")
        if (wrap := _unwrapped.pop(module.__name__, None)) and not is_namesake:
            wrap(module)


def _wrap_frameworks() -> None:
    with _wrapping:
        if _LateImports not in sys.meta_path:
            sys.meta_path.insert(0, _LateImports)
            for name in _unwrapped.keys() & sys.modules.keys():
                _wrap(sys.modules[name])


class _LateImports:
    """Wraps a framework that a target imports only when it is called."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name in _unwrapped else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_wrap(module: Any) -> None:
                execute(module)
                _wrap(module)

            spec.loader.exec_module = execute_and_wrap
        found: ModuleSpec | None = spec
        return found
