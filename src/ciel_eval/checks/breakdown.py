"""The scores that a check reports besides its own: one for each field, Python function or class."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from ciel_eval.checks.catalogue import RESERVED_METRICS, Check
from ciel_eval.checks.check import CheckResult
from ciel_eval.checks.labels import Labels
from ciel_eval.checks.selection import CheckSelector
from ciel_eval.core.case import Case
from ciel_eval.core.errors import UsageError
from ciel_eval.core.metrics import class_metric_names, is_class_metric

_MOST_PARTS = 50  # of one check; beyond that, a reference's keys are data and no fields


class Breakdown:
    """Names these scores from the whole suite, so that every case, shard and run reports the same ones."""

    def __init__(self, selector: CheckSelector, cases: Sequence[Case]) -> None:
        self._selector = selector
        self._taken = RESERVED_METRICS | {check.score for check in selector.checks}
        self._classifying = {check for check in selector.checks if "_labels" in check.function.private}
        parts: defaultdict[Check, Counter[str]] = defaultdict(Counter)
        references: list[tuple[str, ...]] = []
        has_any = self._classifying or any(check.declared.parts for check in selector.checks)
        for case in cases if has_any else ():
            for check in selector.select(case).checks:
                parts[check].update(check.part_names(case.references))
            references += filter(None, [self._classes_of(case)])
        for check in self._classifying:  # it may also stand on a dialogue's turn
            references += filter(None, [check.references])
        on_turns = (turn.expected for case in cases if self._classifying for turn in case.dialogue if turn.expected)
        turn_labels = [label for written in on_turns for label in ([written] if isinstance(written, str) else written)]
        self.labels = Labels([*(label for accepted in references for label in accepted), *turn_labels])
        self._parts = {
            check: set(sorted(counts, key=lambda name: (-counts[name], name))[:_MOST_PARTS])
            for check, counts in parts.items()
        }
        self.names = {
            *class_metric_names(filter(None, (self.labels.read(accepted[0]) for accepted in references))),
            *(f"{check.score}.{part}" for check, names in self._parts.items() for part in names),
            *filter(None, map(self._function_score, selector.checks)),
        }

    def of(self, check: Check, case: Case, result: CheckResult) -> Iterator[tuple[str, float]]:
        """Yield the name and value of each extra score. A part that could not be read, as in bad JSON, scores 0."""
        if check.function_score:
            yield self._function_score(check), result.score or 0.0
        for part in check.part_names(case.references) if self._parts.get(check) else ():
            if part in self._parts[check]:
                yield f"{check.score}.{part}", result.parts.get(part, 0.0)

    def unscored_fields(self, check: Check, case: Case) -> Collection[str]:
        """Return the JSON fields that the check compares in this case, and that have no `json_fields.PATH` score."""
        scored = self._parts.get(check, ()) if check.score == check.spec.name else ()
        return [field for field in check.field_names(case.references) if field not in scored]

    def label(self, case: Case, given: str | None) -> tuple[str, str | None] | None:
        """Return the case's class and the answer's; None for a case that is not classified."""
        wanted = self.labels.read(accepted[0]) if self._classifying and (accepted := self._classes_of(case)) else None
        return None if wanted is None else (wanted, given)

    def _classes_of(self, case: Case) -> tuple[str, ...]:
        checks = [check for check in self._selector.select(case).checks if check in self._classifying]
        if len({check.identity for check in checks}) > 1:
            raise UsageError(f"{case.place}: a case has one class, so it takes one classify check; remove the other")
        return checks[0].references or case.references if checks else ()

    def _function_score(self, check: Check) -> str:
        name = check.function_score or ""
        return f"python.{name}" if name in self._taken or is_class_metric(name) else name
