"""Who answers. Each kind is imported only when it is named."""

import re
from collections.abc import Mapping
from typing import Any, Protocol

from ciel_eval.core.errors import UsageError
from ciel_eval.core.plugins import load_plugin
from ciel_eval.core.provider import Embedder, Provider, ProviderSpec, Runtime, Traits
from ciel_eval.providers.presets import PRESETS

BUILT_IN = {
    "mock": "ciel_eval.providers.offline:Mock",
    "recorded": "ciel_eval.providers.offline:Recorded",
    **dict.fromkeys(PRESETS, "ciel_eval.providers.model:Model"),
    "python": "ciel_eval.providers.function_target:PythonTarget",
    "node": "ciel_eval.providers.function_target:NodeTarget",
    "command": "ciel_eval.providers.command_target:CommandTarget",
    "tests": "ciel_eval.providers.harness:Harness",
    "http": "ciel_eval.providers.http_target:HttpTarget",
    **dict.fromkeys(("claude-code", "codex", "gemini-cli"), "ciel_eval.providers.coding:CodingAgent"),
}

# A ProviderSpec field: its flag, and the built-in providers that take it. "openai" stands for every preset.
_OPTIONS = {
    "base_url": ("base-url", ("openai",)),
    "api_key_env": ("api-key-env", ("openai",)),
    "headers": ("header", ("openai", "http")),
    "target": ("target", ("python", "node", "command", "tests", "http")),
    "serve": ("serve", ("http",)),
    "body": ("body", ("http",)),
    "answer_path": ("answer-path", ("http", "command")),
    "context_path": ("context-path", ("http", "command")),
    "mock_response": ("mock-response", ("mock",)),
    "mock_map": ("mock-map", ("mock",)),
}
_TARGET_FORMS = {
    "http": r"(?:https?://|[\w.-]+:\d)\S*",
    "node": r"\S+\.[cm]?[jt]sx?:[\w$.]+|(?!\./)\S+\.[cm]?[jt]sx?",
    "python": r"\S+:[\w.]+",
}


class ProviderType(Protocol):
    """What an entry point of `ciel_eval.providers` names."""

    def describe(self, spec: ProviderSpec, env: Mapping[str, str]) -> Traits: ...

    def connect(self, spec: ProviderSpec, runtime: Runtime) -> Provider: ...


def provider_for(target: str) -> str:
    """Return the provider that a target's form implies: an address, FILE.ts:NAME, module:NAME, or else a command."""
    return next((name for name, form in _TARGET_FORMS.items() if re.fullmatch(form, target.strip())), "command")


def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
    """Validate the spec and return its traits, with no key, no call and none of the user's code."""
    return _type_of(spec).describe(spec, env)


def connect(spec: ProviderSpec, runtime: Runtime) -> Provider:
    """Return the provider, which may be Closable and Validating. Raise MissingKey or UsageError, and make no call."""
    return _type_of(spec).connect(spec, runtime)


def connect_embedder(spec: ProviderSpec, runtime: Runtime) -> Embedder:
    if spec.name not in PRESETS or not PRESETS[spec.name].embeds:
        raise UsageError(f"the {spec.name} provider has no embeddings; name a server with --embedding-base-url")
    from ciel_eval.providers.model import Embeddings

    return Embeddings(spec, runtime)


def check_params(spec: ProviderSpec, params: Mapping[str, Any]) -> None:
    """Refuse the request parameters that would replace the question, or change the form of the reply."""
    if spec.name not in PRESETS:
        return
    cures = {
        "model": f"use --{spec.flag_prefix}model",
        "system": "use --system",
        **dict.fromkeys(("messages", "input"), "use --prompt"),
        **dict.fromkeys(("stream", "background"), "remove it, as answers are read whole"),
    }
    for name, cure in cures.items():
        if params.get(name):
            raise UsageError(f"--{spec.flag_prefix}param: '{name}' cannot be set here; {cure}")


def _type_of(spec: ProviderSpec) -> ProviderType:
    name = "mock" if _names_the_mock(spec) else spec.name
    if name in BUILT_IN:
        for field, (flag, takers) in _OPTIONS.items():
            if getattr(spec, field) and ("openai" if name in PRESETS else name) not in takers:
                choices = " or ".join(takers)
                raise UsageError(
                    f"--{spec.flag_prefix}{flag} does nothing for the {name} provider; "
                    f"remove it, or set --{spec.flag_prefix}provider to {choices}"
                )
    provider_type: ProviderType = load_plugin("provider", name, BUILT_IN)
    return provider_type


def _names_the_mock(spec: ProviderSpec) -> bool:
    """Tell whether a `mock/` model selects the mock in place of the provider, as it does in ciel.eval."""
    return spec.name in PRESETS and not spec.base_url and (spec.model or "").startswith("mock/")
