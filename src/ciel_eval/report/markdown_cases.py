"""A list of cases in Markdown: a table while the answers are short, and a block a case once they are not."""

import posixpath
from collections.abc import Sequence
from urllib.parse import quote

from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.case import Location
from ciel_eval.core.run import Run
from ciel_eval.core.text import excerpts
from ciel_eval.report.cases import Group, asked, complaints, context_change, evidence, retrieval_verdict, said
from ciel_eval.report.escape import code, fence, prose, table
from ciel_eval.report.steps import patch_lines, step_diff

_TEXT = 300
_FITS_A_CELL = 60
_MOST_ITEMS = 3  # of one case's references, reasons or passages
_STEP_WIDTH, _MOST_STEPS = 160, 10


class CaseList:
    """Escapes a case only when it is first shown, as most of a long list never is."""

    def __init__(self, run: Run, group: Group) -> None:
        self._run = run
        self._group = group
        self._drawn: list[dict[str, str]] = []
        self._tabular = group.status == "loss" or all(map(_is_short, group.results[:10]))
        told = {evidence(run, result) for result in group.results}
        self._common_evidence = prose(told.pop(), _TEXT) if len(told) == 1 < len(group.results) else ""

    def render(self, start: int, stop: int) -> str:
        self._drawn += map(self._fields, self._group.results[len(self._drawn) : stop])
        cases = self._drawn[start:stop]
        header = ("Case", "Expected", "Before", "Now", "Evidence" if any(case["evidence"] for case in cases) else "Why")
        if self._group.status == "loss":  # the judge's reason speaks of A and B
            header = ("Case", "Expected", "Baseline (A)", "Now (B)", "The judge's reason")
        body = table(header, map(_row, cases)) if self._tabular else "\n\n".join(map(_block, cases))
        return f"Each: {self._common_evidence}\n\n{body}" if self._common_evidence and start == 0 else body

    def _fields(self, result: CaseResult) -> dict[str, str]:
        case, answer = result.case, result.answer
        earlier = None if self._group.status == "still failing" else result.before
        before, now = excerpts(said(earlier) if earlier else "", said(answer), _TEXT)
        return {
            "id": self._linked(code(case.id, 80), case.location) + (" **critical**" if case.critical else ""),
            "place": code(str(case.location), 120) if case.location else "",
            "evidence": "" if self._common_evidence else prose(evidence(self._run, result), _TEXT),
            "Query": code(asked(case), _TEXT),
            "Expected": _some(case.references, " or "),
            "Before": self._answer(earlier, before) if earlier else "",
            "Now": self._answer(answer, now),
            "Why": _some(complaints(answer), "; "),
            "Retrieval": _retrieval(result),
            "Context": _context(result),
            "steps": "" if self._tabular else _steps(self._run, result),
        }

    def _linked(self, name: str, location: Location | None) -> str:
        folder = self._run.origin.files_url
        if not (folder and location) or posixpath.isabs(location.file):
            return name
        line = f"#L{location.line}" if location.line else ""
        return (
            f"[{name}]({quote(folder, safe=':/%')}{quote(posixpath.normpath(location.file), errors='replace')}{line})"
        )

    def _answer(self, answer: Answer, text: str) -> str:
        if answer.error is not None and not text:
            return "_no answer_"
        if self._run.redacted:
            return "passed" if answer.passed else "failed"
        # These lists mix both outcomes, so the text alone does not tell.
        mixed = self._group.status in ("unconfirmed", "drifted", "flaky", "added", "edited")
        mark = ("✓ " if answer.passed else "✗ ") if mixed else ""
        return mark + (code(text, _TEXT) or "_empty_")


def _is_short(result: CaseResult) -> bool:
    texts = [*result.case.references, said(result.answer), said(result.before) if result.before else ""]
    return (
        max(map(len, texts)) <= _FITS_A_CELL
        and len(asked(result.case)) <= 2 * _FITS_A_CELL
        and context_change(result) is None
        and retrieval_verdict(result) is None
        and not any(
            answer and (answer.reply.tool_calls or answer.reply.steps) for answer in (result.before, result.answer)
        )
    )


def _some(texts: Sequence[str], separator: str) -> str:
    shown = separator.join(filter(None, (code(text, _TEXT) for text in texts[:_MOST_ITEMS])))
    return f"{shown} and {len(texts) - _MOST_ITEMS:,} more" if shown and len(texts) > _MOST_ITEMS else shown


def _retrieval(result: CaseResult) -> str:
    verdict = retrieval_verdict(result)
    return f"{verdict[0]} {_some(verdict[1], ', ')}".strip() if verdict else ""


def _context(result: CaseResult) -> str:
    change = context_change(result)
    if change is None:
        return ""
    moves = (("lost", change.lost), ("gained", change.gained))
    return "; ".join(f"{verb} {_some(passages, ', ')}" for verb, passages in moves if passages) or change.summary


def _steps(run: Run, result: CaseResult) -> str:
    diff = step_diff(run, result)
    if diff is None:
        return ""
    summary = "".join(f"- **{label}:** {code(text, _TEXT)}\n" for label, text in diff.summary[: 2 * _MOST_ITEMS])
    return f"{summary}\n{fence(chr(10).join(patch_lines(diff, _STEP_WIDTH, _MOST_STEPS)), 'diff')}"


def _row(case: dict[str, str]) -> list[str]:
    return [
        _stacked(case["Query"], case["id"]),
        case["Expected"],
        case["Before"],
        case["Now"],
        _stacked(case["evidence"], case["Why"]),
    ]


def _stacked(main: str, aside: str) -> str:
    return f"{main}<br><sub>{aside}</sub>" if main and aside else main or aside


def _block(case: dict[str, str]) -> str:
    title = " · ".join(filter(None, (case["id"], case["evidence"], case["place"])))
    # An agent's steps end with its answers.
    labels = ("Query", "Expected", *(() if case["steps"] else ("Before", "Now")), "Why", "Retrieval", "Context")
    lines = (f"- **{label}:** {case[label]}" for label in labels if case[label])
    return "\n".join(filter(None, (title, *lines, case["steps"])))
