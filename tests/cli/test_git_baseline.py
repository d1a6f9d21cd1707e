"""`--baseline git:REF`, in real repositories."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.sums import careless_when, write_sums

GITLAB = Path(__file__).parents[2] / "examples" / "gitlab" / ".gitlab-ci.yml"
ADDS, FORGETS = "def add(n): return n + 1", "def add(n): return n + (n != 2)"
PYTHON = {"dataset": "cases.json", "provider": "python", "target": "app.py:answer", "deterministic": True}


@pytest.fixture
def repository(workspace, tmp_path):
    workspace.path = tmp_path / "repository"
    write_sums(workspace, 5)
    workspace.write("app.py", "import sums\ndef answer(query): return str(sums.add(int(query[8])))")
    workspace.write("sums.py", ADDS)
    workspace.write("ciel-eval.yaml", PYTHON)
    workspace.write(".gitignore", "head.json\ndata/\n.venv/\ndist/\nnode_modules/\n")

    def git(*arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.test", *map(str, arguments)]
        return subprocess.check_output(command, cwd=workspace.path, env=workspace.env, text=True).strip()

    def commit(branch=None):
        git("add", "-A")
        git("commit", "-qm", "A change", "--allow-empty")
        if branch:
            git("checkout", "-qb", branch)

    def compare(*flags, expect, **options):
        workspace.done = workspace.run(
            "regression", "--baseline", "git:main", "--out", "head.json", *flags, expect=expect, **options
        )
        return workspace.json("head.json")["comparison"] if expect < 2 and "--dry-run" not in flags else None

    git("init", "-qb", "main")
    workspace.git, workspace.commit, workspace.compare = git, commit, compare
    return workspace


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != "head.json"}


def test_the_merge_base_is_paid_for_once_and_the_repository_is_left_alone(repository, model):
    server = model(careless_when("Quick", wrong={1}))
    settings = {"provider": "openai", "model": "a-model", "base-url": f"{server.url}/v1", "prompt": "prompt.txt"}
    repository.write("ciel-eval.yaml", {"dataset": "cases.json", "deterministic": True, **settings})
    repository.write("prompt.txt", "Think: {input}")
    repository.commit()
    repository.git("branch", "change")
    repository.write("prompt.txt", "Main has moved on: {input}")
    repository.commit()
    repository.git("checkout", "-q", "change")
    repository.write("prompt.txt", "Quick: {input}")

    def base_calls(*flags, expect=1):
        server.calls.clear()
        repository.compare("--no-explain", *flags, expect=expect)
        assert not any("moved on" in call.prompt for call in server.calls)
        return sum("Think" in call.prompt for call in server.calls)

    before = snapshot(repository.path)
    assert (base_calls("--dry-run", expect=0), len(server.calls)) == (0, 0)
    assert base_calls("--max-calls", 2, expect=3) == 2
    assert (base_calls("--max-calls", 4, expect=3), len(server.calls)) == (3, 4)
    assert (base_calls(), repository.json("head.json")["comparison"]["broken"]) == (0, ["s1"])
    assert snapshot(repository.path) == before
    write_sums(repository, 6)
    assert base_calls() == 1


def test_show_and_last_failed_follow_a_run_that_wrote_no_file_here(repository):
    repository.run("run", expect=0)
    repository.commit("change")
    repository.write("sums.py", FORGETS)
    regression = ("regression", "--baseline", "git:main")
    repository.run(*regression, expect=1)
    assert repository.git("status", "--porcelain", "--", ".", ":(exclude)__pycache__") == "M sums.py"
    assert "broken" in repository.run("show", "s2", expect=0).stdout

    repository.write("sums.py", ADDS)
    assert "1 of 5" in repository.run(*regression, "--last-failed", expect=0).stdout
    repository.run("show", "s1", expect=2)
    repository.run("run", expect=0)
    repository.run("show", "s1", expect=0)


def test_an_earlier_commands_flags_are_not_kept_with_the_baseline(repository):
    repository.commit("change")
    repository.compare("--fail-inconclusive", expect=0)
    assert repository.compare(expect=0)["differences"] == []


def test_its_code_answers_todays_cases_and_a_removed_case_is_missed(repository):
    repository.write("cases.json", repository.json("cases.json")[3:])
    repository.commit("change")
    write_sums(repository, 4)
    repository.write("sums.py", FORGETS)
    comparison = repository.compare("--target", f"{repository.path}/app.py:answer", expect=1)
    assert (comparison["broken"], comparison["removed"]) == (["s2"], ["s4"])


def test_ignored_data_is_shared_and_said_to_be_and_built_code_is_not(repository):
    repository.write("sums.py", "def add(n): return n + int(open('data/step').read())")
    repository.write("data/step", "1")
    repository.commit("change")
    repository.compare(expect=0)
    assert any("data" in warning for warning in repository.json("head.json")["warnings"])
    repository.write("sums.py", "from dist.built import add")
    repository.write("dist/built.py", FORGETS)
    repository.git("checkout", "-q", "main")
    repository.commit()
    repository.compare(expect=2)
    assert "dist" in repository.done.stderr


def test_an_editable_install_imports_the_baselines_code(repository):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repository.path / ".venv"], check=True)
    (next(repository.path.glob(".venv/lib/*/site-packages")) / "app.pth").write_text(f"{repository.path}/lib\n")
    (repository.path / "sums.py").unlink()
    repository.write("lib/sums.py", ADDS)
    repository.commit("change")
    repository.write("lib/sums.py", FORGETS)
    assert repository.compare("--python", ".venv/bin/python", expect=1)["broken"] == ["s2"]


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_a_workspaces_package_is_the_baselines_own(repository):
    repository.write("bot.cjs", "module.exports = (query) => require('@shop/sums')(+query[8])")
    repository.write("packages/sums/index.js", "module.exports = (n) => n + 1")
    (repository.path / "node_modules/@shop").mkdir(parents=True)
    (repository.path / "node_modules/@shop/sums").symlink_to("../../packages/sums")
    repository.commit("change")
    repository.write("packages/sums/index.js", "module.exports = (n) => n + (n != 2)")
    assert repository.compare("--provider", "node", "--target", "bot.cjs", expect=1)["broken"] == ["s2"]


def test_a_submodule_is_taken_at_its_old_commit(repository, tmp_path):
    repository.commit()
    repository.git("clone", "-q", ".", tmp_path / "library")
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", tmp_path / "library", "library")
    repository.write("sums.py", "from library.sums import add")
    repository.commit("change")
    repository.write("library/sums.py", FORGETS)
    assert repository.compare(expect=1)["broken"] == ["s2"]


def test_a_baseline_that_would_run_todays_code_or_none_is_refused(repository, serve):
    repository.write("app.py", f"import sys; sys.path.insert(0, '{repository.path}')\n{repository.read('app.py')}")
    repository.commit()
    repository.write("sums.py", FORGETS)
    repository.compare(expect=2)
    assert "sums.py" in repository.done.stderr
    service = serve(None)
    repository.compare("--provider", "http", "--target", service.url, expect=2)
    assert ("same service" in repository.done.stderr, service.calls) == (True, [])
    repository.write("app.py", "def answer(query): raise KeyError('index')")
    repository.commit()
    repository.write("app.py", "def answer(query): return 'wrong'")
    repository.compare(expect=3)
    assert "index" in repository.done.stderr


def test_a_branchs_name_and_a_shallow_clone_are_explained(repository, tmp_path):
    repository.commit("change")
    repository.commit()
    assert "git:main" in repository.run("regression", "--baseline", "main", expect=2).stderr
    repository.git("clone", "-q", "--depth=1", "--no-single-branch", repository.path.as_uri(), tmp_path / "shallow")
    repository.path = tmp_path / "shallow"
    repository.compare(expect=2)
    assert "shallow" in repository.done.stderr
    repository.git("fetch", "-q", "--unshallow")
    repository.compare(expect=0)


def test_the_gitlab_example(repository):
    job = yaml.safe_load(GITLAB.read_text())["eval"]
    repository.commit("change")
    env = {
        **repository.env,
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": repository.git("rev-parse", "HEAD"),
        "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": "",
        "XDG_CACHE_HOME": job["variables"]["XDG_CACHE_HOME"].replace("$CI_PROJECT_DIR", str(repository.path)),
    }

    def pipeline():
        script = ["bash", "-ec", "\n".join(job["script"])]
        return subprocess.run(script, cwd=repository.path, env=env, capture_output=True, check=False).returncode

    assert pipeline() == 0
    assert list((repository.path / job["cache"]["paths"][0]).rglob("*.json"))
    repository.write("sums.py", FORGETS)
    assert pipeline() == 1
    assert "<failure" in repository.read(job["artifacts"]["reports"]["junit"])


@pytest.mark.parametrize("way", ["a linked flag", "the config file"])
def test_an_absolute_path_to_the_prompt_does_not_put_todays_on_both_sides(repository, tmp_path, way):
    (tmp_path / "link").symlink_to(repository.path)
    repository.write("app.py", "def answer(query, system): return str(int(query[8]) + int(system))")
    repository.write("system.txt", "1")
    in_config = {"system": str(repository.path / "system.txt")} if way == "the config file" else {}
    repository.write("ciel-eval.yaml", PYTHON | in_config)
    repository.commit("change")
    repository.write("system.txt", "2")
    flags = () if in_config else ("--system", tmp_path / "link" / "system.txt")
    assert len(repository.compare("--no-explain", *flags, expect=1)["broken"]) == 5


def test_a_prompt_that_git_ignores_is_named(repository):
    repository.write("data/prompt.txt", "{input}")
    repository.commit("change")
    repository.compare("--prompt", "data/prompt.txt", expect=0)
    assert "git ignores" in repository.done.output


def test_answers_given_under_other_variables_are_not_kept(repository):
    repository.write("sums.py", "import os\ndef add(n): return n + (n != int(os.environ.get('WEAK', -1)))")
    repository.commit("change")
    repository.compare(expect=0, env={"WEAK": "2"})
    repository.write("sums.py", FORGETS)
    assert repository.compare(expect=1)["broken"] == ["s2"]
    repository.compare(expect=1, env={"CI_JOB_ID": "7"})
    assert "Baseline git:main" not in repository.done.stderr
