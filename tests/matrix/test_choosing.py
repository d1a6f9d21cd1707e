"""The rule by which a variant is chosen: a pure function of runs, held to tables and to a seeded simulation."""

import random
from dataclasses import replace

import pytest

from ciel_eval.core.answer import Answer, CaseResult, Grade
from ciel_eval.core.case import Case
from ciel_eval.core.provider import Reply
from ciel_eval.core.run import Policy, Run, Setup
from ciel_eval.pipeline.matrix import compare_variants, confirm
from ciel_eval.report.matrix import conclusion


def run_of(outcomes, cost=1.0, critical=()):
    """An outcome is P for a pass, F for a failure, E for an outage, X for an error, and - for a missing case."""

    def result(number, outcome):
        error = {"E": ("Down", "outage"), "X": ("Raised", "case")}.get(outcome, (None, None))
        case = Case(f"c{number}", f"q{number}", critical=number in critical)
        return CaseResult(case, [Answer(Reply(cost=cost), Grade(outcome == "P"), *error)], fingerprint=f"f{number}")

    results = [result(number, outcome) for number, outcome in enumerate(outcomes) if outcome != "-"]
    return Run(id="r", suite="s", results=results, setup=Setup(kind="model"))


def against(reference, variant, margin=None, **fields):
    return compare_variants({"a": run_of(reference, **fields), "b": run_of(variant, 0.5, **fields)}, margin)


@pytest.mark.parametrize(
    ("reference", "variant", "standing", "doubt"),
    [
        ("P" * 80, "P" * 80, "no worse", None),
        ("P" * 20, "P" * 20, "cannot tell", "too_few_cases"),
        ("P" * 80, "F" * 3 + "P" * 77, "cannot tell", "too_few_cases"),
        ("P" * 80, "F" * 20 + "P" * 60, "worse", None),
        ("F" * 10 + "P" * 10, "P" * 20, "better", None),
        ("P" * 80, "E" * 20 + "P" * 60, "cannot tell", "unmeasured"),
        ("P" * 80, "-" * 20 + "P" * 60, "cannot tell", "unmeasured"),
        ("E" * 20 + "P" * 60, "F" * 20 + "P" * 60, "cannot tell", "unmeasured"),
        ("P" * 3, "---P", "cannot tell", "unmeasured"),
    ],
)
def test_only_what_is_shown_is_claimed(reference, variant, standing, doubt):
    matrix = against(reference, variant)
    assert (matrix.variants[1].standing, matrix.variants[1].doubt) == (standing, doubt)
    assert matrix.cheapest.name == ("b" if standing in ("no worse", "better") else "a")


@pytest.mark.parametrize(
    ("reference", "variant", "choice"),
    [
        ("X" * 80, "P" * 80, None),
        ("F" * 80, "F" * 80, None),
        ("X" * 80, "X" * 80, None),
        ("P" + "F" * 199, "F" * 200, "a"),
    ],
)
def test_what_does_not_work_is_neither_a_yardstick_nor_a_choice(reference, variant, choice):
    cheapest = against(reference, variant).cheapest
    assert (cheapest and cheapest.name) == choice


@pytest.mark.parametrize(
    ("fresh", "choice", "asked"),
    [
        ({}, "c", "ac"),
        ({"c": "F" * 8 + "P" * 72}, "b", "acb"),
        ({"c": "E" * 80, "b": "F" * 80}, "a", "acb"),
        ({"a": "X" * 80}, "a", "a"),
    ],
)
def test_the_cheapest_is_chosen_only_if_fresh_answers_confirm_it(fresh, choice, asked):
    names = []
    first = compare_variants(
        {name: run_of("P" * 80, cost) for name, cost in {"a": 3, "b": 2, "c": 1, "d": 4}.items()}, None
    )
    matrix = confirm(first, lambda name, reference: names.append(name) or run_of(fresh.get(name, "P" * 80)))
    assert (matrix.cheapest.name, "".join(names), matrix.needs_confirming) == (choice, asked, False)


def test_the_number_of_cases_that_is_suggested_is_enough():
    needed = against("P" * 20, "P" * 20).variants[1].cases_needed
    assert against("P" * needed, "P" * needed).variants[1].standing == "no worse"
    assert against("P" * 20, "P" * 20, margin=0.2).variants[1].standing == "no worse"


def test_a_lost_critical_case_is_not_averaged_away():
    assert against("P" * 400, "F" + "P" * 399, critical=[1]).variants[1].standing == "no worse"
    assert against("P" * 400, "F" + "P" * 399, critical=[0]).variants[1].doubt == "critical"


def test_an_unknown_cost_is_not_the_cheapest():
    assert compare_variants({"a": run_of("P" * 80), "b": run_of("P" * 80, None)}, None).cheapest is None


@pytest.mark.parametrize(("cases", "gains"), [(60, 0.0), (100, 0.05), (200, 0.02)])
def test_a_variant_that_is_worse_by_the_margin_is_seldom_called_no_worse(cases, gains):
    rng, draws, chosen = random.Random(1), 300, 0
    for _ in range(draws):
        pairs = rng.choices(["PF", "FP", "PP"], [gains + 0.05, gains, 0.95 - 2 * gains], k=cases)
        chosen += against(*zip(*pairs, strict=True)).variants[1].is_eligible
    assert chosen <= 0.08 * draws


def test_a_pairwise_case_that_was_never_judged_is_not_a_tie():
    runs = {"a": run_of("P" * 80), "b": run_of("P" * 80, 0.5)}
    for result in (*runs["a"].results, *runs["b"].results):
        result.pairwise = True
    assert compare_variants(runs, None).variants[1].doubt == "unmeasured"


@pytest.mark.parametrize(
    ("loss", "choice"), [("nothing", "b"), ("cases", "b"), ("tag", "a"), ("score", "a"), ("limit", "a")]
)
def test_a_loss_that_the_pass_rate_hides_rules_a_variant_out(loss, choice):
    lost = {"cases": 4, "tag": 4}.get(loss, 0)
    runs = {"a": run_of("P" * 400), "b": run_of("F" * lost + "P" * (400 - lost), 0.5)}
    for name, run in runs.items():
        run.policy = Policy(maximums={"latency_p95": 100}, minimums={"f1_token": 0.95})  # both miss the second
        for number, result in enumerate(run.results):
            result.case = replace(result.case, tags=("refunds",) if loss == "tag" and number < 4 else ())
            score = 0.7 if (loss, name) == ("score", "b") else 0.9
            grade = replace(result.answer.grade, scores={"f1_token": 0.9, "rubric": score})
            reply = replace(result.answer.reply, latency_ms=200 if (loss, name) == ("limit", "b") else 50)
            result.answers = [Answer(reply, grade)]
    assert compare_variants(runs, None).cheapest.name == choice


def test_the_conclusion_accounts_for_a_cheaper_variant_within_the_margin_and_rounds_no_cost_away():
    runs = {"a": run_of("P" * 900, 4), "b": run_of("P" * 900, 0.012), "c": run_of("F" * 12 + "P" * 888, 0.001)}
    choice, passed_over = conclusion(compare_variants(runs, None))
    assert choice.startswith("b ") and "no measured loss" in choice and "99.7% less" in choice
    assert passed_over.startswith("c costs less and is within 5 points, but has a measured loss")


def test_the_conclusion_says_when_the_cases_are_redacted():
    runs = {"a": run_of("PP"), "b": replace(run_of("PP"), redacted=True)}
    assert "redacted" in conclusion(compare_variants(runs, None))[-1]
