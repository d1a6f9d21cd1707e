import pytest

from tests.support.asking import tokens_of
from tests.support.usercode import conversation


@pytest.fixture
def answer(ask):
    def answer(source, case="why?", **settings):
        ask.write("app.py", source)
        return ask(case, target="app.py:answer", tenant_id="acme", **settings)

    return answer


def test_a_target_gets_all_that_it_asks_for(ask, answer):
    source = "def answer(query, tenant_id, context, system, vars, metadata): return repr(list(locals().values()))"
    case = {"query": "why?", "context": ["a", "b"], "vars": {"k": "1"}, "metadata": {"m": [2]}}
    result = answer(source, case, system=ask.write("system.txt", "Be brief"))
    assert result.response == repr(["why?", "acme", "a\n\nb", "Be brief", {"k": "1"}, {"m": [2]}])


def test_a_conversation_arrives_as_messages_or_else_as_a_transcript(ask):
    case = conversation("I am Ana", "Hello", "Who am I?")
    with_messages = ask(case, lambda query, messages: f"{query} {messages[0]} {len(messages)}")
    assert with_messages.response == "Who am I? {'role': 'user', 'content': 'I am Ana'} 3"
    assert ask(case, lambda query: query).response == "user: I am Ana\n\nassistant: Hello\n\nuser: Who am I?"


def test_context_tool_calls_and_usage_come_back_with_the_text(answer):
    result = answer("""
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
    assert (result.response, result.retrieved, result.cost) == ("acme: why?", ["one", "two"], 0.25)
    assert (result.tool_calls, tokens_of(result)) == ([{"name": "search", "arguments": {"q": 1}}], (7, 2, 0, 0))
    assert result.latency_ms > 0


def test_a_dry_run_imports_nothing_and_needs_a_target(workspace):
    workspace.write("app.py", "raise SystemExit('imported')")
    workspace.write("cases.json", [{"query": "q", "expected": "q"}])
    dry_run = ("run", "--dry-run", "--dataset", "cases.json", "--provider", "python")
    workspace.run(*dry_run, "--target", "app.py:answer", expect=0)
    assert "--target" in workspace.run(*dry_run, expect=2).output
