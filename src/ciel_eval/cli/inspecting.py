"""The commands that look at a suite without running it."""

import json

import click

from ciel_eval.cli.gating import EVALUATING
from ciel_eval.cli.options import settings_command
from ciel_eval.cli.process import process_runtime, warn
from ciel_eval.config import Settings, config_schema
from ciel_eval.core.text import count, log_safe, one_line
from ciel_eval.datasets import case_schema
from ciel_eval.pipeline import estimate
from ciel_eval.pipeline.deliver import Delivery
from ciel_eval.pipeline.job import Job


@settings_command(*EVALUATING, without=["resume", "dry_run"])
def validate(settings: Settings) -> int:
    """Check the config, cases, templates and keys, with no model call."""
    runtime = process_runtime()
    job = Job(settings, runtime)
    Delivery(warn).check(job)
    plan = estimate.validate(job)
    warn(map(runtime.secrets.mask, plan.run.warnings))
    judged = f", judged by {plan.suite.judge.label}" if plan.suite.judge else ""
    cases = count(len(plan.run.results), "case") if plan.run.results else "tests that only running it can name"
    summary = f"Valid: {plan.run.suite} has {cases}, answered by {plan.suite.main.label}"
    click.echo(log_safe(one_line(runtime.secrets.mask(f"{summary}{judged}. No call was made."))))
    return 0


@click.command()
@click.argument("file", type=click.Choice(["config", "dataset", "results"]))
def schema(file: str) -> None:
    """Print the JSON Schema of one of our files."""
    from ciel_eval.store.reading import results_schema  # slow to import

    schemas = {"config": config_schema, "dataset": case_schema, "results": results_schema}
    click.echo(json.dumps(schemas[file](), indent=2))
