"""A vendor's reply is read alike whether it is whole, a list of events or a streamed body."""

import json
from itertools import islice

import pytest

from tests.support.asking import calls_of, model_at, models_of, tokens_of
from tests.support.calling import (
    output,
    said,
)
from tests.support.loopback import Respond
from tests.support.streaming import chat_reply, claude_reply, converse_reply, gemini_reply, responses_reply, sse

VENDORS = [chat_reply, responses_reply, claude_reply, gemini_reply, converse_reply]


def content_of(result):
    return result.response, result.finish, result.error, result.usage, result.tool_calls, result.steps


def as_returned(data):
    """A list of events is yielded, as an SDK's stream is."""
    return iter(data) if isinstance(data, list) else data


def as_bytes(*events):
    return iter([sse(*events).body])


FINISHES = [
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
]


def test_a_stream_gives_what_the_whole_reply_does(ask):
    forms = [form for (whole, events), _ in FINISHES for form in (whole, iter(events), as_bytes(*events))]
    results = iter(ask.returning(forms))
    for (whole, _), finish in FINISHES:
        result, *streamed = islice(results, 3)
        assert (result.response, result.finish, tokens_of(result)) == ("Paris", finish, (9, 5, 4, 0)), whole
        assert result.tool_calls == [{"name": "refund", "arguments": {"order": 42}}]
        assert models_of(result) == [None if "stopReason" in whole else "m"]
        assert list(map(content_of, streamed)) == [content_of(result)] * 2


@pytest.mark.parametrize("vendor", VENDORS)
def test_each_request_of_an_agents_loop_is_counted(ask, vendor):
    events = vendor()[1]
    result, listed = ask.returning([as_bytes(*events, "[DONE]", *events, "[DONE]"), iter(events * 2)])
    assert (result.response, len(result.tool_calls), tokens_of(result)) == ("Paris", 2, (18, 10, 8, 0))
    assert content_of(result) == content_of(listed)


DISCARDED = [
    chat_reply("function_call_filter: MALFORMED_FUNCTION_CALL"),
    claude_reply("schema_enforcement_failed"),
    gemini_reply("MALFORMED_FUNCTION_CALL"),
    gemini_reply("OTHER"),
    converse_reply("malformed_tool_use"),
]


def test_a_reply_that_its_vendor_discarded_is_an_error_that_was_paid_for(ask):
    results = ask.returning([as_returned(data) for replies in DISCARDED for data in replies])
    assert [(one.response, one.error_kind, tokens_of(one)) for one in results] == [("", "case", (9, 5, 4, 0))] * 10


UNFINISHED = [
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
]


def test_what_is_unfinished_is_an_error(ask):
    results = ask.returning(list(map(as_returned, UNFINISHED)))
    assert [result.error_kind for result in results] == ["case"] * len(UNFINISHED)


REFUSALS = [
    ({"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]}, "No."),
    ({"candidates": None, "prompt_feedback": {"block_reason": "JAILBREAK"}}, ""),
    ([{"promptFeedback": {"blockReason": "SAFETY"}}], ""),
]


def test_a_refusal_is_marked(ask):
    results = ask.returning([as_returned(data) for data, _ in REFUSALS])
    assert [(result.response, result.finish) for result in results] == [(text, "refusal") for _, text in REFUSALS]


OWN_DATA = [
    [],
    {"question": "Which?", "choices": ["a", "b"]},
    {"choices": [{"text": "a"}]},
    [{"question": "Name it.", "choices": []}],
    {"candidates": [{"name": "Ada", "content": "A CV"}]},
    {"output": [{"type": "message"}], "page": 1},
    [{"type": "data-entry"}, {"type": "finish"}],
]


def test_the_users_own_data_is_not_taken_for_a_reply(ask):
    own = {"answer": "Paris", "usage_metadata": {"prompt_token_count": 9}}
    history = [{"role": "user", "content": "Hi"}, claude_reply()[0]]
    results = ask.returning([own, history, *OWN_DATA])
    assert [result.response for result in results] == ["Paris", "Paris", *map(json.dumps, OWN_DATA)]


def test_the_calls_that_googles_sdk_ran_itself_are_steps_and_their_usage_is_unknown(ask):
    def turn(role, **part):
        return {"role": role, "parts": [part]}

    ran = [
        turn("model", function_call={"name": "refund", "args": {"order": 42}}),
        turn("user", function_response={"name": "refund", "response": {"result": "ok"}}),
    ]
    history = [turn("user", text="Earlier"), *ran, turn("user", text="Now"), *ran]
    candidate = {"content": turn("model", text="Done"), "finish_reason": "STOP"}
    last = {"candidates": [candidate], "usage_metadata": {"prompt_token_count": 9}}
    (result,) = ask.returning([last | {"automatic_function_calling_history": history}])
    assert (result.response, calls_of(result)) == ("Done", [("refund", {"order": 42}, '{"result": "ok"}', "done")])
    assert [step["usage"] for step in result.steps if step["kind"] == "model"] == [None, {"input_tokens": 9}]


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


RUN_BY_VENDOR = [
    (openai_ran({**MCP, "output": "ok", "error": None}), {"order": 42}, "done"),
    (openai_ran({**MCP, "error": "Declined"}), {"order": 42}, "failed"),
    (openai_ran({**MCP, "status": "calling"}), {"order": 42}, "pending"),
    (openai_ran(MCP), {"order": 42}, "unknown"),
    (openai_ran({**MCP, "type": "mcp_approval_request"}), {"order": 42}, "pending"),
    (
        openai_ran({"type": "file_search_call", "id": "1", "queries": ["q"], "status": "completed"}),
        {"queries": ["q"]},
        "done",
    ),
    (
        openai_ran({"type": "code_interpreter_call", "id": "1", "code": "1/0", "status": "failed"}),
        {"code": "1/0"},
        "failed",
    ),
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
]


@pytest.mark.parametrize(
    ("name", "model", "field"), [("openai", "gpt-5.5-pro", "output"), ("anthropic", "m", "content")]
)
def test_a_call_that_the_vendor_ran_has_its_outcome_and_ends_what_was_said_before(ask, serve, name, model, field):
    bodies, arguments, outcomes = zip(*(row for row in RUN_BY_VENDOR if field in row[0]), strict=True)
    server = serve(lambda call: Respond(bodies[len(server.calls) - 1]))
    asked = ask.all(map(str, range(len(bodies))), concurrency=1, **model_at(server, name, model=model))
    steps = [result.steps for result in asked]
    assert {(one.steps[0]["text"], one.response) for one in asked} == {("Let me see.", "Paris")}
    assert [(call["arguments"], call["outcome"]) for _, call, _ in steps] == list(zip(arguments, outcomes, strict=True))
    histories = [{"transcript": body.get("output") or [body]} for body in bodies]
    assert [result.steps for result in ask.returning([*bodies, *histories])] == steps * 2


def test_a_turn_that_pauses_after_a_search_has_no_answer(ask):
    body = claude_ran("web_search", content=[])
    (result,) = ask.returning([body | {"content": body["content"][:-1], "stop_reason": "pause_turn"}])
    assert result.error_kind == "case"
