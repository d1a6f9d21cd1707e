"""Properties of the gate on the benchmarks' seeded simulations, which take too many runs for the command."""

import json
from dataclasses import replace
from functools import partial
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import pairwise
from benchmarks.pairwise import SAME, ZEROS, Suite, mixed, refusing, sampled
from benchmarks.verdict import measure, measure_cost
from benchmarks.verdict_scenarios import cases_drop, rewrite, steady
from benchmarks.verdict_world import OWN_SERVER, RECORDED, TARGET, VENDOR, World, gate_for
from ciel_eval.core.answer import Preference
from ciel_eval.core.run import Policy
from tests.support.builders import answer
from tests.support.gating import decide, found, runs


@st.composite
def worlds(draw):
    rng = Random(draw(st.integers(0, 10_000)))
    suite = partial(steady, cases=60, flaky=draw(st.sampled_from([0, 0.1, 0.4])))
    scenario = draw(st.sampled_from([rewrite(60, 6), *(cases_drop(suite, to, 3) for to in (0, 0.1, 1))]))
    scenario = draw(st.sampled_from([scenario, scenario, cases_drop(suite, 0.6, 25)]))
    change = replace(
        scenario(rng),
        record=draw(st.sampled_from([1, 2, 4])),
        critical=draw(st.sampled_from([0, 3])),
        tag_size=draw(st.sampled_from([0, 10])),
        drifted=draw(st.booleans()),
        score_drop=draw(st.sampled_from([None, None, 0, 0.05])),
    )
    return World(change, str(rng.random()))


SETUPS = st.sampled_from([TARGET, VENDOR, OWN_SERVER])


@settings(max_examples=30)
@given(worlds(), SETUPS, st.integers(1, 5))
def test_merged_shards_find_the_same_cases_broken_and_fixed(world, setup, shards):
    whole = world.decide(*world.runs(setup)).verdict.comparison
    merged = world.decide(*world.runs(setup), shards).verdict.comparison
    assert (merged.broken, merged.fixed) == (whole.broken, whole.fixed)


@settings(max_examples=30)
@given(worlds(), SETUPS)
def test_the_stored_answers_give_the_verdict_that_asking_for_them_gave(world, setup):
    head, baseline = world.runs(setup)
    assert world.decide(head, baseline).verdict == gate_for(head, baseline, can_ask=False).verdict()


@settings(max_examples=20)
@given(worlds(), SETUPS)
def test_the_order_of_the_cases_decides_nothing_and_no_case_is_listed_twice(world, setup):
    def lists(verdict):
        listed = verdict.comparison
        return [listed.broken, listed.fixed, listed.flaky, listed.unconfirmed, listed.drifted, listed.still_failing]

    head, baseline = world.runs(setup)
    forward = world.decide(head, baseline).verdict
    backward = world.decide(replace(head, results=head.results[::-1]), baseline).verdict
    assert (backward.status, [ids[::-1] for ids in lists(backward)]) == (forward.status, lists(forward))
    listed = [case_id for ids in lists(forward) for case_id in ids]
    assert len(listed) == len(set(listed))


@settings(max_examples=30)
@given(worlds(), st.sampled_from([TARGET, VENDOR, RECORDED]), st.sampled_from([0, 0, 3]))
def test_every_block_names_cases_and_no_row_contradicts_itself(world, setup, shards):
    verdict = world.decide(*world.runs(setup), shards * (setup is not RECORDED)).verdict
    assert all(reason.cases for reason in verdict.failures)
    for change in verdict.comparison.metrics:
        marked = change.status in ("better", "worse")
        assert not marked or (change.delta > 0) == (change.status == "better")
        assert change.interval is None or (change.interval[0] <= 0 <= change.interval[1]) != marked


@pytest.mark.parametrize("column", ["Target", "Vendor"])
def test_noise_rarely_blocks_and_costs_few_calls(column):
    tally = measure("Steady", column, "test", range(100))
    assert tally["any_drop"] > 30
    assert tally["blocked"] <= 3
    assert tally["calls"] <= 0.25 * tally["cases"]


@pytest.mark.parametrize("column", ["Target", "Vendor", "4 shards"])
@pytest.mark.parametrize(
    "name", ["1 case never passes", "50 agent tasks lose 20 points", "A graded score drops by 0.04"]
)
def test_a_real_regression_is_blocked(name, column):
    assert measure(name, column, "test", range(4))["blocked"] >= 3


def test_noise_in_cost_is_often_over_the_limit_and_rarely_blocks():
    tally = measure_cost(1, "test", range(60))
    assert tally["over"] > 5 and tally["blocked"] <= 1


def timed(before, now):
    cases = {
        f"c{n}": ((answer(True, latency_ms=old),), answer(True, latency_ms=new))
        for n, (old, new) in enumerate(zip(before, now, strict=True))
    }
    return decide(*runs(cases, size=len(cases), policy=Policy(max_rise={"latency_p95": 0.2})))


def latencies(seed, cases=30):
    rng = Random(seed)
    return [800 * rng.lognormvariate(0, 0.5) for _ in range(cases)]


def test_noise_in_latency_rarely_blocks():
    verdicts = [timed(latencies(seed), latencies(-seed - 1)) for seed in range(100)]
    assert sum(verdict.limits[0].value > 0.2 for verdict in verdicts) > 10
    assert sum(verdict.status == "fail" for verdict in verdicts) <= 1


def qualities(losses, wins=0, cases=50):
    return pairwise.steady([-1] * losses + [1] * wins + [0] * (cases - losses - wins))


@pytest.mark.parametrize("suite", [Suite(), Suite(record=1), Suite(setup=pairwise.VENDOR), Suite(shards=3)])
def test_a_pairwise_loss_is_confirmed_by_asking_again(suite):
    verdict, calls = suite.pull_request(ZEROS, qualities(30, 5), 0)
    assert verdict.failures[0].values["repeated"]
    assert verdict.comparison.pairwise.tallies["0"][2] > 1
    assert suite.shards or 35 <= calls <= 2 * 35  # the identical answers are not asked for again


def test_a_spell_of_bad_answers_or_a_vendors_drift_is_no_loss():
    suite, rng = Suite(), Random(0)
    verdict = suite.decide(suite.ask(sampled(-3), rng), suite.ask(SAME, rng, 4), SAME, SAME, rng)
    assert verdict.status == "pass"
    for setup, status in ((pairwise.VENDOR, "pass"), (pairwise.OWN_SERVER, "fail")):
        assert Suite(setup=setup).pull_request(SAME, sampled(-3), 0, drifted=True)[0].status == status


@pytest.mark.parametrize("setup", [pairwise.TARGET, pairwise.VENDOR, pairwise.OWN_SERVER])
@pytest.mark.parametrize(("record", "shards"), [(4, 0), (1, 0), (4, 2)])
def test_a_critical_case_that_reliably_loses_blocks_whatever_won(setup, record, shards):
    verdict, _ = Suite(10, record, 1, setup, shards).pull_request(ZEROS, qualities(1, 9), 0)
    assert found(verdict.failures) == {"critical_broken": ("0",)}


def test_a_judges_noise_never_blocks_and_a_real_loss_does():
    def blocked(before, after, trials):
        return sum(Suite().pull_request(before, after, seed)[0].exit_code for seed in range(trials)) / trials

    assert blocked(ZEROS, mixed(0.6, 0.1), 10) >= 0.9
    assert blocked(SAME, SAME, 20) == 0


@pytest.mark.parametrize("record", [1, 4])
def test_cases_that_now_get_a_refusal_every_time_are_broken(record):
    verdict, _ = Suite(20, record).pull_request(SAME, refusing(7), 0)
    assert (verdict.status, verdict.comparison.broken) == ("fail", tuple("0123456"))


def test_repeated_wins_pay_for_repeated_losses():
    assert [Suite(20).pull_request(ZEROS, qualities(2, wins), 0)[0].status for wins in (1, 2)] == ["fail", "pass"]


def test_losing_again_and_again_to_one_lucky_answer_proves_nothing():
    verdict, _ = Suite(10, record=1, critical=3).pull_request(SAME, sampled(-9, only=1), 0)
    assert (verdict.status, found(verdict.concerns)["unconfirmed"][0]) == ("pass", "0")
    assert verdict.comparison.pairwise.status == "inconclusive"


@pytest.mark.real
def test_a_random_half_of_llmbars_better_answers_is_rarely_blocked(public_data):
    """Each side has the better answer of a random half of the pairs, and GPT-4's recorded verdicts decide."""
    lines = (public_data / "runs/pairwise_llmbar.jsonl").read_text("utf-8").splitlines()
    verdicts = [json.loads(line)["judges"]["GPT-4"] for line in lines]
    rng, draws = Random(0), 500

    def judged(verdict):
        ours = rng.choice((1, 2))
        orders = tuple(
            verdict[order] and ("new" if verdict[order] == ours else "old") for order in ("order_12", "order_21")
        )
        return replace(answer(True), preferences=(Preference("pairwise", orders),))

    def is_blocked():
        head, baseline = runs({str(n): ((True,), judged(one)) for n, one in enumerate(verdicts)}, setup=RECORDED)
        head.results = [replace(result, pairwise=True) for result in head.results]
        return decide(head, baseline).status == "fail"

    blocked = sum(is_blocked() for _ in range(draws))
    print(f"{blocked} of {draws} blocked")
    assert blocked <= 0.02 * draws
