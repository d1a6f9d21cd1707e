import pytest

from ciel_eval import UsageError
from tests.support.loopback import Respond

CASES = "- {query: 'Capital of France?', expected: Paris, context: Paris is the capital.}"
RUN = ("run", "--dataset", "cases.yaml", "--provider")


@pytest.fixture(autouse=True)
def cases(workspace):
    workspace.write("cases.yaml", CASES)


def test_a_python_target_that_cannot_be_imported_is_exit_2(workspace):
    workspace.write("app.py", "print('::error::planted')\nimport absent_package")
    output = workspace.run(*RUN, "python", "--target", "app.py:answer", expect=2).output
    assert "app.py:2: ModuleNotFoundError" in output and "planted" not in output


def test_a_broken_case_shows_how_its_context_changed(workspace):
    source = "def answer(query): return {'text': 'Paris', 'context': ['Paris is on the Seine']}"
    target = ("python", "--target", "app.py:answer", "--deterministic")
    workspace.write("app.py", source)
    workspace.run(*RUN, *target, expect=0)
    workspace.write("app.py", source.replace("Paris", "Rouen"))
    workspace.run("regression", "--baseline", "results.json", "--markdown", "report.md", *RUN[1:], *target, expect=1)
    assert all(f"{city} is on the Seine" in workspace.read("report.md") for city in ("Paris", "Rouen"))


@pytest.mark.parametrize(
    ("target", "provider"),
    [
        ("http://localhost:8000/ask?a=b:c", "http"),
        ("localhost:8000/ask", "http"),
        ("app.py:answer", "python"),
        ("pkg.mod:bot.answer", "python"),
        ("src/bot.ts:answer", "node"),
        ("bot.mjs", "node"),
        ("./bot.sh", "command"),
        ("./bot.js", "command"),
        ("node bot.js", "command"),
        ("npm run eval:bot", "command"),
    ],
)
def test_a_targets_form_names_its_provider(ask, target, provider):
    with pytest.raises(UsageError, match=f"the {provider} provider"):  # it is refused before anything is run
        ask(target=target, mock_response="a")


def test_an_executable_script_is_a_target(workspace):
    workspace.write("bot.sh", "#!/bin/sh\necho Paris").chmod(0o755)
    workspace.run("run", "--dataset", "cases.yaml", "--target", "./bot.sh", expect=0)


def test_a_command_can_report_its_tool_calls(workspace):
    workspace.write("reply.json", {"say": "Paris", "tool_calls": [{"name": "atlas"}]})
    target = ("command", "--target", "cat reply.json", "--answer-path", "say")
    workspace.run(*RUN, *target, "--check", "exact_match", "--check", "tool_called:atlas", expect=0)


def test_a_service_gets_the_context_apart_from_the_query(workspace, serve):
    service = serve(lambda call: Respond({"answer": "Paris"}))
    workspace.run(*RUN, "http", "--target", service.url, "--body", '{"q": "{{ absent }}"}', expect=2)
    workspace.run(*RUN, "http", "--target", service.url, expect=0)
    assert [call.json for call in service.calls] == [
        {"query": "Capital of France?", "context": "Paris is the capital."}
    ]
