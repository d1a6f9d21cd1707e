"""A real model calls a tool through llama.cpp's server, in the Action's flow."""

import json

import pytest

from tests.support.fake_github_suite import ARTIFACT, results_in
from tests.support.local_model import local_model

pytestmark = pytest.mark.real

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"name": "get_weather", "description": "Gives the weather in a city.", "parameters": CITY}]
WEATHER = {"Paris": "snowing", "Lima": "raining"}
# So small a model calls a tool only after it has seen one called.
EXAMPLE = [
    {"role": "user", "content": "What is the weather in Oslo?"},
    {
        "role": "assistant",
        "tool_calls": [{"id": "1", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}],
    },
    {"role": "tool", "tool_call_id": "1", "content": "It is sunny."},
    {"role": "assistant", "content": "It is sunny in Oslo."},
]
CASES = [
    {
        "id": city,
        "messages": [*EXAMPLE, {"role": "user", "content": f"What is the weather in {city}?"}],
        "tool_results": {"get_weather": f"It is {weather}."},
        "expected_tools": [{"name": "get_weather", "arguments": {"city": city}}],
        "checks": [f"contains:{weather}"],
    }
    for city, weather in WEATHER.items()
]


@pytest.fixture(scope="module")
def server():
    with local_model("smollm2-360m", tools=True) as model:
        yield model


@pytest.fixture(autouse=True)
def suite(workspace):
    workspace.write("cases.yaml", json.dumps(CASES))
    workspace.write("tools.json", TOOLS)
    params = {"temperature": 0, "max_tokens": 40}
    settings = {
        "dataset": "cases.yaml",
        "model": "smollm2-360m",
        "tools": "tools.json",
        "param": params,
        "timeout": 300,
    }
    workspace.write("ciel-eval.yaml", {**settings, "deterministic": True})  # asking again would take minutes


@pytest.mark.parametrize(("provider", "path"), [("openai", "/responses"), ("anthropic", "")])
def test_the_other_wire_formats_run_the_loop(workspace, server, provider, path):
    workspace.run("run", "--provider", provider, "--base-url", server.base_url + path, expect=0, timeout=900)


def test_a_pull_request_that_keeps_the_model_from_its_tool_is_blocked(github, workspace, server):
    def step(job, expect):
        job.run(workspace, provider="openai", base_url=server.base_url, timeout=3600, expect=expect)
        return results_in(job.artifacts[ARTIFACT])

    main = step(github.push(), expect=0)
    assert [result["tool_calls"][0]["arguments"] for result in main["results"]] == [{"city": city} for city in WEATHER]

    settings = workspace.json("ciel-eval.yaml")
    settings["param"]["tool_choice"] = "none"
    workspace.write("ciel-eval.yaml", settings)
    pull = github.open_pull()
    assert set(step(github.pull_request(pull), expect=1)["comparison"]["broken"]) == set(WEATHER)
    assert "get_weather" in pull.comments[0].body
