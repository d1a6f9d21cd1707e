from contextlib import closing

import pytest

from ciel_eval.core.errors import CallFailed, UsageError
from ciel_eval.core.provider import ProviderSpec, ToolCall, Usage
from ciel_eval.providers.function_target import PythonTarget
from tests.support.usercode import request, runtime_in, write

TURNS = [("user", "I am Ana"), ("assistant", "Hello")]


@pytest.fixture
def ask(tmp_path):
    def answer(source, asked=None):
        write(tmp_path, "app.py", source)
        spec = ProviderSpec("python", target="app.py:answer", tenant_id="acme")
        with closing(PythonTarget.connect(spec, runtime_in(tmp_path))) as target:
            return target.answer(asked or request("why?"))

    return answer


def test_a_target_gets_all_that_it_asks_for(ask):
    source = "def answer(query, tenant_id, context, system, vars, metadata): return repr(list(locals().values()))"
    asked = request("why?", system="Be brief", context=("a", "b"), vars={"k": "1"}, metadata={"m": [2]})
    assert ask(source, asked).text == repr(["why?", "acme", "a\n\nb", "Be brief", {"k": "1"}, {"m": [2]}])


def test_a_conversation_arrives_as_messages_or_else_as_a_transcript(ask):
    asked = request("Who am I?", turns=TURNS)
    with_messages = ask("def answer(query, messages): return f'{query} {messages[0]} {len(messages)}'", asked)
    assert with_messages.text == "Who am I? {'role': 'user', 'content': 'I am Ana'} 3"
    assert ask("answer = lambda query: query", asked).text == "user: I am Ana\n\nassistant: Hello\n\nuser: Who am I?"


def test_context_tool_calls_and_usage_come_back_with_the_text(ask):
    reply = ask("""
        from types import SimpleNamespace as Object
        class Agent:
            async def arun(self, prompt, *, tenant_id=None):
                return Object(
                    text=f"{tenant_id}: {prompt}",
                    context=["one", Object(page_content="two")],
                    tool_calls=[{"name": "search", "arguments": '{"q": 1}'}],
                    usage={"prompt_tokens": 7, "completion_tokens": 2},
                    cost=0.25,
                )
        answer = Agent()
    """)
    assert (reply.text, reply.context, reply.cost) == ("acme: why?", ("one", "two"), 0.25)
    assert (reply.tool_calls, reply.usage) == ((ToolCall("search", {"q": 1}),), Usage(7, 2))
    assert reply.latency_ms > 0


def test_a_result_that_cannot_be_read_fails_its_case(ask):
    with pytest.raises(CallFailed, match="a tool call needs a name"):
        ask("answer = lambda query: {'text': 'x', 'tool_calls': [{}]}")


def test_describing_a_target_imports_nothing():
    assert PythonTarget.describe(ProviderSpec("python", target="absent.py:answer"), {}).endpoint == "absent.py:answer"
    with pytest.raises(UsageError, match="needs a --target"):
        PythonTarget.describe(ProviderSpec("python"), {})


@pytest.mark.parametrize(
    ("fields", "reports"), [("", False), ("'tool_calls': None", False), ("'tool_calls': []", True)]
)
def test_an_empty_list_of_tool_calls_is_a_report_that_none_was_made(ask, fields, reports):
    assert ask(f"def answer(query): return {{'text': 'a', {fields}}}", request("q")).reports_tools is reports
