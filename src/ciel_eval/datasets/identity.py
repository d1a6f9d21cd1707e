"""Gives each case an id that stays the same when the case moves in its file."""

from collections import defaultdict
from collections.abc import Iterable

from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import one_line


def assign_ids(cases: Iterable[Case]) -> None:
    """Give each case with no id the digest of its inputs, numbered if others share it. Refuse a repeated id."""
    named: dict[str, Case] = {}
    by_inputs: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if not case.id:
            by_inputs[case.inputs_digest()].append(case)
        elif (first := named.setdefault(case.id, case)) is not case:
            problem = f"duplicate id '{one_line(case.id, 80)}', first used at {first.place}"
            raise UsageError(f"{case.place}: {problem}; give each case its own id")
    for inputs, same_inputs in by_inputs.items():
        if len(same_inputs) > 1:
            same_inputs.sort(key=_stable_order)
        number = 0
        for case in same_inputs:
            while not case.id or case.id in named:
                number += 1
                case.id = inputs if number == 1 else f"{inputs}-{number}"


def _stable_order(case: Case) -> tuple[str, ...]:
    """Return a sort key for cases with the same inputs. What is least likely to change comes first."""
    references, marks = digest((case.expected, case.gold)), digest((case.tags, case.critical))
    checks = digest([(check.name, check.argument, check.options, check.negate) for check in case.checks])
    return digest(case.metadata), references, checks, marks, digest(case.recorded)
