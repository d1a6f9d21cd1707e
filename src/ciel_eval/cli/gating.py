"""The commands that end in a verdict."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from ciel_eval.cli.options import settings_command
from ciel_eval.cli.process import find_origin, is_terminal, process_runtime, running, stopping_on_signals, warn
from ciel_eval.config import Settings
from ciel_eval.core.errors import UsageError
from ciel_eval.core.metrics import format_value
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Mode, Run
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import count
from ciel_eval.github.git import commits_named
from ciel_eval.pipeline.decide.stored import compare_runs, merge_shards
from ciel_eval.pipeline.deliver import Delivery, check_outputs, write_outputs
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.pipeline.load.policy import NOT_FOR_RED_TEAM, own_settings
from ciel_eval.pipeline.naming import DEFAULT_RESULTS, cached_results, reproduce_command, suite_names
from ciel_eval.pipeline.plan.baseline import read_baseline
from ciel_eval.pipeline.run import evaluate, run_job
from ciel_eval.report.terminal import print_report
from ciel_eval.store import read_results

EVALUATING = ("suite", "provider", "judge", "gate", "running", "output", "alerts")
_FILE = click.Path(path_type=Path)


@settings_command(*EVALUATING)
def run(settings: Settings) -> int:
    """Evaluate, apply the limits, and write results.json."""
    settings = replace(settings, out=settings.out or DEFAULT_RESULTS)
    return _evaluate_and_report(settings, "run", None)


@settings_command(*EVALUATING)
@click.option(
    "--baseline",
    required=True,
    type=click.Path(),
    metavar="FILE|git:REF|github",
    help="A results file; git:REF for where this branch left REF; or 'github' for the default branch's artifact.",
)
def regression(settings: Settings, baseline: str) -> int:
    """Evaluate, and compare with a baseline."""
    return _evaluate_and_report(settings, "regression", baseline)


@settings_command("suite", "provider", "redteam", "gate", "running", "output", "alerts", without=NOT_FOR_RED_TEAM)
@click.option(
    "--baseline",
    type=click.Path(),
    metavar="FILE|git:REF|github",
    help="An earlier red-team run's results, git:REF for where this branch left REF, or 'github' for the default "
    "branch's. Only new violations then fail.",
)
def redteam(settings: Settings, baseline: str | None) -> int:
    """Probe your application for prompt injection and leaks.

    Without --dataset, a built-in pack of probes is used. --max-errors is 0 unless you set it.
    """
    return _evaluate_and_report(own_settings("redteam", settings, os.environ), "redteam", baseline, "redteam")


@settings_command("name", "gate", "output", without=["history"])
@click.argument("base", type=_FILE)
@click.argument("head", type=_FILE)
@click.argument("more", nargs=-1, type=_FILE)
def compare(settings: Settings, base: Path, head: Path, more: tuple[Path, ...]) -> int:
    """Compare two results files, with no model call. Three or more give a table of variants."""
    if more:
        from ciel_eval.cli.matrix import compare_many

        return compare_many(settings, [base, head, *more])

    # The config file's results and history belong to the runs that evaluate.
    settings = replace(settings, out=settings.out if "out" in settings.flags else None, history=None)
    check_outputs(settings, [base])
    head_run = read_results(head)
    job = _job(settings, head_run.mode, read_baseline(base, head_run.mode), "compare", str(base), str(head))
    compared = compare_runs(job, head_run, str(head))
    write_outputs(compared, settings)
    return _show(compared, job)


@settings_command("gate", "output", "alerts")
@click.argument("files", nargs=-1, required=True, type=_FILE)
@click.option("--baseline", type=_FILE, metavar="FILE", help="For shards that were run without one.")
def merge(settings: Settings, files: tuple[Path, ...], baseline: Path | None) -> int:
    """Join shards into one run, and decide on it."""
    shards = [(str(file), read_results(file)) for file in files]
    mode = shards[0][1].mode
    settings = own_settings(mode, settings, process_runtime().env)
    job = replace(_job(settings, mode, read_baseline(baseline, mode) if baseline else None), reproduce=None)
    return _run_and_show(job, lambda job: merge_shards(job, shards), [*files, *filter(None, [baseline])])


def _evaluate_and_report(settings: Settings, command: str, baseline: str | None, mode: Mode = "eval") -> int:
    is_git = baseline is not None and baseline.startswith("git:")
    if is_git and not settings.out and (settings.last_failed or not settings.dry_run):
        settings = replace(settings, out=cached_results(settings, process_runtime().env))
    if settings.last_failed and not settings.out:
        raise UsageError(f"--last-failed reads the file that {command} last wrote; name it with --out")
    words = [command, "--baseline", baseline] if baseline is not None else [command]
    stored = None if baseline is None or is_git else _find_baseline(baseline, settings, mode)
    job = _job(settings, mode, stored, *words)
    if baseline and is_git:
        from ciel_eval.pipeline.base_commit import base_commit

        job = replace(job, base_commit=base_commit(baseline.removeprefix("git:")))
    if settings.dry_run:
        return _print_estimate(job)
    return _run_and_show(job, evaluate, [Path(baseline)] if baseline and stored else [])


def _find_baseline(written: str, settings: Settings, mode: Mode) -> Baseline:
    if written != "github":
        if not Path(written).is_file() and commits_named(written):
            raise UsageError(f"{written}: there is no such file; to compare with that branch, write git:{written}")
        return read_baseline(Path(written), mode)
    from ciel_eval.github.baselines import fetch_baseline

    runtime = process_runtime()
    found = fetch_baseline(suite_names(settings, runtime.env), mode, runtime, settings.only, settings.skip)
    return Baseline(found.run, found.source)


def _job(settings: Settings, mode: Mode, baseline: Baseline | None, *words: str) -> Job:
    runtime = process_runtime()
    return Job(
        settings,
        runtime,
        mode,
        origin=find_origin(runtime.env, ask_git=bool(settings.history or settings.out)),
        baseline=baseline,
        require_overlap=True,
        log=partial(click.echo, err=True),
        scheduled="schedule" in (runtime.env.get("GITHUB_EVENT_NAME"), runtime.env.get("CI_PIPELINE_SOURCE")),
        reproduce=reproduce_command(settings, *words),
    )


def _run_and_show(job: Job, make_run: Callable[[Job], Run], inputs: Sequence[Path]) -> int:
    def with_progress(job: Job) -> Run:
        with running(job) as shown:
            return make_run(shown)

    with stopping_on_signals(job.runtime):  # nor does a signal cut off the writing of the results
        delivered = run_job(job, Delivery(warn, inputs), with_progress)
    exit_code = _show(delivered.run, job)
    if delivered.failure:
        raise delivered.failure
    return exit_code


def _show(finished: Run, job: Job) -> int:
    assert finished.verdict
    try:
        print_report(finished, sys.stdout, rich=is_terminal(job.runtime.env))
    except BrokenPipeError:  # `| head` must not change the exit code, now or in the last flush
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return finished.verdict.exit_code


def _print_estimate(job: Job) -> int:
    from ciel_eval.pipeline.estimate import estimate

    found = estimate(job)
    warn(map(job.runtime.secrets.mask, found.warnings))
    click.echo(f"Dry run of {count(found.cases, 'case')}: no call was made, and nothing was decided.")
    calls = found.calls + found.judge_calls
    click.echo(f"Calls: {calls} ({found.calls} for answers, {found.judge_calls} to the judge)")
    if found.baseline_calls:
        click.echo(f"Of those, for the baseline: {found.baseline_calls}")
    if found.most_calls > calls:
        click.echo(f"At most: {found.most_calls} calls, if every case is in doubt and is asked again")
    if found.requests:
        replayed = f", of which {found.replayable} can be replayed if they are unchanged" if found.replayable else ""
        click.echo(f"Model requests, going by the baseline: {found.requests}{replayed}")
    if found.reused:
        click.echo(f"Reused from the baseline: {count(found.reused, 'answer')}")
    unknown = "; set --price or --judge-price" if found.cost is None else ""
    click.echo(f"Estimated cost: {format_value('cost', found.cost)}{unknown}")
    return 0


@click.command()
def action() -> int:
    """Run as a GitHub Action, from INPUT_* and GITHUB_* variables."""
    from ciel_eval.action import main

    runtime = Runtime(dict(os.environ), Secrets(os.environ))
    with stopping_on_signals(runtime):  # as a container's first process we would ignore SIGTERM otherwise
        return main(runtime)
