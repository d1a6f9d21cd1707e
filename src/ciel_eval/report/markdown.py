"""The pull request's comment, and the job's summary."""

import math
import posixpath
from bisect import bisect_right
from collections.abc import Callable, Sequence
from urllib.parse import quote

from ciel_eval.core.case import Location
from ciel_eval.core.run import Run
from ciel_eval.core.text import count, shorten
from ciel_eval.report.case_view import CaseView, asked, said
from ciel_eval.report.cases import Group, case_groups, new_confusions
from ciel_eval.report.changes import PromptDiff, causes, other_changes, prompt_diffs
from ciel_eval.report.coverage import untested_in_markdown
from ciel_eval.report.escape import code, fence, fold, prose, table
from ciel_eval.report.figures import HEADINGS, Figure
from ciel_eval.report.overview import details, next_steps, notes, reasons, tone, verdict_of
from ciel_eval.report.view import Tables, view_of

# Writes a part of the report with at most so many rows in each of its lists.
Section = Callable[[int], str]

_ICONS = {"pass": "✅", "caution": "🟡", "fail": "❌", "error": "⚠️", "waived": "☑️", "pending": "⏳"}
_STATUSES = {"worse": "🔴 worse", "better": "🟢 better", "inconclusive": "🟡 inconclusive"}
_MOST_ROWS = 50  # of every list but the broken and the failing cases, which get whatever room is left
_ROWS_PER_FOLDED_ROW = 8  # when room is short, it goes to the lists in plain view
_SHORTEST_ROW = 10
_MOST_CONFUSIONS = 8
_PROMPT_LINES, _MOST_CAUSES, _LONGEST_PATCH = 30, 10, 8000

_TEXT = 300
_FITS_A_CELL = 60
_STEP_WIDTH = 160


def render_markdown(run: Run, *, limit: int = 65_000, run_url: str | None = None) -> str:
    """Write the report in at most `limit` bytes of UTF-8.

    The only links are `run_url` and the origin's `files_url`. A results file may come from a fork, so the caller
    vouches for both.
    """
    tables, groups = view_of(run).tables(run), case_groups(run)
    sections = [
        _fixed(_headline(run)),
        _fixed(_byline(run, run_url)),
        _bullets(reasons(run), "- ", "reason"),
        _bullets(notes(run), "> - ", "note"),
        lambda rows: untested_in_markdown(run, rows),
        *_changes(run),
        *(_cases(run, group) for group in groups if group.is_cause),
        _fixed(_next_steps(run)),
        _metrics(tables.main, tables.caption, tables.heading),
        _confusions(run),
        *(_cases(run, group) for group in groups if not group.is_cause),
        _removed(run),
        *_appendices(run, tables),
        _fixed(_reproduce(run.reproduce, limit // 4)),
    ]

    def write(rows: int) -> str:
        return "\n\n".join(filter(None, (section(rows) for section in sections))) + "\n"

    most = min(max(len(run.results), _MOST_ROWS) * _ROWS_PER_FOLDED_ROW, limit // _SHORTEST_ROW)
    rows = _most_that_fit(lambda rows: len(write(rows).encode()), most, limit)
    report = write(rows)
    while len(report.encode()) > limit:
        report = report.rpartition("\n\n" if "<details>" not in report else "<details>")[0]
    return report


def _most_that_fit(size: Callable[[int], int], most: int, limit: int) -> int:
    """Find the most rows that fit. It doubles first, so the work grows with the room and not with the suite."""
    high = min(_MOST_ROWS, most)
    while size(high) <= limit:
        if high == most:
            return most
        high = min(2 * high, most)
    return max(0, bisect_right(range(high), limit, key=size) - 1)


def _fixed(text: str) -> Section:
    return lambda _rows: text


def _capped(items: Sequence[object], noun: str, write: Callable[[int], str], most: int = _MOST_ROWS) -> Section:
    """Make a section that shows the first n items with `write(n)`, and counts those that it leaves out."""

    def section(rows: int) -> str:
        shown = min(rows, most, len(items))
        left = len(items) - shown
        left_out = f"_Left out here: {count(left, noun)}. The results file has them all._" if left else ""
        return "\n\n".join(filter(None, (write(shown) if shown else "", left_out)))

    return section


def _folded(summary: str, section: Section) -> Section:
    return lambda rows: fold(summary, body) if (body := section(rows)) else ""


def _headline(run: Run) -> str:
    return f"### {_ICONS[tone(run)]} {prose(verdict_of(run).headline, 400)}"


def _byline(run: Run, run_url: str | None) -> str:
    link = [f"[full report]({quote(run_url, safe=':/?=#%')})"] if run_url else []
    return " · ".join(
        filter(None, [code(run.suite, 100), *(prose(part, 120) for part in view_of(run).byline(run)), *link])
    )


def _bullets(sentences: Sequence[str], bullet: str, noun: str) -> Section:
    if len(sentences) == 1:
        bullet = bullet.removesuffix("- ")
    lines = [bullet + prose(sentence) for sentence in sentences[:_MOST_ROWS]]
    return _capped(sentences, noun, lambda shown: "\n".join(lines[:shown]), most=20)


def _changes(run: Run) -> list[Section]:
    """Make the sections on the edits to blame, and on all else that changed."""
    comparison = verdict_of(run).comparison
    sentences = causes(run, lambda text: code(text, 300), prose)[:_MOST_CAUSES]
    found = (" " if len(sentences) == 2 else "\n\n").join(sentences)
    patch = comparison.explanation.patch if comparison and comparison.explanation else None
    return [
        _fixed(f"#### Cause\n\n{found}" if comparison and comparison.causes else found),
        _fixed(_patch(patch) if patch else ""),
        _bullets(other_changes(run), "- ", "change"),
        *map(_prompt_diff, prompt_diffs(run)),
    ]


def _patch(patch: str) -> str:
    block = fence(patch.removesuffix("\n"), "diff")
    if len(block) > _LONGEST_PATCH or patch.removesuffix("\n") not in block:  # a patch that was altered would not apply
        return "The patch that undoes it cannot be shown here; it is in the results file, under `explanation`."
    return fold("The patch that undoes it, for git apply", block)


def _prompt_diff(diff: PromptDiff) -> Section:
    shortened = [shorten(line, 400) for line in diff.lines[:_PROMPT_LINES]]
    body = _capped(diff.lines, "line", lambda shown: _diff(shortened[:shown]), _PROMPT_LINES)
    return _folded(diff.title, body) if diff.is_folded else lambda rows: f"#### {diff.title}\n\n{body(rows)}"


def _next_steps(run: Run) -> str:
    steps = next_steps(run)
    return "#### What to do next\n\n" + "\n".join(f"- {step}" for step in steps) if steps else ""


def _metrics(figures: Sequence[Figure], caption: str = "", heading: str = "Metric") -> Section:
    header = (heading, *HEADINGS.values())
    rows = [
        [
            code(figure.name, 80) if heading == "Tag" else prose(figure.name, 80),
            figure.before,
            figure.now,
            figure.change,
            figure.interval,
            _STATUSES.get(figure.status, figure.status),
            figure.limit and f"{'✅' if figure.held else '❌'} {prose(figure.limit, 200)}",
        ]
        for figure in figures[:_MOST_ROWS]
    ]
    footnote = f"\n\n<sub>{caption}</sub>" if caption else ""
    return _capped(figures, heading.lower(), lambda shown: table(header, rows[:shown], "lrrrr") + footnote)


def _confusions(run: Run) -> Section:
    risen = new_confusions(run)
    rows = [
        [code(right, 80), code(given, 80), f"{before:,}", f"{now:,}"]
        for right, given, before, now in risen[:_MOST_CONFUSIONS]
    ]
    header = ("Right label", "Confused with", "Baseline", "Now")
    return _capped(risen, "new confusion", lambda shown: table(header, rows[:shown], "llrr"), _MOST_CONFUSIONS)


def _cases(run: Run, group: Group) -> Section:
    cases = CaseList(run, group)
    total = len(group.cases)
    noun = view_of(run).noun(group.status)
    most = total if group.status in ("broken", "failing") else _MOST_ROWS
    if not group.is_cause:
        folded = _folded(group.title, _capped(group.cases, noun, lambda shown: cases.render(0, shown), most))
        return lambda rows: folded(math.ceil(rows / _ROWS_PER_FOLDED_ROW))

    in_view = group.in_view

    def write(shown: int) -> str:
        if shown <= in_view:
            return cases.render(0, shown)
        more = fold(count(shown - in_view, f"more {noun}"), cases.render(in_view, shown))
        return f"{cases.render(0, in_view)}\n\n{more}"

    body = _capped(group.cases, noun, write, most)
    return lambda rows: f"#### {group.title}\n\n{body(rows)}"


def _removed(run: Run) -> Section:
    verdict = verdict_of(run)
    if verdict.comparison is None:
        return _fixed("")
    removed, queries = verdict.comparison.removed, verdict.comparison.removed_queries
    rows = [[code(case_id, 80), code(queries.get(case_id, ""))] for case_id in removed[:_MOST_ROWS]]
    noun = view_of(run).noun("removed")
    return _folded(
        count(len(removed), noun), _capped(removed, noun, lambda shown: table(("Case", "Query"), rows[:shown]))
    )


def _appendices(run: Run, tables: Tables) -> list[Section]:
    facts = "\n".join(f"- **{label}:** {prose(value, 300)}" for label, value in details(run))
    return [
        _folded("Pass rate by tag", _metrics(tables.tags, heading="Tag")),
        _folded(count(len(tables.more), "more metric"), _metrics(tables.more)),
        _fixed(fold("Run details", facts)),
    ]


def _reproduce(command: str | None, room: int) -> str:
    if not command:
        return ""
    block = fence(command, "sh")
    if len(block.encode()) > room:  # half a command is worse than none
        return "The command that reproduces this verdict is too long to show; it is in the results file."
    return f"Reproduce this verdict:\n\n{block}"


class CaseList:
    """A list of cases: a table while the answers are short, and a block for each case once they are not.

    A case is escaped only when it is first shown, as most of a long list never is.
    """

    def __init__(self, run: Run, group: Group) -> None:
        self._run = run
        self._group = group
        self._drawn: list[list[str]] = []
        self._judged = all("loss" in view.statuses for view in group.cases)
        self._tabular = self._judged or all(map(_fits_a_row, group.cases[:10]))
        told = {view.evidence for view in group.cases}
        self._common_evidence = prose(min(told), _TEXT) if len(told) == 1 < len(group.cases) else ""
        self._has_own_evidence = any(told) and not self._common_evidence

    def render(self, start: int, stop: int) -> str:
        views = self._group.cases
        for place in range(len(self._drawn), stop):
            self._drawn.append(self._draw(views[place], views[place - 1] if place else None))
        cases = self._drawn[start:stop]
        header = ("Case", "Expected", "Before", "Now", "Evidence" if self._has_own_evidence else "Why")
        if self._judged:  # the judge's reason speaks of A and B
            header = ("Case", "Expected", "Baseline (A)", "Now (B)", "The judge's reason")
        body = table(header, cases) if self._tabular else "\n\n".join(map("\n".join, cases))
        return f"Each: {self._common_evidence}\n\n{body}" if self._common_evidence and start == 0 else body

    def _draw(self, view: CaseView, above: CaseView | None) -> list[str]:
        """Return the cells of the case's row, or else the lines of its block."""
        case, fields = view.case, view.fields(_TEXT, code)
        name = self._linked(code(case.id, 80), case.location) + " **critical**" * case.critical
        evidence = prose(view.evidence, _TEXT) if self._has_own_evidence else ""
        if self._tabular:
            query, *texts, why = (fields.get(label, "") for label in ("Query", "Expected", "Before", "Now", "Why"))
            return [_stacked(query, name), *texts, _stacked(evidence, why)]
        items = [item for item in fields.items() if not (view.steps and item[0] in ("Before", "Now"))]
        items += [(label, code(text, _TEXT)) for label, text in (view.steps.summary[:6] if view.steps else ())]
        lines = [" · ".join(filter(None, (name, evidence, code(str(case.location or ""), 120))))]
        lines += (f"- **{label}:** {text}" for label, text in items)
        if request := view.request_in_short(above):
            lines += ["- **Request:**", "", _diff([shorten(line, _TEXT) for line in request])]
        return [*lines, "", _diff(view.step_lines(_STEP_WIDTH))] if view.steps else lines

    def _linked(self, name: str, location: Location | None) -> str:
        folder = self._run.origin.files_url
        if not (folder and location) or posixpath.isabs(location.file):
            return name
        path = quote(posixpath.normpath(location.file), errors="replace")
        line = f"#L{location.line}" if location.line else ""
        return f"[{name}]({quote(folder, safe=':/%')}{path}{line})"


def _fits_a_row(view: CaseView) -> bool:
    answers = [answer for answer in (view.before, view.answer) if answer]
    return (
        max(map(len, [*view.case.references, *map(said, answers)])) <= _FITS_A_CELL
        and len(asked(view.case)) <= 2 * _FITS_A_CELL
        and not (view.is_test or view.context or view.retrieval or view.case.files or view.request_in_short())
        and not any(answer.reply.tool_calls or answer.reply.steps or answer.reply.workspace for answer in answers)
    )


def _diff(lines: Sequence[str]) -> str:
    return fence("\n".join(lines), "diff")


def _stacked(main: str, aside: str) -> str:
    return f"{main}<br><sub>{aside}</sub>" if main and aside else main or aside
