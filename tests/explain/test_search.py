"""The search against simulated models, at the benchmark's noise."""

import pytest

from benchmarks.causes import SCENARIOS, measure, search_with

LEAST_NAMED = {"One edit breaks": 0.95, "Two": 0.8, "Either": 0.8}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_guilty_are_named_and_the_innocent_are_not_within_80_calls(scenario):
    figures = measure(scenario, 200)
    assert figures.named >= next((share for start, share in LEAST_NAMED.items() if scenario.startswith(start)), 0)
    assert figures.innocent <= 0.02
    assert figures.most_calls <= 80


def among(edits, broken, passes, fixed=(), **options):
    return search_with(passes, dict.fromkeys(broken, frozenset(range(edits))), fixed, **options)


def test_edits_that_break_only_together_are_marked_and_undoing_one_is_enough():
    found = among(8, "ab", lambda _, undone: bool(undone & {1, 6})).findings
    assert found.repaired == {frozenset({1}): ["a", "b"], frozenset({6}): ["a", "b"]}
    assert (len(found.together), len(found.undone)) == (2, 1)


def test_a_fragile_case_that_any_undoing_repairs_spreads_no_blame():
    def passes(case, undone):
        return bool(undone & {0, 5}) if case == "fragile" else 5 in undone

    found = among(8, ["fragile", *"abcde"], passes, deterministic=True).findings
    assert (found.repaired, found.together) == ({frozenset({5}): ["fragile", *"abcde"]}, set())


def test_fixed_cases_are_asked_with_the_cause_undone():
    found = among(8, "a", lambda case, undone: case == "kept" or (case == "a") == (3 in undone), ["kept", "lost"])
    assert (found.findings.undone, found.findings.still_fixed, found.findings.unfixed) == ({3}, ["kept"], ["lost"])


def test_a_rewrite_that_must_be_undone_whole_names_nothing():
    assert among(8, "a", lambda _, undone: len(undone) == 8).findings.repaired == {}


def test_errors_are_no_evidence_and_end_the_search_soon():
    search = among(8, "abcdefgh", lambda *_: None)
    assert (search.findings.repaired, search.calls) == ({}, 6)


def test_a_cause_among_hundreds_of_edits_is_found_and_a_deterministic_model_is_asked_once_a_trial():
    noisy, steady = (among(300, "a", lambda _, undone: 217 in undone, deterministic=exact) for exact in (False, True))
    assert noisy.findings.undone == steady.findings.undone == {217}
    assert steady.calls <= 20 < noisy.calls
