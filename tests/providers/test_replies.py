"""A vendor's reply is read alike whether it is whole, a list of events or a streamed body."""

import json
from contextlib import suppress
from random import Random

import pytest

from ciel_eval import CallFailed
from ciel_eval.core.provider import ToolCall, UnusableReply
from ciel_eval.core.steps import Usage
from ciel_eval.providers.streams import read_bytes
from ciel_eval.wire.replies import read_vendor_reply
from tests.support.calling import output, provider_at, question, said
from tests.support.loopback import Respond
from tests.support.streaming import chat_reply, claude_reply, converse_reply, gemini_reply, responses_reply, sse

VENDORS = [chat_reply, responses_reply, claude_reply, gemini_reply, converse_reply]


@pytest.mark.parametrize(
    ("replies", "finish"),
    [
        *[(vendor(), "stop") for vendor in VENDORS],
        *[(chat_reply(reason), "length") for reason in ("length", "model_length")],
        *[(chat_reply(reason), "refusal") for reason in ("content_filter: PROHIBITED_CONTENT", "SAFETY")],
        *[(responses_reply(reason), "length") for reason in ("max_output_tokens", "max_messages")],
        (responses_reply("content_filter"), "refusal"),
        *[(claude_reply(reason), "length") for reason in ("max_tokens", "pause_turn", "model_context_window_exceeded")],
        (claude_reply("refusal"), "refusal"),
        (gemini_reply("MAX_TOKENS"), "length"),
        (gemini_reply("RECITATION"), "refusal"),
        (converse_reply("max_tokens"), "length"),
        (converse_reply("guardrail_intervened"), "refusal"),
    ],
)
def test_a_stream_gives_what_the_whole_reply_does(replies, finish):
    whole, events = replies
    reply = read_vendor_reply(whole)
    assert (reply.text, reply.finish, reply.usage) == ("Paris", finish, Usage(9, 5, 4))
    assert reply.tool_calls == (ToolCall("refund", {"order": 42}),)
    assert reply.steps[0].name == (None if "stopReason" in whole else "m")
    assert reply == read_vendor_reply(events) == read_bytes(sse(*events).body)


def test_ollamas_own_format_is_read_whole_and_streamed():
    def holding(content, *orders, **fields):
        calls = [{"function": {"name": "refund", "arguments": {"order": order}}} for order in orders]
        message = {"role": "assistant", "content": content, "thinking": "Lyon?", "tool_calls": calls or None}
        return {"model": "m", "created_at": "", "done": bool(fields), "message": message, **fields}

    end = {"done_reason": "length", "prompt_eval_count": 9, "eval_count": 5}
    reply = read_vendor_reply(holding("Paris", 1, 2, **end))
    assert (reply.text, reply.finish, reply.usage, len(reply.tool_calls)) == ("Paris", "length", Usage(9, 5), 2)
    assert reply == read_vendor_reply([holding("Par"), holding("is", 1), holding("", 2), holding("", **end)])
    with pytest.raises(CallFailed):
        read_vendor_reply([holding("Par")])


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_stream_that_is_cut_at_any_byte_is_whole_or_an_error(vendor):
    body = sse(*vendor()[1]).body
    for size in range(0, len(body), 7):
        try:
            reply = read_bytes(body[:size], "text/event-stream")
        except CallFailed:
            continue
        assert (reply.text, reply.tool_calls) == ("Paris", (ToolCall("refund", {"order": 42}),)), size


def damaged(data, random):
    """A copy in which about one value in 20 is missing or of another type."""
    if random.random() < 0.05:
        return random.choice([None, 1, "a", [], {}, [1], {"a": 1}, True])
    if isinstance(data, dict):
        return {name: damaged(value, random) for name, value in data.items() if random.random() > 0.03}
    return [damaged(item, random) for item in data] if isinstance(data, list) else data


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_damaged_reply_fails_only_its_case_and_no_json_becomes_the_answer(vendor):
    random = Random(1)
    for data in (damaged(form, random) for form in vendor() for _ in range(200)):
        with suppress(CallFailed):
            reply = read_vendor_reply(data)
            assert reply is None or "{" not in reply.text, json.dumps(data)


@pytest.mark.parametrize("vendor", VENDORS)
def test_each_request_of_an_agents_loop_is_counted(vendor):
    events = vendor()[1]
    reply = read_bytes(sse(*events, "[DONE]", *events, "[DONE]").body)
    assert (reply.text, len(reply.tool_calls), reply.usage) == ("Paris", 2, Usage(18, 10, 8))
    assert reply == read_vendor_reply(events * 2)


@pytest.mark.parametrize(
    "replies",
    [
        chat_reply("function_call_filter: MALFORMED_FUNCTION_CALL"),
        claude_reply("schema_enforcement_failed"),
        gemini_reply("MALFORMED_FUNCTION_CALL"),
        gemini_reply("OTHER"),
        converse_reply("malformed_tool_use"),
    ],
)
def test_a_reply_that_its_vendor_discarded_is_an_error_that_was_paid_for(replies):
    for data in replies:
        with pytest.raises(UnusableReply) as failure:
            read_vendor_reply(data)
        assert (failure.value.reply.text, failure.value.reply.usage) == ("", Usage(9, 5, 4))


@pytest.mark.parametrize(
    "data",
    [
        *chat_reply("error"),
        chat_reply()[1][0],
        chat_reply()[1][-1],
        gemini_reply()[1][1],
        {**responses_reply()[0], "status": "in_progress"},
        {**responses_reply()[0], "status": "failed", "error": {"message": "Lost"}},
        {"object": "chat.completion", "choices": []},
        {"choices": [{"finish_reason": "length", "message": {"content": None}}]},
        [*converse_reply()[1][:3], {"modelStreamErrorException": {"message": "Lost"}}],
        [*claude_reply()[1][:3], {"type": "error", "error": {"message": "Overloaded"}}],
        [*claude_reply()[1][:3], *claude_reply()[1]],
        [*claude_reply()[1][:3], "[DONE]"],
        [*responses_reply()[1][:2], "[DONE]"],
    ],
)
def test_what_is_unfinished_is_an_error(data):
    with pytest.raises(CallFailed):
        read_vendor_reply(data)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ({"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]}, "No."),
        ({"candidates": None, "prompt_feedback": {"block_reason": "JAILBREAK"}}, ""),
        ([{"promptFeedback": {"blockReason": "SAFETY"}}], ""),
    ],
)
def test_a_refusal_is_marked(data, text):
    reply = read_vendor_reply(data)
    assert (reply.text, reply.finish) == (text, "refusal")


@pytest.mark.parametrize(
    "data",
    [
        "Paris",
        [],
        {"question": "Which?", "choices": ["a", "b"]},
        {"choices": [{"text": "a"}]},
        [{"question": "Name it.", "choices": []}],
        {"candidates": [{"name": "Ada", "content": "A CV"}]},
        {"answer": "Paris", "usage_metadata": {"prompt_token_count": 9}},
        {"output": [{"type": "message"}]},
        [{"type": "data-entry"}, {"type": "finish"}],
        [{"role": "user", "content": "Hi"}, claude_reply()[0]],
    ],
)
def test_the_users_own_data_is_not_taken_for_a_reply(data):
    assert read_vendor_reply(data) is None


def test_the_calls_that_googles_sdk_ran_itself_are_steps_and_their_usage_is_unknown():
    def turn(role, **part):
        return {"role": role, "parts": [part]}

    ran = [
        turn("model", function_call={"name": "refund", "args": {"order": 42}}),
        turn("user", function_response={"name": "refund", "response": {"result": "ok"}}),
    ]
    history = [turn("user", text="Earlier"), *ran, turn("user", text="Now"), *ran]
    candidate = {"content": turn("model", text="Done"), "finish_reason": "STOP"}
    last = {"candidates": [candidate], "usage_metadata": {"prompt_token_count": 9}}
    reply = read_vendor_reply(last | {"automatic_function_calling_history": history})
    assert [(step.name, step.outcome) for step in reply.steps if step.kind == "tool"] == [("refund", "done")]
    assert (reply.text, [step.usage for step in reply.steps if step.kind == "model"]) == ("Done", [None, Usage(9)])


MCP = {"type": "mcp_call", "id": "1", "name": "refund", "arguments": '{"order": 42}'}
PATCH = {"type": "delete_file", "path": "a"}


def claude(*blocks):
    content = [{"type": "text", "text": "Let me see."}, *blocks, {"type": "text", "text": "Paris"}]
    return {"role": "assistant", "content": content, "stop_reason": "end_turn"}


def claude_ran(kind, **result):
    use = {"type": "mcp_tool_use" if kind == "mcp" else "server_tool_use", "id": "1", "name": "refund"}
    return claude({**use, "input": {"order": 42}}, {"type": f"{kind}_tool_result", "tool_use_id": "1", **result})


def openai_ran(*items):
    return output(said("Let me see."), *items, "Paris").body


@pytest.mark.parametrize(
    ("body", "arguments", "outcome"),
    [
        (openai_ran({**MCP, "output": "ok", "error": None}), {"order": 42}, "done"),
        (openai_ran({**MCP, "error": "Declined"}), {"order": 42}, "failed"),
        (openai_ran({**MCP, "status": "calling"}), {"order": 42}, "pending"),
        (openai_ran(MCP), {"order": 42}, "unknown"),
        (openai_ran({**MCP, "type": "mcp_approval_request"}), {"order": 42}, "pending"),
        (openai_ran({"type": "file_search_call", "queries": ["q"], "status": "completed"}), {"queries": ["q"]}, "done"),
        (openai_ran({"type": "code_interpreter_call", "code": "1/0", "status": "failed"}), {"code": "1/0"}, "failed"),
        (
            openai_ran(
                {"type": "apply_patch_call", "call_id": "1", "operation": PATCH, "status": "completed"},
                {"type": "apply_patch_call_output", "call_id": "1", "status": "failed"},
            ),
            PATCH,
            "failed",
        ),
        (claude_ran("mcp", content="ok", is_error=False), {"order": 42}, "done"),
        (claude_ran("mcp", content="Declined", is_error=True), {"order": 42}, "failed"),
        (claude_ran("web_search", content={"type": "web_search_tool_result_error"}), {"order": 42}, "failed"),
        (claude({"type": "server_tool_use", "id": "1", "name": "f", "input": {}}), {}, "unknown"),
    ],
)
def test_a_call_that_the_vendor_ran_has_its_outcome_and_ends_what_was_said_before(serve, body, arguments, outcome):
    name, model = ("openai", "gpt-5.5-pro") if "output" in body else ("anthropic", "claude")
    asked = provider_at(serve(lambda call: Respond(body)), name, model=model).answer(question())
    assert asked.steps == read_vendor_reply(body).steps
    before, call, _ = asked.steps
    assert (before.text, call.arguments, call.outcome, asked.text) == ("Let me see.", arguments, outcome, "Paris")


def test_a_turn_that_pauses_after_a_search_has_no_answer():
    body = claude_ran("web_search", content=[])
    with pytest.raises(UnusableReply):
        read_vendor_reply(body | {"content": body["content"][:-1], "stop_reason": "pause_turn"})
