"""An agent's effects: the calls that changed the world."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from fnmatch import fnmatchcase

from ciel_eval.core.params import with_named_tools
from ciel_eval.core.run import Run
from ciel_eval.core.steps import Step

_ALIKE = 0.8  # two swapped letters in a name of six give 0.83; get_order and delete_order give 0.74
_encode = json.JSONEncoder(sort_keys=True, default=str).encode


def is_write(tool: str | None, writes: Sequence[str]) -> bool:
    return tool is not None and any(fnmatchcase(tool, glob) for glob in writes)


def effects(steps: Iterable[Step], writes: Sequence[str]) -> list[Step]:
    """Return the calls of writing tools that changed the world or may yet: all but the failed and denied."""
    return [step for step in steps if step.kind == "tool" and not step.failed and is_write(step.name, writes)]


def known_tools(run: Run) -> tuple[set[str], set[str]]:
    """Return the tools that the cases expect, and those that their answers called."""
    cases = [result.case for result in run.results]
    lists = [case.expected_tools for case in cases] + [turn.expected_tools for case in cases for turn in case.dialogue]
    expected = {call.name for calls in lists for call in calls or ()}
    return expected, {call.name for result in run.results for call in result.answer.reply.tool_calls}


def misspelt_writes(run: Run) -> list[str]:
    """Return the names in `writes` that match no known tool, where there is a sign that another was meant.

    A tool that must never be called is unknown too, so to match nothing is not enough. The signs: a model's tools are
    all known; a case expects a tool that `writes` leaves out; or a tool that it leaves out has almost that name.
    """
    if not (writes := run.setup.grading.writes):
        return []
    expected, called = known_tools(run)
    offered = with_named_tools(run.setup.params).get("tools")
    known = {*expected, *called, *(offered if isinstance(offered, Mapping) else ())}
    left_out = [tool for tool in known if not is_write(tool, writes)]
    unmatched = [glob for glob in writes if not any(fnmatchcase(tool, glob) for tool in known)]
    if isinstance(offered, Mapping) or not expected.isdisjoint(left_out):
        return unmatched
    return [glob for glob in unmatched if any(resembles(glob, tool) for tool in left_out)]


def misspelt_results(run: Run) -> dict[str, set[str]]:
    """Return by case the tools that really ran while its `tool_results` has a name that only resembles theirs."""
    if not (run.setup.can.run_user_code and any(result.case.tool_results for result in run.results)):
        return {}
    known, found = set().union(*known_tools(run)), {}
    for result in run.results:
        served = result.case.tool_results.keys()
        ran = {call.name for answer in result.answers for call in answer.reply.tool_calls} - served
        if meant := {tool for tool in ran for name in served - known if resembles(name, tool)}:
            found[result.case.id] = meant
    return found


def resembles(glob: str, tool: str) -> bool:
    """Return whether they differ only by a typo, by letter case and separators, or by a prefix such as a server's."""
    written, name = (re.sub(r"[\s_.-]", "", text.lower()) for text in (glob, tool))
    stem = written.rstrip("*")
    starts = [name[: len(stem) + extra] for extra in (-1, 0, 1)] if written.endswith("*") else [name]
    is_alike = any(SequenceMatcher(None, stem, start).ratio() >= _ALIKE for start in starts)
    return is_alike or fnmatchcase(name, f"*{written}")


def call_key(call: Step) -> str:
    """Equal for two calls of one tool with equal arguments, in any order of keys."""
    return _encode([call.name, call.arguments or {}])


def without(calls: Iterable[Step], others: Iterable[Step]) -> list[Step]:
    """Return the calls that have no equal of their own among the others."""
    spare, left = Counter(map(call_key, others)), []
    for call in calls:
        spare[key := call_key(call)] -= 1
        if spare[key] < 0:
            left.append(call)
    return left
