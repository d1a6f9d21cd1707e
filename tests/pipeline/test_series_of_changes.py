"""Verdicts that depend on what the pipeline hands to the gate, reached as a user reaches them."""

import json
from itertools import count

import pytest

from tests.support.fake_github_suite import ACCEPT
from tests.support.loopback import Respond, completion

CASES = [{"id": f"c{n}", "query": f"q{n}", "expected": "right"} for n in range(4)]
TARGET = {"dataset": "cases.json", "provider": "python", "target": "app.py:answer"}
FLAGS = [f"--{name}={value}" for name, value in TARGET.items()]
SCORE = "python:grade.py:grade"


def rules(results, kind):
    return [reason["rule"] for reason in results["decision"][kind]]


def score(workspace, value):
    workspace.write("cases.json", CASES)
    workspace.write("grade.py", "def grade(output):\n    return float(output)\n")
    workspace.write("app.py", f"def answer(query):\n    return '{value}'\n")


def test_a_score_that_slides_is_stopped_at_its_second_step(workspace):
    score(workspace, 0.99)
    workspace.run("run", *FLAGS, "--check", SCORE, "--out", "0.json", expect=0)
    for step, value in enumerate((0.971, 0.952)):
        score(workspace, value)
        files = ["--baseline", f"{step}.json", "--out", f"{step + 1}.json"]
        workspace.run("regression", *FLAGS, "--check", SCORE, *files, expect=step)
    assert (rules(workspace.json("1.json"), "concerns"), rules(workspace.json("2.json"), "failures")) == (
        ["dropped"],
    ) * 2


@pytest.mark.real
def test_an_accepted_score_may_drop_no_further(github, workspace):
    def push(value, expect):
        score(workspace, value)
        github.update(pull)
        github.pull_request(pull).run(workspace, **TARGET, check=SCORE, expect=expect)

    score(workspace, 0.95)
    github.push().run(workspace, **TARGET, check=SCORE, expect=0)
    pull = github.open_pull()
    push(0.7, expect=1)
    pull.labels.append(ACCEPT)
    push(0.7, expect=0)
    push(0.41, expect=1)


def test_only_left_in_the_config_file_blocks_a_pull_request(github, workspace):
    workspace.write("cases.json", CASES)
    inputs = {"dataset": "cases.json", "mock_response": "right"}
    github.push().run(workspace, **inputs, expect=0)
    workspace.write("ciel-eval.yaml", "only: [c0]\n")
    github.pull_request(github.open_pull()).run(workspace, **inputs, out="now.json", expect=1)
    assert rules(workspace.json("now.json"), "failures") == ["main_uncompared"]


def test_a_case_that_passes_only_its_second_answer_is_broken(gate, workspace, model):
    tries = count(1)
    server = model(lambda call: "wrong" if call.prompt == "New: q0" and next(tries) != 2 else "right")
    workspace.write("cases.json", CASES)
    workspace.write("prompt.txt", "Old: {input}")
    gate.main(server=server, prompt="prompt.txt")
    workspace.write("prompt.txt", "New: {input}")
    results = gate.change(server=server, prompt="prompt.txt")
    assert (results["verdict"], results["comparison"]["broken"]) == ("fail", ["c0"])


@pytest.mark.real
def test_seven_refusals_of_twenty_are_broken_by_a_pairwise_check(workspace, model):
    def prefers_help(call):
        helps, refuses = (call.prompt.find(word) for word in ("Xhelp", "Xrefuse"))
        return json.dumps({"reason": "helps", "winner": "tie" if refuses < 0 else "AB"[refuses < helps]})

    judge = model(prefers_help)
    flags = [*FLAGS, "--check=pairwise:Helps", "--judge-provider=openai", "--judge-model=j"]
    flags += [f"--judge-base-url={judge.url}/v1"]
    workspace.write("cases.json", [{"id": f"c{n}", "query": str(n)} for n in range(20)])
    app = "import uuid\ndef answer(query):\n    return 'Xrefuse' if int(query) < %d else f'Xhelp {uuid.uuid4()}'\n"
    workspace.write("app.py", app % 0)
    workspace.run("run", *flags, "--out", "main.json", expect=0)
    workspace.write("app.py", app % 7)
    workspace.run("regression", *flags, "--baseline", "main.json", "--out", "now.json", expect=1)
    assert workspace.json("now.json")["comparison"]["pairwise"]["losses"] == [f"c{n}" for n in range(7)]


@pytest.mark.real
def test_mains_outage_on_a_critical_case_lets_no_break_through(github, workspace, model):
    server = model(lambda call: Respond({}, 503) if call.prompt == "Old: q0" else "right")
    inputs = {"dataset": "cases.json", "prompt": "prompt.txt", "provider": "openai", "model": "m", "retries": "0"}
    inputs |= {"base_url": f"{server.url}/v1", "max_errors": "50%"}
    workspace.write("cases.json", [{**CASES[0], "critical": True}, *CASES[1:]])
    workspace.write("prompt.txt", "Old: {input}")
    github.track(workspace)
    github.push().run(workspace, **inputs, expect=3)
    old = server.handle
    server.handle = lambda call: completion("wrong") if call.prompt == "New: q0" else old(call)
    workspace.write("prompt.txt", "New: {input}")
    github.pull_request(github.open_pull()).run(workspace, **inputs, out="now.json", expect=3)
    assert rules(workspace.json("now.json"), "errors") == ["critical_hidden"]


def test_a_tool_that_runs_because_its_result_is_misspelt_rules_out_green(gate, workspace):
    workspace.write("cases.json", [{**CASES[0], "tool_results": {"refnud": "ok"}}])
    reply = {"answer": "right", "tool_calls": [{"name": "refund", "arguments": {}}]}
    workspace.write("app.py", f"def answer(query, tool_results):\n    return {reply}\n")
    assert "results_misspelt" in rules(gate.main(provider="python", target="app.py:answer", capture=False), "concerns")
