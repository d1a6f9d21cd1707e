"""The search on a real model, beside leaving out one line at a time. With `-s` it prints what each found."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.local_model import local_model

EXAMPLE = Path(__file__).parent / "suite"


def test_the_example_is_a_valid_suite(workspace):
    shutil.copytree(EXAMPLE, workspace.path, dirs_exist_ok=True)
    assert "6 cases and 8 lines" in workspace.run("coverage", "--dry-run", expect=0).stdout


@pytest.mark.real
def test_the_search_finds_the_lines_that_one_at_a_time_does(workspace):
    shutil.copytree(EXAMPLE, workspace.path, dirs_exist_ok=True)
    lines, cases = workspace.read("system.txt").splitlines()[1:6], yaml.safe_load(workspace.read("cases.yaml"))
    workspace.write("system.txt", "\n".join(lines))
    workspace.write("cases.yaml", cases := [cases[0], cases[2], cases[5]])

    def run(*arguments):
        return workspace.run(*arguments, "--base-url", model.base_url, expect=0, timeout=3600).output

    def passing(without=None):
        workspace.write("fewer.txt", "\n".join(line for line in lines if line != without))
        run("run", "--system", "fewer.txt", "--threshold", 0)
        return {result["id"] for result in workspace.json()["results"] if result["passed"]}

    with local_model("smollm2-360m") as model:
        print(run("coverage", "--out", "coverage.json"), flush=True)
        usually = passing()
        needed_by = {line: usually - passing(line) for line in lines}
    print(f"One at a time, in {(len(lines) + 1) * len(cases)} calls: {needed_by}")
    found = {line["text"]: set(line["cases"]) for line in workspace.json("coverage.json")["lines"]}
    assert any(found.values()) and not all(found.values())
    assert all(found[line] <= needed_by[line] and bool(found[line]) == bool(needed_by[line]) for line in lines)


@pytest.mark.real
def test_whatever_a_small_model_drafts_the_dataset_still_passes(workspace):
    shutil.copytree(EXAMPLE, workspace.path, dirs_exist_ok=True)
    workspace.write("system.txt", "The owner is called Marta.\nThe shop is closed on Tuesdays.\n")
    workspace.write("cases.yaml", yaml.safe_dump(yaml.safe_load(workspace.read("cases.yaml"))[3:4]))
    with local_model("smollm2-360m") as model:
        print(workspace.run("draft", "--base-url", model.base_url, expect=0, timeout=3600).output)
        workspace.run("run", "--base-url", model.base_url, "--threshold", 1, expect=0, timeout=3600)
    print(workspace.read("cases.yaml"))
