"""Step 4: takes the gate's verdict, and makes the run safe to publish."""

from dataclasses import replace
from time import time

from ciel_eval.checks import suggestions
from ciel_eval.core.answer import RECORD_LENGTH
from ciel_eval.core.errors import CielEvalError
from ciel_eval.core.metrics import total
from ciel_eval.core.run import Run
from ciel_eval.core.scrub import Public, redact_run, withheld
from ciel_eval.core.text import count
from ciel_eval.coverage.verdict import with_untested
from ciel_eval.gate import BaseGate
from ciel_eval.gate.pairing import Pairing
from ciel_eval.pipeline.flow import flow_of
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.plan import Plan, new_run
from ciel_eval.report.wording import put_into_words


def decide(job: Job, run: Run, pairing: Pairing, gate: BaseGate) -> None:
    if job.baseline:
        run.concerns += job.baseline.concerns(run, pairing)
    run.verdict = with_untested(gate.verdict(job.review), run.coverage)
    if job.balances and not run.baseline:  # nothing was compared, so the loss so far stands
        run.verdict = replace(run.verdict, balances=job.balances)
    flow_of(job.mode).quote_baseline(run, pairing)


def make_publishable(job: Job, run: Run) -> Run:
    """Hide secrets, and only then word the verdict, so that its sentences quote nothing that was hidden."""
    hide_secrets(job, run)
    put_into_words(run)
    return run


def hide_secrets(job: Job, run: Run) -> None:
    flow_of(job.mode).mask(run, job)
    if job.settings.redact or run.redacted:
        redact_run(run)


def not_evaluated(job: Job, error: CielEvalError | str) -> Run:
    """Make a run that never began, for an entry point that must still report. Its verdict is `error` unless waived.

    A plain text is taken to quote no case.
    """
    run, message = new_run(job), job.runtime.secrets.mask(str(error))
    may_quote = isinstance(error, CielEvalError) and error.may_quote
    run.aborted = withheld(message) if may_quote and job.settings.redact else Public(message)
    decide(job, run, Pairing(), flow_of(job.mode).gate(run, None, Pairing(), can_ask=False))
    return make_publishable(job, run)


def sum_up(plan: Plan) -> None:
    """Add the run's duration, what reuse saved, and tips for the next run."""
    run = plan.run
    reused = [answer for result in run.results for answer in result.answers if answer.reused]
    reused = [answer for answer in reused if not answer.reply.requests]  # the others were run, with replayed replies
    judged_again = run.spend.judge_calls and plan.regrades
    requests = (*run.requests, *(one for result in run.results for a in result.answers for one in a.reply.requests))
    run.spend.reused = len(reused)
    run.spend.saved = total(
        [cost for answer in reused for cost in (answer.reply.cost, 0 if judged_again else answer.judge_cost)]
        + [request.cost for request in requests if request.replayed]
    )
    if not run.shard:
        run.warnings += map(Public, (*suggestions(run), *_cheaper_next_time(plan)))
    run.duration_s = round(time() - run.started_at, 3)


def _cheaper_next_time(plan: Plan) -> list[str]:
    """Give a tip when ruling out noise took many calls because the baseline has few answers a case."""
    results = plan.run.results
    again = sum(len(result.again) for result in results)
    if plan.job.mode != "eval" or again <= len(results) or any(result.resent for result in results):
        return []
    if any(len(pair.before.record) >= RECORD_LENGTH for pair in plan.pairing.matched):
        return []
    cure = f"A baseline made with --repeats {RECORD_LENGTH} needs fewer, and --deterministic none"
    return [f"Ruling out noise took {count(again, 'more call')}. {cure}, if the answers never vary."]
