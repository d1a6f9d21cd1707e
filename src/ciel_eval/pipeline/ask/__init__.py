"""Step 3: gets each case's first answers, and then those that the gate asks for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.errors import RunAborted
from ciel_eval.core.text import count
from ciel_eval.gate import BaseGate, Question
from ciel_eval.gate.pairing import is_evidence, pair_up
from ciel_eval.pipeline.ask.connect import open_plan
from ciel_eval.pipeline.ask.pairwise import judge_pairs
from ciel_eval.pipeline.ask.tool_reports import require_tool_reports
from ciel_eval.pipeline.flow import flow_of
from ciel_eval.pipeline.plan import Plan
from ciel_eval.pipeline.plan.regrade import apply_regrades
from ciel_eval.runner.runner import Runner, Task


def ask_first(plan: Plan, runner: Runner) -> Plan:
    """Grade the baseline by this run's checks, and answer every case. Returns the plan with the new grades."""
    finds_cases = plan.suite.setup.can.find_cases
    if finds_cases:
        from ciel_eval.pipeline.ask.discover import find_tests, settle_tests

        plan = find_tests(plan, runner)
    job, run, grader = plan.job, plan.run, plan.suite.grader
    if plan.regrades:
        graded = runner.run(plan.regrade_tasks(), "Scoring the baseline again")
        plan = replace(plan, pairing=apply_regrades(plan.pairing, plan.regrades, graded, grader))
    if run.shard and plan.baseline:
        run.shard.baseline = replace(plan.baseline, results=plan.pairing.baseline_results(), verdict=None)
    add_answers(runner, [(result, plan.first_tasks(result)) for result in run.results], "Asking")
    if finds_cases:
        settle_tests(plan, runner)
    _replay_other_answers(plan, runner)
    _retry_unmeasured(plan, runner)
    flow_of(job.mode).ready_answers(job, run, plan.pairing, grader)
    _complete_round(plan, runner)
    if job.reference and not job.reference.redacted:
        judge_pairs(pair_up(run, job.reference), runner)
        run.aborted = runner.aborted
    return plan


def ask_once(plan: Plan) -> RunAborted | None:
    """Answer every case, and decide nothing. Returns what stopped that, if anything did."""
    with open_plan(plan) as runner:
        ask_first(plan, runner)
    return runner.stopped_by


def ask_again(plan: Plan, runner: Runner) -> BaseGate:
    """Bring the gate fresh answers, from either side, until it has no more questions. Returns the gate."""
    run, variants = plan.run, {"new": plan.suite.variant, "old": plan.old_variant}
    can_ask = plan.can_ask_again
    gate = flow_of(run.mode).gate(
        run, plan.baseline, plan.pairing, can_ask=can_ask, can_ask_old=can_ask and variants["old"] is not None
    )
    by_id, rounds = {result.case.id: result for result in run.results}, 0
    while not runner.aborted and (questions := gate.questions()):
        rounds += 1
        tasks, targets, queued = [], [], Counter[Question]()
        for question in questions:
            result = by_id[question.case_id]
            targets.append(result.again if question.side == "new" else result.resent)
            queued[question] += 1
            key = plan.key(question.side, len(targets[-1]) + queued[question], question.case_id)
            tasks.append(Task(key, result.case, variants[question.side]))
        doubtful = count(len({question.case_id for question in questions}), "case")
        answers = runner.run(tasks, f"Ruling out noise in {doubtful}, round {rounds}")
        for target, answer in zip(targets, answers, strict=True):
            if answer.error_kind != "skipped":
                target.append(answer)
        _complete_round(plan, runner)
    return gate


def add_answers(runner: Runner, work: Sequence[tuple[CaseResult, list[Task]]], doing: str) -> None:
    """Run the tasks as one round, and add each answer to its case's result."""
    answers = iter(runner.run([task for _, tasks in work for task in tasks], doing))
    for result, tasks in work:
        result.answers += [next(answers) for _ in tasks]


def _complete_round(plan: Plan, runner: Runner) -> None:
    """Do the grading that needs more than one answer."""
    require_tool_reports(plan.run, plan.baseline)
    if plan.baseline and not plan.baseline.redacted:
        judge_pairs(plan.pairing, runner)
    plan.run.aborted = runner.aborted


def _replay_other_answers(plan: Plan, runner: Runner) -> None:
    """Replay the rest of each record. An answer that now does worse on the same replies becomes its case's first."""
    probes = [(result, task) for result in plan.run.results for task in plan.probe_tasks(result)]
    if runner.aborted or not probes:
        return
    answers = runner.run([task for _, task in probes], "Replaying the baseline's other answers")
    for (result, _), answer in zip(probes, answers, strict=True):
        if not (answer.reused or answer.passed or answer.error_kind == "skipped"):
            result.answers[0] = answer


def _retry_unmeasured(plan: Plan, runner: Runner) -> None:
    """Give one more try to each case that passed on the baseline and met an outage, which could hide a break."""
    if runner.aborted:
        return
    lost = [
        pair.now
        for pair in plan.pairing.matched
        if not is_evidence(pair.now.answer) and any(answer.passed for answer in pair.before.record)
    ]
    tasks = [replace(plan.fresh_tasks(result, 0, 1)[0], given=_still_gradable(result.answer)) for result in lost]
    askable = [(result, task) for result, task in zip(lost, tasks, strict=True) if task.given or plan.asks]
    answers = runner.run([task for _, task in askable], f"Asking again for {count(len(askable), 'errored case')}")
    for (result, _), answer in zip(askable, answers, strict=True):
        if answer.error_kind != "skipped":
            result.answers[0] = answer


def _still_gradable(answer: Answer) -> Answer | None:
    return answer if answer.has_reply and not answer.masked else None
