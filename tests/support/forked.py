"""Runs the installed command in a process of its own that starts with the imports done, as they take most of its time.

Set CIEL_EVAL_COLD=1 to start a new interpreter for every command instead.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import cache
from importlib.util import find_spec
from multiprocessing import forkserver
from pathlib import Path

LIBRARIES = [
    "pytest",
    "pydantic",
    "requests",
    "jinja2",
    "jsonschema",
    "yaml",
    "rich.table",
    "regex",
    "genai_prices.data",
]
# These run in other processes, or need an extra.
NOT_PRELOADED = ("__", "usercode", "checks.third_party")
READ_AT_START = ("PYTHON", "LC_", "TZ")


def can_fork(env):
    """Whether a forked process would behave as a new one does under these variables."""
    is_usual = env.get("LANG") == "C.UTF-8" and not any(name.startswith(READ_AT_START) for name in env)
    return is_usual and not os.environ.get("CIEL_EVAL_COLD")


def preload():
    package = Path(find_spec("ciel_eval").origin).parent
    names = (".".join(file.relative_to(package).with_suffix("").parts) for file in package.rglob("*.py"))
    own = [f"ciel_eval.{name}" for name in sorted(names) if not (name.startswith(NOT_PRELOADED) or "__" in name)]
    multiprocessing.set_forkserver_preload([*LIBRARIES, *own, "tests.support.warm"])


@cache
def _start_server():
    with chdir(Path(__file__).parents[2]):  # from where it can import `tests`
        forkserver.ensure_running()


def run_forked(command, cwd, env, timeout):
    _start_server()
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, "stdout"), Path(folder, "stderr")]
        process = multiprocessing.get_context("forkserver").Process(target=_become, args=(command, cwd, env, outputs))
        process.start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(command, timeout)
        return subprocess.CompletedProcess(command, process.exitcode, *(file.read_text("utf-8") for file in outputs))


def _become(command, cwd, env, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for descriptor, file in enumerate(outputs, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")
