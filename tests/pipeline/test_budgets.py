import json

import pytest

from tests.support.sums import adder, write_sums

CALL_COST = 20e-6  # 10 tokens in and 5 out, at --price 1,2


@pytest.fixture
def judged(workspace, model):
    server, judge = model(adder()), model(lambda call: json.dumps({"reason": "fine", "pass": True}))
    flags = [*write_sums(workspace, 10), *server.flags, "--check", "rubric:Right", "--judge-base-url", judge.url]
    return server, judge, [*flags, "--judge-model", "judge", "--price", "1,2", "--judge-price", "1,2"]


def test_a_dry_run_counts_repeats_and_the_judge_and_makes_no_call(workspace, judged):
    server, judge, flags = judged
    said = workspace.run("run", *flags, "--repeats", 3, "--dry-run", expect=0).stdout
    assert "Calls: 60 (30 for answers, 30 to the judge)" in said and "Estimated cost: USD 0.0" in said
    assert server.calls + judge.calls == []
    assert [file.name for file in workspace.path.iterdir()] == ["cases.json"]


def test_a_dry_run_counts_asking_again_and_reuse_and_needs_no_key(workspace, judged):
    flags = judged[2]
    workspace.run("run", *flags, expect=0)
    regression = ["regression", "--baseline", "results.json", *flags, "--dry-run"]
    assert "Asking again: about 6 more" in workspace.run(*regression, expect=0).stdout
    assert "Calls: 0 " in workspace.run(*regression, "--reuse", expect=0).stdout
    hosted = ["run", "--dataset", "cases.json", "--provider", "openai", "--dry-run", "--model"]
    assert "Estimated cost: USD 0.0" in workspace.run(*hosted, "gpt-5.4-mini", expect=0).stdout
    assert "Estimated cost: unknown" in workspace.run(*hosted, "no-such-model", expect=0).stdout


def test_max_calls_counts_the_judge_and_ends_in_an_error(workspace, judged):
    server, judge, flags = judged
    assert "--max-calls" in workspace.run("run", *flags, "--max-calls", 19, "--max-errors", 1, expect=3).stdout
    assert (len(server.calls + judge.calls), workspace.json()["verdict"]) == (19, "error")
    workspace.run("run", *flags, "--max-calls", 20, expect=0)
    spend = workspace.json()["spend"]
    assert (spend["cost"], spend["judge_cost"]) == pytest.approx((10 * CALL_COST, 10 * CALL_COST))


def test_max_cost_is_crossed_by_at_most_one_call_at_any_concurrency(workspace, judged):
    server, judge, flags = judged
    assert (
        "--max-cost"
        in workspace.run("run", *flags, "--max-cost", 6.5 * CALL_COST, "--concurrency", 50, expect=3).stdout
    )
    assert len(server.calls + judge.calls) == 7
    workspace.run("run", *flags, "--max-cost", 1, expect=0)


def test_a_budget_spent_while_asking_again_is_an_error_not_a_pass(workspace, model):
    server = model(adder())
    flags = [*write_sums(workspace, 20), *server.flags]
    workspace.run("run", *flags, expect=0)
    broken = model(adder(wrong={3}))
    workspace.run("regression", "--baseline", "results.json", *flags, *broken.flags, "--max-calls", 22, expect=3)
    assert len(broken.calls) == 22
