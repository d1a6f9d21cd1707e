"""The `redteam` command."""

import os

import click

from ciel_eval.cli.gating import evaluate_and_report
from ciel_eval.cli.options import settings_command
from ciel_eval.config import Settings
from ciel_eval.pipeline.load.probes import UNUSED, red_team_settings


@settings_command("suite", "provider", "redteam", "gate", "running", "output", "alerts", without=UNUSED)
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
    return evaluate_and_report(red_team_settings(settings, os.environ), "redteam", baseline, "redteam")
