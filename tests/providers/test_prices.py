import subprocess
import sys

import genai_prices
import pytest

from tests.support.asking import model_at
from tests.support.calling import (
    any_format,
)
from tests.support.loopback import Respond, completion

MILLION = 1_000_000


def listed(model, vendor, **counts):
    usage = genai_prices.Usage(input_tokens=900, output_tokens=70, **counts)
    return float(genai_prices.calc_price(usage, model, provider_id=vendor).total_price)


def counting(call):
    """Reads 900 tokens, of which 300 are cached and 200 are written to the cache, and writes 70."""
    usage = {"prompt_tokens": 900, "completion_tokens": 70, "input_tokens": 400, "output_tokens": 70}
    usage |= {"prompt_tokens_details": {"cached_tokens": 300, "cache_write_tokens": 200}}
    usage |= {"cache_read_input_tokens": 300, "cache_creation_input_tokens": 200}
    return Respond({**any_format(call).body, "usage": usage})


@pytest.mark.parametrize(
    ("model", "provider", "vendor"),
    [
        ("gpt-5.4-mini", "azure", "azure"),
        ("claude-haiku-4-5", "openai", "anthropic"),
        ("gpt-5.4", "anthropic", "openai"),
    ],
)
def test_a_listed_model_has_its_vendors_price_behind_any_gateway(ask, serve, model, provider, vendor):
    cost = ask(**model_at(serve(counting), provider, model=model)).cost
    assert 0 < cost == pytest.approx(listed(model, vendor, cache_read_tokens=300, cache_write_tokens=200))
    assert ask.file["setup"]["prices"] == f"genai-prices {genai_prices.__version__}"


@pytest.mark.parametrize(("model", "provider"), [("a-model", "openai"), ("gpt-5.4", "vllm"), ("whisper-1", "openai")])
def test_an_unknown_price_is_not_zero(ask, serve, model, provider):
    result = ask(**model_at(serve(counting), provider, model=model))
    assert (result.cost, result.error) == (None, None)


def test_counts_that_are_missing_or_do_not_add_up_have_no_price(ask):
    counts = {"input_tokens": 10, "output_tokens": 10}
    calls = [("gpt-5.4", None), (None, counts), ("gpt-5.4", counts | {"cached_tokens": 11}), ("gpt-5.4", counts)]
    results = ask.returning([{"text": "a", "model_calls": [{"model": name, "usage": used}]} for name, used in calls])
    assert [result.cost is None for result in results] == [True, True, True, False]


@pytest.mark.parametrize(("price", "millionths"), [("2,10", 2500), ("2,10,0", 1900), ("0,0", 0)])
def test_the_users_price_wins(ask, serve, price, millionths):
    assert ask(price=price, **model_at(serve(counting), model="gpt-5.4")).cost == pytest.approx(millionths / MILLION)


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
def test_an_agent_costs_what_its_own_model_calls_do(ask, names, known):
    usage = {"input_tokens": 900, "output_tokens": 70}
    returned = [{"text": "a", "model_calls": [{"model": name, "usage": usage} for name in names]}]
    cost = known and listed("gpt-5.4", "openai") + listed("claude-haiku-4-5", "anthropic")
    assert ask.returning(returned)[0].cost == pytest.approx(cost)
    assert ask.returning(returned, price=f"{MILLION},0")[0].cost == 1800
