"""A target may return what its agent did, as messages."""

import pytest

from ciel_eval.core.case import DialogueTurn
from ciel_eval.core.errors import CallFailed
from ciel_eval.core.steps import Step, Usage
from ciel_eval.providers.target_exchange import Sessions, reply_from
from ciel_eval.usercode.shapes import read_reply
from tests.support.usercode import request

REFUND = Step("tool", "done", "refund", {"order": 42})
OPENAI = [
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "refund", "arguments": '{"order": 42}'}}]},
    {"role": "tool", "tool_call_id": "1", "content": "done"},
    {"role": "assistant", "content": "Refunded."},
]
RESPONSES = [
    {"type": "reasoning", "id": "r", "summary": []},
    {"type": "function_call", "call_id": "1", "name": "refund", "arguments": '{"order": 42}'},
    {"type": "function_call_output", "call_id": "1", "output": "done"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Refunded."}]},
]
ANTHROPIC = [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "refund", "input": {"order": 42}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "done"}]},
    {"role": "assistant", "content": [{"type": "text", "text": "Refunded."}]},
]


def user(text):
    return {"role": "user", "content": text}


def read(value, asked=None):
    return reply_from({**read_reply(value), "latency_ms": 1}, asked or request("Refund it"))


@pytest.mark.parametrize("messages", [OPENAI, RESPONSES, ANTHROPIC])
@pytest.mark.parametrize("key", [None, "transcript", "messages"])
def test_messages_become_steps(messages, key):
    messages = [user("Refund it"), *messages]
    reply = read({key: messages} if key else messages)
    assert (reply.text, reply.all_steps) == ("Refunded.", (REFUND, Step("assistant", "Refunded.")))


def test_this_turn_starts_at_the_prompt_and_not_at_what_the_agent_says_as_the_user():
    reflecting = [user("Refund it"), *OPENAI, user("Check your work"), {"role": "assistant", "content": "Sure."}]
    assert [call.name for call in read(reflecting).tool_calls] == ["refund"]
    second_turn = request("Check your work", turns=[("user", "Refund it"), ("assistant", "Refunded.")])
    reply = read(reflecting, second_turn)
    assert (reply.text, reply.tool_calls, reply.reports_tools) == ("Sure.", (), True)


def test_a_chat_history_beside_an_answer_says_nothing_of_tools_and_is_never_an_error():
    for role in ("assistant", "bot"):
        history = [user("Refund it"), {"role": "assistant", "content": "a"}, {"role": role, "content": "b"}]
        reply = read({"answer": "No.", "messages": history})
        assert (reply.text, reply.reports_tools) == ("No.", False)
    with pytest.raises(CallFailed, match="transcript"):
        read({"answer": "No.", "transcript": history})


@pytest.mark.parametrize("value", [[], [{"role": "admin"}], [{"type": "phone_call"}], {"transcript": "spoken words"}])
def test_other_structures_stay_answers(value):
    reply = read(value)
    assert (reply.text[0] in "[{", reply.reports_tools) == (True, False)


def test_each_inner_call_keeps_its_model_and_tokens():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 10, "output_tokens": 2}
    reply = read([{**message, "model": "claude", "usage": usage} for message in ANTHROPIC])
    assert [step.name for step in reply.steps if step.kind == "model"] == ["claude"] * 2
    assert reply.usage == Usage(30, 4, 20)
    assert read([*ANTHROPIC[:2], {**ANTHROPIC[2], "model": "claude", "usage": usage}]).usage is None


def test_retrieved_passages_keep_their_ids():
    context = [{"id": 7, "text": "a"}, {"page_content": "b", "metadata": {"chunk_id": "b1"}}, "c"]
    assert read({"text": "x", "context": context}).context_ids == ("7", "b1", "")
    assert read({"text": "x", "context": ["a"], "context_ids": [3]}).context_ids == ("3",)
    assert read({"text": "x", "context": ["a"]}).context_ids is None


def test_a_function_with_a_session_is_told_each_turn_once():
    asked = request("And now?", turns=[("user", "Hi"), ("assistant", "Hello")], dialogue=(DialogueTurn("And now?"),))
    asked.session_id, sessions = "s1", Sessions()
    whole = "user: Hi\n\nassistant: Hello\n\nuser: And now?"
    assert [sessions.prompt(asked, {"session_id"}) for _ in range(2)] == [whole, "And now?"]
    forgetful = Sessions()
    assert [forgetful.prompt(asked, set()) for _ in range(2)] == [whole, whole]
