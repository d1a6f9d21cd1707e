"""What the search for causes and the search for protected lines share: trials of a case, within a limit on calls."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

Numbers = frozenset[int]  # of edits, or of lines


class Trial(NamedTuple):
    case_id: str
    without: Numbers  # the edits that are undone, or the lines that are left out


class Stopped(Exception):
    """No more trials can be had. The search ends with what it has shown."""


# Says whether each trial passed, or None for one that gave no evidence, such as an outage. It may raise Stopped.
Ask = Callable[[list[Trial]], Sequence[bool | None]]


class TrialSearch:
    def __init__(self, ask: Ask, limit: int, *, deterministic: bool) -> None:
        self.calls = 0
        self._answer, self._limit, self._deterministic = ask, limit, deterministic
        self._controls: defaultdict[str, list[bool]] = defaultdict(list)  # by case: fresh answers with nothing left out

    def _ask(self, trials: list[Trial]) -> Sequence[bool | None]:
        if self.calls + len(trials) > self._limit:
            raise Stopped
        self.calls += len(trials)
        return self._answer(trials)
