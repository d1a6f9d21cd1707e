"""Works out what the user's code runs with: its folder, its variables, and the secrets that it can meet."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from ciel_eval.config import Settings
from ciel_eval.core.errors import CielEvalError
from ciel_eval.core.secrets import Secrets, env_assignments
from ciel_eval.core.text import log_safe, printable
from ciel_eval.files import MEGABYTE, read_text
from ciel_eval.pipeline.job import Job


def with_runtime(job: Job) -> Job:
    """Complete the entry point's runtime with what the settings say about running."""
    settings, folder = job.settings, job.tree / job.settings.folder
    _learn_secrets(replace(settings, folder=folder), job.runtime.secrets)
    runtime = replace(
        job.runtime,
        folder=folder,
        python=settings.python or job.runtime.python,
        timeout=settings.timeout,
        concurrency=settings.concurrency,
        retries=settings.retries,
        echo=_echo(job),
    )
    return replace(job, runtime=runtime)


def _echo(job: Job) -> Callable[[str], None] | None:
    """Show what the user's code prints under --verbose. Not under --redact, since it may quote a case."""
    if not (job.settings.verbose and (log := job.log)) or job.settings.redact:
        return None
    return lambda line: log(log_safe(printable(line)))


def variables_of(job: Job) -> Mapping[str, str]:
    """Return the variables that a target has, or may load from `.env`."""
    try:
        loaded = env_assignments(read_text(job.tree / job.settings.folder / ".env", "file", MEGABYTE))
    except CielEvalError:
        loaded = {}
    return {**loaded, **job.runtime.env}


def _learn_secrets(settings: Settings, secrets: Secrets) -> None:
    """Tell the masker of the `.env` files that the user's code may load, and of credentials in the settings."""
    folders = {settings.folder}
    server = settings.tools.partition(":")[2] if isinstance(settings.tools, str) else ""
    for word in f"{settings.target or ''} {settings.judge_target or ''} {server}".split():
        path = word.partition(":")[0]
        is_module = "/" not in path and ":" in word
        folders.add((settings.folder / (path.replace(".", "/") if is_module else path)).parent)
    for word in f"{settings.setup or ''} {settings.serve or ''}".replace(";", " ").split():
        named = settings.folder / word.partition(":")[0].strip("'\"()")  # as in `cd api` or `uvicorn api.main:app`
        folders |= {named, named.parent, named.parent / named.name.partition(".")[0]}
    for folder in folders:
        secrets.add_env_files(folder)
    secrets.add_fields([settings.param, settings.judge_param, settings.user_param, settings.header, settings.body])
    secrets.add_fields([settings.mcp_header, server])
