"""Past runs and their trends: as sentences, and as tables in plain text, colour and Markdown.

The sentences quote a file's text, so whoever shows them escapes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TextIO

from ciel_eval.core.history import Entry, Series, StepChange, Trend
from ciel_eval.core.metrics import format_delta, format_value
from ciel_eval.core.text import count, log_safe, one_line
from ciel_eval.report import escape

_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_RUNS = 20
_RUN_METRICS = ("pass_rate", "judged_faithfulness", "format", "latency_p95", "cost")
_HEADINGS = ("Pass rate", "Faithfulness", "Format", "p95", "Cost")
_COLUMN_STYLES = {
    "Verdict": {"pass": "green", "fail": "red", "error": "yellow", "waived": "cyan"},
    "Trend": {"improving": "green", "worsening": "bold red", "too little data": "dim"},
}


@dataclass(frozen=True, slots=True)
class Grid:
    """Plain cells, a line each."""

    header: Sequence[str]
    align: str  # l or r, a column
    rows: Sequence[Sequence[str]]


def summary(series: Series) -> str | None:
    """One line: the pass rate's trend, and any other that is alarming. None while there are too few runs."""
    known = (trend for trend in series.trends.values() if trend.direction != "too little data")
    shown = [trend for trend in known if trend.metric == "pass_rate" or trend.alarming]
    return f"Trend: {'; '.join(map(describe, shown[:3]))}." if shown else None


def describe(trend: Trend) -> str:
    """`pass_rate is worsening, 95.0% → 92.0% over 7 runs (-0.5 points a run), since run r6 (commit 1a2b3c4)`."""
    metric, runs, values = trend.metric, count(len(trend.runs), "run"), trend.values
    if trend.step:
        return describe_step(metric, trend.step, values[-1])
    if trend.began:
        ends = f"{format_value(metric, values[0])} → {format_value(metric, values[-1])}"
        pace = f"{format_delta(metric, trend.slope)} a run"
        return f"{metric} is {trend.direction}, {ends} over {runs} ({pace}), since {name_run(trend.began)}"
    low, high, now = (format_value(metric, value) for value in (min(values), max(values), values[-1]))
    if trend.erratic:
        return f"{metric} swings between {low} and {high} over {runs}, and is now {now}"
    return f"{metric} is stable {f'at {low}' if low == high else f'between {low} and {high}'} over {runs}"


def describe_step(metric: str, step: StepChange, latest: float) -> str:
    """`pass_rate fell from 99.0% to 39.0% at run r6 (commit 1a2b3c4)`."""
    before, after, now = (format_value(metric, value) for value in (step.before, step.after, latest))
    when = "at" if len(step.runs) == 2 else f"over {count(len(step.runs) - 1, 'run')}, starting at"
    moved = f"{metric} {'fell' if step.after < step.before else 'rose'} from {before} to {after}"
    return f"{moved} {when} {name_run(step.runs[1])}" + ("" if now == after else f", and is now {now}")


def name_run(run: Entry) -> str:
    where = f"commit {one_line(run.origin.commit[:7])}" if run.origin.commit else f"{run.date} UTC"
    return f"run {one_line(run.run_id, 40)} ({where})"


def span(runs: Sequence[Entry]) -> str:
    """Where to look for the cause of a change across these runs."""
    first, last = runs[0], runs[-1]
    commits = [run.origin.commit for run in runs if run.origin.commit]
    parts = [f"from {first.date} to {last.date} UTC"]
    if len(set(commits)) > 1:
        parts.insert(0, f"commits {commits[0][:7]}..{commits[-1][:7]}")
    elif len(commits) == len(runs):
        parts.insert(0, f"all at commit {commits[0][:7]}, so look at the model or the service")
    changes = (("version", first.version_label, last.version_label), ("model", first.model, last.model))
    for what, before, now in (*changes, ("cases", first.cases, last.cases)):
        if before and now and before != now:
            parts.append(f"{what} {one_line(str(before), 80)} → {one_line(str(now), 80)}")
    return "; ".join(parts)


def history_text(suites: Sequence[Series], last: int) -> str:
    blocks = []
    for series in suites:
        blocks += [title(series), *map(_plain, grids(series, last)), "\n".join(_findings(series))]
    return log_safe("\n\n".join(filter(None, blocks)))


def history_markdown(suites: Sequence[Series], last: int) -> str:
    blocks = []
    for series in suites:
        blocks.append(f"### {escape.prose(title(series))}")
        for grid in grids(series, last):
            rows = ([escape.prose(cell) for cell in row] for row in grid.rows)
            blocks.append(escape.table(grid.header, rows, grid.align))
        blocks.append("\n".join(f"- {escape.prose(finding)}" for finding in _findings(series)))
    return "\n\n".join(filter(None, blocks))


def draw_history(suites: Sequence[Series], last: int, stream: TextIO) -> None:
    """In colour. Only `Text` is printed, so nothing is read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(file=stream)
    with console.capture() as captured:
        for series in suites:
            console.print(Text(title(series), "bold"), end="\n\n")
            for grid in grids(series, last):
                table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
                for heading, side in zip(grid.header, grid.align, strict=True):
                    table.add_column(heading, justify="right" if side == "r" else "left", overflow="fold")
                for row in grid.rows:
                    cells = zip(grid.header, row, strict=True)
                    table.add_row(*(Text(cell, _COLUMN_STYLES.get(name, {}).get(cell, "")) for name, cell in cells))
                console.print(table, "")
            if findings := _findings(series):
                console.print(Text("\n".join(findings)), end="\n\n")
    stream.write(log_safe(captured.get()))


def untold_decline(series: Series) -> StepChange | None:
    """The pass rate's loss from its best level, unless its trend already covers that."""
    trend, decline = series.trends.get("pass_rate"), series.decline
    if decline and trend and trend.direction == "worsening" and trend.moved[0].time <= decline.runs[1].time:
        return None
    return decline


def _findings(series: Series) -> list[str]:
    """A sentence on each metric that moved."""
    found = [describe(trend) for trend in series.trends.values() if trend.moved]
    if decline := untold_decline(series):
        latest = series.points("pass_rate")[-1].metrics["pass_rate"]
        found.insert(0, describe_step("pass_rate", decline, latest))
    if not series.entries[-1].measured:
        found.insert(0, "The last run could not evaluate, so these trends end before it")
    return [f"{one_line(finding, 400)}." for finding in found]


def title(series: Series) -> str:
    errored = sum(not entry.measured for entry in series.entries)
    aside = f", of which {errored:,} could not evaluate" if errored else ""
    return f"{one_line(series.name, 120)}: {count(len(series.entries), 'run')}{aside}"


def grids(series: Series, last: int) -> list[Grid]:
    """The last runs, oldest first as the sparklines are, and then the trends."""
    runs = [_run_row(entry) for entry in series.entries[-last:]]
    trends = [_trend_row(series, trend) for trend in series.shown.values()]
    both = (
        _filled(("Date (UTC)", "Version", "Commit", "Verdict", *_HEADINGS), "llllrrrrr", runs),
        _filled(("Metric", "Runs", "Latest", "Trend", "Change a run"), "llrlr", trends),
    )
    return [grid for grid in both if grid.rows]


def sparkline(metric: str, values: Sequence[float]) -> str:
    """Flat when the values print alike, so that a negligible difference does not look like a trend."""
    low, high = min(values), max(values)
    if format_value(metric, low) == format_value(metric, high):
        return _BARS[3] * len(values)
    return "".join(_BARS[round((value - low) / (high - low) * (len(_BARS) - 1))] for value in values)


def _run_row(entry: Entry) -> list[str]:
    known = entry.metrics if entry.measured else {}
    return [
        entry.date,
        one_line(entry.version_label or "", 30),
        one_line((entry.origin.commit or "")[:7]),
        entry.verdict or "",
        *(format_value(metric, known[metric]) if metric in known else "" for metric in _RUN_METRICS),
    ]


def _trend_row(series: Series, trend: Trend) -> list[str]:
    metric = trend.metric
    values = [entry.metrics[metric] for entry in series.points(metric)[-_SPARKLINE_RUNS:]]
    change = format_delta(metric, trend.slope) if trend.moved else ""
    if trend.step:
        change = format_delta(metric, (trend.step.after - trend.step.before) / (len(trend.step.runs) - 1))
    return [one_line(metric, 60), sparkline(metric, values), format_value(metric, values[-1]), trend.direction, change]


def _filled(header: Sequence[str], align: str, rows: Sequence[Sequence[str]]) -> Grid:
    kept = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return Grid(
        [header[column] for column in kept],
        "".join(align[column] for column in kept),
        [[row[column] for column in kept] for row in rows],
    )


def _plain(grid: Grid) -> str:
    rows = [grid.header, *grid.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'>' if side == 'r' else '<'}{width}" for side, width in zip(grid.align, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)
