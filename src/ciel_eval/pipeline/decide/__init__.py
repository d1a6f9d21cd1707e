"""Step 4: takes the gate's verdict, and makes the run safe to publish."""

from dataclasses import replace

from ciel_eval.core.errors import CielEvalError
from ciel_eval.core.run import Run
from ciel_eval.core.scrub import Public, redact_run, withheld
from ciel_eval.coverage.verdict import with_untested
from ciel_eval.gate.pairing import Pairing
from ciel_eval.pipeline.flow import AnyGate, flow_of
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.plan import new_run
from ciel_eval.report.wording import put_into_words


def decide(job: Job, run: Run, pairing: Pairing, gate: AnyGate) -> None:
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
    decide(job, run, Pairing(), flow_of(job.mode).gate(run, None, Pairing()))
    return make_publishable(job, run)
