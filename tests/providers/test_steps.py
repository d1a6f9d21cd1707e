"""Steps, as they are read from messages and held by a reply."""

import pytest

from ciel_eval import Reply, Step, ToolCall, Usage, UsageError
from tests.support.asking import calls_of

ASKED, LOOKING, DONE = Step("user", "Refund 42"), Step("assistant", "Looking."), Step("assistant", "Done.")
REFUND = Step("tool", "ok", "refund", {"order": 42}, outcome="done")


def calls(*pairs):
    made = [{"id": call_id, "function": {"name": name, "arguments": '{"order": 42}'}} for call_id, name in pairs]
    return {"role": "assistant", "content": None, "tool_calls": made}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def next_of(*values):
    left = list(values)
    return lambda query: left.pop()


CHAT = [{**calls(("1", "refund")), "content": "Looking."}, result("1", "ok")]
RESPONSES = [
    {"type": "reasoning", "id": "r", "content": [{"text": "Hmm"}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
    {"type": "function_call", "call_id": "1", "name": "refund", "arguments": '{"order": 42}'},
    {"type": "function_call_output", "call_id": "1", "output": "ok"},
]
CLAUDE = [
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hmm"},
            {"type": "text", "text": "Looking."},
            {"type": "tool_use", "id": "1", "name": "refund", "input": {"order": 42}},
        ],
    },
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "ok"}]}],
    },
]


@pytest.mark.parametrize("middle", [CHAT, RESPONSES, CLAUDE])
def test_each_format_gives_the_same_steps(ask, middle):
    start = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Refund 42"}]
    messages = [*start, *middle, {"role": "assistant", "content": "Done."}]
    recorded = ask({"query": "Refund 42", "transcript": messages}, provider="recorded")
    assert [Step(**step) for step in recorded.steps if step["kind"] != "user"] == [LOOKING, REFUND, DONE]
    for returned in ask.all(["Refund 42"] * 3, next_of(messages, {"transcript": messages}, {"messages": messages})):
        assert (returned.response, [Step(**step) for step in returned.steps]) == ("Done.", [LOOKING, REFUND, DONE])


REPEATED_IDS = [
    ([calls(("1", "a"), ("2", "b")), result("2", "B"), result("1", {"x": 1})], ['{"x": 1}', "B"]),
    ([calls(("1", "a")), result("1", "A"), calls(("1", "b")), result("1", "B")], ["A", "B"]),
    ([calls(("1", "a"), ("1", "b")), result("1", "A"), result("1", "B")], ["A", "B"]),
    ([calls(("1", "a")), {"role": "user", "content": "Well?"}, calls(("1", "b")), result("1", "B")], [None, "B"]),
    ([calls((None, "a"), (None, "b")), {"role": "tool", "name": "b", "content": ""}], [None, ""]),
]


def test_a_result_finds_its_call_although_ids_repeat(ask):
    results = ask.returning([{"transcript": messages} for messages, _ in REPEATED_IDS])
    assert [[text for _, _, text, _ in calls_of(one)] for one in results] == [texts for _, texts in REPEATED_IDS]


def test_a_frameworks_error_flag_is_kept(ask):
    refused = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "is_error": True}]}
    assert calls_of(*ask.returning([[CLAUDE[0], refused]])) == [("refund", {"order": 42}, "", "failed")]


def test_a_request_for_approval_is_denied_or_gives_way_to_its_call(ask):
    asked = {"type": "mcp_approval_request", "id": "1", "name": "refund", "arguments": "{}"}
    decided = {"type": "mcp_approval_response", "id": "2", "approval_request_id": "1"}
    made = {**asked, "type": "mcp_call", "id": "3", "approval_request_id": "1", "output": "ok"}
    histories = [[asked], [asked, {**decided, "approve": False}], [asked, {**decided, "approve": True}, made]]
    outcomes = [[call[-1] for call in calls_of(result)] for result in ask.returning(histories)]
    assert outcomes == [["pending"], ["denied"], ["done"]]


@pytest.mark.parametrize(
    "message",
    [
        {"content": "Hello"},
        {"type": "note", "content": "Hello"},
        result("1", "A"),
        {"role": "assistant", "tool_calls": [{"function": {}}]},
        {"role": "assistant", "content": [{"toolUse": {"name": "refund"}}]},
    ],
)
def test_what_cannot_be_read_is_refused_and_never_taken_for_no_calls(ask, message):
    with pytest.raises(UsageError, match="message 3"):
        ask({"query": "Hi", "messages": [*CHAT, message]})


def test_a_reply_derives_its_text_calls_and_usage():
    used = Step("model", name="m", usage=Usage(2, 1))
    reply = Reply.from_steps([ASKED, used, LOOKING, REFUND, used, DONE, Step("user", "Bye")])
    assert (reply.text, reply.tool_calls, reply.usage) == ("Done.", (ToolCall("refund", {"order": 42}),), Usage(4, 2))
    assert [(turn.text, len(turn.tool_calls)) for turn in reply.turns()] == [("Done.", 1), ("", 0)]


def test_an_earlier_turns_words_are_not_the_answer_to_a_later_one():
    assert Reply.from_steps([ASKED, LOOKING, ASKED, REFUND]).text == ""


def test_a_plain_answer_stores_no_steps_and_still_has_them():
    reply = Reply.from_steps([DONE])
    assert (reply.steps, reply.all_steps) == ((), (DONE,))
