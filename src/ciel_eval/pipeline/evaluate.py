"""The main job: ask, grade, ask again where the gate is in doubt, and decide."""

from collections import Counter
from collections.abc import Sequence
from time import time

from ciel_eval.checks import suggestions
from ciel_eval.core.answer import RECORD_LENGTH, CaseResult
from ciel_eval.core.metrics import total
from ciel_eval.core.run import Run
from ciel_eval.core.text import count
from ciel_eval.gate import Question
from ciel_eval.pipeline.conclude import conclude, drop_stale_records, make_publishable
from ciel_eval.pipeline.flow import AnyGate, flow_of
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.prepare import Prepared, new_run, prepare
from ciel_eval.pipeline.wiring import open_runner
from ciel_eval.runner.asking import Runner, Task, Wording


def evaluate(job: Job) -> Run:
    """A run with its verdict, safe to publish. Raises UsageError before the first call, and nothing after it."""
    work = prepare(job)
    flow, run, baseline = work.flow, work.run, work.baseline
    plans = [work.planner.plan(result) for result in run.results]
    asks = any(plan.fresh for plan in plans)
    grades = asks or bool(work.regrades) or not all(map(work.planner.graded_alike, run.results))
    with open_runner(work.job, work.suite, run, asks=asks, grades=grades) as runner:
        _regrade_baseline(work, runner)
        _answer(runner, [(result, work.first_tasks(result)) for result in run.results], "Asking")
        run.aborted = runner.aborted
        old = flow.old_wording(work.job, (baseline or run).setup, run.setup)
        flow.ready_answers(work.job, run, baseline, work.suite.grader)
        gate = flow.gate(run, baseline, can_ask=asks and old is not None)
        _settle_doubts(work, gate, runner, old)
        conclude(flow, run, baseline, gate, job.review)
        if drop_stale_records(flow, run):
            _top_up(work, runner)
    _count_savings(work)
    if not run.shard:
        run.warnings += [*suggestions(run), *_cheaper_next_time(run, baseline)]
    run.duration_s = round(time() - run.started_at, 3)
    return make_publishable(flow, run, work.job)


def not_evaluated(job: Job, reason: str) -> Run:
    """A run that never began, for an entry point that must still report: its verdict is `error` unless waived."""
    flow, run = flow_of(job.mode), new_run(job)
    run.aborted = reason
    conclude(flow, run, None, flow.gate(run, None, can_ask=False), job.review)
    return make_publishable(flow, run, job)


def _answer(runner: Runner, work: Sequence[tuple[CaseResult, list[Task]]], doing: str) -> None:
    answers = iter(runner.run([task for _, tasks in work for task in tasks], doing))
    for result, tasks in work:
        result.answers += [next(answers) for _ in tasks]


def _regrade_baseline(work: Prepared, runner: Runner) -> None:
    graded = iter(runner.run(work.regrade_tasks(), "Scoring the baseline again"))
    for regrade in work.regrades:
        regrade.apply(graded, work.suite.grader)


def _settle_doubts(work: Prepared, gate: AnyGate, runner: Runner, old: Wording | None) -> None:
    by_id = {result.case.id: result for result in work.run.results}
    wordings = {"new": work.suite.wording, "old": old or work.suite.wording}
    rounds = 0
    while not runner.aborted and (questions := gate.questions()):
        rounds += 1
        tasks, homes, queued = [], [], Counter[Question]()
        for question in questions:
            result = by_id[question.case_id]
            homes.append(result.again if question.side == "new" else result.resent)
            queued[question] += 1
            key = f"{work.baseline_key}/{question.side}/{len(homes[-1]) + queued[question]}/{question.case_id}"
            tasks.append(Task(key, result.case, wordings[question.side]))
        doubtful = count(len({question.case_id for question in questions}), "case")
        answers = runner.run(tasks, f"Ruling out noise in {doubtful}, round {rounds}")
        for home, answer in zip(homes, answers, strict=True):
            if answer.error_kind != "skipped":
                home.append(answer)
    work.run.aborted = runner.aborted


def _cheaper_next_time(run: Run, baseline: Run | None) -> list[str]:
    """Against a short record that cannot be resent, only a long streak confirms a flip."""
    again = sum(len(result.again) for result in run.results)
    if not (baseline and run.mode == "eval" and again > len(run.results)) or any(r.resent for r in run.results):
        return []
    if any(len(result.record) >= RECORD_LENGTH for result in baseline.results):
        return []
    cure = f"A baseline made with --repeats {RECORD_LENGTH} needs fewer, and --deterministic none"
    return [f"Ruling out noise took {count(again, 'more call')}. {cure}, if the answers never vary."]


def _top_up(work: Prepared, runner: Runner) -> None:
    wanted = work.planner.answers_wanted(carried=0)
    results = work.run.results
    short = [
        (result, work.fresh_tasks(result, len(result.answers), wanted - len(result.answers))) for result in results
    ]
    _answer(runner, short, "Starting the records afresh")
    if runner.aborted:  # the verdict was reached; the next run tops up what is missing
        work.run.warnings.append(f"The records were left short: {runner.aborted}.")
        for result in results:
            result.answers = [answer for answer in result.answers if answer.error_kind != "skipped"]


def _count_savings(work: Prepared) -> None:
    reused = [answer for result in work.run.results for answer in result.answers if answer.reused]
    judged_again = work.run.spend.judge_calls and work.regrades
    work.run.spend.reused = len(reused)
    work.run.spend.saved = total(
        cost for answer in reused for cost in (answer.reply.cost, 0 if judged_again else answer.judge_cost)
    )
