"""Rewrites the text of answers and runs: masks secrets, or redacts.

Both walk the dataclasses. A field that can hold text is masked, and dropped by redaction, unless a table here lists
it. So a new field is private until someone decides otherwise. Numbers, switches and fixed words always stay.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass, replace
from functools import cache, lru_cache
from operator import is_
from types import EllipsisType, NoneType
from typing import Any, Literal, get_args, get_origin

from ciel_eval.core.answer import Answer, Finding, Preference, check_name
from ciel_eval.core.case import Case
from ciel_eval.core.run import Run, Setup
from ciel_eval.core.secrets import MASK
from ciel_eval.core.verdict import Reason

Mask = Callable[[str], str]

_TEXTS_KEPT = 1024

# Ids, tags and digests, by class. Runs are matched by them, so they are neither masked nor redacted.
NAMES: Mapping[str, str] = {
    "BaselineRef": "run_id balances",
    "Case": "id tags location",
    "CaseResult": "fingerprint request grading tool_checks",
    "Cause": "cases file",
    "CheckSpec": "name",
    "Comparison": (
        "broken fixed flaky unconfirmed drifted still_failing added removed edited tallies "
        "pairwise writes_changed known_failures"
    ),
    "Coverage": "digest",
    "Explanation": "unexplained still_fixed unfixed in_code",
    "Grade": "scores",
    "Grading": "sources writes",
    "Limit": "metric tag",
    "Line": "file cases",
    "MetricChange": "name",
    "Policy": "minimums maximums max_rise tag_minimums tag_max_broken",
    "Reason": "rule cases checks",
    "Run": "id suite origin only skip",
    "Setup": "provider variables code answering",
    "Shard": "suite_digest",
    "TagSummary": "tag",
    "ToolUse": "cases",
    "Verdict": "label balances",
}
# Masked, and kept by redaction. A listed field that holds dataclasses keeps only what is listed of them.
PUBLIC: Mapping[str, str] = {
    "Answer": "reply grade preferences",
    "BaselineRef": "source origin version_label",
    "Case": "checks",
    "CaseResult": "case answers earlier again resent before",
    "Comparison": "causes explanation metrics differences untested",
    "Coverage": "lines tools",
    "Grade": "findings label",
    "Grading": "checks judge embedder tool_error user",
    "Origin": "commit branch url files_url",
    "Reason": "values",
    "Run": "results setup policy version_label baseline no_baseline verdict shard trend concerns coverage",
    "Setup": "model endpoint params grading prices",
    "Shard": "baseline",
    "ToolUse": "name",
    "Verdict": "limits tags comparison errors failures concerns remarks",
}

REDACTED = "redacted"
_WITHHELD = "--redact hides the reason, which may quote a case"
_WARNINGS_WITHHELD = "--redact hides warnings that may quote a case; 'ciel-eval validate' shows them."
_PLACE = re.compile(r"[\w./\\-]+\.\w+(:\d+)?: ")
_PLAIN = (bool, int, float, NoneType, EllipsisType)


class Public(str):
    """A warning, or a reason for stopping, that is known to quote no case. Redaction drops the others."""

    __slots__ = ()


def withheld(message: str) -> Public:
    """Redact an error's message, keeping only the file and line that it starts with."""
    place = _PLACE.match(message)
    return Public(f"{place[0] if place else ''}the input is wrong; {_WITHHELD}, and 'ciel-eval validate' shows it")


def mask_answer(answer: Answer, mask: Mask) -> None:
    """Mask an answer in place. Its reply and grade become copies, since other answers may share them."""
    for name, value in _changes(answer, mask).items():
        setattr(answer, name, value)
        answer.masked |= name == "reply"


def mask_run(run: Run, mask: Mask) -> None:
    """Mask a run in place. That includes its answers, as a baseline's come from a job that knew other secrets."""
    mask = lru_cache(_TEXTS_KEPT)(mask)  # every captured request repeats the prompt
    for result in run.results:
        for answer in result.every_answer():
            mask_answer(answer, mask)
        for name, value in _changes(result, mask, skip=("answers", "earlier", "again", "resent", "before")).items():
            setattr(result, name, value)
            result.case_masked |= name == "case"
    request, grading = run.setup.request, run.setup.grading
    for name, value in _changes(run, mask, skip=("results", "shard")).items():
        setattr(run, name, value)
    if run.setup.request != request:
        run.setup = replace(run.setup, masked=True)
    for result in run.results:
        # Its digests would not show that a secret changed, so the answer must not be reused.
        if result.request.startswith(MASK) or result.case_masked or run.setup.grading is not grading:
            result.request = ""
    if run.shard and run.shard.baseline:
        mask_run(run.shard.baseline, mask)


def masked(value: Any, mask: Mask) -> Any:
    """Return a masked copy of any data, or the very same object when it holds no secret."""
    if isinstance(value, str):
        shown = mask(value)
        return value if shown == value else Public(shown) if isinstance(value, Public) else shown
    if isinstance(value, (int, float)):  # a PIN in a call's arguments
        return value if (shown := mask(str(value))) == str(value) else shown
    if isinstance(value, Reason):  # its keys and figures are our own, and the report needs them
        values = {key: mask(item) if isinstance(item, str) else item for key, item in value.values.items()}
        return replace(value, values=values, quotes={key: mask(text) for key, text in value.quotes.items()})
    if hasattr(value, "__dataclass_fields__"):
        changes = _changes(value, mask)
        return replace(value, **changes) if changes else value
    if isinstance(value, (list, tuple)):
        items = [masked(item, mask) for item in value]
        return value if all(map(is_, items, value)) else type(value)(items)
    if isinstance(value, (dict, Mapping)):  # naming dict spares most values the slow test for a Mapping
        pairs = {masked(key, mask): masked(item, mask) for key, item in value.items()}
        return value if pairs == value else pairs
    return value


def _changes(part: Any, mask: Mask, skip: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the masked value of each field of a dataclass that holds a secret."""
    changes = {}
    for name in _text_names(part.__class__, skip):
        if (value := getattr(part, name)) and (shown := masked(value, mask)) is not value:
            changes[name] = shown
    return changes


def redact_run(run: Run) -> None:
    """Remove a run's text in place. Ids, tags, scores and digests stay, so that it can still be compared with."""
    redacted = _redacted(run)
    for item in fields(run):
        setattr(run, item.name, getattr(redacted, item.name))


def _redacted(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_redacted, value))
    if isinstance(value, Mapping):
        return {key: _redacted(item) for key, item in value.items()}
    if not is_dataclass(value) or isinstance(value, type):
        return value
    kind: type = type(value)
    public = PUBLIC.get(kind.__name__, "").split()
    kept = {
        item.name: _redacted(getattr(value, item.name)) if item.name in public else _blank(item)
        for item in _text_fields(kind)
    }
    return replace(value, **kept | _placeholders(value))


def _placeholders(part: object) -> dict[str, Any]:
    """Return placeholders for the redacted fields that, if left empty, would read as no error or no check."""
    if isinstance(part, Answer):
        return {"error": None if part.error is None else REDACTED}
    if isinstance(part, Case):
        return {"known_failure": part.known_failure and REDACTED}
    if isinstance(part, Finding | Preference):
        return {"check": check_name(part.check)}
    if isinstance(part, Setup) and "tools" in part.params:  # their descriptions are as much a prompt as the prompt
        return {"params": {**part.params, "tools": REDACTED}}
    if isinstance(part, Run):
        return {"redacted": True} | _messages(part)
    return {}


def _messages(run: Run) -> dict[str, Any]:
    def is_public(message: str | None) -> bool:
        return run.redacted or not message or isinstance(message, Public)

    warnings = (warning if is_public(warning) else _WARNINGS_WITHHELD for warning in run.warnings)
    aborted = run.aborted if is_public(run.aborted) else f"the run stopped early; {_WITHHELD}"
    return {"aborted": aborted, "warnings": list(dict.fromkeys(warnings))}


def _blank(item: Field[Any]) -> Any:
    if item.default_factory is not MISSING:
        return item.default_factory()
    if item.default is not MISSING:
        return item.default
    origin = get_origin(item.type)
    return origin() if origin in (tuple, list, dict) else ""


@cache
def _text_fields(kind: type) -> tuple[Field[Any], ...]:
    names = NAMES.get(kind.__name__, "").split()
    return tuple(item for item in fields(kind) if item.name not in names and _holds_text(item.type))


@cache
def _text_names(kind: type, skip: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(item.name for item in _text_fields(kind) if item.name not in skip)


def _holds_text(annotation: Any) -> bool:
    if annotation in _PLAIN or annotation is Ellipsis or get_origin(annotation) is Literal:
        return False
    if isinstance(annotation, type) and is_dataclass(annotation):
        return any(_holds_text(item.type) for item in fields(annotation))
    arguments = get_args(annotation)
    return any(map(_holds_text, arguments)) if arguments else True
