"""Finds the evals that a project already has, and the packages and keys that it needs in CI."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from ciel_eval.core.secrets import env_assignments
from ciel_eval.files import MEGABYTE
from ciel_eval.github.git import try_git
from ciel_eval.providers.harness.command import framework_in, scripts_in

Step = Mapping[str, Any]  # of a GitHub workflow

_NOT_THE_PROJECTS = {"node_modules", "vendor", "venv", "site-packages", "dist", "build", "testdata"}
_EVALS = re.compile(r"(?<![a-z])eval(?:uation)?s?(?![a-z])", re.IGNORECASE)
_IMPORTS_A_MODEL = re.compile(
    r"^\s*(?:import|from|const|\"github\.com).*\b(?:openai|anthropic|genai|langchain|litellm|deepeval|autoevals|ai-sdk)",
    re.MULTILINE,
)
_JAVASCRIPT_TEST = re.compile(r".*\.(?:test|spec)\.[cm]?[jt]sx?")
_PYTHON_TEST, _GO_TEST = re.compile(r"test_.*\.py|.*_test\.py"), re.compile(r".*_test\.go")
_DEFINES_A_TEST = re.compile(r"^(?:async )?def test_", re.MULTILINE)
_PROMPTFOO = re.compile(r"promptfooconfig\.(?:ya?ml|json|[cm]?[jt]s)")
_EVAL_CONFIG = re.compile(r"(vitest|jest)\..*eval.*\.[cm]?[jt]s")
_MANIFEST = re.compile(r"package\.json|pyproject\.toml|requirements.*\.txt|go\.mod")
_ENV_SAMPLE = re.compile(r"\.env.*\.(?:example|sample|template)")
# By the usual name of its key, a pattern for the vendor.
_KEYS = {
    "OPENAI_API_KEY": "openai",
    "ANTHROPIC_API_KEY": "anthropic",
    "GEMINI_API_KEY": "gemini|genai",
    "GOOGLE_GENERATIVE_AI_API_KEY": "@ai-sdk/google",
    "OPENROUTER_API_KEY": "openrouter",
}
_ADD_TO_PATH = 'sh -c \'dirname "$(command -v python)"\' >> "$GITHUB_PATH"'
# By lock file: the package manager, what runs an installed program, and what installs.
_NODE_MANAGERS = {
    "pnpm-lock.yaml": ("pnpm", "pnpm exec", "npm install --global pnpm && pnpm install --frozen-lockfile"),
    "yarn.lock": ("yarn", "yarn", "corepack enable && yarn install"),
    "bun.lock": ("bun", "bunx", "npm install --global bun && bun install --frozen-lockfile"),
    "package-lock.json": ("npm", "npx", "npm ci"),
}


@dataclass(frozen=True)
class Evals:
    command: str
    found: str  # what led to the command, in words
    steps: Sequence[Step]  # those that install what it needs


class Project:
    """The current folder. `root` is its repository's, where a workflow's steps start."""

    def __init__(self, root: Path) -> None:
        self._folder = PurePosixPath(Path.cwd().relative_to(root).as_posix())
        self._above = [Path(), *(Path(*[".."] * (up + 1)) for up in range(len(self._folder.parts)))]

    def evals(self) -> list[Evals]:
        """List the ways to run evals here, the likeliest first: by their names, or else by their imports."""
        named = [*self._scripts(), *self._promptfoo(), *self._tests(by_name=True)]
        return named or list(self._tests(by_name=False))

    def keys(self) -> list[str]:
        """List the variables that hold the keys of the model vendors that the project names.

        A sample `.env` file may have its own name for one. Its other keys are left out, as they could be production's.
        """
        naming = (file for file in self._files if _MANIFEST.fullmatch(file.name) or _PROMPTFOO.fullmatch(file.name))
        text = "\n".join(map(_text, naming))
        samples = "\n".join(_text(file) for file in self._files if _ENV_SAMPLE.fullmatch(file.name))
        names = [name for name in env_assignments(samples) if name.endswith("_KEY")]
        keys: list[str] = []
        for usual, vendor in _KEYS.items():
            if own := [name for name in names if name == usual or re.search(vendor, name, re.IGNORECASE)]:
                keys += own
            elif re.search(vendor, text, re.IGNORECASE):
                keys.append(usual)
        return list(dict.fromkeys(keys))

    def node_steps(self) -> list[Step]:
        """Return the workflow's steps that install Node and the project's packages."""
        pinned = self._nearest(".nvmrc") or self._nearest(".node-version")
        version = {"node-version-file": self._from_root(pinned)} if pinned else {"node-version": "lts/*"}
        install = [self._run(self._node_manager[2])] if self.uses_node else []
        return [{"uses": "actions/setup-node@v7", "with": version}, *install]

    def python_steps(self, *packages: str) -> list[Step]:
        """Return the steps that put a Python with the project's packages on the PATH, or none if it has no packages."""
        wanted = [word for file in sorted(Path().glob("requirements*.txt")) for word in ("--requirement", file.name)]
        if "[project]" in _text(Path("pyproject.toml")) or Path("setup.py").is_file():
            wanted += ["--editable", "."]  # so that the base commit's copy can take its place
        if self._nearest("uv.lock"):
            install = f"pipx install uv && uv sync --locked --all-extras && uv run {_ADD_TO_PATH}"
        elif self._nearest("poetry.lock"):
            install = f"pipx install poetry && poetry install && poetry run {_ADD_TO_PATH}"
        elif packages or wanted:
            install = shlex.join(["pip", "install", *packages, *wanted])
        else:
            return []
        pinned = self._nearest(".python-version")
        version = {"python-version-file": self._from_root(pinned)} if pinned else {"python-version": "3.13"}
        return [{"uses": "actions/setup-python@v7", "with": version}, self._run(install)]

    @property
    def uses_node(self) -> bool:
        return self._nearest("package.json") is not None

    def own_scripts(self) -> list[str]:
        """List the scripts that are named for evals."""
        files = [str(file) for file in self._files if file.suffix in (".py", ".ts", ".js", ".mjs", ".sh")]
        return list(filter(_EVALS.search, [*(f"npm run {name}" for name in scripts_in(Path())), *files]))

    def _scripts(self) -> Iterator[Evals]:
        for name, words in scripts_in(Path()).items():
            is_interactive = not {"watch", "--watch", "--ui", "view"}.isdisjoint(words)
            if _EVALS.search(name) and framework_in(words) and not is_interactive:
                command = f"{self._node_manager[0]} run {shlex.quote(name)}"
                yield Evals(command, f"the script '{name}' in package.json", self.node_steps())

    def _promptfoo(self) -> Iterator[Evals]:
        for config in (file for file in self._files if _PROMPTFOO.fullmatch(file.name)):
            flag = f" --config {shlex.quote(str(config))}" if config.parent.parts else ""
            run = self._node_manager[1] if self._depends_on("promptfoo") else "npx --yes"
            yield Evals(f"{run} promptfoo eval{flag}", str(config), self.node_steps())

    def _tests(self, *, by_name: bool) -> Iterator[Evals]:
        def places(kind: re.Pattern[str]) -> list[str]:
            files = (file for file in self._files if kind.fullmatch(file.name))
            chosen = (f for f in files if (_EVALS.search(str(f)) if by_name else _IMPORTS_A_MODEL.search(_text(f))))
            return sorted(set(map(_place_of, chosen)))

        for runner, command in (("vitest", "vitest run"), ("jest", "jest")):
            configs = [str(f) for f in self._files if (m := _EVAL_CONFIG.fullmatch(f.name)) and m[1] == runner]
            if self._depends_on(runner) and (found := configs[:1] or places(_JAVASCRIPT_TEST)):
                arguments = shlex.join(["--config"] * bool(configs) + found)
                command = f"{self._node_manager[1]} {command} {arguments}"
                yield Evals(command, f"{runner} tests in {', '.join(found)}", self.node_steps())
        usual = places(_PYTHON_TEST)
        for found in [usual] if usual else self._tests_in_eval_files() if by_name else []:
            run = "uv run " if self._nearest("uv.lock") else "poetry run " if self._nearest("poetry.lock") else ""
            command = f"{run}python -m pytest {shlex.join(found)}"
            yield Evals(command, f"pytest tests in {', '.join(found)}", self.python_steps("pytest"))
        if (found := places(_GO_TEST)) and (module := self._nearest("go.mod")):
            packages = {f"./{PurePosixPath(p).parent}" if p.endswith(".go") else f"./{p}/..." for p in found}
            steps = [{"uses": "actions/setup-go@v6", "with": {"go-version-file": self._from_root(module)}}]
            yield Evals(f"go test {shlex.join(sorted(packages))}", f"Go tests in {', '.join(found)}", steps)

    def _tests_in_eval_files(self) -> list[list[str]]:
        """List the files such as evals.py that hold tests, which pytest collects only when each is named.

        They are grouped by folder, since one run of pytest cannot import two modules of the same name.
        """
        by_folder: dict[PurePosixPath, list[str]] = {}
        for file in self._files:
            if file.suffix == ".py" and _EVALS.search(str(file)) and _DEFINES_A_TEST.search(_text(file)):
                by_folder.setdefault(file.parent, []).append(str(file))
        return list(by_folder.values())

    @cached_property
    def _node_manager(self) -> tuple[str, str, str]:
        locked = (manager for lock, manager in _NODE_MANAGERS.items() if self._nearest(lock))
        return next(locked, ("npm", "npx", "npm install"))

    def _run(self, command: str) -> Step:
        return {"run": command} | ({"working-directory": str(self._folder)} if self._folder.parts else {})

    def _depends_on(self, package: str) -> bool:
        return any(re.search(rf'"{package}"\s*:', _text(folder / "package.json")) for folder in self._above)

    def _nearest(self, name: str) -> Path | None:
        return next((folder / name for folder in self._above if (folder / name).is_file()), None)

    def _from_root(self, file: Path) -> str:
        return Path(os.path.normpath(self._folder / file)).as_posix()

    @cached_property
    def _files(self) -> list[PurePosixPath]:
        """List the project's own files, the shallowest first."""
        names = (try_git("ls-files", "-z", "--cached", "--others", "--exclude-standard") or "").split("\0")
        files = map(PurePosixPath, names if any(names) else _walk())
        own = (file for file in files if file.name and all(map(_is_own_folder, file.parts[:-1])))
        return sorted(own, key=lambda file: (len(file.parts), file))


def _is_own_folder(name: str) -> bool:
    return not name.startswith(".") and name not in _NOT_THE_PROJECTS


def _walk() -> Iterator[str]:
    for folder, folders, names in os.walk(Path()):
        folders[:] = filter(_is_own_folder, folders)
        yield from (Path(folder, name).as_posix() for name in names)


def _place_of(test: PurePosixPath) -> str:
    """Return the outermost folder that is named for evals and holds the test, or else the test's own path."""
    return str(next((folder for folder in reversed(test.parents) if _EVALS.search(folder.name)), test))


def _text(file: PurePosixPath | Path) -> str:
    with suppress(OSError), Path(file).open(encoding="utf-8", errors="replace") as opened:
        return opened.read(MEGABYTE)
    return ""
