"""What ciel-eval needs to know of a test runner: how to call it, and how to read what it reports."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import ciel_eval.usercode
from ciel_eval.core.case import Location
from ciel_eval.core.errors import CielEvalError
from ciel_eval.files import relative_name

HOOKS = Path(ciel_eval.usercode.__file__).with_name("hooks")  # the files that are loaded into the runners

# error: its set-up, or the model behind it, raised before anything was checked.
Status = Literal["passed", "failed", "error", "skipped"]


class Unfinished(CielEvalError):
    """The report does not account for every test, so none of it is used."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """One test, in one run of the command."""

    id: str
    title: str  # the id less its file, by which a test that moved is known again
    status: Status
    message: str = ""
    known_failure: str | None = None  # its author has said that it fails, or is not to run
    location: Location | None = None
    selector: Any = None  # what the runner needs to pick it out
    by: type | None = None  # the Framework that reported it, and can read its selector
    failed_checks: Mapping[str, str] = field(default_factory=dict)  # with their reasons, where a test has several
    demands: str = ""  # the text of its assertions, where `location` does not lead to it
    output: str = ""  # what the model said, where the runner knows
    prompt: str = ""  # and what it was asked
    provider: str = ""  # and who it was, such as openai:gpt-5.4-mini
    began: float | None = None  # Unix time
    seconds: float | None = None


@dataclass(frozen=True)
class Invocation:
    """One run of the command."""

    root: Path  # the folder that it runs in, resolved
    scratch: Path  # new and empty, so no report in it can be an earlier run's
    env: Mapping[str, str]
    wanted: Sequence[Outcome] | None  # None is every test; empty asks for their names alone

    @property
    def report(self) -> Path:
        return self.scratch / "report.json"

    @property
    def stdout(self) -> Path:
        return self.scratch / "stdout"

    def relative(self, file: str) -> str:
        return relative_name(self.root / file, self.root)


class Framework(ABC):
    can_list = False  # it can name its tests without running them

    def __init__(self, arguments: Sequence[str]) -> None:
        """`arguments` are those that the user gives the runner, in the command or in its package.json script."""
        self.arguments = arguments

    @abstractmethod
    def prepare(self, words: Sequence[str], run: Invocation) -> tuple[list[str], dict[str, str]]:
        """Return the command and the variables that run the wanted tests to the end, afresh, and report on them."""

    @abstractmethod
    def read(self, run: Invocation) -> list[Outcome]:
        """Read the report. Raises Unfinished, or whatever reading a missing or malformed one does."""
