"""A rate limit, a missing key and a fault in the code are told apart, whatever the target is written in."""

import json
import shutil
import sys
from contextlib import suppress

import pytest

from ciel_eval import EvalCase, Evaluator, assert_gate
from tests.support.loopback import Respond

NO_KEY = "the target has no working key"
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")

# Each asks the vendor at VENDOR, and lets its client's error out.
PYTHON = """
import os, urllib.request

def answer(question):
    return urllib.request.urlopen(os.environ["VENDOR"], question.encode()).read().decode()

if __name__ == "__main__":
    print(answer(input()))
"""
NODE = """
export async function answer(body) {
  const reply = await fetch(process.env.VENDOR, { method: "POST", body });
  if (!reply.ok) throw Object.assign(new Error("refused"), { status: reply.status, headers: reply.headers });
  return reply.text();
}
"""
TARGETS = [
    ("python", "app.py:answer"),
    pytest.param("node", "app.mjs:answer", marks=needs_node),
    ("command", f"{sys.executable} app.py"),
]
LIMITED = Respond(b"slow down", 429, {"Retry-After": 0})


@pytest.fixture
def run(workspace):
    workspace.write("app.py", PYTHON)
    workspace.write("app.mjs", NODE)

    def start(provider, target, *flags, cases=3, expect, **env):
        workspace.write("cases.json", [{"id": f"c{n}", "query": f"q{n}", "expected": f"q{n}"} for n in range(cases)])
        flags = ("--dataset", "cases.json", "--provider", provider, "--target", target, "--out", "out.json", *flags)
        workspace.run("run", *flags, env=env, expect=expect)
        return workspace.json("out.json") if expect != 2 else None

    return start


@pytest.mark.parametrize(("provider", "target"), TARGETS)
def test_one_rate_limit_is_retried(run, serve, provider, target):
    vendor = serve(lambda call: LIMITED if call is vendor.calls[0] else Respond(call.body))
    results = run(provider, target, expect=0, VENDOR=vendor.url)
    assert (results["kpis"]["passed"], len(vendor.calls)) == (3, 4)


@pytest.mark.parametrize(("provider", "target"), TARGETS[:2])
def test_a_rate_limit_that_lasts_is_an_outage(run, serve, provider, target):
    vendor = serve(lambda call: LIMITED if call.body == b"q2" else Respond(call.body))
    last = run(provider, target, "--concurrency", 1, expect=3, VENDOR=vendor.url)["results"][2]
    assert (last["error_kind"], last["rate_limited"]) == ("outage", True)


@pytest.mark.parametrize(
    ("provider", "target", "source"),
    [
        ("python", "bot.py:f", "import os\ndef f(q): return os.environ['OPENAI_API_KEY']"),
        pytest.param("node", "bot.mjs", "export default () => { throw Error('API key is missing') }", marks=needs_node),
        ("command", "./bot.sh", '#!/bin/sh\n: "${OPENAI_API_KEY:?is not set}"'),
    ],
)
def test_a_missing_key_stops_the_run_at_once(run, workspace, provider, target, source):
    workspace.write(target.partition(":")[0], source).chmod(0o755)
    results = run(provider, target, "--concurrency", 1, cases=9, expect=3)
    assert results["aborted"].startswith(NO_KEY)
    assert (results["verdict"], results["spend"]["calls"]) == ("error", 1)


@pytest.mark.parametrize(
    ("provider", "target", "source"),
    [
        ("python", "bot.py:f", "import json\ndef parse(q):\n    return json.loads(q)\ndef f(q): return parse(q)"),
        ("python", "bot.py:f", "import json\nasync def f(q):\n    return json.loads(q)"),
        pytest.param("node", "bot.mjs", "export default (q) => {\n\n  return JSON.parse(q) }", marks=needs_node),
    ],
)
def test_a_fault_in_the_code_names_its_file_and_line(run, workspace, provider, target, source):
    file = workspace.write(target.partition(":")[0], source)
    results = run(provider, target, cases=1, expect=3)
    (result,) = results["results"]
    assert result["error"].startswith(f"{file.name}:3: ")
    assert (result["error_kind"], results["spend"]["calls"]) == ("case", 1)


def test_only_a_commands_last_error_says_why_it_failed(run, workspace):
    said = "RateLimitError: slow down\nretrying\nValueError: no such order"
    workspace.write("bot.sh", f"#!/bin/sh\necho '{said}' >&2; exit 1").chmod(0o755)
    assert run("command", "./bot.sh", cases=1, expect=3)["results"][0]["error_kind"] == "case"


def test_a_command_asks_for_a_retry_with_exit_code_75(run, workspace):
    workspace.write("bot.sh", "#!/bin/sh\nmkdir tried 2>/dev/null && exit 75; cat").chmod(0o755)
    run("command", "./bot.sh", cases=1, expect=0)


class Refused(Exception):
    def __init__(self, status_code, message="refused"):
        super().__init__(message)
        self.status_code, self.headers = status_code, {"retry-after": "0"}


class HTTPException(Refused):
    """As a web framework's."""


def wrapped(cause):
    error = RuntimeError("the model failed")
    error.__cause__ = cause
    return error


def after_one(error):
    """What becomes of a case whose first attempt raises the error."""
    errors = [error]

    def agent(query):
        if errors:
            raise errors.pop()
        return query

    first, second = Evaluator(agent=agent).run([EvalCase("a", "a"), EvalCase("b", "b")])
    return "retried" if first.passed else "its own" if second.passed else second.error


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (Refused(429), "retried"),
        (Refused(529), "retried"),
        (wrapped(Refused(503)), "retried"),
        (ExceptionGroup("tasks", [Refused(429)]), "retried"),
        (Refused(429, "Request too large for gpt-5 on tokens per min"), "its own"),
        (Refused(400), "its own"),
        (Refused(403), "its own"),
        (Refused(409), "its own"),
        (HTTPException(503), "its own"),
        (KeyError(429), "its own"),
        (KeyError("order_key"), "its own"),
        (ValueError("missing primary key"), "its own"),
        (KeyError("api_key"), "its own"),
        (AttributeError("'Settings' object has no attribute 'api_key'"), "its own"),
        (TypeError("connect() missing 1 required argument: 'api_key'"), "its own"),
        (Refused(429, "insufficient_quota"), "the target's account has no credit"),
        (Refused(401), NO_KEY),
        (RuntimeError("OPENAI_API_KEY is not set"), NO_KEY),
        (wrapped(ValueError("Set the HF_TOKEN environment variable")), NO_KEY),
        (ValueError("1 validation error\nopenai_api_key\n  Field required"), NO_KEY),
    ],
    ids=repr,
)
def test_what_an_error_leads_to(error, outcome):
    assert after_one(error).startswith(outcome)


def test_cases_that_always_get_a_504_while_others_are_answered_are_broken(workspace, serve):
    service = serve(lambda call: Respond({"answer": "fine"}))
    workspace.write("cases.json", [{"id": f"c{n}", "query": f"q{n}", "expected": "fine"} for n in range(40)])
    flags = ("--dataset", "cases.json", "--target", service.url)
    workspace.run("run", *flags, "--out", "main.json", expect=0)
    late = Respond(b"", 504, {"Retry-After": 0.1})
    service.handle = lambda call: late if call.json["query"] in ("q7", "q39") else Respond({"answer": "fine"})
    workspace.run("regression", "--baseline", "main.json", *flags, "--out", "out.json", expect=1)
    results = workspace.json("out.json")
    assert (results["aborted"], results["comparison"]["broken"]) == (None, ["c7", "c39"])


def test_a_cost_with_an_unknown_part_is_shown_as_at_least(workspace):
    workspace.write("app.py", "def answer(q): return q if q == 'a' else {'text': q, 'cost': 1}")
    workspace.write("cases.json", [{"query": query, "expected": query} for query in "abc"])
    assert "at least USD 2.00" in workspace.run("run", "--dataset", "cases.json", "--target", "app.py:answer").stdout


def spend_of(agent, tmp_path, **settings):
    """What a run of ten cases spent, and whether it was stopped."""
    out, cases = tmp_path / "out.json", [EvalCase(str(n), str(n)) for n in range(10)]
    with suppress(AssertionError):
        assert_gate(cases, agent, out=out, max_errors=1, **settings)
    results = json.loads(out.read_text())
    return results["spend"], bool(results["aborted"])


@pytest.mark.parametrize("unpriced", ["0", "5"])
def test_one_reply_of_unknown_cost_leaves_a_lower_bound_and_the_run_goes_on(tmp_path, unpriced):
    spend, stopped = spend_of(lambda q: q if q == unpriced else {"text": q, "cost": 1}, tmp_path, max_cost=20)
    assert (spend["calls"], spend["cost"], spend["cost_at_least"], stopped) == (10, None, 9, False)


def test_a_call_that_raises_counts_towards_the_budget_as_the_dearest(tmp_path):
    spend, stopped = spend_of(lambda q: {"text": q, "cost": 1 / (q == "0")}, tmp_path, max_cost=5, concurrency=4)
    assert (spend["calls"] <= 5, spend["cost"], spend["cost_at_least"], stopped) == (True, None, 1, True)


@pytest.mark.parametrize("agent", [lambda q: q, lambda q: 1 / 0], ids=["says no cost", "raises"])
def test_a_budget_that_nothing_measures_stops_the_run(tmp_path, agent):
    spend, stopped = spend_of(agent, tmp_path, max_cost=100, concurrency=10)
    assert (spend["calls"], spend["cost"], stopped) == (3, None, True)


def test_an_attempt_before_a_retry_is_not_free(tmp_path):
    errors = [Refused(429)]

    def agent(query):
        if errors:
            raise errors.pop()
        return {"text": query, "cost": 1}

    spend, _ = spend_of(agent, tmp_path)
    assert (spend["cost"], spend["cost_at_least"]) == (None, 10)
