"""`ciel-eval add`: turns what happened in production into cases."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import click

from ciel_eval.checks import Grader
from ciel_eval.cli.options import settings_command
from ciel_eval.cli.process import process_runtime, warn
from ciel_eval.config import Settings
from ciel_eval.core.case import Case
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Grading
from ciel_eval.core.text import count, log_safe, named, one_line
from ciel_eval.datasets import load_cases
from ciel_eval.datasets.adding import by_record_id, to_records
from ciel_eval.datasets.appending import Record, append, holds_cases
from ciel_eval.datasets.traces import read_exchanges
from ciel_eval.files import exclusive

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
    if expected is not None and not expected.strip():
        raise UsageError("--expected is blank; give the right answer")
    dataset, runtime = Path(settings.dataset[0]), process_runtime()
    exchanges, problems = read_exchanges(file)
    if trace:
        exchanges, problems = [one for one in exchanges if one.source.startswith(f"trace {trace}")], []
        if not exchanges:
            raise UsageError(f"{file}: no trace with content has an id that starts with '{trace}'")
    records = list(to_records(exchanges, runtime.secrets.mask, accept=accept).values())
    if expected and len(records) > 1:
        raise UsageError(f"--expected is for one case, and {file} holds {len(records):,}; pick one with --trace")
    for record in records:
        record |= {"expected": expected} if expected else {}
        record |= {"tags": list(tags)} if tags else {}
        if settings.target:  # it runs its own tools
            record.pop("tool_results", None)
    added = append_new(dataset, records, settings.column, runtime, expected)
    warn(map(runtime.secrets.mask, [*settings.warnings, *_warnings(problems, added)]))
    skipped = len(exchanges) - len(added)
    ending = f"; skipped {count(skipped, 'duplicate')}." if skipped else "."
    lines = [f"  {record['id']}  {one_line(record['query'], 80)}" for record in added[:_MOST_SHOWN]]
    click.echo(log_safe("\n".join([f"Added {count(len(added), 'case')} to {dataset}{ending}", *lines])))
    return 0


def append_new(
    dataset: Path, records: list[Record], columns: Mapping[str, str], runtime: Runtime, expected: str | None = None
) -> list[Record]:
    """Append the records whose question the dataset lacks, and return them. Other processes may do so meanwhile."""
    try:
        with exclusive(dataset):
            known = by_record_id(_load(dataset, columns) if holds_cases(dataset) else ())
            if expected and (there := known.get(records[0]["id"])) and expected not in there.references:
                raise UsageError(f"{there.place}: this question is already a case; write its 'expected' there")
            if new := [record for record in records if record["id"] not in known]:
                in_columns = [{columns.get(key, key): value for key, value in record.items()} for record in new]
                append(dataset, in_columns, partial(_require_usable, new, columns, runtime))
            return new
    except OSError as error:
        raise UsageError(f"{dataset}: cannot write here: {error.strerror}") from None


def _load(dataset: Path, columns: Mapping[str, str]) -> list[Case]:
    return load_cases([str(dataset)], columns=columns, has_prompt=True).cases


def _require_usable(records: Sequence[Record], columns: Mapping[str, str], runtime: Runtime, draft: Path) -> None:
    """Raise UsageError unless a run could load the draft, read the new cases as they are meant, and check them."""
    cases = {case.id: case for case in _load(draft, columns)}
    for record in records:
        case = cases.get(record["id"])
        meant = [record["query"], *([record["expected"]] if "expected" in record else [])]
        if not case or [text.split() for text in (case.query, *case.references)] != [text.split() for text in meant]:
            raise UsageError(f"{draft}: its columns would misread the new cases; name a new file beside this one")
    Grader(Grading(), [cases[record["id"]] for record in records], runtime, has_judge=True, allow_unchecked=True)


def _warnings(problems: Sequence[str], added: Sequence[Record]) -> list[str]:
    warnings = list(problems[:_MOST_SHOWN])
    if unsaid := len(problems) - len(warnings):
        warnings.append(f"{unsaid:,} more gave no case")
    if unchecked := [record["id"] for record in added if record.keys().isdisjoint(("expected", "expected_tools"))]:
        warnings.append(
            f"Nothing says what is right in {count(len(unchecked), 'new case')} ({named(unchecked)}). "
            "The logged answer is under 'response'. Add 'expected', 'expected_tools' or 'checks', unless the suite's "
            "own checks will do."
        )
    return warnings
