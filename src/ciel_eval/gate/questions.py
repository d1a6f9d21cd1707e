"""How the gate gets more answers without calling anything.

Its procedures are generators. They yield a round of questions, and read the answers from the results when they are
resumed. If none has arrived they go on with what is stored, which is how a saved run gives the same verdict again. Each
reads answers in order and only as far as it asked for them, so those that came later change nothing.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple, TypeVar

from ciel_eval.core.answer import RECORD_LENGTH, Answer
from ciel_eval.core.run import Run
from ciel_eval.gate.pairing import Pair, is_evidence
from ciel_eval.gate.sequential import Hypothesis, settle

Side = Literal["new", "old"]  # old: the baseline's own request or code


class Question(NamedTuple):
    case_id: str
    side: Side


class Wanted(NamedTuple):
    """How many further answers a case should hold in all, on one side."""

    pair: Pair
    side: Side
    answers: int


class Change(Hypothesis):
    """A hypothesis about paired cases."""

    @abstractmethod
    def wanted(self) -> Iterable[Wanted]:
        """Return the answers that the next look reads."""


C = TypeVar("C", bound=Change)
Rounds = Iterator[list[Question]]


def confirm(changes: Sequence[C], level_for: Callable[[Sequence[C]], float]) -> Rounds:
    """Ask until each change has its status."""
    for asking in settle(changes, level_for):
        yield from ask(wanted for change in asking for wanted in change.wanted())


def ask(wanted: Iterable[Wanted]) -> Rounds:
    """Yield one round, with the answers that are not held yet."""
    missing: dict[Question, int] = {}
    for pair, side, answers in wanted:
        question, held = Question(pair.id, side), len(pair.now.again if side == "new" else pair.now.resent)
        missing[question] = max(missing.get(question, 0), answers - held)
    # The cases take turns, so that a short spell of bad answers cannot hit just one of them.
    turns = zip_longest(*([question] * times for question, times in missing.items()))
    if questions := [question for turn in turns for question in turn if question]:
        yield questions


def first_answers(pair: Pair) -> list[Answer]:
    """Return this run's own answers to the case. One reused from the baseline shows nothing new."""
    return [answer for answer in pair.now.answers if not answer.reused]


def resent_answers(pair: Pair, most: int) -> list[Answer]:
    """Return the baseline's fresh answers; none if all are errors, since a retired model refuses every request."""
    answers = pair.now.resent[:most]
    return answers if any(answer.error is None for answer in answers) else []


def passed(answer: Answer) -> bool | None:
    """Say whether the answer passed, or None if an outage hid that."""
    return answer.grade.passed if is_evidence(answer) else None


def has_short_record(pair: Pair) -> bool:
    return len(pair.before.record) < RECORD_LENGTH


def resending_shows_main(head: Run) -> bool:
    """Say whether the baseline's fresh answers can clear the change.

    They can at a vendor, and from the baseline's own code. Any other server may be what the pull request changed, and
    then the old requests fail because of it.
    """
    return head.setup.vendor or head.setup.can.run_user_code
