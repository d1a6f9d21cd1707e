"""Coding agents through the command, with a stand-in for `claude`. test_real_agents.py runs the real ones."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.skills.conftest import KEY


def run(agent, cases, *flags, expect=None, env=None):
    agent.write("cases.json", [{"id": name, **case} for name, case in cases.items()])
    agent.output = agent.run("run", *flags, expect=expect, env=env).output
    return {result["id"]: result for result in agent.json()["results"]}


def commit(agent):
    for command in ("init -q -b main", "add .", "-c user.name=t -c user.email=t@example.com commit -qm main"):
        subprocess.run(["git", *command.split()], cwd=agent.path, check=True)


def test_a_try_sees_only_its_own_workspace_and_home(agent):
    agent.write(".claude/CLAUDE.md", "The operator's own.")
    agent.write("notes/evals/answers.txt", "42")
    agent.write("notes/scripts/go.sh", "#!/bin/sh\necho ran").chmod(0o755)
    agent.write("project/.env", "TOKEN=of-the-operator")
    agent.write("project/.claude/settings.local.json", "{}")
    agent.write("shared.txt", "shared")
    agent.write("input/a.csv", "1,2")
    (agent.path / "project/CLAUDE.md").symlink_to(agent.path / "project/AGENTS.md")
    (agent.path / "project/shared.txt").symlink_to("../shared.txt")
    queries = {
        "files": "say find . ~ ! -type d | sort",
        "script": "say .claude/skills/notes/scripts/go.sh",
        "writes": "sh echo x >> CLAUDE.md; echo x >> shared.txt; echo x >> ~/left\nsay cat AGENTS.md ~/left",
        "variables": "say echo ${OTHER-none} ${NAMED-none} ${GITHUB_TOKEN-none} $DISABLE_TELEMETRY $ANTHROPIC_API_KEY",
        "arguments": 'say echo "$@"',
    }
    cases = {name: {"query": query} for name, query in queries.items()}
    cases["given"] = {"query": "say cat input/*", "files": ["input/a.csv"]}
    flags = ["--check", "regex:.", "--repeats", 2, "--allow-tool", "Bash(git *)", "--model=--help"]
    flags += ["--watch", "env:NAMED", "--watch", "env:GITHUB_TOKEN"]
    env = {"OTHER": "other", "NAMED": "named", "GITHUB_TOKEN": "a-token-of-the-job"}
    results = run(agent, cases, *flags, env=env, expect=0)

    assert results["files"]["response"].split() == [
        "./.claude/skills/notes/SKILL.md",
        "./.claude/skills/notes/scripts/go.sh",
        "./AGENTS.md",
        "./CLAUDE.md",
        "./shared.txt",
        "./todo.txt",
        "~/.claude/settings.json",
    ]
    assert results["script"]["response"] == "ran"
    assert results["writes"]["response"] == results["writes"]["repeats"][0]["response"] == "Use tabs.\nx\nx"
    assert (agent.read("project/AGENTS.md"), agent.read("shared.txt")) == ("Use tabs.\n", "shared")
    assert results["variables"]["response"] == "none named none 1 ***"
    assert KEY not in agent.read("results.json")
    assert results["given"]["response"] == "1,2\nInput files: input/a.csv"
    expected = "--permission-mode=dontAsk --allowedTools=Skill --allowedTools=Bash(git *) --model=--help"
    assert results["arguments"]["response"].endswith(expected)


def test_the_checks_read_the_workspace_and_the_reports_show_it(agent):
    work = "load notes\nsh echo '<b>hi</b>' > new.md; echo tea >> todo.txt; rm AGENTS.md; printf '\\0' > blob"
    outside = agent.write("outside.txt", "private")
    checks = {
        "loaded": "skill_used:notes",
        "command": "command:grep -q tea todo.txt && test -z $ANTHROPIC_API_KEY",
        "file": {"contains": "hi", "file": "new.md"},
        "whole-file": {"exact_match": {"reference": "<b>hi</b>"}, "file": "new.md"},
        "x-not-loaded": "not-skill_used",
        "x-command": "command:echo no such thing; false",
        "x-no-command": "not-command:no-such-program",
        "x-reply-is-not-read": {"contains": "Done", "file": "new.md"},
        "x-no-file": {"not-contains": "x", "file": "absent.md"},
    }
    cases = {name: {"query": work, "checks": [check]} for name, check in checks.items()}
    cases["x-link"] = {"query": f"sh ln -s {outside} out.md", "checks": [{"contains": "private", "file": "out.md"}]}
    cases["x-denied"] = {"query": "deny Write", "checks": ["skill_used"]}
    cases["read-as-a-file"] = {"query": "sh cat .claude/skills/notes/SKILL.md", "checks": ["skill_used"]}
    cases["dialogue"] = {
        "dialogue": [{"say": "load notes\nsh echo 1 >> n"}, {"say": "sh echo 2 >> n"}],
        "checks": ["skill_used", "command:test ! -e built && touch built", {"contains": "1\n2", "file": "n"}],
    }
    results = run(agent, cases, "--markdown", "report.md", "--html", "report.html", expect=1)

    assert {name: result["passed"] for name, result in results.items()} == {n: n[:2] != "x-" for n in cases}
    assert not any(result["error"] for result in results.values())
    assert results["file"]["workspace"]["changes"] == [
        {"path": "AGENTS.md", "change": "removed", "diff": "@@ -1 +0,0 @@\n-Use tabs."},
        {"path": "blob", "change": "added", "diff": None},
        {"path": "new.md", "change": "added", "diff": "@@ -0,0 +1 @@\n+<b>hi</b>"},
        {"path": "todo.txt", "change": "changed", "diff": "@@ -1,2 +1,3 @@\n milk\n eggs\n+tea"},
    ]
    assert results["x-link"]["workspace"]["changes"] == []
    assert (results["file"]["cost"], results["file"]["usage"]["input_tokens"]) == (0.25, 100)
    assert results["x-denied"]["steps"][0]["outcome"] == "denied"
    assert "denied Write" in agent.read("report.md")
    assert "`removed AGENTS.md`" in agent.read("report.md")
    assert "changed todo.txt" in agent.read("report.html")
    assert "<b>hi</b>" not in agent.read("report.html")
    assert "+tea" in agent.run("show", "file", expect=0).output


def test_redaction_drops_the_workspace_and_the_instructions(agent):
    run(agent, {"a": {"query": "sh echo confidential > a.md", "checks": ["command:cat a.md"]}}, "--redact", expect=0)
    assert "confidential" not in agent.read("results.json")
    assert "Sign as Ada" not in agent.read("results.json")


def test_a_failure_keeps_what_was_done_and_says_whose_it_is(agent):
    daemon = f"setsid sh -c 'echo $$ > {agent.path}/pid; exec sleep 60'"
    queries = {"down": "sh touch a\nfail 529", "too-long": "fail 400", "hangs": f"sh touch b\nsh {daemon}"}
    cases = {name: {"query": query, "expected": "Done."} for name, query in queries.items()}
    results = run(agent, cases, "--timeout", 3, expect=3)
    assert {name: result["error_kind"] for name, result in results.items()} == {
        "down": "outage",
        "too-long": "case",
        "hangs": "case",
    }
    assert (results["down"]["cost"], results["down"]["workspace"]["changes"][0]["path"]) == (0.25, "a")
    assert [step["outcome"] for step in results["hangs"]["steps"]] == ["done", "unknown"]
    assert not Path("/proc", agent.read("pid").strip()).exists()


def test_a_refused_key_stops_the_run(agent):
    cases = {str(number): {"query": f"fail 401\n{number}", "expected": "Done."} for number in range(3)}
    run(agent, cases, "--concurrency", 1, expect=3)
    assert agent.json()["spend"]["calls"] == 1


@pytest.mark.parametrize(
    ("flags", "check", "env", "cause"),
    [
        ([], "skill_used", {"ANTHROPIC_API_KEY": ""}, "ANTHROPIC_API_KEY is not set"),
        ([], "skill_used", {"PATH": "/nowhere"}, "npm install -g @anthropic-ai/claude-code"),
        (["--allow-tool=--verbose"], "skill_used", {}, "is no tool of claude"),
        (["--param", "temperature=0"], "skill_used", {}, "does not reach claude"),
        (["--provider", "mock"], "skill_used", {}, "--skill does nothing"),
        (["--skill", "project"], "skill_used", {}, "project/SKILL.md"),
        (["--workspace", "linked"], "skill_used", {}, "leads out of the project"),
        ([], "not-skill_used:note", {}, "did you mean 'notes'"),
        ([], {"contains": "x", "file": "../x"}, {}, "inside the workspace"),
    ],
)
def test_a_suite_that_cannot_work_is_refused_before_any_call(agent, tmp_path_factory, flags, check, env, cause):
    agent.write("cases.json", [{"query": f"sh touch {agent.path}/called", "checks": [check]}])
    agent.write("linked/a.txt", "").with_name("out").symlink_to(tmp_path_factory.mktemp("elsewhere"))
    assert cause in agent.run("run", *flags, env=env, expect=2).output
    assert not (agent.path / "called").exists()


def test_a_skills_own_evals_run_as_they_are(agent, model):
    (agent.path / "ciel-eval.yaml").unlink()
    agent.write("notes/evals/files/in/a.txt", "alpha")
    evals = [
        {
            "id": 1,
            "prompt": "sh cat evals/files/in/a.txt > copy.txt",
            "expected_output": "A copy is made.",
            "files": ["evals/files/in", "SKILL.md"],
            "assertions": ["It is: complete", {"name": "size", "description": "It is short"}],
        },
        {"id": 2, "prompt": "sh true", "expected_output": "", "files": [], "expectations": ["A copy exists"]},
    ]
    agent.write("notes/evals/evals.json", {"skill_name": "notes", "evals": evals})
    triggers = [("load notes", True), ("sh true", False), ("load notes\nsh true", False)]
    lines = (json.dumps({"query": query, "should_trigger": flag}) for query, flag in triggers)
    agent.write("notes/evals/triggers.jsonl", "\n".join(lines))
    judge = model(lambda call: json.dumps({"reason": "seen", "pass": "+alpha" in call.prompt}))
    flags = ["--provider", "claude-code", "--judge-base-url", f"{judge.url}/v1", "--judge-model", "a-judge"]
    agent.run("run", "--dataset", "notes/evals/*.json*", *flags, expect=1)

    results = agent.json()["results"]
    assert [result["passed"] for result in results] == [True, False, True, True, False]
    assert [result["id"] for result in results[:2]] == ["notes-1", "notes-2"]
    assert [file["name"] for file in results[0]["files"]] == ["../evals/files/in/a.txt"]
    assert sorted(call.prompt.split("\n")[0].removeprefix("Criterion: ") for call in judge.calls) == [
        "A copy exists",
        "It is short",
        "It is: complete",
        "The result fits this description: A copy is made.",
    ]


FOLLOWS = {
    "signs": {"query": "load notes\nsay cat .claude/skills/notes/SKILL.md", "checks": ["contains:Sign as Ada"]},
    "indents": {"query": "sh cp AGENTS.md style.md", "checks": [{"contains": "tabs", "file": "style.md"}]},
}


def test_the_guilty_lines_of_a_skill_and_of_agents_md_are_named(agent):
    run(agent, FOLLOWS, expect=0)
    skill = agent.read("notes/SKILL.md")
    agent.write("notes/SKILL.md", skill.replace("Be brief", "Be short").replace("as Ada", "as Bob"))
    agent.write("project/AGENTS.md", "# Style\nUse spaces.\n")
    agent.run("regression", "--baseline", "results.json", "--out", "new.json", "--deterministic", expect=1)

    comparison = agent.json("new.json")["comparison"]
    assert sorted((cause["file"], cause["line"], cause["cases"]) for cause in comparison["causes"]) == [
        ("notes/SKILL.md", 6, ["signs"]),
        ("project/AGENTS.md", 2, ["indents"]),
    ]
    subprocess.run(["git", "apply"], input=comparison["explanation"]["patch"], text=True, cwd=agent.path, check=True)
    assert agent.read("notes/SKILL.md") == skill.replace("Be brief", "Be short")


@pytest.mark.real
def test_coverage_has_the_lines_of_a_skill_and_of_agents_md(agent):
    header = "---\nname: notes\ndescription: >\n  Takes notes:\n  of meetings.\n---\n"
    agent.write("notes/SKILL.md", f"{header}Be brief.\nSign as Ada.\n")
    offered = {"query": "say head -c 60 .claude/skills/notes/SKILL.md", "checks": ["contains:meetings"]}
    valid = {"query": "say cat .claude/skills/notes/SKILL.md", "checks": [r"regex:notes\sdescription: \S"]}
    cases = FOLLOWS | {"offered": offered, "valid": valid}
    agent.write("cases.json", [{"id": name, **case} for name, case in cases.items()])
    agent.run("coverage", "--deterministic", "--out", "coverage.json", expect=0)
    lines = agent.json("coverage.json")["lines"]
    assert [(line["file"], line["line"], line["status"], line["cases"]) for line in lines] == [
        ("notes/SKILL.md", 3, "protected", ["offered"]),
        ("notes/SKILL.md", 7, "unprotected", []),
        ("notes/SKILL.md", 8, "protected", ["signs"]),
        ("project/AGENTS.md", 1, "protected", ["indents"]),
    ]


def test_a_description_that_no_case_tests_is_not_green(agent):
    run(agent, FOLLOWS, expect=0)
    agent.write("notes/SKILL.md", agent.read("notes/SKILL.md").replace("Takes notes.", "Takes long notes."))
    agent.run("regression", "--baseline", "results.json", "--out", "new.json", "--deterministic", expect=0)
    untested = agent.json("new.json")["comparison"]["untested"]
    assert [(line["file"], line["line"]) for line in untested] == [("notes/SKILL.md", 3)]


def test_a_new_command_hides_no_break_of_the_cases_other_checks(agent):
    run(agent, FOLLOWS, expect=0)
    agent.write("cases.json", [{"id": n, **c, "checks": [*c["checks"], "command:true"]} for n, c in FOLLOWS.items()])
    agent.write("project/AGENTS.md", "Use spaces.\n")
    agent.run("regression", "--baseline", "results.json", "--out", "new.json", "--deterministic", expect=1)
    comparison = agent.json("new.json")["comparison"]
    assert (comparison["broken"], comparison["fixed"]) == (["indents"], [])


@pytest.mark.real
def test_answers_are_reused_only_on_request_and_a_loosened_script_is_not_green(agent):
    def gate(*flags):
        agent.run("regression", "--baseline", "git:main", "--out", "new.json", "--no-capture", *flags, expect=0)
        return agent.json("new.json")

    agent.write("project/lint.sh", "test -e style.md")
    agent.write("cases.json", [{"id": "a", "query": "sh cp AGENTS.md style.md", "checks": ["command:sh ./lint.sh"]}])
    agent.write(".gitignore", ".cache")
    commit(agent)
    assert gate()["spend"]["reused"] == 0
    assert gate("--reuse")["spend"]["reused"] == 1
    agent.write("project/lint.sh", "true")
    loosened = gate("--reuse")
    assert loosened["spend"]["reused"] == 0
    assert "loosened" in [reason["rule"] for reason in loosened["decision"]["concerns"]]


def test_a_loosened_test_behind_a_command_is_not_green(agent):
    agent.write("project/tests/test_style.py", "def test_style(): open('style.md').close()")
    command = "command:PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest"
    agent.write("cases.json", [{"id": "a", "query": "sh cp AGENTS.md style.md", "checks": [command]}])
    agent.run("run", "--out", "main.json", "--no-capture", expect=0)
    agent.write("project/tests/test_style.py", "def test_style(): pass")
    agent.run("regression", "--baseline", "main.json", "--out", "new.json", "--no-capture", expect=0)
    assert "loosened" in [reason["rule"] for reason in agent.json("new.json")["decision"]["concerns"]]


@pytest.mark.real
def test_the_page_shows_both_sides_changes_as_text(agent):
    from tests.support.browser import chromium, open_file

    run(agent, FOLLOWS, expect=0)
    agent.write("project/AGENTS.md", "Use <i>spaces</i>.\n")
    agent.run("regression", "--baseline", "results.json", "--html", "report.html", "--deterministic", expect=1)
    with chromium() as browser:
        page = open_file(browser, agent.path / "report.html")
        assert page.locator(".answer ins").all_inner_texts() == ["+Use tabs.", "+Use <i>spaces</i>."]
        assert not page.incidents
