"""Warnings for a suite whose choice of check decides more than its answers do."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import partial

from ciel_eval.checks.grader import Grader
from ciel_eval.core.answer import CaseResult
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.effects import is_write
from ciel_eval.core.errors import CallFailed, UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Grading, Run
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import count, one_line


def suggestions(run: Run) -> list[str]:
    return [*_too_strict(run, "exact_match"), *_too_strict(run, "accuracy"), *_too_loose(run), *_idle_writes(run)]


def _idle_writes(run: Run) -> list[str]:
    """A misspelt --writes leaves its tool free, so `effects` could not fail on it."""
    writes = run.setup.grading.writes
    if not writes or run.redacted:
        return []
    cases = [result.case for result in run.results]
    lists = [case.expected_tools for case in cases] + [turn.expected_tools for case in cases for turn in case.dialogue]
    expected = {call.name for calls in lists for call in calls or ()}
    tools = expected | {call.name for result in run.results for call in result.answer.reply.tool_calls}
    reads = sorted(tool for tool in tools if not is_write(tool, writes))
    if expected and len(reads) == len(tools):
        return ["--writes matches no tool that was expected or called, so effects compares nothing."]
    idle = [glob for glob in writes if not any(is_write(tool, [glob]) for tool in tools)]
    near = [glob for glob in idle if any(map(partial(_is_near, glob), reads))]
    return [f"--writes {one_line(glob, 60)} matches no tool, but nearly; check its spelling." for glob in near]


def _is_near(glob: str, tool: str) -> bool:
    stem, tool = glob.lower().strip("*"), tool.lower()
    return stem in tool or bool(get_close_matches(stem, [tool, tool[: len(stem)]], cutoff=0.8))


def _too_strict(run: Run, name: str) -> list[str]:
    grades = (result.answer.grade for result in run.results if not result.passed)
    failed = [grade for grade in grades if any(finding.check == name for finding in grade.findings)]
    close = sum(grade.scores.get("contains") == 1 for grade in failed)
    if not close or 2 * close < len(failed):
        return []
    which = "The failure" if len(failed) == 1 else f"{close:,} of {len(failed):,} failures"
    return [f"{which} of {name} {'contains' if close == 1 else 'contain'} the reference; try --check contains_word"]


def _too_loose(run: Run) -> list[str]:
    """Grades the passing answers again with whole words, to find "valid" in "invalid"."""
    if run.redacted:
        return []
    grading = run.setup.grading
    suite = _with_whole_words(grading.checks)
    results = [
        replace(result, case=replace(result.case, checks=own, dialogue=(), expected_tools=None))
        for result in run.results
        if result.passed and ((own := _with_whole_words(result.case.checks)) or suite)
    ]
    loose: list[CaseResult] = []
    with suppress(UsageError, CallFailed):  # stored checks may have been masked
        strict = Grading(suite, extract=grading.extract)
        grader = Grader(strict, [result.case for result in results], Runtime({}, Secrets()), allow_unchecked=True)
        for result in results:
            if not all(passed for _, passed in grader.offline_verdicts(result.case, result.answer.reply)):
                loose.append(result)
    if not loose:
        return []
    ids = ", ".join(one_line(result.case.id, 40) for result in loose[:3]) + (", ..." if len(loose) > 3 else "")
    cure = "use contains_word, or the option whole_words"
    return [f"{count(len(loose), 'case')} passed only on a match inside a word ({ids}); {cure}."]


def _with_whole_words(specs: Sequence[CheckSpec]) -> tuple[CheckSpec, ...]:
    """The checks that may match inside a word, made not to. One with `whole_words: false` does so on purpose."""
    return tuple(
        replace(spec, options={**spec.options, "whole_words": True})
        for spec in specs
        if spec.name in ("contains", "contains_any", "contains_all")
        and not (spec.negate or spec.options.keys() & {"whole_words", "verbatim"})
    )
