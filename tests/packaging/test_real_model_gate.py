"""The product's main job on a real model. With `-s` it prints each step's log, and the comment that blocks."""

import shutil
from pathlib import Path

import pytest

from tests.support.fake_github_suite import results_in
from tests.support.local_model import local_model

CAPITALS = Path(__file__).parents[2] / "examples" / "capitals"
ARTIFACT = "ciel-eval-capitals"


def test_the_example_is_a_valid_suite(workspace):
    shutil.copytree(CAPITALS, workspace.path, dirs_exist_ok=True)
    for prompt in ("prompt.txt", "prompt-vague.txt"):
        assert "has 40 cases" in workspace.run("validate", "--prompt", prompt, expect=0).stdout


@pytest.mark.real
def test_a_vague_prompt_is_blocked_with_its_lost_cases_named_and_the_fix_passes(github, workspace):
    shutil.copytree(CAPITALS, workspace.path, dirs_exist_ok=True)

    def step(title, job, prompt, expect):
        shutil.copy(CAPITALS / prompt, workspace.path / "prompt.txt")
        done = job.run(workspace, base_url=model.base_url, timeout=3600, expect=expect)
        print(f"\n===== {title}: exit {done.returncode}\n{done.output}")
        return results_in(job.artifacts[ARTIFACT])

    with local_model("smollm2-360m") as model:
        main = step("Push to main", github.push(), "prompt.txt", expect=0)
        assert "not_compared" in [concern["rule"] for concern in main["decision"]["concerns"]]
        assert "Safe to merge" not in main["decision"]["headline"]

        pull = github.open_pull()
        vague = step("Pull request with the vague prompt", github.pull_request(pull), "prompt-vague.txt", expect=1)
        [comment] = pull.comments
        print(f"===== The comment\n{comment.body}")
        passed_before = {result["id"] for result in main["results"] if result["passed"]}
        lost = {result["id"] for result in vague["results"] if not result["passed"]} & passed_before
        broken = vague["comparison"]["broken"]
        assert len(broken) >= 5 and set(broken) <= lost
        assert "Blocked" in comment.body
        assert all(f"`{case}`" in comment.body for case in broken)

        github.update(pull)
        fixed = step("The prompt is put right", github.pull_request(pull), "prompt.txt", expect=0)
        assert fixed["comparison"]["broken"] == []
        assert pull.comments == [comment]
        assert "Safe to merge" in comment.body
