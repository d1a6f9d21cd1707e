import re

import pytest

from ciel_eval import EvalCase, Evaluator
from tests.support.grading import case, failed, grade, grades, judged_by, reasons, refusal, run, verdicts


def test_by_default_a_reference_must_match_and_the_context_decides_nothing():
    cases = [case(None, text, "five days", context="Nothing of the kind.") for text in ("Five days", "In five days")]
    assert verdicts(cases) == [True, False]


def test_as_in_ciel_eval_a_case_with_only_a_context_is_graded_by_word_overlap():
    cases = [EvalCase(answer, context="The shop opens at nine on weekdays.") for answer in ("at nine", "at ten")]
    for threshold, passed in ((0.8, [True, False]), (0.5, [True, True])):
        assert [one.passed for one in Evaluator(agent=lambda query: query).run(cases, threshold=threshold)] == passed


def test_yes_or_no_checks_ignore_the_threshold():
    assert not grade(None, "b", "a", threshold=0)["passed"]


def test_gold_overrides_expected():
    assert verdicts([case(None, "name", "long name", gold="name")]) == [True]


def test_a_cases_checks_add_to_the_suites_and_replace_the_default():
    cases = [case("contains:Peru", answer, "Lima") for answer in ("Peru", "Lima", "Lima, Peru")]
    assert verdicts(cases) == [True, False, True]
    assert verdicts(cases, checks=["contains"]) == [False, False, True]


def test_the_six_come_first_in_upstreams_order_and_an_error_scores_zero_on_each():
    checks = ["number", "contains:x", "not-regex:a", "cost:5", {"name": "json", "metric": "parses"}]
    names = ["exact_match", "contains", "f1_token", "faithfulness", "context_relevance", "answer_relevance"]
    names += ["number", "contains_text", "not_regex", "cost_ok", "parses"]
    cases = [case(checks, {"text": "4", "cost": cost}, "4", context="It is 4.") for cost in (1, None)]
    graded, error = grades(cases, min=dict.fromkeys(names, 0))  # a limit on an unknown score would be refused
    assert list(graded["scores"]) == names
    assert (graded["scores"]["contains"], graded["scores"]["contains_text"]) == (1, 0)
    assert (error["scores"], error["passed"]) == (dict.fromkeys(names, 0), False)


def test_checks_that_share_a_score_report_their_mean():
    assert grade(["regex:a", "regex:b"], "a")["scores"]["regex"] == 0.5


def test_retrieved_context_takes_the_place_of_the_cases():
    answers = [{"text": "nine", "context": ["opens", "at nine"]}, {"text": "ten", "context": []}]
    assert verdicts([case("faithfulness", answer, context="ten") for answer in answers]) == [True, False]


def test_a_target_that_must_bring_the_context_and_does_not_is_an_error():
    found, missing = grades([case("faithfulness", {"text": "a", "context": ["a"]}), case("not-faithfulness", "a")])
    assert (found["passed"], missing["passed"], missing["check_raised"]) == (True, False, True)


def test_a_suite_check_is_skipped_with_a_warning_where_it_cannot_apply():
    cases = [case(None, "a", "a", context="a"), case(None, "b", "b"), case(None, "c")]
    stored = run([*cases, case(None, {"text": "b", "context": ["z"]}, "b")], checks=["contains", "faithfulness"])
    assert list(map(failed, stored["results"])) == [[], [], ["unchecked"], ["faithfulness"]]
    lacks = [
        (re.search("context|reference|Nothing", text)[0], re.search(r"\d(?= case)", text)[0])
        for text in stored["warnings"]
    ]
    assert lacks == [("context", "3"), ("reference", "1"), ("Nothing", "1")]


def test_a_suite_that_checks_nothing_is_refused_except_by_the_evaluator():
    assert "checks nothing" in refusal([case()])
    with pytest.warns(UserWarning, match="contains is skipped|Nothing checks") as caught:
        [result] = Evaluator(agent=lambda _: "anything", checks=["contains"]).run([EvalCase("q")])
    assert (result.passed, len(caught)) == (True, 2)


@pytest.mark.parametrize(
    ("check", "expected", "message"),
    [
        ("contians", "a", "did you mean 'contains'"),
        ({"name": "number", "tolerence": 1}, "1", "did you mean 'tolerance'"),
        ({"name": "json_schema", "requird": ["a"]}, None, "did you mean 'required'"),
        ({"name": "json_schema", "value": {}, "alow_fence": True}, None, "did you mean 'allow_fence'"),
        ({"name": "contains", "threshold": 0.5}, "a", "unknown option 'threshold'"),
        ({"name": "contains", "case_sensitive": "maybe"}, "a", "true or false"),
        ({"name": "json", "metric": "cost"}, None, "a name of its own"),
        ({"name": "length:3", "max": 4}, None, "given twice"),
        ({"length": {"min": 5, "max": 4}}, None, "no answer can pass"),
        ({"length": {"max": 4, "unit": "lines"}}, None, "chars or words"),
        ({"contains_any": []}, None, "empty list"),
        ("contains", None, "needs a reference"),
        ("faithfulness", "a", "needs a context"),
        ("contains", " ", "blank"),
        ("contains:", None, "blank"),
        ("f1_token:nan", "a", "from 0 to 1"),
        ("f1_token:80", "a", "from 0 to 1"),
        ("regex", None, "write regex:PATTERN"),
        ("regex:(", None, "not a regular expression"),
        ("number", "four", "holds no number"),
        ("number:four", None, "holds no number"),
        ("json:strict", None, "takes no argument"),
        ("json_fields", "Lima", "must be a JSON object"),
        ("json_fields:cty", '{"city": 1}', "did you mean 'city'"),
        ("json_schema", None, "schema is missing"),
        ("json_schema:absent.json", None, "does not exist"),
        ('json_schema:{"type": "text"}', None, "schema is not valid"),
        ("length", None, "'min' or a 'max'"),
        ("latency:2s", None, "must be a number"),
        ("format:xml", None, "one_of"),
        ("rubric: ", None, "must not be empty"),
        ("python:absent.py:check", None, "does not exist"),
    ],
)
def test_a_check_that_cannot_work_is_refused_before_any_answer(check, expected, message):
    assert message in refusal([case(None, "", expected)], checks=[check])
    assert re.search(f"cases.jsonl:1: .*{message}", refusal([case(check, "", expected)]))


def test_extract_picks_the_last_match_for_the_checks_and_the_scores():
    graded = grade("exact_match", "Answer: A? No.\nAnswer: B\nDone", "b", extract=r"Answer: (\w)")
    assert graded["passed"]
    assert graded["scores"]["f1_token"] == 1


def test_a_checks_own_extract_reads_the_whole_reply():
    assert grade({"name": "contains:why", "extract": "(?s).*"}, "why\nA: 4", extract="A: (.*)")["passed"]


@pytest.mark.parametrize("check", ["contains:x", "not-contains:x"])
def test_an_answer_with_nothing_to_extract_fails_either_way(check):
    assert "extract pattern" in reasons(grade(check, "x", extract="A: (.*)"))[0]


def test_a_reason_holds_no_piece_of_a_secret(monkeypatch):
    monkeypatch.setenv("API_KEY", key := "sk-0123456789abcdefghij")
    for result in grades([case(r"not-regex:sk-\w{10}", f"It is {key}"), case("contains", "no", key)]):
        assert "0123" not in reasons(result)[0]


def test_the_signature_changes_only_with_what_could_change_the_grade(model):
    def signatures(*checks, **settings):
        return [result["grading"] for result in grades([case(check, "4", "4") for check in checks], **settings)]

    judge = judged_by(model(lambda _: '{"reason": "", "pass": true}'))
    checks = [None, "contains", "not-contains", "contains:4", "regex:a", "regex:b", "f1_token", "f1_token:0.5"]
    usual = signatures(*checks, "rubric:Polite", ["json", "number"], **judge)
    changed = {**judge, "threshold": 0.5, "judge_model": "another"}
    exact, lowered, swapped, judged = signatures(
        "exact_match", "f1_token", ["number", "json"], "rubric:Polite", **changed
    )
    assert (exact, lowered, swapped) == (usual[0], usual[7], usual[9])
    assert len({*usual, judged, *signatures("contains", extract="4")}) == len(usual) + 2


@pytest.mark.parametrize(
    ("check", "is_offline"),
    [
        ("not-regex:x", True),
        ({"json_schema": {"type": "number"}}, True),
        ("json_schema:s.json", False),
        ({"json_schema": {"value": "s.json"}}, False),
        ({"name": "json_schema", "schema": "s.json"}, False),
    ],
)
def test_compare_grades_again_only_by_checks_that_open_no_file(workspace, monkeypatch, check, is_offline):
    monkeypatch.chdir(workspace.path)
    workspace.write("s.json", {"type": "number"})
    run([case("contains:4", "4")], out="base.json")
    run([case(check, "4")], out="head.json")
    workspace.run("compare", "base.json", "head.json", expect=0 if is_offline else 2)


def test_a_pass_that_rests_on_a_match_inside_a_word_gets_a_warning():
    cases = [
        case("contains", "valid", "valid"),
        case("contains", "invalid", "valid"),
        case("contains_any:valid,x", "invalid"),
        case("contains", "invalid, or valid", "valid"),
        case({"contains": {"whole_words": False}}, "invalid", "valid"),
    ]
    for checks, ids in (([], "(1, 2)"), (["contains:vali"], "(0, 1, 2 and 2 more)")):
        [warning] = run(cases, checks=checks)["warnings"]
        assert ids in warning


def test_a_schemas_file_is_part_of_the_signature_and_has_a_digest(tmp_path):
    def digests(content):
        (tmp_path / "s.json").write_text(content)
        stored = run([case([f"json_schema:{tmp_path}/s.json", "json"], "[]")])
        return stored["results"][0]["grading"], stored["setup"]["grading"]["sources"][f"{tmp_path}/s.json"]

    assert len({*digests('{"type": "object"}'), *digests('{"type": "array"}')}) == 4


def test_contains_is_suggested_when_most_exact_failures_hold_the_reference():
    def suggested(*answers, check=None):
        return [text for text in run([case(check, one, "Lima") for one in answers])["warnings"] if "--check" in text]

    [warning] = suggested("Lima", "Lima.", "It is Lima", "Quito")
    assert re.search("2 of 3 .* contains_word", warning)
    assert suggested("Lima.", "Quito", "Bogotá") == suggested("Lima.", check="json") == []


@pytest.mark.parametrize(
    ("checks", "warns"),
    [
        (["not-contains:sorry"], True),
        (["length:1000", "json"], True),
        (["not-contains:sorry", "contains"], False),
        (["judged_correctness", "json"], False),
        ([], False),
    ],
)
def test_a_reference_that_no_check_reads_gets_a_warning(model, checks, warns):
    stored = run([case(checks, "Paris", "Paris")], judge_sample=0, **judged_by(model(lambda _: "")))
    assert any("reads the reference of 1 case" in warning for warning in stored["warnings"]) == warns


def test_contains_with_a_list_must_say_whether_one_or_all_are_meant():
    assert "contains_any or contains_all" in refusal([case({"contains": ["a", "b"]})])
    assert not grade({"not-contains": ["a", "b"]}, "b")["passed"]


def test_a_case_that_expects_only_tool_calls_needs_no_warning_about_its_reference():
    assert run([case(None, "a", "a"), case(expected_tools=[], tool_calls=[])], checks=["contains"])["warnings"] == []
