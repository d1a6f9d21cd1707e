"""What a check is: a plain function. Its parameters name what it needs and which options it takes."""

import inspect
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType, NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from ciel_eval.core.case import Case
from ciel_eval.core.errors import CallFailed
from ciel_eval.core.provider import Runtime
from ciel_eval.core.values import read_bool, read_number, read_share, read_whole

# A parameter with one of these names is filled in for each answer. Any other is an option, unless it starts with "_".
INPUTS = frozenset({"answer", "query", "references", "context", "case", "reply", "judge", "embedder"})

Options = dict[str, Any]
Reader = Callable[[Any], Any]
_Function = TypeVar("_Function", bound=Callable[..., object])


class CheckResult(NamedTuple):
    passed: bool | None  # None: the score is held against the threshold
    reason: str  # a fact about the answer, so that it also explains a negated check
    score: float | None = None  # None: 1 for a pass, 0 for a failure
    parts: Mapping[str, float] = MappingProxyType({})  # further scores, such as one for each field
    label: str | None = None  # the class that the answer names
    error: CallFailed | None = None  # why the check could not decide


class Unreadable(Exception):
    """The answer does not show what the check asks about. The check fails, negated or not."""


@dataclass(frozen=True, slots=True)
class Resource:
    """An option that is slow to load or runs other people's code. The check is handed what `start` returns.

    Checks that name the same resource share it. It is closed at the end, if it can be.
    """

    name: str
    version: str  # changes when the verdicts could
    start: Callable[[], object] = field(repr=False, compare=False)
    # Given what `start` returned, raises UsageError if this check cannot use it.
    require_fit: Callable[[Any], None] = field(default=lambda _started: None, repr=False, compare=False)
    code: str = field(default="", repr=False, compare=False)  # the reasoning tags that it names stay in the answer


@dataclass(frozen=True, slots=True)
class Declaration:
    """What `@check` says, because a signature cannot. The defaults are those of a plugin's plain function."""

    argument: str | None = "value"  # the option that NAME:ARGUMENT sets
    graded: bool = True  # it may return a bare score, so it takes a threshold
    score: str | None = None  # the score's name, when it is not the check's
    lists: bool = False  # an argument of A,B is two references, not one with a comma
    judge_calls: int = 1  # for one answer, if it takes a judge
    prepare: Callable[[Options, Runtime], Options] | None = None  # validates and loads the options; raises ValueError
    validate_reference: Callable[[str, Options], object] | None = None  # raises ValueError
    validate_case: Callable[[Case, Options], object] | None = None  # raises ValueError
    needs: Callable[[Options], Collection[str]] = lambda _options: ()  # fields of the case, such as "expected_tools"
    parts: Callable[[Sequence[str], Options], Collection[str]] | None = None  # their names, given the references
    compares: bool = False  # it rules between this answer and an older one, and fails neither
    negatable: bool = True
    revision: int = 0  # raise it when a correction changes a verdict, so that stored answers are graded again
    always_passes: Callable[[Options], bool] = lambda _options: False  # with these options, whatever the answer
    reads_tools: Callable[[Options], bool] = lambda _options: False
    source: Callable[[Options], Mapping[str, str]] = lambda _options: {}  # a digest of the user's file, by its name


def check(argument: str | None = None, *, graded: bool = False, **rest: Any) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        vars(function)["declaration"] = Declaration(argument, graded, **rest)
        return function

    return declare


@dataclass(frozen=True, slots=True)
class CheckFunction:
    """A check's function, and what its signature says."""

    call: Callable[..., object]
    declared: Declaration
    inputs: tuple[str, ...]
    required_inputs: frozenset[str]
    options: Mapping[str, Reader]
    required_options: tuple[str, ...]
    takes_any_option: bool
    # Which of these it takes: `_negated`, to search more widely for what is forbidden; `_writes`, the globs of
    # --writes; `_labels`, those of the whole suite; `_old`, the answer to compare with.
    private: frozenset[str]

    @classmethod
    def of(cls, function: Callable[..., object]) -> "CheckFunction":
        parameters = inspect.signature(function, eval_str=True).parameters
        named = {name: one for name, one in parameters.items() if one.kind is not one.VAR_KEYWORD and name[0] != "_"}
        required = [name for name, one in named.items() if one.default is one.empty]
        return cls(
            call=function,
            declared=getattr(function, "declaration", Declaration()),
            inputs=tuple(name for name in named if name in INPUTS),
            required_inputs=INPUTS.intersection(required),
            options={name: _reader_for(one.annotation) for name, one in named.items() if name not in INPUTS},
            required_options=tuple(name for name in required if name not in INPUTS),
            takes_any_option=any(one.kind is one.VAR_KEYWORD for one in parameters.values()),
            private=frozenset(parameters.keys() & {"_negated", "_writes", "_labels", "_old"}),
        )


def read_result(returned: object) -> CheckResult:
    """Read a boolean, a score, either of them with a reason, or a mapping of `pass`, `score` and `reason`."""
    if isinstance(returned, CheckResult):
        return returned
    match returned:
        case Mapping() if returned.keys() <= {"pass", "score", "reason"}:
            passed, score, reason = returned.get("pass"), returned.get("score"), returned.get("reason")
        case [value, str(reason)]:
            passed, score = (value, None) if isinstance(value, bool) else (None, value)
        case _:
            return read_result((returned, ""))
    if not (isinstance(passed, bool | None) and (is_score(score) or (score is None and passed is not None))):
        raise ValueError("a check returns true or false, or a score from 0 to 1, alone or with a reason")
    fallback = "" if passed is None else f"the function returned {passed}"
    return CheckResult(passed, str(reason or fallback), None if score is None else float(score))


def is_score(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1


def is_inline_schema(source: str) -> bool:
    return source.lstrip().startswith("{")


def install_command(library: str) -> str:
    """Return the pip command for an extra, with the repository's address: this project is not on PyPI."""
    return f"pip install 'ciel-eval[{library}] @ git+https://github.com/org/ciel-eval@v1'"


# An option's annotation says how it is read. Its value may be text, from a flag or from YAML, or already typed.


def read_text(value: object) -> str:
    if isinstance(value, Mapping | list | tuple) or value is None:
        raise ValueError("must be one piece of text")
    return str(value) if isinstance(value, str) else json.dumps(value)


def read_words(value: object) -> str:
    if not (words := read_text(value).strip()):
        raise ValueError("must not be empty")
    return words


def read_texts(value: object) -> tuple[str, ...]:
    """Read one text, commas and all, or a list of texts."""
    if isinstance(value, Mapping):
        return (json.dumps(value, ensure_ascii=False),)
    if isinstance(value, list | tuple) and not value:
        raise ValueError("must not be an empty list")
    return tuple(map(read_text, value)) if isinstance(value, list | tuple) else (read_text(value),)


def read_list(value: object) -> tuple[str, ...]:
    """Read `A, B` or a list."""
    items = tuple(item.strip() for item in (value.split(",") if isinstance(value, str) else read_texts(value)))
    if not any(items):
        raise ValueError("must list at least one text, as A,B")
    return tuple(filter(None, items))


Words = Annotated[str, read_words]
Share = Annotated[float, read_share]
Amount = Annotated[float, partial(read_number, least=0)]
Count = Annotated[int, partial(read_whole, least=0)]
Texts = Annotated[tuple[str, ...], read_list]

_PLAIN: dict[object, Reader] = {str: read_text, bool: read_bool, int: read_whole, float: read_number}


def _reader_for(annotation: object) -> Reader:
    """Return the reader for an option's annotation. An unknown type takes the value as it is."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return arguments[1] if callable(arguments[1]) else _reader_for(arguments[0])
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return _reader_for(arguments[0])
    if origin is Literal:
        return lambda value: choose(value, arguments)
    return _PLAIN.get(annotation, lambda value: value)


def choose(value: object, choices: tuple[object, ...]) -> object:
    if value not in choices:
        raise ValueError(f"must be {' or '.join(map(str, choices))}, not '{value}'")
    return value
