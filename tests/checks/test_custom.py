import json
import re

import pytest

from tests.support.grading import (
    case,
    grade,
    grades,
    reasons,
    refusal,
)

SOURCE = """
import functools, json, os

def returns(answer):
    return eval(answer)

def describes(answer, expected, context, tool_calls, limit=0):
    return False, json.dumps([answer, expected, context, tool_calls, limit])

def misspelt(answer, expcted):
    return True

def bounded(text, expected, references, query, context, metadata, vars, tool_calls, *, limit):
    return len(text) <= limit

def open_ended(answer, **options):
    return options["limit"] == 3

def with_limit(function):
    return functools.wraps(function)(lambda answer: function(answer, 3))

@with_limit
def injected(answer, limit):
    return len(answer) <= limit
"""


@pytest.fixture(autouse=True)
def in_a_project(workspace, monkeypatch):
    workspace.write("mine.py", SOURCE)
    monkeypatch.chdir(workspace.path)


RETURNED = [
    ("True", True, 1, None),
    ("False", False, 0, "the function returned False"),
    ("0.9", True, 0.9, None),
    ("0.5", False, 0.5, "scored 0.500, below 0.8"),
    ("False, 'too long'", False, 0, "too long"),
    ("{'pass': False, 'score': 0.9, 'reason': 'close'}", False, 0.9, "close"),
]


def test_a_function_returns_a_verdict_or_a_score():
    results = grades([case("python:mine.py:returns", value) for value, *_ in RETURNED])
    found = [(result["passed"], result["scores"]["python"], reasons(result)) for result in results]
    assert found == [(passed, score, [why] if why else []) for _, passed, score, why in RETURNED]


UNUSABLE = ["None", "'false'", "2", "float('nan')", "{}", "{'passed': True}", "[]", "1 / 0"]


def test_any_other_result_is_an_error_that_negation_does_not_pass():
    results = grades([case("not-python:mine.py:returns", value) for value in [*UNUSABLE, "os._exit(1)"]], concurrency=1)
    assert {(result["passed"], result["error_kind"], result["check_raised"]) for result in results} == {
        (False, "check", True)
    }


def test_a_function_gets_what_it_has_parameters_for():
    checks = [{"name": "python:mine.py:describes", "arguments": {"limit": 3}}, "not-tool_called:refund", "contains:L"]
    returned = {"text": "Lima", "context": ["Peru"], "tool_calls": [{"name": "map", "arguments": {}}]}
    result = grade(checks, returned, "Quito")
    assert json.loads(reasons(result)[0]) == ["Lima", "Quito", "Peru", returned["tool_calls"], 3]
    assert result["tool_checks"] == ["python", "not-tool_called"]


def test_a_function_that_cannot_be_imported_is_refused_at_the_start():
    assert "absent" in refusal([case("python:mine.py:absent")])


@pytest.mark.parametrize(
    ("function", "arguments", "complaint"),
    [
        ("describes", {"limt": 3}, "has no parameter 'limt': did you mean 'limit'"),
        ("misspelt", {}, "needs 'expcted': .* did you mean 'expected'"),
        ("bounded", {}, "needs 'limit': give it a default or a value in 'arguments'"),
    ],
)
def test_parameters_that_do_not_fit_are_refused_at_the_start(function, arguments, complaint):
    cases = [case("python:mine.py:describes"), case({"name": f"python:mine.py:{function}", "arguments": arguments})]
    assert re.search(complaint, refusal(cases))


FILLED = [("bounded", {"limit": 3}), ("open_ended", {"limit": 3}), ("injected", {})]


def test_parameters_that_something_fills_are_accepted():
    checks = [{"name": f"python:mine.py:{function}", "arguments": arguments} for function, arguments in FILLED]
    assert grade(checks, {"text": "Rio", "tool_calls": []})["passed"]


def test_an_installed_package_adds_a_check_with_one_function(workspace):
    workspace.write("site/shouting.py", "def calm(answer, value: int = 0):\n return answer.count('!') <= value, 'loud'")
    workspace.write("site/shouting-1.dist-info/METADATA", "Name: shouting\nVersion: 1\n")
    workspace.write("site/shouting-1.dist-info/entry_points.txt", "[ciel_eval.checks]\ncalm = shouting:calm\n")
    workspace.write("cases.yaml", "- query: Hello")

    def output(check, expect):
        flags = ["--dataset", "cases.yaml", "--mock-response", "Hi!!", "--check", check]
        return workspace.run("run", *flags, env={"PYTHONPATH": "site"}, expect=expect).output

    output("calm:2", 0)
    assert workspace.json()["kpis"]["metrics"]["calm"] == 1
    assert "loud" in output("calm:1", 1)
    assert "whole number" in output("calm:many", 2)


def test_a_function_sees_the_reasoning_only_if_its_file_names_the_tag(tmp_path):
    (tmp_path / "plain.py").write_text("def echo(answer): return False, answer")
    (tmp_path / "aware.py").write_text("def echo(answer): return False, answer.split('</thinking>')[0]")
    answer = "<thinking>Lima?</thinking>Quito"
    assert reasons(grade(["python:plain.py:echo", "python:aware.py:echo"], answer)) == ["Quito", "<thinking>Lima?"]
