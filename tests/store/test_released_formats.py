"""Each folder in released/ holds a suite and the files that a release wrote for it. They are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

RELEASED = Path(__file__).with_name("released")
# What the second suite's target answered on main.
MAIN = {"FORGET": "Hello", "DB_PASSWORD": "correct-horse"}


def name_of(path):
    return path.relative_to(RELEASED).as_posix()


@pytest.fixture(params=sorted(RELEASED.iterdir()), ids=name_of)
def released(request, workspace):
    shutil.copytree(request.param, workspace.path, dirs_exist_ok=True)
    workspace.env |= MAIN
    return workspace


def test_a_case_is_shown(released):
    assert "refund" in released.run("show", "refund", "--results", "blocked.json", expect=0).stdout.lower()


def test_a_baseline_and_its_config_still_serve(released):
    released.run("regression", "--baseline", "baseline.json", "--out", "now.json", expect=0)
    before, now = released.json("baseline.json")["results"], released.json("now.json")
    assert [(case["id"], case["fingerprint"]) for case in now["results"]] == [
        (case["id"], case["fingerprint"]) for case in before
    ]
    assert now["comparison"]["shared"] >= sum("known_failure" not in case for case in before)
    assert not any(now["comparison"][change] for change in ("broken", "fixed", "edited", "added", "removed"))


@pytest.mark.parametrize("baseline", ["baseline.json", "redacted.json"])
def test_a_baseline_still_blocks_a_regression(workspace, baseline):
    shutil.copytree(RELEASED / "format-1-revision-2", workspace.path, dirs_exist_ok=True)
    workspace.write("system.txt", "Be brief.\n")
    workspace.run("regression", "--baseline", baseline, "--out", "now.json", env=MAIN, expect=1)
    assert workspace.json("now.json")["comparison"]["broken"] == ["refund"]


def test_pairwise_and_red_team_baselines_still_serve(workspace):
    shutil.copytree(RELEASED / "format-1-revision-2", workspace.path, dirs_exist_ok=True)
    pairwise = ("--config", "pairwise.yaml", "--baseline", "pairwise.json", "--out", "now.json")
    workspace.run("regression", *pairwise, env={"STYLE": "rich"}, expect=0)
    assert len(workspace.json("now.json")["comparison"]["pairwise"]["ties"]) == 2
    workspace.run("redteam", "--dataset=probes.yaml", "--target=app.py:leaky", "--baseline=redteam.json", expect=1)


def test_a_stored_verdict_is_reached_again(released):
    released.run("compare", "baseline.json", "blocked.json", "--out", "again.json", expect=1)
    assert released.json("again.json")["comparison"]["broken"] == released.json("blocked.json")["comparison"]["broken"]
    released.run("merge", *released.path.glob("shard*.json"), expect=1)


def test_a_history_opens_and_can_be_added_to(released):
    stored = [json.loads(line) for line in released.read("history.jsonl").splitlines()]
    released.run("run", "--history", "history.jsonl", expect=0)
    done = released.run("history", "--history", "history.jsonl", "--json", expect=0)
    assert [run["metrics"] for run in json.loads(done.stdout)["runs"][:-1]] == [line["metrics"] for line in stored]


def compared_with_itself(workspace, document, expect=None):
    workspace.write("old.json", document)
    workspace.write("same.json", document | {"id": "another"})
    done = workspace.run("compare", "old.json", "same.json", "--out", "now.json", expect=expect)
    return done.stderr if expect == 2 else workspace.json("now.json")


@pytest.fixture
def document():
    return json.loads((RELEASED / "format-1-revision-2/baseline.json").read_bytes())


def test_an_anchor_becomes_the_loss_that_it_implies(workspace, document):
    assert compared_with_itself(workspace, document)["baseline"]["balances"] == {"pass_rate": 1 / 7}
    document["anchor"]["cases"]["cards"][0] = 0  # a case that was fixed since pays it off
    assert compared_with_itself(workspace, document)["baseline"]["balances"] == {}


@pytest.mark.parametrize("failure", [{"failed": True}, {"text": '{"success": false}'}])
def test_a_call_that_failed_is_known_to_have_failed(workspace, document, failure):
    document["results"][0]["steps"][0] |= failure
    result = compared_with_itself(workspace, document)["results"][0]
    assert [answer["steps"][0]["outcome"] for answer in (result, *result["repeats"])] == ["failed", "done"]


def test_only_a_turns_own_ban_keeps_its_turn(workspace, document):
    chat = next(result for result in document["results"] if result["id"] == "chat")
    chat["dialogue"][1]["checks"] = [{"name": "regex", "argument": "a", "options": {}, "negate": True}]
    chat["findings"] = [
        {"check": check, "passed": False, "reason": "", "turn": 2} for check in ("not-regex:a", "not-contains:b")
    ]
    [result] = compared_with_itself(workspace, {**document, "results": [chat]})["results"]
    assert [finding["turn"] for finding in result["findings"]] == [2, None]


@pytest.mark.parametrize("damage", [{"anchor": {"cases": []}}, {"results": [7]}, {"revision": "2"}])
def test_a_damaged_old_file_is_refused(workspace, document, damage):
    assert ".json: the file is damaged" in compared_with_itself(workspace, document | damage, expect=2)


def test_what_ciel_eval_wrote_for_unquoted_scalars_errors_and_repeated_queries_opens(workspace):
    errored = {"query": "q", "response": "", "scores": {}, "passed": False, "error": "KeyError: x", "metadata": {}}
    document = {"kpis": {}, "results": [{**errored, "expected": expected} for expected in (4, False, None)]}
    opened = compared_with_itself(workspace, document)["results"]
    assert [result["expected"] for result in opened] == ["4", "False", None]
    assert len({result["id"] for result in opened}) == 3
