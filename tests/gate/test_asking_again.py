from dataclasses import replace

import pytest

from ciel_eval.core.policy import Policy
from ciel_eval.core.run import Origin
from ciel_eval.gate import Gate
from tests.support.builders import answer, errored, result
from tests.support.gating import FAILS, MOCK, OWN_SERVER, PASSES, TARGET, VENDOR, decide, flips, runs, settle


def sides(settled):
    return {side for _, side in settled.asked}


def test_a_steady_suite_is_asked_nothing():
    settled = settle(*runs({"hard": (FAILS, False)}))
    assert not settled.asked
    assert settled.verdict.headline == "Safe to merge: no case broke; pass rate 99.5% → 99.5%"
    assert settled.verdict.comparison.still_failing == ("hard",)


@pytest.mark.parametrize(("size", "streak"), [(20, 12), (200, 23)])
def test_one_broken_case_blocks_with_its_evidence(size, streak):
    head, baseline = runs({"a": (PASSES, False)}, size=size)
    baseline.origin = Origin(branch="main")
    settled = settle(head, baseline)
    assert settled.verdict.status == "fail"
    assert settled.verdict.headline.startswith("Blocked: 1 case broke and none was fixed; pass rate 100.0% → ")
    assert settled.verdict.comparison.evidence == {"a": f"passed 4 of 4 on main, 0 of {streak} here"}
    assert settled.asked == {("a", "new"): streak - 1}
    assert settled.rounds < 10
    assert settled.verdict.comparison.p_value is None


@pytest.mark.parametrize("setup", [TARGET, VENDOR, OWN_SERVER])
def test_a_flip_that_goes_back_is_flaky_after_one_call(setup):
    settled = settle(*runs({"a": (PASSES, False)}, setup=setup), new={"a": [True]})
    assert (settled.verdict.status, settled.verdict.comparison.flaky) == ("pass", ("a",))
    assert settled.asked.total() == 1


def test_an_answer_that_agrees_with_the_records_majority_is_not_asked_again():
    settled = settle(*runs({"a": ((True, False, False, False), False), "b": ((True, True, False, False), False)}))
    assert not settled.asked
    assert settled.verdict.comparison.flaky == ("a", "b")


def test_a_record_with_a_dissent_needs_a_longer_streak():
    settled = settle(*runs({"a": ((False, True, True, True), False)}))
    assert settled.verdict.comparison.evidence["a"] == "passed 3 of 4 on the baseline, 0 of 73 here"
    assert settled.verdict.comparison.broken == ("a",)


def test_a_fix_is_confirmed_too():
    verdict = settle(*runs({"a": (FAILS, True), "b": (FAILS, True)}), new={"b": [True, False]}).verdict
    assert (verdict.comparison.fixed, verdict.comparison.flaky) == (("a",), ("b",))
    assert verdict.headline == "Safe to merge: no case broke and 1 was fixed; pass rate 99.0% → 100.0%"


def test_cases_that_break_together_need_shorter_streaks():
    settled = settle(*runs(flips(lost=40)))
    assert len(settled.verdict.comparison.broken) == 40
    assert settled.asked["lost-0", "new"] == 7


def test_flips_that_waver_vouch_for_nothing():
    wavering = {f"lost-{n}": [False, False, True] for n in range(1, 40)}
    settled = settle(*runs(flips(lost=40)), new=wavering)
    assert settled.asked["lost-0", "new"] == 22


def test_repeats_count_towards_the_streak():
    head, baseline = runs({"a": (PASSES, False)})
    head.results[0] = result("a", *[False] * 20)
    assert settle(head, baseline).asked.total() == 3


def test_after_one_answer_a_quiet_target_is_blocked_by_one_broken_case():
    verdict = settle(*runs(flips(lost=1, record=1), record=1)).verdict
    assert (verdict.status, verdict.comparison.broken) == ("fail", ("lost-0",))


def one_loss_among(noisy, **options):
    cases = flips(lost=1, gained=noisy, record=1)
    return settle(*runs(cases, record=1, **options), new={f"gained-{n}": [False] for n in range(noisy)})


def test_after_one_answer_measured_noise_lengthens_the_streak():
    assert [one_loss_among(noisy).asked["lost-0", "new"] + 1 for noisy in (0, 4)] == [44, 99]


def test_after_one_answer_too_much_noise_confirms_nothing():
    verdict = one_loss_among(20).verdict
    assert (verdict.status, verdict.comparison.unconfirmed) == ("pass", ("lost-0",))
    assert verdict.headline.startswith("Not blocked, but inconclusive: 1 case newly fails")


def test_a_critical_case_is_confirmed_however_noisy_the_others_are():
    verdict = one_loss_among(20, case_fields={"lost-0": {"critical": True}}).verdict
    assert verdict.comparison.broken == ("lost-0",)


@pytest.mark.parametrize("setup", [VENDOR, OWN_SERVER])
def test_the_old_request_is_sent_beside_the_new(setup):
    settled = settle(*runs(flips(lost=1, record=1), record=1, setup=setup))
    assert settled.asked == {("lost-0", "new"): 5, ("lost-0", "old"): 5}
    assert settled.verdict.comparison.evidence["lost-0"].endswith("; the old request, sent again, passed 5 of 5")
    assert settled.verdict.status == "fail"


def test_pairs_that_never_settle_stop_at_thirty():
    settled = settle(*runs(flips(lost=1), setup=VENDOR), old={"lost-0": [True, False]})
    assert settled.asked["lost-0", "old"] == 30
    assert settled.verdict.comparison.flaky == ("lost-0",)


@pytest.mark.parametrize(
    "baseline_fields",
    [
        {"setup": replace(VENDOR, endpoint="elsewhere")},
        {"setup": replace(VENDOR, provider="azure")},
        {"redacted": True},
    ],
)
def test_a_request_made_elsewhere_or_redacted_is_not_resent(baseline_fields):
    head, baseline = runs(flips(lost=1), setup=VENDOR)
    settled = settle(head, replace(baseline, **baseline_fields))
    assert (sides(settled), settled.verdict.status) == ({"new"}, "fail")


def test_a_vendors_drift_is_not_the_pull_requests_fault():
    cases = flips(lost=12)
    verdict = settle(*runs(cases, setup=VENDOR), old=dict.fromkeys(cases, FAILS)).verdict
    assert (verdict.status, verdict.comparison.drifted, verdict.comparison.broken) == ("pass", tuple(cases), ())
    assert any(note.startswith("Model drift") for note in verdict.notes)


def test_drift_hides_no_broken_case():
    drifting = {f"lost-{n}": FAILS for n in range(1, 12)}
    assert settle(*runs(flips(lost=12), setup=VENDOR), old=drifting).verdict.comparison.broken == ("lost-0",)


def test_drift_excuses_nothing_on_ones_own_server():
    verdict = settle(*runs(flips(lost=1), setup=OWN_SERVER), old={"lost-0": FAILS}).verdict
    assert (verdict.status, verdict.comparison.broken, verdict.comparison.drifted) == ("fail", ("lost-0",), ())


@pytest.mark.parametrize(("request_now", "status"), [("request", "pass"), ("another request", "fail")])
def test_an_unchanged_request_that_wavered_on_the_baseline_too_is_flaky_on_ones_own_server(request_now, status):
    head, baseline = runs({"close": ((True, True, False, True), False)}, setup=OWN_SERVER)
    head.results[0].request = request_now
    verdict = settle(head, baseline, old={"close": FAILS}).verdict
    assert (verdict.status, verdict.comparison.flaky) == (status, ("close",) if status == "pass" else ())


@pytest.mark.parametrize("kind", ["case", "outage"])
def test_a_retired_model_falls_back_to_the_new_side(kind):
    settled = settle(*runs(flips(lost=1), setup=VENDOR), old={"lost-0": [errored("no such model", kind)]})
    assert settled.verdict.comparison.evidence["lost-0"] == "passed 4 of 4 on the baseline, 0 of 23 here"
    assert (settled.verdict.status, settled.asked["lost-0", "old"]) == ("fail", 3)


@pytest.mark.parametrize("options", [{"setup": MOCK}, {"policy": Policy(deterministic=True)}])
def test_a_deterministic_target_is_never_asked_again_and_every_flip_counts(options):
    settled = settle(*runs(flips(lost=1, record=1), record=1, **options))
    assert not settled.asked
    assert (settled.verdict.status, settled.verdict.comparison.broken) == ("fail", ("lost-0",))


def test_a_reused_answer_is_no_evidence():
    reused = replace(answer(False), reused=True)
    settled = settle(*runs({f"a{n}": ((False, True, True, True), reused) for n in range(30)}, setup=VENDOR))
    assert not settled.asked
    assert (settled.verdict.status, settled.verdict.comparison.p_value) == ("pass", 1)


def test_questions_end_when_they_are_not_answered_or_the_run_stops():
    head, baseline = runs(flips(lost=1))
    gate = Gate(head, baseline, can_ask=True)
    assert [len(gate.questions()) for _ in range(3)] == [1, 0, 0]
    assert not Gate(replace(head, aborted="interrupted"), baseline, can_ask=True).questions()
    assert not Gate(head, baseline, can_ask=False).questions()
    assert decide(head, baseline).comparison.unconfirmed == ("lost-0",)


def test_a_broken_case_blocks_although_a_lucky_one_keeps_the_pass_rate_level():
    verdict = settle(*runs(flips(lost=1, gained=1)), new={"gained-0": FAILS}).verdict
    rate = verdict.comparison.metrics[0]
    assert (verdict.status, rate.delta, rate.status) == ("fail", 0, "same")


def test_a_score_that_only_repeats_the_pass_rate_has_its_status():
    verdict = settle(*runs(flips(lost=3)), new={"lost-0": PASSES}).verdict
    assert [(change.name, change.status) for change in verdict.comparison.metrics[:2]] == [
        ("pass_rate", "worse"),
        ("exact_match", "worse"),
    ]
