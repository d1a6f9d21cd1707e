"""One offline page with the verdict and every case. The cases travel as JSON, and the scripts under web/ draw them."""

import base64
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from markupsafe import Markup, escape

from ciel_eval.core.answer import Answer, Finding, Preference
from ciel_eval.core.case import CaseFile, Message
from ciel_eval.core.errors import UsageError
from ciel_eval.core.metrics import format_value
from ciel_eval.core.retrieval import retrieval_of
from ciel_eval.core.run import Run
from ciel_eval.core.steps import Step
from ciel_eval.core.text import shorten
from ciel_eval.files import MEGABYTE, read_case_file
from ciel_eval.report import overview
from ciel_eval.report.case_view import OLD_FAILURE, CaseView, asked, first_lines, said
from ciel_eval.report.cases import case_views
from ciel_eval.report.changes import causes, other_changes, prompt_diffs
from ciel_eval.report.charts import FRAME, confusion_matrix, latency_histogram
from ciel_eval.report.coverage import coverage_for_the_page
from ciel_eval.report.figures import filled_columns, scores_shown
from ciel_eval.report.long_texts import LONGEST, comparable, cut, cut_alike, cut_apart
from ciel_eval.report.page import page_parts
from ciel_eval.report.steps import StepDiff, StepRow, call_text, describe
from ciel_eval.report.view import MEANINGS, view_of
from ciel_eval.report.workspace import file_changes

_FURTHER_TEXT = 500  # of a repeat, or an answer to asking again
_STEP_TEXT = 2_000
_PASSING_STEP_TEXT = 200  # a thousand runs of thirty steps must still make a page that opens
_MOST_REQUEST_LINES = 40
_PICTURE_BYTES = 32 * MEGABYTE
_PAIRWISE_MEANINGS = {
    "loss": "the judge preferred the baseline's answer, in both orders",
    "win": "the judge preferred this answer, in both orders",
    "tie": "the judge preferred neither answer in both orders",
    "not judged": "the answer could not be compared with the baseline's",
}


class _Pictures:
    """Reads the cases' pictures from disk, and embeds each once, for as long as there is room."""

    def __init__(self) -> None:
        self._room = _PICTURE_BYTES
        self._embedded: set[str] = set()

    def describe(self, file: CaseFile) -> dict[str, str]:
        """Give the file's name and digest, with its bytes as `url` or else a `note` on why it is not shown."""
        entry = {"name": file.name, "sha256": file.sha256}
        if not file.is_image or file.sha256 in self._embedded:
            return entry
        if file.size > self._room:
            return entry | {"note": "not shown, to keep this page small"}
        with suppress(UsageError):
            url = f"data:{file.media_type};base64,{base64.b64encode(read_case_file(file)).decode()}"
            self._room -= file.size
            self._embedded.add(file.sha256)
            return entry | {"url": url}
        return entry | {"note": "not shown, as the file has changed or is not here"}


def html_parts(run: Run) -> Iterator[str]:
    """Yield the page a case at a time, so that a large one need never be in memory whole."""
    view = view_of(run)
    return page_parts(
        "report",
        scripts=("diff.js", "case.js", "report.js", "coverage.js"),
        run=run,
        verdict=overview.verdict_of(run),
        tone=overview.tone(run),
        byline=view.byline(run),
        reasons=overview.reasons(run),
        cause=Markup(" ".join(causes(run, Markup("<code>{}</code>").format, escape))),
        prompt_diffs=list(prompt_diffs(run)),
        notes=[*other_changes(run), *overview.notes(run)],
        details=overview.details(run),
        tables=view.tables(run),
        columns=filled_columns,
        frame=FRAME,
        latency=latency_histogram(result.answer for result in run.results),
        matrix=overview.is_measured(run) and confusion_matrix(run.results),
        coverage=coverage_for_the_page(run),
        cases=_cases(run),
        data={"meanings": MEANINGS | _PAIRWISE_MEANINGS, "names": dict(view.status_names), "redacted": run.redacted},
    )


def _cases(run: Run) -> Iterator[dict[str, Any]]:
    """Yield the cases, the gravest first. The first kind is the badge, and each kind is a filter."""
    views, comparison = case_views(run), overview.verdict_of(run).comparison
    judged: dict[str, str] = {}
    if pairs := comparison and comparison.pairwise:
        outcomes = {"not judged": (*pairs.unjudged, *pairs.uncompared), "win": pairs.wins, "tie": pairs.ties}
        judged = {case_id: outcome for outcome, ids in outcomes.items() for case_id in ids}
    pictures = _Pictures()
    used = set(scores_shown(run, {name for result in run.results for name in result.answer.grade.scores}))
    for case_id in dict.fromkeys([*(case_id for case_id, view in views.items() if view.statuses), *judged, *views]):
        kinds = [*views[case_id].statuses, *filter(None, [judged.get(case_id)])]
        yield _case(run, views[case_id], kinds, pictures, used)
    if comparison:
        yield from (
            {"id": case_id, "kinds": ["removed"], "query": comparison.removed_queries.get(case_id, "")}
            for case_id in comparison.removed
        )


def _case(run: Run, view: CaseView, kinds: list[str], pictures: _Pictures, used: Collection[str]) -> dict[str, Any]:
    result, case, answer, change, diff = view.result, view.case, view.answer, view.context, view.steps
    unanswered = "skipped" if answer.is_skipped else "errored"
    outcome = "passing" if view.passed else "failing" if answer.error is None else unanswered
    passages = retrieval_of(case, answer, result.before)
    before, now = comparable(*(one.reply.text if one and not view.is_test else "" for one in (result.before, answer)))
    is_listed = bool(kinds) or not view.passed
    further = {
        "First answer": [result.answer] if view.which else [],
        "Repeats": result.answers[1:],
        "Asked again": result.again,
        "Baseline, asked again": result.resent,
    }
    return _filled(
        id=case.id,
        kinds=list(dict.fromkeys([*kinds, view_of(run).untested(result) or outcome])),
        critical=case.critical,
        tags=case.tags,
        place=str(case.location or ""),
        turns=[line for turn in case.turns for line in _turn(turn)],
        query="" if view.is_test else cut(asked(case)),
        files=[pictures.describe(file) for file in case.files],
        expected=_texts(case.references),
        context=_texts(case.context or ()),
        now=_answer(answer, view.findings, used) | now | _filled(which=view.which) | {"passed": view.passed},
        before=result.before
        and _answer(result.before, [(f, False) for f in result.before.grade.findings], used) | before,
        test=view.is_test,
        request=[cut(line, _STEP_TEXT) for line in first_lines(view.request, _MOST_REQUEST_LINES)] if is_listed else (),
        workspace=answer.reply.workspace and [_files(one, is_listed) for one in (result.before, answer)],
        steps=diff and _steps(diff, _STEP_TEXT if is_listed else _PASSING_STEP_TEXT),
        goal=case.simulate and cut(case.simulate.goal),
        expected_calls=_texts(call_text(Step("tool", None, c.name, c.arguments)) for c in case.expected_tools or ()),
        known_failure=case.known_failure,
        evidence=view.evidence,
        judged=[_preference(one) for one in answer.preferences],
        label=answer.grade.label,
        labels=[one.grade.label for one in (result.answer, result.before) if one and one.grade.label],
        passages=passages
        and [(fate, cut(text)) for fate in ("lost", "missing", "found") for text in getattr(passages, fate)],
        retrieved_ids=cut(", ".join(filter(None, answer.reply.context_ids or ()))),
        retrieved=_texts(answer.reply.context or ()),
        retrieval=change and {"summary": change.summary, "lost": _texts(change.lost), "gained": _texts(change.gained)},
        further=[(title, _distinct(answers)) for title, answers in further.items() if answers],
    )


def _answer(answer: Answer, findings: Sequence[tuple[Finding, bool]], scores: Collection[str]) -> dict[str, Any]:
    reply = answer.reply
    used = [
        reply.latency_ms is not None and format_value("latency_mean", reply.latency_ms),
        reply.first_token_ms is not None and f"first token after {reply.first_token_ms:,.0f} ms",
        reply.usage and format_value("tokens", reply.usage.total),
        reply.cost and format_value("cost", reply.cost),
        answer.reused and "reused",
        {"length": "cut off", "refusal": "refused"}.get(reply.finish),
    ]
    return _filled(
        error=answer.error is not None and (cut(answer.error) or "no answer"),
        findings=[(one.passed, one.check, cut(one.reason), one.turn, OLD_FAILURE * is_old) for one, is_old in findings],
        scores=[(name, format_value(name, score)) for name, score in answer.grade.scores.items() if name in scores],
        used=" · ".join(part for part in used if isinstance(part, str)),
    ) | {"passed": answer.passed}


def _files(answer: Answer | None, is_listed: bool) -> list[tuple[str, str]]:
    return [(cut(heading), cut(diff, LONGEST if is_listed else _STEP_TEXT)) for heading, diff in file_changes(answer)]


def _outcome(outcome: str | None) -> str:
    return outcome if outcome and outcome != "error" else "not judged"


def _preference(preference: Preference) -> tuple[str, str, str]:
    about = [
        shorten(preference.check, 200),
        preference.identical and "the answers are identical",
        preference.by_position and "the judge's pick followed the order of the answers",
        preference.longer and f"{'B' if preference.longer == 'new' else 'A'} is longer",
    ]
    return (
        _outcome(preference.outcome),
        cut(preference.reason),
        " · ".join(part for part in about if isinstance(part, str)),
    )


def _turn(turn: Message) -> list[tuple[str, str]]:
    said = [(turn.role, cut(turn.content))] if turn.content else []
    return said + [("tool", cut(describe(call), _STEP_TEXT)) for call in turn.calls]


def _steps(diff: StepDiff, limit: int) -> dict[str, Any]:
    turn = diff.failed_turn
    return _filled(
        summary=[(label, cut(text, _STEP_TEXT)) for label, text in diff.summary],
        rows=[_step_row(row, limit) for row in diff.rows],
        failed_turn=turn and (turn.start, turn.stop),
        compared=bool(diff.summary) or any(row.before for row in diff.rows),
    )


def _step_row(row: StepRow, limit: int) -> dict[str, Any]:
    """Write each side's step as its kind, call, text and whether it failed. An unchanged one is sent once."""
    is_same = row.change == "same" and _text(row.before) == _text(row.now)
    steps = (None if is_same else row.before, row.now)
    calls = cut_alike(_call(steps[0]), _call(steps[1]), limit)
    texts = cut_alike(_text(steps[0]), _text(steps[1]), limit)
    before, now = (
        step and (step.kind, call, text, step.failed) for step, call, text in zip(steps, calls, texts, strict=True)
    )
    change = "reworded" if row.change == "same" and row.before and not is_same else row.change
    return _filled(change=change != "same" and change, write=row.is_write, before=before, now=now)


def _call(step: Step | None) -> str:
    """Write a call with its arguments sorted, so that only their values can differ."""
    if step is None or step.kind != "tool":
        return ""
    return call_text(replace(step, arguments=json.loads(json.dumps(step.arguments, sort_keys=True, default=str))))


def _text(step: Step | None) -> str:
    return (step and step.text) or ""


def _distinct(answers: Sequence[Answer]) -> list[tuple[bool | str, str, int]]:
    """List each different answer once, with its outcome and its count."""
    outcomes = (_outcome(one.preference()) if one.passed and one.preferences else one.passed for one in answers)
    times = Counter(zip(outcomes, (one.error or said(one) for one in answers), strict=True))
    texts = [text for _, text in times]
    return [(outcome, cut_apart(text, texts, _FURTHER_TEXT), number) for (outcome, text), number in times.items()]


def _texts(texts: Iterable[str]) -> list[str]:
    return [cut(text) for text in texts if text]


def _filled(**fields: object) -> dict[str, Any]:
    """Leave out the fields that are empty: with 10,000 cases they add up."""
    return {name: value for name, value in fields.items() if value}
