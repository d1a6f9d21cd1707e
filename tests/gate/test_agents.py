"""pass^k, and writes that change while the checks pass."""

import pytest

from ciel_eval import Reply, Step
from tests.support.scripted import PASSES


def acting(*amounts, tool="refund", failed=False):
    steps = [Step("tool", "ok", tool, {"amount": amount}, outcome="failed" if failed else "done") for amount in amounts]
    return Reply.from_steps([*steps, Step("assistant", "right")])


def agent(gate, record, now, fields=None, writes=("refund",), **options):
    return gate({"a": (tuple(record), now)}, size=1, fields={"a": fields or {}}, writes=list(writes), **options)


@pytest.mark.parametrize(
    ("record", "now", "calls"),
    [
        ([acting(5)] * 4, acting(50), 2),
        ([acting(5), acting(6)] * 2, acting(50), 0),
        ([acting(5, 6)] * 4, acting(6, 5), 0),
        ([acting(2, tool="look_up")] * 4, acting(1, tool="look_up"), 0),
        (PASSES, acting(5), 0),
    ],
    ids=["once", "they vary on main", "another order", "a read", "main reported no calls"],
)
def test_what_is_no_change_in_writes(gate, record, now, calls):
    outcome = agent(gate, record, now, new={"a": record})
    assert (outcome.is_green, outcome.asked.total()) == (True, calls)


def test_misspelt_writes_measure_nothing(gate):
    refunding = acting(5, tool="refunds")
    assert list(agent(gate, [refunding], refunding, {"expected_tools": ["refunds"]}).concerns) == ["no_writes"]


def test_pass_k_is_given_where_there_are_repeats(gate):
    outcome = gate({"a": (PASSES[:2], True), "b": (PASSES[:2], (True, False, True))}, size=2, repeats=3)
    assert [outcome.results["kpis"]["metrics"][f"pass^{k}"] for k in (1, 2, 3)] == pytest.approx([5 / 6, 2 / 3, 1 / 2])
    assert [outcome.metric(f"pass^{k}")["before"] for k in (1, 2, 3)] == [1, 1, None]
    assert "pass^1" not in gate.change({"a": True}).results["kpis"]["metrics"]


@pytest.mark.parametrize("now", [acting(10_000), acting(), acting(10, 10), acting(10, failed=True)])
@pytest.mark.parametrize("record", [1, 4])
def test_a_write_that_never_varied_and_now_differs_is_a_break(gate, now, record):
    outcome = agent(gate, [acting(10)] * record, now)
    assert (outcome.failures, outcome["writes_changed"]) == ({"broken": ["a"]}, ["a"])


def test_after_one_answer_writes_that_always_differ_are_not_a_break(gate):
    outcome = agent(gate, [acting(0)], acting(1), new={"a": [acting(n) for n in range(2, 99)]})
    assert (outcome.status, outcome.asked.total()) == ("pass", 2)


def test_a_fix_may_write_something_else(gate):
    expected = {"expected_tools": [{"name": "refund", "arguments": {"amount": 10}}]}
    assert agent(gate, [acting(5)] * 4, acting(10), expected)["fixed"] == ["a"]


def test_writes_that_redaction_hides_are_not_green(gate):
    assert "writes_hidden" in agent(gate, [acting()], acting(50), main={"redact": True}).concerns


@pytest.mark.parametrize(("record", "writes"), [([acting()] * 4, ["refund"]), ([acting(5), acting(6)] * 2, ["*"])])
def test_a_tool_that_main_never_called_is_named_in_the_headline(gate, record, writes):
    outcome = agent(gate, record, acting(1, tool="delete_account"), writes=writes)
    assert (list(outcome.concerns), "delete_account" in outcome.headline) == (["new_tools"], True)


@pytest.mark.parametrize("before", [acting(5), True])
@pytest.mark.parametrize("now", [acting(5), True])
def test_a_write_that_starts_or_stops_is_not_green_where_the_target_omits_an_empty_list(gate, before, now):
    outcome = gate({"a": ((before,), now), "b": ((acting(6),), acting(6))}, size=2, writes=["refund"])
    assert list(outcome.concerns) == ["writes_unreported"] * (before != now)


@pytest.mark.parametrize(("name", "safe"), [("refund", True), ("cancel", True), ("refnud", False), ("Refund", False)])
def test_a_misspelt_name_in_tool_results_is_not_green(gate, name, safe):
    outcome = agent(gate, [acting(5)], acting(5), {"tool_results": {name: "ok"}})
    assert list(outcome.concerns) == ([] if safe else ["results_misspelt"])
