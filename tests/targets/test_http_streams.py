"""An http target that streams its answer."""

import time

import pytest

from tests.support.asking import calls_of, models_of, tokens_of
from tests.support.calling import raw_server
from tests.support.loopback import Respond
from tests.support.streaming import chunk, lines, sse

REFUND = ("refund", {"order": 42}, "ok", "done")
UNANSWERED = ("refund", {"order": 42}, None, None)


@pytest.fixture
def read(ask, serve):
    """`read(replies)` gives the result that is made of each. A list stands for server-sent events."""

    def read(replies, **settings):
        replies = [sse(*reply) if isinstance(reply, list) else reply for reply in replies]
        server = serve(lambda call: replies[int(call.json["query"])])
        return ask.all(map(str, range(len(replies))), target=server.url, **settings)

    return read


TEXTS = [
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
]


def test_the_text_is_joined_and_says_nothing_of_tools(read):
    results = read(reply for reply, _ in TEXTS)
    assert [(one.response, one.reports_tools, one.retrieved) for one in results] == [
        (text, False, None) for _, text in TEXTS
    ]


def test_paths_are_looked_for_in_each_event(read):
    reply = sse(
        {"hits": [{"id": "7", "text": "p"}]}, {"out": [{"t": "a"}], "text": "x"}, {"out": [{"t": "b"}]}, "[DONE]"
    )
    (result,) = read([reply], answer_path="out[0].t", context_path="hits")
    assert (result.response, result.retrieved, result.context_ids) == ("ab", ["p"], ["7"])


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
    {"type": "data-toolStatus", "data": "Busy"},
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


def test_each_formats_calls_become_steps(read):
    streams, calls = zip(*FORMATS, (HOME_MADE, REFUND), strict=True)
    found = [(calls_of(result), result.response, result.reports_tools) for result in read(streams)]
    assert found == [([call], "It is done.", True) for call in calls]


def test_usage_and_a_cut_off_are_read(read):
    usage = {"choices": [], "model": "m", "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
    (result,) = read([[chunk("length", content="a"), usage]])
    assert (result.finish, tokens_of(result), models_of(result)) == ("length", (9, 2, 0, 0), ["m"])


HALVES = [
    *[(sse(*events[:-1]), "ended before") for events, _ in FORMATS],
    (lines({"response": "a", "done": False}, {"response": "b", "done": False}), "ended before"),
    (sse("Par", ("error", "Lost")), "error: Lost"),
    (sse(chunk(content="Par"), {"error": {"message": "Lost"}}, "[DONE]"), "error: Lost"),
    (sse(*VERCEL[:-1], {"type": "error", "errorText": "Lost"}, "[DONE]"), "error: Lost"),
    (sse({"piece": "a"}), "--answer-path"),
    (sse(), "--answer-path"),
    (sse({"type": "tool_call", "what": "refund"}, {"text": "Done"}), "no name"),
]


def test_half_an_answer_is_never_graded(read):
    for result, (_, cause) in zip(read(reply for reply, _ in HALVES), HALVES, strict=True):
        assert result.error_kind == "case" and cause in result.error, result.id


def test_the_first_token_is_timed_when_text_arrives_and_not_before_or_at_the_end(ask):
    def talk(connection):
        received = b""
        while not received.endswith(b"}"):
            received += connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
        for event in (chunk(role="assistant"), chunk(content="a"), chunk("stop", content="b")):
            connection.sendall(sse(event).body)
            time.sleep(0.2)

    with raw_server(talk) as port:
        result = ask(target=f"http://127.0.0.1:{port}")
    assert 200 <= result.first_token_ms < result.latency_ms - 100


CALL = {"name": "refund", "arguments": '{"order": 42}'}
DECLINED = ("refund", {"order": 42}, "No", "failed")


def block(index, **fields):
    return {"type": "content_block_start", "index": index, "content_block": fields}


def item(**fields):
    return {"type": "response.output_item.done", "item": {"call_id": "1", **fields}}


ENDED_CALLS = [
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
            {"event": "on_tool_start", "name": "refund", "data": {"input": {"order": 42}}},
            {"event": "on_tool_end", "data": {"output": {"tool_call_id": "1", "content": "No", "status": "error"}}},
        ],
        DECLINED,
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
]


def test_a_streamed_call_keeps_its_result_and_its_failure(read):
    results = read(events for events, _ in ENDED_CALLS)
    assert [(one.response, calls_of(one)) for one in results] == [("", [call]) for _, call in ENDED_CALLS]


def ai(content="", id="a", kind="ai", **fields):
    return {"type": kind, "id": id, "content": content, **fields}


ASKED = {"type": "human", "id": "h", "content": "Refund 42"}
CALLING = ai("Let me see.", "c", tool_calls=[{"name": "refund", "args": {"order": 42}, "id": "1"}])
RESULT = {"type": "tool", "id": "r", "tool_call_id": "1", "content": "ok", "status": "success"}
PIECES = [{"index": 0, "id": "1", "name": "refund", "args": '{"ord'}, {"index": 0, "args": 'er": 42}'}]
TOKENS = [
    *[("messages", [ai(id="c", kind="AIMessageChunk", tool_call_chunks=[piece]), {}]) for piece in PIECES],
    ("messages", [RESULT, {"langgraph_node": "tools"}]),
    *[("messages", [ai(text, kind="AIMessageChunk"), {"langgraph_node": "agent"}]) for text in ("Par", "is")],
]
EARLIER = [{**ASKED, "id": "0"}, {**CALLING, "id": "00"}, {**RESULT, "id": "000"}]
STATE = ("values", {"messages": [*EARLIER, ASKED, CALLING, RESULT, ai("Paris")], "error": "of the application's"})


def adk(partial=None, **part):
    return {"author": "agent", "invocationId": "1", "content": {"role": "model", "parts": [part]}, "partial": partial}


ADK = [
    adk(True, functionCall={"name": "refund", "args": {"order": 42}, "id": "1"}),
    adk(functionCall={"name": "refund", "args": {"order": 42}, "id": "1"}),
    adk(functionResponse={"name": "refund", "response": "ok", "id": "1"}),
    adk(True, text="Par"),
    adk(True, text="is"),
    adk(text="Paris"),
]


def call_chunk(arguments):
    return {"type": "TOOL_CALL_CHUNK", "toolCallId": "1", "toolCallName": "refund", "delta": arguments}


REPEATING = [
    [("metadata", {"run_id": "1"}), *TOKENS, ("end", "null")],
    [("values", {"messages": [*EARLIER, ASKED]}), *TOKENS, STATE],
    [("values|team:1", {"messages": [CALLING, RESULT]}), ("values", {"messages": [ai("Paris")]})],
    [STATE, ("messages", [ai("A title", "t", "AIMessageChunk"), {}])],
    [("updates", {"node": {"messages": [message]}}) for message in (CALLING, RESULT, ai("Paris"))],
    [("messages/partial", [message]) for message in (CALLING, RESULT, ai("Par"), ai("Paris"))],
    ADK,
    [*map(call_chunk, ('{"ord', 'er": 42}')), AG_UI[3], {"type": "TEXT_MESSAGE_CHUNK", "delta": "Paris"}, AG_UI[5]],
    [*OPENAI[:2], HOME_MADE[1], chunk("stop", content="Paris")],
    [*HOME_MADE[:2], {"type": "raw_response_event", "data": chunk("stop", content="Paris")}],
]


def test_what_a_stream_repeats_is_read_once(read):
    assert [(one.response, calls_of(one)) for one in read(REPEATING)] == [("Paris", [REFUND])] * len(REPEATING)


NOT_DONE = [
    ([("values", {"messages": [ASKED, CALLING]}), ("updates", {"__interrupt__": [{"value": "?"}]})], "pending"),
    ([("values", {"messages": [ASKED, CALLING]})], "unknown"),
    ([("values", {"messages": [ASKED, CALLING, {**RESULT, "status": "error"}]})], "failed"),
    ([*VERCEL[:5], {"type": "tool-approval-request", "toolCallId": "1"}, VERCEL[-1]], "pending"),
    ([*VERCEL[:5], {"type": "tool-output-denied", "toolCallId": "1"}, VERCEL[-1]], "denied"),
    ([*VERCEL[:5], {**VERCEL[5], "preliminary": True}, VERCEL[-1]], "unknown"),
    ([*AG_UI[:3], AG_UI[-1]], "unknown"),
    (ADK[:2], "unknown"),
]


def test_a_call_that_did_not_happen_is_not_done(read):
    results = read(events for events, _ in NOT_DONE)
    assert [[call[-1] for call in calls_of(one)] for one in results] == [[outcome] for _, outcome in NOT_DONE]


def raw(body, media_type="text/event-stream"):
    return Respond(body.encode(), headers={"Content-Type": media_type})


def text_blocks(text):
    return [{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}, {"type": "text", "text": text}]


LANGCHAIN_EVENTS = [
    {"event": "on_chat_model_end", "data": {"output": ai("Which capital?")}},
    {"event": "on_chat_model_stream", "data": {"chunk": ai("Par")}},
    {"event": "on_parser_stream", "data": {"chunk": "Par"}},
    {"event": "on_chat_model_end", "data": {"output": ai(text_blocks("Paris"))}},
    {"event": "on_chain_end", "data": {"output": "__end__"}},
]


WITH_NOISE = [
    (sse(*LANGCHAIN_EVENTS), "stop"),
    (sse({"type": "message_delta", "delta": {"content": "Paris"}}, {"type": "message_stop"}), "stop"),
    (sse({"token": "Paris"}, {"choices": [], "usage": {}}, {"usageMetadata": {"promptTokenCount": 9}}), "stop"),
    (sse({"type": "debug", "data": chunk("stop", content="Lyon?")}, {"token": "Paris"}), "stop"),
    (sse(chunk("stop", content="Paris"), "[DONE]", "ping", chunk(content="!")), "stop"),
    (sse("Par", "is", "[DONE]", "ping"), "stop"),
    (sse("ping", {"token": "Par"}, "ping", {"token": "is"}, "[END]"), "stop"),
    (sse(chunk(content=text_blocks("Par")), chunk("model_length", content=text_blocks("is"))), "length"),
    (sse(chunk(refusal="Par"), chunk("stop", refusal="is")), "refusal"),
    (sse(chunk(content="<think>Lyon?</th"), chunk("stop", content="ink>Paris")), "stop"),
    (
        sse(
            chunk(content="Par"),
            {"choices": [{"index": 1, "delta": {"content": "x"}}]},
            chunk("stop", content="is"),
        ),
        "stop",
    ),
    (
        lines({"response": "Par", "done": False}, {"response": "is", "done": True, "done_reason": "length"}),
        "length",
    ),
    (lines({"token": "Par"}, {"token": "is"}, media_type="text/plain"), "stop"),
    (raw('data: {"token": "Par"}\ndata: {"token": "is"}\n'), "stop"),
    (raw('\ufeffdata: {"token": "Par"}\r\rdata: {"token": "is"}'), "stop"),
    (raw(": ping\n\nid: 1\ndata: Paris\n\n", "text/plain"), "stop"),
]


def test_only_the_answer_is_read(read):
    results = read(reply for reply, _ in WITH_NOISE)
    assert [(one.response, one.finish) for one in results] == [("Paris", finish) for _, finish in WITH_NOISE]


UNREADABLE = [
    raw('data: {"token": "Par"}\n\ndata: {"token": "i'),
    raw('data: {"token": "Par"}\n\ndata: {"token": "i\n'),
    raw('data: {"token": "Par"}\n\ndata: {"token": "i\n\n'),
    raw('data: {"token": "Par"}\n\nda'),
    raw('data: {"token": "Par"}\n\nevent: token\n'),
    raw("data: Par\n\ndata: i"),
    raw('{"token": "Par"}\n{"token": "i', "application/x-ndjson"),
    raw('{"token": "Par"}\n{', "application/x-ndjson"),
    raw('f:{"messageId":"1"}\n0:"Par"\n', "text/plain"),
    lines({"response": "Par", "done": False}),
    sse("{'token': 'Par'}", "{'token': 'is'}"),
    sse([{"token": "Par"}]),
    sse(("values", {"question": "?", "total": 1})),
    sse(*ADK[:-1]),
    sse(adk(text="Let me see."), {"author": "agent", "invocationId": "1", "errorCode": "UNAVAILABLE"}),
    sse(*VERCEL[:-1], {"type": "finish", "finishReason": "error"}),
    sse(*VERCEL[:-1], "[DONE]"),
]


def test_raw_json_and_a_stream_that_was_cut_are_errors(read):
    assert [result.error_kind for result in read(UNREADABLE)] == ["case"] * len(UNREADABLE)


def test_the_ai_sdks_steps_give_their_usage(read):
    step = {"type": "finish-step", "usage": {"inputTokens": 9, "outputTokens": 2}, "response": {"modelId": "m"}}
    (result,) = read([[*VERCEL[:-1], step, step, VERCEL[-1]]])
    assert (tokens_of(result), models_of(result)) == ((18, 4, 0, 0), ["m", "m"])


def test_calls_that_a_stream_sent_together_are_not_in_order(read):
    verifying = {"name": "verify", "args": {}, "id": "0"}
    verified = {**RESULT, "id": "v", "tool_call_id": "0"}
    in_turn = [ai(id="b", tool_calls=[verifying]), verified, CALLING, RESULT]
    together = [ai(tool_calls=[verifying, *CALLING["tool_calls"]]), verified, RESULT]
    streams = [[("values", {"messages": [ASKED, *messages]})] for messages in (in_turn, together)]
    results = read(streams, check="tool_order:verify,refund")
    assert [(result.passed, result.error) for result in results] == [(True, None), (False, None)]


def test_a_graphs_last_state_holds_the_answer_at_the_users_path(read):
    states = [("values", {"answer": answer}) for answer in ("Lyon", "Paris")]
    assert read([states], answer_path="answer")[0].response == "Paris"


def test_the_reply_ends_at_done_though_the_server_goes_on(ask):
    def talk(connection):
        connection.recv(65536)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + sse("Paris", "[DONE]").body)
        while True:
            connection.sendall(b": ping\n\n")
            time.sleep(0.05)

    with raw_server(talk) as port:
        assert ask(target=f"http://127.0.0.1:{port}", timeout=5).response == "Paris"
