"""A change that lets the tests demand less is never green."""

import sys

import pytest

from tests.support.suites import configure, rules

# Stands in for a runner, which would take ten times as long to start.
REPORT = """\
import re, sys
tests = re.finditer(r"def (test_\\w+)", source := open("evals/unit/test_bot.py").read())
cases = (f'<testcase name="{one[1]}" file="evals/unit/test_bot.py" line="{source[:one.start()].count(chr(10)) + 1}"/>' for one in tests)
open(sys.argv[1], "w").write(f"<testsuite>{''.join(cases)}</testsuite>")
open("evals/scores.json", "w").write(sys.argv[1])
"""  # noqa: E501
TESTS = """\
from app import answer
from evals.grading import is_polite

LEAST = 0.8
CASES, OUTPUT = "cases.json", "scores.json"
QUESTIONS, GOLDEN, PROMPTS = "data/questions.csv", "golden", "prompts.yaml"

def test_tone():
    \"""It says please.\"""
    assert is_polite(answer("Hi")) > LEAST
"""
FILES = {
    "app.py": "def answer(question): return 'Hello, please'",
    "conftest.py": "RETRIES = 1",
    "evals/unit/test_bot.py": TESTS,
    "evals/grading.py": "from .words import POLITE\ndef is_polite(text):\n    return any(w in text for w in POLITE)",
    "evals/words.py": 'POLITE = ["please"]',
    "evals/cases.json": '[{"id": "late", "fact": "30 days"}]',
    "evals/unused.py": "SIZE = 1",
    "evals/golden/late.txt": "30 days",
    "data/questions.csv": "late,30 days",
    "prompts.yaml": "system: Be polite",
}
TEST_FILE, NEW_TEST = "evals/unit/test_bot.py", "\ndef test_new():\n    assert LEAST\n"
# By name: the file, its text before and after, and whether the run stays green.
EDITS = {
    "application": ("app.py", "Hello", "Hi", True),
    "file that no test uses": ("evals/unused.py", "1", "2", True),
    "comment and layout": (TEST_FILE, "LEAST = 0.8", "# The bar\n\nLEAST  =  0.8", True),
    "docstring and comment in a test": (TEST_FILE, 'says please."""', 'is polite."""\n    # Why', True),
    "formatter": (TEST_FILE, 'answer("Hi")', "answer(\n        'Hi',\n    )", True),
    "prompt that a test names": ("prompts.yaml", "polite", "kind", True),
    "new test, with an import": (TEST_FILE, "import answer\n", f"import MODEL, answer\n{NEW_TEST}", True),
    "new test": (TEST_FILE, "> LEAST\n", f"> LEAST\n{NEW_TEST}", True),
    "constant": (TEST_FILE, "0.8", "0.1", False),
    "constant, with a new test": (TEST_FILE, "0.8\n", f"0.1\n{NEW_TEST}", False),
    "early return, with a new test": (TEST_FILE, "def test_tone():", f"{NEW_TEST}def test_tone():\n    return", False),
    "helper": ("evals/grading.py", "return any", "return True or any", False),
    "helper's helper, by an addition": ("evals/words.py", '"please"', '"please", "e"', False),
    "conftest": ("conftest.py", "1", "9", False),
    "new conftest": ("evals/conftest.py", "", "RETRIES = 9", False),
    "golden file": ("evals/golden/late.txt", "30", "14", False),
    "data outside the tests' folder": ("data/questions.csv", "30", "14", False),
    "data": ("evals/cases.json", "30 days", "days", False),
}


def concerns_after(workspace, changed):
    configure(workspace, f"{sys.executable} -S report.py {{junit}}")
    for name, text in {**FILES, "report.py": REPORT}.items():
        workspace.write(name, text)
    workspace.run("run", "--no-capture", "--out", "main.json", expect=0)
    for name, text in changed.items():
        workspace.write(name, text)
    workspace.run("regression", "--no-capture", "--baseline", "main.json", "--out", "results.json", expect=0)
    return list(rules(workspace.json(), "concerns"))


@pytest.mark.parametrize("edit", EDITS)
def test_which_edits_rule_out_green(workspace, edit):
    file, before, after, is_green = EDITS[edit]
    changed = {file: FILES.get(file, "").replace(before, after, 1)}
    assert concerns_after(workspace, changed) == ([] if is_green else ["loosened"])


def test_a_new_test_does_not_excuse_lines_added_to_a_helper(workspace):
    helper = FILES["evals/grading.py"].replace("(text):", "(text):\n    if text:\n        return 1")
    assert concerns_after(workspace, {"evals/grading.py": helper, TEST_FILE: TESTS + NEW_TEST}) == ["loosened"]


@pytest.mark.parametrize(("least", "concerns"), [("0.8", []), ("0.1", ["loosened"])])
def test_a_moved_file_is_compared_with_its_old_self(workspace, least, concerns):
    moved = "evals/test_tone.py"
    changed = {moved: TESTS.replace("0.8", least), "report.py": REPORT.replace(TEST_FILE, moved)}
    assert concerns_after(workspace, changed) == concerns


def test_a_script_whose_report_names_no_file_is_read(workspace):
    script = """echo '<testsuite><testcase name="a"/></testsuite>' > $1; LEAST=8"""
    configure(workspace, "sh evals.sh {junit}")
    workspace.write("evals.sh", script)
    workspace.run("run", "--no-capture", "--out", "main.json", expect=0)
    workspace.write("evals.sh", script.replace("=8", "=1"))
    workspace.run("regression", "--no-capture", "--baseline", "main.json", "--out", "results.json", expect=0)
    assert list(rules(workspace.json(), "concerns")) == ["loosened"]
