"""One offline page with the verdict and every case. The cases travel as JSON, and web/report.js draws them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.metrics import format_value
from ciel_eval.core.run import Run
from ciel_eval.core.text import shorten
from ciel_eval.report import overview
from ciel_eval.report.cases import asked, case_groups, context_change, evidence, said
from ciel_eval.report.charts import FRAME, latency_histogram
from ciel_eval.report.figures import filled_columns
from ciel_eval.report.page import render_page
from ciel_eval.report.view import MEANINGS, view_of

_TEXT = 20_000
_FURTHER_TEXT = 500  # of a repeat, or an answer to asking again


def render_html(run: Run) -> str:
    view = view_of(run)
    return render_page(
        "report",
        scripts=("diff.js", "report.js"),
        run=run,
        verdict=overview.verdict_of(run),
        tone=overview.tone(run),
        byline=view.byline(run),
        reasons=overview.reasons(run),
        notes=[*overview.changes(run), *overview.notes(run)],
        details=overview.details(run),
        tables=view.tables(run),
        columns=filled_columns,
        frame=FRAME,
        latency=latency_histogram(result.answer for result in run.results),
        data={"cases": _cases(run), "meanings": MEANINGS, "names": dict(view.status_names), "redacted": run.redacted},
    )


def _cases(run: Run) -> list[dict[str, Any]]:
    """The gravest first. A case's first kind is its badge, and each of its kinds is a filter that finds it."""
    kinds: dict[str, list[str]] = defaultdict(list)
    for group in case_groups(run):
        for result in group.results:
            kinds[result.case.id].append(group.status)
    rank = {case_id: place for place, case_id in enumerate(kinds)}
    ordered = sorted(run.results, key=lambda result: rank.get(result.case.id, len(rank)))
    cases = [_case(run, result, kinds.get(result.case.id, [])) for result in ordered]
    if comparison := overview.verdict_of(run).comparison:
        cases += (
            {"id": case_id, "kinds": ["removed"], "query": comparison.removed_queries.get(case_id, "")}
            for case_id in comparison.removed
        )
    return cases


def _case(run: Run, result: CaseResult, kinds: list[str]) -> dict[str, Any]:
    case, answer = result.case, result.answer
    outcome = ["passing"] if result.passed else ["failing"] if answer.error is None else ["errored", "failing"]
    if untested := view_of(run).untested(result):
        outcome = [untested]
    change = context_change(result)
    further = {
        "Repeats": result.answers[1:],
        "Asked again": result.again,
        "Old request": result.resent,
    }
    return _filled(
        id=case.id,
        kinds=list(dict.fromkeys([*kinds, *outcome])),
        critical=case.critical,
        tags=case.tags,
        place=str(case.location or ""),
        turns=_texts(f"{turn.role}: {turn.content}" for turn in case.turns),
        query=shorten(asked(case), _TEXT),
        expected=_texts(case.references),
        context=_texts(case.context or ()),
        now=_answer(answer),
        before=result.before and _answer(result.before),
        evidence=evidence(run, result),
        retrieved=_texts(answer.reply.context or ()),
        retrieval=change and {"summary": change.summary, "lost": _texts(change.lost), "gained": _texts(change.gained)},
        further=[
            (title, [(other.passed, shorten(other.error or said(other), _FURTHER_TEXT)) for other in answers])
            for title, answers in further.items()
            if answers
        ],
    )


def _answer(answer: Answer) -> dict[str, Any]:
    reply = answer.reply
    used = [
        reply.latency_ms is not None and format_value("latency_mean", reply.latency_ms),
        reply.usage and format_value("tokens", reply.usage.total),
        reply.cost and format_value("cost", reply.cost),
        answer.reused and "reused",
        {"length": "cut off", "refusal": "refused"}.get(reply.finish),
    ]
    return _filled(
        text=shorten(said(answer), _TEXT),
        error=answer.error is not None and (shorten(answer.error, _TEXT) or "no answer"),
        findings=[(finding.passed, finding.check, shorten(finding.reason, _TEXT)) for finding in answer.grade.findings],
        scores=[(name, format_value(name, score)) for name, score in answer.grade.scores.items()],
        used=" · ".join(part for part in used if isinstance(part, str)),
    ) | {"passed": answer.passed}


def _texts(texts: Iterable[str]) -> list[str]:
    return [shorten(text, _TEXT) for text in texts if text]


def _filled(**fields: object) -> dict[str, Any]:
    """Leaves out what is empty: with 10,000 cases it adds up."""
    return {name: value for name, value in fields.items() if value}
