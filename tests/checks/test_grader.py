from dataclasses import replace

import pytest

from ciel_eval.checks import is_offline, suggestions
from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.case import Location
from ciel_eval.core.errors import CallFailed, UsageError
from ciel_eval.core.provider import Reply
from ciel_eval.core.run import Grading
from tests.support import builders
from tests.support.grading import case, grade, grader, reason, specs


def passes(only, answer, checks=(), **settings):
    return grader(checks, [only], **settings).grade(only, Reply(answer)).passed


def test_by_default_a_reference_must_match_and_the_context_decides_nothing():
    rag = case("five days", context="Nothing of the kind.")
    assert passes(rag, "Five days")
    assert not passes(rag, "It takes five days")


def test_as_in_ciel_eval_a_case_with_only_a_context_is_graded_by_word_overlap():
    rag = case(context="The shop opens at nine on weekdays.")
    assert passes(rag, "at nine", as_ciel_eval=True)
    assert not passes(rag, "at ten", as_ciel_eval=True)
    assert passes(rag, "at ten", as_ciel_eval=True, threshold=0.5)


def test_yes_or_no_checks_ignore_the_threshold():
    assert not passes(case("a"), "b", threshold=0)


def test_gold_overrides_expected():
    assert passes(case("long name", gold="name"), "name")


def test_a_cases_checks_add_to_the_suites_and_replace_the_default():
    own = case("Lima", checks=["contains:Peru"])
    assert passes(own, "Peru")
    assert not passes(own, "Peru", ["contains"])
    assert not passes(own, "Lima", ["contains"])
    assert passes(own, "Lima, Peru", ["contains"])


def test_the_six_come_first_in_upstreams_order_and_an_error_scores_zero_on_each():
    full = case("4", context="It is 4.")
    made = grader(["number", "contains:x", "not-regex:a", "latency:5", {"name": "json", "metric": "parses"}], [full])
    names = ["exact_match", "contains", "f1_token", "faithfulness", "context_relevance", "answer_relevance"]
    names += ["number", "contains_text", "not_regex", "latency_ok", "parses"]
    scores = made.grade(full, Reply("4", latency_ms=1)).scores
    assert list(scores) == names
    assert (scores["contains"], scores["contains_text"]) == (1, 0)
    assert made.score_names == set(names)
    assert made.ungraded(full).scores == dict.fromkeys(names, 0)
    assert not made.ungraded(full).passed


def test_checks_that_share_a_score_report_their_mean():
    only = case()
    assert grader(["regex:a", "regex:b"], [only]).grade(only, Reply("a")).scores["regex"] == 0.5


def test_retrieved_context_takes_the_place_of_the_cases():
    assert grade("faithfulness", Reply("nine", context=("opens", "at nine")), context="ten").passed
    assert not grade("faithfulness", Reply("ten", context=()), context="ten").passed


def test_a_target_that_must_bring_the_context_and_does_not_is_an_error():
    assert grade("faithfulness", Reply("nine", context=("nine",)), retrieves=True).passed
    with pytest.raises(CallFailed, match="no context"):
        grade("not-faithfulness", "nine", retrieves=True)


def test_a_suite_check_is_skipped_with_a_warning_where_it_cannot_apply():
    cases = [case("a", context="a"), case("b", id="b"), case(id="c", location=Location("cases.yaml", 9))]
    made = grader(["contains", "faithfulness"], cases, retrieves=True)
    assert made.warnings == [
        "The check faithfulness is skipped where there is no context: 2 cases (case 'b', cases.yaml:9).",
        "The check contains is skipped where there is no reference: 1 case (cases.yaml:9).",
        "Nothing checks 1 case (cases.yaml:9), so no answer can pass there.",
    ]
    assert made.grade(cases[1], Reply("b")).passed
    assert not made.grade(cases[1], Reply("b", context=("z",))).passed


def test_a_suite_that_checks_nothing_is_refused_unless_allowed():
    with pytest.raises(UsageError, match="checks nothing"):
        grader([], [case()])
    assert passes(case(), "anything", allow_unchecked=True, as_ciel_eval=True)
    assert "contains is skipped" in grader(["contains"], [case()], allow_unchecked=True).warnings[0]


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
    with pytest.raises(UsageError, match=message):
        grader([check], [case(expected)])
    with pytest.raises(UsageError, match=f"^cases.yaml:3: .*{message}"):
        grader([], [case(expected, checks=[check], location=Location("cases.yaml", 3))])


def test_extract_picks_the_last_match_for_the_checks_and_the_scores():
    graded = grade("exact_match", "Answer: A? No.\nAnswer: B\nDone", "b", extract=r"Answer: (\w)")
    assert graded.passed
    assert graded.scores["f1_token"] == 1


def test_a_checks_own_extract_reads_the_whole_reply():
    assert grade({"name": "contains:why", "extract": "(?s).*"}, "why\nA: 4", extract="A: (.*)").passed


@pytest.mark.parametrize("check", ["contains:x", "not-contains:x"])
def test_an_answer_with_nothing_to_extract_fails_either_way(check):
    assert "extract pattern" in reason(check, "x", extract="A: (.*)")


def test_a_reason_holds_no_piece_of_a_secret():
    key = "sk-0123456789abcdefghij"
    assert "0123" not in reason(r"not-regex:sk-\w{10}", f"It is {key}", env={"API_KEY": key})
    assert "0123" not in reason("contains", "no", key, env={"API_KEY": key})


def test_the_signature_changes_only_with_what_could_change_the_grade(tmp_path):
    def signature(*checks, **settings):
        return grader(checks, [case("4")], folder=tmp_path, **settings).signature(case("4"))

    assert signature() == signature("exact_match", threshold=0.5, judge="another")
    assert signature("json", "number") == signature("number", "json")
    assert signature("f1_token:0.5") == signature("f1_token", threshold=0.5)
    different = [
        *[signature(check) for check in ("contains", "not-contains", "contains:4", "regex:a", "regex:b", "f1_token")],
        signature("f1_token", threshold=0.5),
        signature("contains", extract="a"),
        signature("rubric:Polite", judge="one"),
        signature("rubric:Polite", judge="another"),
    ]
    for content in ("{}", '{"type": "array"}'):
        (tmp_path / "f.py").write_text(content)
        different += [signature("json_schema:f.py"), signature("python:f.py:check")]
    assert len(set(different)) == len(different)


def test_only_checks_that_call_nothing_and_open_nothing_are_offline():
    assert all(map(is_offline, specs("regex:a", "not-json", "latency:4", {"json_schema": {"type": "array"}})))
    calling = specs("rubric:a", "similarity", "python:a.py:f", "ragas_faithfulness", "a_plugin", "json_schema:s.json")
    assert not any(map(is_offline, (*calling, *specs({"name": "json_schema", "schema": "s.json"}))))
    assert not any(map(is_offline, specs({"json_schema": {"value": "s.json"}}, {"json_schema": "s.json"})))


def finished(checks, *answers, expected="valid", own=()):
    cases = [case(expected, id=f"c{number}", checks=own) for number in range(len(answers))]
    made = grader(checks, cases)
    graded = [Answer(Reply(text), made.grade(one, Reply(text))) for one, text in zip(cases, answers, strict=True)]
    run = builders.run([CaseResult(one, [answer]) for one, answer in zip(cases, graded, strict=True)])
    run.setup = replace(run.setup, grading=Grading(specs(*checks)))
    return run


def test_a_pass_that_rests_on_a_match_inside_a_word_gets_a_warning():
    for run in (
        finished(["contains"], "valid", "invalid"),
        finished([], "no", "invalid", own=["contains_any:valid,x"]),
    ):
        (warning,) = suggestions(run)
        assert "(c1)" in warning
    assert suggestions(finished(["contains"], "invalid, or valid")) == []
    assert suggestions(finished([{"contains": {"whole_words": False}}], "invalid")) == []


def test_the_files_behind_checks_have_digests(tmp_path):
    def sources(content):
        (tmp_path / "f.py").write_text(content)
        return grader(["json_schema:f.py", "python:f.py:check", "json"], [case()], folder=tmp_path).sources

    before, after = sources("{}"), sources('{"type": "array"}')
    assert [name for name in before if before[name] != after[name]] == ["f.py", "f.py:check"]


def test_contains_is_suggested_when_most_exact_failures_hold_the_reference():
    def suggested(*answers, checks=()):
        made, only = grader(checks, [case("Lima")]), case("Lima")
        results = [CaseResult(only, [Answer(Reply(text), made.grade(only, Reply(text)))]) for text in answers]
        return suggestions(builders.run(results))

    assert suggested("Lima", "Lima.", "It is Lima", "Quito") == [
        "2 of 3 failures of exact_match contain the reference; try --check contains_word"
    ]
    assert suggested("Lima.", "Quito", "Bogotá") == []
    assert suggested("Lima.", checks=["json"]) == []


@pytest.mark.parametrize(
    ("checks", "warns"),
    [
        (["not-contains:sorry"], True),
        (["latency:1000", "json"], True),
        (["not-contains:sorry", "contains"], False),
        (["judged_correctness", "json"], False),
        ([], False),
    ],
)
def test_a_reference_that_no_check_reads_gets_a_warning(checks, warns):
    warnings = grader(checks, [case("Paris")], judge_sample=0).warnings
    assert any("No check reads the reference of 1 case" in warning for warning in warnings) == warns


def test_contains_with_a_list_must_say_whether_one_or_all_are_meant():
    with pytest.raises(UsageError, match="contains_any or contains_all"):
        grade({"contains": ["a", "b"]}, "a")
    assert not grade({"not-contains": ["a", "b"]}, "b").passed


def test_a_case_that_expects_only_tool_calls_needs_no_warning_about_its_reference():
    assert grader(["contains"], [case("a"), case(id="b", expected_tools=())]).warnings == []
