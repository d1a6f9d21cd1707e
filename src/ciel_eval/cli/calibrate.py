"""`ciel-eval calibrate`: how well a check agrees with labelled answers, or a judge with labelled pairs of answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import click

from ciel_eval.checks.agreement import Confusion, PairAgreement, best_threshold
from ciel_eval.cli.options import settings_command
from ciel_eval.cli.process import process_runtime, running, warn
from ciel_eval.config import OPTIONS, Settings
from ciel_eval.core.answer import Answer, Grade, Winner
from ciel_eval.core.case import Case, DialogueTurn
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.errors import CielEvalError, RunAborted, UsageError
from ciel_eval.core.metrics import format_value
from ciel_eval.core.provider import Reply, Traits
from ciel_eval.core.run import Run
from ciel_eval.core.text import count, log_safe, one_line
from ciel_eval.core.values import read_bool
from ciel_eval.datasets import load_cases
from ciel_eval.pipeline.ask.connect import open_runner
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.runtime import with_runtime
from ciel_eval.pipeline.load.suite import Suite, load_suite
from ciel_eval.pipeline.plan import new_run
from ciel_eval.providers.offline import Recorded, require_answers
from ciel_eval.runner.conversation import Conversations
from ciel_eval.runner.runner import Task

SETTINGS = (
    "dataset",
    "column",
    "encoding",
    "check",
    "extract",
    "threshold",
    "max_errors",
    "python",
    "writes",
    "tool_error",
)
RUNNING = ("concurrency", "timeout", "retries", "max_calls", "max_cost")

_USUAL_FIELDS = [
    *((f"{stem}_{a}", f"{stem}_{b}") for stem in ("output", "response", "answer") for a, b in ("12", "ab", "AB")),
    ("chosen", "rejected"),  # needs no label
]
_WINNERS: Mapping[str, Winner] = {
    **dict.fromkeys(("1", "a", "model_a"), "old"),
    **dict.fromkeys(("2", "b", "model_b"), "new"),
    "tie": "tie",
}


@dataclass(frozen=True)
class Calibration:
    check: CheckSpec
    table: Confusion  # of the answers that could be graded
    threshold: float | None  # the one that applied, for a graded check
    best: tuple[float, Confusion] | None
    errors: list[str]
    skipped: int  # cases that lack the reference or the context that the check needs


class LabelledPair(NamedTuple):
    first: str
    second: str
    winner: Winner  # the first answer stands for the old one


@dataclass(frozen=True)
class PairCalibration:
    check: CheckSpec
    table: PairAgreement  # of the pairs that got a verdict in both orders
    errors: list[str]


@settings_command("judge", *SETTINGS, *RUNNING, without=["judge_sample", "third_party"])
@click.option(
    "--label",
    default="label",
    metavar="FIELD[=VALUE]",
    help="The field that says whether an answer is good: true or false, or else its good VALUE. "
    "For pairwise, the field that names the better answer. Default: label.",
)
@click.option("--pair", metavar="FIELD,FIELD", help="For pairwise, the fields that hold the two answers.")
def calibrate(settings: Settings, label: str, pair: str | None = None) -> int:
    """Measure how well a check agrees with labelled answers."""
    runtime = process_runtime()
    with running(Job(settings, runtime)) as job:
        calibrations, run = _measure_checks(job, label, pair)
    warn(map(runtime.secrets.mask, run.warnings))
    for found in calibrations:
        lines = _report_pairs(found) if isinstance(found, PairCalibration) else _report(found)
        click.echo(log_safe(runtime.secrets.mask("\n".join(lines))) + "\n")
    if run.spend.judge_calls:
        click.echo(f"Judge: {count(run.spend.judge_calls, 'call')}, cost {format_value('cost', run.spend.judge_cost)}")
    for found in calibrations:
        errors, graded = len(found.errors), found.table.total
        if not graded or errors > settings.max_errors * (errors + graded):
            raise CielEvalError(
                f"{found.check} could not grade {errors:,} of {errors + graded:,} answers: {found.errors[0]}"
            )
    return 0


def _measure_checks(job: Job, label: str, pair: str | None) -> tuple[list[Calibration | PairCalibration], Run]:
    """Return a calibration for each check, and a run that holds only the warnings and what was spent."""
    settings = _grading_only(job.settings)
    if not settings.check:
        raise UsageError("name the check to calibrate with --check, such as --check faithfulness")
    compares = {check.name == "pairwise" for check in settings.check}
    if len(compares) > 1 or (pair and compares != {True}):
        raise UsageError("labelled pairs are for pairwise alone, and labelled answers for the other checks")
    dataset = load_cases(settings.dataset, columns=settings.column, encoding=settings.encoding, recorded=True)
    measure: Callable[[Job, Suite, Run], Calibration | PairCalibration]
    if compares == {True}:
        measure = partial(_measure_pairs, pairs=_read_pairs(dataset.cases, label, pair))
    else:
        require_answers(dataset.cases)
        measure = partial(_measure, labels=_read_labels(dataset.cases, label))
    cases = list(map(_without_own_checks, dataset.cases))
    job = with_runtime(replace(job, settings=settings, cases=cases))
    jobs = [_job_for(check, job, cases) for check in settings.check]
    suites = [load_suite(one) for one in jobs]  # every check is validated before the first is paid for
    run = new_run(job)
    run.warnings += dataset.warnings
    return [measure(one, suite, run) for one, suite in zip(jobs, suites, strict=True)], run


def _without_own_checks(case: Case) -> Case:
    return replace(case, checks=(), unread=(), dialogue=tuple(DialogueTurn(turn.say) for turn in case.dialogue))


def _job_for(check: CheckSpec, job: Job, cases: list[Case]) -> Job:
    """Return a job with this one check. Expected calls would add another, so they stay only if it reads them."""
    if check.name not in ("effects", "tools") or check.argument is not None or "value" in check.options:
        cases = [replace(case, expected_tools=None) for case in cases]
    return replace(job, settings=replace(job.settings, check=(check,)), cases=cases)


def _grading_only(settings: Settings) -> Settings:
    """Keep the settings that grade. A config file's prompt, limits and outputs belong to its own dataset."""
    kept = [key for key, option in OPTIONS.items() if option.group in ("provider", "judge")]
    values = {key: getattr(settings, key) for key in (*kept, *SETTINGS, *RUNNING)}
    return replace(Settings(folder=settings.folder, **values), judge_sample=1.0, third_party=False)


def _grade(job: Job, suite: Suite, run: Run, tasks: Sequence[Task]) -> list[tuple[Case, Answer]]:
    with open_runner(job, suite, run, asks=False) as runner:
        answers = runner.run(tasks, "Grading")
    if runner.aborted:
        raise RunAborted(runner.aborted)
    return [(task.case, answer) for task, answer in zip(tasks, answers, strict=True)]


def _measure(job: Job, suite: Suite, run: Run, labels: dict[str, bool]) -> Calibration:
    cases = [result.case for result in suite.results if suite.grader.checks_of(result.case)]
    recording = Conversations(Recorded(), Traits("recorded"), job.runtime.stop, tool_error=job.settings.tool_error)
    replies = [recording.play(case, lambda _: (), None, {}) for case in cases]
    tasks = [Task(case.id, case, given=Answer(reply, Grade(False))) for case, reply in zip(cases, replies, strict=True)]
    answers = _grade(job, suite, run, tasks)
    graded = [(labels[case.id], answer.grade) for case, answer in answers if answer.error is None]
    (check,) = suite.grader.checks_of(cases[0])
    has_threshold = check.declared.graded and not check.negate
    # A judge's "no" stands whatever its score, so no threshold could pass that answer.
    scored = [((has_threshold or grade.passed) * (grade.scores[check.score] or 0), good) for good, grade in graded]
    return Calibration(
        job.settings.check[0],
        Confusion.of((is_good, grade.passed) for is_good, grade in graded),
        check.threshold if has_threshold else None,
        best_threshold(scored) if any(0 < score < 1 for score, _ in scored) and not check.negate else None,
        [f"{case.place}: {answer.error}" for case, answer in answers if answer.error is not None],
        len(suite.results) - len(cases),
    )


def _read_labels(cases: Sequence[Case], written: str) -> dict[str, bool]:
    """Read whether each case is good. `FIELD` holds true or false; `FIELD=VALUE` names the good value."""
    field, has_value, good = (part.strip() for part in written.partition("="))
    labels = {}
    for case in cases:
        word = _word(case.variables.get(field))
        if not word or not (has_value or _is_bool(word)):
            raise UsageError(f"{case.place}: {_no_label(case, field, word)}")
        labels[case.id] = word == _word(good) if has_value else read_bool(word)
    if len(set(labels.values())) == 1:
        side = "good" if all(labels.values()) else "bad"
        raise UsageError(f"--label {written}: every answer is labelled {side}; agreement needs good and bad ones")
    return labels


def _word(value: object) -> str:
    return "" if value is None else str(value).strip().lower().removesuffix(".0")


def _is_bool(word: str) -> bool:
    try:
        read_bool(word)
    except ValueError:
        return False
    return bool(word)


def _label_hint(likely: Sequence[str]) -> str:
    return f"try --label {likely[0]}" if likely else "name the field with --label FIELD"


def _no_label(case: Case, field: str, word: str) -> str:
    cure = _label_hint([name for name, value in case.variables.items() if _is_bool(_word(value))])
    if not word:
        return f"the case has no label in '{field}'; {cure}"
    return f"the label '{one_line(word, 40)}' is not true or false; {cure}, or name the good one: --label {field}=VALUE"


def _report(found: Calibration) -> Iterator[str]:
    threshold = "" if found.threshold is None else f" at threshold {found.threshold:g}"
    yield f"{one_line(str(found.check), 200)}{threshold}, on {count(found.table.total, 'labelled answer')}"
    if found.table.total:
        yield from _table(found.table)
    if found.skipped:
        yield f"Left out: {count(found.skipped, 'answer')} without the reference or the context that the check needs."
    if found.errors:
        first = one_line(found.errors[0], 300)
        yield f"Left out: {count(len(found.errors), 'answer')} that could not be graded, such as {first}"
    if found.best:
        yield f"\nBest threshold: {found.best[0]} (fitted to these answers, so expect less on others)"
        yield from _table(found.best[1])


def _table(table: Confusion) -> Iterator[str]:
    yield f"{'':<16}{'passed':>8}{'failed':>8}"
    yield f"{'  labelled good':<16}{table.good_passed:>8,}{table.good_failed:>8,}"
    yield f"{'  labelled bad':<16}{table.bad_passed:>8,}{table.bad_failed:>8,}"
    kappa = "undefined" if table.kappa is None else f"{table.kappa:.3f}"
    yield f"  agreement {table.agreed / table.total:.1%}, kappa {kappa}"


def _read_pairs(cases: Sequence[Case], label: str, written: str | None) -> dict[str, LabelledPair]:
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
    words = {name: _word(value) for name, value in values.items()}
    if (word := words.get(label, "chosen" if "chosen" in (first, second) else "")) not in winners:
        likely = [name for name, value in words.items() if value in winners and name not in (first, second)]
        cure = _label_hint(likely)
        raise UsageError(f"{case.place}: '{label}' must name the better answer, as 1, 2, A, B or tie; {cure}")
    return LabelledPair(str(values[first]), str(values[second]), winners[word])


def _measure_pairs(job: Job, suite: Suite, run: Run, pairs: Mapping[str, LabelledPair]) -> PairCalibration:
    cases = [result.case for result in suite.results]
    tasks = [
        Task(case.id, case, given=Answer(Reply(pair.second), Grade(False)), old_reply=Reply(pair.first))
        for case, pair in ((case, pairs[case.id]) for case in cases)
    ]
    judged = [(case, answer.preferences[0]) for case, answer in _grade(job, suite, run, tasks)]
    return PairCalibration(
        job.settings.check[0],
        PairAgreement.of([(pairs[case.id].winner, one) for case, one in judged if one.outcome != "error"]),
        [f"{case.place}: {one.reason}" for case, one in judged if one.outcome == "error"],
    )


def _report_pairs(found: PairCalibration) -> Iterator[str]:
    table = found.table
    yield f"{one_line(str(found.check), 200)}, on {count(table.total, 'labelled pair')}"
    rows = {
        "right, in the order given": table.right[0],
        "right, swapped": table.right[1],
        "right in both orders": table.right_in_both,
        "wrong in both orders": table.wrong_in_both,
        "changed by the swap": table.order_dependent,
    }
    for name, pairs in rows.items() if table.total else ():
        yield f"  {name:<26}{pairs:>7,}{pairs / table.total:>8.1%}"
    if table.decided:
        yield f"The longer answer won {table.won_by_longer:,} of the {table.decided:,} decided pairs of unequal length."
    if found.errors:
        first = one_line(found.errors[0], 300)
        yield f"Left out: {count(len(found.errors), 'pair')} with no verdict, such as {first}"
