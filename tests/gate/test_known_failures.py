"""Cases that are set aside with `known_failure`."""

import pytest

from ciel_eval import Reply
from tests.support.scripted import crash, outage

KNOWN = {"known_failure": "the API is down"}
CRITICAL = {"critical": True}


def compared(gate, before, now, *, other=True, **settings):
    """Each side is the answer to the case `a`, and its fields."""
    baseline = gate.main({"a": before[0], "b": True, "c": True}, fields={"a": before[1]}, **settings)
    return gate.change({"a": now[0], "b": other, "c": True}, baseline, fields={"a": now[1]}, **settings)


@pytest.mark.parametrize("given", [False, crash(), outage()])
def test_a_known_failure_is_listed_and_blocks_by_no_rule(gate, given):
    side = given, KNOWN | CRITICAL | {"tags": ["api"]}
    outcome = compared(gate, side, side, threshold=1, max_broken=0, tag_min={"api": 1})
    assert (outcome.is_green, outcome.asked) == (True, {})
    assert outcome["known_failures"] == outcome.remarks["known_failures"] == ["a"]
    assert gate.change({"a": given, "b": True}, fields={"a": side[1]}).status == "pass"


def test_the_headline_says_when_a_change_adds_the_mark(gate):
    passed, blocked = (compared(gate, (True, {}), (False, KNOWN), other=other) for other in (True, False))
    assert (passed.status, passed.concerns, blocked.failures) == ("pass", {"marked_known": ["a"]}, {"broken": ["b"]})
    assert all("known failure" in outcome.headline for outcome in (passed, blocked))
    assert "marked_known" in compared(gate, (False, KNOWN), (False, KNOWN | {"query": "another question"})).concerns


@pytest.mark.parametrize(
    ("before", "now", "rule"),
    [
        (CRITICAL, KNOWN | CRITICAL, "critical_set_aside"),
        (CRITICAL, KNOWN, "critical_set_aside"),
        (KNOWN | CRITICAL, KNOWN, "critical_unmarked"),
    ],
)
def test_a_critical_case_cannot_be_set_aside_quietly(gate, before, now, rule):
    assert compared(gate, (True, before), (False, now)).failures == {rule: ["a"]}


def test_it_says_when_the_case_passes_again_and_when_it_relapses(gate):
    assert compared(gate, (False, KNOWN), (True, KNOWN)).remarks == {"known_passes": ["a"]}
    assert compared(gate, (True, KNOWN), (False, KNOWN)).concerns == {"known_fails_again": ["a"]}
    assert compared(gate, (True, KNOWN), (False, {}))["broken"] == ["a"]


def test_its_cost_still_counts(gate):
    cases = {"a": Reply("wrong", cost=5), "b": Reply("right", cost=1)}
    assert gate.change(cases, fields={"a": KNOWN}, max={"cost": 2}).values("limit", "metric") == ["cost"]


def test_a_suite_of_known_failures_measures_nothing(gate):
    assert gate.change({"a": False}, fields={"a": KNOWN}).errors == {"all_set_aside": ["a"]}


def test_a_case_that_nothing_checks_is_in_no_count_and_rules_out_green(gate):
    unchecked = {"expected": None}
    for before in ({}, unchecked):
        outcome = compared(gate, (True, before), (True, unchecked))
        assert (outcome.status, outcome.concerns["unchecked"], outcome["shared"]) == ("pass", ["a"], 2)
    assert list(compared(gate, (True, CRITICAL), (True, unchecked | CRITICAL)).failures) == ["critical_set_aside"]
