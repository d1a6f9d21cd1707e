import re
import subprocess
from pathlib import Path

import pytest

from ciel_eval import EvalCase, assert_gate

TAGS = {"refund-1": ("slow",), "refund-2": (), "sum[1]": ("maths",), "sum1": ("maths", "slow"), "a,b": ()}
CASES = [EvalCase(name, "yes", id=name, tags=tags) for name, tags in TAGS.items()]


@pytest.mark.parametrize(
    ("flags", "picked"),
    [
        ({"only": "refund-*"}, "refund-1 refund-2"),
        ({"only": "sum[1]"}, "sum[1]"),
        ({"only": "ma*,refund-2"}, "refund-2 sum[1] sum1"),
        ({"skip": ["slow", "a,b"]}, "refund-2 sum[1]"),
        ({"only": "maths", "skip": "slow"}, "sum[1]"),
    ],
)
def test_ids_and_tags_take_globs(flags, picked):
    assert [case.id for case in assert_gate(CASES, lambda query: "yes", **flags)] == picked.split()


@pytest.mark.parametrize(
    ("flags", "cause"), [({"skip": "slwo"}, "slow"), ({"only": "x*"}, "tags"), ({"skip": "*"}, "no case")]
)
def test_a_choice_that_matches_nothing_or_leaves_nothing_is_refused(flags, cause):
    with pytest.raises(ValueError, match=cause):
        assert_gate(CASES, lambda query: "yes", **flags)


@pytest.fixture
def letters(workspace):
    workspace.write("cases.json", [{"id": name, "query": f"Say {name}", "expected": name} for name in "abc"])
    workspace.write("ciel-eval.yaml", "dataset: cases.json")


def test_last_failed_narrows_until_nothing_fails_and_then_runs_everything(workspace, letters):
    def ran(answers, *flags, expect):
        workspace.run("run", "--mock-map", ",".join(f"Say {name}={name}" for name in answers), *flags, expect=expect)
        return "".join(case["id"] for case in workspace.json()["results"])

    assert "results.json" in workspace.run("run", "--last-failed", expect=2).stderr
    assert ran("a", expect=1) == "abc"
    assert ran("ab", "--last-failed", expect=1) == "bc"
    assert ran("abc", "--last-failed", expect=0) == "c"
    assert ran("abc", "--last-failed", expect=0) == "abc"
    assert "--out" in workspace.run("regression", "--baseline", "results.json", "--last-failed", expect=2).stderr


def test_skipping_the_broken_case_is_not_safe_and_makes_no_baseline(workspace, letters):
    workspace.run("run", "--model", "mock/echo", "--out", "base.json", expect=0)
    flags = ["--mock-map", "Say a=a,Say b=b"]
    workspace.run("regression", "--baseline", "base.json", *flags, "--skip", "c", "--out", "part.json", expect=0)
    part = workspace.json("part.json")
    assert ([concern["rule"] for concern in part["decision"]["concerns"]], part["comparison"]["removed"]) == (
        ["partial"],
        [],
    )
    workspace.run("regression", "--baseline", "part.json", *flags, "--skip", "c", expect=0)
    workspace.run("regression", "--baseline", "part.json", *flags, "--skip", "b", expect=2)


def test_verbose_shows_each_answer_masked_and_defused_and_redact_beats_it(workspace, letters):
    flags, env = ["--verbose", "--mock-response", "##[error] hunter2-hunter2"], {"API_KEY": "hunter2-hunter2"}
    lines = workspace.run("run", *flags, env=env, expect=1).stderr.splitlines()
    assert len(lines) == 3 and all("***" in line and "##[" not in line for line in lines)
    lines = workspace.run("run", *flags, "--redact", expect=1).stderr.splitlines()
    assert sorted(lines) == [f"{name}: failed" for name in "abc"]


def test_the_manuals_bisect_finds_the_commit_and_skips_one_that_cannot_run(workspace):
    manual = (Path(__file__).parents[2] / "docs/debugging.md").read_text("utf-8")
    script = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)[-1].replace("/tmp/", "./scratch-")
    workspace.write("evals/cases.yaml", "- {id: refund-window, query: How long, expected: 30 days}")
    workspace.write("ciel-eval.yaml", "provider: python\ntarget: app.py:answer")

    def shell(commands):
        env = {**workspace.env, "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(
            ["sh", "-ec", commands], cwd=workspace.path, env=env, capture_output=True, text=True
        ).stdout

    shell("git init -q; git config user.name t; git config user.email t@example.com")
    for number, returned in enumerate(["'30 days'", "'30 days'", "(", "'30 days'", "'14 days'", "'14 days'"]):
        workspace.write("app.py", f"def answer(query): return {returned}  # {number}")
        shell(f"git add .; git commit -qm step-{number}; git tag v1.{number + 4}")
    assert "step-4" in shell(script).partition("is the first bad commit")[2].partition("\n\n app.py")[0]
