"""Works out from the settings who answers, who judges and who embeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ciel_eval.config import Settings
from ciel_eval.core.case import Case
from ciel_eval.core.errors import UnfitBaseline, UsageError, did_you_mean
from ciel_eval.core.metrics import unit_of
from ciel_eval.core.provider import ProviderSpec, Traits
from ciel_eval.core.run import Grading
from ciel_eval.core.workspace import ALLOWED_TOOLS
from ciel_eval.pipeline.job import Job
from ciel_eval.providers import check_params, describe, provider_for
from ciel_eval.providers.mcp import ToolServer
from ciel_eval.providers.prices import Price, Tariff
from ciel_eval.runner.live_tools import unknown_results
from ciel_eval.runner.variant import Role
from ciel_eval.wire import as_function


def answering_role(settings: Settings, env: Mapping[str, str]) -> Role:
    tools, server = settings.tools, None
    if isinstance(tools, str):
        server = ToolServer.parse(tools, settings.serve, settings.mcp_header)
        tools = ()  # known once the server has been asked
    elif settings.mcp_header:
        raise UsageError("--mcp-header is for --tools mcp:URL; add that, or remove it")
    spec = ProviderSpec(
        name=_provider_name(settings),
        model=settings.model,
        base_url=settings.base_url,
        api_key_env=settings.api_key_env,
        target=settings.target,
        serve=None if server else settings.serve,
        headers=settings.header,
        body=settings.body,
        answer_path=settings.answer_path,
        context_path=settings.context_path,
        mock_response=settings.mock_response,
        mock_map=settings.mock_map or {},
        tenant_id=settings.tenant_id,
    )
    role = _role(spec, env, settings.price, settings.param)
    if settings.allow_tool:
        if not role.traits.can.use_workspace:
            raise UsageError(f"--allow-tool is for a coding agent, and not for the {spec.name} provider; remove it")
        role = replace(role, params={**role.params, ALLOWED_TOOLS: sorted(set(settings.allow_tool))})
    if not settings.tools:
        return role
    if not role.traits.can.take_tools:
        raise UsageError(f"--tools is for a bare model; the {spec.name} provider has its own tools, so remove it")
    if settings.param.get("tools"):
        raise UsageError("--tools and --param tools=... say the same thing; keep --tools")
    # As a parameter, the tools are part of the request's digest, and are sent again with a baseline's request.
    return replace(role, params={**role.params, "tools": [as_function(tool) for tool in tools or ()]}, server=server)


def main_role(job: Job) -> Role:
    """Return who answers: the agent that a Python caller handed in, or else what the settings name."""
    settings = job.settings
    if not job.provider:
        return answering_role(settings, job.runtime.env)
    spec, traits = (
        ProviderSpec("python", settings.model, tenant_id=settings.tenant_id),
        Traits("target", bare_query=True),
    )
    return Role(spec, traits, Tariff(None, settings.price), dict(settings.param), job.provider)


def with_server_tools(job: Job, main: Role, cases: Sequence[Case]) -> Role:
    """Give a role the tools and instructions of its MCP server, if it has one."""
    if not main.server:
        return main
    server, tools = main.server.with_tools(job.runtime)
    for case in () if job.allow_unchecked else cases:  # a base commit is asked today's cases
        for name in unknown_results(case, tools):
            cure = did_you_mean(name, (tool["function"]["name"] for tool in tools))
            raise UsageError(f"{case.place}: tool_results: the MCP server has no tool '{name}'; {cure}")
    return replace(main, server=server, params={**main.params, "tools": tools})


def has_judge(settings: Settings, main: Role) -> bool:
    return bool(settings.judge_provider or settings.judge_base_url or main.traits.can.resend)


def judges_itself(settings: Settings, main: Role) -> bool:
    """Say whether the judge, if one is needed, defaults to the model under test."""
    is_named = settings.judge_provider or settings.judge_base_url or settings.judge_model or settings.judge_target
    return main.traits.can.resend and not is_named


def with_baselines_judge(settings: Settings, main: Role, old: Grading) -> Settings:
    """Name the model that graded the baseline as the judge, so that a swapped-in model does not grade itself.

    A results file never chooses an address, so another service's model cannot be had.
    """
    names_user = settings.user_provider or settings.user_base_url or settings.user_model
    label = old.judge or (not names_user and old.user) or ""  # a simulated user defaults to the judge
    model = label.split(" ")[0].partition("/")[2]
    if model in ("", main.spec.model):
        return settings
    there = replace(main, spec=replace(main.spec, model=model), params={}).label
    if label.partition(" (")[0] != there:
        cure = "name one with --judge-provider and --judge-model"
        raise UnfitBaseline(f"the baseline was judged by {label}, and {main.spec.model} would judge itself; {cure}")
    return replace(settings, judge_model=model)


def judge_role(settings: Settings, main: Role, env: Mapping[str, str]) -> Role:
    name = settings.judge_provider or ("openai" if settings.judge_base_url else None)
    if not has_judge(settings, main):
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
    """Return who plays the user in a simulated conversation: the judge's model, unless the settings name another."""
    name = settings.user_provider or ("openai" if settings.user_base_url else None)
    usual = judge_role(settings, main, env) if has_judge(settings, main) else None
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
    """Refuse a budget or a limit on cost that no price is known for, before any call is paid for."""
    if settings.max_cost is not None:
        # A target may report its own model calls. If it does not, the budget stops the run at its first answer.
        asked = main if main.traits.can.resend else None
        cures = ("set --price", "set --judge-price", "use --max-calls", "set --user-price")
        for role, cure in zip((asked, judge, embedding, user), cures, strict=True):
            if role and role.traits.can.call_models and not (role.traits.states_cost or role.is_priced):
                raise UsageError(f"--max-cost: the price of {role.label} is unknown; {cure}")
    if not main.traits.can.resend or main.traits.states_cost:  # a target too may say what each answer cost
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


def is_mock_model(model: str | None) -> bool:
    return (model or "").partition("/")[0] == "mock"


def _provider_name(settings: Settings) -> str:
    model = settings.model
    if is_mock_model(model) and not (settings.base_url or settings.target):
        return "mock"
    if settings.provider:
        return settings.provider.lower()
    if settings.target:
        return provider_for(settings.target)
    if model or settings.base_url:
        flag = f"--model {model}" if model else "--base-url"
        raise UsageError(f"{flag} needs a provider, or the mock would answer; add one, such as --provider openai")
    return "mock"
