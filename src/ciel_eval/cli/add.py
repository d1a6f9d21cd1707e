"""`ciel-eval add`: turns what happened in production into cases."""

from pathlib import Path

import click

from ciel_eval.cli.options import settings_command
from ciel_eval.cli.process import process_runtime, warn
from ciel_eval.config import Settings
from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import count, log_safe, one_line
from ciel_eval.datasets import adding, load_cases
from ciel_eval.datasets.traces import read_exchanges

_MOST_SHOWN = 10


@settings_command("dataset", "column")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--trace", metavar="ID", help="Add only the trace whose id starts with this.")
@click.option("--expected", metavar="TEXT", help="The right answer, when one case is added.")
@click.option("--accept", is_flag=True, help="Take the logged answer and tool calls for the right ones.")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="A tag for the new cases. Repeatable.")
def add(
    settings: Settings, file: Path, trace: str | None, expected: str | None, accept: bool, tags: tuple[str, ...]
) -> int:
    """Append cases made from a trace export or a log of OpenAI requests."""
    if len(settings.dataset) != 1 or set("*?") & set(settings.dataset[0]):
        raise UsageError("name the one file to add to with --dataset")
    dataset, mask = Path(settings.dataset[0]), process_runtime().secrets.mask
    known = []
    if adding.holds_cases(dataset):
        known = load_cases([str(dataset)], columns=settings.column, has_prompt=True).cases
    exchanges, problems = read_exchanges(file)
    if trace:
        exchanges, problems = [one for one in exchanges if one.source.startswith(f"trace {trace}")], []
        if not exchanges:
            raise UsageError(f"{file}: no trace with content has an id that starts with '{trace}'")
    records = adding.new_records(exchanges, known, mask, accept=accept, tags=tags)
    if expected is not None and len(records) > 1:
        raise UsageError(f"--expected is for one case, and {len(records):,} are new; pick one with --trace")
    if records:
        records[0] |= {} if expected is None else {"expected": expected}
        adding.append(dataset, records)

    unsaid = len(problems) - _MOST_SHOWN
    warn(
        map(
            mask,
            [*settings.warnings, *problems[:_MOST_SHOWN], *([f"{unsaid:,} more gave no case"] if unsaid > 0 else [])],
        )
    )
    skipped = len(exchanges) - len(records)
    lines = [
        f"Added {count(len(records), 'case')} to {dataset}"
        + (f"; skipped {count(skipped, 'duplicate')}." if skipped else ".")
    ]
    lines += [f"  {record['id']}  {one_line(record['query'], 80)}" for record in records[:_MOST_SHOWN]]
    if records and not accept and expected is None:
        lines.append(
            "The logged answer is under 'response'. Say what is right with 'expected', 'expected_tools' or 'checks'."
        )
    click.echo(log_safe("\n".join(lines)))
    return 0
