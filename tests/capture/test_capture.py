"""What the command learns from the wire."""

import json
import shutil
import sys
from threading import Barrier

import pytest

from tests.capture.conftest import CAPITALS, CLIENT, KEY, knows_capitals
from tests.support.loopback import Respond, completion

THREADS = """
import asyncio
from concurrent.futures import ThreadPoolExecutor
POOL = ThreadPoolExecutor(3)
async def answer(prompt):
    # The request does not quote the case, so only its tag can tie it.
    return await asyncio.get_running_loop().run_in_executor(POOL, ask, prompt[::-1])
"""
NODE = """
const { OPENAI_BASE_URL: base } = process.env;
export async function answer(prompt) {
  const messages = [{ role: "user", content: [...prompt].reverse().join("") }];
  const body = JSON.stringify({ model: "m", messages });
  const reply = await fetch(`${base}/chat/completions`, { method: "POST", body });
  return (await reply.json()).choices[0].message.content;
}
"""


def bodies(results, case):
    """The bodies of a case's requests, by the documented layout of the file."""
    pieces = []
    for request in case["requests"]:
        source, shared = request.get("begins_as", (0, 0))
        pieces.append((pieces[source][:shared] if shared else []) + [results["texts"][at] for at in request["pieces"]])
    return [json.loads("".join(one)) for one in pieces]


@pytest.mark.parametrize("kind", ["python", "node", "command"])
def test_each_request_is_tied_to_its_case_while_all_run_at_once(app, kind):
    if kind == "node" and not shutil.which("node"):
        pytest.skip("needs Node")
    together = Barrier(3, timeout=30)
    app.server.handle = lambda call: (together.wait(), completion(CAPITALS[call.prompt[::-1]]))[1]
    app.write(THREADS)
    app.workspace.write("app.mjs", NODE)
    app.workspace.write("main.py", CLIENT + "print(ask(input()[::-1]))")
    target = {"python": "app.py:answer", "node": "app.mjs:answer", "command": f"{sys.executable} main.py"}[kind]
    results = app.run("--target", target, "--price", "1,2")
    for case in results["results"]:
        assert [body["messages"][-1]["content"] for body in bodies(results, case)] == [case["query"][::-1]]
        assert case["cost"] == pytest.approx(20 / 1e6)
    assert results["warnings"] == []


def test_a_loop_that_runs_away_is_stopped_though_it_hides_the_error(app):
    app.cases([{"query": "France", "expected": "Paris"}])
    app.write("def answer(prompt):\n    try:\n        while True: ask(prompt)\n    except Exception: return 'Paris'\n")
    results = app.run("--max-requests", "5", "--price", "1,2", expect=None)
    assert (len(app.server.calls), results["results"][0]["error_kind"]) == (5, "case")
    assert results["spend"]["cost"] == pytest.approx(5 * 20 / 1e6)

    results = app.run("--max-cost", "0.0002", "--price", "1,2", expect=3, out="capped.json")
    assert "--max-cost" in results["aborted"]
    assert 10 <= len(app.server.calls) <= 12
    assert results["spend"]["cost"] == pytest.approx(len(app.server.calls) * 20 / 1e6)


@pytest.mark.parametrize(("stated", "counted"), [(0.01, 0.01), (1e-9, (10 * 0.15 + 5 * 0.6) / 1e6)])
def test_an_answer_costs_what_it_states_or_what_its_requests_show_whichever_is_more(app, stated, counted):
    app.write(f"def answer(prompt):\n    return {{'text': ask(prompt), 'cost': {stated}}}\n")
    results = app.run()
    assert (results["kpis"]["cost"], results["spend"]["cost"]) == pytest.approx((3 * counted, 3 * counted))


def test_tokens_that_main_only_left_uncounted_are_no_rise(app):
    def verdict(expect):
        decision = app.change("--max-rise", "tokens=20%", "--deterministic", expect=expect)["decision"]
        return [reason["rule"] for reason in decision["failures"] + decision["concerns"]]

    app.write("def answer(prompt):\n    return {'text': ask(prompt), 'usage': {'input_tokens': 1, 'output_tokens': 1}}")
    main = app.main("--no-capture")
    assert verdict(expect=0) == ["rise_unmeasured"]

    del main["revision"], main["policy"]["capture"]  # as a release without capture wrote it
    app.workspace.write("main.json", main)
    assert verdict(expect=0) == ["rise_unmeasured"]

    app.main()
    app.write("def answer(prompt):\n    ask('Hello')\n    return ask(prompt)")
    assert verdict(expect=1) == ["rise"]


def test_tool_calls_come_from_the_wire(app):
    def respond(call):
        if call.json["messages"][-1]["role"] == "tool":
            return completion("Paris")
        calls = [{"id": f"call_{name}", "function": {"name": name, "arguments": "{}"}} for name in ("look_up", "book")]
        reply = completion(None, "tool_calls")
        reply.body["choices"][0]["message"]["tool_calls"] = calls
        return reply

    app.server.handle = respond
    app.cases([{"query": "France", "checks": ["tool_called:look_up"]}])
    app.write("""
def answer(prompt):
    messages, tools = [{"role": "user", "content": prompt}], [{"type": "function", "function": {"name": "look_up"}}]
    messages.append(post("/chat/completions", model="m", messages=messages, tools=tools)["choices"][0]["message"])
    messages += [{"role": "tool", "tool_call_id": "call_book", "content": "Error: full"}]
    messages += [{"role": "tool", "tool_call_id": "call_look_up", "content": "found"}]
    return post("/chat/completions", model="m", messages=messages, tools=tools)["choices"][0]["message"]["content"]
""")
    steps = app.run("--price", "1,2")["results"][0]["steps"]
    assert [(step["name"], step["outcome"]) for step in steps if step["kind"] == "tool"] == [
        ("look_up", "done"),
        ("book", "failed"),
    ]
    assert sum(step["kind"] == "model" for step in steps) == 2


def test_no_request_is_stored_under_redact(app):
    journals = []
    app.server.handle = lambda call: (
        journals.append(app.workspace.read("results.json.journal")),
        knows_capitals(call),
    )[1]
    results = app.run("--redact", "--price", "1,2", "--concurrency", "1")
    assert results["spend"]["requests"] == 3
    assert not any(word in app.workspace.read("results.json") for word in ("Be brief", "Paris", "pieces"))
    assert "Paris" in journals[-1]
    assert "Be brief" not in journals[-1]


def test_an_address_from_dotenv_is_the_only_one_called(app):
    load = "import os\nfor line in open('.env'): os.environ.setdefault(*line.strip().split('=', 1))\n"
    app.workspace.write("app.py", load + app.workspace.read("app.py"))
    app.workspace.write(".env", f"OPENAI_BASE_URL={app.server.url}/private/v1\nOPENAI_API_KEY={KEY}\n")
    results = app.run("--price", "1,2", OPENAI_BASE_URL=None, OPENAI_API_KEY=None)
    assert {call.path for call in app.server.calls} == {"/private/v1/chat/completions"}
    assert results["spend"]["requests"] == 3

    # With the key in the environment too, nothing shows whether the file is loaded.
    results = app.run(OPENAI_BASE_URL=None)
    assert (len(app.server.calls), results["spend"]["requests"], results["spend"]["cost"]) == (3, 0, None)
    assert any("set OPENAI_BASE_URL" in warning and ".env" in warning for warning in results["warnings"])


@pytest.mark.real
def test_a_rate_limit_reaches_the_application_and_costs_nothing(app):
    limited = [Respond({"error": {"message": "Slow down"}}, 429, {"retry-after": "0.1"})]
    app.server.handle = lambda call: limited.pop() if limited else knows_capitals(call)
    spend = app.run("--price", "1,2")["spend"]
    assert (spend["requests"], spend["cost"]) == (4, pytest.approx(3 * 20 / 1e6))


@pytest.mark.real
def test_requests_from_the_applications_own_threads_are_tied_by_what_they_quote(app):
    together = Barrier(3, timeout=30)
    app.server.handle = lambda call: (together.wait(), knows_capitals(call))[1]
    app.write("""
import threading
def answer(prompt):
    said = []
    thread = threading.Thread(target=lambda: said.append(ask(prompt)))
    thread.start()
    thread.join()
    return said[0]
""")
    results = app.run()
    assert [bodies(results, case)[0]["messages"][-1]["content"] for case in results["results"]] == list(CAPITALS)
