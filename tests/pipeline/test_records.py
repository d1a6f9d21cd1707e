"""What the default branch's runs keep of each case, and what that costs."""

import pytest

from ciel_eval.config import load_settings
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Origin
from ciel_eval.core.secrets import Secrets
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.pipeline.run import evaluate
from tests.support.sums import adder, write_sums


@pytest.fixture
def push(workspace):
    """Runs as the default branch does, each time against the run before. Gives the calls made for each case."""
    write_sums(workspace, 10)
    runs = []

    def run_main(commit=None, **flags):
        job = Job(
            load_settings({"dataset": str(workspace.path / "cases.json"), **flags}),
            Runtime(workspace.env, Secrets()),
            origin=Origin(commit or f"commit-{len(runs)}"),
            baseline=Baseline(runs[-1], "the last run") if runs else None,
            keep_records=True,
        )
        runs.append(evaluate(job))
        run_main.last = runs[-1]
        return runs[-1].spend.calls / 10

    return run_main


@pytest.fixture
def server(model):
    server = model(adder())
    server.settings = {"provider": "openai", "model": "a-model", "base_url": server.url}
    return server


def test_a_settled_suite_costs_one_call_a_case_and_keeps_four_answers(push, server):
    assert [push(**server.settings) for _ in range(3)] == [4, 1, 1]
    assert {(len(result.answers), len(result.earlier)) for result in push.last.results} == {(1, 3)}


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
    assert [answer.reused for answer in push.last.results[0].record] == [True, False, False, False]


def test_a_confirmed_break_discards_every_record(push, server, model):
    push(**server.settings)
    server.handle = model(adder(wrong={3})).handle
    push(**server.settings)
    assert push.last.verdict.comparison.broken == ("s3",)
    assert {(len(result.answers), len(result.earlier)) for result in push.last.results} == {(4, 0)}
    assert (push(**server.settings), push.last.verdict.status) == (1, "pass")


def test_a_targets_record_lasts_one_commit_whatever_is_watched(workspace, push):
    app = workspace.write("app.py", "def answer(query): return str(eval(query[8:-1]))")
    target = {"provider": "python", "target": f"{app}:answer", "watch": str(app)}
    assert [push("a", **target), push("b", **target), push("b", **target)] == [4, 4, 1]


def test_a_deterministic_target_needs_no_record(push, server):
    assert [push(mock_response="1"), push(**server.settings, deterministic=True)] == [1, 1]
