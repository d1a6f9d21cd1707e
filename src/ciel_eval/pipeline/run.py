"""A job from its start to its end. The command line, the Action and the library all come through here."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from ciel_eval.core.errors import RunAborted
from ciel_eval.core.run import Run
from ciel_eval.pipeline.ask import ask_again, ask_first, ask_once
from ciel_eval.pipeline.ask.connect import open_plan
from ciel_eval.pipeline.ask.tool_results import with_results_checked
from ciel_eval.pipeline.decide import decide, make_publishable, not_evaluated, sum_up
from ciel_eval.pipeline.decide.records import renew_records
from ciel_eval.pipeline.deliver import Delivered, Delivery
from ciel_eval.pipeline.diagnose import diagnose
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load import load, withholding_quotes
from ciel_eval.pipeline.load.set_up import SetUpFailed, set_up
from ciel_eval.pipeline.plan import Plan, make_plan
from ciel_eval.runner.runner import Runner


def run_job(job: Job, delivery: Delivery, make_run: Callable[[Job], Run]) -> Delivered:
    """Make the job's run and deliver it. `make_run` is `evaluate`, or for shards `merge_shards`."""
    delivery.check(job)
    return delivery.deliver(job, make_run(job))


def evaluate(given: Job, after_verdict: Callable[[Plan, Runner], object] = diagnose) -> Run:
    """Load, plan, ask and decide. The run that comes back has its verdict, and is safe to publish.

    Raises UsageError before this side's first call, and nothing after it.
    """
    try:
        given = set_up(given)
    except (SetUpFailed, RunAborted) as error:
        return not_evaluated(given, str(error))
    with withholding_quotes(given.settings), _with_base_commit(given) as job:
        job, suite = load(job)
        plan = with_results_checked(make_plan(job, suite))
        with open_plan(plan) as runner:
            plan = ask_first(plan, runner)
            gate = ask_again(plan, runner)
            decide(job, plan.run, plan.pairing, gate)
            renew_records(plan, runner)
            after_verdict(plan, runner)
    sum_up(plan)
    return make_publishable(job, plan.run)


def _with_base_commit(job: Job) -> AbstractContextManager[Job]:
    if not job.base_commit:
        return nullcontext(job)
    from ciel_eval.pipeline.base_commit import with_base_commit  # slow to import

    return with_base_commit(job, ask_once)
