"""The part of `calibrate` that holds a judge's choice between two answers against labelled pairs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ciel_eval.checks.agreement import PairAgreement
from ciel_eval.core.answer import Answer, Grade, Winner
from ciel_eval.core.case import Case
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.errors import RunAborted, UsageError
from ciel_eval.core.provider import Reply
from ciel_eval.core.run import Run
from ciel_eval.core.text import count, one_line
from ciel_eval.pipeline.ask import open_runner
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load import Suite
from ciel_eval.runner.runner import Task

_USUAL_FIELDS = [
    *((f"{stem}_{a}", f"{stem}_{b}") for stem in ("output", "response", "answer") for a, b in ("12", "ab", "AB")),
    ("chosen", "rejected"),  # needs no label
]
_WINNERS: Mapping[str, Winner] = {
    **dict.fromkeys(("1", "a", "model_a"), "old"),
    **dict.fromkeys(("2", "b", "model_b"), "new"),
    "tie": "tie",
}


class LabelledPair(NamedTuple):
    first: str
    second: str
    winner: Winner  # the first answer stands for the old one


@dataclass(frozen=True)
class PairCalibration:
    check: CheckSpec
    table: PairAgreement  # of the pairs that got a verdict in both orders
    errors: list[str]


def read_pairs(cases: Sequence[Case], label: str, written: str | None) -> dict[str, LabelledPair]:
    usual = (names for names in _USUAL_FIELDS if cases[0].variables.keys() >= {*names})
    fields = tuple(map(str.strip, written.split(","))) if written else next(usual, ())
    if len(set(fields)) != len(fields) or len(fields) != 2:
        known = one_line(", ".join(cases[0].variables), 300) or "it has none to spare"
        raise UsageError(f"{cases[0].place}: name the fields of the two answers with --pair FIELD,FIELD ({known})")
    return {case.id: _read_pair(case, label, *fields) for case in cases}


def _read_pair(case: Case, label: str, first: str, second: str) -> LabelledPair:
    values = case.variables
    for field in (first, second):
        if not isinstance(values.get(field), str | int | float):
            raise UsageError(f"{case.place}: the case has no answer, as text, in '{field}'")
    winners: Mapping[str, Winner] = {**_WINNERS, first.lower(): "old", second.lower(): "new"}
    words = {name: str(value).strip().lower().removesuffix(".0") for name, value in values.items()}
    if (word := words.get(label, "chosen" if "chosen" in (first, second) else "")) not in winners:
        likely = [name for name, value in words.items() if value in winners and name not in (first, second)]
        cure = f"try --label {likely[0]}" if likely else "name the field with --label FIELD"
        raise UsageError(f"{case.place}: '{label}' must name the better answer, as 1, 2, A, B or tie; {cure}")
    return LabelledPair(str(values[first]), str(values[second]), winners[word])


def measure_pairs(job: Job, suite: Suite, run: Run, pairs: Mapping[str, LabelledPair]) -> PairCalibration:
    cases = [result.case for result in suite.results]
    tasks = [
        Task(case.id, case, suite.template, Answer(Reply(pair.second), Grade(False)), Reply(pair.first))
        for case, pair in ((case, pairs[case.id]) for case in cases)
    ]
    with open_runner(job, suite, run, asks=False) as runner:
        answers = runner.run(tasks, "Comparing")
    if runner.aborted:
        raise RunAborted(runner.aborted)
    judged = [(case, answer.preferences[0]) for case, answer in zip(cases, answers, strict=True)]
    return PairCalibration(
        job.settings.check[0],
        PairAgreement.of([(pairs[case.id].winner, one) for case, one in judged if one.outcome != "error"]),
        [f"{case.place}: {one.reason}" for case, one in judged if one.outcome == "error"],
    )


def report_pairs(found: PairCalibration) -> Iterator[str]:
    table = found.table
    yield f"{one_line(str(found.check), 200)}, on {count(table.total, 'labelled pair')}"
    rows = {
        "right, in the order given": table.right[0],
        "right, swapped": table.right[1],
        "right in both orders": table.right_in_both,
        "wrong in both orders": table.wrong_in_both,
        "changed by the swap": table.swayed,
    }
    for name, pairs in rows.items() if table.total else ():
        yield f"  {name:<26}{pairs:>7,}{pairs / table.total:>8.1%}"
    if table.decided:
        yield f"The longer answer won {table.won_by_longer:,} of the {table.decided:,} decided pairs of unequal length."
    if found.errors:
        first = one_line(found.errors[0], 300)
        yield f"Left out: {count(len(found.errors), 'pair')} with no verdict, such as {first}"
