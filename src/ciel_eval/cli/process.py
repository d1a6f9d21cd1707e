"""The process's side of a command: its environment, signals and terminal."""

import os
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import click

from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Origin
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import log_safe, one_line
from ciel_eval.files import repository_root
from ciel_eval.github.git import resolve
from ciel_eval.pipeline.job import Job
from ciel_eval.runner.runner import Progress, plain_progress


def process_runtime() -> Runtime:
    secrets = click.get_current_context().find_object(Secrets) or Secrets(os.environ)
    secrets.add_env_files(Path())
    return Runtime(dict(os.environ), secrets)


@contextmanager
def stopping_on_signals(runtime: Runtime) -> Iterator[None]:
    """Have SIGINT and SIGTERM end the run in good order, with its results written."""
    previous = {
        number: signal.signal(number, lambda *_: runtime.stop.set()) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def running(job: Job) -> Iterator[Job]:
    """Yield the job with its progress on display, and stop it on a signal."""
    with stopping_on_signals(job.runtime), _progress_display(job) as progress:
        yield replace(job, progress=progress)


def is_terminal(env: Mapping[str, str]) -> bool:
    return sys.stdout.isatty() and not env.get("CI") and env.get("TERM") != "dumb"


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(log_safe(f"warning: {one_line(warning)}"), err=True)


@contextmanager
def _progress_display(job: Job) -> Iterator[Progress]:
    """Show a bar on a terminal, and elsewhere a plain line now and then, so that a CI log shows life."""
    if job.settings.verbose or not is_terminal(job.runtime.env):
        yield plain_progress(lambda line: click.echo(line, err=True))
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task("Loading", total=None)
        yield lambda doing, done, total: display.update(task, description=doing, completed=done, total=total or None)


def find_origin(env: Mapping[str, str], *, ask_git: bool) -> Origin:
    """Find the run's commit and branch in GitHub's or GitLab's variables, or else in the checkout."""
    commit = env.get("GITHUB_SHA") or env.get("CI_COMMIT_SHA") or (ask_git and resolve("HEAD")) or None
    run_path = [env.get(name, "") for name in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")]
    event = env.get("GITHUB_EVENT_NAME", "")
    return Origin(
        commit=commit,
        branch=env.get("GITHUB_HEAD_REF") or env.get("GITHUB_REF_NAME") or env.get("CI_COMMIT_REF_NAME"),
        url="{}/{}/actions/runs/{}".format(*run_path) if all(run_path) else env.get("CI_JOB_URL"),
        pull_request=event.startswith(("pull_request", "merge_group")) or "CI_MERGE_REQUEST_IID" in env,
        files_url=_files_url(env, commit),
    )


def _files_url(env: Mapping[str, str], commit: str | None) -> str | None:
    on_github = env.get("GITHUB_SERVER_URL") and env.get("GITHUB_REPOSITORY")
    checkout = env.get("GITHUB_WORKSPACE" if on_github else "CI_PROJECT_DIR")
    if not (commit and checkout and (on_github or env.get("CI_PROJECT_URL"))):
        return None
    root = repository_root(Path.cwd())
    if root != Path(checkout).resolve():  # then it may be another repository's
        return None
    site = f"{env['GITHUB_SERVER_URL']}/{env['GITHUB_REPOSITORY']}" if on_github else f"{env['CI_PROJECT_URL']}/-"
    return "/".join([site, "blob", commit, *map(quote, Path.cwd().relative_to(root).parts), ""])
