"""Properties of the parsers, over more inputs than runs could take in the time."""

import json
from contextlib import suppress
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ciel_eval import CallFailed, ToolCall, Usage
from ciel_eval.providers.offline import parse_mock_map
from ciel_eval.providers.streams import read_bytes
from ciel_eval.wire.replies import read_vendor_reply
from tests.providers.test_replies import VENDORS
from tests.support.streaming import sse

words = st.text("ab ,=", max_size=8).map(str.strip)


@given(st.dictionaries(words, words, max_size=4))
def test_any_mock_map_can_be_written_with_escapes(mapping):
    escapes = {ord(","): r"\,", ord("="): r"\="}
    text = ", ".join(f"{key.translate(escapes)}={answer.translate(escapes)}" for key, answer in mapping.items())
    assert parse_mock_map(text) == mapping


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
