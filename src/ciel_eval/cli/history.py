"""`history`, `history compact` and `dashboard`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from ciel_eval.cli.options import Command
from ciel_eval.cli.process import warn
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.history import Entry, Series, StepChange
from ciel_eval.core.metrics import higher_is_better, unit_of
from ciel_eval.core.text import count, one_line
from ciel_eval.files import write_text
from ciel_eval.report.history import print_history
from ciel_eval.store import history as store
from ciel_eval.store.history_line import to_record
from ciel_eval.trends import analyse

_FILE = click.Path(path_type=Path)
_history = click.option("--history", "path", type=_FILE, metavar="FILE", help="The history file.")
_config = click.option("--config", type=_FILE, metavar="FILE", help="A config file whose 'history' names the file.")
_name = click.option("--name", metavar="SUITE", help="Show this suite alone.")


@click.group(invoke_without_command=True, subcommand_metavar="[compact]")
@_history
@_config
@_name
@click.option("--last", type=click.IntRange(1), default=10, show_default=True, help="Runs to list for each suite.")
@click.option("--markdown", is_flag=True, help="Print Markdown.")
@click.option("--json", "as_json", is_flag=True, help="Print every run, and the trends, as JSON.")
@click.pass_context
def history(
    context: click.Context,
    path: Path | None,
    config: Path | None,
    name: str | None,
    last: int,
    markdown: bool,
    as_json: bool,
) -> None:
    """Show past runs and each metric's trend."""
    if context.invoked_subcommand:
        if name:
            raise UsageError("--name: compact works on every suite of the file; leave the flag out")
        context.obj = path, config
        return
    if markdown and as_json:
        raise UsageError("--markdown and --json are two forms of the same output; give one")
    entries = _entries(_locate(path, config), name)
    suites = analyse(entries)
    if as_json:
        click.echo(json.dumps({"runs": list(map(to_record, entries)), "trends": _trends(suites)}, indent=1))
    elif not suites:
        click.echo("The history holds no runs yet.")
    else:
        print_history(suites, last, sys.stdout, markdown=markdown)


@history.command(cls=Command)
@_history
@_config
@click.option("--keep", type=click.IntRange(1), default=90, show_default=True, help="Runs to keep for each suite.")
@click.pass_obj
def compact(outer: tuple[Path | None, Path | None], path: Path | None, config: Path | None, keep: int) -> None:
    """Keep the last runs of each suite. The file as it was is saved as FILE.bak."""
    done = store.compact(_locate(path or outer[0], config or outer[1]), keep)
    warn(done.warnings)
    rest = f"dropped {done.dropped:,}; the file as it was is {done.backup}" if done.backup else "had none to drop"
    click.echo(f"Kept {count(done.kept, 'run')} and {rest}")


@click.command(cls=Command)
@_history
@_config
@_name
@click.option("--out", type=_FILE, default="dashboard.html", metavar="FILE", show_default=True, help="The page.")
def dashboard(path: Path | None, config: Path | None, name: str | None, out: Path) -> None:
    """Write past runs and trends as one web page."""
    from ciel_eval.report.dashboard import render_dashboard

    path = _locate(path, config)
    entries = _entries(path, name)
    if out.is_dir():
        raise UsageError(f"--out: {out} is a folder; name a file")
    if out.exists() and out.samefile(path):
        raise UsageError(f"--out: {out} is the history itself; name another file")
    write_text(out, render_dashboard(analyse(entries)))
    click.echo(f"Wrote {out}, with {count(len(entries), 'run')}", err=True)


def _locate(path: Path | None, config: Path | None) -> Path:
    if path is None:
        from ciel_eval.config.loading import load_settings

        path = load_settings({}, config).history
    if path is None:
        raise UsageError("--history: name the history file, here or as 'history' in ciel-eval.yaml")
    return path


def _entries(path: Path, name: str | None) -> list[Entry]:
    past = store.read_history(path)
    warn(past.warnings)
    chosen = [entry for entry in past.entries if name in (None, entry.suite, entry.series)]
    if name and past.entries and not chosen:
        cure = did_you_mean(name, {entry.series for entry in past.entries})
        raise UsageError(one_line(f"--name: {path} holds no run of '{name}'; {cure}"))
    return chosen


def _trends(suites: Sequence[Series]) -> dict[str, object]:
    """Return the trends of one series only, since a line fitted across suites would mean nothing."""
    if not suites:
        return {}
    series = next((series for series in suites if series.entries[0].mode == "eval"), suites[0])
    if len(suites) > 1:
        warn([f"the trends are those of '{series.name}', one of {len(suites)} suites here; --name picks another"])
    return {
        metric: {
            "trend": trend.direction,
            "suite": series.name,
            "runs": len(trend.runs),
            "latest": trend.values[-1],
            "slope": trend.slope,
            "p_value": trend.p_value,
            "unit": unit_of(metric),
            "higher_is_better": higher_is_better(metric),
            "kind": None if trend.began is None else "step" if trend.step else "slope",
            "began": _began(trend.moved),
            "step": _step(trend.step),
            "decline": _step(series.decline if metric == "pass_rate" else None),
        }
        for metric, trend in series.trends.items()
    }


def _step(step: StepChange | None) -> dict[str, object] | None:
    if step is None:
        return None
    levels = {"before": step.before, "after": step.after}
    return {**levels, "runs": len(step.runs) - 1, "p_value": step.p_value, "began": _began(step.runs)}


def _began(moved: Sequence[Entry]) -> dict[str, object] | None:
    if not moved:
        return None
    record = to_record(moved[1])
    return {key: record[key] for key in ("run_id", "commit", "timestamp")} | {"previous_commit": moved[0].origin.commit}
