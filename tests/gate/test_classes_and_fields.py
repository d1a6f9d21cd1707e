"""A part that gets worse behind a total that does not: a classifier's class, or a field of an extraction."""

import pytest

from ciel_eval import Reply
from tests.support.scripted import rubric


def classifier(gate, sizes, before, now, record=1, **options):
    """`before` and `now` give, by class, the numbers of the cases that get another label."""

    def given(label, number, wrong):
        return ("billing" if label == "other" else "other") if number in wrong.get(label, ()) else label

    numbered = {f"{label}-{n}": (label, n) for label, size in sizes.items() for n in range(size)}
    cases = {name: ((given(*case, before),) * record, given(*case, now)) for name, case in numbered.items()}
    fields = {name: {"expected": label} for name, (label, _) in numbered.items()}
    return gate(cases, size=0, fields=fields, checks=["classify"], **options)


def fraud_halved(gate, others=6, **options):
    sizes = {"fraud": 8, "billing": others, "other": others}
    return classifier(gate, sizes, {"billing": range(5)}, {"fraud": range(4)}, **options)


@pytest.mark.parametrize("others", [46, 6])
def test_a_class_that_collapses_blocks_although_the_total_rose(gate, others):
    outcome = fraud_halved(gate, others)
    assert outcome.failures == {"collapsed": [f"fraud-{n}" for n in range(4)]}
    assert "'fraud'" in outcome.headline
    assert [outcome.metric("recall.fraud")[key] for key in ("before", "now", "status")] == [1, 0.5, "worse"]
    assert outcome.metric("precision.fraud")["status"] == "same"


def test_a_class_that_collapses_is_undecided_with_nothing_to_ask(gate):
    assert list(fraud_halved(gate, afterwards=True).errors) == ["undecided"]


def test_a_rewrite_that_scatters_its_breaks_collapses_no_class(gate):
    sizes = dict.fromkeys(("fraud", "billing", "other"), 30)
    assert classifier(gate, sizes, {"billing": range(5, 12)}, dict.fromkeys(sizes, (0, 1))).status == "pass"


def test_a_class_whose_cases_all_turn_unreliable_blocks(gate):
    half = {f"fraud-{n}": ["fraud", "other"] if n < 6 else ["other", "fraud"] for n in range(12)}
    outcome = classifier(gate, {"fraud": 12, "billing": 20, "other": 20}, {}, {"fraud": range(6)}, 4, new=half)
    assert (outcome["broken"], outcome.reasons[0]["values"]["label"]) == ([], "fraud")


def test_where_every_class_collapses_the_total_leads(gate):
    sizes = {f"class-{n}": 4 for n in range(9)}
    assert list(classifier(gate, sizes, {}, dict.fromkeys(sizes, range(3))).failures) == ["broken"]


def test_a_limit_on_a_class_metric_names_the_mistakes_that_it_counts(gate):
    minimums = dict.fromkeys(("recall.fraud", "precision.other", "macro_f1"), 0.99)
    outcome = fraud_halved(gate, min=minimums, deterministic=True)
    named = [reason["cases"] for reason in outcome.reasons if reason["rule"] == "limit"]
    assert named == [[f"fraud-{n}" for n in range(4)]] * 3


def test_shards_find_a_class_that_is_spread_over_them(workspace, model):
    labels = ["fraud"] * 8 + ["billing"] * 16 + ["other"] * 16
    workspace.write("cases.json", [{"query": f"{n} {label}", "expected": label} for n, label in enumerate(labels)])
    wrong = {"main": range(8, 13), "change": range(4)}

    def classify(call):
        number, label = call.prompt.split()
        return "other" if int(number) in wrong[call.json["model"]] else label

    flags = ("--dataset", "cases.json", *model(classify).flags, "--check", "classify", "--no-explain")
    workspace.run("run", *flags, "--model", "main", "--repeats", "4", "--out", "main.json", expect=0)
    flags += ("--model", "change")
    for n in (1, 2):
        workspace.run(
            "regression", *flags, "--baseline", "main.json", "--shard", f"{n}/2", "--out", f"{n}.json", expect=0
        )
    workspace.run("merge", "1.json", "2.json", "--out", "merged.json", expect=1)
    assert [reason["values"]["label"] for reason in workspace.json("merged.json")["decision"]["failures"]] == ["fraud"]


def invoices(gate, before, now):
    """Each case is its total and its date, of which 1 is right."""
    answers = ([{"total": total, "date": date} for total, date in side] for side in (before, now))
    cases = {f"c{n}": ((old,), new) for n, (old, new) in enumerate(zip(*answers, strict=True))}
    fields = {name: {"expected": {"total": 1, "date": 1}} for name in cases}
    return gate(cases, size=0, fields=fields, checks=["json_fields"])


def test_a_field_that_breaks_while_another_rises_blocks(gate):
    outcome = invoices(gate, [*[(1, 0)] * 12, (1, 1)], [*[(0, 1)] * 12, (1, 1)])
    assert {tally["check"] for tally in outcome["tallies"].values()} == {"json_fields.total"}
    assert len(outcome.failures["broken"]) == 12


def test_the_field_behind_broken_cases_is_named(gate):
    outcome = invoices(gate, [(1, 1)] * 10, [*[(0, 1)] * 3, *[(1, 1)] * 7])
    assert outcome.values("field_dropped", "metric") == ["json_fields.total"]
    assert "'total'" in outcome.headline


def test_twin_scores_are_tested_once(gate):
    cases = {f"c{n}": ((0.9,), 0.8) for n in range(8)}
    outcome = gate(cases, size=0, checks=[rubric])
    assert (outcome.values("dropped", "metric"), outcome.metric("python")["status"]) == (["rubric"], "worse")


def test_recall_at_one_depth_is_tested_once(gate):
    def retrieving(found):
        return Reply("right", context=("x",) * found, context_ids=tuple("abcd"[:found]))

    cases = {f"c{n}": ((retrieving(4),), retrieving(3)) for n in range(8)}
    fields = {name: {"expected_context": list("abcd")} for name in cases}
    outcome = gate(cases, size=0, fields=fields, checks=[{"name": "recall_at", "value": 5, "threshold": 0}])
    assert outcome.values("dropped", "metric") == ["recall_at.5"]
