"""The parts of an answer that pass or fail by themselves: each check, each JSON field, its writes, its preferences."""

from collections.abc import Sequence
from typing import NamedTuple

from ciel_eval.core.answer import Answer, check_name
from ciel_eval.core.digest import digest
from ciel_eval.core.effects import call_key, effects
from ciel_eval.core.metrics import FIELD_SCORE

_PREFERENCE_SCORES = {"win": 1, "tie": 0, "loss": -1}


class Check(NamedTuple):
    """One check of a case."""

    name: str
    detail: str = ""  # tells it from others of that name, and may quote the case

    @property
    def key(self) -> str:
        """Name the check in a stored verdict, without the case's text."""
        return f"{self.name} {digest(self.detail)[:4]}" if self.detail else self.name


RUNS = Check("error")  # fails when the target or a check raises
ANSWERS = Check("no answer")  # fails when the target does not respond
WRITES = "writes"


def failed_checks(answer: Answer, *, by_name: bool = False) -> set[Check]:
    """Return the checks that the answer fails. `by_name` is for redacted results, which keep no arguments of checks."""
    failed: set[Check] = set()
    seen: dict[tuple[str, int | None], int] = {}
    for finding in answer.grade.findings:
        if not finding.passed:
            name = check_name(finding.check)
            place = (name if by_name else finding.check, finding.turn)
            seen[place] = seen.get(place, 0) + 1
            failed.add(Check(name, repr((*place, seen[place]))))
    if answer.error is not None:  # where only one check raised, the others still have their findings
        return failed | {RUNS}
    wrong = (name for name, score in answer.grade.scores.items() if score != 1 and name.startswith(FIELD_SCORE))
    return failed.union(map(Check, wrong))


def written(answer: Answer, globs: Sequence[str]) -> str | None:
    """Return the answer's writes in a form that can be compared, or None if it does not show them."""
    if answer.error is not None or not (answer.reply.reports_tools or answer.reply.tool_calls):
        return None
    return "\n".join(sorted(map(call_key, effects(answer.reply.all_steps, globs))))


def writes_check(writes: str) -> Check:
    """Return the check that fails when an answer makes exactly these writes."""
    return Check(WRITES, WRITES + writes)


def failed_keys(answer: Answer, globs: Sequence[str]) -> set[str]:
    """Return the keys under which a stored verdict would name what this answer does wrong."""
    writes = written(answer, globs) if globs else None
    return {check.key for check in (*failed_checks(answer), *([] if writes is None else [writes_check(writes)]))}


def preference_score(answer: Answer, place: int) -> int | None:
    """Score the pairwise check at this place: 1 for a win, 0 for a tie, -1 for a loss, None for no verdict."""
    return _PREFERENCE_SCORES.get(answer.preferences[place].outcome) if place < len(answer.preferences) else None


def pairwise_name(place: int) -> str:
    """Name a pairwise check by its place, since --redact drops its text."""
    return f"pairwise.{place + 1}"
