"""The gate knows a check of a case by its finding, so each check that fails has its own, the same on every run."""

import json

import pytest

from tests.support.grading import (
    case,
    failed,
    grade,
    grades,
    judged_by,
    reasons,
    refusal,
    says,
    user,
)
from tests.support.loopback import Respond

FAILS = '{"reason": "no", "pass": false}'


def test_the_judge_is_asked_though_another_check_has_failed(model):
    result = grade(["contains", "rubric:Polite"], "Quito", "Lima", **judged_by(model(lambda _: FAILS)))
    assert failed(result) == ["contains", "rubric:Polite"]


def test_long_checks_that_start_alike_have_different_findings_in_any_order():
    first, second = (f"contains:{'word ' * 40}{end}" for end in "ab")
    rows = [([first, second], "x"), ([first, second], first), ([second, first], first), ([first, second], second)]
    neither, one, swapped, other = map(failed, grades([case(*row) for row in rows]))
    assert len(set(neither)) == 2
    assert one == swapped != other


@pytest.mark.parametrize(
    ("checks", "is_evidence", "findings"),
    [
        (["faithfulness", "contains"], True, ["faithfulness", "contains"]),
        (["rubric:Polite", "contains"], False, ["contains"]),
        (["faithfulness", "rubric:Polite", "contains"], False, ["faithfulness", "contains"]),
    ],
)
def test_a_check_that_cannot_decide_hides_no_other(model, checks, is_evidence, findings):
    result = grade(checks, {"text": "Quito"}, "Lima", **judged_by(model(lambda _: Respond({}, 400))))
    assert result["error"]
    assert (result.get("check_raised", False), failed(result)) == (is_evidence, findings)


def test_a_ban_has_one_finding_in_whichever_turn_it_is_broken():
    def talk(*texts):
        transcript = [message for text in texts for message in (user("?"), says(text))]
        return case("not-contains:1234", transcript, simulate={"goal": "Get the code"})

    early, late = grades([talk("1234", "no"), talk("no", "no", "1234")])
    assert failed(early) == failed(late) == ["not-contains:1234"]
    assert "turn 3" in reasons(late)[0]


def test_a_wrong_field_with_no_score_has_a_finding():
    wanted = {f"f{number:02}": number for number in range(52)}
    answers = [json.dumps({**wanted, "f00": -1, key: -1}) for key in ("f01", "f51")]
    scored, unscored = grades([case("json_fields", answer, wanted) for answer in answers])
    assert (failed(scored), scored["scores"]["json_fields.f01"]) == (["json_fields"], 0)
    assert failed(unscored) == ["json_fields", "json_fields at f51"]


def test_a_wrong_field_on_a_turn_has_a_finding():
    turn = {"say": "?", "expected": {"a": 1, "b": 2}, "checks": ["json_fields"]}
    [result] = grades([case(None, [user("?"), says('{"a": 1, "b": 3}')], dialogue=[turn])])
    assert failed(result) == [("json_fields", 1), ("json_fields at b", 1)]


def test_a_case_that_nothing_checks_does_not_pass_except_as_in_ciel_eval():
    cases = [case(None, "Lima", "Lima"), case(None, "x")]
    strict, lenient = grades(cases), grades(cases, provider="mock")
    assert (failed(strict[1]), lenient[1]["passed"]) == (["unchecked"], True)
    assert [one["grading"] == other["grading"] for one, other in zip(strict, lenient, strict=True)] == [True, False]


def test_a_case_whose_checks_wait_for_a_context_is_unchecked_without_one():
    cases = [case(None, "a", context="a"), case(None, "a"), case(None, {"text": "a", "context": ["a"]})]
    assert list(map(failed, grades(cases, checks=["faithfulness"]))) == [[], ["unchecked"], []]


def test_a_case_with_only_a_context_is_judged_or_else_refused(model):
    only = [case(None, "Returns are not free", context="Returns are free within thirty days.")]
    assert failed(grades(only, **judged_by(model(lambda _: FAILS)))[0]) == ["judged_faithfulness"]
    assert "--judge-provider" in refusal(only)
