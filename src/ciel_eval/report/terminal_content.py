"""What the terminal report says, drawn plainly or by Rich. Every text is on one line and free of control codes."""

from dataclasses import dataclass

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.metrics import RESOURCE_UNITS, format_value
from ciel_eval.core.run import Run
from ciel_eval.core.text import count, one_line
from ciel_eval.report.cases import Group, case_groups, labelled_lines
from ciel_eval.report.figures import Figure, metric_figures, metric_label, metrics_caption
from ciel_eval.report.overview import Tone, byline, notes, outlay, reasons, tone, verdict_of
from ciel_eval.report.redteam import attack_figures

_TEXT = 200
_BY_NAME = 20  # further cases, by their id alone


@dataclass(frozen=True, slots=True)
class Listing:
    title: str
    cases: list[tuple[str, list[tuple[str, str]]]]  # a case's name, and its labelled lines
    rest: str


@dataclass(frozen=True, slots=True)
class Screen:
    title: str
    figures: list[Figure]
    captions: list[str]
    listings: list[Listing]
    notes: list[str]
    tone: Tone
    headline: str
    reasons: list[str]


def compose(run: Run) -> Screen:
    verdict = verdict_of(run)
    listings = [_listing(run, group) for group in case_groups(run)]
    if verdict.comparison and (removed := verdict.comparison.removed):
        listings.append(Listing(count(len(removed), "removed case"), [], _names(list(removed))))
    caption = "Each rate is the share of attacks that succeeded." if attack_figures(run) else metrics_caption(run)
    return Screen(
        title=one_line(f"{run.suite}: {', '.join(byline(run))}"),
        figures=attack_figures(run) or _informative(run),
        captions=list(filter(None, (caption, ". ".join(f"{what}: {size}" for what, size in outlay(run))))),
        listings=listings,
        notes=[one_line(note) for note in notes(run)],
        tone=tone(run),
        headline=one_line(verdict.headline),
        reasons=[one_line(reason) for reason in reasons(run)],
    )


def _informative(run: Run) -> list[Figure]:
    """Unless it has a limit, neither what is unknown nor what the mock took. The caption has the run's cost."""
    idle = set(map(metric_label, RESOURCE_UNITS)) if run.setup.kind == "mock" else set()
    unknown = format_value("cost", None)
    return [row for row in metric_figures(run) if row.limit or not (row.name in idle or row.now == unknown)]


def _listing(run: Run, group: Group) -> Listing:
    in_full = group.in_view if group.is_cause or group.kind == "failing" else 0
    rest = _names([result.case.id for result in group.results[in_full:]])
    cases = [_case(run, result) for result in group.results[:in_full]]
    return Listing(group.title, cases, f"also: {rest}" if cases and rest else rest)


def _names(ids: list[str]) -> str:
    named = ", ".join(one_line(case_id, 60) for case_id in ids[:_BY_NAME])
    return f"{named} and {len(ids) - _BY_NAME:,} more" if len(ids) > _BY_NAME else named


def _case(run: Run, result: CaseResult) -> tuple[str, list[tuple[str, str]]]:
    case = result.case
    asides = ", ".join(filter(None, ("critical" if case.critical else "", str(case.location or ""))))
    name = one_line(f"{case.id} ({asides})" if asides else case.id, _TEXT)
    return name, [(label, one_line(text, _TEXT)) for label, text in labelled_lines(run, result, _TEXT)]
