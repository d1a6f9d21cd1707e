"""Which cases are compared when the dataset changes, and which changes of the set-up let more through."""

import pytest

from ciel_eval import Reply, Step
from tests.support.scripted import EXACT, OWN_SERVER, TARGET, VENDOR

TWO = {"a": True, "b": True}


def edited(gate, before, now, *, was=True, answer=True, main=None, **settings):
    """Compare two cases, of which `b` has these fields on each side."""
    baseline = gate.main({"a": True, "b": was}, setup=EXACT, fields={"b": before}, **settings | (main or {}))
    return gate.change({"a": True, "b": answer}, baseline, setup=EXACT, fields={"b": now}, **settings)


def test_adding_removing_and_reordering_show_no_gain(gate):
    outcome = gate.change({"easy": True, "b": False, "a": True}, gate.main({"a": True, "b": False, "hard": False}))
    assert (outcome["added"], outcome["removed"], outcome["fixed"], outcome.is_green) == (["easy"], ["hard"], [], True)
    assert outcome["removed_queries"] == {"hard": "question hard"}
    assert (outcome.metric("pass_rate")["delta"], outcome.metric("exact_match")["delta"]) == (0, 0)


@pytest.mark.parametrize("edit", [{"query": "easier"}, {"expected": ["right", "fine"]}, {"context": "a hint"}])
def test_an_edited_case_can_break_but_is_never_fixed(gate, edit):
    assert edited(gate, {}, edit, was=False)["fixed"] == []
    outcome = edited(gate, {}, edit, answer=False)
    assert (outcome["edited"], outcome.failures) == ([], {"broken": ["b"]})


def new_contexts(gate, setup, cases, old=True, **settings):
    names = [f"c{n}" for n in range(10)]
    baseline = gate.main(dict.fromkeys(names, (True,) * 4), setup=setup, **settings)
    options = {"fields": {name: {"context": "new"} for name in names[:cases]}, "old": dict.fromkeys(names, (old,))}
    return gate.change({name: n >= cases for n, name in enumerate(names)}, baseline, setup=setup, **options, **settings)


@pytest.mark.parametrize("cases", [1, 10])
@pytest.mark.parametrize("setup", [TARGET, VENDOR, OWN_SERVER, EXACT])
def test_edited_cases_that_now_fail_are_broken(gate, setup, cases):
    outcome = new_contexts(gate, setup, cases)
    assert (outcome.status, len(outcome["broken"]), outcome["shared"]) == ("fail", cases, 10)


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("setup", [VENDOR, OWN_SERVER])
def test_new_inputs_that_the_old_request_fails_too_are_not_broken_nor_green(gate, setup, deterministic):
    outcome = new_contexts(gate, setup, 2, old=False, deterministic=deterministic)
    assert (outcome.status, list(outcome.concerns)) == ("pass", ["edited_failing"])


def test_the_floor_applies_when_fewer_than_half_the_cases_are_compared(gate):
    most, half = (new_contexts(gate, VENDOR, cases, old=False) for cases in (6, 5))
    assert (list(most.failures), half.failures, "few_compared" in most.concerns) == (["limit"], {}, True)
    assert "40.0%" in most.headline and "100.0%" not in most.headline


@pytest.mark.parametrize(("text", "concerns"), [("Milan", {"reference_moved": ["b"]}), ("right", {})])
def test_a_reference_that_follows_a_new_answer_is_pointed_out(gate, text, concerns):
    assert edited(gate, {}, {"expected": ["right", "Milan"]}, answer=text).concerns == concerns


@pytest.mark.parametrize(
    "expecting",
    [
        lambda word: {"expected_tools": [word]},
        lambda word: {"expected_context": [word]},
        lambda word: {"query": None, "dialogue": [{"say": "Hi", "expected": word}]},
        lambda word: {"query": None, "dialogue": [{"say": "Hi", "expected_tools": [word]}]},
    ],
)
def test_every_kind_of_expectation_is_a_reference(gate, expecting):
    def side(word):
        reply = Reply.from_steps([Step("tool", "ok", word, {}), Step("assistant", word)], context=(word,))
        return {"cases": {"a": True, "b": reply}, "fields": {"b": {"expected": None, **expecting(word)}}}

    baseline = gate.main(**side("refund"), deterministic=True)
    assert gate.change(**side("cancel"), baseline=baseline, deterministic=True).concerns["reference_moved"] == ["b"]


def test_a_case_graded_differently_can_still_break(gate):
    outcome = edited(gate, {}, {"checks": ["contains"]}, answer=False, main={"redact": True})
    assert outcome["broken"] == ["b"]


@pytest.mark.parametrize(
    ("old_prompt", "stored", "listed"),
    [
        ("{input} {{ tone }}", "warm", ["b"]),
        ("{input}", "warm", []),
        ("{input} {{ tone }}", "*** reset", []),
        ("{input} {{ tone }}", "*** lost", ["b"]),
    ],
)
def test_metadata_is_an_edit_only_when_both_prompts_use_it_and_no_mask_explains_it(
    gate, workspace, old_prompt, stored, listed
):
    prompt = workspace.write("prompt.txt", old_prompt)
    baseline = gate.main(TWO, fields={"a": {"tone": ""}, "b": {"tone": stored}}, prompt=prompt)
    workspace.write("prompt.txt", "{input} {{ tone }}")
    fields = {"a": {"tone": "", "owner": "support"}, "b": {"tone": "password reset"}}
    assert gate.change(TWO, baseline, fields=fields, prompt=prompt, coverage=False)["edited"] == listed


@pytest.mark.parametrize(
    ("before", "now", "lists"),
    [
        ({"a": "x", "b": "y"}, {"c": "x", "b": "y"}, {}),
        ({"1": "x", "2": "y"}, {"1": "new", "2": "x", "3": "y"}, {"added": ["1"]}),
        ({"1": "x", "2": "y"}, {"1": "y"}, {"removed": ["old-1"]}),
        ({"a": "x"}, {"a": "edited"}, {"edited": ["a"]}),
        ({"a": "x"}, {"b": "y"}, {"added": ["b"], "removed": ["a"]}),
    ],
)
def test_a_case_is_followed_through_a_change_of_id(gate, before, now, lists):
    def side(queries):
        return {
            "cases": dict.fromkeys([*queries, "kept"], True),
            "fields": {k: {"query": v} for k, v in queries.items()},
        }

    outcome = gate.change(**side(now), baseline=gate.main(**side(before)))
    assert {name: outcome[name] for name in ("added", "removed", "edited") if outcome[name]} == lists


def test_a_case_with_no_id_is_followed_by_its_query_when_its_context_changes(gate):
    def side(number, **fields):
        return {"cases": {number * 16: number == "a"}, "fields": {number * 16: {"query": "q", **fields}}}

    baseline = gate.main(**side("a"), deterministic=True)
    assert gate.change(**side("b", context="new"), baseline=baseline, deterministic=True)["broken"] == ["b" * 16]


def test_a_renamed_case_is_followed_although_a_secret_was_masked_in_it(gate, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "correct-horse-9")
    fields = {name: {"query": "q", "topic": "correct-horse-9"} for name in "ab"}
    baseline = gate.main({"a": True}, fields=fields)
    assert baseline.results["results"][0]["metadata"] == {"topic": "***"}
    assert gate.change({"b": True}, baseline, fields=fields)["shared"] == 1


def test_removed_passing_cases_and_added_failing_ones_do_not_block_and_are_not_green(gate):
    outcome = gate.change({"a": True, "new": False}, gate.main({"a": True, "gone": True}))
    assert (outcome.status, outcome.concerns) == ("pass", {"removed_passing": ["gone"], "added_failing": ["new"]})


def test_a_redacted_run_is_compared_by_its_digests(gate, workspace):
    fields = {"a": {"tone": "warm"}, "b": {"tone": "curt", "checks": ["contains"]}}
    options = {"fields": fields, "setup": EXACT, "prompt": workspace.write("prompt.txt", "{input} {{ tone }}")}
    head = gate.change({"a": True, "b": False}, model="main", redact=True, **options)
    outcome = gate.compare(gate.main(TWO, max_errors=None, **options), head)
    assert (outcome["broken"], outcome["differences"]) == (["b"], [])


@pytest.mark.parametrize(
    ("edit", "concern"), [({"checks": ["regex:right"]}, "loosened"), ({"context": "new"}, "reference_moved")]
)
def test_an_edit_that_a_redacted_baseline_cannot_show_is_not_green(gate, edit, concern):
    assert edited(gate, {}, edit, main={"redact": True}).concerns[concern] == ["b"]


def test_a_baseline_that_shares_no_case_is_refused(gate):
    with pytest.raises(ValueError, match=r"1\.json"):
        gate.change({"a": False}, gate.main({"b": True}))


def test_every_change_of_the_set_up_is_named(gate, workspace):
    baseline = gate.main(TWO, setup=VENDOR, checks=["exact_match"], max_errors=None)
    settings = {"prompt": workspace.write("prompt.txt", "Be brief. {input}"), "param": {"seed": 1}}
    settings |= {"checks": ["contains"], "threshold": 0.5, "max_drop": 0.5, "deterministic": True}
    differences = gate.change(TWO, baseline, setup=VENDOR, **settings)["differences"]
    assert {reason["values"]["setting"]: reason["values"].get("looser", False) for reason in differences} == {
        **dict.fromkeys(("model", "params", "prompt", "--deterministic"), False),
        **dict.fromkeys(("checks", "--threshold", "--max-drop"), True),
    }


@pytest.mark.parametrize(
    ("strict", "loose"),
    [
        ({"min": {"pass_rate": 0.9}}, {"min": {"pass_rate": 0.5}}),
        ({"min": {"exact_match": 0.9}}, {}),
        ({"max": {"cost": 1}}, {"max": {"cost": 2}}),
        ({"max_drop": 0}, {"max_drop": 0.1}),
        ({"max_drop": 0}, {}),
        ({}, {"max_drop": 0.05}),
        ({"max_broken": 0}, {}),
        ({}, {"max_errors": 1}),
        ({"tag_min": {"t": 1}}, {"tag_min": {"t": 0.5}}),
        ({"tag_max_broken": {"t": 0}}, {}),
        ({"deterministic": True}, {}),
        ({"fail_inconclusive": True}, {}),
        ({}, {"tag_test": False}),
        ({"checks": ["contains", "regex:right"]}, {"checks": ["contains"]}),
        ({"setup": VENDOR}, {"provider": "mock", "target": None, "model": None, "mock_response": "right"}),
    ],
)
def test_loosening_the_gate_is_not_green_and_tightening_it_is(gate, strict, loose):
    def change(settings, baseline=None):
        return gate.change({"a": Reply("right", cost=0.1)}, baseline, fields={"a": {"tags": ["t"]}}, **settings)

    loosened = change(loose, change(strict))
    assert (list(loosened.concerns), change(strict, loosened).is_green) == (["loosened"], True)


@pytest.mark.parametrize("named_by", ["suite", "case", "turn"])
@pytest.mark.parametrize(("names", "is_green"), [(["contains"], False), (["contains", "exact_match"], True)])
def test_a_first_check_loosens_the_gate_unless_it_keeps_the_default(gate, named_by, names, is_green):
    def naming(checks):
        turn = {"query": None, "expected": None, "dialogue": [{"say": "Hi", "expected": "right", "checks": checks}]}
        fields = {"case": {"checks": checks}, "turn": turn}.get(named_by, {})
        return {"fields": {"a": fields}, "checks": checks if named_by == "suite" else None}

    assert gate.change({"a": True}, gate.main({"a": True}, **naming([])), **naming(names)).is_green is is_green


def test_dropping_the_context_that_a_check_reads_loosens_the_gate(gate):
    fields, checks = {name: {"context": "right"} for name in TWO}, ["exact_match", "faithfulness"]
    outcome = gate.change(TWO, gate.main(TWO, fields=fields, checks=checks), fields={"a": fields["a"]}, checks=checks)
    assert outcome.concerns == {"loosened": ["b"]}


def test_a_critical_case_or_its_mark_cannot_go_quietly(gate):
    fields = {name: {"critical": True} for name in "abc"} | {"d": {"checks": ["exact_match", "regex:right"]}}
    baseline = gate.main(dict.fromkeys("abcd", True), fields=fields, model="change", max_errors=None)
    outcome = gate.change(dict.fromkeys("acd", True), baseline, fields={"c": {"critical": True, "query": "easier"}})
    assert outcome.failures == {"critical_removed": ["b"], "critical_unmarked": ["a"]}
    differences = {reason["rule"]: reason["cases"] for reason in outcome["differences"]}
    assert differences == {"case_checks_changed": ["d"], "critical_edited": ["c"]}


def test_a_file_without_digests_is_compared_by_its_references(gate, workspace):
    """ciel.eval wrote such files."""
    stored = [
        {"query": f"question {name}", "response": "right", "expected": expected, "passed": True, "scores": {}}
        for name, expected in (("a", "right"), ("b", "other"))
    ]
    workspace.write("old.json", {"kpis": {}, "results": stored})
    head = gate.change({"a": False, "b": True}, setup=EXACT)
    workspace.run("compare", "old.json", head.file, "--out", "results.json", expect=1)
    assert [workspace.json()["comparison"][name] for name in ("broken", "edited", "differences")] == [["a"], ["b"], []]


def test_another_judge_is_named(gate):
    options = {"checks": ["rubric:Is kind"], "judge": {"reason": "it is", "score": 1, "passed": True}}
    baseline = gate.main(TWO, **options)
    baseline.file.write_text(baseline.file.read_text().replace("scripted/judge", "scripted/older"))
    changed = gate.compare(baseline, gate.change(TWO, **options))
    assert "judge" in [reason["values"]["setting"] for reason in changed["differences"]]
