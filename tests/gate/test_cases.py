"""Telling a case that changed from one that is noisy."""

import pytest

from tests.support.scripted import EXACT, FAILS, GIT, OWN_SERVER, PASSES, TARGET, VENDOR, Scripted, crash, moves, outage

NOISY = {f"noisy-{n}": ((True, False, False, False), False) for n in range(5)}
CRITICAL = {"a": {"critical": True}}
EVERY_SETUP = pytest.mark.parametrize("setup", [TARGET, GIT, VENDOR, OWN_SERVER])


def passes_one_in(times):
    return [False, True, *[False] * (times - 2)]


def tally(outcome, case_id):
    return [tuple(outcome["tallies"][case_id][side]) for side in ("before", "now", "resent")]


def test_a_steady_suite_is_asked_nothing(gate):
    outcome = gate({"hard": (FAILS, False)})
    assert (outcome.is_green, outcome.asked, outcome.remarks, outcome["still_failing"]) == (True, {}, {}, ["hard"])


def test_one_broken_case_blocks_with_its_evidence(gate):
    outcome = gate({"a": (PASSES, False)})
    assert (outcome.failures, outcome.asked) == ({"broken": ["a"]}, {("a", "new"): 8})
    assert tally(outcome, "a") == [(4, 4), (0, 9), (0, 0)]
    assert "0 of 9" in outcome["evidence"]["a"]


@pytest.mark.parametrize("cases", [{"a": (PASSES, False), **NOISY}, {"a": ((False, True, True, True), False)}])
def test_a_noisy_suite_or_a_mixed_record_needs_more_answers(gate, cases):
    outcome = gate(cases)
    assert (outcome["broken"], outcome["tallies"]["a"]["now"]) == (["a"], [0, 17])


@EVERY_SETUP
@pytest.mark.parametrize("record", [1, 4])
def test_one_lucky_pass_clears_nothing(gate, setup, record):
    outcome = gate({"a": (PASSES[:record], False)}, record=record, setup=setup, new={"a": [True, *[False] * 200]})
    assert (outcome.failures, outcome["tallies"]["a"]["now"][0]) == ({"broken": ["a"]}, 1)


@EVERY_SETUP
def test_a_case_that_passes_one_time_in_ten_is_broken(gate, setup):
    assert gate({"a": (PASSES, False), **NOISY}, setup=setup, new={"a": passes_one_in(10)}).failures == {
        "broken": ["a"]
    }


@EVERY_SETUP
def test_one_bad_answer_costs_two_calls(gate, setup):
    outcome = gate({"a": (PASSES, False)}, size=5, setup=setup, new={"a": [True]})
    assert (outcome.is_green, outcome["flaky"], outcome.asked) == (True, ["a"], {("a", "new"): 2})


def test_a_loss_that_is_neither_confirmed_nor_cleared_rules_out_green(gate):
    cases = {"a": (PASSES, False), **NOISY}
    new = {"a": [False, False, False, True], **dict.fromkeys(NOISY, (True, False, False))}
    outcome = gate(cases, size=40, new=new)
    assert (outcome.status, outcome.concerns) == ("pass", {"unconfirmed": ["a"]})
    assert gate(cases, size=40, new=new, fail_inconclusive=True).failures == {"inconclusive": ["a"]}


def test_critical_cases_are_asked_four_times_and_take_turns(gate):
    outcome = gate(dict.fromkeys("ab", (PASSES, True)), size=2, fields=dict.fromkeys("ab", CRITICAL["a"]))
    assert (outcome.is_green, outcome["flaky"]) == (True, [])
    assert [request.case.id for request in Scripted.calls] == ["a", "b"] * 4


@EVERY_SETUP
@pytest.mark.parametrize(("first", "record", "times"), [(False, 4, 5), (True, 4, 5), (False, 16, 2), (True, 16, 2)])
def test_a_critical_case_that_passes_only_now_and_then_blocks(gate, setup, first, record, times):
    cases = {"a": ((True,) * record, first), **NOISY}
    outcome = gate(cases, size=7, fields=CRITICAL, setup=setup, new={"a": passes_one_in(times)})
    assert outcome.failures["critical_broken"] == ["a"]


def test_against_mains_code_one_answer_is_record_enough_for_a_critical_case_that_passes_half_the_time(gate):
    outcome = gate({"a": ((True,), True)}, record=1, fields=CRITICAL, setup=GIT, new={"a": [False, True]})
    assert "critical_broken" in outcome.failures


def test_a_critical_case_that_fails_once_is_not_green(gate):
    outcome = gate({"a": (PASSES, True)}, fields=CRITICAL, new={"a": [False, *[True] * 99]})
    assert (outcome.status, outcome.concerns) == ("pass", {"critical_in_doubt": ["a"]})


def test_an_answer_that_agrees_with_the_records_majority_is_not_asked_again(gate):
    outcome = gate({"a": ((True, False, False, False), False), "b": ((True, True, False, False), False)})
    assert (outcome.asked, outcome["flaky"]) == ({}, ["a", "b"])


def test_a_fix_is_confirmed_too_and_cheaply_where_it_decides_nothing(gate):
    outcome = gate({"a": (FAILS, True), "b": (FAILS, True)}, new={"b": [False]})
    assert (outcome["fixed"], outcome["flaky"], outcome.is_green, outcome.asked["a", "new"]) == (["a"], ["b"], True, 2)
    assert gate(moves(lost=1, gained=1)).asked["gained-0", "new"] == 8


def test_cases_that_break_together_need_fewer_answers_each(gate):
    outcome = gate(moves(lost=50), size=60)
    assert (len(outcome["broken"]), outcome.asked.total()) == (50, 100)


def test_repeats_count_as_evidence_even_with_nothing_to_ask(gate):
    outcome = gate({"a": (PASSES, (True, *[False] * 19))}, size=3, repeats=20, main={"repeats": 4}, afterwards=True)
    assert outcome["broken"] == ["a"]


@pytest.mark.parametrize("record", [PASSES, FAILS, (True, False, True, False)])
@pytest.mark.parametrize("first", [False, True])
def test_a_case_that_is_flaky_under_repeats_is_listed_whatever_its_first_answer(gate, record, first):
    outcome = gate({"a": (record, (first, not first, True, False))}, size=3, repeats=4, new={"a": [True, False]})
    assert outcome["flaky"] + outcome["unconfirmed"] == ["a"]


def one_loss_among(gate, noisy, **options):
    new = {f"gained-{n}": [False] for n in range(noisy)}
    return gate(moves(lost=1, gained=noisy, record=1), record=1, new=new, **options)


@pytest.mark.parametrize(("noisy", "calls"), [(0, 32), (6, 128)])
def test_after_one_answer_measured_noise_needs_more_answers(gate, noisy, calls):
    outcome = one_loss_among(gate, noisy)
    assert (outcome["broken"], outcome.asked["lost-0", "new"]) == (["lost-0"], calls)


def test_after_one_answer_too_much_noise_confirms_nothing_unless_the_case_is_critical(gate):
    outcome = one_loss_among(gate, 20)
    assert (outcome.status, outcome.concerns) == ("pass", {"unconfirmed": ["lost-0"]})
    assert one_loss_among(gate, 20, fields={"lost-0": {"critical": True}})["broken"] == ["lost-0"]


@pytest.mark.parametrize("setup", [GIT, VENDOR, OWN_SERVER])
def test_where_main_can_be_asked_a_few_tries_on_each_side_confirm_a_break(gate, setup):
    outcome = gate(moves(lost=1, record=1), record=1, setup=setup)
    assert (outcome.status, outcome.asked) == ("fail", {("lost-0", "new"): 4, ("lost-0", "old"): 4})
    assert tally(outcome, "lost-0") == [(1, 1), (0, 5), (4, 4)]


def test_a_vendors_case_that_went_from_half_to_never_is_broken(gate):
    assert gate(moves(lost=1), setup=VENDOR, old={"lost-0": [True, False]})["broken"] == ["lost-0"]


@pytest.mark.parametrize("setup", [VENDOR, GIT])
def test_what_main_now_fails_too_is_neither_the_changes_fault_nor_green(gate, setup):
    cases = moves(lost=12)
    outcome = gate(cases, setup=setup, old=dict.fromkeys(cases, FAILS))
    assert (outcome.status, outcome["drifted"], outcome["broken"]) == ("pass", list(cases), [])
    assert outcome.concerns == {"drifted": list(cases)}


def test_drift_hides_no_broken_case(gate):
    assert gate(moves(lost=12), setup=VENDOR, old={f"lost-{n}": FAILS for n in range(1, 12)})["broken"] == ["lost-0"]


@pytest.mark.parametrize("record", [1, 4])
def test_drift_excuses_nothing_on_ones_own_server(gate, record):
    outcome = gate(moves(1, record=record), record=record, setup=OWN_SERVER, old={"lost-0": FAILS})
    assert (outcome.status, outcome["broken"], outcome["drifted"]) == ("fail", ["lost-0"], [])


@pytest.mark.parametrize(("model", "status", "flaky"), [("main", "pass", ["close"]), ("change", "fail", [])])
def test_an_unchanged_request_that_was_flaky_on_the_baseline_too_is_flaky_on_ones_own_server(
    gate, model, status, flaky
):
    baseline = gate.main({"close": (True, True, False, True), "b": True}, setup=OWN_SERVER)
    outcome = gate.change({"close": False, "b": True}, baseline, setup=OWN_SERVER, model=model, old={"close": FAILS})
    assert (outcome.status, outcome["flaky"]) == (status, flaky)


@pytest.mark.parametrize("error", [crash, outage])
def test_where_the_old_model_is_retired_the_record_decides(gate, error):
    outcome = gate(moves(lost=1), setup=VENDOR, old={"lost-0": [error("no such model")]})
    assert (outcome.status, tally(outcome, "lost-0")) == ("fail", [(4, 4), (0, 9), (0, 0)])


@pytest.mark.parametrize("options", [{"setup": EXACT}, {"deterministic": True}])
def test_a_deterministic_target_is_never_asked_again_and_every_change_counts(gate, options):
    outcome = gate(moves(lost=1, record=1), record=1, **options)
    assert (outcome.status, outcome["broken"], outcome.asked) == ("fail", ["lost-0"], {})


def test_a_reused_answer_is_no_evidence_and_has_not_become_slower(gate):
    cases = {"steady": True} | {f"a{n}": (False, True, True, True) for n in range(10)}
    baseline = gate.main(cases, setup=VENDOR, max_rise={"latency_p50": 0})
    outcome = gate.change(cases, baseline, setup=VENDOR, model="main", reuse=True, max_rise={"latency_p50": 0})
    assert (outcome.is_green, Scripted.calls) == (True, [])


def test_a_broken_case_blocks_although_a_lucky_one_keeps_the_pass_rate_level(gate):
    outcome = gate(moves(lost=1, gained=1), new={"gained-0": FAILS})
    rate = outcome.metric("pass_rate")
    assert (outcome.status, rate["delta"], rate["status"]) == ("fail", 0, "same")


def test_a_score_that_only_repeats_the_pass_rate_has_its_status(gate):
    outcome = gate(moves(lost=3), new={"lost-0": PASSES})
    assert [outcome.metric(name)["status"] for name in ("pass_rate", "exact_match")] == ["worse", "worse"]
