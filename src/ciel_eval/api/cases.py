"""Cases and results as a Python program writes and reads them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any
from warnings import warn

from ciel_eval.core.answer import Answer, CaseResult, Grade
from ciel_eval.core.case import Case, Message
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Reply, ToolCall
from ciel_eval.core.run import Run
from ciel_eval.core.steps import Step
from ciel_eval.datasets import assign_ids, load_cases, read_check
from ciel_eval.datasets.agent_fields import read_agent_fields
from ciel_eval.datasets.columns import ColumnMapper
from ciel_eval.usercode.shapes import as_text, passages, plain

Texts = str | Sequence[str]
StrPath = str | PathLike[str]
Check = str | Mapping[str, Any] | CheckSpec | Callable[..., Any]
_AGENT_FIELDS = ("expected_tools", "dialogue", "simulate", "tool_results", "expected_context", "known_failure")


class InvalidInput(UsageError, ValueError):
    """A UsageError that is a ValueError too, which is what programs written for ciel.eval catch."""


class MissingFile(UsageError, FileNotFoundError):
    pass


@contextmanager
def as_value_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise InvalidInput(str(error)) from None


@dataclass
class EvalCase:
    """One question for the agent, with what a good answer must meet."""

    query: str = ""  # a dialogue or a simulation needs none
    expected: Texts | None = None  # a list holds the acceptable answers
    context: Texts | None = None
    gold: Texts | None = None  # overrides `expected` as the reference
    metadata: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    id: str | None = None  # None: known by its inputs
    tags: Sequence[str] = ()
    critical: bool = False
    checks: Sequence[Check] = ()
    vars: Mapping[str, Any] = field(default_factory=dict)
    turns: Sequence[Mapping[str, str]] = ()  # the conversation before the query, as role and content
    # These are written as in a dataset file.
    expected_tools: Sequence[Any] | None = None
    dialogue: Sequence[Any] = ()
    simulate: Any = None
    tool_results: Mapping[str, Any] = field(default_factory=dict)
    expected_context: Sequence[str] | None = None
    known_failure: str | None = None
    _loaded: Case | None = field(default=None, compare=False, repr=False)  # holds what no other field shows

    def gold_text(self) -> str | None:
        """Return the reference, or of several the first."""
        reference = _reference(self.expected if self.gold is None else self.gold)
        return reference[0] if isinstance(reference, tuple) else reference


@dataclass
class EvalResult:
    """A case's answer, its scores, and whether it passed."""

    query: str
    response: str
    expected: Texts | None
    scores: dict[str, float] = field(default_factory=dict)
    passed: bool = True
    error: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    id: str = ""
    reasons: list[str] = field(default_factory=list)  # one for each check that failed
    tool_calls: list[ToolCall] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)  # what was said, called and returned, in order


def load_dataset(path: StrPath, *, columns: Mapping[str, str] | None = None, encoding: str = "utf-8") -> list[EvalCase]:
    """Read the cases of a file or a glob, in any format that the command line reads."""
    try:
        dataset = load_cases([fspath(path)], columns=columns or {}, encoding=encoding)
    except UsageError as error:
        is_missing = not Path(path).exists() and str(error).startswith(fspath(path))
        raise (MissingFile if is_missing else InvalidInput)(str(error)) from None
    for warning in dataset.warnings:
        warn(warning, stacklevel=2)
    return [_from_engine(case) for case in dataset.cases]


def for_engine(cases: Iterable[EvalCase], named: Callable[[Any], Any] = lambda check: check) -> list[Case]:
    """Convert the cases, with the ids that the command line would give, so that a baseline serves both.

    `named` turns a check that is a callable into one that has a name.
    """
    converted = [_to_engine(case, f"case {index}", named) for index, case in enumerate(cases)]
    assign_ids(converted)
    return converted


def _from_engine(case: Case) -> EvalCase:
    context = case.context and (case.context[0] if len(case.context) == 1 else case.context)
    return EvalCase(
        case.query,
        as_written(case.expected),
        as_written(context),
        as_written(case.gold),
        dict(case.metadata),
        id=None if case.id.startswith(case.inputs_digest()) else case.id,
        tags=case.tags,
        critical=case.critical,
        checks=case.checks,
        vars=case.vars,
        turns=tuple({"role": turn.role, "content": turn.content} for turn in case.turns),
        **{name: getattr(case, name) for name in _AGENT_FIELDS},
        _loaded=case,
    )


def _to_engine(case: EvalCase, place: str, named: Callable[[Any], Any]) -> Case:
    if not isinstance(case, EvalCase):
        raise UsageError(f"{place} is a {type(case).__name__}; pass EvalCase objects, or what load_dataset returns")
    context, metadata = passages(case.context), plain(case.metadata or {})
    loaded = case._loaded or Case("", "")
    turns = tuple(Message(turn["role"], turn["content"]) for turn in case.turns)
    same_turns = turns == tuple(Message(turn.role, turn.content) for turn in loaded.turns)
    converted = replace(
        loaded,
        id=as_text(case.id),
        query=as_text(case.query),
        expected=_reference(case.expected),
        gold=_reference(case.gold),
        context=None if context is None else tuple(context),
        turns=loaded.turns if same_turns else turns,  # the loaded ones have their tool calls
        vars=plain(case.vars),
        metadata=metadata if isinstance(metadata, dict) else {"metadata": metadata},
        tags=tuple(several(case.tags)),
        critical=case.critical,
        checks=tuple(
            item if isinstance(item, CheckSpec) else read_check(item, place)
            for item in map(named, several(case.checks))
        ),
    )
    return _with_agent_fields(converted, case, place)


def _with_agent_fields(converted: Case, case: EvalCase, place: str) -> Case:
    """Read the agent fields that the program set as a file's are read, except that any near miss is an error."""
    given = {name: getattr(case, name) for name in _AGENT_FIELDS if getattr(case, name) != getattr(converted, name)}
    if not given:
        return converted
    query = "" if given.get("dialogue") and converted.dialogue else converted.query
    record = ColumnMapper(place, {}).split({"query": query or None, **plain(given)})
    read = Case("", "", **read_agent_fields(record, place, recorded=False))
    for problem in (*record.unread.values(), *record.warnings):
        raise UsageError(f"{place}: {problem}")
    for name, value in given.items():
        if value and not getattr(read, name):
            raise UsageError(f"{place}: '{name}' has the wrong shape; write it as in a dataset file")
    return replace(converted, query=record.fields.get("query") or "", **{name: getattr(read, name) for name in given})


def as_written(texts: str | tuple[str, ...] | None) -> Texts | None:
    return list(texts) if isinstance(texts, tuple) else texts


def _reference(value: object) -> str | tuple[str, ...] | None:
    if isinstance(value, list | tuple):
        return tuple(map(as_text, value)) or None
    return None if value is None else as_text(value)


def several(value: Any) -> Iterable[Any]:
    return [value] if isinstance(value, str | Mapping) or callable(value) else value


def results_of(run: Run) -> list[EvalResult]:
    return [_eval_result(result, run.aborted) for result in run.results]


def run_of(results: Sequence[EvalResult]) -> Run:
    """Make a run of results that the program put together itself. No gate has seen them, so it has no verdict."""
    cases = for_engine(EvalCase(result.query, result.expected, metadata=result.metadata) for result in results)
    answers = (
        Answer(
            Reply(result.response), Grade(result.passed, result.scores), result.error, "case" if result.error else None
        )
        for result in results
    )
    return Run("", "default", [CaseResult(case, [answer]) for case, answer in zip(cases, answers, strict=True)])


def _error_of(answer: Answer, aborted: str | None) -> str | None:
    """Return the error as ciel.eval does: the exception alone, without the file and line that the reports put first."""
    if answer.error_kind == "skipped" and aborted:
        return aborted
    return answer.error and re.sub(r"^[^:]+\.py:\d+: ", "", answer.error)


def _eval_result(result: CaseResult, aborted: str | None) -> EvalResult:
    case, answer = result.case, result.answer
    return EvalResult(
        case.query,
        answer.reply.text,
        as_written(case.expected),
        {name: score for name, score in answer.grade.scores.items() if score is not None},
        answer.passed,
        _error_of(answer, aborted),
        dict(case.metadata),
        id=case.id,
        reasons=[f"{finding.check}: {finding.reason}" for finding in answer.grade.findings if not finding.passed],
        tool_calls=list(answer.reply.tool_calls),
        steps=list(answer.reply.all_steps),
    )
