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
    return _role(spec, env, settings.price, settings.param)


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


def embedding_role(settings: Settings, main: Role, env: Mapping[str, str]) -> Role:
    if not settings.embedding_model:
        raise UsageError("the similarity check needs an embedding model; name one with --embedding-model")
    shares_server = main.traits.embeds and not settings.embedding_base_url
    spec = main.spec if shares_server else ProviderSpec("openai", base_url=settings.embedding_base_url)
    spec = replace(spec, model=settings.embedding_model, flag_prefix="embedding-")
    return _role(spec, env, None, {})


def require_prices(settings: Settings, main: Role, judge: Role | None, embedding: Role | None) -> None:
    """Refuses a budget or a limit on cost that no price is known for, before any call is paid for."""
    if settings.max_cost is not None:
        for role, cure in ((main, "set --price"), (judge, "set --judge-price"), (embedding, "use --max-calls")):
            if role and role.traits.kind in ("model", "target") and not (role.traits.states_cost or role.is_priced):
                raise UsageError(f"--max-cost: the price of {role.label} is unknown; {cure}")
    if main.traits.kind != "model" or main.traits.states_cost:  # a target too may say what each answer cost
        return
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
