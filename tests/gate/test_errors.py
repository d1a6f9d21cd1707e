"""Outages, crashes and early stops: what was not measured never passes."""

import pytest

from ciel_eval import CallFailed
from tests.support.scripted import EXACT, FAILS, GIT, PASSES, TARGET, VENDOR, crash, moves, outage

CRITICAL = {"a": {"critical": True}}


def outages(cases):
    return {f"c{n}": (PASSES, outage()) for n in range(cases)}


def test_outages_stay_in_the_denominator_and_break_nothing(gate):
    outcome = gate(outages(1), setup=VENDOR)
    assert (outcome.status, outcome["broken"], outcome.asked, outcome.concerns) == ("pass", [], {}, {"errored": ["c0"]})
    assert outcome.metric("pass_rate")["now"] == 0.95


def test_too_many_errors_are_an_error_and_nothing_more_is_asked(gate):
    outcome = gate(outages(2) | moves(lost=1), setup=VENDOR)
    assert (outcome.errors, outcome.asked) == ({"too_many_errors": ["c0", "c1"]}, {})
    assert outcome.reasons[0]["quotes"] == {"error": "the service is down"}
    assert outcome.metric("pass_rate")["status"] == "unknown"
    assert gate(outages(2), setup=VENDOR, max_errors=0.1).status == "pass"


@pytest.mark.parametrize("setup", [TARGET, VENDOR, EXACT])
def test_a_case_that_keeps_raising_is_broken(gate, setup):
    assert gate({"a": (PASSES, crash())}, setup=setup).failures == {"broken": ["a"]}


def test_an_outage_that_hides_a_critical_case_is_an_error(gate):
    assert gate({"a": (PASSES, outage())}, setup=VENDOR, fields=CRITICAL).errors == {"critical_hidden": ["a"]}
    assert "critical_hidden" in gate.change({"a": outage(), "b": True}, fields=CRITICAL, max_errors=1).errors


def test_an_occasional_outage_does_not_stop_a_confirmation(gate):
    assert gate({"a": (PASSES, False)}, new={"a": [False, False, outage()]})["broken"] == ["a"]


@pytest.mark.parametrize("error", [outage, crash])
@pytest.mark.parametrize("setup", [TARGET, EXACT])
def test_a_case_that_errored_on_the_baseline_is_not_fixed(gate, error, setup):
    outcome = gate({"a": ((error(),), True), **moves(lost=1)}, size=4, setup=setup)
    assert (outcome.status, outcome["fixed"], outcome.remarks) == ("fail", [], {"recovered": ["a"]})


def test_a_target_that_raises_now_and_then_is_as_noisy_on_both_sides(gate):
    cases = {f"a{n}": ((crash(),), True) for n in range(5)} | {f"b{n}": ((True,), crash()) for n in range(5)}
    outcome = gate(cases, size=100, record=1, new=dict.fromkeys(cases, PASSES))
    assert (outcome.status, len(outcome["flaky"])) == ("pass", 5)


def test_a_suite_in_which_nothing_passes_on_either_side_measures_nothing(gate):
    assert list(gate({"a": (FAILS, False)}, size=1).errors) == ["nothing_passes"]
    assert gate({"a": (PASSES, False)}, size=1, setup=EXACT).status == "fail"


@pytest.mark.parametrize("cases", [2, 15])
def test_a_check_that_keeps_raising_on_the_new_answer_has_found_a_broken_case(gate, cases):
    outcome = gate({f"c{n}": (PASSES, False) for n in range(cases)}, checks=[lambda answer: {"right": True}[answer]])
    assert (outcome.status, len(outcome["broken"])) == ("fail", cases)


@pytest.mark.parametrize("setup", [TARGET, VENDOR])
def test_asking_again_through_an_outage_is_bounded_and_proves_nothing(gate, setup):
    options = {"size": 5, "setup": setup, "new": {"a": [outage()]}}
    outcome = gate({"a": (PASSES, False)}, **options)
    assert (outcome.asked["a", "new"], outcome["unconfirmed"], outcome["inconclusive"]) == (4, ["a"], True)
    assert "critical_hidden" in gate({"a": (PASSES, False)}, fields=CRITICAL, **options).errors


@pytest.mark.parametrize("record", [4, 1])
def test_a_target_that_keeps_ignoring_some_cases_while_it_answers_others_has_broken_them(gate, record):
    baseline = gate.main(dict.fromkeys("abcdefgh", PASSES[:record]))

    def change(error, **new):
        return gate.change(dict.fromkeys("ab", (error, error)) | dict.fromkeys("cdefgh", True), baseline, new=new)

    timeout, limited = outage("HTTP 504"), CallFailed("HTTP 429", "outage", rate_limited=True)
    outcome = change(timeout)
    assert (outcome.failures, outcome.asked["a", "new"]) == ({"broken": ["a", "b"]}, 4)
    for unproven in (change(timeout, c=[timeout]), change(limited), change(timeout, a=PASSES, b=PASSES)):
        assert (unproven["broken"], unproven.is_green) == ([], False)


def test_a_case_with_no_usable_answer_on_main_is_asked_there_or_stays_unknown(gate):
    def change(setup, old=PASSES, fields=None):
        baseline = gate.main({"a": outage(), "b": True, "c": True}, setup=setup)
        return gate.change({"a": False, "b": True, "c": True}, baseline, setup=setup, old={"a": old}, fields=fields)

    assert (change(GIT)["broken"], change(GIT, FAILS).is_green) == (["a"], True)
    for setup in (TARGET, EXACT):
        assert change(setup).concerns == {"unconfirmed": ["a"]}
        assert change(setup, fields=CRITICAL).errors["critical_hidden"] == ["a"]


def test_a_budget_that_runs_out_keeps_what_was_proven_and_no_more(gate):
    def stopped(cases, **options):
        return gate(cases, size=10, main={"max_calls": None}, **options)

    assert stopped({}, max_calls=5).errors == {"aborted": []}
    slow_to_settle = {"lost-1": [False, True, False, False, True, *[False] * 20]}
    assert list(stopped(moves(2), new=slow_to_settle, max_calls=28).failures) == ["broken", "aborted"]
    unproven_fix = stopped(moves(1, 1), max_calls=19)
    assert (unproven_fix.status, unproven_fix["broken"]) == ("error", ["lost-0"])


def test_a_judges_outage_that_hides_a_critical_case_is_an_error(gate):
    outcome = gate.change({"a": True}, fields=CRITICAL, checks=["rubric:Is kind"], judge=outage(), max_errors=1)
    assert outcome.errors["critical_hidden"] == ["a"]
