"""Runs a base commit's set-up, and works out what that gave the commit of its own.

The set-up starts with none of today's ignored data, so that one which skips or adds to an existing index still builds a
whole one. What it does not make may be its input: it then runs once more, on copies, and those count as shared.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import time

from ciel_eval.core.errors import UnfitBaseline
from ciel_eval.core.text import named
from ciel_eval.pipeline.base_commit.access import AccessLog
from ciel_eval.pipeline.base_commit.checkout import Checkout
from ciel_eval.pipeline.base_commit.environments import Interpreter, describe, layer_on_interpreter, python_in
from ciel_eval.pipeline.base_commit.tree import Tree, ignored_data, interpreter_of, job_at, with_copy_imported
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.set_up import SetUpFailed, run_command
from ciel_eval.pipeline.project_files import walk

_PYTHON_BY_PATH = re.compile(r"(?<![\w.}~-])(/[^\s'\"=;&|]+)/(?:python|pip)[\d.]*(?![\w/-])")
# These would send an installer past the layers.
_INSTALL_ELSEWHERE = ("PIP_PREFIX", "PIP_PYTHON", "PIP_ROOT", "PIP_TARGET", "PIP_USER", "UV_PYTHON", "UV_SYSTEM_PYTHON")
_NAME_AN_ENVIRONMENT = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
_PYTHON_MANIFEST = re.compile(r"requirements.*\.txt|pyproject\.toml|(uv|poetry|Pipfile)\.lock")
_NODE_MANIFEST = re.compile(r"(package|package-lock|tsconfig)\.json|pnpm-lock\.yaml|(yarn|bun)\.lock")
# These tools take what the tree's own file names, so it is enough that the commit runs them.
_TOOLS = {
    "Cargo": "cargo",
    "Dockerfile": "docker|podman",
    "Gemfile": "bundle",
    "Makefile": "make",
    "build": "gradlew?",
    "composer": "composer",
    "deno": "deno",
    "go": "go",
    "mix": "mix",
    "pom": "mvnw?",
}
_LEFT_BY_ANY_RUN = re.compile(r"__pycache__|.*\.log")
_INSTALLERS = {"pip", "setuptools", "wheel"}


def set_up_base(checkout: Checkout, job: Job, base: Job) -> Tree:
    """Set up the commit that `base` runs. `job` is today's, whose own set-up has run. Raises SetUpFailed."""
    if files := checkout.names_working_tree():
        cure = "make the path relative"
        raise UnfitBaseline(f"its set-up could write to your files, as {named(files)} names their folder; {cure}")
    data, since = ignored_data(job, checkout), job.set_up_at or time()
    # Many a set-up makes the project's virtual environment, and would skip or refuse one that is there.
    venvs = [name for name in checkout.venvs if not _written(checkout.working_tree / name / "pyvenv.cfg", since)]
    attempt = _attempt(checkout, venvs, job, base)
    inputs = [file for name, files in data.items() for file in _not_made(checkout, name, files, since)]
    packages = [name for name in (*checkout.packages, *checkout.venvs) if not os.path.lexists(checkout.root / name)]
    if inputs or (attempt.failure and packages):
        attempt = _attempt(checkout, [*venvs, *packages, *inputs], job, base)
    else:
        checkout.add(packages).copy_packages()
    if attempt.failure:
        raise attempt.failure
    left = [name for name in checkout.left if not os.path.lexists(checkout.root / name)]
    checkout = replace(checkout, shared=tuple(inputs), left=tuple(left))
    # The set-up may have written a file that the settings name.
    base = replace(attempt.job, settings=replace(job_at(checkout, job).settings, python=None))
    manifests = [name for name in checkout.changed_manifests() if not _has_own(name, base, checkout, packages)]
    return Tree(with_copy_imported(base, checkout), checkout, manifests, attempt.wrote_nothing, attempt.read)


@dataclass(frozen=True)
class _Attempt:
    job: Job  # in the environments that the set-up ran in
    failure: SetUpFailed | None
    wrote_nothing: bool
    read: set[str]  # of the ignored files that it was given


def _attempt(checkout: Checkout, given: Sequence[str], job: Job, base: Job) -> _Attempt:
    """Run the set-up in a fresh copy of the commit, with the `given` ignored files."""
    fresh = checkout.start_over(given)
    fresh.copy_packages()
    layers = _Layers(checkout, job)
    base, command, variables = layers.apply(base)
    base = with_copy_imported(base, checkout)
    before, access, began, failure = layers.todays_packages(), AccessLog(fresh), time(), None
    try:
        run_command(base, command, variables, "Setting up the baseline.")
    except SetUpFailed as error:
        failure = error
    if layers.todays_packages() != before:
        cure = "set those up again, and have it call the pip or uv that is on the PATH"
        raise SetUpFailed(f"its set-up changed the Python packages that your own side uses; {cure}")
    read = access.read()  # before we list the folders ourselves
    files = (file for folder in (checkout.root, layers.folder) for file in walk(folder, _LEFT_BY_ANY_RUN.fullmatch))
    return _Attempt(base, failure, not any(_written(file, began) for file in files), read)


class _Layers:
    """A layer on each Python that today's side uses, so that the commit's set-up installs into none of them."""

    def __init__(self, checkout: Checkout, job: Job) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=checkout.root.parent))
        self._checkout, self._job = checkout, job
        self._todays: dict[str, Interpreter | None] = {}  # by program
        self._layers: dict[str, Path] = {}  # by prefix

    def apply(self, base: Job) -> tuple[Job, str, dict[str, str]]:
        """Give the job that runs in the layers, its set-up command, and the further variables for that command."""
        env = {name: value for name, value in base.runtime.env.items() if name not in _INSTALL_ELSEWHERE}
        on_path = [layer for program in self._programs_on_path() if (layer := self._on(program))]
        folders = [*(python_in(layer).parent for layer in on_path), self.folder / "bin", env.get("PATH", os.defpath)]
        env["PATH"] = os.pathsep.join(dict.fromkeys(map(str, folders)))
        for name in env.keys() & _NAME_AN_ENVIRONMENT:
            if Path(env[name]).is_absolute() and not Path(env[name]).is_relative_to(self._checkout.root):
                env[name] = str(self._on(str(python_in(Path(env[name])))) or self.folder / name)
        if on_path and not self._checkout.venvs:  # as uv and Poetry look for it
            env.setdefault("VIRTUAL_ENV", str(on_path[0]))
        named_python = self._job.settings.python or self._job.runtime.python or sys.executable
        python = str(python_in(layer)) if (layer := self._on(named_python)) else self._checkout.moved(named_python)
        base = replace(base, settings=replace(base.settings, python=None))
        base = replace(base, runtime=replace(base.runtime, env=env, python=python))
        return base, _PYTHON_BY_PATH.sub(self._in_layer, base.settings.setup or ""), self._for_installers(env, on_path)

    def todays_packages(self) -> dict[Path, int]:
        pythons = filter(None, self._todays.values())
        return {about: state for python in pythons for about, state in python.installed().items()}

    def _for_installers(self, env: Mapping[str, str], on_path: Sequence[Path]) -> dict[str, str]:
        """Have what is installed for the whole machine go to our folder, or fail."""
        variables = dict.fromkeys(("npm_config_prefix", "CARGO_INSTALL_ROOT"), str(self.folder))
        variables |= dict.fromkeys(("GOBIN", "UV_TOOL_BIN_DIR", "PIPX_BIN_DIR"), str(self.folder / "bin"))
        variables |= {name: str(self.folder / name) for name in ("UV_TOOL_DIR", "PIPX_HOME")}
        if "CONDA_PREFIX" in env:
            variables["CONDA_PREFIX"] = str(self.folder)
        return variables | {"PIP_REQUIRE_VIRTUALENV": "1"}

    def _programs_on_path(self) -> Iterator[str]:
        path = self._job.runtime.env.get("PATH")
        yield from filter(None, (shutil.which(name, path=path) for name in ("python3", "python")))
        for pip in filter(None, (shutil.which(name, path=path) for name in ("pip", "pip3"))):
            yield str(Path(pip).with_name("python3"))

    def _in_layer(self, program: re.Match[str]) -> str:
        if Path(program[1]).is_relative_to(self._checkout.root):
            return program[0]
        layer = self._on(f"{program[1]}/python3" if "pip" in Path(program[0]).name else program[0])
        return str(python_in(layer).with_name(Path(program[0]).name)) if layer else program[0]

    def _on(self, program: str) -> Path | None:
        """Give the layer on one of today's interpreters. None if it does not run."""
        job, checkout = self._job, self._checkout
        if program not in self._todays:
            self._todays[program] = describe(program, job.tree / job.settings.folder, job.runtime.env)
        if not (python := self._todays[program]):
            return None
        for name in checkout.venvs:
            if os.path.realpath(python.prefix) == os.path.realpath(checkout.working_tree / name):
                return checkout.root / name
        if python.prefix not in self._layers:
            self._layers[python.prefix] = self.folder / f"python-{len(self._layers)}"
            layer_on_interpreter(python, self._layers[python.prefix], job.runtime.env)
        return self._layers[python.prefix]


def _written(file: Path, since: float) -> bool:
    return file.lstat().st_ctime > since  # unlike the time of modification, no archive or copy carries it over


def _not_made(checkout: Checkout, name: str, files: Sequence[Path], since: float) -> list[str]:
    """List what the commit lacks of an ignored file or folder. What two set-ups write may differ in name."""
    if not os.path.lexists(checkout.root / name):
        return [name]
    names = (file.relative_to(checkout.working_tree) for file in files if not _written(file, since))
    return [str(file) for file in names if not os.path.lexists(checkout.root / file)]


def _has_own(manifest: str, base: Job, checkout: Checkout, borrowed: Sequence[str]) -> bool:
    """Say whether the commit runs with what its own version of a lock file or build file asks for."""
    path, settings = Path(manifest), base.settings
    if _PYTHON_MANIFEST.fullmatch(path.name):
        text = file.read_text("utf-8", "replace") if (file := checkout.root / path).is_file() else ""
        words = {re.sub(r"[-.]", "_", word) for word in re.findall(r"[\w.-]+", text.lower())}
        return any(_installed_all(python, words, checkout) for python in _pythons(base, checkout))
    if _NODE_MANIFEST.fullmatch(path.name):
        folders = (folder / "node_modules" for folder in path.parents)
        nearest = next((folder for folder in folders if (checkout.root / folder).is_dir()), None)
        return nearest is not None and nearest.as_posix() not in borrowed
    tool = _TOOLS.get(path.name.partition(".")[0])
    return bool(tool and re.search(rf"\b({tool})\b", f"{settings.setup} {settings.serve} {settings.target}"))


def _pythons(base: Job, checkout: Checkout) -> Iterator[Interpreter | None]:
    """Yield the interpreters that may answer. A command such as `uv run` finds the project's environment by itself."""
    yield interpreter_of(base)
    if re.search(r"\b(uv|poetry|pipenv|pdm|activate)\b", base.settings.serve or base.settings.target or ""):
        for name in checkout.venvs:
            yield describe(str(python_in(checkout.root / name)), checkout.folder, base.runtime.env)


def _installed_all(python: Interpreter | None, words: set[str], checkout: Checkout) -> bool:
    """Say whether the set-up installed packages, and of those that a manifest names, none is still today's."""
    packages = {name: about for name, about in python.packages.items() if name not in _INSTALLERS} if python else {}
    own = {name for name, about in packages.items() if (checkout.root / about).is_relative_to(checkout.root.parent)}
    return bool(own) and words.isdisjoint(packages.keys() - own)
