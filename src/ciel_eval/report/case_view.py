"""What every report shows of one case: the answer that bears out the verdict on it, and why that answer is wrong."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ciel_eval.core.answer import Answer, CaseResult, Finding, check_name
from ciel_eval.core.case import Case
from ciel_eval.core.effects import call_key, effects
from ciel_eval.core.metrics import FIELD_SCORE, format_value, summarise
from ciel_eval.core.retrieval import retrieval_of
from ciel_eval.core.run import Run
from ciel_eval.core.text import count, excerpts, one_line, shorten
from ciel_eval.report.overview import verdict_of
from ciel_eval.report.requests import request_changes
from ciel_eval.report.steps import StepDiff, patch_lines, step_diff
from ciel_eval.report.workspace import file_changes

_GOT_WORSE = frozenset({"broken", "loss", "dropped", "unconfirmed", "drifted"})
_GOT_BETTER = frozenset({"fixed", "unconfirmed fix"})
_EITHER_WAY = frozenset({"unconfirmed", "unconfirmed fix", "drifted", "flaky", "added", "edited"})
_TEST_RESULTS = ("", "passed", "failed", "error", "skipped")  # the reply of a test that has no output of its own
_MOST_STEPS, _MOST_REQUEST_LINES, _MOST_ITEMS = 10, 6, 3
OLD_FAILURE = "(the baseline fails it too)"
_FINISHES = {"length": "the answer was cut off at the token limit", "refusal": "the model refused"}


@dataclass(frozen=True, slots=True)
class ContextChange:
    lost: list[str]
    gained: list[str]
    summary: str


class CaseView:
    """A case is decided on all its answers, so the one to show need not be its first.

    `statuses` are the lists that the case is in, the gravest first, and `is_named` says that a rule points at it. Each
    part is worked out when it is first read, as most of a long list is never shown.
    """

    def __init__(self, run: Run, result: CaseResult, statuses: Sequence[str] = (), *, is_named: bool = False) -> None:
        self.result, self.case, self.before, self.statuses = result, result.case, result.before, statuses
        self._run, self._verdict = run, verdict_of(run)
        tally = self._verdict.comparison and self._verdict.comparison.tallies.get(self.case.id)
        self._check = (tally and tally.check) or ""
        self._got_worse = not _GOT_WORSE.isdisjoint(statuses) or (is_named and "flaky" in statuses)

    @cached_property
    def answer(self) -> Answer:
        """Pick the earliest answer that shows what the verdict says of the case."""
        answers = self.result.answers + self.result.again
        if self._got_worse:
            tests = (self._shows_the_loss, lambda one: not one.passed and one.error_kind not in ("outage", "skipped"))
            return next((one for test in tests for one in answers if test(one)), answers[0])
        is_better = not _GOT_BETTER.isdisjoint(self.statuses)
        return next((one for one in answers if is_better and one.passed and one.preference() != "loss"), answers[0])

    @property
    def passed(self) -> bool:
        """Tell whether the answer passed its checks, and neither lost to the baseline's nor made other writes."""
        return self.answer.passed and not (self._got_worse and (self._lost(self.answer) or self._check == "writes"))

    @property
    def which(self) -> str:
        """Return `answer 3 of 8`, or nothing where the answer shown is the first."""
        answers = self.result.answers + self.result.again
        place = next(place for place, one in enumerate(answers, 1) if one is self.answer)
        return f"answer {place} of {len(answers)}" if place > 1 else ""

    @cached_property
    def findings(self) -> list[tuple[Finding, bool]]:
        """Pair each finding with whether the baseline's answer failed in that way too. New failures lead."""
        found = list(self.answer.grade.findings)
        if self._got_worse and self._check == "writes":
            found.insert(0, Finding("writes", False, "they differ from the baseline's"))
        if self._got_worse and self._check.startswith(FIELD_SCORE):
            found.insert(0, Finding(self._check, False, "the field is wrong"))
        marked = list(zip(found, self._failed_before(found), strict=True))
        return sorted(marked, key=lambda pair: (pair[0].passed, pair[1], check_name(pair[0].check) != self._check))

    @cached_property
    def why(self) -> list[str]:
        """Say why the answer is wrong, or else what a judge said of it."""
        answer = self.answer
        if answer.error is not None:
            return [answer.error if answer.is_skipped else f"error: {answer.error}".removesuffix(": ")]
        lost = [(Finding(one.check, False, one.reason), False) for one in answer.preferences if one.outcome == "loss"]
        found = [pair for pair in self.findings if pair[0].passed == self.passed]
        found = lost + found if self._check.startswith("pairwise.") else found + lost
        has_news = not all(is_old for _, is_old in found)
        # A rubric can be a paragraph, and must leave room for the judge's reason.
        lines = [
            " – ".join(filter(None, (shorten(f.check, 60) + f" {OLD_FAILURE}" * (is_old and has_news), f.reason)))
            for f, is_old in found
        ]
        return [*lines, _FINISHES[answer.reply.finish]] if answer.reply.finish in _FINISHES else lines

    @cached_property
    def evidence(self) -> str:
        comparison, case = self._verdict.comparison, self.case
        told = comparison.evidence.get(case.id, "") if comparison else ""
        tally = comparison.pairwise.tallies.get(case.id) if comparison and comparison.pairwise else None
        judged = tally and f"lost {tally[2]} of {sum(tally)} comparisons"
        known = case.known_failure and not self._run.redacted and f"known failure: {case.known_failure}"
        return "; ".join(part for part in (told, judged, known, *self._figures()) if isinstance(part, str) and part)

    @cached_property
    def steps(self) -> StepDiff | None:
        return step_diff(self.before, self.answer, self._run.setup.grading.writes)

    @cached_property
    def request(self) -> list[str]:
        """Return how the application's request to its model differs from the baseline's, as a patch."""
        return request_changes(self.before.reply.requests, self.answer.reply.requests) if self.before else []

    def request_in_short(self, above: "CaseView | None" = None) -> list[str]:
        """Return the first lines of `request`, for a case that got worse and that no cause explains."""
        causes = self._verdict.comparison.causes if self._verdict.comparison else ()
        if not self._got_worse or any(self.case.id in cause.cases for cause in causes):
            return []
        if above and above.request == self.request and above.request_in_short():
            return ["  the same change as in the case above"]
        return first_lines(self.request, _MOST_REQUEST_LINES)

    @cached_property
    def context(self) -> ContextChange | None:
        """Compare what the target retrieved with the baseline's. Return None if neither side reports it."""
        if self.before is None or self.answer.error is not None:
            return None
        before, now = self.before.reply.context or (), self.answer.reply.context or ()
        if not any(before) and not any(now):
            return None
        known_before, known_now = set(before), set(now)
        lost = [passage for passage in before if passage not in known_now]
        gained = [passage for passage in now if passage not in known_before]
        moves = [f"{verb} {count(len(some), 'passage')}" for verb, some in (("lost", lost), ("gained", gained)) if some]
        unmoved = "the same as before" if before == now else "the same passages in another order"
        return ContextChange(lost, gained, " and ".join(moves) or unmoved)

    @cached_property
    def retrieval(self) -> tuple[str, list[str]] | None:
        """Say whether retrieval is to blame for a wrong answer, and list the passages that it missed."""
        if self.answer.passed or not (retrieval := retrieval_of(self.case, self.answer, self.before)):
            return None
        if retrieval.lost:
            return "lost the expected passage" + "s" * (len(retrieval.lost) > 1), retrieval.lost
        if retrieval.missing:
            return "did not find the expected passage" + "s" * (len(retrieval.missing) > 1), retrieval.missing
        return "found what was expected, so the answer went wrong with the passage in hand", []

    @property
    def is_test(self) -> bool:
        """Tell whether the case is a test that only passes or fails, with no query or answer to show."""
        return self._run.setup.can.find_cases and said(self.answer) in _TEST_RESULTS

    def fields(self, limit: int, quote: Callable[[str, int], str] = one_line) -> dict[str, str]:
        """Return the case's labelled texts, a line each. `quote` escapes other people's text and cuts it to size."""

        def some(texts: Sequence[str], separator: str = ", ") -> str:
            shown = separator.join(filter(None, (quote(text, limit) for text in texts[:_MOST_ITEMS])))
            return f"{shown} and {len(texts) - _MOST_ITEMS:,} more" if shown and len(texts) > _MOST_ITEMS else shown

        case, answer, earlier = self.case, self.answer, None if "still failing" in self.statuses else self.before
        before, now = excerpts(said(earlier) if earlier else "", said(answer), limit)
        old_files, files = (some([heading for heading, _ in file_changes(one)]) for one in (earlier, answer))
        passages = {"lost": self.context.lost, "gained": self.context.gained} if self.context else {}
        moves = "; ".join(f"{verb} {some(texts)}" for verb, texts in passages.items() if texts)
        fields = {
            "Query": some([asked(case)]),
            "Attached": some([file.name for file in case.files]),
            "Expected": some(case.references, " or "),
            "Before": earlier and self._shown(earlier, some([before]), earlier.passed),
            "Now": self._shown(answer, some([now]), self.passed),
            "Why": some(self.why, "; "),
            "Retrieval": self.retrieval and f"{self.retrieval[0]} {some(self.retrieval[1])}".strip(),
            "Context": self.context and (moves or self.context.summary),
            "Workspace": f"{files} (before: {old_files})" if files and old_files not in ("", files) else files,
        }
        hidden = ("Query", "Before", "Now") if self.is_test else ()
        return {label: text for label, text in fields.items() if text and label not in hidden}

    def step_lines(self, width: int) -> list[str]:
        """Return an agent's steps as a patch. They end with its answers, so they stand in for Before and Now."""
        return patch_lines(self.steps, width, _MOST_STEPS) if self.steps else []

    def labelled_lines(self, limit: int, above: "CaseView | None" = None) -> list[tuple[str, str]]:
        """Return all of the case as plain text. A line with no label continues the one before it."""
        fields = self.fields(limit) | {"Evidence": one_line(self.evidence)}
        lines = [line for line in fields.items() if line[1] and not (self.steps and line[0] in ("Before", "Now"))]
        summary = [f"{label}: {text}" for label, text in self.steps.summary] if self.steps else []
        for label, block in (("Request", self.request_in_short(above)), ("Steps", summary + self.step_lines(limit))):
            for place, line in enumerate(block):
                lines.append(("" if place else label, "  " * line.startswith("  ") + one_line(line, limit)))
        return lines

    def _shown(self, answer: Answer, text: str, passed: bool) -> str:
        if answer.error is not None and not text:
            return "(no answer)"
        if self._run.redacted:
            return "passed" if passed else "failed"
        # These lists hold both outcomes, so the text alone does not tell.
        mark = "" if _EITHER_WAY.isdisjoint(self.statuses) else "✓ " if passed else "✗ "
        return mark + (text or "(empty)")

    def _shows_the_loss(self, answer: Answer) -> bool:
        """Tell whether the answer fails in the very way that the gate counted."""
        check = self._check
        if check.startswith("pairwise.") or ("loss" in self.statuses and "broken" not in self.statuses):
            return self._lost(answer)
        if check in ("error", "no answer"):
            return answer.error is not None and (answer.error_kind == "outage") == (check == "no answer")
        if answer.error is not None:
            return False
        if check == "writes":
            return self.before is not None and self._writes(answer) != self._writes(self.before)
        if check.startswith(FIELD_SCORE):
            return answer.grade.scores.get(check, 1) != 1
        if check:
            failed = [one for one in answer.grade.findings if not one.passed and check_name(one.check) == check]
            return not all(self._failed_before(failed))
        # A case can drop in a score, or rise in cost, while every answer passes.
        scores = self.before.grade.scores if self.before and "dropped" in self.statuses else {}
        lower = ((answer.grade.scores.get(name) or 0) < (scores.get(name) or 0) for name in self._metrics_named())
        return (answer is self.result.answer and not answer.passed) or any(lower)

    def _lost(self, answer: Answer) -> bool:
        place = self._check.removeprefix("pairwise.")
        judged = answer.preferences[int(place) - 1 : int(place)] if place.isdecimal() else answer.preferences
        return any(one.outcome == "loss" for one in judged)

    def _writes(self, answer: Answer) -> list[str]:
        return sorted(map(call_key, effects(answer.reply.all_steps, self._run.setup.grading.writes)))

    def _failed_before(self, findings: Sequence[Finding]) -> Iterator[bool]:
        """Yield whether the baseline failed each finding too. It counts, as redaction makes checks look alike."""
        old = Counter((f.check, f.turn) for f in (self.before.grade.findings if self.before else ()) if not f.passed)
        for finding in findings:
            old[finding.check, finding.turn] -= not finding.passed
            yield not finding.passed and old[finding.check, finding.turn] >= 0

    def _metrics_named(self) -> list[str]:
        about = ((str(reason.values.get("metric")), reason.cases) for reason in self._verdict.failures)
        return [metric for metric, cases in about if metric not in ("None", "pass_rate") and self.case.id in cases]

    def _figures(self) -> Iterator[str]:
        for metric in self._metrics_named():
            figures = [summarise([answer]).get(metric) for answer in (self.before, self.answer) if answer]
            if None not in figures:
                yield f"{metric} {' → '.join(format_value(metric, figure) for figure in figures)}"


def first_lines(patch: list[str], most: int) -> list[str]:
    """Cut a patch to `most` lines, and count the rest."""
    return patch if len(patch) <= most else [*patch[:most], f"  … {count(len(patch) - most, 'more line')}"]


def asked(case: Case) -> str:
    """Return the query, or else the simulated user's goal, or the variables that filled the prompt."""
    goal = case.simulate and case.simulate.goal
    return case.query or goal or ", ".join(f"{name}={value}" for name, value in case.vars.items())


def said(answer: Answer) -> str:
    """Return the answer's text, followed by its tool calls."""
    calls = [f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})" for call in answer.reply.tool_calls]
    return "\n".join(part for part in (answer.reply.text, *calls) if part)
