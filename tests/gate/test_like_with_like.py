from dataclasses import replace

import pytest

from ciel_eval.core.case import DialogueTurn, ExpectedCall
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.run import Grading, Policy, Setup
from ciel_eval.core.scrub import redact_run
from ciel_eval.gate.pairing import pair_up
from tests.support.builders import answer, result, run
from tests.support.gating import MOCK, OWN_SERVER, PASSES, TARGET, VENDOR, decide, found, metric, moves, runs, settle


def mock(*results, **fields):
    return run(results, **{"setup": MOCK, **fields})


def test_adding_removing_and_reordering_show_no_gain():
    baseline = mock(result("a", True), result("b", False), result("hard", False))
    verdict = decide(mock(result("easy", True), result("b", False), result("a", True)), baseline)
    comparison = verdict.comparison
    assert (comparison.added, comparison.removed, comparison.fixed) == (("easy",), ("hard",), ())
    assert comparison.removed_queries == {"hard": "question hard"}
    assert (metric(verdict, "pass_rate").delta, metric(verdict, "exact_match").delta) == (0, 0)
    assert verdict.is_safe


EDITS = [{"query": "easier"}, {"expected": "wrong"}, {"context": ("a hint",)}]
OLD_FAILS = {f"steady-{n}": [False] for n in range(40)}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_case_can_break_but_is_never_fixed(edit):
    def edited(passes):
        return decide(
            mock(result("a", True), result("b", passes, **edit)), mock(result("a", True), result("b", not passes))
        )

    assert (edited(True).comparison.edited, edited(True).comparison.fixed) == (("b",), ())
    assert (edited(False).comparison.edited, found(edited(False).failures)) == ((), {"broken": ("b",)})


def new_contexts(setup, cases=39, **fields):
    head, baseline = runs({}, size=40, setup=setup, **fields)
    head.results[:cases] = [result(old.case.id, False, context=("new",)) for old in baseline.results[:cases]]
    return head, baseline


@pytest.mark.parametrize("cases", [1, 39, 40])
@pytest.mark.parametrize("setup", [TARGET, VENDOR, OWN_SERVER, MOCK])
def test_edited_cases_that_now_fail_are_broken(setup, cases):
    head, baseline = new_contexts(setup, cases)
    verdict = settle(head, baseline).verdict
    assert (verdict.status, len(verdict.comparison.broken), verdict.comparison.shared) == ("fail", cases, 40)


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("setup", [VENDOR, OWN_SERVER])
def test_new_inputs_that_the_old_request_fails_too_are_not_broken_nor_safe(setup, deterministic):
    verdict = settle(*new_contexts(setup, 2, policy=Policy(deterministic=deterministic)), old=OLD_FAILS).verdict
    assert (verdict.status, list(found(verdict.concerns))) == ("pass", ["edited_failing"])


def test_the_floor_applies_when_fewer_than_half_the_cases_are_compared():
    most, half = (settle(*new_contexts(VENDOR, cases), old=OLD_FAILS).verdict for cases in (21, 20))
    assert (list(found(most.failures)), half.failures) == (["limit"], ())
    assert "few_compared" in found(most.concerns)
    assert "47.5%" in most.headline
    assert "100.0%" not in most.headline


@pytest.mark.parametrize(("text", "concerns"), [("Milan", {"reference_moved": ("b",)}), ("right", {})])
def test_a_reference_that_follows_a_new_answer_is_pointed_out(text, concerns):
    head = mock(result("a", True), result("b", answer(True, text), expected=("right", "Milan")))
    assert found(decide(head, mock(result("a", True), result("b", True))).concerns) == concerns


@pytest.mark.parametrize(
    "expecting",
    [
        lambda word: {"expected_tools": (ExpectedCall(word),)},
        lambda word: {"expected_context": (word,)},
        lambda word: {"dialogue": (DialogueTurn("Hi", expected=word),)},
        lambda word: {"dialogue": (DialogueTurn("Hi", expected_tools=(ExpectedCall(word),)),)},
    ],
)
def test_every_kind_of_expectation_is_a_reference(expecting):
    head, baseline = (
        mock(result("a", True), result("b", answer(True, word), expected=None, **expecting(word)))
        for word in ("cancel", "refund")
    )
    assert [pair.edit for pair in pair_up(head, baseline).edited] == ["reference"]
    assert found(decide(head, baseline).concerns) == {"reference_moved": ("b",)}


def test_a_case_graded_differently_can_still_break():
    head, baseline = runs(moves(lost=1), setup=MOCK)
    head.results[0].grading = "other checks"
    assert decide(head, baseline).comparison.broken == ("lost-0",)


@pytest.mark.parametrize(
    ("named_before", "stored", "edited"),
    [
        (("tone",), "warm", ["lost-0"]),
        ((), "warm", []),
        (("tone",), "*** reset", []),
        (("tone",), "*** lost", ["lost-0"]),
    ],
)
def test_metadata_is_an_edit_only_when_both_prompts_use_it_and_no_mask_explains_it(named_before, stored, edited):
    head, baseline = runs(moves(lost=1), setup=replace(MOCK, variables=("tone",)))
    head.results[0].case.metadata, baseline.results[0].case.metadata = {"tone": "password reset"}, {"tone": stored}
    head.results[1].case.metadata = {"owner": "support"}
    baseline.setup = replace(MOCK, variables=named_before)
    assert [pair.id for pair in pair_up(head, baseline).edited] == edited


@pytest.mark.parametrize(
    ("before", "now", "ids"),
    [
        ({"a": "x", "b": "y"}, {"c": "x", "b": "y"}, ["c", "b"]),
        ({"1": "x", "2": "y"}, {"1": "new", "2": "x", "3": "y"}, ["2", "3"]),
        ({"1": "x", "2": "y"}, {"1": "y"}, ["old-1", "1"]),
        ({"a": "x"}, {"a": "edited"}, ["a"]),
        ({"a": "x"}, {"b": "y"}, ["a"]),
    ],
)
def test_a_case_is_followed_through_a_change_of_id(before, now, ids):
    baseline, head = (
        mock(*(result(name, True, query=query) for name, query in side.items())) for side in (before, now)
    )
    assert sorted(old.case.id for old in pair_up(head, baseline).baseline_results()) == sorted(ids)


def test_a_case_with_no_id_is_followed_by_its_query_when_its_context_changes():
    baseline, head = mock(result("0" * 16, True, query="q")), mock(result("1" * 16, False, query="q", context=("new",)))
    assert decide(head, baseline).comparison.broken == ("1" * 16,)


def test_a_renamed_case_is_followed_although_a_secret_was_masked_in_it():
    head, baseline = (mock(result(name, True, query="q", metadata={"topic": "password"})) for name in "ba")
    baseline.results[0].case.metadata, baseline.results[0].case_masked = {"topic": "***"}, True
    assert decide(head, baseline).comparison.shared == 1


def test_removed_passing_cases_and_added_failing_ones_do_not_block_and_are_not_safe():
    baseline = mock(result("a", True), result("gone", True))
    verdict = decide(mock(result("a", True), result("new", False)), baseline)
    assert (verdict.status, found(verdict.concerns)) == (
        "pass",
        {"removed_passing": ("gone",), "added_failing": ("new",)},
    )


def test_a_redacted_run_is_compared_by_its_digests():
    fields = {"lost-0": {"metadata": {"tone": "curt"}, "checks": (CheckSpec("json"),)}}
    head, baseline = runs(moves(lost=1), setup=replace(MOCK, variables=("tone",), prompt="Hi"), case_fields=fields)
    head.redacted, head.setup = True, replace(head.setup, prompt=None)
    head.results[0].case = replace(head.results[0].case, query="", expected=None, metadata={})
    comparison = decide(head, baseline).comparison
    assert (comparison.broken, comparison.changes) == (("lost-0",), ())


@pytest.mark.parametrize(
    ("edit", "grading", "concern"),
    [({"expected": None}, "fewer checks", "loosened"), ({"context": ("new",)}, "grading", "reference_moved")],
)
def test_an_edit_that_a_redacted_baseline_cannot_show_is_not_safe(edit, grading, concern):
    baseline = mock(result("a", True), result("b", True))
    redact_run(baseline)
    head = mock(result("a", True), replace(result("b", True, **edit), grading=grading))
    assert found(decide(head, baseline).concerns)[concern] == ("b",)


def test_a_file_without_digests_is_compared_by_its_references():
    stored = [result("a", True), result("b", True, expected="other")]
    baseline = mock(*(replace(item, fingerprint="", grading="") for item in stored), setup=Setup())
    comparison = decide(mock(result("a", False), result("b", False)), baseline).comparison
    assert (comparison.broken, comparison.differences) == (("a", "b"), ())


def test_a_baseline_that_shares_no_case_counts_as_none():
    verdict = decide(mock(result("a", False)), mock(result("b", True)))
    assert (verdict.status, verdict.comparison) == ("fail", None)
    assert found(verdict.concerns) == {"not_compared": (), "removed_passing": ("b",)}


def test_every_change_of_the_set_up_is_named():
    head, baseline = runs({}, size=1, setup=replace(VENDOR, grading=Grading((CheckSpec("exact_match"),))))
    grading = Grading((CheckSpec("contains"),), threshold=0.5, judge="openai/judge")
    head.setup = replace(VENDOR, model="b-model", prompt="Be brief", params={"seed": 1}, grading=grading)
    head.policy = Policy(max_drop=0.5, minimums={"pass_rate": 0.1}, deterministic=True)
    differences = decide(head, baseline).comparison.differences
    assert {reason.values["setting"]: reason.values.get("looser", False) for reason in differences} == {
        **dict.fromkeys(("model", "params", "prompt", "judge", "--min", "--deterministic"), False),
        **dict.fromkeys(("checks", "--threshold", "--max-drop"), True),
    }


@pytest.mark.parametrize(
    ("strict", "loose"),
    [
        ({"floor": 0.9}, {"minimums": {"pass_rate": 0.5}}),
        ({"minimums": {"exact_match": 0.9}}, {}),
        ({"maximums": {"cost": 1}}, {"maximums": {"cost": 2}}),
        ({"max_drop": 0}, {"max_drop": 0.1}),
        ({"max_drop": 0}, {}),
        ({}, {"max_drop": 0.05}),
        ({"max_broken": 0}, {}),
        ({}, {"max_errors": 1}),
        ({"tag_minimums": {"t": 1}}, {"tag_minimums": {"t": 0.5}}),
        ({"tag_max_broken": {"t": 0}}, {}),
        ({"deterministic": True}, {}),
        ({"fail_inconclusive": True}, {}),
        ({}, {"tag_test": False}),
    ],
)
def test_loosening_the_gate_is_not_safe_and_tightening_it_is(strict, loose):
    def safe(before, now):
        case = result("a", answer(True, cost=0.1), tags=("t",))
        return decide(mock(case, policy=Policy(**now)), mock(case, policy=Policy(**before))).is_safe

    assert (safe(strict, loose), safe(loose, strict)) == (False, True)


def test_another_check_is_safe_and_one_fewer_is_not():
    one, two = (replace(MOCK, grading=Grading(tuple(map(CheckSpec, names)))) for names in (["json"], ["json", "regex"]))
    assert decide(mock(result("a", True), setup=two), mock(result("a", True), setup=one)).is_safe
    assert not decide(mock(result("a", True), setup=one), mock(result("a", True), setup=two)).is_safe


@pytest.mark.parametrize("named_by", ["suite", "case", "turn"])
@pytest.mark.parametrize(("names", "safe"), [(["contains"], False), (["contains", "exact_match"], True)])
def test_a_first_check_loosens_the_gate_unless_it_keeps_the_default(named_by, names, safe):
    def naming(checks):
        fields = {"case": {"checks": checks}, "turn": {"dialogue": (DialogueTurn("Hi", "right", checks),)}}
        setup = replace(MOCK, grading=Grading(checks if named_by == "suite" else ()))
        return mock(result("a", True, **fields.get(named_by, {})), setup=setup)

    assert decide(naming(tuple(map(CheckSpec, names))), naming(())).is_safe is safe


@pytest.mark.parametrize("checks", [(), (CheckSpec("faithfulness"),)])
def test_dropping_the_context_that_a_check_reads_loosens_the_gate(checks):
    setup = replace(MOCK, grading=Grading(checks))
    before, now = result("b", True, expected=None, context=("a fact",)), result("b", True, expected=None)
    before.answer.grade.scores = {"faithfulness": 1.0}
    verdict = decide(mock(result("a", True), now, setup=setup), mock(result("a", True), before, setup=setup))
    assert found(verdict.concerns) == {"loosened": ("b",)}


def test_swapping_the_model_for_the_mock_is_not_safe():
    head, baseline = runs({"a": (PASSES, True)}, size=1, setup=VENDOR)
    assert list(found(decide(replace(head, setup=MOCK), baseline).concerns)) == ["loosened"]


def test_a_critical_case_or_its_mark_cannot_go_quietly():
    guarded = [result(name, True, critical=True) for name in ("a", "b", "c")]
    baseline = mock(*guarded, result("d", True, checks=(CheckSpec("json"),)))
    verdict = decide(
        mock(result("a", True), result("c", True, critical=True, query="easier"), result("d", True)), baseline
    )
    assert found(verdict.failures) == {"critical_removed": ("b",), "critical_unmarked": ("a",)}
    assert found(verdict.comparison.differences) == {"case_checks_changed": ("d",), "critical_edited": ("c",)}
