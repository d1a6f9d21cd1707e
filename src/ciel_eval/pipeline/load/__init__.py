"""Step 1: loads and checks everything that a run needs, before any call."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ciel_eval.config import Settings
from ciel_eval.core.errors import UsageError
from ciel_eval.core.run import Mode
from ciel_eval.core.scrub import withheld
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.probes import load_probes, red_team_settings
from ciel_eval.pipeline.load.runtime import with_runtime
from ciel_eval.pipeline.load.suite import Suite, load_suite


def load(job: Job) -> tuple[Job, Suite]:
    """Load the job's cases, or a red team's probes. The job comes back with its runtime complete."""
    job = with_runtime(job)
    return load_probes(job) if job.mode == "redteam" else (job, load_suite(job))


def own_settings(mode: Mode, settings: Settings, env: Mapping[str, str]) -> Settings:
    """Drop the settings that belong to another kind of run."""
    return red_team_settings(settings, env) if mode == "redteam" else settings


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
