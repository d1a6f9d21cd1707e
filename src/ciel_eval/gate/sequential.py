"""The one loop that tells a real change from noise: ask, look, and ask twice as many while proof is within reach."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeVar

# unconfirmed: neither proven nor explained by noise. drifted: the baseline, asked again, has changed in the same way.
Status = Literal["confirmed", "unconfirmed", "noise", "drifted"]

# A p-value up to so many times the level is not called noise, unless it is above the limit.
_DOUBT_FACTOR, DOUBT_LIMIT = 15, 0.06
_LOOSEST_LEVEL = 0.05  # however many changes are found together


class Hypothesis(ABC):
    """A claim that something changed, and what the answers show of it."""

    size = 1  # how many further answers the next look reads, for each case
    p_value = 1.0
    status: Status = "noise"

    @abstractmethod
    def look(self) -> None:
        """Read `size` further answers, or those that came, and set `p_value`."""

    @abstractmethod
    def can_reach(self, level: float) -> bool:
        """Say whether more answers can be had, and could still prove the claim at this level."""

    def is_proven(self, level: float) -> bool:
        return self.p_value <= level

    def explanation(self, level: float) -> Status:
        """Return the status of a claim that cannot be proven."""
        return "unconfirmed" if self.p_value <= min(_DOUBT_FACTOR * level, DOUBT_LIMIT) else "noise"


H = TypeVar("H", bound=Hypothesis)


def settle(hypotheses: Sequence[H], level_for: Callable[[Sequence[H]], float]) -> Iterator[list[H]]:
    """Yield the hypotheses that want answers, round by round, and leave each with its status.

    `level_for` is given those that still stand. As they drop out the level may tighten, which reopens others.
    """
    standing = asking = list(hypotheses)
    while asking:
        yield asking
        for hypothesis in asking:
            hypothesis.look()
        standing, asking = _sort_out(standing, level_for)
        for hypothesis in asking:
            hypothesis.size *= 2
    for hypothesis in standing:
        hypothesis.status = "confirmed"


def _sort_out(standing: list[H], level_for: Callable[[Sequence[H]], float]) -> tuple[list[H], list[H]]:
    """Dismiss what cannot be proven. Return the rest, and those of them that need more answers."""
    while standing:
        level = min(_LOOSEST_LEVEL, level_for(standing))
        unproven = [hypothesis for hypothesis in standing if not hypothesis.is_proven(level)]
        dismissed = {hypothesis for hypothesis in unproven if not hypothesis.can_reach(level)}
        if not dismissed:
            return standing, unproven
        for hypothesis in dismissed:
            hypothesis.status = hypothesis.explanation(level)
        standing = [hypothesis for hypothesis in standing if hypothesis not in dismissed]
    return [], []
