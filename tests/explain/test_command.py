"""The search as users meet it: in `regression` and in the Action."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.local_model import local_model
from tests.support.loopback import chat

GUILTY = "Quote the policy's numbers exactly."
OLD = f"You answer for a shop.\nBe brief.\n{GUILTY}\nNever guess.\n\nQuestion: {{input}}\n"
NEW = "You answer for a small shop.\nBe brief.\nNever guess.\nSay hello first.\n\nQuestion: {input}\n"
CASES = [
    {"id": f"{kind}-{n}", "query": f"{kind} {n}", "expected": "ok"} for kind in ("number", "plain") for n in range(3)
]
CASES.append({"id": "greeting", "query": "greeting", "expected": "ok"})
BROKEN = ["number-0", "number-1", "number-2"]


def reply(text):
    needed = GUILTY if "Question: number" in text else "Say hello" if "Question: greeting" in text else ""
    return "ok" if needed in text.partition("Question:")[0] else "wrong"


@pytest.fixture
def server(workspace, model):
    server = model(lambda call: reply(call.prompt))
    settings = {"provider": "openai", "base-url": f"{server.url}/v1", "model": "m"}
    workspace.write("ciel-eval.yaml", {"dataset": "cases.yaml", "prompt": "evals/prompt.txt", **settings})
    workspace.write("cases.yaml", CASES)
    workspace.write("evals/prompt.txt", OLD)
    return server


def blocked(workspace, *flags):
    workspace.run("regression", "--baseline", "main.json", "--out", "now.json", *flags, expect=1)
    return workspace.json("now.json")


def test_the_guilty_line_is_named_and_its_patch_repairs_the_cases(workspace, server):
    workspace.run("run", "--out", "main.json", expect=0)
    workspace.write("evals/prompt.txt", NEW)
    quiet, results = blocked(workspace, "--no-explain"), blocked(workspace)
    [cause], explanation = results["comparison"]["causes"], results["comparison"]["explanation"]
    assert [cause[key] for key in ("in", "removed", "added", "cases")] == ["prompt", [GUILTY], [], BROKEN]
    assert explanation["still_fixed"] == ["greeting"]
    assert 0 < results["spend"]["calls"] - quiet["spend"]["calls"] == explanation["calls"] <= 80
    assert (quiet["comparison"]["causes"], quiet["decision"]["failures"]) == ([], results["decision"]["failures"])

    tight = blocked(workspace, "--max-calls", str(quiet["spend"]["calls"] + 5))
    assert (tight["aborted"], tight["comparison"]["causes"]) == (None, [])
    assert tight["comparison"]["explanation"]["stopped"]

    assert blocked(workspace, "--redact")["comparison"]["causes"][0]["cases"] == BROKEN
    assert "numbers exactly" not in workspace.read("now.json")

    subprocess.run(["git", "apply"], input=explanation["patch"].encode(), cwd=workspace.path, check=True)
    workspace.run("regression", "--baseline", "main.json", "--out", "next.json", expect=0)
    comparison = workspace.json("next.json")["comparison"]
    assert (comparison["broken"], comparison["fixed"], comparison["explanation"]) == ([], ["greeting"], None)


def test_a_parameter_is_named_and_the_innocent_prompt_is_not(workspace, server):
    server.handle = chat(lambda call: "wrong" if call.json.get("max_tokens") == 1 else "ok")
    workspace.run("run", "--param", "max_tokens=9", "--out", "main.json", expect=0)
    workspace.write("evals/prompt.txt", NEW)
    comparison = blocked(workspace, "--param", "max_tokens=1")["comparison"]
    assert [(cause["in"], cause["added"]) for cause in comparison["causes"]] == [("params", ["max_tokens: 1"])]
    assert comparison["explanation"]["patch"] is None


@pytest.mark.parametrize(("code", "causes"), [("'exactly' in system", 1), ("False", 0)])
def test_a_targets_system_prompt_is_blamed_unless_its_code_is_at_fault(workspace, code, causes):
    def write(condition, system):
        workspace.write("app.py", f"def answer(query, system):\n    return 'ok' if {condition} else 'wrong'\n")
        workspace.write("system.txt", system)

    settings = {"provider": "python", "target": "app.py:answer", "system": "system.txt", "deterministic": True}
    workspace.write("ciel-eval.yaml", {"dataset": "cases.yaml", **settings})
    workspace.write("cases.yaml", CASES)
    write("'exactly' in system", f"Be brief. {GUILTY} Never guess.")
    workspace.run("run", "--out", "main.json", expect=0)
    write(code, "Be very brief. Never guess.")
    comparison = blocked(workspace)["comparison"]
    assert [(cause["in"], cause["removed"]) for cause in comparison["causes"]] == [("system", [GUILTY])] * causes
    assert len(comparison["explanation"]["unexplained"]) == (0 if causes else len(CASES))


def test_the_action_marks_the_guilty_line_and_an_accepted_change_is_not_searched(github, workspace, server):
    github.push().run(workspace, expect=0)
    workspace.write("evals/prompt.txt", NEW)
    pull = github.open_pull()
    done = github.pull_request(pull).run(workspace, expect=1)
    [note] = [note for note in done.annotations if note.properties.get("file") == "evals/prompt.txt"]
    assert (note.properties["line"], note.properties["title"]) == ("3", "This edit broke 3 cases")
    assert GUILTY in note.message
    assert f"\n+{GUILTY}\n" in pull.comments[0].body
    done = github.label(pull, "ciel-eval:accept").run(workspace, expect=0)
    assert workspace.json(done.outputs["results-path"])["comparison"]["explanation"] is None


@pytest.mark.real
def test_on_a_real_model_the_vague_question_is_named_among_harmless_edits(workspace):
    """With `-s` it prints the report."""
    shutil.copytree(Path(__file__).parents[2] / "examples" / "capitals", workspace.path, dirs_exist_ok=True)
    with local_model("smollm2-360m") as model:
        flags = ("--base-url", model.base_url)
        workspace.run("run", *flags, "--out", "main.json", expect=0, timeout=3600)
        workspace.write("prompt.txt", workspace.read("prompt-vague.txt"))
        workspace.write("system.txt", "You teach geography.\nAnswer in one very short sentence.\nBe accurate.\n")
        flags += ("--param", "seed=7", "--baseline", "main.json", "--out", "now.json")
        print(workspace.run("regression", *flags, expect=1, timeout=3600).output)
    comparison = workspace.json("now.json")["comparison"]
    print(comparison["causes"], comparison["explanation"])
    chief = comparison["causes"][0]
    assert (chief["in"], chief["added"]) == ("prompt", ["Name a city in {input}."])
    assert not chief["together"]
    assert 2 * len(chief["cases"]) > len(comparison["broken"])


def test_a_line_that_only_moved_is_said_to_have_moved(workspace, server):
    workspace.run("run", "--out", "main.json", expect=0)
    workspace.write("evals/prompt.txt", OLD.replace(f"{GUILTY}\n", "") + f"{GUILTY}\n")
    causes = blocked(workspace, "--markdown", "comment.md")["comparison"]["causes"]
    assert [cause["moved"] for cause in causes] == [True]
    assert "Moving" in workspace.read("comment.md") and "Removing" not in workspace.read("comment.md")
