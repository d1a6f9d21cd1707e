"""Warnings for a suite whose choice of check decides more than its answers do."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from itertools import chain

from ciel_eval.checks.grader import Grader
from ciel_eval.core.answer import CaseResult
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.effects import is_write, known_tools, misspelt_writes
from ciel_eval.core.errors import CallFailed, UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Grading, Run
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import count, one_line


def suggestions(run: Run) -> list[str]:
    return [*_too_strict(run, "exact_match"), *_too_strict(run, "accuracy"), *_too_loose(run), *_idle_names(run)]


def _idle_names(run: Run) -> list[str]:
    """A misspelt tool in --writes, in an order or in a ban is never called, so nothing could fail on it."""
    if run.redacted:
        return []
    grading, cases = run.setup.grading, [result.case for result in run.results]
    turns = [turn for case in cases for turn in case.dialogue]
    tools = set.union(*known_tools(run))
    if misspelt := misspelt_writes(run):
        return [f"--writes {one_line(misspelt[0], 60)} matches no tool of this run; check its spelling."]
    specs = chain(grading.checks, *(case.checks for case in cases), *(turn.checks for turn in turns))
    named: dict[str, set[str]] = {}
    for spec in specs if tools else ():
        named.setdefault(f"{'not-' if spec.negate else ''}{spec.name}", set()).update(_tools_named(spec))
    return [
        f"A name in {place} matches no tool of this run, but nearly matches {one_line(tool, 60)}; check its spelling."
        for place, globs in named.items()
        for tool in sorted(tools)
        if not is_write(tool, [*globs])
        and any(_is_near(glob, tool) and not any(is_write(other, [glob]) for other in tools) for glob in globs)
    ]


def _tools_named(spec: CheckSpec) -> list[str]:
    """The tools that an order or a ban names. Such a check passes if they are never called."""
    if not (spec.name == "tool_order" or (spec.negate and spec.name in ("tool_called", "tools"))):
        return []
    written = spec.argument or spec.options.get("value") or spec.options.get("names") or spec.options.get("name")
    items = written.split(",") if isinstance(written, str) else written if isinstance(written, list) else [written]
    return [str(item.get("name") if isinstance(item, Mapping) else item).strip() for item in items if item]


def _is_near(glob: str, tool: str) -> bool:
    name, tool = glob.lower(), tool.lower()
    if "*" in name:
        name = name.strip("*")
        return name in tool or bool(get_close_matches(name, [tool[: len(name)]], cutoff=0.8))
    return bool(get_close_matches(name, [tool], cutoff=0.85))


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
        replace(result, case=replace(result.case, checks=own, dialogue=()))
        for result in run.results
        if result.passed and ((own := _with_whole_words(result.case.checks)) or suite)
    ]
    loose: list[CaseResult] = []
    with suppress(UsageError, CallFailed):  # stored checks may have been masked
        strict = Grading(suite, extract=grading.extract)
        grader = Grader(
            strict, [result.case for result in results], Runtime({}, Secrets()), as_ciel_eval=True, allow_unchecked=True
        )
        grader.drop_implied_checks()
        for result in results:
            if not grader.grade(result.case, result.answer.reply).passed:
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
