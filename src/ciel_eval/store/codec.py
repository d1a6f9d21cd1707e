"""How runs, cases and answers are laid out in a results file or a journal.

The core dataclasses are the one declaration: a field with a default is stored under its own name, and read back by
`store.reading`. This module holds the exceptions, and the writing side, which needs no pydantic.
"""

import json
from dataclasses import MISSING, Field, fields
from datetime import UTC, datetime
from functools import cache
from typing import Any

from ciel_eval.core.answer import Answer, CaseResult, Grade
from ciel_eval.core.case import Case, Message
from ciel_eval.core.provider import Reply, Usage
from ciel_eval.core.run import Run, Shard
from ciel_eval.core.verdict import Cause, Verdict
from ciel_eval.store.requests import Texts, pack

FORMAT = 1  # rises only when a user's script would misread the file
REVISION = 3  # rises with each release that adds a migration

# One JSON object holds a case with its first answer, in the shape that ciel.eval wrote.
ANSWER_PARTS = (Reply, Grade, Answer)
RESULT_PARTS = (Case, *ANSWER_PARTS, CaseResult)

RENAMED: dict[tuple[type, str], str] = {
    (Reply, "text"): "response",
    (Reply, "context"): "retrieved",
    (Cause, "part"): "in",
}
_STORED_APART: dict[type, tuple[str, ...]] = {
    Case: ("recorded", "recorded_tools", "recorded_steps", "unread"),  # what a dataset recorded becomes the reply
    Reply: ("requests",),
    Message: ("files",),  # only a request's messages have any
    Answer: ("reply", "grade"),
    CaseResult: ("case", "answers", "earlier", "again", "resent", "before"),
    Run: ("results", "verdict", "started_at", "shard", "requests"),
    Shard: ("baseline",),
    Verdict: ("status", "comparison"),
}
OTHER_ANSWERS = ("earlier", "again", "resent")
# Other keys of a case or an answer are left out while they hold their default.
_ALWAYS_WRITTEN = frozenset({"expected", "metadata", "response", "scores", "error", "latency_ms", "cost", "asked_at"})


@cache
def stored_fields(kind: type) -> dict[str, Field[Any]]:
    """Map each key of a dataclass's JSON object to the field that it holds."""
    return {
        RENAMED.get((kind, item.name), item.name): item
        for item in fields(kind)
        if item.name not in _STORED_APART.get(kind, ())
    }


def dump_answer(answer: Answer, texts: Texts | None = None) -> dict[str, Any]:
    """Lay an answer out as one flat object, for `encode` to write."""
    entry = _dump(Reply, answer.reply) | _dump(Grade, answer.grade) | _dump(Answer, answer)
    if answer.reply.requests:
        entry["requests"] = pack(answer.reply.requests, texts)
    return entry


def dump_result(result: CaseResult, texts: Texts | None = None) -> dict[str, Any]:
    entry = _dump(Case, result.case) | dump_answer(result.answer, texts)
    if len(result.answers) > 1:
        entry["repeats"] = [dump_answer(answer, texts) for answer in result.answers[1:]]
    for name in OTHER_ANSWERS:
        if answers := getattr(result, name):
            entry[name] = [dump_answer(answer, texts) for answer in answers]
    if result.before:
        entry["before"] = dump_answer(result.before, texts)
    return entry | _dump(CaseResult, result)


def dump_header(run: Run, kpis: dict[str, Any]) -> dict[str, Any]:
    """Return the top-level keys of a results file, apart from its cases and a shard's baseline."""
    verdict = run.verdict
    return {
        "format": FORMAT,
        "revision": REVISION,
        "verdict": verdict and verdict.status,
        "kpis": kpis,
        "comparison": verdict and verdict.comparison,
        "decision": verdict,
        "started_at": datetime.fromtimestamp(run.started_at, UTC).isoformat(timespec="milliseconds"),
        **_as_object(run),
        "shard": run.shard,
    }


def _as_object(value: Any) -> dict[str, Any]:
    kind: type = type(value)
    if kind is Usage:
        return _dump(Usage, value)
    return {key: getattr(value, item.name) for key, item in stored_fields(kind).items()}


encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, default=_as_object).encode


def _dump(kind: type, part: object) -> dict[str, Any]:
    """Return the stored fields of a dataclass, leaving out those that hold their default."""
    return {key: value for key, name, default in _defaults(kind) if (value := getattr(part, name)) != default}


@cache
def _defaults(kind: type) -> list[tuple[str, str, object]]:
    """List each stored field's key, its name, and the value for which it is left out."""
    defaults = []
    for key, item in stored_fields(kind).items():
        default = item.default if item.default_factory is MISSING else item.default_factory()
        defaults.append((key, item.name, MISSING if key in _ALWAYS_WRITTEN else default))
    return defaults
