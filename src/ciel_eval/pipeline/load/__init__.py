"""Step 1: loads and checks everything that a run needs, before any call."""

from collections.abc import Iterator
from contextlib import contextmanager

from ciel_eval.config import Settings
from ciel_eval.core.errors import UsageError
from ciel_eval.core.scrub import withheld
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.runtime import with_runtime
from ciel_eval.pipeline.load.suite import Suite, load_suite


def load(job: Job) -> tuple[Job, Suite]:
    """Load the job's cases, or a red team's probes. The job comes back with its runtime complete."""
    job = with_runtime(job)
    if job.mode != "redteam":
        return job, load_suite(job)
    from ciel_eval.pipeline.load.probes import load_probes  # slow to import

    return load_probes(job)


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
