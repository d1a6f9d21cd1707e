"""The results in released/ were written by the first release, from the datasets beside them. Never rewrite them."""

import json
import shutil
from pathlib import Path

import pytest

from ciel_eval.datasets import load_cases

RELEASED = Path(__file__).with_name("released")
SUITES = {
    "truth": ["truth.csv"],
    "lists": ["lists.csv"],
    "deepeval": ["deepeval.csv"],
    "deepeval-redacted": ["deepeval.csv", "--redact"],
    "nested": ["nested.jsonl", "--prompt", "nested.txt", "--check", "contains:Porto"],
    "promptfoo": ["promptfoo.yaml"],
}


@pytest.fixture
def regress(workspace):
    shutil.copytree(RELEASED, workspace.path, dirs_exist_ok=True)

    def run(suite, answer, expect):
        flags = ["--dataset", *SUITES[suite], "--mock-response", answer, "--threshold", "0", "--out", "head.json"]
        workspace.run("regression", "--baseline", f"{suite}.json", *flags, expect=expect)
        return workspace.json("head.json")

    return run


@pytest.mark.parametrize("suite", SUITES)
def test_ids_are_those_of_the_first_release(suite):
    stored = json.loads((RELEASED / f"{suite}.json").read_text())["results"]
    cases = load_cases([str(RELEASED / SUITES[suite][0])], has_prompt=True).cases
    assert [case.id for case in cases] == [result["id"] for result in stored]


@pytest.mark.parametrize("suite", SUITES)
def test_every_case_is_still_compared_and_the_run_says_what_is_read_differently(regress, suite):
    head = regress(suite, "Porto", expect=0)
    comparison = head["comparison"]
    assert comparison["shared"] == len(head["results"])
    assert not any(comparison[change] for change in ("removed", "added", "edited", "broken", "fixed"))
    assert any(warning.startswith("The baseline read") for warning in head["warnings"])


@pytest.mark.parametrize("suite", ["lists", "deepeval-redacted"])
def test_a_break_at_the_time_of_the_upgrade_blocks(regress, suite):
    assert len(regress(suite, "Faro", expect=1)["comparison"]["broken"]) == 2


def test_a_chat_prompt_that_the_baseline_sent_as_text_is_pointed_out(regress, workspace):
    flags = ["--dataset", "promptfoo.yaml", "--prompt", "chat.yaml", "--mock-response", "Porto"]
    assert "as one message" in workspace.run("regression", "--baseline", "chat.json", *flags, expect=0).output


def test_compare_says_it_too(regress, workspace):
    flags = ["--dataset", "lists.csv", "--mock-response", "Porto"]
    workspace.run("run", *flags, "--out", "head.json", expect=0)
    assert "The baseline read 2 cases" in workspace.run("compare", "lists.json", "head.json", expect=0).output


def test_an_edit_of_the_column_that_became_the_reference_is_still_an_edit(regress, workspace):
    workspace.write("truth.csv", workspace.read("truth.csv").replace("Lisbon,", "Faro,"))
    assert len(regress("truth", "Porto", expect=0)["comparison"]["edited"]) == 1
