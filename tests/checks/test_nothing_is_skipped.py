"""Ways in which a wrong answer, or a looser check, could pass unseen."""

import pytest


@pytest.mark.parametrize(
    ("edited", "is_reported"),
    [("evals/helpers.py", True), ("rules/__init__.py", True), ("rules/limits.py", True), ("unrelated.py", False)],
)
def test_an_edit_to_a_module_that_a_python_check_imports_is_a_changed_check(workspace, edited, is_reported):
    files = {
        "evals/checks.py": "def is_short(answer):\n    from helpers import fits\n    return fits(answer)",
        "evals/helpers.py": "import json, rules\ndef fits(answer): return len(answer) < rules.LIMIT",
        "rules/__init__.py": "from .limits import LIMIT",
        "rules/limits.py": "LIMIT = 9",
        "unrelated.py": "",
    }
    for name, source in files.items():
        workspace.write(name, source)
    workspace.write("a.yaml", "- query: Hi")
    flags = ["--dataset", "a.yaml", "--check", "python:evals/checks.py:is_short", "--mock-response", "Hello"]
    workspace.run("run", *flags, "--out", "main.json", expect=0)
    workspace.write(edited, f"{files[edited]}\nLIMIT = 900")
    workspace.run("regression", *flags, "--baseline", "main.json", "--out", "results.json")
    concerns = [concern["rule"] for concern in workspace.json()["decision"]["concerns"]]
    assert ("loosened" in concerns) == is_reported
