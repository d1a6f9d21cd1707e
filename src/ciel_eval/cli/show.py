"""`ciel-eval show`: one case of a results file, with nothing cut."""

import difflib
import json
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import click

from ciel_eval.cli.options import Command
from ciel_eval.cli.process import process_runtime
from ciel_eval.config import load_settings
from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.case import Case, ExpectedCall
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.metrics import format_value, scores_in_use
from ciel_eval.core.run import Run
from ciel_eval.core.steps import Step
from ciel_eval.core.text import log_safe, named, printable
from ciel_eval.pipeline.naming import last_results
from ciel_eval.report.cases import case_views
from ciel_eval.report.workspace import file_changes
from ciel_eval.store import read_results
from ciel_eval.templates import Prompt, as_text

_SHOWN_APART = ("expected_tools", "expected_context", "tool_results", "tool_calls")


@click.command(cls=Command)
@click.argument("case_id", metavar="ID")
@click.option("--results", type=click.Path(path_type=Path), metavar="FILE", help="By default, the last run's file.")
def show(case_id: str, results: Path | None) -> int:
    """Print one case in full: the request, every answer, the reasons, and what differs from the baseline.

    The start of an id is enough, or a glob that matches one.
    """
    path = results or last_results(load_settings({}), process_runtime().env)
    run = read_results(path)
    text = "\n".join(_page(run, _find(run, case_id, path)))
    click.echo(log_safe(printable(process_runtime().secrets.mask(text))))
    return 0


def _find(run: Run, case_id: str, path: Path) -> CaseResult:
    by_id = {result.case.id: result for result in run.results}
    fitting = [known for known in by_id if known.startswith(case_id) or fnmatchcase(known, case_id)]
    matches = [case_id] if case_id in by_id else fitting
    if len(matches) > 1:
        raise UsageError(f"{path}: several ids match '{case_id}': {named(matches)}")
    if not matches:
        hint = did_you_mean(case_id, by_id)
        cure = hint if hint.endswith("?") else f"it holds {named(list(by_id)) or 'none'}"
        raise UsageError(f"{path}: no case has the id '{case_id}'; {cure}")
    return by_id[matches[0]]


def _page(run: Run, result: CaseResult) -> Iterator[str]:
    case, view = result.case, case_views(run)[result.case.id] if run.verdict else None
    shown = view.answer if view else result.answer
    marks = [_outcome(shown)]
    marks += (status for status in (view.statuses if view else ()) if status not in ("failing", "errored", "loss"))
    if (preferred := result.answer.preference()) is not None:
        marks.append(f"pairwise {preferred}")
    marks += ["critical"] * case.critical
    yield f"{case.id}: {', '.join(marks)}" + (f" ({case.location})" if case.location else "")
    if run.redacted:
        yield "These results are redacted, so they hold no text."
    yield from _section("Case", _case(case))
    if not run.redacted and run.mode == "eval" and run.setup.can.ask_again:
        yield from _section("Request", _request(run, case))
    yield from _section("From the baseline's request to the model (-) to this one (+)", view.request if view else ())
    groups = {
        "Answer": result.answers,
        "Asked again": result.again,
        "Baseline's answer": [result.before] if result.before else [],
        "Baseline, asked again": result.resent,
        "Answer of an earlier run": result.earlier,
    }
    for title, answers in groups.items():
        for number, answer in enumerate(answers, 1):
            counted = f" {number} of {len(answers)}" if len(answers) > 1 else ""
            yield from _section(f"{title}{counted}: {_summary(answer)}", _answer(run, answer))
    if result.before:
        before, now = (list(_steps(answer.reply.all_steps)) for answer in (result.before, shown))
        diff = difflib.unified_diff(before, now, n=len(before), lineterm="")
        yield from _section("From the baseline's answer (-) to this one (+)", list(diff)[3:])


def _section(title: str, lines: Iterable[str]) -> Iterator[str]:
    """Yield a title and its lines, indented so that no text of a case can pass for a title."""
    if (body := list(lines)) or ":" in title:
        yield from ("", title, *(f"  {line}" for line in body))


def _entry(label: str, value: object) -> Iterator[str]:
    first, *rest = printable(as_text(value)).split("\n")
    yield from (f"{label}: {first}", *(f"  {line}" for line in rest))


def _case(case: Case) -> Iterator[str]:
    entries = {
        "query": case.query,
        "attached": ", ".join(file.name for file in case.files),
        "context": case.context_text,
        "expected": case.references[0] if len(case.references) == 1 else case.references,
        "expected tools": _expected_calls(case.expected_tools),
        "expected passages": case.expected_context,
        "checks": "\n".join(map(str, case.checks)),
        "user's goal": case.simulate and case.simulate.goal,
        "tool results": case.tool_results,
        "variables": {name: value for name, value in case.variables.items() if name not in _SHOWN_APART},
        "tags": ", ".join(case.tags),
        "known failure": case.known_failure,
    }
    for number, turn in enumerate(case.dialogue, 1):
        entries[f"turn {number}"] = turn.say
        entries[f"turn {number}, expected"] = turn.expected
        entries[f"turn {number}, expected tools"] = _expected_calls(turn.expected_tools)
        entries[f"turn {number}, checks"] = "\n".join(map(str, turn.checks))
    for label, value in entries.items():
        yield from _entry(label, value) if value else ()


def _expected_calls(calls: tuple[ExpectedCall, ...] | None) -> str | None:
    return None if calls is None else "\n".join(_call(call.name, call.arguments) for call in calls) or "none"


def _call(name: str | None, arguments: object) -> str:
    return f"{name}({'' if arguments is None else json.dumps(arguments, ensure_ascii=False, sort_keys=True)})"


def _request(run: Run, case: Case) -> Iterator[str]:
    """Make the request again from the stored templates, as the run made it."""
    setup = run.setup
    yield from _entry("to", " ".join(filter(None, (setup.provider, setup.model, setup.endpoint))) or "unknown")
    yield from _entry("parameters", dict(setup.params)) if setup.params else ()
    try:
        messages = Prompt(setup.prompt, setup.system, bare_query=not setup.can.resend).messages(case)
    except UsageError as error:  # masking a secret can rewrite a variable's name
        yield f"The messages cannot be made again: {error}"
        return
    for message in messages:
        yield from _entry(message.role, message.content) if message.content else ()
        yield from _steps(message.calls)


def _outcome(answer: Answer) -> str:
    return "error" if answer.error else "passed" if answer.passed else "failed"


def _summary(answer: Answer) -> str:
    reply = answer.reply
    facts = [
        _outcome(answer),
        answer.reused and "reused",
        reply.finish != "stop" and f"ended by {reply.finish}",
        reply.latency_ms is not None and format_value("latency_mean", reply.latency_ms),
        reply.usage and f"{reply.usage.total:,} tokens",
        reply.cost and format_value("cost", reply.cost),
    ]
    return ", ".join(fact for fact in facts if isinstance(fact, str))


def _answer(run: Run, answer: Answer) -> Iterator[str]:
    for passage in answer.reply.context or ():
        yield from _entry("retrieved", passage)
    yield from _steps(answer.reply.all_steps)
    for heading, diff in file_changes(answer):
        yield from _entry("workspace", f"{heading}\n{diff}".rstrip())
    yield from _entry("error", answer.error) if answer.error else ()
    for finding in answer.grade.findings:
        yield from _entry(f"{'passed' if finding.passed else 'failed'} {finding.check}", finding.reason)
    for preference in answer.preferences:
        outcome = f"{preference.outcome} against the baseline's answer"
        yield from _entry(f"{outcome}, {preference.check}", preference.reason)
    known = {name: score for name, score in answer.grade.scores.items() if score is not None}
    if scores := [f"{name} {known[name]:.2f}" for name in scores_in_use(run, known)]:
        yield from _entry("scores", ", ".join(scores))


def _steps(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        if step.kind == "tool":
            yield from _entry("call", _call(step.name, step.arguments))
            yield from () if step.text is None else _entry("failed" if step.failed else "result", step.text)
        elif step.kind != "model":
            yield from _entry(step.kind, step.text)
