"""How the gate gets more answers without calling anything.

Its procedures are generators. They yield a round of questions, and read the answers from the results when they are
resumed. If none has arrived they go on with what is stored, which is how a saved run gives the same verdict again. Each
reads answers in order and only as far as it needs, so spare ones change nothing.
"""

from collections.abc import Generator, Mapping, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple, TypeVar

from ciel_eval.core.answer import Answer
from ciel_eval.core.run import Run
from ciel_eval.gate.pairing import Pair, is_evidence

_MOST_LOST_ANSWERS = 3


class Question(NamedTuple):
    case_id: str
    side: Literal["new", "old"]  # old: the baseline's own request


class Wanted(NamedTuple):
    """How many further answers a case should hold in all, to this run's request and to the baseline's."""

    new: int
    old: int = 0


T = TypeVar("T")
Rounds = Generator[list[Question], None, T]


def can_resend(head: Run, baseline: Run) -> bool:
    """Whether the baseline's request can be sent again.

    It goes only to the address that this run uses anyway: a results file never chooses where a request goes.
    """
    new, old = head.setup, baseline.setup
    same_service = new.kind == old.kind == "model" and (new.provider, new.endpoint) == (old.provider, old.endpoint)
    return same_service and not (baseline.redacted or old.masked)


def again(pair: Pair) -> list[Answer]:
    return [answer for answer in pair.now.again if is_evidence(answer)]


def resent(pair: Pair) -> list[Answer]:
    """The answers to the baseline's request, less any error: a retired model refuses every request."""
    return [answer for answer in pair.now.resent if answer.error is None]


def passes(answers: Sequence[Answer]) -> list[bool]:
    return [answer.grade.passed for answer in answers]


def ask(wanted: Mapping[Pair, Wanted]) -> Rounds[None]:
    """One round, and more only to replace answers that an outage lost."""
    waiting = list(wanted)
    while missing := {pair: questions for pair in waiting if (questions := _missing(pair, wanted[pair]))}:
        held = {pair: _held(pair) for pair in missing}
        # The cases take turns, so that a short spell of bad answers cannot fall on one of them.
        yield [question for turn in zip_longest(*missing.values()) for question in turn if question]
        waiting = [pair for pair in missing if _held(pair) > held[pair]]


def without_asking(procedure: Rounds[T]) -> T:
    """Runs a procedure on the stored answers alone."""
    while True:
        try:
            next(procedure)
        except StopIteration as end:
            result: T = end.value
            return result


def _missing(pair: Pair, wanted: Wanted) -> list[Question]:
    questions = [Question(pair.id, "new")] * _shortfall(wanted.new, len(pair.now.again), len(again(pair)))
    if wanted.old:
        questions += [Question(pair.id, "old")] * _shortfall(wanted.old, len(pair.now.resent), len(resent(pair)))
    return questions


def _shortfall(wanted: int, asked: int, usable: int) -> int:
    """Nothing more is asked once most answers are being lost."""
    return 0 if asked - usable >= max(_MOST_LOST_ANSWERS, usable) else wanted - usable


def _held(pair: Pair) -> int:
    return len(pair.now.again) + len(pair.now.resent)
