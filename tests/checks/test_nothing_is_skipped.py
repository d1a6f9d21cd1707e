"""Ways in which a wrong answer, or a looser check, could pass unseen."""

import pytest

from ciel_eval import EvalCase, Evaluator


def failed_checks(checks, answer, **fields):
    [result] = Evaluator(agent=lambda _: answer).run([EvalCase("Capital of Peru?", "Lima", checks=checks, **fields)])
    return [reason.partition(": ")[0] for reason in result.reasons]


@pytest.mark.parametrize(
    "check",
    [
        "not-contains:sorry",
        "length:50",
        "regex:^[A-Z]",
        "one_of:Lima,Quito",
        "latency:60000",
        lambda answer, metadata: True,
    ],
)
def test_a_reference_that_no_named_check_reads_must_match(check):
    assert (failed_checks([check], "Lima"), failed_checks([check], "Quito")) == ([], ["exact_match"])


@pytest.mark.parametrize(
    "check",
    ["contains", "f1_token:0.5", lambda answer, expected: expected in answer, lambda answer, references: True],
)
def test_a_check_that_reads_the_reference_takes_the_place_of_exact_match(check):
    assert failed_checks([check, "not-contains:sorry"], "Lima, surely") == []


def test_a_promptfoo_sheet_reads_its_reference_as_a_variable(workspace):
    workspace.write("a.csv", "question,answer,__expected\nCapital of Peru?,Lima,icontains: {{answer}}")
    workspace.run("run", "--dataset", "a.csv", "--mock-response", "It is Lima.", expect=0)
    workspace.run("run", "--dataset", "a.csv", "--mock-response", "It is Quito.", expect=1)


@pytest.mark.parametrize("check", ["not-contains:sorry", "python:checks.py:is_short"])
def test_a_wrong_answer_is_blocked_when_the_only_check_is_a_guard(workspace, check):
    workspace.write("checks.py", "def is_short(answer): return len(answer) < 9")
    turn = {"say": "Capital of Peru?", "expected": "Lima", "checks": [check]}
    workspace.write(
        "a.json", [{"id": "plain", "query": "Peru?", "expected": "Lima"}, {"id": "turn", "dialogue": [turn]}]
    )
    flags = ["--dataset", "a.json", "--check", check, "--mock-response"]
    workspace.run("run", *flags, "Lima", "--out", "main.json", expect=0)
    workspace.run("regression", *flags, "Quito", "--baseline", "main.json", "--out", "results.json", expect=1)
    assert sorted(workspace.json()["comparison"]["broken"]) == ["plain", "turn"]


@pytest.mark.parametrize(
    ("edited", "is_reported"),
    [("evals/helpers.py", True), ("rules/__init__.py", True), ("rules/limits.py", True), ("unrelated.py", False)],
)
def test_an_edit_to_a_module_that_a_python_check_imports_is_a_changed_check(workspace, edited, is_reported):
    files = {
        "evals/checks.py": "def is_short(answer):\n    from helpers import fits\n    return fits(answer)",
        "evals/helpers.py": "import json, rules\ndef fits(answer): return len(answer) < rules.LIMIT",
        "rules/__init__.py": "from .limits import LIMIT",
        "rules/limits.py": "LIMIT = 9",
        "unrelated.py": "",
    }
    for name, source in files.items():
        workspace.write(name, source)
    workspace.write("a.yaml", "- query: Hi")
    flags = ["--dataset", "a.yaml", "--check", "python:evals/checks.py:is_short", "--mock-response", "Hello"]
    workspace.run("run", *flags, "--out", "main.json", expect=0)
    workspace.write(edited, f"{files[edited]}\nLIMIT = 900")
    workspace.run("regression", *flags, "--baseline", "main.json", "--out", "results.json")
    concerns = [concern["rule"] for concern in workspace.json()["decision"]["concerns"]]
    assert ("loosened" in concerns) == is_reported
