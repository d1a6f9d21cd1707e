"""The user's rules for the gate."""

from collections.abc import Mapping
from dataclasses import dataclass, field

DEFAULT_THRESHOLD = 0.8


@dataclass(frozen=True, slots=True)
class Policy:
    """Shares run from 0 to 1."""

    floor: float | None = None  # the least pass rate; `minimums["pass_rate"]` takes its place
    floor_without_baseline: float | None = DEFAULT_THRESHOLD  # applies when nothing could be compared
    minimums: Mapping[str, float] = field(default_factory=dict)
    maximums: Mapping[str, float] = field(default_factory=dict)
    max_rise: Mapping[str, float] = field(default_factory=dict)  # over the baseline: 0.2 allows 20% more
    max_drop: float | None = None
    max_broken: int | None = None
    max_errors: float = 0.05
    tag_minimums: Mapping[str, float] = field(default_factory=dict)  # the least pass rate among a tag's cases
    tag_max_broken: Mapping[str, int] = field(default_factory=dict)
    deterministic: bool = False  # every flip counts
    fail_inconclusive: bool = False
    anchor: bool = True  # also compare with the last run that a person accepted
    tag_test: bool = True  # test each tag against the rest of the suite
