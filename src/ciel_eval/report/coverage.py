"""Says which lines no case protects, in a comment, in a terminal and on the HTML page."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ciel_eval.core.coverage import Coverage, Line
from ciel_eval.core.run import Run
from ciel_eval.core.text import count, named, one_line
from ciel_eval.report.escape import code, fence
from ciel_eval.report.overview import Phrase, verdict_of

_MOST_LINES, _TEXT, _LONGEST_DRAFTS = 20, 300, 20_000
_MEANINGS = {"protected": "protected", "unprotected": "no case notices", "unknown": "unknown"}

CLAUSES: Mapping[str, Phrase] = {
    "untested": lambda f: f"no case tests {count(f['total'], 'changed line')}",
    "untested_tools": lambda f: f"no case tests {count(f['total'], 'changed tool')}",
    "coverage_unknown": lambda f: f"it is not known whether any case tests {count(f['total'], 'changed line')}",
}


def untested(run: Run) -> tuple[Line, ...]:
    comparison = verdict_of(run).comparison
    return comparison.untested if comparison else ()


def describe(line: Line, text: str, place: str) -> str:
    """Write `Removed at app.py:3: TEXT`, from a text and a place that are already escaped."""
    if not (line.text or line.place or line.is_tool) and line.status == "unknown":
        return "The instructions changed, and redaction hides where"
    what = f"{'Tool ' * line.is_tool}{line.change or ''}".capitalize()
    label = f"{what}{f' at {place}' if place else ''}{' (not settled)' * (line.status == 'unknown')}"
    return f"{label}: {text}" if text else label


def untested_in_plain_text(run: Run) -> list[str]:
    lines, drafts = untested(run), run.coverage.drafts if run.coverage else ""
    shown = [describe(line, one_line(line.text, _TEXT), line.place) for line in lines[:_MOST_LINES]]
    if len(lines) > _MOST_LINES:
        shown.append(f"And {len(lines) - _MOST_LINES:,} more.")
    return [*shown, "Drafted cases are in the reports, and under coverage.drafts in the results."] if drafts else shown


def untested_in_markdown(run: Run, rows: int) -> str:
    """Write a section of at most `rows` lines, with the drafted cases if there is room."""
    if not (lines := untested(run)):
        return ""
    shown = lines[: min(rows, _MOST_LINES)]
    items = [f"- {describe(line, code(line.text, _TEXT), code(line.place))}" for line in shown]
    items += [f"- And {len(lines) - len(shown):,} more, in the results file."] * (len(shown) < len(lines))
    drafts = run.coverage.drafts.rstrip("\n") if run.coverage else ""
    advice = "Add a case that fails without each of these, or have `ciel-eval draft` write some."
    if drafts:
        block = fence(drafts, "json" if drafts.startswith("{") else "yaml")
        proof = "A model wrote these cases. Each passes with its line and fails without it."
        advice = f"{proof} Read them, then paste them into the dataset.\n\n{block}"
        if len(block) > _LONGEST_DRAFTS or drafts not in block or rows < len(shown) or not rows:
            advice = "The drafted cases cannot be shown here; they are in the results file, under `coverage.drafts`."
    return "\n\n".join(("#### Changes that no case tests", "\n".join(items), advice))


def summary(coverage: Coverage) -> str:
    statuses = Counter(line.status for line in coverage.lines)
    parts = [
        f"{statuses['protected']:,} of {count(len(coverage.lines), 'line')} protected",
        statuses["unprotected"] and f"{statuses['unprotected']:,} that no case notices",
        statuses["unknown"] and f"{statuses['unknown']:,} unknown",
        coverage.tools
        and f"{sum(bool(t.cases) for t in coverage.tools):,} of {count(len(coverage.tools), 'tool')} called",
    ]
    return "; ".join(part for part in parts if isinstance(part, str))


def coverage_in_plain_text(coverage: Coverage) -> list[str]:
    """List every line and tool, with the summary last."""
    places = [one_line(line.place, 80) for line in coverage.lines]
    width, shown = max(map(len, places), default=0), []
    for line, place in zip(coverage.lines, places, strict=True):
        cases = f"  ({named(line.cases)})" if line.cases else ""
        shown.append(f"{_MEANINGS[line.status]:<15}  {place:<{width}}  {one_line(line.text, 120)}{cases}".rstrip())
    for tool in coverage.tools:
        calls = f"called by {named(tool.cases)}" if tool.cases else "no case calls it"
        shown.append(f"{'tool':<15}  {one_line(tool.name, 80)}: {calls}")
    return [*shown, "", f"{summary(coverage)}."]


def coverage_as_data(coverage: Coverage) -> dict[str, Any]:
    """Return the content of the file that `ciel-eval coverage --out` writes."""
    keys = ("text", "file", "line", "status", "cases")
    return {
        "lines": [{key: getattr(line, key) for key in keys} for line in coverage.lines],
        "tools": [{"name": tool.name, "cases": tool.cases} for tool in coverage.tools],
    }


def coverage_for_the_page(run: Run) -> dict[str, Any] | None:
    """Return what web/coverage.html shows, or None if there is nothing."""
    coverage = run.coverage
    if not (coverage and (coverage.lines or coverage.tools)):
        return None
    title = "Coverage of the changed lines" if run.baseline else "Coverage"
    return {"title": title, "summary": summary(coverage), "found": coverage, "meanings": _MEANINGS}
