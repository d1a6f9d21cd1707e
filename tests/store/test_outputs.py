"""A run never costs the user a file."""

import pytest

CASES = [{"id": f"c{number}", "query": f"Say {number}", "expected": "Right"} for number in range(4)]
APP = """import os

def answer(query):
    if os.environ.get("EXPIRED"):
        raise PermissionError("the key has expired")
    return "Wrong" if query == os.environ.get("WRONG") else "Right"
"""


@pytest.fixture
def suite(workspace):
    workspace.write("cases.json", CASES)
    workspace.write("app.py", APP)
    workspace.write("ciel-eval.yaml", "{dataset: cases.json, provider: python, target: 'app.py:answer'}")
    return workspace


def test_a_partial_failed_or_mock_run_leaves_paid_results_alone(suite):
    suite.run("run", expect=0)
    paid = suite.read("results.json")
    for flags, env, status in [
        (["--only", "c3"], {}, "pass"),
        ([], {"EXPIRED": "1"}, "error"),
        (["--provider", "mock"], {}, "fail"),
    ]:
        assert "results.partial.json" in suite.run("run", *flags, env=env).stderr
        assert (suite.read("results.json"), suite.json("results.partial.json")["verdict"]) == (paid, status)


def test_a_whole_run_replaces_the_results_in_their_mode_and_the_last_run_is_shown(suite):
    suite.run("run", "--only", "c3", expect=0)
    (suite.path / "results.json").chmod(0o600)
    suite.run("run", env={"WRONG": "Say 1"}, expect=1)
    assert (suite.json()["kpis"]["n"], (suite.path / "results.json").stat().st_mode & 0o777) == (4, 0o600)
    suite.run("run", "--last-failed", expect=0)
    assert [result["id"] for result in suite.json("results.partial.json")["results"]] == ["c1"]
    assert "Wrong" not in suite.run("show", "c1", expect=0).stdout


@pytest.mark.parametrize("content", ['{"evalId": "1", "results": {"version": 3}}', '{"results": []}'])
def test_another_tools_file_is_refused_before_any_call(suite, model, content):
    asked = []
    suite.write("results.json", content)
    assert "--out" in suite.run("run", *model(asked.append).flags, expect=2).stderr
    assert (suite.read("results.json"), asked) == (content, [])


def test_a_stopped_run_can_be_resumed_after_a_partial_one_and_one_that_got_no_answer(suite):
    suite.run("run", "--max-calls", 3, expect=3)
    suite.run("run", env={"EXPIRED": "1"}, expect=3)
    suite.run("run", "--only", "c3", expect=0)
    suite.run("run", "--resume", "--max-calls", 1, expect=0)
    assert suite.json()["kpis"]["passed"] == 4


def test_a_new_runs_answers_replace_those_of_a_stopped_run(suite):
    suite.run("run", "--max-calls", 3, expect=3)
    suite.run("run", "--max-calls", 1, expect=3)
    suite.run("run", "--resume", expect=0)
    assert suite.json()["spend"]["calls"] == 3


@pytest.mark.parametrize(("is_torn", "turns_asked"), [(False, [4]), (True, [2, 3, 4])])
def test_each_turn_of_a_dialogue_is_written_once_and_none_is_skipped_on_resuming(
    workspace, model, is_torn, turns_asked
):
    server = model(lambda call: "Yes")
    workspace.write("cases.json", [{"dialogue": [{"say": f"turn {turn}"} for turn in range(5)], "expected": "Yes"}])
    workspace.run("run", "--dataset=cases.json", *server.flags, "--max-calls=4", expect=3)
    journal = workspace.read("results.json.journal")
    assert journal.count("turn 0") == 1
    if is_torn:
        workspace.write("results.json.journal", journal.replace('"turn 2"', '"turn'))
    server.calls.clear()
    workspace.run("run", "--dataset=cases.json", *server.flags, "--resume", expect=0)
    assert [call.prompt for call in server.calls] == [f"turn {turn}" for turn in turns_asked]
    assert [sent["content"] for sent in server.calls[-1].json["messages"][::2]] == [f"turn {n}" for n in range(5)]
