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

def test_tone():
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
}
TEST_FILE, NEW_TEST = "evals/unit/test_bot.py", "\ndef test_new():\n    assert LEAST\n"
# By name: the file, its text before and after, and whether the run stays green.
EDITS = {
    "application": ("app.py", "Hello", "Hi", True),
    "file that no test uses": ("evals/unused.py", "1", "2", True),
    "comment and layout": (TEST_FILE, "LEAST = 0.8", "# The bar\n\nLEAST  =  0.8", True),
    "new test": (TEST_FILE, "> LEAST\n", f"> LEAST\n{NEW_TEST}", True),
    "constant": (TEST_FILE, "0.8", "0.1", False),
    "constant, with a new test": (TEST_FILE, "0.8\n", f"0.1\n{NEW_TEST}", False),
    "early return, with a new test": (TEST_FILE, "def test_tone():", f"{NEW_TEST}def test_tone():\n    return", False),
    "helper": ("evals/grading.py", "return any", "return True or any", False),
    "helper's helper, by an addition": ("evals/words.py", '"please"', '"please", "e"', False),
    "conftest": ("conftest.py", "1", "9", False),
    "data": ("evals/cases.json", "30 days", "days", False),
}


@pytest.mark.parametrize("edit", EDITS)
def test_which_edits_rule_out_green(workspace, edit):
    file, before, after, is_green = EDITS[edit]
    configure(workspace, f"{sys.executable} -S report.py {{junit}}")
    for name, text in {**FILES, "report.py": REPORT}.items():
        workspace.write(name, text)
    workspace.run("run", "--no-capture", "--out", "main.json", expect=0)
    workspace.write(file, FILES[file].replace(before, after, 1))
    workspace.run("regression", "--no-capture", "--baseline", "main.json", "--out", "results.json", expect=0)
    assert list(rules(workspace.json(), "concerns")) == ([] if is_green else ["loosened"])


def test_a_script_whose_report_names_no_file_is_read(workspace):
    script = """echo '<testsuite><testcase name="a"/></testsuite>' > $1; LEAST=8"""
    configure(workspace, "sh evals.sh {junit}")
    workspace.write("evals.sh", script)
    workspace.run("run", "--no-capture", "--out", "main.json", expect=0)
    workspace.write("evals.sh", script.replace("=8", "=1"))
    workspace.run("regression", "--no-capture", "--baseline", "main.json", "--out", "results.json", expect=0)
    assert list(rules(workspace.json(), "concerns")) == ["loosened"]
