"""Answers and grades are reused only while all that the user's code was seen to depend on is unchanged."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ciel_eval.config import load_settings
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.secrets import Secrets
from ciel_eval.pipeline.evaluate import evaluate
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.store.reading import read_results
from ciel_eval.store.writing import write_results
from tests.support.usercode import write

GOOD, BAD = "WORD = 'yes'", "WORD = 'nay'"
PYTHON = {"provider": "python", "target": "app.py:answer"}


class Checkout:
    """A project of three cases that expect "yes", with `watch: [prompts]`."""

    def __init__(self, parent, monkeypatch):
        self.path, self._results, self._monkeypatch = parent / "checkout", parent, monkeypatch
        cases = [{"id": f"c{n}", "query": f"q{n}", "expected": "yes"} for n in range(3)]
        self.write({"cases.json": json.dumps(cases), "prompts/a.txt": "a"})
        self.move_to(self.path)

    def write(self, files):
        for name, content in files.items():
            write(self.path, name, content)

    def move_to(self, path):
        if path != self.path:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.path = self.path.rename(path)
        self._monkeypatch.chdir(path)

    def run(self, flags, *, against=None, save="base", env=None, **job):
        env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", **(env or {})}
        settings = load_settings({"dataset": "cases.json", "watch": "prompts", "deterministic": True, **flags})
        baseline = against and Baseline(read_results(self._results / against), against)
        run = evaluate(Job(settings, Runtime(env, Secrets(env)), baseline=baseline, **job))
        write_results(run, self._results / save)
        self.stored = (self._results / save).read_text()
        return run

    def again(self, flags, **more):
        return self.run(flags, against="base", save="head", **more)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    return Checkout(tmp_path, monkeypatch)


def app(word, top=""):
    return f"import glob, os, pathlib, sqlite3, subprocess, sys\n{top}\ndef answer(query): return {word}"


CHANGES = {
    "a package's __init__": ({"app.py": app("pk.WORD", "import pk.sub"), "pk/sub.py": ""}, "pk/__init__.py"),
    "sys.path.insert": ({"app.py": app("m.WORD", "sys.path.insert(0, 'a/b'); import m")}, "a/b/m.py"),
    "import *": ({"app.py": app("m.WORD", "from pk import *"), "pk/__init__.py": "__all__ = ['m']"}, "pk/m.py"),
    "an import that one case reaches": ({"app.py": app("__import__('m').WORD if query == 'q2' else 'yes'")}, "m.py"),
    "a file that it opens": ({"app.py": app("pathlib.Path('d/w.txt').read_text()[8:11]")}, "d/w.txt"),
    "a subprocess": (
        {
            "app.py": app("subprocess.check_output([sys.executable, '-B', 'tool.py'], text=True).strip()"),
            "tool.py": "import m; print(m.WORD)",
        },
        "m.py",
    ),
    "a file that a subprocess is given": ({"app.py": app("os.popen('cat w.txt').read()[8:11]")}, "w.txt"),
}


@pytest.mark.parametrize(("files", "edited"), CHANGES.values(), ids=CHANGES)
def test_an_edit_is_asked_about_even_after_a_run_that_reused_everything(checkout, tmp_path, files, edited):
    checkout.write({**files, edited: GOOD})
    checkout.run(PYTHON)
    checkout.move_to(tmp_path / "another/machine")
    checkout.write({"README.md": "new"})
    assert checkout.run(PYTHON, against="base").spend.calls == 0
    checkout.write({edited: BAD})
    assert "c2" in checkout.again(PYTHON).verdict.comparison.broken


NEW_FILES = {
    "os.path.exists": (app("'nay' if os.path.exists('new.py') else 'yes'"), "new.py"),
    "Path.is_file": (app("'nay' if pathlib.Path('d/new').is_file() else 'yes'"), "d/new"),
    "a failed open": (app("word", "try: word = open('new').read()\nexcept OSError: word = 'yes'"), "new"),
    "a failed import": (app("WORD", "try: from new import WORD\nexcept ImportError: WORD = 'yes'"), "new.py"),
    "a shadowed module": (app("getattr(colorsys, 'WORD', 'yes')", "import colorsys"), "colorsys.py"),
    "a listed folder": (app("'nay' if glob.glob('d/*.md') else 'yes'"), "d/new.md"),
}


@pytest.mark.parametrize(("source", "added"), NEW_FILES.values(), ids=NEW_FILES)
def test_a_file_that_was_looked_for_counts_once_it_exists(checkout, source, added):
    checkout.write({"app.py": source, "d/old": ""})
    checkout.run(PYTHON)
    checkout.write({"unrelated.py": ""})
    assert checkout.again(PYTHON).spend.calls == 0
    checkout.write({added: BAD})
    assert checkout.again(PYTHON).verdict.status == "fail"


def test_what_the_code_writes_and_learns_of_the_machine_is_no_change(checkout):
    source = """
        import importlib.metadata, logging, os, platform, shutil, tempfile
        os.makedirs("logs", exist_ok=True)
        logging.basicConfig(filename="logs/app.log")
        list(importlib.metadata.entry_points()), platform.processor()
        def answer(query):
            logging.error(query)
            with tempfile.TemporaryDirectory() as folder:
                shutil.copy2("app.py", folder)
                return open(f"{folder}/app.py").read() and "yes"
    """
    checkout.write({"app.py": source})
    assert all(result.passed for result in checkout.run(PYTHON).results)
    checkout.write({"README.md": "new", "tests/test_new.py": ""})
    assert checkout.again(PYTHON).spend.calls == 0


def test_a_module_with_cached_bytecode_and_a_database_are_observed(checkout):
    query = "sqlite3.connect('file:w.db?mode=ro', uri=True).execute('pragma user_version').fetchone()[0]"
    checkout.write({"app.py": app(f"m.WORD + '!' * {query}", "import m"), "m.py": GOOD, "w.db": ""})
    subprocess.run([sys.executable, "-m", "compileall", "-q", "m.py"], check=True)
    assert {"read:m.py", "read:w.db"} <= checkout.run(PYTHON).setup.footprints[0].paths.keys()
    checkout.write({"m.py": "WORD = 'no'"})
    assert checkout.again(PYTHON).setup.footprints[0].changed == ("m.py",)


def test_code_that_is_edited_during_a_run_is_not_vouched_for(checkout):
    checkout.write({"app.py": app(f"open('m.py', 'w').write({BAD!r}) and m.WORD", "import m"), "m.py": GOOD})
    checkout.run(PYTHON)
    checkout.write({"m.py": GOOD})
    assert checkout.again(PYTHON).spend.reused == 0


@pytest.mark.parametrize("edited", ["bot.sh", "lib/word.sh"])
def test_a_commands_scripts_count(checkout, tmp_path, edited):
    command = {"provider": "command", "target": "sh bot.sh"}
    checkout.write({"bot.sh": ". ./lib/word.sh; echo $WORD", "lib/word.sh": "WORD=yes"})
    checkout.run(command)
    checkout.move_to(tmp_path / "another/machine")
    checkout.write({"README.md": "new"})
    assert checkout.again(command).spend.calls == 0
    checkout.write({edited: "WORD=nay; echo $WORD"})
    assert checkout.again(command).verdict.status == "fail"


def test_a_script_in_a_hidden_folder_brings_its_neighbours(checkout):
    command = {"provider": "command", "target": "sh .ci/bot.sh"}
    checkout.write({".ci/bot.sh": ". .ci/word.sh; echo $WORD", ".ci/word.sh": "WORD=yes"})
    checkout.run(command)
    checkout.write({".ci/word.sh": "WORD=nay"})
    assert checkout.again(command).verdict.status == "fail"


def test_watch_follows_symbolic_links_but_not_round_a_loop(checkout):
    checkout.write({"shared/w.txt": "one", "app.py": app("'yes'")})
    (checkout.path / "prompts/shared").symlink_to("../shared")
    (checkout.path / "shared/back").symlink_to("../prompts")
    checkout.run(PYTHON)
    assert checkout.again(PYTHON).spend.calls == 0
    checkout.write({"shared/w.txt": "two"})
    assert checkout.again(PYTHON).spend.calls == 3


def test_a_watched_variable_counts_and_is_not_stored(checkout):
    checkout.write({"app.py": app("'yes'")})
    flags = {**PYTHON, "watch": "env:MODE"}
    checkout.run(flags, env={"MODE": "careful"})
    assert "careful" not in checkout.stored
    calls = [checkout.again(flags, env=env).spend.calls for env in ({"MODE": "careful", "X": "1"}, {"MODE": "x"}, {})]
    assert calls == [0, 3, 3]
    with pytest.raises(UsageError, match="env:NAME"):
        checkout.run({**PYTHON, "watch": "env:MODE=x"})


def test_another_interpreter_or_a_rebuilt_package_asks(checkout, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    packages = next(Path(".venv/lib").glob("*/site-packages"))
    record = f"{packages}/kit-1.0.dist-info/RECORD"
    checkout.write({"app.py": app("'yes'"), record: "kit.py,sha256=a,1\n../../../bin/kit,sha256=here,1"})
    theirs = {**PYTHON, "python": ".venv/bin/python"}
    checkout.run(theirs)
    checkout.move_to(tmp_path / "another/machine")
    checkout.write({record: "kit.py,sha256=a,1\n../../../bin/kit,sha256=there,1"})
    assert [checkout.again(flags).spend.calls for flags in (theirs, PYTHON)] == [0, 3]
    checkout.write({record: "kit.py,sha256=b,1"})
    run = checkout.again(theirs)
    assert run.spend.calls == 3
    assert any("installed packages" in warning for warning in run.warnings)


def test_a_baseline_that_observed_nothing_is_compared_with_but_not_reused(checkout, tmp_path):
    checkout.write({"app.py": app("'yes'")})
    checkout.run(PYTHON)
    stored = json.loads(checkout.stored)
    del stored["setup"]["footprints"]
    (tmp_path / "base").write_text(json.dumps(stored))
    run = checkout.again(PYTHON)
    assert (run.spend.calls, run.verdict.is_safe) == (3, True)


GRADERS = {
    "check": ({"check": "python:grade.py:f"}, "import m\ndef f(answer): return m.WORD == 'yes'"),
    "judge": (
        {"check": "rubric:Right", "judge_provider": "python", "judge_target": "grade.py:f"},
        "import m, json\ndef f(prompt): return json.dumps({'reason': 'r', 'pass': m.WORD == 'yes'})",
    ),
}


@pytest.mark.parametrize(("grader", "source"), GRADERS.values(), ids=GRADERS)
def test_a_graders_changed_code_grades_again_without_asking_again(checkout, grader, source):
    checkout.write({"app.py": app("'yes'"), "grade.py": source, "m.py": GOOD})
    flags = {**PYTHON, **grader}
    checkout.run(flags)
    spend = checkout.run(flags, against="base").spend
    assert (spend.calls, spend.judge_calls) == (0, 0)
    checkout.write({"m.py": BAD})
    run = checkout.again(flags)
    assert (run.spend.calls, [result.passed for result in run.results]) == (0, [False] * 3)


def test_mains_records_start_afresh_when_an_observed_file_changes(checkout):
    checkout.write({"app.py": app("m.WORD", "import m"), "m.py": GOOD})
    flags = {**PYTHON, "deterministic": False, "reuse": False}
    checkout.run(flags, keep_records=True)
    assert checkout.run(flags, against="base", keep_records=True).spend.calls == 3
    checkout.write({"m.py": f"{GOOD} # edited"})
    assert checkout.run(flags, against="base", keep_records=True).spend.calls == 12


def test_no_path_gives_away_a_secret_or_a_redacted_case(checkout):
    checkout.write({"app.py": app("os.path.exists(f'cache/{query}-' + os.environ['API_KEY']) or 'yes'"), "cache/a": ""})
    env = {"API_KEY": "sk-0123456789"}
    checkout.run(PYTHON, env=env)
    assert env["API_KEY"] not in checkout.stored
    assert checkout.again(PYTHON, env=env).spend.calls == 0
    shutil.copy("cache/a", "cache/q1-sk-0123456789")
    assert checkout.again(PYTHON, env=env).spend.reused == 0
    assert env["API_KEY"] not in checkout.stored
    checkout.run({**PYTHON, "redact": True}, env={"API_KEY": "x"})
    assert "cache/q" not in checkout.stored
