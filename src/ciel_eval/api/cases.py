"""A case as a Python program writes it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike, fspath
from pathlib import Path
from typing import Any
from warnings import warn

from ciel_eval.api.errors import InvalidInput, MissingFile
from ciel_eval.core.case import Case, Location, Message
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.errors import UsageError
from ciel_eval.datasets import load_cases, read_check
from ciel_eval.datasets.identity import assign_ids
from ciel_eval.usercode.shapes import as_text, passages, plain

Texts = str | Sequence[str]
StrPath = str | PathLike[str]


@dataclass
class EvalCase:
    query: str
    expected: Texts | None = None  # a list holds the acceptable answers
    context: Texts | None = None
    gold: Texts | None = None  # overrides `expected` as the reference
    metadata: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    id: str | None = None  # None: known by its inputs
    tags: Sequence[str] = ()
    critical: bool = False
    checks: Sequence[str | Mapping[str, Any] | CheckSpec] = ()
    vars: Mapping[str, Any] = field(default_factory=dict)
    turns: Sequence[Mapping[str, str]] = ()  # the conversation before the query, as role and content
    _location: Location | None = field(default=None, compare=False, repr=False)

    def gold_text(self) -> str | None:
        """The reference; of several, the first."""
        reference = _reference(self.expected if self.gold is None else self.gold)
        return reference[0] if isinstance(reference, tuple) else reference


def load_dataset(path: StrPath, *, columns: Mapping[str, str] | None = None, encoding: str = "utf-8") -> list[EvalCase]:
    """The cases of a file or a glob, in any format that the command line reads."""
    try:
        dataset = load_cases([fspath(path)], columns=columns or {}, encoding=encoding)
    except UsageError as error:
        is_missing = not Path(path).exists() and str(error).startswith(fspath(path))
        raise (MissingFile if is_missing else InvalidInput)(str(error)) from None
    for warning in dataset.warnings:
        warn(warning, stacklevel=2)
    return [_from_engine(case) for case in dataset.cases]


def for_engine(cases: Iterable[EvalCase]) -> list[Case]:
    """With the ids that the command line would give them, so that either one's results are a baseline for both."""
    converted = [_to_engine(case, f"case {index}") for index, case in enumerate(cases)]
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
        _location=case.location,
    )


def _to_engine(case: EvalCase, place: str) -> Case:
    if not isinstance(case, EvalCase):
        raise UsageError(f"{place} is a {type(case).__name__}; pass EvalCase objects, or what load_dataset returns")
    context, metadata = passages(case.context), plain(case.metadata or {})
    return Case(
        id=as_text(case.id),
        query=as_text(case.query),
        expected=_reference(case.expected),
        gold=_reference(case.gold),
        context=None if context is None else tuple(context),
        turns=tuple(Message(turn["role"], turn["content"]) for turn in case.turns),
        vars=plain(case.vars),
        metadata=metadata if isinstance(metadata, dict) else {"metadata": metadata},
        tags=tuple(_several(case.tags)),
        critical=case.critical,
        checks=tuple(
            item if isinstance(item, CheckSpec) else read_check(item, place) for item in _several(case.checks)
        ),
        location=case._location,
    )


def as_written(texts: str | tuple[str, ...] | None) -> Texts | None:
    return list(texts) if isinstance(texts, tuple) else texts


def _reference(value: object) -> str | tuple[str, ...] | None:
    if isinstance(value, list | tuple):
        return tuple(map(as_text, value)) or None
    return None if value is None else as_text(value)


def _several(value: Any) -> Iterable[Any]:
    return [value] if isinstance(value, str | Mapping) else value
