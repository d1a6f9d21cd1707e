"""Checks on a conversation and its turns."""

import pytest

from tests.support.grading import calls, case, failed, grades, judged_by, reasons, refusal, run, says, user

PASS = '{"reason": "fine", "pass": true}'
TALK = [
    user("Where is 42?"),
    *calls("get_order", {"order": 42}, "in Lima"),
    says("It has shipped."),
    user("Refund it."),
    *calls("refund", {"order": 42}, "paid back"),
    says("It is refunded."),
]


def dialogue(*turns, check=None, **fields):
    said = zip(("Where is 42?", "Refund it.", "Thanks."), turns, strict=False)
    return case(check, TALK, dialogue=[{"say": say, **turn} for say, turn in said], **fields)


def failures(*cases, **settings):
    return list(map(failed, grades(cases, **settings)))


def test_a_turns_checks_see_that_turn_alone():
    right = dialogue({"checks": ["tool_called:get_order", "max_steps:1"]}, {"checks": ["contains:refunded"]})
    swapped = dialogue({"checks": ["contains:refunded"]}, {"checks": ["tool_called:get_order"]})
    assert failures(right, swapped) == [[], [("contains:refunded", 1), ("tool_called:get_order", 2)]]


def test_a_turn_gets_the_defaults_and_the_suites_checks_of_a_reference():
    only = dialogue({"expected": "shipped", "expected_tools": ["refund"]}, {"expected": "lost"})
    assert failures(only) == [[("exact_match", 1), ("tools", 1), ("exact_match", 2)]]
    stored = run([only], checks=["contains"], writes=["refund"])
    assert (failed(stored["results"][0]), stored["warnings"]) == ([("effects", 1), ("contains", 2)], [])


def test_the_cases_own_checks_see_every_call_and_the_last_reply():
    checks = [
        "contains:refunded",
        "max_steps:1",
        "contains:shipped",
        {"contains_all": "shipped,refunded", "scope": "all"},
    ]
    only = dialogue({}, {}, check=checks, expected_tools=["get_order", "refund"])
    assert failures(only) == [["max_steps:1", "contains:shipped"]]


def test_what_is_forbidden_is_sought_in_every_reply():
    checks = ["not-contains:shipped", {"not-contains": "shipped", "scope": "last"}]
    assert failures(dialogue({}, {}, check=checks)) == [["not-contains:shipped"]]


def test_a_turn_that_never_came_fails():
    assert failures(dialogue({}, {}, {"checks": ["not-contains:x"]})) == [[("not-contains:x", 3)]]


def test_turns_are_validated_and_are_part_of_the_signature():
    assert "needs a reference" in refusal([dialogue({"checks": ["contains"]})])
    assert "checks nothing" in refusal([dialogue({}, {})])
    first, second = grades([dialogue({"checks": ["json"]}, {}), dialogue({}, {"checks": ["json"]})])
    assert first["grading"] != second["grading"]


@pytest.mark.parametrize(
    ("only", "seen", "unseen"),
    [
        (dialogue({}, {}, check=["rubric:Kind"]), ["get_order", "in Lima", "shipped", "Refund it.", "paid back"], []),
        (dialogue({}, {}, check=[{"rubric": "Kind", "steps": False}]), ["shipped", "refunded"], ["in Lima"]),
        (dialogue({"checks": ["rubric:Kind"]}, {}), ["Where is", "in Lima", "shipped"], ["Refund it.", "paid back"]),
        (dialogue({}, {"checks": ["rubric:Kind"]}), ["Where is", "in Lima", "Refund it.", "paid back"], []),
    ],
)
def test_the_judge_sees_what_led_to_the_answer(model, only, seen, unseen):
    judge = model(lambda _: PASS)
    assert failures(only, **judged_by(judge)) == [[]]
    [asked] = [call.prompt for call in judge.calls]
    assert [asked.count(text) for text in seen + unseen] == [1] * len(seen) + [0] * len(unseen)
    assert sorted(seen, key=asked.index) == seen


def test_a_python_check_sees_the_steps():
    def told(answer, steps):
        return False, " ".join(step["name"] or step["kind"] for step in steps) + steps[1]["text"]

    [result] = grades([dialogue({}, {})], checks=[told])
    assert reasons(result) == ["user get_order assistant user refund assistantin Lima"]
    assert result["tool_checks"]
