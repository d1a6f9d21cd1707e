"""Who answers, who judges and who embeds, worked out from the settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ciel_eval.config import Settings
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import UsageError
from ciel_eval.core.metrics import unit_of
from ciel_eval.core.provider import ProviderSpec, Traits, Usage
from ciel_eval.providers import check_params, describe
from ciel_eval.providers.prices import Price, Tariff
from ciel_eval.providers.wire import as_function


@dataclass(frozen=True)
class Role:
    spec: ProviderSpec
    traits: Traits
    tariff: Tariff
    params: Mapping[str, Any]

    def cost(self, usage: Usage) -> float | None:
        return self.tariff.cost(self.spec.model, usage)

    @property
    def is_priced(self) -> bool:
        return self.cost(Usage(1, 1)) is not None

    @property
    def label(self) -> str:
        """Changes when the role would be played differently."""
        name = "/".join(filter(None, (self.spec.name, self.spec.model or self.traits.endpoint)))
        if self.spec.model and self.traits.endpoint and not self.traits.vendor:  # any server can claim any model's name
            name += f" at {self.traits.endpoint}"
        return f"{name} (parameters {digest(self.params)[:6]})" if self.params else name


def answering_role(settings: Settings, env: Mapping[str, str]) -> Role:
    spec = ProviderSpec(
        name=_provider_name(settings),
        model=settings.model,
        base_url=settings.base_url,
        api_key_env=settings.api_key_env,
        target=settings.target,
        headers=settings.header,
        body=settings.body,
        answer_path=settings.answer_path,
        context_path=settings.context_path,
        mock_response=settings.mock_response,
        mock_map=settings.mock_map or {},
        tenant_id=settings.tenant_id,
    )
    role = _role(spec, env, settings.price, settings.param)
    if not settings.tools:
        return role
    if role.traits.kind not in ("model", "mock"):
        raise UsageError(f"--tools is for a bare model; the {spec.name} provider has its own tools, so remove it")
    if settings.param.get("tools"):
        raise UsageError("--tools and --param tools=... say the same thing; keep --tools")
    # As a parameter, the tools are part of the request's digest, and are sent again with a baseline's request.
    return replace(role, params={**role.params, "tools": [as_function(tool) for tool in settings.tools]})


def agent_role(settings: Settings) -> Role:
    """For a provider that a Python caller hands in."""
    spec = ProviderSpec("python", settings.model, tenant_id=settings.tenant_id)
    return Role(spec, Traits("target", bare_query=True), Tariff(None, settings.price), dict(settings.param))


def judge_role(settings: Settings, main: Role, env: Mapping[str, str]) -> Role:
    name = settings.judge_provider or ("openai" if settings.judge_base_url else None)
    if name is None and main.traits.kind != "model":
        raise UsageError("a check needs a judge; name one with --judge-provider and --judge-model")
    # The main provider's key and headers go to the main provider's server, and nowhere else.
    shares_server = name in (None, main.spec.name) and not settings.judge_base_url and not settings.judge_target
    spec = main.spec if shares_server else ProviderSpec(name or main.spec.name, base_url=settings.judge_base_url)
    spec = replace(
        spec,
        model=settings.judge_model or spec.model,
        api_key_env=settings.judge_api_key_env or spec.api_key_env,
        target=settings.judge_target or spec.target,
        flag_prefix="judge-",
    )
    price = settings.judge_price or (settings.price if shares_server and spec.model == main.spec.model else None)
    return _role(spec, env, price, settings.judge_param)


def user_role(settings: Settings, main: Role, env: Mapping[str, str]) -> Role:
    """Who plays the user in a simulated conversation: the judge's model, unless the settings name another."""
    name = settings.user_provider or ("openai" if settings.user_base_url else None)
    has_judge = settings.judge_provider or settings.judge_base_url or main.traits.kind == "model"
    usual = judge_role(settings, main, env) if has_judge else None
    # A key and headers go to their own server, and nowhere else.
    if usual and name in (None, usual.spec.name) and not settings.user_base_url:
        spec = usual.spec
    elif name:
        spec = ProviderSpec(name, base_url=settings.user_base_url)
    else:
        raise UsageError("a case with 'simulate' needs a model to play the user; set --user-provider and --user-model")
    is_usual = usual is not None and spec is usual.spec and settings.user_model in (None, spec.model)
    price = settings.user_price or (usual.tariff.custom if usual and is_usual else None)
    model, key = settings.user_model or spec.model, settings.user_api_key_env or spec.api_key_env
    return _role(replace(spec, model=model, api_key_env=key, flag_prefix="user-"), env, price, settings.user_param)


def embedding_role(settings: Settings, main: Role, env: Mapping[str, str]) -> Role:
    if not settings.embedding_model:
        raise UsageError("the similarity check needs an embedding model; name one with --embedding-model")
    shares_server = main.traits.embeds and not settings.embedding_base_url
    spec = main.spec if shares_server else ProviderSpec("openai", base_url=settings.embedding_base_url)
    spec = replace(spec, model=settings.embedding_model, flag_prefix="embedding-")
    return _role(spec, env, None, {})


def require_prices(
    settings: Settings,
    main: Role,
    judge: Role | None,
    embedding: Role | None,
    user: Role | None = None,
    *,
    checks_cost: bool = False,
) -> None:
    """Refuses a budget or a limit on cost that no price is known for, before any call is paid for."""
    if settings.max_cost is not None:
        # A target may report its own model calls. If it does not, the budget stops the run at its first answer.
        asked = main if main.traits.kind == "model" else None
        cures = ("set --price", "set --judge-price", "use --max-calls", "set --user-price")
        for role, cure in zip((asked, judge, embedding, user), cures, strict=True):
            if role and role.traits.kind in ("model", "target") and not (role.traits.states_cost or role.is_priced):
                raise UsageError(f"--max-cost: the price of {role.label} is unknown; {cure}")
    if main.traits.kind != "model" or main.traits.states_cost:  # a target too may say what each answer cost
        return
    if checks_cost and not main.is_priced:
        raise UsageError(f"the check cost: the price of {main.label} is unknown; set --price")
    for flag, limits in (("--min", settings.min), ("--max", settings.max), ("--max-rise", settings.max_rise)):
        for metric in limits:
            if unit_of(metric) == "usd" and not main.is_priced:
                raise UsageError(f"{flag} {metric}: the price of {main.label} is unknown; set --price")


def _role(spec: ProviderSpec, env: Mapping[str, str], price: Price | None, params: Mapping[str, Any]) -> Role:
    traits = describe(spec, env)
    check_params(spec, params)
    return Role(spec, traits, Tariff(traits.price_source, price), dict(params))


def _provider_name(settings: Settings) -> str:
    model = settings.model or ""
    mock_model = model == "mock" or model.startswith("mock/")
    if mock_model and not (settings.base_url or settings.target):
        return "mock"
    if settings.provider:
        return settings.provider.lower()
    if settings.target:
        raise UsageError("--target needs a provider; add --provider python, command or http")
    if model or settings.base_url:
        flag = f"--model {model}" if model else "--base-url"
        raise UsageError(f"{flag} needs a provider, or the mock would answer; add one, such as --provider openai")
    return "mock"
