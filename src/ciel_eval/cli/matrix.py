"""Choosing among models or prompts: `matrix`, and `compare` with three or more files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from ciel_eval.cli.options import settings_command
from ciel_eval.cli.process import find_origin, process_runtime, running, warn
from ciel_eval.config import Settings
from ciel_eval.core.errors import CielEvalError, UsageError
from ciel_eval.core.matrix import Matrix
from ciel_eval.core.metrics import format_value, total
from ciel_eval.core.scrub import mask_run, redact_run
from ciel_eval.core.text import count, log_safe, one_line
from ciel_eval.files import write_text
from ciel_eval.pipeline.deliver import check_outputs
from ciel_eval.pipeline.estimate import estimate, validate
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load import withholding_quotes
from ciel_eval.pipeline.matrix import compare_variants, fresh_job, names_for, run_matrix, variant_jobs
from ciel_eval.report.matrix import render_html, render_markdown, render_text
from ciel_eval.store import read_results

_GROUPS = ("suite", "provider", "judge", "running", "threshold", "max_drop", "max_errors", "deterministic")


@settings_command(*_GROUPS, "out", "html", "markdown", "redact", without=["shard", "last_failed"])
def matrix(settings: Settings) -> int:
    """Run the config file's variants on the same cases, and name the cheapest that is no worse than the first."""
    whole = Job(settings, process_runtime(), origin=find_origin(os.environ, ask_git=False))
    jobs = variant_jobs(whole)
    if settings.dry_run:
        return _print_estimates(jobs)
    pages = settings.without_outputs("html", "markdown")
    pages = replace(pages, html=pages.html or Path("matrix.html"))
    for name, job in jobs.items():  # a missing key of the last variant must not show only after the others are paid for
        try:
            for own in (job.settings, fresh_job(job).settings):
                check_outputs(replace(pages, out=own.out, prompt=own.prompt, system=own.system))
            with withholding_quotes(settings):
                validate(job)
        except UsageError as error:
            raise UsageError(f"the variant '{name}': {error}") from None
    with running(whole) as shown:
        compared = run_matrix({name: replace(job, progress=shown.progress) for name, job in jobs.items()})
    warn(dict.fromkeys(warning for one in compared.all_runs for warning in one.run.warnings))
    return _show(compared, pages)


def compare_many(settings: Settings, files: Sequence[Path]) -> int:
    """Show stored runs as a matrix, with the first as the reference."""
    if unused := [key for key in settings.flags if key not in ("max_drop", "html", "markdown", "redact")]:
        raise UsageError(f"--{unused[0].replace('_', '-')} is for comparing two files; three or more give only a table")
    pages = settings.without_outputs("html", "markdown")
    check_outputs(pages, files)
    runs = [read_results(file) for file in files]
    for file, run in zip(files, runs, strict=True):
        if run.shard or run.mode != "eval" or not run.results:
            raise UsageError(f"{file}: it is a shard, a red-team run or empty; name the results of whole runs")
        mask_run(run, process_runtime().secrets.mask)
        if settings.redact:
            redact_run(run)
    return _show(compare_variants(dict(zip(names_for(files, runs), runs, strict=True)), settings.max_drop), pages)


def _show(compared: Matrix, settings: Settings) -> int:
    click.echo(render_text(compared))
    if settings.markdown:
        write_text(settings.markdown, render_markdown(compared))
    if settings.html:
        write_text(settings.html, render_html(compared))
        click.echo(log_safe(one_line(f"Every case, side by side: {settings.html}")))
    return CielEvalError.exit_code if compared.unfinished else 0


def _print_estimates(jobs: dict[str, Job]) -> int:
    found = {name: estimate(job) for name, job in jobs.items()}
    click.echo(f"Dry run of {count(len(found), 'variant')}: no call was made.")
    lines = [(name, each.calls + each.judge_calls, each.cost) for name, each in found.items()]
    for name, calls, cost in (*lines, ("In all", sum(line[1] for line in lines), total(line[2] for line in lines))):
        click.echo(log_safe(one_line(f"{name}: {count(calls, 'call')}, estimated cost {format_value('cost', cost)}")))
    click.echo("Confirming the choice asks it and the first variant again: at most as many calls once more.")
    return 0
