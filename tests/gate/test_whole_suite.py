from dataclasses import replace
from random import Random

import pytest

from ciel_eval.core.answer import Answer, Grade
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.policy import Policy
from ciel_eval.core.provider import Reply
from ciel_eval.core.run import Grading
from tests.support.gating import FAILS, OWN_SERVER, RECORDED, TARGET, VENDOR, decide, flips, metric, runs, settle


def recorded(lost, gained=0, **options):
    return decide(*runs(flips(lost, gained, record=1), record=1, setup=RECORDED, **options))


def test_with_nothing_to_ask_a_drop_is_confirmed_at_one_percent():
    verdict = recorded(10, 1)
    assert (verdict.status, len(verdict.comparison.broken), verdict.comparison.fixed) == ("fail", 10, ("gained-0",))
    assert verdict.comparison.p_value == pytest.approx(12 / 2048)
    assert [recorded(lost).status for lost in (6, 7)] == ["pass", "fail"]


def test_an_unconfirmed_drop_is_inconclusive_and_says_what_could_be_detected():
    verdict = recorded(3)
    assert verdict.headline == (
        "Not blocked, but inconclusive: 3 cases newly fail, which could be noise; pass rate 100.0% → 98.5%"
    )
    assert (verdict.status, verdict.comparison.broken, len(verdict.comparison.unconfirmed)) == ("pass", (), 3)
    assert verdict.comparison.detectable_drop == pytest.approx(7 / 200)
    assert "smallest drop this suite could detect is 3.5 points" in verdict.notes[0]
    assert metric(verdict, "pass_rate").status == "inconclusive"


@pytest.mark.parametrize("gained", [0, 2, 9])
def test_the_detectable_drop_is_the_smallest_that_blocks(gained):
    lost = gained + round(recorded(gained + 1, gained).comparison.detectable_drop * 200)
    assert [recorded(losses, gained).status for losses in (lost - 1, lost)] == ["pass", "fail"]


def test_a_tiny_suite_says_that_it_can_confirm_nothing():
    verdict = recorded(1, size=5)
    assert verdict.comparison.detectable_drop is None
    assert "too small to confirm any drop" in verdict.notes[0]


def test_inconclusive_can_be_made_to_fail():
    strict = Policy(fail_inconclusive=True)
    assert [recorded(lost, 2, policy=strict).status for lost in (2, 3)] == ["pass", "fail"]
    assert recorded(3, policy=replace(strict, max_drop=0.02)).status == "pass"


def test_a_confirmed_rise_lists_its_fixes_and_accuses_no_case():
    verdict = recorded(2, 20, policy=Policy(max_broken=0))
    assert (verdict.status, len(verdict.comparison.fixed), len(verdict.comparison.unconfirmed)) == ("pass", 20, 2)
    assert metric(verdict, "pass_rate").status == "better"


@pytest.mark.parametrize("setup", [TARGET, VENDOR, OWN_SERVER])
def test_many_small_losses_block_although_no_case_is_broken(setup):
    cases = flips(lost=9)
    shaky = dict.fromkeys(cases, (True, True, False))
    verdict = settle(*runs(cases, setup=setup), new=shaky).verdict
    assert verdict.headline.startswith("Blocked: the suite as a whole fell by 4.5 points, more than noise explains")
    assert (verdict.comparison.broken, verdict.comparison.flaky) == ((), tuple(cases))
    assert settle(*runs(cases, setup=setup, policy=Policy(max_drop=0.045)), new=shaky).verdict.status == "pass"


def test_resending_cancels_a_lucky_baseline():
    cases = flips(lost=9)
    shaky = dict.fromkeys(cases, (True, True, False))
    assert settle(*runs(cases, setup=VENDOR), new=shaky, old=shaky).verdict.status == "pass"


def test_a_suite_that_gained_on_the_whole_did_not_fall():
    shaky = dict.fromkeys(flips(lost=9), (True,))
    assert settle(*runs(flips(lost=9, gained=15)), new=shaky).verdict.status == "pass"


@pytest.mark.parametrize(("setup", "calls"), [(TARGET, 0), (OWN_SERVER, 0), (VENDOR, 80)])
def test_a_collapse_costs_few_calls_and_still_names_its_cases(setup, calls):
    settled = settle(*runs(flips(lost=600, gained=3), size=1000, setup=setup))
    assert settled.verdict.headline.startswith("Blocked: 600 cases broke and 3 were fixed")
    assert settled.asked.total() == calls
    assert len(settled.verdict.comparison.evidence) == 603


def test_a_vendors_collapse_is_drift_when_the_old_requests_fail_too():
    cases = flips(lost=120)
    verdict = settle(*runs(cases, setup=VENDOR), old=dict.fromkeys(cases, FAILS)).verdict
    assert (verdict.status, len(verdict.comparison.drifted)) == ("pass", 120)


def test_a_great_gain_costs_few_calls_and_hides_no_critical_case():
    settled = settle(*runs(flips(lost=1, gained=150), case_fields={"lost-0": {"critical": True}}))
    assert set(settled.asked) == {("lost-0", "new")}
    assert settled.verdict.reasons == ("1 critical case broke (lost-0).",)
    assert len(settled.verdict.comparison.fixed) == 150


def scored(fall, name="rubric", *, checks=(), setup=RECORDED, **options):
    rng = Random(1)

    def graded(mean):
        return Answer(Reply(), Grade(True, {name: rng.gauss(mean, 0.02)}))

    cases = {f"c{n}": ((graded(0.9),), graded(0.9 - fall)) for n in range(40)}
    return runs(cases, size=40, setup=replace(setup, grading=Grading(tuple(map(CheckSpec, checks)))), **options)


def test_a_graded_score_that_slides_blocks_although_every_case_passes():
    verdict = decide(*scored(0.05))
    assert verdict.headline.startswith("Blocked: rubric fell from 0.9")
    change = metric(verdict, "rubric")
    assert change.status == "worse"
    assert change.interval[0] < -0.05 < change.interval[1]


def test_a_graded_score_passes_within_noise_or_max_drop():
    verdict = decide(*scored(0))
    assert (verdict.status, metric(verdict, "rubric").status) == ("pass", "noise")
    assert decide(*scored(0.05, policy=Policy(max_drop=0.1))).status == "pass"


@pytest.mark.parametrize("name", ["f1_token", "faithfulness", "answer_relevance", "context_relevance"])
def test_word_overlap_decides_only_when_a_check_names_it(name):
    unasked = decide(*scored(0.3, name, checks=["contains"]))
    assert (unasked.status, metric(unasked, name).status) == ("pass", "worse")
    assert decide(*scored(0.3, name, checks=[name])).status == "fail"


def test_faithfulness_decides_where_it_is_the_default_check():
    head, baseline = scored(0.05, "faithfulness")
    assert decide(head, baseline).status == "fail"
    for item in head.results:
        item.answer.grade.scores["exact_match"] = 1.0
    assert decide(head, baseline).status == "pass"


def test_graded_scores_share_one_budget():
    def eight_falls(names):
        old, new = (Answer(Reply(), Grade(True, dict.fromkeys(names, score))) for score in (0.9, 0.8))
        return decide(*runs({f"c{n}": ((old,), new) for n in range(8)}, size=8)).status

    assert [eight_falls(names) for names in ("a", "ab", "abc")] == ["fail", "fail", "pass"]


def test_a_score_that_fell_for_the_old_request_too_is_drift():
    assert settle(*scored(0.05, setup=VENDOR)).verdict.status == "fail"
    head, baseline = scored(0.05, setup=VENDOR)
    verdict = settle(head, baseline, old={item.case.id: item.answers for item in head.results}).verdict
    assert verdict.status == "pass"
    assert verdict.notes == ("Model drift: rubric fell, but the baseline's own requests now score no better.",)
