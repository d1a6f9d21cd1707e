from dataclasses import astuple

import pytest

from tests.support.dataset_files import load, load_with_warnings, refusal, results, run, write
from tests.support.grading import calls, says, user

REFUND = ("refund", {"order": 42})


ASKS, DONE = user("Refund 42"), says("Done")
RUN = [ASKS, *calls(*REFUND)]


def expected_calls(holder):
    return holder.expected_tools and list(map(astuple, holder.expected_tools))


def checks_of(holder):
    return list(map(str, holder.checks))


def test_the_fields_for_agents(tmp_path):
    text = """
- query: Refund 42
  expected_tools: [get_order, {name: refund, arguments: {order: 42}}]
  tool_results: {refund: {ok: true}}
  expected_context: [doc-1, 007]
  known_failure: The API is down
- dialogue:
    - {say: Where is 42?, checks: ["tool_called:get_order"]}
    - {say: Refund it., expected: refunded, expected_tools: []}
- simulate: {goal: Get a refund, max_turns: 8}
"""
    (one, talk, simulated), warnings = load_with_warnings(tmp_path, "a.yaml", text)
    assert warnings == []
    assert (expected_calls(one), one.tool_results) == ([("get_order", None), REFUND], {"refund": {"ok": True}})
    assert (one.expected_context, one.known_failure) == (("doc-1", "007"), "The API is down")
    assert talk.query == "Where is 42?"
    assert [(turn.say, turn.expected, checks_of(turn), turn.expected_tools) for turn in talk.dialogue] == [
        ("Where is 42?", None, ["tool_called:get_order"], None),
        ("Refund it.", "refunded", [], ()),
    ]
    assert (simulated.query, astuple(simulated.simulate)) == ("", ("Get a refund", 8))


@pytest.mark.parametrize(
    ("before", "after", "same_id", "same_fingerprint"),
    [
        ("topic: t", "topic: t, known_failure: why", True, True),
        ("query: q, expected_tools: [a]", "query: q, expected_tools: []", True, False),
        ("query: q, tool_results: {a: 1}", "query: q, tool_results: {a: 2}", False, False),
        ("query: q, expected_context: [a]", "query: q, expected_context: [b]", True, False),
        ("dialogue: [{say: a, expected: x}]", "dialogue: [{say: a, expected: y}]", True, False),
        ("dialogue: [{say: a}, {say: b}]", "dialogue: [{say: a}, {say: c}]", False, False),
        ("simulate: {goal: a}", "simulate: {goal: b}", False, False),
    ],
)
def test_what_counts_as_an_edit_and_what_as_another_case(tmp_path, before, after, same_id, same_fingerprint):
    answered = {"provider": "recorded", "prompt": "{{ topic }}" if "topic" in before else None}
    [old], [new] = (results(tmp_path, "a.yaml", f"- {{{text}, response: r}}", **answered) for text in (before, after))
    assert (old["id"] == new["id"], old["fingerprint"] == new["fingerprint"]) == (same_id, same_fingerprint)


@pytest.mark.parametrize(
    ("key", "value", "warns"),
    [
        ("dialogue", "A: hi\nB: ho", False),
        ("transcript", "A: hi", False),
        ("tool_results", "none", False),
        ("dialogue", [{"speaker": "A", "text": "hi"}], True),
        ("simulate", {"gaol": "x"}, True),
        ("transcript", [{"speaker": "A"}], True),
    ],
)
def test_a_column_of_another_shape_stays_metadata(tmp_path, key, value, warns):
    [plain] = results(tmp_path, "a.json", [{"query": "q"}])
    stored = run(tmp_path, "a.json", [{"query": "q", "response": "r", key: value}], provider="recorded")
    [one] = stored["results"]
    assert (one["metadata"], one["id"], one["fingerprint"]) == ({key: value}, plain["id"], plain["fingerprint"])
    assert [f"'{key}'" in warning for warning in stored["warnings"]] == [True] * warns


def test_a_near_miss_explains_why_the_case_has_no_query(tmp_path):
    assert "a turn has the key 'expect'" in refusal(tmp_path, "a.yaml", "- dialogue: [{say: a, expect: b}]")


def test_a_transcript_is_a_run_only_for_the_recorded_provider_and_is_no_part_of_the_case(tmp_path):
    [one] = results(tmp_path, "a.json", [{"transcript": [*RUN, DONE]}], provider="recorded")
    assert [(step["kind"], step["text"]) for step in one["steps"]] == [
        ("user", "Refund 42"),
        ("tool", "ok"),
        ("assistant", "Done"),
    ]
    assert (one["query"], one["response"], one["metadata"]) == ("Refund 42", "Done", {})
    mapped = {"column": {"transcript": "messages"}, "provider": "recorded"}
    [other] = results(tmp_path, "a.json", [{"messages": [ASKS, DONE]}], **mapped)
    assert (other["id"], other["fingerprint"]) == (one["id"], one["fingerprint"])
    [live] = load(tmp_path, "a.json", [{"query": "Summarise", "transcript": RUN}])
    assert live.metadata == {"transcript": RUN}


def test_earlier_turns_hold_calls_and_a_case_may_end_with_a_result(tmp_path):
    def describe(query, messages):
        return ", ".join(one["content"] or one["tool_calls"][0]["function"]["name"] for one in messages)

    stored = results(tmp_path, "a.json", [{"messages": [*RUN, DONE, user("Thanks")]}, {"messages": RUN}], describe)
    assert [one["response"] for one in stored] == ["Refund 42, refund, ok, Done, Thanks", "Refund 42, refund, ok"]
    assert "has no result" in refusal(tmp_path, "a.json", [{"messages": [*RUN[:2], user("Thanks")]}])


def test_ragas_reference_contexts_are_what_retrieval_should_find(tmp_path):
    record = {"user_input": "q", "reference_contexts": ["a"]}
    alone, both = load(tmp_path, "a.json", [record, {**record, "retrieved_contexts": ["b"]}])
    assert (alone.context, alone.expected_context) == ("a", ("a",))
    assert (both.context, both.expected_context) == ("b", ("a",))


def test_deepevals_expected_tools_are_matched_by_name_as_it_does(tmp_path):
    tools = [{"name": "refund", "inputParameters": {"order": 42}, "output": None}]
    [case], [warning] = load_with_warnings(tmp_path, "a.json", [{"input": "q", "expected_tools": tools}])
    assert expected_calls(case) == [("refund", None)]
    assert "'inputParameters'" in warning


def strictly(match):
    return f"tools (match={match}, arguments=exact, include_failed=True)"


def evalset(*turns, **extra):
    return {"eval_set_id": "s", "eval_cases": [{"evalId": "one", "conversation": list(turns), **extra}]}


def invocation(data):
    said = {"userContent": {"parts": [{"text": "Refund 42"}]}, "finalResponse": {"parts": [{"text": "Done"}]}}
    return {**said, "intermediateData": data}


USES = {"tool_uses": [{"id": "x", "name": "refund", "args": {"order": 42}}]}
EVENTS = {"invocationEvents": [{"content": {"parts": [{"functionCall": USES["tool_uses"][0]}]}}]}


def test_an_adk_evalset_is_held_to_adks_criteria(tmp_path):
    [case] = load(tmp_path, "a.evalset.json", evalset(invocation(USES)))
    assert (case.id, case.query, case.expected, expected_calls(case)) == ("one", "Refund 42", "Done", [REFUND])
    assert checks_of(case) == [strictly("exact"), "f1_token:0.8"]
    criteria = {"tool_trajectory_avg_score": {"threshold": 1.0, "matchType": "IN_ORDER"}}
    write(tmp_path, "test_config.json", {"criteria": criteria})
    [case] = load(tmp_path, "a.evalset.json", evalset(invocation(EVENTS), invocation({})))
    turns = [(expected_calls(turn), checks_of(turn)) for turn in case.dialogue]
    assert turns == [([REFUND], [strictly("ordered")]), (None, [])]
    assert [turn.expected for turn in case.dialogue] == [None, None]
    scenario = {"starting_prompt": "Hi", "conversation_plan": "Ask for a refund"}
    [case] = load(tmp_path, "a.evalset.json", evalset(conversation_scenario=scenario))
    assert (case.query, astuple(case.simulate)) == ("Hi", ("Ask for a refund", 20))


@pytest.mark.parametrize(
    ("criteria", "named"),
    [({"safety_v1": 0.8}, "'safety_v1'"), ({"rubric_based_tool_use_quality_v1": 1}, "no text for its rubrics")],
)
def test_an_adk_criterion_that_cannot_be_honoured_is_refused_by_name(tmp_path, criteria, named):
    write(tmp_path, "test_config.json", {"criteria": criteria})
    assert named in refusal(tmp_path, "a.evalset.json", evalset(invocation(USES), invocation(USES)))


@pytest.mark.parametrize(
    "record",
    [{"reference_outputs": [*RUN, DONE]}, {"inputs": {"messages": [ASKS]}, "outputs": {"messages": [*RUN, DONE]}}],
)
def test_agentevals_reference_messages_give_calls_and_no_text(tmp_path, record):
    [case], warnings = load_with_warnings(tmp_path, "a.json", [record])
    assert (case.query, case.expected, expected_calls(case)) == ("Refund 42", None, [REFUND])
    assert (checks_of(case), warnings) == ([strictly("exact")], [])


def test_a_sheets_word_for_nothing_sets_no_case_aside(tmp_path):
    cells = ["N/A", "-", "—", "None", "0", "no", "NaN", "1", "Bug 12", "已知问题"]
    text = "query,known_failure\n" + "".join(f"q{row},{cell}\n" for row, cell in enumerate(cells))
    marks = [case.known_failure for case in load(tmp_path, "a.csv", text)]
    assert marks == [*[None] * 7, "no reason is given", "Bug 12", "已知问题"]
