"""Runs --setup in a tree, before its cases."""

from collections.abc import Mapping
from dataclasses import replace
from time import time

from ciel_eval.core.errors import INTERRUPTED, CielEvalError, RunAborted
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.runtime import with_runtime
from ciel_eval.usercode.shell import ShellCommand

_POLL_SECONDS = 0.05


class SetUpFailed(CielEvalError):
    pass


def set_up(job: Job) -> Job:
    """Run the job's set-up, if it has one, and note when that began."""
    if not job.settings.setup:
        return job
    began = time()
    run_command(job, job.settings.setup, {}, "Setting up.")
    return replace(job, set_up_at=began)


def run_command(job: Job, command: str, variables: Mapping[str, str], announcement: str) -> None:
    """Run a set-up command to its end. Raises SetUpFailed, or RunAborted if the run is interrupted."""
    if job.log:
        job.log(announcement)
    process = ShellCommand(command, with_runtime(job).runtime, variables, is_service=False)
    try:
        while (code := process.wait(_POLL_SECONDS)) is None:
            if job.runtime.stop.is_set():
                raise RunAborted(INTERRUPTED)
    finally:
        process.stop()
    if code:
        with_runtime(job)  # learns the secrets of a .env file that the command wrote
        said = "; --redact hides its output" if job.settings.redact else process.last_output()
        raise SetUpFailed(f"the set-up exited with code {code}{said}")
