"""The last steps of every run, however its answers were come by."""

from ciel_eval.core.run import Run
from ciel_eval.core.scrub import redact_run
from ciel_eval.core.verdict import Review
from ciel_eval.pipeline.flow import AnyGate, Flow
from ciel_eval.pipeline.job import Job
from ciel_eval.report.wording import put_into_words


def conclude(flow: Flow, run: Run, baseline: Run | None, gate: AnyGate, review: Review) -> None:
    run.verdict = gate.verdict(review)
    flow.quote_baseline(run, baseline)


def drop_stale_records(flow: Flow, run: Run) -> bool:
    """A confirmed flip shows that something changed unannounced, so no carried answer describes main any more."""
    comparison = run.verdict.comparison if run.verdict else None
    flipped = comparison and (comparison.broken or comparison.fixed or comparison.drifted)
    if not (flow.drops_stale_records and flipped and any(result.earlier for result in run.results)):
        return False
    for result in run.results:
        result.earlier = []
    return True


def make_publishable(flow: Flow, run: Run, job: Job) -> Run:
    flow.mask(run, job)
    if job.settings.redact:
        redact_run(run)
    put_into_words(run)
    return run
