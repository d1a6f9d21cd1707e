"""What the default branch's runs keep of each case, and what that costs."""

import pytest

from tests.support.sums import adder, write_sums


@pytest.fixture
def push(github, workspace):
    """Runs on the default branch, after a push or by hand. Gives the calls made for each case."""
    write_sums(workspace, 10)

    def run_main(by_hand=False, **inputs):
        job = github.trigger("workflow_dispatch") if by_hand else github.push()
        run_main.last = workspace.json(job.run(workspace, dataset="cases.json", **inputs).outputs["results-path"])
        return run_main.last["spend"]["calls"] / 10

    return run_main


def record_sizes(results):
    """For each case, the answers of this run and those that were carried forward."""
    return {(1 + len(case.get("repeats", ())), len(case.get("earlier", ()))) for case in results["results"]}


@pytest.fixture
def server(model):
    server = model(adder())
    server.settings = {"provider": "openai", "model": "a-model", "base_url": server.url}
    return server


def test_a_settled_suite_costs_one_call_a_case_and_keeps_four_answers(push, server):
    assert [push(**server.settings) for _ in range(3)] == [4, 1, 1]
    assert record_sizes(push.last) == {(1, 3)}


def test_records_start_afresh_when_the_prompt_or_the_model_changes(workspace, push, server):
    prompt = workspace.write("prompt.txt", "Think: {input}")
    push(**server.settings)
    assert push(**server.settings, prompt=prompt) == 4
    assert push(**{**server.settings, "model": "b-model"}, prompt=prompt) == 4


def test_repeats_lowers_the_cost_and_a_short_record_is_topped_up(push, server):
    assert [push(**server.settings, repeats=1), push(**server.settings, repeats=1), push(**server.settings)] == [
        1,
        1,
        2,
    ]


def test_a_reused_answer_stands_once_in_the_record(push, server):
    push(**server.settings)
    assert push(**server.settings, reuse=True) == 0
    case = push.last["results"][0]
    assert [bool(answer.get("reused")) for answer in (case, *case["earlier"])] == [True, False, False, False]


def test_a_confirmed_break_discards_every_record(push, server, model):
    push(**server.settings)
    server.handle = model(adder(wrong={3})).handle
    push(**server.settings)
    assert push.last["comparison"]["broken"] == ["s3"]
    assert record_sizes(push.last) == {(4, 0)}
    assert (push(**server.settings), push.last["verdict"]) == (1, "pass")


def test_a_targets_record_lasts_one_commit_whatever_is_watched(workspace, push):
    app = workspace.write("app.py", "def answer(query): return str(eval(query[8:-1]))")
    target = {"provider": "python", "target": f"{app}:answer", "watch": str(app)}
    assert [push(**target), push(**target), push(by_hand=True, **target)] == [4, 4, 1]


def test_a_deterministic_target_needs_no_record(push, server):
    assert [push(mock_response="1"), push(**server.settings, deterministic=True)] == [1, 1]
