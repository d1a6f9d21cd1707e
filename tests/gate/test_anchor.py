"""Pull requests in a row, each of which may lose a little."""

from dataclasses import replace

import pytest

from ciel_eval.core.run import Origin, Policy
from ciel_eval.core.verdict import ACCEPT_LABEL, Review
from ciel_eval.gate import carried_anchor
from tests.support.builders import result, run
from tests.support.gating import TARGET, found, settle

FAILING_AT_FIRST = range(40)


def version(failing, answers, **fields):
    return run([result(f"c{n}", *[n not in failing] * answers) for n in range(200)], setup=TARGET, **fields)


def after(steps):
    """Each step breaks two cases and fixes one."""
    return {*FAILING_AT_FIRST[steps:], *range(40, 40 + 2 * steps)}


def main_after(steps):
    main = version(after(0), 4, origin=Origin(commit="a" * 40))
    for step in sorted({1, steps}):
        pushed = version(after(step), 4, origin=Origin(commit=f"{step:040}"))
        main = replace(pushed, anchor=carried_anchor(pushed, main, Review()))
    return main


def verdict_of(failing, main, **fields):
    return settle(version(failing, 1, **fields), main).verdict


def test_a_small_trade_passes_and_says_what_was_lost_so_far():
    verdict = verdict_of(after(3), main_after(2))
    (remark,) = verdict.remarks
    assert (verdict.status, remark.rule, remark.values["lost"]) == ("pass", "lost_since_anchor", pytest.approx(0.015))


def test_the_same_trade_blocks_once_the_losses_add_up():
    verdict = verdict_of(after(16), main_after(15))
    assert found(verdict.failures) == {"below_anchor": ("c70", "c71")}
    assert verdict.failures[0].values == {"lost": pytest.approx(0.08), "commit": "a" * 40}
    assert "8.0 points since commit aaaaaaa" in verdict.headline


@pytest.mark.parametrize("failing", [after(30), after(30) - {40}, after(30) - {40} | {199}])
def test_a_change_that_adds_nothing_to_the_loss_is_never_blocked(failing):
    verdict = verdict_of(failing, main_after(30))
    assert (verdict.status, list(found(verdict.remarks))) == ("pass", ["lost_since_anchor"])


def test_it_can_be_switched_off_and_max_drop_bounds_the_total():
    assert verdict_of(after(16), main_after(15), policy=Policy(anchor=False)).status == "pass"
    statuses = [verdict_of(after(16), main_after(15), policy=Policy(max_drop=most)).status for most in (0.07, 0.08)]
    assert statuses == ["fail", "pass"]


def test_accepting_moves_it():
    main, head = main_after(15), version(after(16), 4)
    assert carried_anchor(head, main, Review()) == main.anchor
    assert carried_anchor(head, main, Review(accepted_merge=True)) is None
    head.verdict = settle(head, main, labels=[ACCEPT_LABEL]).verdict
    assert carried_anchor(head, main, Review()) is None
    assert verdict_of(after(17), head).status == "pass"


def test_it_follows_a_renamed_case_and_starts_afresh_for_an_edited_one():
    main, head = main_after(15), version(after(15), 4)
    for results in (main.results, head.results):
        results[40].case.id = "renamed"
        results[41].fingerprint = "edited"
    cases = carried_anchor(head, main, Review()).cases
    assert [cases[case_id][:2] for case_id in ("renamed", "c41", "c42")] == [(4, 4), (0, 4), (4, 4)]
