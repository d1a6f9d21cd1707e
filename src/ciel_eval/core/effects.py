"""An agent's effects: the calls that changed the world."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from ciel_eval.core.run import Run
from ciel_eval.core.steps import Step


def is_write(tool: str | None, writes: Sequence[str]) -> bool:
    return tool is not None and any(fnmatchcase(tool, glob) for glob in writes)


def effects(steps: Iterable[Step], writes: Sequence[str]) -> list[Step]:
    """The calls of writing tools that did not fail."""
    return [step for step in steps if step.kind == "tool" and not step.failed and is_write(step.name, writes)]


def known_tools(run: Run) -> tuple[set[str], set[str]]:
    """The tools that the cases expect, and those that their answers called."""
    cases = [result.case for result in run.results]
    lists = [case.expected_tools for case in cases] + [turn.expected_tools for case in cases for turn in case.dialogue]
    expected = {call.name for calls in lists for call in calls or ()}
    return expected, {call.name for result in run.results for call in result.answer.reply.tool_calls}


def writes_match_nothing(run: Run) -> bool:
    """Whether --writes matches no known tool, as when it is misspelt. The `effects` check could then never fail."""
    writes = run.setup.grading.writes
    expected, called = known_tools(run) if writes else (set(), set())
    return bool(expected) and not any(is_write(tool, writes) for tool in expected | called)


def call_key(call: Step) -> str:
    """Equal for two calls of one tool with equal arguments, in any order of keys."""
    return json.dumps([call.name, call.arguments or {}], sort_keys=True, default=str)


def without(calls: Iterable[Step], others: Iterable[Step]) -> list[Step]:
    """The calls that have no equal of their own among the others."""
    spare, left = Counter(map(call_key, others)), []
    for call in calls:
        spare[key := call_key(call)] -= 1
        if spare[key] < 0:
            left.append(call)
    return left
