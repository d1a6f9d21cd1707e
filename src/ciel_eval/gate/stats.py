"""Exact paired tests and intervals. Nothing here is random."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

Distribution = Mapping[int, float]

LEAST_P = 1e-12  # smaller p-values are reported as this one
_NEGLIGIBLE = 1e-18  # dropping such chances keeps the work linear in the number of cases
_LONE_DISSENT_WEIGHT = 3
_SIZE_STEPS = 20
_MOST_EXACT_DIFFERENCES = 300


class Counts(NamedTuple):
    """One case's passes and answers, on the old side and on the new."""

    old_passes: int
    old_answers: int
    new_passes: int
    new_answers: int

    @classmethod
    def of(cls, old: Sequence[float], new: Sequence[float]) -> "Counts":
        return cls(int(sum(old)), len(old), int(sum(new)), len(new))


@dataclass(frozen=True, slots=True)
class ExactTest:
    """A statistic, and how it is distributed when the two sides do not differ."""

    null: Distribution
    seen: int

    @property
    def p_fall(self) -> float:
        return _as_p(chance for value, chance in self.null.items() if value <= self.seen)

    @property
    def p_rise(self) -> float:
        return _as_p(chance for value, chance in self.null.items() if value >= self.seen)

    def size(self, level: float) -> float:
        """The chance of a false alarm at this level. Counts move in steps, so it is below the level."""
        spent = 0.0
        for value in sorted(self.null):
            if spent + self.null[value] > level:
                break
            spent += self.null[value]
        return spent


def stratified_test(cases: Mapping[Counts, int], *, weighted: bool = False) -> ExactTest:
    """Shuffles each case's answers between the sides. `cases` says how many cases have each set of counts.

    With one answer a side this is McNemar's exact test, and with one case it is Fisher's. If `weighted`, a case in
    which just one answer differs weighs triple: that is how a steady case looks when it starts to slip.
    """
    alike: Counter[tuple[int, int, int, int]] = Counter()
    seen = 0
    for counts, number in cases.items():
        weight = _weight(counts) if weighted else 1
        alike[counts.old_passes + counts.new_passes, counts.old_answers, counts.new_answers, weight] += number
        seen += number * counts.new_passes * weight
    return ExactTest(_null_of_passes(tuple(sorted(alike.items()))), seen)


def stratified_z(cases: Mapping[Counts, int]) -> float:
    """The weighted test in brief: by how many standard deviations the new side has too few passes."""
    lost = variance = 0.0
    for counts, number in cases.items():
        passes, answers = counts.old_passes + counts.new_passes, counts.old_answers + counts.new_answers
        weight, rate = _weight(counts), passes / answers
        lost += number * weight * (rate * counts.new_answers - counts.new_passes)
        variance += number * weight**2 * counts.old_answers * counts.new_answers * rate * (1 - rate) / (answers - 1)
    return lost / math.sqrt(variance) if variance else 0.0


@lru_cache(maxsize=4096)
def chance_if_noisy(agreeing: int, record: int, strays: int, answers: int) -> float:
    """That a case goes one way in `agreeing` answers of its record, and then in at most `strays` of the next.

    The case has not changed. Its chance of passing is unknown, and as likely to be one value as another.
    """
    total = record + answers
    ways = (math.comb(answers, seen) / math.comb(total, agreeing + seen) for seen in range(strays + 1))
    return math.comb(record, agreeing) * math.fsum(ways) / (total + 1)


@lru_cache(maxsize=256)
def chance_of_losing(meetings: tuple[int, ...], held: int) -> float:
    """That new answers lose all their comparisons but `held` at most, though they are no worse than the old ones.

    `meetings` says how often each old answer was met. It is as likely to take one rank among those as another.
    """
    null = _sum(dict.fromkeys(range(times + 1), 1 / (times + 1)) for times in meetings)
    return ExactTest(null, held).p_fall


def chance_of_share(size: int, net_lost: int, cases: int, lost: int, gained: int) -> float:
    """That `size` cases, drawn at random from a suite that lost and gained so many, hold this net loss or more."""
    ways = sum(
        math.comb(lost, down) * math.comb(gained, up) * math.comb(cases - lost - gained, size - down - up)
        for down in range(max(0, net_lost), min(size, lost) + 1)
        for up in range(min(down - net_lost, gained, size - down) + 1)
    )
    return ways / math.comb(cases, size)


def sign_flip_test(differences: Iterable[float]) -> tuple[float, float]:
    """The p-values of a fall and of a rise, when each difference could as well have had the other sign."""
    moved = [difference for difference in differences if difference]
    if len(moved) > _MOST_EXACT_DIFFERENCES:
        z = math.fsum(moved) / math.hypot(*moved) / math.sqrt(2)
        return _as_p([math.erfc(-z) / 2]), _as_p([math.erfc(z) / 2])
    largest = max(map(abs, moved), default=1.0)
    sizes = [max(1, round(abs(difference) / largest * _SIZE_STEPS)) for difference in moved]
    null = _null_of_sizes(tuple(sorted(sizes)))
    test = ExactTest(null, sum(size for size, difference in zip(sizes, moved, strict=True) if difference > 0))
    return test.p_fall, test.p_rise


def signed_ranks(differences: Iterable[float]) -> list[float]:
    """For a test in which a few large differences cannot drown many small ones. Equal sizes share a rank."""
    moved = [difference for difference in differences if difference]
    sizes = sorted(map(abs, moved))
    return [math.copysign(bisect_right(sizes, abs(difference)), difference) for difference in moved]


def share_interval(differences: Sequence[float]) -> tuple[float, float]:
    """95%, for the mean of paired differences between -1 and 1.

    One made-up loss and one made-up gain join the data (Bonett and Price's adjustment), so that a small suite in
    which nothing moved does not claim to be certain.
    """
    cases = len(differences) + 2
    mean = math.fsum(differences) / cases
    reach = _student_95(cases - 1) * math.sqrt(((math.hypot(*differences) ** 2 + 2) / cases - mean**2) / cases)
    return max(-1.0, mean - reach), min(1.0, mean + reach)


def mean_interval(differences: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for the mean of paired differences; None for fewer than five."""
    cases = len(differences)
    if cases < 5:
        return None
    mean = math.fsum(differences) / cases
    spread = math.sqrt(max(0.0, math.hypot(*differences) ** 2 - cases * mean**2) / (cases - 1))
    reach = _student_95(cases - 1) * spread / math.sqrt(cases)
    return mean - reach, mean + reach


def _student_95(degrees: int) -> float:
    """The quantile as a series in 1 / degrees, within 0.4% from four degrees of freedom on."""
    return 1.959964 + 2.372272 / degrees + 2.822499 / degrees**2 + 2.555850 / degrees**3


def _as_p(chances: Iterable[float]) -> float:
    return min(1.0, max(LEAST_P, math.fsum(chances)))


def _weight(counts: Counts) -> int:
    passes, answers = counts.old_passes + counts.new_passes, counts.old_answers + counts.new_answers
    return _LONE_DISSENT_WEIGHT if passes in (1, answers - 1) else 1


# The same test is made while asking and again for the verdict, hence the caches.
@lru_cache(maxsize=16)
def _null_of_passes(alike: tuple[tuple[tuple[int, int, int, int], int], ...]) -> Distribution:
    return _sum(_repeat(_shuffled(*margins), cases) for margins, cases in alike)


@lru_cache(maxsize=16)
def _null_of_sizes(sizes: tuple[int, ...]) -> Distribution:
    return _sum(_repeat({0: 0.5, size: 0.5}, cases) for size, cases in Counter(sizes).items())


def _shuffled(passes: int, old_answers: int, new_answers: int, weight: int) -> Distribution:
    """The weighted number of a case's passes that fall to the new side."""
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
