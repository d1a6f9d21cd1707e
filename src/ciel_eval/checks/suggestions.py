"""Warnings for a suite whose choice of check decides more than its answers do."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from ciel_eval.checks.grader import Grader
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.effects import is_write, known_tools, misspelt_writes, resembles
from ciel_eval.core.errors import CallFailed, UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Grading, Run
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import count, named, one_line


def suggestions(run: Run) -> list[str]:
    return [*_too_strict(run, "exact_match"), *_too_strict(run, "accuracy"), *_too_loose(run), *_misspelt_tools(run)]


def _misspelt_tools(run: Run) -> list[str]:
    """Warn of a misspelt tool in --writes, an order or a ban: it is never called, so nothing could fail on it."""
    if run.redacted:
        return []
    grading, cases = run.setup.grading, [result.case for result in run.results]
    turns = [turn for case in cases for turn in case.dialogue]
    tools = set.union(*known_tools(run))
    if misspelt := misspelt_writes(run):
        return [f"--writes {one_line(misspelt[0], 60)} matches no tool of this run; check its spelling."]
    specs = chain(grading.checks, *(case.checks for case in cases), *(turn.checks for turn in turns))
    by_check: dict[str, set[str]] = {}
    for spec in specs if tools else ():
        by_check.setdefault(f"{'not-' if spec.negate else ''}{spec.name}", set()).update(_tools_named(spec))
    return [
        f"A name in {place} matches no tool of this run, but nearly matches {one_line(tool, 60)}; check its spelling."
        for place, globs in by_check.items()
        for tool in sorted(tools)
        if not is_write(tool, [*globs])
        and any(resembles(glob, tool) and not any(is_write(other, [glob]) for other in tools) for glob in globs)
    ]


def _tools_named(spec: CheckSpec) -> list[str]:
    """Return the tools that an order or a ban names. Such a check passes if they are never called."""
    if not (spec.name == "tool_order" or (spec.negate and spec.name in ("tool_called", "tools"))):
        return []
    written = spec.argument or spec.options.get("value") or spec.options.get("names") or spec.options.get("name")
    items = written.split(",") if isinstance(written, str) else written if isinstance(written, list) else [written]
    return [str(item.get("name") if isinstance(item, Mapping) else item).strip() for item in items if item]


def _too_strict(run: Run, name: str) -> list[str]:
    grades = (result.answer.grade for result in run.results if not result.passed)
    failed = [grade for grade in grades if any(finding.check == name for finding in grade.findings)]
    close = sum(grade.scores.get("contains") == 1 for grade in failed)
    if not close or 2 * close < len(failed):
        return []
    which = "The failure" if len(failed) == 1 else f"{close:,} of {len(failed):,} failures"
    return [f"{which} of {name} {'contains' if close == 1 else 'contain'} the reference; try --check contains_word"]


def _too_loose(run: Run) -> list[str]:
    """Grade the passing answers again with whole words, to find "valid" in "invalid"."""
    if run.redacted:
        return []
    grading = run.setup.grading
    suite = _with_whole_words(grading.checks)
    # Expected calls and passages would each add a check.
    bare: dict[str, Any] = {"dialogue": (), "expected_tools": None, "expected_context": None}
    answered = [
        (replace(result.case, checks=own, **bare), result.answer.reply)
        for result in run.results
        if result.passed and ((own := _with_whole_words(result.case.checks)) or suite)
    ]
    with suppress(UsageError, CallFailed):  # stored checks may have been masked
        strict, cases = Grading(suite, extract=grading.extract), [case for case, _ in answered]
        grader = Grader(strict, cases, Runtime({}, Secrets()), as_ciel_eval=True, allow_unchecked=True)
        if loose := [case.id for case, reply in answered if not grader.grade(case, reply).passed]:
            cure = "use contains_word, or the option whole_words"
            return [f"{count(len(loose), 'case')} passed only on a match inside a word ({named(loose, 3)}); {cure}."]
    return []


def _with_whole_words(specs: Sequence[CheckSpec]) -> tuple[CheckSpec, ...]:
    """Return the `contains` checks with whole words required, except those that set `whole_words` themselves."""
    return tuple(
        replace(spec, options={**spec.options, "whole_words": True})
        for spec in specs
        if spec.name in ("contains", "contains_any", "contains_all")
        and not (spec.negate or spec.options.keys() & {"whole_words", "verbatim"})
    )
