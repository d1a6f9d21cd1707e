"""Renews the records, each case's latest answers on the default branch, once a verdict shows that they are stale."""

from ciel_eval.core.run import Run
from ciel_eval.pipeline.ask import add_answers
from ciel_eval.pipeline.plan import Plan
from ciel_eval.runner.runner import Runner


def renew_records(plan: Plan, runner: Runner) -> None:
    """Replace the answers that were carried from earlier runs, if the verdict shows that main has changed."""
    if not drop_stale_records(plan.run) or runner.aborted:
        return
    results, wanted = plan.run.results, plan.rules.answers_wanted
    short = [(one, plan.fresh_tasks(one, len(one.answers), wanted(one) - len(one.answers))) for one in results]
    add_answers(runner, short, "Starting the records afresh")
    if runner.aborted:  # the verdict was reached; the next run tops up what is missing
        plan.run.warnings.append(f"The records were left short: {runner.aborted}.")
        for result in results:
            result.answers = [answer for answer in result.answers if answer.error_kind != "skipped"]


def drop_stale_records(run: Run) -> bool:
    """Forget the answers carried from earlier runs once a case broke, was fixed or drifted. Returns whether it did.

    A red team's are kept: a violation that main has shown stays known.
    """
    comparison = run.verdict.comparison if run.verdict else None
    has_changed = comparison and (comparison.broken or comparison.fixed or comparison.drifted)
    if not (run.mode == "eval" and has_changed and any(result.earlier for result in run.results)):
        return False
    for result in run.results:
        result.earlier = []
    return True
