"""The folder that a coding agent works in: what it starts from, and what a try left there."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Literal

from ciel_eval.core.checkspec import CheckSpec

ALLOWED_TOOLS = "allowed_tools"  # the parameter that --allow-tool sets
_OWN_SKILL = re.compile(r"\.(?:claude|agents|codex|gemini)/skills/([^/]+)/SKILL\.md")


@dataclass(frozen=True, slots=True)
class Folder:
    """The part of one of the user's folders that is copied for each try. Its keys are paths inside the folder."""

    name: str  # its path in the project, which begins the names in `Setup.instructions`
    files: Mapping[str, Path]  # where each is read from
    links: Mapping[str, str] = field(default_factory=dict)  # where each leads, which is inside the folder

    def name_of(self, path: str) -> str:
        """Give the path in the project of one of its files."""
        return path if self.name == "." else f"{self.name}/{path}"

    def path_of(self, name: str) -> str | None:
        """Give the path inside it of one of the project's files. None if that lies elsewhere."""
        path = name.removeprefix(f"{self.name}/")
        return path if is_inside(path) and self.name_of(path) == name else None


@dataclass(frozen=True, slots=True)
class Layout:
    """What every try of a suite starts from."""

    workspace: Folder | None = None
    skills: Mapping[str, Folder] = field(default_factory=dict)  # by the skill's name
    variables: tuple[str, ...] = ()  # the names of those that the agent is given, besides its own
    checks: tuple[CheckSpec, ...] = ()  # the suite's, some of which look at the workspace

    @property
    def skill_names(self) -> list[str]:
        """The skills that are installed, and then those that the workspace brings."""
        paths = self.workspace.files if self.workspace else ()
        return list(dict.fromkeys([*self.skills, *(own[1] for path in paths if (own := _OWN_SKILL.fullmatch(path)))]))


@dataclass(frozen=True, slots=True)
class FileChange:
    path: str
    change: Literal["added", "changed", "removed"]
    diff: str | None = None  # the hunks of a unified diff; None for a file that is no text, or is too large to show


@dataclass(frozen=True, slots=True)
class CommandRun:
    command: str
    exit_code: int | None  # None if it timed out
    output: str = ""  # its end


@dataclass(frozen=True, slots=True)
class Workspace:
    """What is kept of a try's folder, which is deleted as soon as the case's checks have what they read."""

    changes: tuple[FileChange, ...] = ()
    more_changes: int = 0  # past those that are listed
    skills: tuple[str, ...] = ()  # the installed skills that the agent loaded
    files: Mapping[str, str | None] = field(default_factory=dict)  # those that checks grade; None if there is no text
    commands: tuple[CommandRun, ...] = ()

    def serves(self, checks: Sequence[CheckSpec]) -> bool:
        """Tell whether this workspace holds all that these checks read."""
        return {*commands_in(checks)} <= {run.command for run in self.commands} and {*files_in(checks)} <= {*self.files}


def is_inside(path: str) -> bool:
    """Tell whether a path, followed from a folder, stays in it on every system."""
    return not PureWindowsPath(path).anchor and ".." not in PureWindowsPath(path).parts


def place_of(name: str) -> str:
    """Give the path in the workspace of a case's file: as the dataset writes it, less any steps up at its start."""
    path = re.sub(r"^(?:\.\./)+", "", posixpath.normpath(name))
    return path if is_inside(path) else PureWindowsPath(path).name


def commands_in(checks: Iterable[CheckSpec]) -> list[str]:
    """List the commands that these checks run in the workspace."""
    written = (
        check.argument or check.options.get("value") or check.options.get("run")
        for check in checks
        if check.name == "command"
    )
    return list(dict.fromkeys(str(command).strip() for command in written))


def files_in(checks: Iterable[CheckSpec]) -> list[str]:
    """List the files of the workspace that these checks grade in place of the reply."""
    return list(dict.fromkeys(str(check.options["file"]).strip() for check in checks if "file" in check.options))
