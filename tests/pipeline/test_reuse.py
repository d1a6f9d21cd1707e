import json
import time

import pytest

from tests.support.sums import adder, write_sums


@pytest.fixture
def suite(workspace, model):
    server = model(adder())
    server.flags += [*write_sums(workspace, 10), "--price", "1,2"]
    workspace.run("run", *server.flags, "--out", "base.json", expect=0)

    def calls_of(*flags, env=None):
        server.calls.clear()
        arguments = ["regression", "--baseline", "base.json", "--out", "head.json", *server.flags, *flags]
        server.said = workspace.run(*arguments, env=env, expect=0).stdout
        return len(server.calls)

    server.calls_of = calls_of
    return server


def test_a_custom_server_reuses_only_when_asked(workspace, suite):
    assert suite.calls_of() == 10
    assert suite.calls_of("--reuse") == 0
    head = workspace.json("head.json")
    assert (head["spend"]["reused"], head["spend"]["cost"]) == (10, 0)
    assert head["spend"]["saved"] == pytest.approx(200e-6)
    assert "10 answers" in suite.said


def test_editing_three_cases_pays_for_three(workspace, suite):
    cases = workspace.json("cases.json")
    for case in cases[:3]:
        case["query"] += " Be brief."
    cases[3]["expected"] = "wrong now"
    workspace.write("cases.json", cases)
    assert suite.calls_of("--reuse") == 3
    regraded = workspace.json("head.json")["results"][3]
    assert (regraded["reused"], regraded["passed"]) == (True, False)


@pytest.mark.parametrize("change", [["--model", "b-model"], ["--param", "temperature=0"], ["--system", "system.txt"]])
def test_any_change_to_the_request_asks_afresh(workspace, suite, change):
    workspace.write("system.txt", "You add.")
    assert suite.calls_of("--reuse", "--no-coverage", *change) == 10


def test_a_scheduled_run_reuses_nothing(suite):
    assert suite.calls_of("--reuse", env={"GITHUB_EVENT_NAME": "schedule"}) == 10


def test_an_answer_is_reused_for_seven_days_from_when_it_was_asked(workspace, suite):
    base = workspace.json("base.json")
    for days, result in enumerate(base["results"]):
        result["asked_at"] = time.time() - days * 86_400 - 60
    workspace.write("base.json", base)
    assert suite.calls_of("--reuse") == 3
    assert workspace.json("head.json")["results"][6]["asked_at"] == base["results"][6]["asked_at"]


def test_the_judgement_is_reused_until_the_rubric_changes(workspace, model, suite):
    judge = model(lambda call: json.dumps({"reason": "fine", "pass": True}))
    judging = ["--judge-base-url", judge.url, "--judge-model", "judge"]
    workspace.run("run", *suite.flags, *judging, "--check", "rubric:Right", "--out", "base.json", expect=0)
    judge.calls.clear()
    assert (suite.calls_of("--reuse", *judging, "--check", "rubric:Right"), len(judge.calls)) == (0, 0)
    assert (suite.calls_of("--reuse", *judging, "--check", "rubric:Short"), len(judge.calls)) == (0, 10)


def test_another_server_under_the_same_models_name_is_another_judge(workspace, model, suite):
    first, second = (model(lambda call: json.dumps({"reason": "fine", "pass": True})) for _ in range(2))
    judging = ["--judge-model", "judge", "--check", "rubric:Right", "--judge-base-url"]
    workspace.run("run", *suite.flags, *judging, first.url, "--out", "base.json", expect=0)
    assert (suite.calls_of("--reuse", *judging, second.url), len(second.calls)) == (0, 10)
    assert "The judge changed" in suite.said


def test_a_vendors_answers_are_reused_by_default_and_need_no_key(workspace, suite, serve):
    """The vendor is never asked: a run with no budget gives the requests' digests, and the answers are the suite's."""
    proxy = serve(None)
    workspace.env["HTTPS_PROXY"] = proxy.url
    vendor = ["--dataset", "cases.json", "--provider", "openai", "--model", "gpt-5.4-mini"]
    workspace.run("run", *vendor, "--max-calls", 0, env={"OPENAI_API_KEY": "sk-dummy"}, expect=3)
    unasked, base = workspace.json(), workspace.json("base.json")
    for case, planned in zip(base["results"], unasked["results"], strict=True):
        case["request"] = planned["request"]
    workspace.write("base.json", base | {"setup": unasked["setup"]})
    arguments = ["regression", *vendor, "--baseline", "base.json"]
    workspace.run(*arguments, "--out", "head.json", expect=0)
    assert workspace.json("head.json")["spend"]["reused"] == 10
    assert "OPENAI_API_KEY" in workspace.run(*arguments, "--no-reuse", expect=2).stderr


def test_a_new_file_beside_a_redacted_runs_check_is_no_change_of_the_check(workspace):
    workspace.write("cases.json", [{"query": "q"}])
    workspace.write("app.py", "def answer(query): return query\ndef fine(answer): return True")
    flags = ["--dataset", "cases.json", "--provider", "python", "--target", "app.py:answer", "--redact"]
    flags += ["--check", "python:app.py:fine"]
    workspace.run("run", *flags, "--out", "main.json", expect=0)
    workspace.write("notes.txt", "Unrelated")
    workspace.run("regression", *flags, "--baseline", "main.json", "--out", "head.json", expect=0)
    assert workspace.json("head.json")["comparison"]["differences"] == []
