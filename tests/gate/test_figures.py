"""Losses that break no single case: in the pass rate, a score or a tag, with more answers to ask for and without."""

from random import Random

import pytest

from ciel_eval import Reply
from tests.support.scripted import EXACT, OWN_SERVER, PASSES, RECORDED, TARGET, VENDOR, moves, rubric

SCORED = {"checks": [rubric], "threshold": 0}


def recorded(gate, lost, gained=0, *, size=100, afterwards=True, **options):
    return gate(moves(lost, gained, record=1), record=1, size=size, setup=RECORDED, afterwards=afterwards, **options)


def test_with_nothing_to_ask_a_drop_is_confirmed_by_the_first_answers(gate):
    outcome = recorded(gate, 10, 1, afterwards=False)
    assert (outcome.status, len(outcome["broken"]), outcome["fixed"]) == ("fail", 10, ["gained-0"])
    assert outcome["p_value"] == pytest.approx(12 / 2048)


def test_an_unconfirmed_drop_is_inconclusive_and_says_what_could_be_detected(gate):
    outcome = recorded(gate, 3)
    assert (outcome.status, outcome["broken"], outcome.concerns) == ("pass", [], {"unconfirmed": list(moves(3))})
    assert (outcome["detectable_drop"], outcome.metric("pass_rate")["status"]) == (pytest.approx(0.07), "inconclusive")


@pytest.mark.parametrize("gained", [2, 9])
def test_the_detectable_drop_is_the_smallest_that_blocks(gate, gained):
    def after(lost):
        return recorded(gate, lost, gained, size=50, afterwards=False)

    lost = gained + round(after(gained + 1)["detectable_drop"] * 50)
    assert [after(losses).status == "fail" for losses in (lost - 1, lost)] == [False, True]


@pytest.mark.parametrize(("size", "detectable"), [(5, None), (20, pytest.approx(7 / 20))])
def test_with_nothing_to_ask_even_a_pass_says_what_could_be_detected(gate, size, detectable):
    outcome = recorded(gate, 0, size=size)
    assert (outcome.is_green, outcome.values("could_not_ask", "detectable")) == (True, [detectable])


@pytest.mark.parametrize(("lost", "max_drop", "status"), [(2, None, "pass"), (3, None, "fail"), (3, 0.04, "pass")])
def test_inconclusive_can_be_made_to_fail(gate, lost, max_drop, status):
    outcome = recorded(gate, lost, 2, size=40, afterwards=False, fail_inconclusive=True, max_drop=max_drop)
    assert outcome.status == status


def test_a_confirmed_rise_lists_its_fixes_and_accuses_no_case(gate):
    outcome = recorded(gate, 2, 20, afterwards=False, max_broken=0)
    assert (outcome.status, len(outcome["fixed"]), len(outcome["unconfirmed"])) == ("pass", 20, 2)
    assert outcome.metric("pass_rate")["status"] == "better"


@pytest.mark.parametrize(("lost", "gained", "size"), [(6, 1, 50), (6, 0, 200), (1, 0, 3), (2, 0, 20)])
def test_with_nothing_to_ask_a_loss_in_doubt_is_undecided(gate, lost, gained, size):
    outcome = recorded(gate, lost, gained, size=size, afterwards=not gained)
    assert (outcome.status, outcome.errors) == ("error", {"undecided": list(moves(lost))})


def test_a_loss_in_doubt_passes_within_max_drop(gate):
    assert recorded(gate, 6, 1, size=50, afterwards=False, max_drop=0.5).status == "pass"


def test_a_critical_loss_that_cannot_be_asked_again_is_undecided(gate):
    assert recorded(gate, 1, 1, afterwards=False, fields={"lost-0": {"critical": True}}).errors == {
        "undecided": ["lost-0"]
    }


def test_a_recording_is_taken_to_be_free_of_noise_until_it_shows_some(gate):
    assert [recorded(gate, *change, afterwards=False).status for change in ((1, 0), (2, 1))] == ["fail", "pass"]


def unreliable(lost):
    """Each of these cases fails every other time, so none is broken."""
    return {f"lost-{n}": (n % 2 == 0, n % 2 == 1, True, False) for n in range(lost)}


@pytest.mark.parametrize("setup", [TARGET, VENDOR, OWN_SERVER])
def test_many_small_losses_block_and_name_their_cases(gate, setup):
    outcome = gate(moves(lost=20), size=40, setup=setup, new=unreliable(20))
    assert (outcome.status, outcome.reasons[0]["cases"]) == ("fail", list(moves(lost=20)))
    assert outcome.asked["steady-0", "new"] <= 2


def test_many_small_losses_pass_within_max_drop(gate):
    assert gate(moves(lost=20), size=40, new=unreliable(20), max_drop=0.5).status == "pass"


@pytest.mark.parametrize(("setup", "lost"), [(TARGET, 8), (VENDOR, 8), (OWN_SERVER, 8), (TARGET, 18)])
def test_a_drop_that_does_not_repeat_is_noise(gate, setup, lost):
    outcome = gate(moves(lost), setup=setup, new=dict.fromkeys(moves(lost), PASSES))
    rate = outcome.metric("pass_rate")
    assert (outcome.is_green, outcome.asked["steady-0", "new"]) == (True, 1)
    assert (rate["status"], rate["interval"]) == ("noise", None)


def test_a_drop_that_the_old_requests_share_is_drift_only_at_a_vendor(gate):
    options = {"size": 30, "new": unreliable(20), "old": unreliable(20)}
    outcome = gate(moves(lost=20), setup=VENDOR, **options)
    assert (outcome.status, list(outcome.concerns)) == ("pass", ["figure_drifted"])
    assert gate(moves(lost=20), setup=OWN_SERVER, **options).status == "fail"


def test_a_suite_that_gained_on_the_whole_did_not_drop(gate):
    assert gate(moves(lost=20, gained=15), size=40, new=unreliable(20)).status == "pass"


def test_a_drop_that_is_neither_proven_nor_noise_rules_out_green(gate):
    cases = {f"noisy-{n}": ((True, False) * 2, False) for n in range(15)}
    new = {case_id: [(n + at) % 3 == 0 for at in range(3)] for n, case_id in enumerate(cases)}
    outcome = gate(cases, new=new)
    assert (list(outcome.concerns), outcome.values("unconfirmed_drop", "metric")) == (
        ["unconfirmed_drop"],
        ["pass_rate"],
    )
    assert gate(cases, new=new, fail_inconclusive=True).status == "fail"


def scores(drop):
    rng = Random(1)
    return {f"c{n}": ((rng.gauss(0.9, 0.02),), rng.gauss(0.9 - drop, 0.02)) for n in range(20)}


def test_a_graded_score_that_drops_blocks_although_every_case_passes(gate):
    cases = scores(0.05)
    outcome, largest_first = (
        gate(cases, setup=RECORDED, **SCORED),
        sorted(cases, key=lambda c: cases[c][1] - cases[c][0][0]),
    )
    assert outcome.failures == {"dropped": largest_first[:10]}
    change = outcome.metric(*outcome.values("dropped", "metric"))
    assert change["status"] == "worse"
    assert change["interval"][0] < -0.05 < change["interval"][1]


def test_a_graded_score_passes_within_noise_or_max_drop(gate):
    outcome = gate(scores(0), setup=RECORDED, **SCORED)
    assert (outcome.status, outcome.metric("python")["status"]) == ("pass", "noise")
    assert gate(scores(0.05), setup=RECORDED, max_drop=0.1, **SCORED).status == "pass"


@pytest.mark.parametrize("name", ["f1_token", "faithfulness"])
def test_word_overlap_decides_only_when_a_check_names_it(gate, name):
    cases = {f"c{n}": (("red green blue",), "red black white grey") for n in range(8)}
    words = {"query": "red green blue", "expected": "red green blue", "context": "red green blue"}
    options = {"size": 8, "deterministic": True, "threshold": 0, "fields": dict.fromkeys(cases, words)}
    unasked = gate(cases, checks=["contains:red"], **options)
    assert (unasked.status, unasked.metric(name)["status"], unasked.metric(name)["interval"]) == ("pass", "moved", None)
    assert gate(cases, checks=[name], **options).values("dropped", "metric") == [name]


def test_a_scores_drop_must_repeat_and_at_a_vendor_is_drift_if_the_old_request_shares_it(gate):
    cases = scores(0.05)
    assert gate(cases, setup=VENDOR, **SCORED).status == "fail"
    drifted = gate(cases, setup=VENDOR, old={name: [now] for name, (_, now) in cases.items()}, **SCORED)
    assert (drifted.status, list(drifted.concerns)) == ("pass", ["figure_drifted"])
    once = gate(cases, new={name: before for name, (before, _) in cases.items()}, **SCORED)
    assert (once.is_green, once.metric("python")["status"]) == (True, "noise")


def test_a_score_that_dropped_in_a_small_suite_blocks(gate):
    assert len(gate({f"c{n}": ((0.95,) * 4, 0.7) for n in range(5)}, size=5, **SCORED).failures["dropped"]) == 5


def test_a_few_large_drops_are_not_drowned_by_the_noise_of_the_other_cases(gate):
    rng = Random(0)

    def around(mean):
        return lambda request: min(1, rng.gauss(mean, 0.03))

    cases = {f"c{n}": ((around(0.9),) * 4, around(0.4 if n < 3 else 0.9)) for n in range(40)}
    assert set(gate(cases, **SCORED).failures["dropped"][:3]) == {"c0", "c1", "c2"}


def test_a_steady_drop_in_one_case_that_no_test_can_prove_is_not_green(gate):
    assert gate({"a": ((0.95,), 0.6), "b": ((0.95,), 0.95)}, size=2, **SCORED).concerns == {"unconfirmed_drop": ["a"]}


def trade(gate, tags, size=60, record=4, **options):
    """Ten cases break and ten are fixed. `tags` gives those of the broken ones."""
    fields = {f"lost-{n}": {"tags": [tag]} for n, tag in enumerate(tags)}
    fields |= {f"steady-{n}": {"tags": [f"other-{n % 10}"]} for n in range(size - 20)}
    return gate(moves(lost=10, gained=10, record=record), size=size, record=record, fields=fields, **options)


@pytest.mark.parametrize(("setup", "size"), [(TARGET, 60), (TARGET, 20), (VENDOR, 20), (EXACT, 20)])
def test_a_tag_that_collapses_in_an_even_trade_blocks(gate, setup, size):
    outcome = trade(gate, ["refunds"] * 10, size, setup=setup)
    assert (outcome.failures, outcome.values("collapsed", "tag")) == ({"collapsed": list(moves(10))}, ["refunds"])


def test_breaks_that_are_scattered_over_the_tags_are_a_trade(gate):
    outcome = trade(gate, [f"other-{n}" for n in range(10)])
    assert (outcome.status, list(outcome.concerns)) == ("pass", ["broken"])


@pytest.mark.parametrize("settings", [{"tag_test": False}, {"tag_max_broken": {"refunds": 10}}])
def test_the_test_of_tags_gives_way_to_the_users_settings(gate, settings):
    assert trade(gate, ["refunds"] * 10, 20, **settings).status == "pass"


def test_a_tag_that_turns_unreliable_blocks_where_the_suite_may(gate):
    cases = moves(lost=8)
    outcome = gate(
        cases, size=100, fields={name: {"tags": ["refunds"]} for name in cases}, max_drop=0.1, new=unreliable(8)
    )
    assert (outcome.failures, outcome.values("dropped", "tag")) == ({"dropped": list(cases)}, ["refunds"])


@pytest.mark.parametrize("options", [{"record": 1, "setup": RECORDED}, {"afterwards": True}])
def test_a_tag_that_collapses_does_not_pass_with_nothing_to_ask(gate, options):
    outcome = trade(gate, ["refunds"] * 10, **options)
    assert (outcome.status != "pass", outcome.reasons[0]["cases"]) == (True, list(moves(lost=10)))


def test_a_small_tag_that_collapses_in_an_even_trade_blocks(gate):
    fields = {f"lost-{n}": {"tags": ["refunds"]} for n in range(2)}
    assert gate(moves(2, 2), size=8, fields=fields).failures == {"collapsed": ["lost-0", "lost-1"]}


def test_a_great_gain_hides_no_critical_case(gate):
    outcome = gate(moves(lost=1, gained=30), fields={"lost-0": {"critical": True}})
    assert (outcome.failures, len(outcome["fixed"])) == ({"critical_broken": ["lost-0"]}, 30)


@pytest.mark.parametrize("name", ["answer_relevance", "context_relevance"])
def test_relevance_decides_only_when_a_check_names_it(gate, name):
    def about(words):
        return Reply(f"right: {words}", context=(words,))

    cases = {f"c{n}": ((about("red green blue"),), about("black white grey")) for n in range(8)}
    options = {"size": 8, "deterministic": True, "threshold": 0}
    options["fields"] = {case: {"query": "red green blue"} for case in cases}
    unasked = gate(cases, checks=["contains"], **options)
    assert (unasked.status, unasked.metric(name)["status"]) == ("pass", "moved")
    assert gate(cases, checks=[name], **options).values("dropped", "metric") == [name]
