import subprocess
import sys

import genai_prices
import pytest
from genai_prices.data import providers

from ciel_eval.core.provider import Reply, Usage
from ciel_eval.core.steps import Step
from ciel_eval.providers.presets import PRESETS
from ciel_eval.providers.prices import Price, Tariff
from tests.support.loopback import Respond, completion

MILLION = 1_000_000


def test_every_preset_names_a_provider_that_genai_prices_lists():
    assert {preset.price_source for preset in PRESETS.values()} - {None} <= {provider.id for provider in providers}


@pytest.mark.parametrize(
    ("model", "listed_as", "vendor"),
    [
        ("gpt-5.4-mini", "azure", "azure"),
        ("claude-haiku-4-5", "openai", "anthropic"),
        ("gpt-5.4", "anthropic", "openai"),
    ],
)
def test_a_listed_model_has_its_vendors_price_behind_any_gateway(model, listed_as, vendor):
    counts = genai_prices.Usage(input_tokens=900, output_tokens=70, cache_read_tokens=300, cache_write_tokens=200)
    listed = float(genai_prices.calc_price(counts, model, provider_id=vendor).total_price)
    assert 0 < Tariff(listed_as).cost(model, Usage(900, 70, 300, 200)) == listed
    assert Tariff(listed_as).source == f"genai-prices {genai_prices.__version__}"


@pytest.mark.parametrize(
    ("model", "listed_as", "usage"),
    [
        ("a-model", "openai", Usage(10, 10)),
        ("gpt-5.4", None, Usage(10, 10)),
        (None, "openai", Usage(10, 10)),
        ("whisper-1", "openai", Usage(10, 10)),
        ("gpt-5.4", "openai", None),
        ("gpt-5.4", "openai", Usage(10, 10, cached_tokens=11)),
    ],
)
def test_an_unknown_price_is_not_zero(model, listed_as, usage):
    assert Tariff(listed_as).cost(model, usage) is None


@pytest.mark.parametrize(("price", "cost"), [(Price(2, 10), 3), (Price(2, 10, 0), 2), (Price(0, 0), 0)])
def test_the_users_price_wins(price, cost):
    assert Tariff("openai", price).cost("gpt-5.4", Usage(MILLION, MILLION // 10, MILLION // 2)) == cost


def test_a_plain_run_imports_nothing_heavy():
    heavy = {"genai_prices", "pydantic", "urllib3", "jinja2", "jsonschema", "rich", "asyncio"}
    heavy |= {"ciel_eval.explain", "ciel_eval.pipeline.base_commit.checkout"}
    program = f"import sys, ciel_eval.cli.gating, ciel_eval.providers.model; print(*sys.modules.keys() & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


@pytest.mark.parametrize("limit", [("--max", "cost=1"), ("--max-rise", "cost_per_request=10%"), ("--max-cost", "1")])
def test_a_limit_on_cost_needs_a_price_before_the_first_call(workspace, serve, limit):
    server = serve(lambda call: completion("hi"))
    workspace.write("cases.json", [{"query": "Hello?", "expected": "hi"}])
    run = ("run", "--dataset", "cases.json", "--provider", "openai", "--base-url", server.url, "--model", "m", *limit)
    assert "--price" in workspace.run(*run, expect=2).output
    assert not server.calls


def test_what_a_users_own_key_pays_through_openrouter_meets_the_limit(workspace, serve):
    usage = {"prompt_tokens": 1, "cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}
    server = serve(lambda call: Respond({**completion("hi").body, "usage": usage}))
    workspace.write("cases.json", [{"query": "Hello?", "expected": "hi"}])
    flags = ("--provider", "openrouter", "--base-url", server.url, "--model", "m", "--max", "cost=1")
    workspace.run("run", "--dataset", "cases.json", *flags, expect=1)


def test_replies_that_went_wholly_on_thinking_use_up_the_budget(workspace, serve):
    server = serve(lambda call: completion(None, "length"))  # 15 tokens, at USD 1 each
    workspace.write("cases.json", [{"query": f"Question {n}", "expected": "hi"} for n in range(5)])
    flags = ("--provider", "openai", "--base-url", server.url, "--model", "m", "--price", f"{MILLION},{MILLION}")
    workspace.run("run", "--dataset", "cases.json", *flags, "--max-cost", "20", expect=3)
    assert len(server.calls) == 2


@pytest.mark.parametrize(
    ("names", "known"),
    [
        (("gpt-5.4", "claude-haiku-4-5"), True),
        (("openai:gpt-5.4", "anthropic/claude-haiku-4-5"), True),
        (("gpt-5.4", "my-own-model"), None),
    ],
)
def test_an_agent_costs_what_its_own_model_calls_do(names, known):
    usage = Usage(900, 70)
    reply = Reply.from_steps(Step("model", name=name, usage=usage) for name in names)
    listed = known and Tariff("openai").cost("gpt-5.4", usage) + Tariff("anthropic").cost("claude-haiku-4-5", usage)
    assert Tariff(None).charge(reply, None) == reply.cost == pytest.approx(listed)
    assert Tariff(None, Price(MILLION, 0)).charge(reply, None) == 1800
