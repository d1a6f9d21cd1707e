import asyncio
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from ciel_eval import EvalCase, Evaluator, UsageError, assert_gate, assert_gate_async, load_dataset

SUITE = """
import os
from ciel_eval import case_tests

def agent(query):
    open("asked", "a").write(query + " ")
    return "wrong" if query in os.environ["WRONG"].split() else query

test_case = case_tests("cases.json", agent, deterministic=True, {settings})
"""


@pytest.fixture
def run_pytest(workspace):
    workspace.write("cases.json", [{"id": name, "query": name, "expected": name} for name in ("ant", "bee", "cow")])

    def run(settings, wrong, *flags):
        workspace.write("test_suite.py", SUITE.format(settings=settings))
        workspace.write("asked", "")
        command = [sys.executable, "-B", "-m", "pytest", "--junitxml=tests.xml", *flags]
        subprocess.run(command, cwd=workspace.path, env={**workspace.env, "WRONG": wrong}, capture_output=True)
        tests = ElementTree.parse(workspace.path / "tests.xml").iter("testcase")
        outcomes = {test.get("name")[10:-1]: next((child.tag for child in test), "passed") for test in tests}
        return outcomes, sorted(workspace.read("asked").split())

    return run


def test_each_case_is_a_test_under_one_verdict_and_is_asked_once(run_pytest):
    outcomes, asked = run_pytest("threshold=0.5, out='base.json'", "cow")
    assert outcomes == {"ant": "passed", "bee": "passed", "cow": "skipped", "verdict": "passed"}
    assert asked == ["ant", "bee", "cow"]
    outcomes, _ = run_pytest("baseline='base.json'", "bee cow")
    assert outcomes == {"ant": "passed", "bee": "failure", "cow": "skipped", "verdict": "failure"}
    assert run_pytest("baseline='base.json'", "bee cow", "-k", "ant") == ({"ant": "passed"}, ["ant"])


def test_a_block_that_names_no_case_fails_the_selected_ones(run_pytest):
    assert run_pytest("min={'answer_relevance': 1}, threshold=0", "ant", "-k", "ant")[0] == {"ant": "failure"}


def test_callables_are_checks_for_the_suite_or_one_case():
    def mentions(answer, expected):
        return expected in answer, f"no {expected}"

    cases = [EvalCase("one", "one", checks=lambda answer: answer.isupper()), EvalCase("two", "2")]
    results = Evaluator(agent=str, checks=[mentions, lambda answer: len(answer) < 9]).run(cases)
    assert [[reason.split(": ")[0] for reason in result.reasons] for result in results] == [
        ["python:lambda#2"],
        ["python:mentions"],
    ]
    with pytest.raises(UsageError, match="references"):
        assert_gate(cases, str, checks=[lambda answer, refrences: True])


def test_a_callable_grades_the_baseline_again_since_what_it_closes_over_may_have_changed(tmp_path):
    def gate(longest, agent, **settings):
        cases = [EvalCase(query, id=query) for query in ("a", "bbb")]
        return assert_gate(cases, agent, checks=[lambda answer: len(answer) <= longest], deterministic=True, **settings)

    gate(3, str, out=tmp_path / "base.json")
    assert [result.passed for result in gate(1, str, baseline=tmp_path / "base.json")] == [True, False]
    with pytest.raises(AssertionError, match="Blocked"):
        gate(3, lambda query: query * 2, baseline=tmp_path / "base.json")


def test_the_async_gate_runs_agents_and_checks_on_the_callers_loop():
    loops = set()

    async def agent(query):
        loops.add(asyncio.get_running_loop())
        return query

    async def main():
        results = await assert_gate_async([EvalCase("yes", "yes")], agent, checks=[judge])
        assert results[0].passed and loops == {asyncio.get_running_loop()}
        with pytest.raises(AssertionError, match="Blocked"):
            await assert_gate_async([EvalCase("no", "yes")], agent, checks=[judge])

    async def judge(answer, expected):
        return await agent(answer) == expected

    asyncio.run(main())


def test_an_agents_case_means_the_same_from_a_file_and_from_python(workspace):
    def agent(query):
        return {"answer": "done", "tool_calls": [{"name": "refund", "arguments": {"order": 42}}]}

    written = [{"query": f"q{n}", "expected_tools": [{"name": "refund", "arguments": {"order": n}}]} for n in (42, 7)]
    for cases in (load_dataset(workspace.write("cases.json", written)), [EvalCase(**case) for case in written]):
        results = Evaluator(agent=agent).run(cases)
        assert [result.passed for result in results] == [True, False]
        assert [step.kind for step in results[0].steps] == ["tool", "assistant"]
    with pytest.raises(UsageError, match="say"):
        Evaluator(agent=agent).run([EvalCase(dialogue=[{"user": "Hello"}])])


def test_a_dialogue_can_be_written_in_python():
    turns = [{"say": "one", "expected": "one"}, {"say": "two", "expected": "three"}]
    cases = [EvalCase(dialogue=turns[:1]), EvalCase(dialogue=turns)]
    results = Evaluator(agent=lambda query, session_id: query).run(cases)
    assert [(result.query, result.response, result.passed) for result in results] == [
        ("one", "one", True),
        ("one", "two", False),
    ]


def test_a_run_of_some_cases_stays_out_of_the_history(tmp_path):
    cases = [EvalCase(name, name, id=name) for name in "ab"]
    with pytest.warns(UserWarning, match="not recorded"):
        assert_gate(cases, str, only="a", history=tmp_path / "history.jsonl")
    assert not (tmp_path / "history.jsonl").exists()
