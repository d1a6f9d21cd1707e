"""An http target that streams its answer."""

import json
import time

import pytest

from ciel_eval.core.errors import CallFailed
from ciel_eval.core.provider import ProviderSpec
from ciel_eval.core.steps import Step, Usage
from ciel_eval.providers import connect
from tests.support.calling import question, raw_server, runtime
from tests.support.loopback import Respond

REFUND = Step("tool", "ok", "refund", {"order": 42})
UNANSWERED = Step("tool", None, "refund", {"order": 42})
DONE = Step("assistant", "It is done.")


def sse(*events):
    """An event is its data, or a pair of its name and its data."""
    named = [event if isinstance(event, tuple) else (None, event) for event in events]
    blocks = [
        (f"event: {name}\n" if name else "") + f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
        for name, data in named
    ]
    return Respond("".join(blocks).encode(), headers={"Content-Type": "text/event-stream"})


def lines(*events, media_type="application/x-ndjson"):
    return Respond("\n".join(map(json.dumps, events)).encode(), headers={"Content-Type": media_type})


@pytest.fixture
def read(serve):
    def read(reply, **paths):
        spec = ProviderSpec("http", target=serve(lambda call: reply).url, **paths)
        return connect(spec, runtime(retries=0)).answer(question())

    return read


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (sse("It", " costs", " ", "42", " €", "[DONE]"), "It costs 42 €"),
        (sse('"It"', '" is\\n"', '"42"'), "It is\n42"),
        (sse("{", '"a"', ":", "{}", "}"), '{"a":{}}'),
        (sse(("status", "Searching"), ("token", "Hi"), ("ping", "1"), ("done", "ok")), "Hi"),
        (Respond(b": hello\r\n\r\ndata:a\r\ndata: b\r\n\r\n", headers={"Content-Type": "text/event-stream"}), "a\nb"),
        (Respond(b"data: a\n\ndata: b\n\n", headers={"Content-Type": "text/plain"}), "ab"),
        (sse({"token": "a"}, {"type": "reasoning", "text": "Hmm"}, {"delta": {"content": "b"}}), "ab"),
        (sse({"delta": "a"}, {"delta": "b"}, {"type": "done", "answer": "ab"}), "ab"),
        (sse({"delta": "a"}, {"type": "done", "message": "Stream complete"}), "a"),
        (sse({"text": "a"}, {"text": "ab"}, {"text": "abc"}), "abc"),
        (sse({"text": "ha"}, {"text": "ha"}, {"text": "ha"}), "hahaha"),
        (lines({"response": "a", "done": False}, {"response": "b", "done": True, "context": [1]}), "ab"),
        (lines({"message": {"content": "a"}}, {"message": {"content": "b"}}, media_type="application/json"), "ab"),
        (Respond(b'{\n"answer": "whole"\n}', headers={"Content-Type": "application/json"}), "whole"),
        (sse(chunk(role="assistant"), chunk(content="a"), chunk(content="b"), chunk("stop"), "[DONE]"), "ab"),
    ],
)
def test_the_text_is_joined_and_says_nothing_of_tools(read, reply, text):
    got = read(reply)
    assert (got.text, got.reports_tools, got.context) == (text, False, None)


def test_paths_are_looked_for_in_each_event(read):
    reply = sse(
        {"hits": [{"id": "7", "text": "p"}]}, {"out": [{"t": "a"}], "text": "x"}, {"out": [{"t": "b"}]}, "[DONE]"
    )
    got = read(reply, answer_path="out[0].t", context_path="hits")
    assert (got.text, got.context, got.context_ids) == ("ab", ("p",), ("7",))


OPENAI = [
    chunk(tool_calls=[{"index": 0, "id": "1", "function": {"name": "refund", "arguments": '{"ord'}}]),
    chunk(tool_calls=[{"index": 0, "function": {"arguments": 'er": 42}'}}]),
    chunk(content="It is done."),
    chunk("stop"),
]
CALL = {"type": "function_call", "name": "refund", "arguments": '{"order": 42}'}
RESPONSES = [
    {"type": "response.reasoning_text.delta", "delta": "Hmm"},
    {
        "type": "response.output_item.done",
        "item": CALL,
    },
    {"type": "response.output_text.delta", "delta": "It is done."},
    {"type": "response.output_text.done", "text": "It is done."},
    {"type": "response.completed", "response": {"error": None}},
]
CLAUDE = [
    {"type": "message_start", "message": {}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Hmm"}},
    {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "name": "refund", "input": {}}},
    {"type": "content_block_delta", "index": 1, "delta": {"partial_json": '{"order": 42}'}},
    {"type": "ping"},
    {"type": "content_block_delta", "index": 2, "delta": {"type": "text_delta", "text": "It is done."}},
    {"type": "message_stop"},
]
VERCEL = [
    {"type": "start"},
    {"type": "start-step"},
    {"type": "tool-input-start", "toolCallId": "1", "toolName": "refund"},
    {"type": "tool-input-available", "toolCallId": "1", "toolName": "refund", "input": {"order": 42}},
    {"type": "tool-output-available", "toolCallId": "1", "output": "ok"},
    {"type": "reasoning-delta", "delta": "Hmm"},
    {"type": "text-delta", "id": "t", "delta": "It is done."},
    {"type": "finish"},
]
AG_UI = [
    {"type": "RUN_STARTED"},
    {"type": "TOOL_CALL_START", "toolCallId": "1", "toolCallName": "refund"},
    {"type": "TOOL_CALL_ARGS", "toolCallId": "1", "delta": '{"order": 42}'},
    {"type": "TOOL_CALL_RESULT", "toolCallId": "1", "content": "ok"},
    {"type": "TEXT_MESSAGE_CONTENT", "delta": "It is done."},
    {"type": "RUN_FINISHED"},
]
HOME_MADE = [
    {"type": "tool_call", "name": "refund", "args": {"order": 42}},
    {"type": "tool_result", "content": "ok"},
    {"type": "token", "content": "It is done."},
]
FORMATS = [(OPENAI, UNANSWERED), (RESPONSES, UNANSWERED), (CLAUDE, UNANSWERED), (VERCEL, REFUND), (AG_UI, REFUND)]


@pytest.mark.parametrize(("events", "call"), [*FORMATS, (HOME_MADE, REFUND)])
def test_each_formats_calls_become_steps(read, events, call):
    reply = read(sse(*events))
    assert (reply.all_steps, reply.text, reply.reports_tools) == ((call, DONE), DONE.text, True)


def test_usage_and_a_cut_off_are_read(read):
    usage = {"choices": [], "model": "m", "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
    reply = read(sse(chunk("length", content="a"), usage))
    assert (reply.finish, reply.usage, reply.steps[0].name) == ("length", Usage(9, 2), "m")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        *[(sse(*events[:-1]), "ended before") for events, _ in FORMATS],
        (lines({"response": "a", "done": False}, {"response": "b", "done": False}), "ended before"),
        (sse("Par", ("error", "Lost")), "error: Lost"),
        (sse(chunk(content="Par"), {"error": {"message": "Lost"}}, "[DONE]"), "error: Lost"),
        (sse(*VERCEL[:-1], {"type": "error", "errorText": "Lost"}, "[DONE]"), "error: Lost"),
        (sse({"piece": "a"}), "--answer-path"),
        (sse(), "--answer-path"),
        (sse({"type": "tool_call", "what": "refund"}, {"text": "Done"}), "cannot be read"),
    ],
)
def test_half_an_answer_is_never_graded(read, reply, message):
    with pytest.raises(CallFailed, match=message) as failure:
        read(reply)
    assert failure.value.kind == "case"


def test_the_first_token_is_timed_when_text_arrives_and_not_before_or_at_the_end():
    def talk(connection):
        received = b""
        while not received.endswith(b"}"):
            received += connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
        for event in (chunk(role="assistant"), chunk(content="a"), chunk("stop", content="b")):
            connection.sendall(sse(event).body)
            time.sleep(0.2)

    with raw_server(talk) as port:
        reply = connect(ProviderSpec("http", target=f"http://127.0.0.1:{port}"), runtime()).answer(question())
    assert 200 <= reply.first_token_ms < reply.latency_ms - 100


CALL = {"name": "refund", "arguments": '{"order": 42}'}
DECLINED = Step("tool", "No", "refund", {"order": 42}, failed=True)


def block(index, **fields):
    return {"type": "content_block_start", "index": index, "content_block": fields}


def item(**fields):
    return {"type": "response.output_item.done", "item": {"call_id": "1", **fields}}


@pytest.mark.parametrize(
    ("events", "call"),
    [
        ([{"type": "tool_call", **CALL}, {"type": "tool_result", "name": "refund", "error": "No"}], DECLINED),
        ([{"type": "function_call", **CALL}, {"type": "tool_error", "name": "refund", "output": "No"}], DECLINED),
        (
            [
                {"event": "on_tool_start", "name": "refund", "data": {"input": {"order": 42}}},
                {"event": "on_tool_end", "name": "refund", "data": {"output": "ok"}},
            ],
            REFUND,
        ),
        (
            [
                chunk(tool_calls=[{"index": 0, "id": "1", "function": {"name": "refund", "arguments": '{"ord'}}]),
                chunk(tool_calls=[{"index": 0, "id": "1", "function": {"name": "refund", "arguments": 'er": 42}'}}]),
                chunk(role="tool", tool_call_id="1", content="ok"),
                "[DONE]",
            ],
            REFUND,
        ),
        (
            [
                block(0, type="mcp_tool_use", id="1", name="refund"),
                {"type": "content_block_delta", "index": 0, "delta": {"partial_json": CALL["arguments"]}},
                block(1, type="mcp_tool_result", tool_use_id="1", is_error=True, content="No"),
                "[DONE]",
            ],
            DECLINED,
        ),
        ([item(type="function_call", **CALL), item(type="function_call_output", output="ok"), "[DONE]"], REFUND),
    ],
)
def test_a_streamed_call_keeps_its_result_and_its_failure(read, events, call):
    assert read(sse(*events)).all_steps == (call,)
