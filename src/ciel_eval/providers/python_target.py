"""The user's own Python function answers."""

from collections.abc import Mapping

from ciel_eval.core.provider import ProviderSpec, Reply, Request, Runtime, Traits
from ciel_eval.providers.target_exchange import offered_by, prompt_of, reply_from, required_target
from ciel_eval.usercode import UserFunction, split_target

_EXAMPLE = "app.py:answer"


class PythonTarget:
    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        return Traits(
            "target", ":".join(split_target(required_target(spec, _EXAMPLE))), bare_query=True, function=spec.target
        )

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "PythonTarget":
        is_judge = spec.flag_prefix == "judge-"
        return cls(
            UserFunction(required_target(spec, _EXAMPLE), runtime, is_target=True, is_judge=is_judge), spec.tenant_id
        )

    def __init__(self, function: UserFunction, tenant_id: str | None) -> None:
        self._function = function
        self._tenant_id = tenant_id

    def answer(self, request: Request) -> Reply:
        prompt = prompt_of(request, gets_messages="messages" in self._function.parameters)
        return reply_from(self._function.call(prompt, **offered_by(request, self._tenant_id)))

    def close(self) -> None:
        self._function.close()
