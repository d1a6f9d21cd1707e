"""How the user's function is called, in the worker and in the Python API alike.

The worker loads this file under the user's interpreter: standard library only, Python 3.9 or newer.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_Parameter = inspect.Parameter
_BY_POSITION = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
_BY_NAME = (_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY)
# Their run_sync drives the thread's own event loop, with an HTTP client that every thread shares.
_RUN_SYNC_PACKAGES = ("pydantic_ai", "agents")


class Caller:
    """Calls a function, a coroutine function or an object with `arun`, from any thread, and waits for the result.

    Coroutines run on `loop`, or on one of our own. Plain code runs through `invoke`, which may move it to a thread.
    """

    def __init__(
        self,
        subject: Any,
        *,
        is_target: bool,
        loop: AbstractEventLoop | None = None,
        invoke: Callable[[Callable[[], Any]], Any] = lambda function: function(),
    ) -> None:
        self._function = getattr(subject, "arun", subject)
        if inspect.isclass(subject) and inspect.isfunction(inspect.getattr_static(subject, "arun", None)):
            raise TypeError(f"'{subject.__name__}' is a class; give an instance, as in agent = {subject.__name__}()")
        if not callable(self._function):
            raise TypeError(f"'{type(subject).__name__}' is neither a function nor an object with arun")
        try:
            parameters = list(inspect.signature(self._function).parameters.values())
        except ValueError:  # some built-ins do not say
            parameters = [_Parameter("args", _Parameter.VAR_POSITIONAL)]
        kinds = {parameter.kind for parameter in parameters}
        self.named = {parameter.name: parameter for parameter in parameters if parameter.kind in _BY_NAME}
        self._positional = [parameter for parameter in parameters if parameter.kind in _BY_POSITION]
        self._takes_any_position = _Parameter.VAR_POSITIONAL in kinds
        self._takes_any_name = _Parameter.VAR_KEYWORD in kinds
        self._is_target = is_target
        self._loop = loop
        self._invoke = invoke

    def __call__(self, values: Sequence[Any], offered: Mapping[str, Any]) -> Any:
        positional, keywords = self._bind(values, offered)
        result = self._run(self._function, *positional, **keywords)
        while inspect.isawaitable(result):
            result = self._wait(result)
        if hasattr(type(result), "stream_events") and hasattr(result, "final_output"):  # the Agents SDK's streamed run
            self._wait(_collect(result.stream_events()))
        if isinstance(result, AsyncIterator):
            result = iter(self._wait(_collect(result)))
        if isinstance(result, Iterator):  # a streamed answer
            result = self._run(list, result)
            if self._is_target:
                return {"stream": result}
            return "".join(result) if all(isinstance(part, str) for part in result) else result
        return result

    def signature(self) -> dict[str, Any]:
        """Return the `names` of the parameters, those `required`, and whether it `takes_any_name`."""
        parameters = {parameter.name: parameter for parameter in self._positional} | self.named
        required = [name for name, parameter in parameters.items() if parameter.default is _Parameter.empty]
        return {
            "names": list(parameters),
            # A decorator may supply parameters itself.
            "required": [] if hasattr(self._function, "__wrapped__") else required,
            "takes_any_name": self._takes_any_name,
        }

    def share_loop(self) -> None:
        """Make this thread's event loop the shared one, if a framework's run_sync may drive it."""
        if any(name in sys.modules for name in _RUN_SYNC_PACKAGES) and "nest_asyncio" not in sys.modules:
            import asyncio

            from . import loops

            asyncio.set_event_loop(loops.shared())

    def ping(self) -> None:
        """Return once the event loop has had a turn, and so never while a coroutine blocks it."""
        if self._loop is not None:
            import asyncio

            self._wait(asyncio.sleep(0))

    def _bind(self, values: Sequence[Any], offered: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return a call's arguments: a parameter with an offered name gets that, and `values` fill the others."""
        unset: tuple[object, ...] = (None, []) if self._is_target else (None,)  # these leave a default as it is
        keywords = {
            name: value
            for name, value in offered.items()
            if name in self.named and (value not in unset or self.named[name].default is _Parameter.empty)
        }
        if self._takes_any_name:
            keywords.update(self._for_kwargs(offered))
        positional, waiting = [], list(values)
        for parameter in self._positional:
            if not waiting and (parameter.name in self.named or parameter.name not in offered):
                break
            if parameter.name in offered:
                positional.append(keywords.pop(parameter.name, offered[parameter.name]))
            else:
                positional.append(waiting.pop(0))
        for name, parameter in self.named.items():
            is_required = parameter.kind is _Parameter.KEYWORD_ONLY and parameter.default is _Parameter.empty
            if waiting and is_required and name not in offered:
                keywords[name] = waiting.pop(0)
        asks_by_name = any(parameter.name in offered for parameter in (*self._positional, *self.named.values()))
        return positional + (waiting if self._takes_any_position or not asks_by_name else []), keywords

    def _for_kwargs(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        rest = {name: value for name, value in offered.items() if name not in self.named}
        if not self._is_target:
            return rest
        # An agent often hands its **kwargs on to a client, and ciel.eval only ever put the tenant there.
        # A bare (*args, **kwargs) is a decorator, around a function that may not take even that.
        if "tenant_id" in rest and (self._positional or rest["tenant_id"] is not None):
            return {"tenant_id": rest["tenant_id"]}
        return {}

    def _run(self, function: Any, /, *positional: Any, **keywords: Any) -> Any:
        """Call plain code through `invoke`, with this thread's context variables."""
        return self._invoke(partial(copy_context().run, function, *positional, **keywords))

    def _wait(self, awaitable: Awaitable[Any]) -> Any:
        from . import loops  # asyncio is slow to import, and a plain function needs none

        self._loop = self._loop or loops.shared()
        return loops.wait_for(awaitable, self._loop)


async def _collect(stream: AsyncIterator[Any]) -> list[Any]:
    return [part async for part in stream]
