"""The user's own function answers, in Python or in Node."""

from collections.abc import Iterable, Mapping
from typing import Any

from ciel_eval.core.errors import CallFailed, RunAborted, UsageError
from ciel_eval.core.provider import ProviderSpec, Reply, Request, Runtime, Traits
from ciel_eval.providers.returned import reply_from
from ciel_eval.providers.target_errors import Attempts
from ciel_eval.providers.target_exchange import (
    Sessions,
    offered_by,
    required_target,
    unreachable,
    untaken_settings,
    without_taken,
)
from ciel_eval.usercode import NodeFunction, UserFunction, split_node_target, split_target
from ciel_eval.usercode.isolation import Isolation
from ciel_eval.usercode.shapes import read_reply

_PYTHON_EXAMPLE = "app.py:answer"
_NODE_EXAMPLE = "bot.ts:answer"


class _FunctionTarget:
    def __init__(self, function: UserFunction, spec: ProviderSpec, runtime: Runtime) -> None:
        self._function, self._spec, self._runtime = function, spec, runtime
        self._sessions = Sessions()
        self._process_of: dict[str | None, int] = {}  # of each dialogue that the function must remember by itself
        self._attempts = Attempts(runtime)
        self._unread: set[str] = set()  # settings that no answer has yet shown the function to read
        self.afresh = Isolation(function.forget).afresh

    def answer(self, request: Request) -> Reply:
        prompt = self._sessions.prompt(request, self._function.parameters)
        offered = offered_by(request, self._spec.tenant_id)
        reply = self._attempts.answer(lambda: self._read(self._function.call(prompt, **offered), request), request)
        self._require_same_process(request)
        return reply

    def close(self) -> None:
        self._function.close()

    def _read(self, returned: Mapping[str, Any], request: Request) -> Reply:
        return reply_from(returned, request)

    def _require_same_process(self, request: Request) -> None:
        """Raise an outage if a dialogue's process was replaced, as the agent is not to blame for forgetting."""
        names, process = self._function.parameters, self._function.starts
        remembers = request.case and request.case.dialogue and "session_id" in names and "messages" not in names
        if remembers and self._process_of.setdefault(request.session_id, process) != process:
            raise CallFailed("the target's process was replaced in the middle of this conversation", "outage")


class PythonTarget(_FunctionTarget):
    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        name = ":".join(split_target(required_target(spec, _PYTHON_EXAMPLE)))
        return Traits("target", name, bare_query=True, function=spec.target)

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "PythonTarget":
        return cls(UserFunction(required_target(spec, _PYTHON_EXAMPLE), runtime, is_target=True), spec, runtime)

    def validate(self, requests: Iterable[Request]) -> None:
        if untaken := untaken_settings(requests, self._function.parameters, self._runtime):
            raise UsageError(unreachable(untaken, str(self._spec.target), "give it a parameter named '{}'"))


class NodeTarget(_FunctionTarget):
    """JavaScript does not say what a function takes, so its first answer must show that it reads the settings."""

    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        file, name = split_node_target(required_target(spec, _NODE_EXAMPLE))
        return Traits("target", f"{file}:{name}", bare_query=True, command=("node", file))

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "NodeTarget":
        return cls(NodeFunction(required_target(spec, _NODE_EXAMPLE), runtime, is_target=True), spec, runtime)

    def validate(self, requests: Iterable[Request]) -> None:
        # The word `model` or `system` in its source proves nothing, as any call to an SDK has them.
        self._unread = untaken_settings(requests, self._function.parameters & {"tool_results"}, self._runtime)

    def _read(self, returned: Mapping[str, Any], request: Request) -> Reply:
        self._unread = unread = without_taken(self._unread, returned["read"])
        if unread:
            raise RunAborted(unreachable(unread, str(self._spec.target), "destructure '{}' from its second argument"))
        try:
            fields = read_reply(returned["result"])
        except TypeError as error:
            raise CallFailed(str(error), "case") from None
        return reply_from({**fields, "latency_ms": returned["latency_ms"]}, request)
