"""How well a check's verdicts agree with labels."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count, groupby

from ciel_eval.core.answer import Preference, Winner


@dataclass(frozen=True, slots=True)
class Confusion:
    good_passed: int
    good_failed: int
    bad_passed: int
    bad_failed: int

    @classmethod
    def of(cls, pairs: Iterable[tuple[bool, bool]]) -> "Confusion":
        """Count pairs of (labelled good, passed)."""
        tally = Counter(pairs)
        return cls(tally[True, True], tally[True, False], tally[False, True], tally[False, False])

    @property
    def total(self) -> int:
        return self.good_passed + self.good_failed + self.bad_passed + self.bad_failed

    @property
    def agreed(self) -> int:
        return self.good_passed + self.bad_failed

    @property
    def kappa(self) -> float | None:
        """Return Cohen's kappa: 1 is full agreement and 0 is chance. None if labels and verdicts never vary."""
        good, passed = self.good_passed + self.good_failed, self.good_passed + self.bad_passed
        by_chance = good * passed + (self.total - good) * (self.total - passed)
        room = self.total**2 - by_chance
        return (self.total * self.agreed - by_chance) / room if room else None


@dataclass(frozen=True, slots=True)
class PairAgreement:
    """How a judge's choices between two answers agree with labels, counted in pairs."""

    total: int
    right: tuple[int, int]  # with the first answer shown first, and with it shown second
    right_in_both: int
    wrong_in_both: int  # the same wrong winner twice, which the gate would count
    order_dependent: int  # the verdict changed with the order
    decided: int  # won by the same answer in both orders, where one is longer
    won_by_longer: int

    @classmethod
    def of(cls, judged: Sequence[tuple[Winner, Preference]]) -> "PairAgreement":
        """Count pairs of (labelled winner, judge's preference). The first answer stands for the old one."""
        first, second = (sum(one.orders[order] == label for label, one in judged) for order in (0, 1))
        decided = [(label, one) for label, one in judged if one.outcome in ("win", "loss")]
        return cls(
            total=len(judged),
            right=(first, second),
            right_in_both=sum(set(one.orders) == {label} for label, one in judged),
            wrong_in_both=sum(one.orders[0] != label for label, one in decided),
            order_dependent=sum(one.orders[0] != one.orders[1] for _, one in judged),
            decided=sum(one.longer is not None for _, one in decided),
            won_by_longer=sum(one.longer == one.orders[0] for _, one in decided),
        )


def best_threshold(scored: Sequence[tuple[float, bool]]) -> tuple[float, Confusion] | None:
    """Return the threshold with the highest kappa for (score, label) pairs, or None if all scores are equal."""
    good = sum(is_good for _, is_good in scored)
    failed = Counter[bool]()
    cuts, below = [], None
    # Rounded, as a check cannot tell scores apart that differ only by floating-point error.
    for score, group in groupby(sorted(scored), lambda pair: round(pair[0], 8)):
        if below is not None:
            table = Confusion(good - failed[True], failed[True], len(scored) - good - failed[False], failed[False])
            cuts.append((below, score, table))
        failed.update(is_good for _, is_good in group)
        below = score
    if not cuts:
        return None
    below, above, table = max(cuts, key=lambda cut: cut[2].kappa or 0)
    return _shortest_between(below, above), table


def _shortest_between(below: float, above: float) -> float:
    """Return a number that is easy to type, fails `below` and passes `above`."""
    candidates: Iterable[float] = (math.floor(round(above * 10**digits, 6)) / 10**digits for digits in count(1))
    return next(candidate for candidate in candidates if candidate > below)
