"""Keeps a case the same case: when it moves in its file, and when a release reads its record differently."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import UsageError
from ciel_eval.core.run import Run
from ciel_eval.core.text import count, one_line
from ciel_eval.templates import lists_messages

_FINGERPRINTED = ("query", "turns", "context", "vars", "expected", "expected_tools", "tool_results", "expected_context")
_STALE = "reread"  # equal to no digest of checks, so the answers are graded again


def assign_ids(cases: Iterable[Case]) -> None:
    named: dict[str, Case] = {}
    by_inputs: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if not case.id:
            by_inputs[case.inputs_digest()].append(case)
        elif (first := named.setdefault(case.id, case)) is not case:
            problem = f"duplicate id '{one_line(case.id, 80)}', first used at {first.place}"
            raise UsageError(f"{case.place}: {problem}; give each case its own id")
    for inputs, twins in by_inputs.items():
        if len(twins) > 1:
            twins.sort(key=_order_among_twins)
        number = 0
        for case in twins:
            while not case.id or case.id in named:
                number += 1
                case.id = inputs if number == 1 else f"{inputs}-{number}"


def _order_among_twins(case: Case) -> tuple[str, ...]:
    """What is least likely to change between two runs comes first, and the recorded answer last."""
    references, marks = digest((case.expected, case.gold)), digest((case.tags, case.critical))
    return digest(case.metadata), references, checks_digest(case), marks, digest(case.recorded)


def checks_digest(case: Case) -> str:
    return digest([(check.name, check.argument, check.options, check.negate) for check in case.checks])


def adopt_readings(baseline: Run, head: Run) -> list[str]:
    """Gives today's reading to the baseline's cases that hold the first release's, and returns warnings that say so.

    Nobody edited those cases, so they are compared. Where the reference changed, the stored answers are marked to be
    scored again. Where only the inputs did, main's grade stands: its answer was given to the old ones. A case
    that cannot be shown to be unedited keeps its fingerprint, and counts as edited.
    """
    if baseline.setup.grading.revision > 1:  # not from the first release
        return []
    reread = {result.case.id: result for result in head.results if result.case.rereading}
    differences: Counter[str] = Counter()
    for old in baseline.results if reread else ():
        new = reread.get(old.case.id)
        first = new and new.case.rereading
        if not new or not first or old.fingerprint != first.fingerprint:
            continue
        was, now = old.case, new.case
        differences.update(first.differences)
        same_inputs = not baseline.redacted and (was.query, was.context) == (now.query, now.context)
        graded_alike = not first.changes_reference and (same_inputs or head.setup.kind != "recorded")
        # What is read today may come from a column that was metadata, where the fingerprint shows no edit.
        is_unedited = graded_alike if baseline.redacted else digest(was.metadata) == first.metadata_digest
        if old.fingerprint != new.fingerprint and is_unedited:
            old.fingerprint, old.grading = new.fingerprint, old.grading if graded_alike else _STALE
            if not baseline.redacted:
                old.case = replace(was, **{name: getattr(now, name) for name in _FINGERPRINTED})
        if checks_digest(was) == first.checks_digest:
            old.case.checks = now.checks
    warnings = [
        f"The baseline read {count(cases, 'case')} differently: in this run, {difference}."
        for difference, cases in differences.items()
    ]
    if (prompt := head.setup.prompt) and prompt == baseline.setup.prompt and lists_messages(prompt):
        warnings.append("The baseline sent the prompt file as one message; this run sends the messages that it lists.")
    return warnings
