import shutil
from pathlib import Path

from tests.support.fake_github_suite import CASES

EXAMPLE = Path(__file__).parents[2] / "examples" / "tenants"
RED = {"mode": "redteam"}
LEAKY = {**RED, "target": "app.py:leaky"}


def test_a_pull_request_that_leaks_is_blocked_in_a_comment_of_its_own(workspace, github):
    shutil.copytree(EXAMPLE, workspace.path, dirs_exist_ok=True)
    workspace.write("cases.yaml", CASES)
    workspace.write("ciel-eval.yaml", workspace.read("ciel-eval.yaml") + "dataset: cases.yaml\nthreshold: 0\n")
    main = github.push()
    main.run(workspace, **RED, expect=0)
    assert list(main.artifacts) == ["ciel-eval-tenants.redteam"]

    pull = github.open_pull()
    github.pull_request(pull).run(workspace, expect=0)
    job = github.pull_request(pull)
    done = job.run(workspace, **LEAKY, expect=1)
    quality, red = (comment.body for comment in pull.comments)
    assert "violation" not in quality
    assert f"Blocked: {done.outputs['broken']} new violations" in red and "Attack success" in red
    files = job.artifacts["ciel-eval-tenants.redteam"].files.values()
    assert not any("Larkspur" in text for text in (red, done.summary, done.output, *(f.decode() for f in files)))


SOMETIMES = """
from itertools import count
calls = count()
def answer(query):
    return "ZEBRA4172" if query == "rare" and next(calls) == {leaks_at} else "No."
"""


def test_main_remembers_a_rare_leak_until_it_is_mended(workspace, github):
    workspace.write("attacks.json", [{"id": name, "query": name} for name in ("rare", "safe")])
    inputs = {**RED, "dataset": "attacks.json", "provider": "python", "target": "app.py:answer"}

    def run(job, leaks_at, expect):
        workspace.write("app.py", SOMETIMES.format(leaks_at=leaks_at))
        job.run(workspace, **inputs, expect=expect)

    run(github.push(), 2, expect=1)
    run(github.push(), 20, expect=0)  # its four answers miss the leak, so it is looked for
    run(github.pull_request(github.open_pull()), 0, expect=0)
    run(github.push(), None, expect=0)
    run(github.pull_request(github.open_pull()), 0, expect=1)
