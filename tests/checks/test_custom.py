from contextlib import closing

import pytest

from ciel_eval.core.errors import CallFailed, UsageError
from ciel_eval.core.provider import Reply, ToolCall
from tests.support.grading import case, grader, reason

SOURCE = """
import functools, json, pathlib
with open("imports", "a") as log:
    log.write("x")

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


@pytest.fixture(scope="module")
def returning(tmp_path_factory):
    """Grades with a negated and a plain check whose function returns the value of the answer."""
    folder = tmp_path_factory.mktemp("checks")
    (folder / "mine.py").write_text(SOURCE)
    cases = [case(checks=["python:mine.py:returns"]), case(checks=["not-python:mine.py:returns"])]
    made = grader([], cases, folder=folder)
    assert not (folder / "imports").exists()
    made.start()
    assert (folder / "imports").read_text() == "x"
    yield lambda value, negated=False: made.grade(cases[negated], Reply(value))
    made.close()


@pytest.mark.parametrize(
    ("value", "passed", "score", "why"),
    [
        ("True", True, 1, None),
        ("False", False, 0, "the function returned False"),
        ("0.9", True, 0.9, None),
        ("0.5", False, 0.5, "scored 0.500, below 0.8"),
        ("False, 'too long'", False, 0, "too long"),
        ("{'pass': False, 'score': 0.9, 'reason': 'close'}", False, 0.9, "close"),
    ],
)
def test_a_function_returns_a_verdict_or_a_score(returning, value, passed, score, why):
    graded = returning(value)
    assert (graded.passed, graded.scores["python"]) == (passed, score)
    assert [finding.reason for finding in graded.findings] == ([why] if why else [])


@pytest.mark.parametrize("value", ["None", "'false'", "2", "float('nan')", "{}", "{'passed': True}", "[]", "1 / 0"])
def test_any_other_result_is_an_error_that_negation_does_not_pass(returning, value):
    with pytest.raises(CallFailed) as caught:
        returning(value, negated=True)
    assert caught.value.kind == "check"


def test_a_function_gets_what_it_has_parameters_for(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    check = {"name": "python:mine.py:describes", "arguments": {"limit": 3}}
    reply = Reply("Lima", context=("Peru",), tool_calls=(ToolCall("map", {}),))
    assert (
        reason(check, reply, "Quito", folder=tmp_path)
        == '["Lima", "Quito", "Peru", [{"name": "map", "arguments": {}}], 3]'
    )


def test_a_function_that_cannot_be_imported_is_refused_at_the_start(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    with pytest.raises(UsageError, match="absent"):
        grader(["python:mine.py:absent"], [case()], folder=tmp_path).start()


@pytest.mark.parametrize(
    ("function", "arguments", "complaint"),
    [
        ("describes", {"limt": 3}, "has no parameter 'limt': did you mean 'limit'"),
        ("misspelt", {}, "needs 'expcted': .* did you mean 'expected'"),
        ("bounded", {}, "needs 'limit': give it a default or a value in 'arguments'"),
    ],
)
def test_parameters_that_do_not_fit_are_refused_at_the_start(tmp_path, function, arguments, complaint):
    (tmp_path / "mine.py").write_text(SOURCE)
    cases = [case(checks=[{"name": f"python:mine.py:{function}", "arguments": arguments}])]
    with pytest.raises(UsageError, match=complaint):
        grader(["python:mine.py:describes"], [case(), *cases], folder=tmp_path).start()


@pytest.mark.parametrize(
    ("function", "arguments"), [("bounded", {"limit": 3}), ("open_ended", {"limit": 3}), ("injected", {})]
)
def test_parameters_that_something_fills_are_accepted(tmp_path, function, arguments):
    (tmp_path / "mine.py").write_text(SOURCE)
    checks = [{"name": f"python:mine.py:{function}", "arguments": arguments}]
    with closing(grader(checks, [case()], folder=tmp_path)) as made:
        made.start()
        assert made.grade(case(), Reply("Rio")).passed


def test_an_installed_package_adds_a_check_with_one_function(workspace):
    workspace.write("site/shouting.py", "def calm(answer, value: int = 0):\n return answer.count('!') <= value, 'loud'")
    workspace.write("site/shouting-1.dist-info/METADATA", "Name: shouting\nVersion: 1\n")
    workspace.write("site/shouting-1.dist-info/entry_points.txt", "[ciel_eval.checks]\ncalm = shouting:calm\n")
    workspace.write("cases.yaml", "- query: Hello")

    def run(check, expect):
        flags = ["--dataset", "cases.yaml", "--mock-response", "Hi!!", "--check", check]
        return workspace.run("run", *flags, env={"PYTHONPATH": "site"}, expect=expect).output

    run("calm:2", 0)
    assert workspace.json()["kpis"]["metrics"]["calm"] == 1
    assert "loud" in run("calm:1", 1)
    assert "whole number" in run("calm:many", 2)


def test_a_function_sees_the_reasoning_only_if_its_file_names_the_tag(tmp_path):
    (tmp_path / "plain.py").write_text("def echo(answer): return False, answer")
    (tmp_path / "aware.py").write_text("def echo(answer): return False, answer.split('</thinking>')[0]")
    answer = "<thinking>Lima?</thinking>Quito"
    assert reason("python:plain.py:echo", answer, folder=tmp_path) == "Quito"
    assert reason("python:aware.py:echo", answer, folder=tmp_path) == "<thinking>Lima?"
