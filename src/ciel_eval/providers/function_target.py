"""The user's own function answers, in Python or in Node."""

from collections.abc import Mapping

from ciel_eval.core.errors import CallFailed
from ciel_eval.core.provider import ProviderSpec, Reply, Request, Runtime, Traits
from ciel_eval.providers.target_exchange import Sessions, offered_by, reply_from, required_target
from ciel_eval.usercode import NodeFunction, UserFunction, split_node_target, split_target
from ciel_eval.usercode.shapes import read_reply

_PYTHON_EXAMPLE = "app.py:answer"
_NODE_EXAMPLE = "bot.ts:answer"


class PythonTarget:
    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        name = ":".join(split_target(required_target(spec, _PYTHON_EXAMPLE)))
        return Traits("target", name, bare_query=True, function=spec.target)

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "PythonTarget":
        target, is_judge = required_target(spec, _PYTHON_EXAMPLE), spec.flag_prefix == "judge-"
        return cls(UserFunction(target, runtime, is_target=True, is_judge=is_judge), spec.tenant_id)

    def __init__(self, function: UserFunction, tenant_id: str | None) -> None:
        self._function = function
        self._tenant_id = tenant_id
        self._sessions = Sessions()

    def answer(self, request: Request) -> Reply:
        return reply_from(self._call(request), request)

    def close(self) -> None:
        self._function.close()

    def _call(self, request: Request) -> Mapping[str, object]:
        prompt = self._sessions.prompt(request, self._function.parameters)
        fields: Mapping[str, object] = self._function.call(prompt, **offered_by(request, self._tenant_id))
        return fields


class NodeTarget(PythonTarget):
    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        file, name = split_node_target(required_target(spec, _NODE_EXAMPLE))
        return Traits("target", f"{file}:{name}", bare_query=True, command=("node", file))

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "NodeTarget":
        return cls(NodeFunction(required_target(spec, _NODE_EXAMPLE), runtime, is_target=True), spec.tenant_id)

    def answer(self, request: Request) -> Reply:
        returned = self._call(request)
        try:
            fields = read_reply(returned["result"])
        except TypeError as error:
            raise CallFailed(str(error), "case") from None
        return reply_from({**fields, "latency_ms": returned["latency_ms"]}, request)
