"""Prints the report: in colour for a terminal, or as plain lines for a CI log."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

from ciel_eval.core.run import Run
from ciel_eval.core.text import count, log_safe, named, one_line
from ciel_eval.report.cases import Group, case_groups
from ciel_eval.report.changes import causes
from ciel_eval.report.coverage import untested_in_plain_text
from ciel_eval.report.figures import Figure, filled_columns
from ciel_eval.report.overview import calls_and_cost, changes, notes, reasons, tone, verdict_of
from ciel_eval.report.view import view_of

_TEXT = 200
_BY_NAME = 20  # further cases, by their id alone
_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "waived": "bold cyan", "pending": "bold"}
_FIELD_STYLES = {"Before": "green", "Now": "red"}


class _Line(NamedTuple):
    text: str = ""  # free of control codes
    style: str = ""
    margin: str = ""  # stands before the text, which wraps beside it


def print_report(run: Run, stream: TextIO, *, rich: bool) -> None:
    """Print the run's report, with the verdict last, where the eye lands."""
    view = view_of(run)
    tables = view.tables(run)
    title = one_line(f"{run.suite}: {', '.join(view.byline(run))}")
    figures, lines = [*tables.main, *tables.more], list(_lines(run, tables.caption))
    if rich:
        _draw(title, figures, lines, stream)
    else:
        plain = [title, *_plain_figures(figures), *(line.margin + line.text for line in lines)]
        stream.write("".join(f"{log_safe(line)}\n" for line in plain))
    stream.flush()


def _lines(run: Run, caption: str) -> Iterator[_Line]:
    """Yield all that follows the metrics."""
    verdict = verdict_of(run)
    spent = ". ".join(f"{what}: {size}" for what, size in calls_and_cost(run))
    yield from (_Line(text, "dim", "  ") for text in (caption, spent) if text)
    for group in case_groups(run):
        yield from _cases(group)
    if verdict.comparison and (removed := verdict.comparison.removed):
        title = count(len(removed), view_of(run).noun("removed"))
        yield from (_Line(), _Line(title, "bold"), _Line(named(removed, _BY_NAME), "dim", "  "))
    yield _Line()
    yield from (_Line(one_line(note), "yellow") for note in (*changes(run), *notes(run)))
    yield _Line(one_line(verdict.headline), _VERDICT_STYLES.get(tone(run), "bold yellow"))
    yield from (_Line(one_line(why), "", "  ") for why in (*reasons(run), *causes(run), *untested_in_plain_text(run)))


def _cases(group: Group) -> Iterator[_Line]:
    yield from (_Line(), _Line(group.title, "bold"))
    in_full = group.cases[: group.in_view] if group.is_cause or group.status == "failing" else []
    for above, view in zip([None, *in_full], in_full, strict=False):
        case = view.case
        asides = ", ".join(filter(None, ("critical" * case.critical, str(case.location or ""))))
        yield _Line(one_line(f"{case.id} ({asides})" if asides else case.id, _TEXT), "cyan", "  ")
        for label, text in view.labelled_lines(_TEXT, above):
            yield _Line(text, _FIELD_STYLES.get(label, ""), f"    {label.lower():<10}")
    if rest := [view.case.id for view in group.cases[len(in_full) :]]:
        yield _Line("also: " * bool(in_full) + named(rest, _BY_NAME), "dim", "  ")


def _plain_figures(figures: Sequence[Figure]) -> Iterator[str]:
    for figure in (figure for figure in figures if figure.prominent):
        values = f"{figure.before} -> {figure.now}" if figure.before else figure.now
        interval = figure.interval and f"95% interval {figure.interval}"
        limit = figure.limit and f"limit {figure.limit} {'held' if figure.held else 'FAILED'}"
        aside = ", ".join(filter(None, (figure.change, interval, figure.status, limit)))
        yield f"  {one_line(figure.name, 80)}: {values}{f' ({aside})' if aside else ''}"
    if others := [f"{one_line(figure.name, 80)} {figure.now}" for figure in figures if not figure.prominent]:
        yield f"  Also: {'; '.join(others)}"


def _draw(title: str, figures: Sequence[Figure], lines: list[_Line], stream: TextIO) -> None:
    from ciel_eval.report.console import Grid, fits, hanging, write  # a CI log never needs Rich

    def grid(columns: dict[str, str]) -> Grid:
        rows = [[one_line(row.name, 80), *(_cell(row, field) for field in columns)] for row in figures]
        align = "".join("l" if field in ("status", "limit") else "r" for field in columns)
        return Grid(["Metric", *columns.values()], f"l{align}", rows)

    columns = filled_columns(figures)
    if figures and not fits(grid(columns), stream):  # a narrow terminal gets only the first row's interval
        columns.pop("interval", None)
        if (first := figures[0]).interval:
            lines.insert(0, _Line(f"{one_line(first.name, 80)}: 95% interval of the change {first.interval}", "dim"))
    write([hanging(title, "bold"), *([grid(columns)] if figures else []), *(hanging(*line) for line in lines)], stream)


def _cell(figure: Figure, field: str) -> str:
    return (
        f"{'✓' if figure.held else '✗'} {figure.limit}" if field == "limit" and figure.limit else getattr(figure, field)
    )
