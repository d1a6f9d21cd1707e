"""Exact paired tests and intervals. Nothing here is random."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

Distribution = Mapping[int, float]

_LEAST_P = 1e-12  # smaller p-values are reported as this one
_NEGLIGIBLE = 1e-18  # dropping such chances keeps the work linear in the number of cases
_MOST_EXACT_VARIANCE = 1000  # beyond it the normal curve is as good, and far quicker
_OPTIMISM = 0.2  # standard errors
_SIZE_STEPS = 20
_MOST_EXACT_DIFFERENCES = 300


class Counts(NamedTuple):
    """One case's passes and answers, on the old side and on the new, and how much each of its passes weighs."""

    old_passes: int
    old_answers: int
    new_passes: int
    new_answers: int
    weight: int = 1

    @classmethod
    def of(cls, old: Sequence[float], new: Sequence[float]) -> "Counts":
        return cls(int(sum(old)), len(old), int(sum(new)), len(new))

    @property
    def variance(self) -> float:
        """Return the variance of one weighted answer, estimated from both sides together."""
        passes, answers = self.old_passes + self.new_passes, self.old_answers + self.new_answers
        return self.weight**2 * passes * (answers - passes) / (answers * (answers - 1))


def stratified_test(cases: Mapping[Counts, int]) -> float:
    """Return the p-value of a drop, from shuffling each case's answers between the sides. `cases` counts equal cases.

    With one answer a side this is McNemar's exact test, and with one case it is Fisher's.
    """
    lost, variance = _shortfall(cases)
    if variance > _MOST_EXACT_VARIANCE:
        return _normal_tail((lost - 0.5) / math.sqrt(variance))
    alike: Counter[tuple[int, int, int, int]] = Counter()
    for counts, number in cases.items():
        alike[counts.old_passes + counts.new_passes, counts.old_answers, counts.new_answers, counts.weight] += number
    seen = sum(number * counts.new_passes * counts.weight for counts, number in cases.items())
    return _at_most(_sum(_repeat(_shuffled(*margins), cases) for margins, cases in sorted(alike.items())), seen)


def stratified_z(cases: Mapping[Counts, int]) -> float:
    """Return by how many standard errors the new side has too few passes."""
    lost, variance = _shortfall(cases)
    return lost / math.sqrt(variance) if variance else 0.0


def best_chance(cases: Mapping[Counts, int], answers: int, copies: int, old_grows: bool) -> float:
    """Return the p-value to expect from so many new `answers` a case, if the drop is a little larger than it seems.

    The suite is taken to be `copies` times as large, and if `old_grows` the old side gets as many answers too.
    """
    lost = now = last = 0.0
    for counts, number in cases.items():
        old, new = counts.old_answers, counts.new_answers
        lost += number * counts.weight * (counts.old_passes / old - counts.new_passes / new)
        now += number * counts.variance * (1 / old + 1 / new)
        last += number * counts.variance * (1 / (max(old, answers) if old_grows else old) + 1 / max(new, answers))
    return _normal_tail((lost + _OPTIMISM * math.sqrt(max(0, now - last))) / math.sqrt(last / copies)) if last else 1.0


def _shortfall(cases: Mapping[Counts, int]) -> tuple[float, float]:
    """Return how many weighted passes the new side lacks of its share, and the variance of that number by chance."""
    lost = variance = 0.0
    for counts, number in cases.items():
        old, new = counts.old_answers, counts.new_answers
        lost += number * counts.weight * (counts.old_passes * new - counts.new_passes * old) / (old + new)
        variance += number * counts.variance * old * new / (old + new)
    return lost, variance


@lru_cache(maxsize=4096)
def chance_if_noisy(agreeing: int, record: int, held: int, answers: int) -> float:
    """Return the chance that a case goes one way in `agreeing` answers of its record, and in at most `held` more.

    The case has not changed. Its chance of passing is unknown, and as likely to be one value as another.
    """
    total = record + answers
    ways = (math.comb(answers, seen) / math.comb(total, agreeing + seen) for seen in range(held + 1))
    return math.comb(record, agreeing) * math.fsum(ways) / (total + 1)


@lru_cache(maxsize=256)
def chance_of_losing(comparisons: tuple[int, ...], held: int) -> float:
    """Return the chance that new answers lose all their comparisons but `held` at most, though they are no worse.

    `comparisons` says how often each old answer was met. It is as likely to take one rank among those as another.
    """
    null = _sum(dict.fromkeys(range(times + 1), 1 / (times + 1)) for times in comparisons)
    return _at_most(null, held)


def chance_of_share(size: int, net_lost: int, cases: int, lost: int, gained: int) -> float:
    """Return the chance that `size` cases, of a suite that lost and gained so many, hold this net loss or more."""
    ways = sum(
        math.comb(lost, down) * math.comb(gained, up) * math.comb(cases - lost - gained, size - down - up)
        for down in range(max(0, net_lost), min(size, lost) + 1)
        for up in range(min(down - net_lost, gained, size - down) + 1)
    )
    return ways / math.comb(cases, size)


def permutation_test(differences: Iterable[float]) -> tuple[float, float]:
    """Return the p-values of a drop and of a rise, when each difference could as well have had the other sign."""
    moved = [difference for difference in differences if difference]
    if len(moved) > _MOST_EXACT_DIFFERENCES:
        z = math.fsum(moved) / math.hypot(*moved)
        return _normal_tail(-z), _normal_tail(z)
    largest = max(map(abs, moved), default=1.0)
    sizes = [max(1, round(abs(difference) / largest * _SIZE_STEPS)) for difference in moved]
    null = _sum(_repeat({0: 0.5, size: 0.5}, cases) for size, cases in sorted(Counter(sizes).items()))
    risen = sum(size for size, difference in zip(sizes, moved, strict=True) if difference > 0)
    return _at_most(null, risen), _at_most(null, sum(sizes) - risen)


def signed_ranks(differences: Iterable[float]) -> list[float]:
    """Rank the differences by size and keep their signs, so that a few large ones cannot drown many small ones."""
    moved = [difference for difference in differences if difference]
    sizes = sorted(map(abs, moved))
    return [math.copysign(bisect_right(sizes, abs(difference)), difference) for difference in moved]


def share_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Return the 95% interval for the mean of paired differences between -1 and 1.

    One made-up loss and one made-up gain join the data (Bonett and Price's adjustment), so that a small suite in
    which nothing moved does not claim to be certain.
    """
    cases = len(differences) + 2
    mean = math.fsum(differences) / cases
    reach = _student_95(cases - 1) * math.sqrt(((math.hypot(*differences) ** 2 + 2) / cases - mean**2) / cases)
    return max(-1.0, mean - reach), min(1.0, mean + reach)


def mean_interval(differences: Sequence[float]) -> tuple[float, float] | None:
    """Return Student's 95% interval for the mean of paired differences, or None for fewer than five."""
    cases = len(differences)
    if cases < 5:
        return None
    mean = math.fsum(differences) / cases
    spread = math.sqrt(max(0.0, math.hypot(*differences) ** 2 - cases * mean**2) / (cases - 1))
    reach = _student_95(cases - 1) * spread / math.sqrt(cases)
    return mean - reach, mean + reach


def lowest_likely_rate(seen: int, answers: int) -> float:
    """Return the share of `seen` in `answers`, less one standard error. It is 0 for a single sighting."""
    return (seen - math.sqrt(seen)) / answers if seen > 1 else 0.0


def _student_95(degrees: int) -> float:
    """Return the quantile as a series in 1 / degrees, within 0.4% from four degrees of freedom on."""
    return 1.959964 + 2.372272 / degrees + 2.822499 / degrees**2 + 2.555850 / degrees**3


def _at_most(null: Distribution, seen: int) -> float:
    return min(1.0, max(_LEAST_P, math.fsum(chance for value, chance in null.items() if value <= seen)))


def _normal_tail(z: float) -> float:
    return max(_LEAST_P, math.erfc(z / math.sqrt(2)) / 2)


def _shuffled(passes: int, old_answers: int, new_answers: int, weight: int) -> Distribution:
    """Return the distribution of the weighted number of a case's passes that a shuffle gives to the new side."""
    ways = math.comb(old_answers + new_answers, passes)
    return {
        weight * new: math.comb(new_answers, new) * math.comb(old_answers, passes - new) / ways
        for new in range(max(0, passes - old_answers), min(passes, new_answers) + 1)
    }


def _sum(parts: Iterable[Distribution]) -> Distribution:
    total: Distribution = {0: 1.0}
    for part in parts:
        joint: defaultdict[int, float] = defaultdict(float)
        for step, step_chance in part.items():
            for value, chance in total.items():
                joint[value + step] += chance * step_chance
        total = {value: chance for value, chance in joint.items() if chance > _NEGLIGIBLE}
    return total


def _repeat(part: Distribution, times: int) -> Distribution:
    if times == 1:
        return part
    half = _repeat(part, times // 2)
    return _sum([half, half, part] if times % 2 else [half, half])
