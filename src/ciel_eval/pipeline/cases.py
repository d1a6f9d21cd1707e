"""Moved to pipeline.load, where `assemble` picks the cases."""

from collections.abc import Sequence

from ciel_eval.core.case import Case
from ciel_eval.pipeline.load import load_own_cases as load_own_cases


def pick_cases(cases: Sequence[Case], only: Sequence[str], warnings: list[str]) -> Sequence[Case]:
    return cases
