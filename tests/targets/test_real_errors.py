"""The errors of the vendors' real SDKs and of the frameworks, against a server on loopback."""

import os
import time

import pytest

from tests.support.loopback import Respond, completion
from tests.targets.test_real_frameworks import installed  # noqa: F401 - a fixture

NO_KEY = "the target has no working key"
pytestmark = pytest.mark.real

# Each makes its client for every call, with no retries of its own.
SDKS = {
    "openai_sdk.py": """
import openai
def answer(q):
    return openai.OpenAI(max_retries=0).chat.completions.create(model="m", messages=[{"role": "user", "content": q}])
""",
    "anthropic_sdk.py": """
import anthropic
def answer(q):
    messages = [{"role": "user", "content": q}]
    return anthropic.Anthropic(max_retries=0).messages.create(model="m", max_tokens=9, messages=messages)
""",
    "gemini_sdk.py": """
import os
from google import genai
def answer(q):
    client = genai.Client(http_options={"base_url": os.environ["OPENAI_BASE_URL"]})
    return client.models.generate_content(model="m", contents=q).text
""",
    "pydantic_sdk.py": """
from pydantic_ai import Agent
async def answer(q):
    agent = Agent("openai-chat:m")
    agent.model.client.max_retries = 0
    return await agent.run(q)
""",
    "openai_sdk.mjs": """
import OpenAI from "openai";
export const answer = (content) =>
  new OpenAI({ maxRetries: 0 }).chat.completions.create({ model: "m", messages: [{ role: "user", content }] });
""",
    "ai_sdk.mjs": """
import { openai } from "@ai-sdk/openai";
import { generateText } from "ai";
export const answer = (prompt) => generateText({ model: openai.chat("m"), prompt, maxRetries: 0 });
""",
}
RUN_SYNC = {
    "pydantic-ai": """
from pydantic_ai import Agent
agent = Agent("openai-chat:m")
def answer(q): return agent.run_sync(q)
""",
    "Agents SDK": """
import agents
agents.set_tracing_disabled(True)
agents.set_default_openai_api("chat_completions")
agent = agents.Agent("Support", model="m")
def answer(q): return agents.Runner.run_sync(agent, q)
""",
}
KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")


def says_yes(call):
    if call.path.endswith("/messages"):
        content, usage = [{"type": "text", "text": "yes"}], {"input_tokens": 1, "output_tokens": 1}
        return Respond(
            {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}
        )
    if call.path.endswith(":generateContent"):
        return Respond({"candidates": [{"content": {"parts": [{"text": "yes"}]}, "finishReason": "STOP"}]})
    return Respond({**completion("yes").body, "created": 1, "model": "m"})


def refusal(status, message):
    return Respond({"error": {"code": status, "message": message}}, status, {"Retry-After": 0})


@pytest.fixture
def run(workspace, installed):  # noqa: F811
    (workspace.path / "node_modules").symlink_to(installed / "node_modules")

    def start(file, source, server, *, cases, expect, key="a-dummy-key"):
        workspace.write(file, source)
        workspace.write("cases.json", [{"query": f"q{n}", "expected": "yes"} for n in range(cases)])
        env = {
            "PATH": f"{installed / 'node22/bin'}{os.pathsep}{workspace.env['PATH']}",
            **dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), server.url),
            **({} if key is None else dict.fromkeys(KEYS, key)),
        }
        target = ("--provider", "python" if file.endswith(".py") else "node", "--target", f"{file}:answer")
        flags = ("--python", installed / "bin/python", "--out", "out.json")
        workspace.run("run", "--dataset", "cases.json", *target, *flags, env=env, expect=expect)
        return workspace.json("out.json")

    return start


@pytest.mark.parametrize("file", SDKS)
def test_a_rate_limit_is_retried_and_a_refused_request_names_its_line(run, serve, file):
    def handle(call):
        if b'"q9"' in call.body:
            return refusal(400, "bad request")
        return (
            refusal(429, "slow down")
            if call is next(c for c in server.calls if b'"q9"' not in c.body)
            else says_yes(call)
        )

    server = serve(handle)
    *answered, refused = run(file, SDKS[file], server, cases=10, expect=3)["results"]
    assert all(result["passed"] for result in answered) and len(server.calls) == 11
    assert refused["error_kind"] == "case"
    if file.endswith(".py"):  # Node's stack ends inside the SDK
        assert refused["error"].startswith(f"{file}:")


@pytest.mark.parametrize("key", [None, ""], ids=["unset", "empty, as on a fork"])
@pytest.mark.parametrize("file", SDKS)
def test_a_missing_key_stops_the_run(run, serve, file, key):
    server = serve(lambda call: refusal(401, "You didn't provide an API key."))
    results = run(file, SDKS[file], server, cases=30, expect=3, key=key)
    assert results["aborted"].startswith(NO_KEY)
    assert results["spend"]["calls"] <= 10


@pytest.mark.parametrize("framework", RUN_SYNC)
def test_run_sync_works_at_the_default_concurrency(run, serve, framework):
    waiting, most = set(), []

    def slowly(call):
        waiting.add(id(call))
        time.sleep(0.3)
        most.append(len(waiting))
        waiting.remove(id(call))
        return says_yes(call)

    server = serve(slowly)
    results = run("app.py", RUN_SYNC[framework], server, cases=40, expect=0)
    assert (results["kpis"]["passed"], len(server.calls)) == (40, 40)
    assert max(most[20:]) > 1
