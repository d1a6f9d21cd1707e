"""Past runs and their trends: as sentences, and as tables for a terminal or in Markdown.

The sentences quote a file's text, so whoever shows them escapes them.
"""

from collections.abc import Sequence
from statistics import fmean, variance
from typing import TextIO

from ciel_eval.core.history import Direction, Entry, Series, StepChange, Trend
from ciel_eval.core.metrics import RESOURCE_UNITS, format_delta, format_value, higher_is_better
from ciel_eval.core.text import count, one_line
from ciel_eval.core.verdict import Limit
from ciel_eval.report import escape

_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_RUNS = 20
_RUN_METRICS = ("pass_rate", "judged_faithfulness", "format", "latency_p95", "cost")
_RUN_HEADER = ("Date (UTC)", "Version", "Commit", "Verdict", "Pass rate", "Faithfulness", "Format", "p95", "Cost")
_TREND_HEADER = ("Metric", "Runs", "Latest", "Trend", "Over", "Change a run")
CHARTED_RUNS = 120
# What the eye takes for a slope across a whole chart: a share of a resource or points of a score, in standard errors.
_VISIBLE_SHARE, _VISIBLE_POINTS, _CLEAR = 0.1, 0.02, 3


def summary(series: Series) -> str | None:
    """Write one line on the pass rate's trend and any that is alarming, or None while there are too few runs."""
    known = (trend for trend in series.trends.values() if trend.direction != "too little data")
    shown = {trend.metric: describe(trend) for trend in known if trend.metric == "pass_rate" or trend.alarming}
    if "pass_rate" in shown and series.trends["pass_rate"].direction == "stable":  # of late, which may hide a slow loss
        shown["pass_rate"] = describe_decline(series) or shown["pass_rate"]
    return f"Trend: {'; '.join(list(shown.values())[:3])}." if shown else None


def describe(trend: Trend) -> str:
    """Word a trend: `pass_rate is worsening, 95.0% → 92.0% over 7 runs (-0.5 points a run), since run r6`."""
    metric, runs, values = trend.metric, count(len(trend.runs), "run"), trend.values
    if trend.step:
        return describe_step(metric, trend.step, values[-1])
    if trend.began:
        ends = f"{format_value(metric, trend.moved[0].metrics[metric])} → {format_value(metric, values[-1])}"
        runs = count(len(trend.moved), "run")
        pace = f"{format_delta(metric, trend.slope)} a run"
        return f"{metric} is {trend.direction}, {ends} over {runs} ({pace}), since {name_run(trend.began)}"
    low, high, now = (format_value(metric, value) for value in (min(values), max(values), values[-1]))
    if trend.erratic:
        return f"{metric} swings between {low} and {high} over {runs}, and is now {now}"
    return f"{metric} is stable {f'at {low}' if low == high else f'between {low} and {high}'} over {runs}"


def describe_step(metric: str, step: StepChange, latest: float) -> str:
    """Word a step: `pass_rate dropped from 99.0% to 39.0% at run r6 (commit 1a2b3c4)`."""
    before, after, now = (format_value(metric, value) for value in (step.before, step.after, latest))
    when = "at" if len(step.runs) == 2 else f"over {count(len(step.runs) - 1, 'run')}, starting at"
    moved = f"{metric} {'dropped' if step.after < step.before else 'rose'} from {before} to {after}"
    return f"{moved} {when} {name_run(step.runs[1])}" + ("" if now == after else f", and is now {now}")


def name_run(run: Entry) -> str:
    where = f"commit {one_line(run.origin.commit[:7])}" if run.origin.commit else f"{run.date} UTC"
    return f"run {one_line(run.run_id, 40)} ({where})"


def span(runs: Sequence[Entry]) -> str:
    """Say where to look for the cause of a change across these runs."""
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


def describe_limit(limit: Limit) -> str:
    """Say how a limit stands: `pass_rate is 80.0%, 5.0 points under its minimum of 85.0%`."""
    if limit.kind == "rise":
        rise = "from nothing" if limit.value is None else f"by {limit.value:.1%}"
        change = "is within its limit on a rise" if limit.held else f"rose {rise}, where {limit.bound:.1%} is allowed"
        return f"against the baseline, {limit.metric} {change}"
    subject = limit.metric if limit.tag is None else f"{limit.metric} of the tag '{limit.tag}'"
    bound = f"{'minimum' if limit.kind == 'min' else 'maximum'} of {format_value(limit.metric, limit.bound)}"
    if limit.value is None:
        return f"{subject} is unknown, and has a {bound}"
    gap = format_delta(limit.metric, abs(limit.value - limit.bound)).removeprefix("+")
    side = "within" if limit.held else f"{gap} {'under' if limit.kind == 'min' else 'over'}"
    return f"{subject} is {format_value(limit.metric, limit.value)}, {side} its {bound}"


def older_decline(series: Series) -> StepChange | None:
    """Return the pass rate's loss from its best level, unless its trend already covers that."""
    trend, decline = series.trends.get("pass_rate"), series.decline
    if decline and trend and trend.direction == "worsening" and trend.moved[0].time <= decline.runs[1].time:
        return None
    return decline


def describe_decline(series: Series) -> str | None:
    if not (decline := older_decline(series)):
        return None
    return describe_step("pass_rate", decline, series.points("pass_rate")[-1].metrics["pass_rate"])


def direction_of(series: Series, trend: Trend) -> tuple[Direction, str]:
    """Return which way a metric goes, and over which runs. One that is stable of late is judged over all its chart."""
    direction, runs = trend.direction, trend.step.age if trend.step else len(trend.runs)
    values = [entry.metrics[trend.metric] for entry in series.points(trend.metric)[-CHARTED_RUNS:]]
    if direction == "stable" and trend.metric == "pass_rate" and (decline := older_decline(series)):
        direction, runs = "worsening", decline.age
    elif direction == "stable" and (overall := _across(trend.metric, values)):
        direction, runs = overall, len(values)
    return direction, "" if direction == "too little data" else f"last {count(runs, 'run')}"


def _across(metric: str, values: Sequence[float]) -> Direction | None:
    """Compare the first quarter of the values with the last. Return None if they do not clearly differ."""
    if (size := len(values) // 4) < 5:
        return None
    first, last = values[:size], values[-size:]
    change, error = fmean(last) - fmean(first), ((variance(first) + variance(last)) / size) ** 0.5
    least = _VISIBLE_SHARE * abs(fmean(first)) if metric in RESOURCE_UNITS else _VISIBLE_POINTS
    if abs(change) <= max(least, _CLEAR * error):
        return None
    return "improving" if (change > 0) == higher_is_better(metric) else "worsening"


def print_history(suites: Sequence[Series], last: int, stream: TextIO, *, markdown: bool) -> None:
    """Print each suite's last runs, oldest first as the sparklines are, then its trends and what moved."""
    from ciel_eval.report.console import Grid, hanging, write  # recording a run needs only the sentences

    for series in suites:
        errored = sum(not entry.measured for entry in series.entries)
        aside = f", of which {errored:,} could not evaluate" if errored else ""
        title = f"{one_line(series.name, 120)}: {count(len(series.entries), 'run')}{aside}"
        grids = [Grid(_RUN_HEADER, "llllrrrrr", [_run_row(entry) for entry in series.entries[-last:]])]
        if series.shown:
            grids.append(Grid(_TREND_HEADER, "llrllr", [_trend_row(series, trend) for trend in series.shown.values()]))
        if markdown:
            tables = (escape.table(g.header, ([*map(escape.prose, row)] for row in g.rows), g.align) for g in grids)
            findings = "\n".join(f"- {escape.prose(finding)}" for finding in _findings(series))
            print(f"### {escape.prose(title)}", *tables, findings, sep="\n\n", file=stream)
        else:
            spaced = [block for grid in grids for block in (grid, "")]
            write([hanging(title, "bold"), "", *spaced, *map(hanging, _findings(series))], stream)


def _findings(series: Series) -> list[str]:
    """Return a sentence on each metric that moved."""
    errored = None if series.entries[-1].measured else "The last run could not evaluate, so these trends end before it"
    moves = (describe(trend) for trend in series.trends.values() if trend.moved)
    return [f"{one_line(finding, 400)}." for finding in (errored, describe_decline(series), *moves) if finding]


def _sparkline(metric: str, values: Sequence[float]) -> str:
    """Draw the values as bars: flat when they print alike, so that a negligible difference looks like none."""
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
    latest = format_value(metric, values[-1])
    return [one_line(metric, 60), _sparkline(metric, values), latest, *direction_of(series, trend), change]
