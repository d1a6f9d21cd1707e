"""What a file expects is checked, or the file is refused with the cure."""

import re
from dataclasses import astuple

import pytest

from ciel_eval import Evaluator, load_dataset
from tests.support.dataset_files import load, refusal, results, run, write


def failures(case, *answers):
    """Name the checks that each answer of an agent fails."""
    graded = (Evaluator(agent=lambda _, answer=answer: answer).run([case])[0] for answer in answers)
    return [[re.match(r"\w+", reason)[0] for reason in one.reasons] for one in graded]


def calling(*names, text="Done", **arguments):
    return {"text": text, "tool_calls": [{"name": name, "arguments": arguments, "result": "ok"} for name in names]}


def model_at(model):
    return {"provider": "openai", "base_url": f"{model(lambda _: 'Fine').url}/v1", "model": "m"}


def names(expected_calls):
    return [call.name for call in expected_calls]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[{query: q, expected: e, evaluators: [{HasMatchingSpan: private}]}]", "HasMatchingSpan"),
        ("[{query: q, expected: e, expected_tools: private}]", "expected_tools"),
        ("[{query: q, expected_tools: [{name: a, argumnets: private}]}]", "expected_tools"),
        ("[{query: q, dialogue: [{say: private, expect: private}]}]", "dialogue"),
        ("[{query: q, expected: e, expected_outcome: private}]", "expected_outcome"),
        ("[{query: q, expected: e, mustNotContain: private}]", "mustNotContain"),
        ("[{query: q, expected: e, assertions: [private]}]", "assertions"),
        ("[{query: q, expected: e, rubrics: {1: private}}]", "rubrics"),
        ("[{query: q, expected: e, reference_topics: [private]}]", "reference_topics"),
        ("[{query: q, expected: e, dialogue: [{say: private}]}]", "dialogue"),
        ("[{query: q, expected: e, simulate: {goal: private, success: private}}]", "simulate"),
        ("[{query: q, expected: e, history: [{role: user, content: a, checks: [private]}]}]", "checks"),
        ("[{inputs: {question: q}, outputs: {answer: e, must_mention: [private]}}]", "outputs.must_mention"),
        ("[{inputs: {question: q}, outputs: {a: private, b: private}}]", "outputs"),
        ("[{inputs: {question: q}, expectations: {expected_facts: [private]}}]", "expectations"),
        ("{checks: [private], cases: [{query: q, expected: e}]}", "checks"),
        ("{critical: true, cases: [{query: q, expected: e}]}", "critical"),
        ("{evaluators: [Custom], cases: [{inputs: q, expected_output: e}]}", "Custom"),
        ("{report_evaluators: [private], cases: [{inputs: q, expected_output: e}]}", "report_evaluators"),
    ],
)
def test_an_expectation_that_nothing_reads_is_refused_by_name_and_not_quoted(tmp_path, text, key):
    refused = refusal(tmp_path, "a.yaml", text, run)
    assert re.match(f"a.yaml:1: .*'{key}'", refused)
    assert "private" not in refused


def test_the_evaluator_only_warns_of_such_an_expectation(tmp_path):
    cases = load(tmp_path, "a.yaml", "[{query: q, expected: e, must_mention: law}]")
    with pytest.warns(UserWarning, match="'must_mention'"):
        assert Evaluator(agent=lambda _: "e").run(cases)[0].passed


@pytest.mark.parametrize(
    "text",
    [
        "[{query: q, skip: false, evaluators: [], grader: Ana, label: x, unexpected: y, metadata: {rubric: r}}]",
        "{checks: &shared [json], cases: [{query: q, checks: *shared}]}",
        "{assertions: {one: &one json}, target: app.py, cases: [{query: q, checks: [*one]}]}",
        "[{vars: {question: q, must_have: x}, assert: [{type: contains, value: '{{ must_have }}'}]}]",
    ],
)
def test_notes_anchors_and_variables_are_no_expectations(tmp_path, text):
    assert run(tmp_path, "a.yaml", text)["warnings"] == []


def test_a_column_is_read_by_a_prompt_or_a_python_check_or_else_named_a_note(workspace):
    workspace.write("a.csv", "query,expected,must_cite\nq,e,law")
    workspace.write("prompt.txt", "{input} Cite {{ must_cite }}")
    workspace.write("checks.py", "def cites(answer, metadata): return metadata['must_cite'] in answer")
    validate = ("validate", "--dataset", "a.csv", "--mock-response", "e")
    assert "--column 'metadata.must_cite=must_cite'" in workspace.run(*validate, expect=2).stderr
    for cure in ("--column=metadata.must_cite=must_cite", "--prompt=prompt.txt", "--check=python:checks.py:cites"):
        workspace.run(*validate, cure, expect=0)


def test_checks_that_are_written_twice_are_refused(tmp_path):
    text = "- query: q\n  checks: [json]\n  checks: [contains]"
    assert "a.yaml:3: 'checks' is written twice" in refusal(tmp_path, "a.yaml", text)


@pytest.mark.filterwarnings("ignore:No check reads the reference")
@pytest.mark.parametrize(
    ("evaluator", "right", "wrong"),
    [
        ("EqualsExpected", "Paris", "Lyon"),
        ({"Equals": "Paris"}, "Paris", "paris"),
        ({"Contains": "ari"}, "Paris", "PARIS"),
        ({"Contains": {"value": "ari", "case_sensitive": False}}, "PARIS", "Lyon"),
        ({"Contains": {"value": {"n": 1}}}, '{"n": 1, "m": 2}', '{"n": 2}'),
    ],
)
def test_pydantic_evals_evaluators_are_checks_in_a_case_or_beside_the_cases(tmp_path, evaluator, right, wrong):
    record, evaluators = {"inputs": "q", "expected_output": "Paris"}, [{"IsInstance": "str"}, evaluator]
    for document in ([{**record, "evaluators": evaluators}], {"cases": [record], "evaluators": evaluators}):
        [case] = load(tmp_path, "a.json", document)
        assert (len(case.checks), list(map(len, failures(case, right, wrong)))) == (1, [0, 1])


def test_pydantic_evals_max_duration_is_in_seconds(tmp_path):
    [case] = load(tmp_path, "a.json", [{"inputs": "q", "evaluators": [{"MaxDuration": 0.5}]}])
    assert list(map(str, case.checks)) == ["latency:500"]


def test_a_skipped_case_is_left_out_and_an_xfail_is_a_known_failure(tmp_path):
    text = "id,query,skip,xfail\na,q,TRUE,\nb,q,false,true\nc,q,,Bug 12\nd,q,10,no\ne,q,the intro,"
    file = write(tmp_path, "a.csv", text)
    with pytest.warns(UserWarning, match="'skip'"):
        cases = load_dataset(file)
    assert {case.id: bool(case.known_failure) for case in cases} == {"b": True, "c": True, "d": False, "e": False}
    assert [case.metadata["skip"] for case in cases[2:]] == [10, "the intro"]
    as_notes = load_dataset(file, columns={"metadata.skip": "skip", "metadata.xfail": "xfail"})
    assert [case.known_failure for case in as_notes] == [None] * 5
    assert "every case is marked" in refusal(tmp_path, "a.yaml", "- {query: q, skip: true}")


def test_promptfoos_prompts_are_refused_unless_one_is_passed_or_it_is_just_the_query(tmp_path):
    tests = [{"vars": {"question": "q"}, "assert": [{"type": "is-json"}]}]
    config = {"prompts": ["Be brief: {{question}}"], "tests": tests}
    assert "--prompt FILE" in refusal(tmp_path, "a.json", config)
    assert results(tmp_path, "a.json", config, prompt="Be brief: {{question}}")
    assert load(tmp_path, "a.json", {**config, "prompts": ["{{ question }}"]})


@pytest.mark.parametrize(
    "record",
    [
        {"query": "q", "image": "cat.png"},
        {"query": "q", "Image URL": "https://example.com/1"},
        {"query": "q", "images": [{"bytes": "AAAA"}]},
        {"query": "q", "file_name": "call.MP3"},
        {"vars": {"question": "q", "photo": "data:image/png;base64,AAAA"}},
        {"inputs": {"question": "q", "screenshot": "a.jpg"}},
    ],
)
def test_a_picture_that_a_model_would_not_be_sent_is_refused(tmp_path, model, record):
    assert "--column 'metadata." in refusal(tmp_path, "a.json", [record], run, **model_at(model))
    assert load(tmp_path, "a.json", [record])


def test_other_columns_are_no_pictures(tmp_path, model):
    record = {"query": "q", "image": "python:3.12", "file": "report.pdf", "source": "a.png", "photo": "b.png"}
    assert results(tmp_path, "a.json", [record], column={"metadata.photo": "photo"}, **model_at(model))[0]["passed"]


def test_a_picture_is_refused_before_any_call(workspace, model):
    server = model(lambda _: "a cat")
    workspace.write("a.csv", "query,image,expected\nWhat is this?,cat.png,a cat")
    workspace.run("run", "--dataset", "a.csv", *server.flags, expect=2)
    assert not server.calls


@pytest.mark.parametrize(
    "record",
    [
        {"inputs": {"question": "q"}, "outputs": {"expected_trajectory": ["find_bay", "book"]}},
        {"inputs": {"question": "q"}, "outputs": {"response": "Done", "trajectory": ["find_bay", "book"]}},
        {"input": "q", "expected_output": "Done", "expected_trajectory": ["find_bay", "book"]},
        {"prompt": "q", "reference_trajectory": [{"tool_name": "find_bay", "tool_input": {}}, {"tool_name": "book"}]},
        {"user_input": "q", "reference_tool_calls": [{"name": "find_bay", "args": {}}, {"name": "book", "args": {}}]},
        {"query": "q", "reference": "Done", "expected_tool_use": [{"tool_name": "find_bay"}, {"tool_name": "book"}]},
    ],
)
def test_a_trajectory_is_expected_calls_in_their_order(tmp_path, record):
    [case] = load(tmp_path, "a.json", [record])
    answers = (
        calling("find_bay", "book"),
        calling("book", "find_bay"),
        calling(),
        calling("find_bay", "book", text="No"),
    )
    *by_calls, by_text = failures(case, *answers)
    assert (by_calls, len(by_text)) == ([[], ["tools"], ["tools"]], "Done" in str(record))


def test_a_trajectory_is_read_beside_a_reference_that_a_column_picks(tmp_path):
    record = {"inputs": {"a": "q", "b": 1}, "outputs": {"c": "e", "d": 2, "expected_trajectory": ["book"]}}
    [case] = load(tmp_path, "a.json", [record], columns={"query": "inputs.a", "expected": "outputs.c"})
    assert (case.expected, names(case.expected_tools)) == ("e", ["book"])


BOOKING = {"name": "book", "args": {"day": 3}}
RAGAS_TURNS = [
    {"content": "Book day 3", "type": "human"},
    {"content": "One moment", "type": "ai", "tool_calls": [BOOKING]},
    {"content": "ok", "type": "tool"},
    {"content": "Booked", "type": "ai", "tool_calls": None},
]


def test_a_ragas_conversation_with_calls_reads_alike_from_json_and_from_pandas(tmp_path):
    later = [{"content": "Pay", "type": "human"}, {"content": "Paid", "type": "ai"}]
    record = {
        "user_input": RAGAS_TURNS + later,
        "reference": "Paid",
        "reference_tool_calls": [BOOKING, {"name": "pay"}],
    }
    table = "\t".join(record) + "\n" + "\t".join(map(str, record.values()))
    for name, content in (("a.json", [record]), ("a.tsv", table)):
        [one] = results(tmp_path, name, content, provider="recorded")
        assert (one["query"], one["response"], [call["name"] for call in one["expected_tools"]]) == (
            "Pay",
            "Paid",
            ["pay"],
        )
        made = [call for turn in one["turns"] for call in turn.get("calls", ())]
        assert [(call["name"], call["text"]) for call in made] == [("book", "ok")]


def test_the_calls_before_a_closing_reference_are_expected_too(tmp_path):
    [case] = load(tmp_path, "a.json", [{"user_input": RAGAS_TURNS}])
    assert failures(case, calling("book", text="Booked", day=3), calling(text="Booked")) == [[], ["tools"]]


@pytest.mark.parametrize(
    "spelt",
    [
        lambda role, text: {"type": role, "content": text},
        lambda role, text: {"type": role, "data": {"content": text}},
        lambda role, text: {"lc": 1, "id": ["langchain", f"{role.title()}Message"], "kwargs": {"content": text}},
        lambda role, text: [role, text],
    ],
)
def test_langsmiths_messages_in_each_of_langchains_spellings(tmp_path, spelt):
    asked = [spelt("human", "Hi"), spelt("ai", "Hello"), spelt("human", "q")]
    record = {"inputs": {"messages": asked}, "outputs": {"messages": [spelt("ai", "e")]}}
    [case] = load(tmp_path, "a.json", [record])
    assert ([turn["content"] for turn in case.turns], case.query, case.expected) == (["Hi", "Hello"], "q", "e")


def adk_turn(say, *tools, parts=({"text": "Done"},)):
    uses = {"tool_uses": [{"name": name} for name in tools]}
    return {"user_content": {"parts": [{"text": say}]}, "final_response": {"parts": parts}, "intermediate_data": uses}


def test_an_adk_case_may_have_a_case_id_and_its_thoughts_are_no_reference(tmp_path):
    turn = adk_turn("q", parts=[{"text": "Let me think", "thought": True}, {"text": "Done", "thought": False}])
    [case] = load(tmp_path, "a.json", {"eval_cases": [{"case_id": "one", "conversation": [turn], "critical": True}]})
    assert (case.id, case.query, case.expected, case.critical) == ("one", "q", "Done", True)
    assert "'expected_facts'" in refusal(tmp_path, "a.json", [{"conversation": [{**turn, "expected_facts": ["x"]}]}])


def test_an_older_adk_session_is_a_dialogue(tmp_path):
    turns = [{"query": say, "expected_tool_use": [{"tool_name": "roll", "tool_input": {"n": 6}}]} for say in "ab"]
    [case] = load(tmp_path, "a.json", [{"name": "dice", "data": turns}])
    assert case.id == "dice"
    assert [list(map(astuple, turn.expected_tools)) for turn in case.dialogue] == [[("roll", {"n": 6})]] * 2


def test_adks_criteria_are_found_one_folder_up(tmp_path):
    (tmp_path / "evalsets").mkdir()
    evalset = {"eval_cases": [{"eval_id": "one", "conversation": [{"user_content": {"parts": [{"text": "q"}]}}]}]}
    quality = {"threshold": 0.8, "rubrics": [{"rubricId": "a", "rubricContent": {"textProperty": "Is polite"}}]}
    write(tmp_path, "eval_config.json", {"criteria": {"rubric_based_final_response_quality_v1": quality}})
    assert list(map(str, load(tmp_path, "evalsets/a.json", evalset)[0].checks)) == ["rubric:Is polite"]
    write(tmp_path, "eval_config.json", {"criteria": {"safety_v1": 1}})
    assert "'safety_v1'" in refusal(tmp_path, "evalsets/a.json", evalset)


@pytest.mark.parametrize(
    ("match", "right_turns", "passes"),
    [("EXACT", 2, False), ("EXACT", 3, True), ("IN_ORDER", 1, False), ("IN_ORDER", 2, True)],
)
def test_adks_trajectory_threshold_is_a_mean_over_the_turns(tmp_path, match, right_turns, passes):
    write(
        tmp_path,
        "test_config.json",
        {"criteria": {"tool_trajectory_avg_score": {"threshold": 0.7, "match_type": match}}},
    )
    turns = [adk_turn("1", "a"), adk_turn("2", "a"), adk_turn("3", "a"), adk_turn("4")]
    [case] = load(tmp_path, "a.json", [{"eval_id": "one", "conversation": turns}])
    [one] = Evaluator(agent=lambda query, messages: calling("a" if int(query) <= right_turns else "b")).run([case])
    assert (one.passed, one.error) == (passes, None)


def test_expected_passages_are_checked_though_no_check_names_them(tmp_path):
    [case] = load(tmp_path, "a.yaml", "- {query: q, expected: e, expected_context: [warranty]}")
    answers = ({"text": "e", "context": ["x", "y"], "context_ids": ["other", name]} for name in ("warranty", "returns"))
    assert failures(case, *answers) == [[], ["retrieved"]]
