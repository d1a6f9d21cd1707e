"""What the user's settings allow, and their limits."""

from random import Random

import pytest

from ciel_eval import Reply, Usage
from tests.support.scripted import moves

CRITICAL = {"a": {"critical": True}}


def exact(gate, lost, gained=0, **options):
    return gate(moves(lost, gained, record=1), record=1, deterministic=True, **options)


@pytest.mark.parametrize("gained", [0, 1, 25])
def test_more_breaks_than_fixes_block_and_an_even_trade_passes_with_its_broken_cases_in_view(gate, gained):
    even = exact(gate, gained, gained)
    assert (even.status, list(even.concerns)) == ("pass", ["broken"] * bool(gained))
    assert exact(gate, gained + 1, gained).status == "fail"


def test_max_drop_gives_room(gate):
    assert [exact(gate, lost, max_drop=0.15).status for lost in (3, 4)] == ["pass", "fail"]
    assert exact(gate, 3, 2, max_drop=0).status == "fail"


def test_max_broken_holds_whatever_was_fixed(gate):
    assert exact(gate, 2, 9, max_broken=2).status == "pass"
    assert exact(gate, 3, 9, max_broken=2).failures == {"max_broken": ["lost-0", "lost-1", "lost-2"]}


def test_a_broken_critical_case_blocks_whatever_was_fixed(gate):
    outcome = exact(gate, 1, 9, max_drop=1, fields={"lost-0": {"critical": True}})
    assert outcome.failures == {"critical_broken": ["lost-0"]}


def test_a_failing_critical_case_blocks_only_with_nothing_to_compare_with(gate):
    others = dict.fromkeys("bcdef", True)
    baseline = gate.main({"a": False, **others}, fields=CRITICAL)
    added = gate.change({"a": False, **others}, gate.main(others), fields=CRITICAL)
    assert baseline.failures == added.failures == {"critical_failed": ["a"]}
    assert gate.change({"a": False, **others}, baseline, fields=CRITICAL).status == "pass"


def failing(cases):
    return {f"c{n}": n >= cases for n in range(10)}


def test_without_a_baseline_the_threshold_decides(gate):
    passed, failed = gate.change(failing(2)), gate.change(failing(3))
    assert (passed.status, passed.concerns) == ("pass", {"not_compared": []})
    assert failed.failures == {"limit": ["c0", "c1", "c2"]}
    limit = {"metric": "pass_rate", "kind": "min", "bound": 0.8, "value": 0.7, "held": False, "tag": None}
    assert failed.decision["limits"] == [limit]


def test_with_a_baseline_only_a_floor_that_was_set_applies(gate):
    baseline = gate.main(failing(3))
    settings = ({}, {"min": {"pass_rate": 0.8}}, {"min": {"pass_rate": 0.7}})
    assert [gate.change(failing(3), baseline, **each).status for each in settings] == ["pass", "fail", "pass"]


def test_a_narrow_miss_does_not_read_as_a_contradiction(gate):
    assert gate.change(failing(3), min={"pass_rate": 0.7001}).decision["reasons"][0].count("70.0%") == 1


def test_limits_on_scores_and_resources(gate):
    cases = dict.fromkeys("abc", Reply("right", latency_ms=250, cost=0.1))
    outcome = gate.change(cases, min={"exact_match": 1}, max={"latency_p95": 200, "cost": 0.3})
    assert outcome.values("limit", "metric") == ["latency_p95"]
    assert [limit["held"] for limit in outcome.decision["limits"]] == [True, True, False, True]


@pytest.mark.parametrize(
    "limit", [{"max": {"cost": 1}}, {"max_rise": {"cost": 0.2}}, {"max": {"first_token_p95": 200}}]
)
def test_a_limit_on_an_unknown_figure_is_an_error(gate, limit):
    outcome = gate.change({"a": True}, gate.main({"a": True}), **limit)
    assert outcome.errors == {"unknown_value": []}
    assert [(limit["value"], limit["held"]) for limit in outcome.decision["limits"]] == [(None, False)]
    assert not [change for change in outcome["metrics"] if change["name"].startswith("first_token")]


def rising(gate, name, before, now, **settings):
    """Each answer's cost, tokens and times follow from one amount."""

    def using(amount):
        usage = Usage(round(1000 * amount)) if amount else None
        return Reply("right", cost=amount, usage=usage, latency_ms=amount, first_token_ms=amount)

    baseline = gate.main({f"c{n}": using(amount) for n, amount in enumerate(before)}, **settings)
    cases = {f"c{n}": using(amount) for n, amount in enumerate(now)}
    return gate.change(cases, baseline, max_rise={name: 0.2}, **settings)


@pytest.mark.parametrize(
    ("before", "now", "status"),
    [([0.1] * 5, [0.12] * 5, "pass"), ([0] * 5, [0.1] * 5, "fail"), ([1] * 10, [1] * 9 + [4], "fail")],
)
def test_with_no_sign_of_noise_the_limit_on_a_rise_is_exact(gate, before, now, status):
    assert rising(gate, "cost", before, now).status == status


def test_a_rise_with_no_baseline_figure_is_said_not_to_apply(gate):
    outcome = rising(gate, "cost", [None], [0.1])
    assert (outcome.status, outcome.decision["limits"], list(outcome.concerns)) == ("pass", [], ["rise_unmeasured"])


def noisy(seed, cases=20):
    rng = Random(seed)
    return [800 * rng.lognormvariate(0, 0.5) for _ in range(cases)]


@pytest.mark.parametrize("name", ["latency_p50", "latency_p95", "latency_mean", "first_token_p50"])
@pytest.mark.parametrize("cases", [3, 20])
def test_a_real_rise_in_time_blocks(gate, name, cases):
    outcome = rising(gate, name, noisy(1, cases), [3 * amount for amount in noisy(1, cases)])
    assert (list(outcome.failures), outcome.metric(name)["status"]) == (["rise"], "worse")


@pytest.mark.parametrize("name", ["cost", "tokens", "cost_per_request"])
def test_a_real_rise_in_spending_blocks_through_noise(gate, name):
    outcome = rising(gate, name, noisy(1), [3 * amount for amount in noisy(2)])
    assert (list(outcome.failures), outcome.metric(name)["status"]) == (["rise"], "worse")


def test_one_runaway_case_blocks_and_is_named_first(gate):
    assert rising(gate, "cost", noisy(1), [*noisy(2, 19), 80_000]).failures["rise"][0] == "c19"


def test_a_deterministic_target_has_no_noise(gate):
    statuses = [rising(gate, "cost", [1, 1], [0.5, 2], deterministic=exact).status for exact in (False, True)]
    assert statuses == ["pass", "fail"]


def test_a_few_milliseconds_are_no_rise(gate):
    outcome = rising(gate, "latency_p95", [2] * 20, [5] * 20)
    assert (outcome.status, list(outcome.remarks)) == ("pass", ["rise_in_noise"])


def test_a_slow_tail_blocks_although_most_cases_are_as_fast(gate):
    assert rising(gate, "latency_p95", [500] * 100, [1000] * 10 + [500] * 90).status == "fail"


def test_tags_are_summarised_and_take_limits(gate):
    tags = {"a": {"tags": ["legal"]}, "b": {"tags": ["legal", "faq"]}, "c": {"tags": ["faq"]}}
    baseline = gate.main({"a": True, "b": True, "c": False}, fields=tags)

    def change(**limits):
        return gate.change({"a": False, "b": True, "c": True}, baseline, fields=tags, deterministic=True, **limits)

    passed = change(tag_min={"legal": 0.5}, tag_max_broken={"faq": 0, "legal": 1})
    before, now = ([tuple(tag.values()) for tag in side.decision["tags"]] for side in (baseline, passed))
    assert before == [("faq", 2, 0.5, None, None, 0), ("legal", 2, 1, None, None, 0)]
    assert (passed.status, now) == ("pass", [("faq", 2, 1, 0.5, 0.5, 0), ("legal", 2, 0.5, 1, -0.5, 1)])
    assert change(tag_min={"legal": 0.9}, tag_max_broken={"legal": 0}).failures == {"limit": ["a"], "max_broken": ["a"]}
