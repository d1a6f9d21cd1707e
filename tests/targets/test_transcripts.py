"""A target may return what its agent did, as messages."""

import pytest

from ciel_eval import EvalCase, Evaluator
from tests.support.asking import calls_of, models_of, tokens_of
from tests.support.usercode import conversation

REFUND = ("refund", {"order": 42}, "done", "done")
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


@pytest.fixture
def read(ask):
    """`read(value)` gives the result of an agent that returns it."""
    return lambda value, case="Refund it": ask(case, lambda query: value)


def test_this_turn_starts_at_the_prompt_and_not_at_what_the_agent_says_as_the_user(read):
    reflecting = [user("Refund it"), *OPENAI, user("Check your work"), {"role": "assistant", "content": "Sure."}]
    assert calls_of(read(reflecting)) == [REFUND]
    second_turn = conversation("Refund it", "Refunded.", "Check your work")
    result = read(reflecting, second_turn)
    assert (result.response, result.tool_calls, result.reports_tools) == ("Sure.", [], True)


def test_a_chat_history_beside_an_answer_says_nothing_of_tools_and_is_never_an_error(read):
    for role in ("assistant", "bot"):
        history = [user("Refund it"), {"role": "assistant", "content": "a"}, {"role": role, "content": "b"}]
        result = read({"answer": "No.", "messages": history})
        assert (result.response, result.reports_tools) == ("No.", False)
    assert "transcript" in read({"answer": "No.", "transcript": history}).error


@pytest.mark.parametrize("value", [[], [{"role": "admin"}], [{"type": "phone_call"}], {"transcript": "spoken words"}])
def test_other_structures_stay_answers(read, value):
    result = read(value)
    assert (result.response[0] in "[{", result.reports_tools) == (True, False)


def test_each_inner_call_keeps_its_model_and_tokens(read):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 10, "output_tokens": 2}
    result = read([{**message, "model": "claude", "usage": usage} for message in ANTHROPIC])
    assert models_of(result) == ["claude"] * 2
    assert tokens_of(result) == (30, 4, 20, 0)
    assert read([*ANTHROPIC[:2], {**ANTHROPIC[2], "model": "claude", "usage": usage}]).usage is None


def test_retrieved_passages_keep_their_ids(read):
    context = [{"id": 7, "text": "a"}, {"page_content": "b", "metadata": {"chunk_id": "b1"}}, "c"]
    assert read({"text": "x", "context": context}).context_ids == ["7", "b1", ""]
    assert read({"text": "x", "context": ["a"], "context_ids": [3]}).context_ids == ["3"]
    assert read({"text": "x", "context": ["a"]}).context_ids is None


def test_a_function_with_a_session_is_told_each_turn_once():
    earlier = conversation("Hi", "Hello")["messages"]
    cases, told = [EvalCase(expected="Yes", turns=earlier, dialogue=[{"say": "And now?"}, {"say": "Bye"}])], []
    whole = "user: Hi\n\nassistant: Hello\n\nuser: And now?"
    Evaluator(agent=lambda prompt, session_id: told.append(prompt) or "Yes").run(cases)
    Evaluator(agent=lambda prompt: told.append(prompt) or "Yes").run(cases)
    assert told == [whole, "Bye", whole, f"{whole}\n\nassistant: Yes\n\nuser: Bye"]


@pytest.mark.parametrize("told", ["<customer>Refund it</customer>", "The customer wants the money back", None])
def test_a_later_turn_keeps_the_calls_that_came_before_the_agents_own_words_as_the_user(read, told):
    history = [user("Where is it?"), *OPENAI[:2], {"role": "assistant", "content": "Lost."}, user(told)]
    returned = [*(history if told else ()), *OPENAI[:2], user("Now answer in one line"), OPENAI[2]]
    assert calls_of(read(returned, conversation("Where is it?", "Lost.", "Refund it"))) == [REFUND]


def test_a_listed_call_keeps_its_outcome(ask):
    flags = [{"is_error": True}, {"error": "declined"}, {"status": "failed"}, {"result": "ok"}]
    calls = [{"name": "refund", "arguments": {}, **one} for one in flags]
    for result in ask.returning([{"text": "Done", key: calls} for key in ("tool_calls", "toolCalls")]):
        assert [call[-1] for call in calls_of(result)] == ["failed", "failed", "failed", "done"]


@pytest.mark.parametrize(
    "message",
    [
        {"role": "model", "parts": [{"functionCall": {"name": "refund"}}]},
        {"role": "assistant", "content": [{"functionCall": {"name": "refund"}}]},
        {"role": "assistant", "content": "", "toolInvocations": [{"toolName": "refund"}]},
    ],
)
def test_calls_in_an_unknown_format_are_not_taken_for_none(read, message):
    assert "format" in read({"text": "Done", "transcript": [message]}).error


@pytest.mark.parametrize("value", [ANTHROPIC[2], {"object": "response", "output": RESPONSES[3:]}])
def test_one_reply_of_a_vendor_is_read_but_does_not_vouch_for_the_calls_before_it(read, value):
    result = read(value)
    assert (result.response, result.reports_tools) == ("Refunded.", False)
