import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ciel_eval
from ciel_eval import ChatMessage, ChatRequest, MockProvider

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = "".join((DOCS / page).read_text("utf-8") for page in ("python.md", "reference/python.md"))


def test_importing_the_package_imports_nothing_else():
    program = "import sys, typing; known = set(sys.modules); import ciel_eval; print(*set(sys.modules) - known)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["ciel_eval"]


def test_every_public_name_exists_and_is_in_the_manual():
    for name in ciel_eval.__all__:
        assert getattr(ciel_eval, name).__name__ == name
        assert re.search(rf"`(await )?{name}\b", MANUAL + (DOCS / "reference.md").read_text("utf-8"))
    assert not hasattr(ciel_eval, "Absent")


def test_the_manuals_programs_run(workspace):
    workspace.write("evals/cases.yaml", "- {query: 'Capital of France?', expected: Paris}")
    workspace.write("app.py", "def answer(query): return 'It is Paris.'")
    workspace.write("test_manual.py", "\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)))
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=workspace.path, capture_output=True, text=True)
    assert "4 passed" in done.stdout, done.stdout
    assert workspace.json("results.json")["kpis"]["pass_rate"] == 1


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"response": "fixed"}, "fixed"),
        ({"mode": "echo"}, "France?"),
        ({"mode": "map", "mapping": {"spain": "Madrid", "FRANCE": "Paris"}}, "Paris"),
        ({"mode": "map", "mapping": {"ignored": "x"}, "response": "no idea"}, "no idea"),
    ],
)
def test_the_mock_provider_answers_the_last_message(options, text):
    parts = [{"type": "text", "text": "Of Fra"}, {"type": "image_url"}, {"type": "text", "text": "nce?"}]
    request = ChatRequest([ChatMessage("system", "ignored"), ChatMessage("user", parts)])
    provider = MockProvider(tenant="acme", **options)
    response = asyncio.run(provider.complete(request))
    assert response.choice.message == ChatMessage("assistant", text, metadata={"tenant": "acme"})
    assert response.metadata == {"provider": "mock", "mode": provider.mode, "tenant": "acme"}
    assert asyncio.run(provider.stream(request)) == (response,)


def test_the_mock_provider_names_its_model_and_refuses_an_unknown_mode():
    assert [(model.id, model.provider) for model in asyncio.run(MockProvider(model="m").models())] == [("m", "mock")]
    with pytest.raises(ValueError, match="echo"):
        MockProvider(mode="ecko")
