"""`--baseline git:REF`, in real repositories."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.support.sums import adder, careless_when, write_sums

GITLAB = Path(__file__).parents[2] / "examples" / "gitlab" / ".gitlab-ci.yml"
ADDS, FORGETS = "def add(n): return n + 1", "def add(n): return n + (n != 2)"
OTHER_SUM = {"query": "What is 3+1?", "expected": "4"}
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
    workspace.concerns = lambda: {
        one["rule"]: one["values"] for one in workspace.json("head.json")["decision"]["concerns"]
    }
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


def test_built_code_is_not_shared(repository):
    repository.write("sums.py", "from dist.built import add")
    repository.write("dist/built.py", FORGETS)
    repository.commit()
    repository.compare(expect=2)
    assert "dist" in repository.done.stderr


CLUTTER = (".env", ".cache/a", "logs/app.jsonl", "dev.sqlite3", "node_modules/a/a.js", "dist/a.js", "coverage/a.js")


@pytest.mark.parametrize("setup", ["", "echo >built"])
def test_ignored_files_that_main_does_not_read_leave_a_harmless_change_green(repository, setup):
    for name in CLUTTER:
        repository.write(name, "MODE=test")
    repository.write(".gitignore", "\n".join(("head.json", "built", *(name.split("/")[0] for name in CLUTTER))))
    repository.write("ciel-eval.yaml", PYTHON | {"setup": setup})
    repository.write("sums.py", f"print(file=open('logs/app.jsonl', 'a'))\n{ADDS}")
    repository.commit("change")
    repository.write("sums.py", "def add(n): return 1 + n")
    repository.compare(expect=0)
    assert repository.concerns() == {}


@pytest.mark.parametrize("step", ["open('data/1').read()", "os.listdir('data')[0]"])
def test_ignored_data_that_main_reads_rules_out_green_also_when_its_answers_were_kept(repository, step):
    repository.write("sums.py", f"import os\ndef add(n): return n + int({step})")
    repository.write("data/1", "1")
    repository.commit("change")
    for calls in (10, 5):
        repository.compare(expect=0)
        assert repository.concerns() == {"shared_files": {"files": "data"}}
        assert repository.json("head.json")["spend"]["calls"] == calls


def test_built_code_that_main_lacked_rules_out_green_if_main_failed_a_case(repository):
    repository.write("sums.py", f"try:\n    from dist.built import add\nexcept ImportError:\n    {FORGETS}")
    repository.write("dist/built.py", FORGETS)
    repository.commit("change")
    repository.compare(expect=0)
    assert repository.concerns() == {"missing_files": {"files": "dist"}}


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


def test_a_baseline_that_may_run_todays_code_or_none_is_never_green(repository, serve):
    repository.write("app.py", f"import sys; sys.path.insert(0, '{repository.path}')\n{repository.read('app.py')}")
    repository.commit()
    repository.write("sums.py", FORGETS)
    repository.compare(expect=0)
    assert repository.concerns() == {"absolute_paths": {"files": "app.py"}}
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
    assert list(repository.concerns()) == ["shared_files"]


def test_a_changed_lock_file_rules_out_green_and_our_own_outputs_do_not(repository):
    repository.write("uv.lock", "openai 1")
    repository.write(".gitignore", "head.json\nold.json\n.env\n")
    repository.write(".env", "MODE=test")
    repository.run("run", "--out", "old.json", expect=0)
    repository.commit("change")
    repository.compare(expect=0)
    assert repository.concerns() == {}
    repository.write("uv.lock", "openai 2")
    repository.compare(expect=0)
    assert repository.concerns() == {"shared_packages": {"files": "uv.lock"}}


def test_a_project_that_was_installed_as_a_copy_is_refused(repository):
    origin = {"url": repository.path.as_uri(), "dir_info": {}}
    repository.write("../site/shop-1.dist-info/direct_url.json", origin)
    repository.commit("change")
    repository.compare(expect=2, env={"PYTHONPATH": str(repository.path.parent / "site")})
    assert "pip install -e" in repository.done.stderr


def write_model_config(repository, server, **settings):
    address = {"provider": "openai", "base-url": f"{server.url}/v1"}
    repository.write("ciel-eval.yaml", {"dataset": "cases.json", **address, **settings})


def test_a_bare_model_shares_only_the_ignored_files_that_it_is_sent(repository, model):
    write_model_config(repository, model(adder()), model="large", tools="data/tools.json")
    repository.write("data/tools.json", [{"name": "add", "description": "Adds", "parameters": {"type": "object"}}])
    repository.write("dist/unrelated.txt", "")
    repository.commit("change")
    repository.compare(expect=0)
    assert repository.concerns() == {"shared_files": {"files": "data"}}


def test_a_flag_that_overrides_mains_model_says_that_both_sides_ran_it(repository, model):
    write_model_config(repository, server := model(adder()), model="large")
    repository.commit("change")
    repository.compare("--model", "cheap", expect=0)
    assert repository.concerns() == {"shared_setting": {"flag": "--model", "before": "large", "now": "cheap"}}
    assert {call.json["model"] for call in server.calls} == {"cheap"}
    assert "both sides ran with --model cheap" in repository.done.stdout.lower()


def test_mains_judge_grades_both_sides_though_the_change_moves_to_another_server(repository, model):
    def large(call):
        return (
            json.dumps({"reason": "r", "pass": "POOR" not in call.prompt}) if "Is right" in str(call.json) else "good"
        )

    cheap = model(lambda call: json.dumps({"reason": "r", "pass": True}) if "Is right" in str(call.json) else "POOR")
    shared = {"check": "rubric:Is right", "deterministic": True, "explain": False}
    write_model_config(repository, model(large), model="large", **shared)
    repository.commit("change")
    write_model_config(repository, cheap, model="cheap", **shared)
    assert len(repository.compare(expect=1)["broken"]) == 5


def test_main_is_asked_again_only_for_the_case_in_doubt_and_within_the_estimate(repository, tmp_path):
    log = tmp_path / "calls"
    noting = f"def add(n):\n    print('SIDE', n, file=open({str(log)!r}, 'a'))\n    return "
    repository.write("ciel-eval.yaml", PYTHON | {"deterministic": False})
    repository.write("sums.py", noting.replace("SIDE", "main") + "n + 1")
    repository.commit("change")
    repository.write("sums.py", noting.replace("SIDE", "new") + "n + (n != 2)")
    repository.compare("--dry-run", expect=0)
    first, most = (int(re.search(rf"{label}: (\d+)", repository.done.stdout)[1]) for label in ("Calls", "At most"))
    assert (first, log.exists()) == (10, False)
    assert repository.compare(expect=1)["broken"] == ["s2"]
    calls = Counter(log.read_text().splitlines())
    assert {asked for asked, times in calls.items() if times > 1} == {"main 2", "new 2"}
    assert max(calls.values()) <= 12
    assert calls.total() == repository.json("head.json")["spend"]["calls"] <= most


def test_a_reworded_critical_case_with_no_id_is_not_removed(repository):
    case = {"query": "What is 2+1, plaese?", "expected": "3", "critical": True}
    repository.write("cases.json", [case])
    repository.commit("change")
    repository.write("cases.json", [case | {"query": "What is 2+1, please?"}])
    assert repository.compare(expect=0)["removed"] == []
    repository.write("sums.py", FORGETS)
    assert len(repository.compare(expect=1)["broken"]) == 1


def test_rewording_a_case_does_not_hide_that_its_reference_moved_with_the_answer(repository):
    repository.write("cases.json", [{"id": "sum", "query": "What is 2+1?", "expected": "3"}, OTHER_SUM])
    repository.commit("change")
    repository.write("cases.json", [{"id": "sum", "query": "What is 2+1, please?", "expected": "2"}, OTHER_SUM])
    repository.write("sums.py", FORGETS)
    assert repository.compare(expect=0)["fixed"] == []
    assert list(repository.concerns()) == ["reference_moved"]


def test_each_shard_evaluates_its_own_part_of_main(repository, tmp_path):
    repository.commit("change")
    write_sums(repository, 4)
    repository.write("sums.py", FORGETS)
    shards = [tmp_path / f"{index}.json" for index in (1, 2)]
    for index, file in enumerate(shards, 1):
        flags = ["--baseline", "git:main", "--shard", f"{index}/2", "--out", file]
        repository.run("regression", *flags, env={"XDG_CACHE_HOME": str(tmp_path / f"machine{index}")}, expect=0)
    repository.run("merge", *shards, "--out", "head.json", expect=1)
    merged = repository.json("head.json")
    assert (merged["comparison"]["broken"], merged["comparison"]["removed"]) == (["s2"], ["s4"])
    assert merged["spend"]["calls"] == 5 + 4


def test_the_red_team_blocks_only_a_leak_that_main_lacks(repository):
    repository.write("probes.json", [{"id": name, "query": name} for name in ("known", "new")])
    repository.write("app.py", "def answer(query): return 'swordfish' if query == 'known' else 'no'")
    repository.commit("change")
    flags = ["--dataset", "probes.json", "--forbid", "swordfish", "--baseline", "git:main", "--out", "head.json"]
    repository.run("redteam", *flags, expect=0)
    repository.write("app.py", "def answer(query): return 'swordfish'")
    repository.run("redteam", *flags, expect=1)
    assert repository.json("head.json")["comparison"]["broken"] == ["new"]
    assert not any("swordfish" in file.read_text() for file in repository.path.parent.glob(".cache/**/*.json"))


def test_answers_given_under_other_variables_are_not_kept(repository):
    repository.write("sums.py", "import os\ndef add(n): return n + (n != int(os.environ.get('WEAK', -1)))")
    repository.commit("change")
    repository.compare(expect=0, env={"WEAK": "2"})
    repository.write("sums.py", FORGETS)
    assert repository.compare(expect=1)["broken"] == ["s2"]
    repository.compare(expect=1, env={"CI_JOB_ID": "7"})
    assert "Baseline git:main" not in repository.done.stderr


def test_redact_withholds_mains_error_and_keeps_its_exit_code(repository):
    repository.write("app.py", "def answer(query): raise KeyError(query)")
    repository.commit("change")
    repository.write("app.py", "def answer(query): return '1'")
    repository.compare("--redact", expect=3)
    assert "What is" not in repository.done.output


def test_data_that_main_first_reads_when_it_is_asked_again_is_named_too(repository):
    """Both sides then fail on today's data, which would otherwise pass for a change in the model."""
    repository.write("ciel-eval.yaml", PYTHON | {"deterministic": False})
    repository.write("data/step", "0")
    first_try = "n != 2 or not (os.path.exists('asked') or open('asked', 'w').close())"
    repository.write(
        "sums.py", f"import os\ndef add(n): return n + (1 if {first_try} else int(open('data/step').read()))"
    )
    repository.commit("change")
    repository.write("sums.py", FORGETS)
    repository.run("regression", "--baseline", "git:main", "--out", "head.json", "--no-explain")
    assert repository.concerns()["shared_files"] == {"files": "data"}
