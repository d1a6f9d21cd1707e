"""Which column feeds which field, where a record leaves a choice."""

import pytest

from tests.support.dataset_files import load, load_with_warnings, pairs, refusal, results, run
from tests.support.grading import user


def warnings_of(*arguments):
    return load_with_warnings(*arguments)[1]


@pytest.mark.parametrize("header", ["truth", "Gold Answer", "true_answer"])
def test_answer_beside_the_truth_is_the_models(tmp_path, header):
    text = f"question,{header},answer\nq,Lisbon,Porto\nr,,Faro"
    first, second = results(tmp_path, "a.csv", text, provider="recorded")
    assert [(one["expected"], one["response"]) for one in (first, second)] == [("Lisbon", "Porto"), (None, "Faro")]
    assert first["metadata"] == {header: "Lisbon"}
    for chosen, reference in ((header, "Lisbon"), ("answer", "Porto")):
        one = results(tmp_path, "a.csv", text, column={"expected": chosen})[0]
        assert (one["expected"], one["id"]) == (reference, first["id"])
        assert load_with_warnings(tmp_path, "a.csv", text, columns={"expected": chosen})[1] == []


@pytest.mark.parametrize("header", ["solution", "label", "human_truth", "human_answer", "Final Answer"])
def test_a_column_beside_answer_that_may_be_the_reference_is_refused_until_one_is_named(tmp_path, header):
    text = f"question,{header},answer\nq,Lisbon,Porto"
    assert f"--column 'expected={header}' or --column 'expected=answer'" in refusal(tmp_path, "a.csv", text)
    for chosen, reference in ((header, "Lisbon"), ("answer", "Porto")):
        assert load(tmp_path, "a.csv", text, columns={"expected": chosen})[0].expected == reference


@pytest.mark.parametrize(
    "others", [{"truth": "FALSE"}, {"label": 1}, {"label": "good", "response": "r"}, {"solution": "Porto"}]
)
def test_a_verdict_or_a_copy_beside_answer_leaves_it_the_reference(tmp_path, others):
    assert load(tmp_path, "a.json", [{"question": "q", "answer": "Porto", **others}])[0].expected == "Porto"


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("['Porto', 'Oporto']", ["Porto", "Oporto"]),
        ("['Porto' 'Oporto']", ["Porto", "Oporto"]),
        ('["Porto", 3.10]', ["Porto", "3.10"]),
        ("""["it's", 'b']""", ["it's", "b"]),
        ("[]", None),
    ],
)
def test_a_printed_list_gives_its_items_under_a_plural_header(tmp_path, cell, items):
    [case] = load(tmp_path, "a.tsv", f"question\tground_truths\tcontexts\nq\t{cell}\t{cell}")
    assert (case.expected, case.context) == (items, items)
    assert load(tmp_path, "a.json", [{"query": "q", "answers": cell}])[0].expected == items
    assert load(tmp_path, "a.tsv", f"query\texpected\nq\t{cell}")[0].expected == cell


def test_a_python_list_under_a_singular_header_gets_a_warning(tmp_path):
    assert "name the column 'references'" in warnings_of(tmp_path, "a.csv", "query,ideal\nq,['a']")[0]


@pytest.mark.parametrize(
    ("record", "passages"),
    [
        ({"context": ["ideal"], "retrieval_context": ["a", "b"]}, ["a", "b"]),
        ({"context": "x|y", "retrieval_context": "a|b"}, ["a", "b"]),
        ({"context": "x|y", "retrieval_context": None}, ["x", "y"]),
        ({"retrieval_context": "|a|b|\n|-|-|"}, "|a|b|\n|-|-|"),
        ({"retrieval_context": "ls | wc"}, "ls | wc"),
        ({"context": "x|y"}, "x|y"),
    ],
)
def test_deepevals_passages(tmp_path, record, passages):
    assert load(tmp_path, "a.json", [{"input": "q", **record}])[0].context == passages


def test_a_context_that_the_user_chose_stands(tmp_path):
    record = {"input": "q", "context": ["ideal"], "retrieval_context": ["a"]}
    assert load(tmp_path, "a.json", [record], columns={"context": "context"})[0].context == "ideal"


@pytest.mark.parametrize(
    "record",
    [
        {"name": "n", "inputs": "q", "expected_output": "e", "metadata": None, "evaluators": []},
        {"inputs": {"question": "q"}, "outputs": {"answer": "e"}},
        {"inputs": {"text": "q"}, "outputs": {"label": "e"}},
        {"inputs": {"messages": [{"role": "user", "content": "q"}]}, "outputs": {"output": "e", "why": "w"}},
        {"inputs": {"question": "q"}, "reference_outputs": {"answer": "e"}, "outputs": {"answer": "wrong"}},
        {"inputs": {"ask": "q", "context": "c"}, "expected_output": "e", "outputs": {"answer": "wrong"}},
        {"input": {"question": "q"}, "expected": "e"},
    ],
)
def test_nested_inputs_with_one_reading_need_no_flag(tmp_path, record):
    cases, warnings = load_with_warnings(tmp_path, "a.json", {"cases": [record]})
    assert (pairs(cases), warnings) == ([("q", "e")], [])
    assert len({results(tmp_path, "a.json", [record], prompt=prompt)[0]["id"] for prompt in (None, "Q: {input}")}) == 1


@pytest.mark.parametrize("columns", [{}, {"query": "inputs.prompt", "expected": "outputs.answer"}])
def test_a_prompt_can_use_the_rest_of_the_inputs(tmp_path, columns):
    record = {"inputs": {"prompt": "q", "today": "Monday"}, "outputs": {"answer": "e"}}
    [one] = results(
        tmp_path, "a.json", [record], lambda query: query, prompt="{{ inputs.today }} {input}", column=columns
    )
    assert (one["response"], one["expected"]) == ("Monday q", "e")


def test_a_mapped_reference_is_not_left_among_the_variables(tmp_path):
    record = {"data": {"q": "a", "right": "e", "day": 1}, "other": 2}
    [case] = load(tmp_path, "a.json", [record], columns={"query": "data.q", "expected": "data.right"})
    assert case.metadata | case.vars == {"data": {"q": "a", "day": 1}, "other": 2}


def test_nested_values_with_several_readings_are_listed(tmp_path):
    record = {"inputs": {"city": "Lima", "day": "Monday"}, "outputs": {"a": 1, "Best Answer": 2}}
    assert "inputs.city, inputs.day" in refusal(tmp_path, "a.json", [record])
    assert "'outputs'" in refusal(tmp_path, "a.json", [record], run, prompt="{{ city }}")
    [one] = results(tmp_path, "a.json", [record], lambda query: query, prompt="{{ city }} {{ outputs.a }}")
    assert (one["expected"], one["response"]) == (None, "Lima 1")
    cure = refusal(tmp_path, "a.json", [record], run, prompt="{{ city }} {{ outputs.a }}", checks=["contains"])
    assert "--column 'expected=outputs.Best Answer'" in cure


@pytest.mark.parametrize(
    "calls",
    [
        {"tool_calls": [{"type": "function", "function": {"name": "refund", "arguments": '{"order": 42}'}}]},
        {"tool_calls": [{"name": "refund", "args": {"order": 42}}]},
        {"tools_called": [{"name": "refund", "inputParameters": {"order": 42}, "output": "ok"}]},
    ],
)
def test_recorded_tool_calls_are_read_and_change_no_identity(tmp_path, calls):
    [plain] = results(tmp_path, "a.json", [{"input": "q"}])
    [one] = results(tmp_path, "a.json", [{"input": "q", **calls}], provider="recorded")
    assert (one["tool_calls"], one["response"]) == ([{"name": "refund", "arguments": {"order": 42}}], "")
    assert (one["id"], one["fingerprint"], one["metadata"]) == (plain["id"], plain["fingerprint"], calls)


def test_no_calls_is_not_the_same_as_no_word_on_calls(tmp_path):
    text = 'query;tool_calls;response\na;[];r\nb;;r\nc;["refund"];r\nd;some text;r'
    stored = run(tmp_path, "a.csv", text, provider="recorded")
    assert [one.get("reports_tools", False) for one in stored["results"]] == [True, False, True, False]
    assert "a.csv:5: 'tool_calls'" in stored["warnings"][0]
    closing = {"role": "assistant", "content": None, "tool_calls": [{"name": "refund"}]}
    [one] = results(tmp_path, "a.json", [{"messages": [user("q"), closing]}], provider="recorded")
    assert (one["expected"], [call["name"] for call in one["tool_calls"]]) == (None, ["refund"])


@pytest.mark.parametrize(
    ("written", "key"),
    [
        ("expected: e, skip: private", "skip"),
        ("expected: e, disabled: true", "disabled"),
        ("expected: e, reference: private", "reference"),
        ("Best Answer: private", "Best Answer"),
        ("history: [{role: assistant, content: a, tool_calls: [private]}]", "tool_calls"),
    ],
)
def test_a_key_that_is_not_applied_is_named_once_and_not_quoted(tmp_path, written, key):
    [warning] = warnings_of(tmp_path, "a.yaml", f"- {{query: q, {written}}}\n" * 3)
    assert f"a.yaml:1 and 2 more: '{key}'" in warning
    assert "private" not in warning


def test_a_recorded_retrieval_that_found_nothing_is_not_given_the_ideal_context(tmp_path):
    record = {"input": "q", "actual_output": "Paris", "context": ["Paris"], "retrieval_context": []}
    assert load(tmp_path, "a.json", [record])[0].context == ""
