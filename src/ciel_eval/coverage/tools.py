"""Which cases call each tool, and which changes of tools no case would notice."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from ciel_eval.capture.view import Tool, view_of
from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.coverage import Line, ToolUse
from ciel_eval.core.run import Run
from ciel_eval.coverage.requests import key_of
from ciel_eval.explain.requests import said_in
from ciel_eval.explain.source import Source


def tool_uses(run: Run) -> tuple[ToolUse, ...]:
    """List the tools that were offered or called."""
    callers = _callers(run.results)
    names = dict.fromkeys([*_offered(run, run.results), *callers])
    return tuple(ToolUse(name, tuple(callers.get(name, ()))) for name in names)


def changed_tools(
    baseline: Run, run: Run, pairs: Sequence[tuple[CaseResult, CaseResult]], source: Callable[[], Source]
) -> Iterator[Line]:
    """Yield the tools that were removed or described anew. `pairs` holds each case on the baseline, and now.

    A new description is tested by any case that calls the tool. A removal has to break one that did.
    """
    before, now = _offered(baseline, (old for old, _ in pairs)), _offered(run, run.results)
    if not before or before == now:
        return
    called, calling = _callers([old for old, _ in pairs]), _callers(run.results)
    broken = {new.case.id for old, new in pairs if old.passed and not any(answer.passed for answer in new.answers)}
    for name, old in before.items():
        new, line = now.get(name), Line(name, is_tool=True)
        if new and key_of(new.description) != key_of(old.description):
            changed = (text for text in new.description.split("\n") if text.strip() not in old.description)
            file, number = source().find(next(changed, new.description)) or (None, None)
            yield _tested_by(calling.get(name, ()), replace(line, file=file, line=number, change="reworded"))
        elif not new and _is_removed(name, baseline, pairs):
            file, number = source().find_removed_value(name, "tool") or (None, None)
            cases = [case for case in called.get(name, ()) if case in broken]
            yield _tested_by(cases, replace(line, file=file, line=number, change="removed"))


def _is_removed(name: str, baseline: Run, pairs: Sequence[tuple[CaseResult, CaseResult]]) -> bool:
    """Say whether a request that offered it now goes without. A case may not have reached the agent that has it."""
    if name in _offered(baseline, ()):
        return True
    for old, new in pairs:
        was, now = ([view_of(r.body) for r in side.answer.reply.requests if r.generates] for side in (old, new))
        for index, step in enumerate(was if now else ()):
            offers = any(tool.name == name for tool in step.tools)
            opening = [key_of(text.text.partition("\n")[0]) for text in step.instructions[:1]]
            reached = ([key_of(text.text.partition("\n")[0]) for text in view.instructions[:1]] for view in now)
            if offers and (index == 0 or opening in reached):
                return True
    return False


def _tested_by(cases: Collection[str], line: Line) -> Line:
    return replace(line, status="protected" if cases else "unprotected", cases=tuple(cases))


def _offered(run: Run, results: Iterable[CaseResult]) -> dict[str, Tool]:
    """Return the tools that were offered, by name. A coding agent's own are no part of the project."""
    requests = (request for result in results for request in result.answer.reply.requests if request.generates)
    bodies = (request.body for request in requests if any('"tools":' in piece[:12] for piece in request.pieces))
    views = map(view_of, (dict(run.setup.params), *(() if run.setup.can.use_workspace else bodies)))
    return {tool.name: replace(tool, path=()) for view in views for tool in view.tools}


def _callers(results: Sequence[CaseResult]) -> dict[str, list[str]]:
    callers: dict[str, list[str]] = {}
    for result in results:
        for name in dict.fromkeys(name for answer in result.answers for name in _calls(answer)):
            callers.setdefault(name, []).append(result.case.id)
    return callers


def _calls(answer: Answer) -> list[str]:
    reply = answer.reply
    return [*(call.name for call in reply.tool_calls), *(name for r in reply.requests for name in said_in(r).calls)]
