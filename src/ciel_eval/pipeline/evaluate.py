"""A job from its start to its verdict. The entry point then hands the run to `deliver.finish`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import time

from ciel_eval.checks import suggestions
from ciel_eval.config import Settings
from ciel_eval.core.answer import RECORD_LENGTH
from ciel_eval.core.errors import CielEvalError, RunAborted, UsageError
from ciel_eval.core.metrics import total
from ciel_eval.core.run import Run
from ciel_eval.core.scrub import Public, withheld
from ciel_eval.core.text import count
from ciel_eval.gate.pairing import Pairing
from ciel_eval.pipeline.ask import ask_again, ask_first, ask_once, renew_records
from ciel_eval.pipeline.ask.connect import open_plan
from ciel_eval.pipeline.ask.tool_results import with_results_checked
from ciel_eval.pipeline.decide import decide, make_publishable
from ciel_eval.pipeline.flow import flow_of, load
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.set_up import SetUpFailed, set_up
from ciel_eval.pipeline.plan import Plan, make_plan, new_run
from ciel_eval.runner.runner import Runner


def evaluate(given: Job, cover: Callable[[Plan, Runner], object] | None = None) -> Run:
    """Set up, load, plan, ask and decide. The run that comes back has its verdict, and is safe to publish.

    `cover` looks for untested lines once the gate has spoken, by default among the changed ones. Raises UsageError
    before this side's first call, and nothing after it.
    """
    try:
        given = set_up(given)
    except (SetUpFailed, RunAborted) as error:
        return not_evaluated(given, str(error))
    with withholding_quotes(given.settings), _with_base_commit(given) as job:
        plan = with_results_checked(make_plan(*load(job)))
        with open_plan(plan) as runner:
            plan = ask_first(plan, runner)
            gate = ask_again(plan, runner)
            decide(plan.job, plan.run, plan.pairing, gate)
            renew_records(plan, runner)
            _explain_block(plan, runner)
            (cover or _cover_changes)(plan, runner)
    _sum_up(plan)
    return make_publishable(plan.job, plan.run)


def not_evaluated(job: Job, error: CielEvalError | str) -> Run:
    """Make a run that never began, for an entry point that must still report. Its verdict is `error` unless waived.

    A plain text is taken to quote no case.
    """
    run, message = new_run(job), job.runtime.secrets.mask(str(error))
    may_quote = isinstance(error, CielEvalError) and error.may_quote
    run.aborted = withheld(message) if may_quote and job.settings.redact else Public(message)
    decide(job, run, Pairing(), flow_of(job.mode).gate(run, None, Pairing()))
    return make_publishable(job, run)


@contextmanager
def withholding_quotes(settings: Settings) -> Iterator[None]:
    """Under --redact, replace the message of a UsageError that may quote a case."""
    try:
        yield
    except UsageError as error:
        if not (settings.redact and error.may_quote):
            raise
        hidden = type(error)(withheld(str(error)))
        hidden.may_quote = False
        raise hidden from None


# These three steps are slow to import, and many runs take none of them.
def _with_base_commit(job: Job) -> AbstractContextManager[Job]:
    if not job.base_commit:
        return nullcontext(job)
    from ciel_eval.pipeline.base_commit import with_base_commit

    return with_base_commit(job, ask_once)


def _explain_block(plan: Plan, runner: Runner) -> None:
    if plan.run.verdict and plan.run.verdict.status == "fail":
        from ciel_eval.pipeline.diagnose.explain import explain_block

        explain_block(plan, runner)


def _cover_changes(plan: Plan, runner: Runner) -> None:
    if plan.baseline or plan.job.settings.redact:  # a redacted run keeps a digest, for the runs that compare with it
        from ciel_eval.pipeline.diagnose.coverage import cover_changes

        cover_changes(plan, runner)


def _sum_up(plan: Plan) -> None:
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
