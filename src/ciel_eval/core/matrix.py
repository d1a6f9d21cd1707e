"""Several variants of a model or a prompt, measured on the same cases against the first."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Reason

Standing = Literal["reference", "better", "no worse", "worse", "cannot tell"]
# Why a variant's standing cannot be told.
Doubt = Literal["too_few_cases", "unmeasured", "critical", "position", "blocked"]


@dataclass(frozen=True)
class Variant:
    name: str
    run: Run
    results: Mapping[str, CaseResult]  # by the id that the case has in the reference; only the comparable ones
    metrics: Mapping[str, float | None]
    standing: Standing
    interval: tuple[float, float] | None = None  # 95%, for the change in the pass rate, or for wins less losses
    doubt: Doubt | None = None
    cases_needed: int | None = None  # to show that it is no worse, if more cases would go as these did
    objection: Reason | None = None  # why the gate would block it, although its pass rate holds
    unmeasured: int = 0  # cases that are missing, edited, unjudged or errored through no fault of their own

    @property
    def cost(self) -> float | None:
        return self.metrics.get("cost_per_request")

    @property
    def is_eligible(self) -> bool:
        return self.standing in ("reference", "better", "no worse")


@dataclass(frozen=True)
class Matrix:
    variants: tuple[Variant, ...]
    margin: float  # the largest fall in the pass rate that still counts as no worse

    @property
    def reference(self) -> Variant:
        return self.variants[0]

    @property
    def unfinished(self) -> list[Variant]:
        """Stopped early, or with more errors than its run allows."""
        return [v for v in self.variants if v.run.aborted or (v.run.verdict and v.run.verdict.status == "error")]

    @property
    def cheapest(self) -> Variant | None:
        """The cheapest variant shown to be no worse. None when a cost is unknown, or the reference stopped early."""
        eligible = [variant for variant in self.variants if variant.is_eligible]
        if any(variant.cost is None for variant in eligible) or self.reference.run.aborted:
            return None
        return min(eligible, key=lambda variant: variant.cost or 0.0)
