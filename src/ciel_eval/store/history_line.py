"""One run as a line of the history: ours, or either layout of eval_history.jsonl (see docs/migrating.md)."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, get_args

from ciel_eval.core.digest import digest
from ciel_eval.core.history import Entry
from ciel_eval.core.run import Mode, Origin
from ciel_eval.core.verdict import EXIT_CODES, Limit

FORMAT = 1  # new fields leave it alone; it rises only when an old reader would misread a line
_LARGEST = 1e100  # squares of anything larger overflow in a regression
_COURSE_METRICS = {
    "faithfulness": "judged_faithfulness",
    "latencia_p50": "latency_p50",
    "latencia_p95": "latency_p95",
    "latencia_mean": "latency_mean",
    "tokens_total": "tokens",
    "costo_usd": "cost",
    "costo_por_request": "cost_per_request",
}


@dataclass(frozen=True, slots=True)
class UnreadableLine:
    why: str
    foreign: bool = False  # nothing suggests that it was ever a line of a history


def to_record(entry: Entry) -> dict[str, Any]:
    record = {
        "format": FORMAT,
        "run_id": entry.run_id,
        "suite": entry.suite,
        "mode": entry.mode,
        "timestamp": datetime.fromtimestamp(entry.time, UTC).isoformat(timespec="milliseconds"),
        "version_label": entry.version_label,
        "commit": entry.origin.commit,
        "branch": entry.origin.branch,
        "url": entry.origin.url,
        "model": entry.model,
        "verdict": entry.verdict,
        "cases": entry.cases,
        "duration_s": entry.duration_s,
        "metrics": entry.metrics,
        "limits": [asdict(limit) for limit in entry.limits],
        "flaky": entry.flaky,
        "broken": entry.broken,
        "failing": entry.failing,
        **({"unused": entry.unused} if entry.unused else {}),
        "problems": entry.problems,
        "alerted": entry.alerted,
    }
    return record | {key: value for key, value in entry.extra.items() if key not in record}


def encode(entry: Entry) -> bytes:
    return json.dumps(to_record(entry), separators=(",", ":"), allow_nan=False).encode()


def decode(line: bytes) -> Entry | UnreadableLine:
    text = as_text(line)
    try:
        record = _parse(text)
    except (ValueError, RecursionError):
        return UnreadableLine("is cut short or is not JSON", foreign=not text.lstrip().startswith("{"))
    if not isinstance(record, dict):
        return UnreadableLine("is not a run", foreign=True)
    version = record.pop("format", None)
    if isinstance(version, int) and version > FORMAT:
        return UnreadableLine(f"is in format {version}, which needs a newer ciel-eval")
    if "timestamp" not in record or not (version == FORMAT or "metricas" in record):
        return UnreadableLine("is not a run", foreign=True)
    try:
        return _entry(record if version == FORMAT else _from_eval_history(record))
    except ValueError as error:
        return UnreadableLine(f"has no valid '{error}'")


def as_text(line: bytes) -> str:
    return line.decode("utf-8-sig", "replace")


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


# Python's json.dumps writes NaN, so an eval_history.jsonl can hold it.
_parse = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def _from_eval_history(record: dict[str, Any]) -> dict[str, Any]:
    run_id = record.get("run_id") or digest(record)
    metrics = _take(record, "metricas", dict) or {}
    metrics.setdefault("pass_rate", metrics.get("accuracy"))  # there, a case passes when it is accurate
    version = record.pop("prompt_version", None)
    failures = [item for item in _take(dict(record), "fallos", list) or () if isinstance(item, dict) and "id" in item]
    renamed = {
        "run_id": str(run_id),
        "suite": record.pop("prompt_name", None),
        "version_label": None if version is None else str(version),
        "cases": record.pop("golden_set_size", None),
        "duration_s": record.pop("duracion_segundos", record.pop("duracion_s", None)),
        "metrics": {_COURSE_METRICS.get(name, name): value for name, value in metrics.items()},
        "failing": [str(failure["id"]) for failure in failures],
    }
    return record | renamed


def _entry(record: dict[str, Any]) -> Entry:
    """Take the known fields out of `record`. Raise ValueError with the name of one that is wrong."""
    mode, verdict = _take(record, "mode", str) or "eval", _take(record, "verdict", str)
    if mode not in get_args(Mode):
        raise ValueError("mode")
    if verdict is not None and verdict not in EXIT_CODES:
        raise ValueError("verdict")
    alerted = _take(record, "alerted", dict) or {}
    return Entry(
        run_id=_take(record, "run_id", str, required=True),
        suite=_take(record, "suite", str, required=True),
        time=_time(record.pop("timestamp")),
        metrics={name: value for name, value in (_take(record, "metrics", dict) or {}).items() if _is_number(value)},
        mode=mode,  # type: ignore[arg-type]
        verdict=verdict,
        version_label=_take(record, "version_label", str),
        origin=Origin(_take(record, "commit", str), _take(record, "branch", str), _take(record, "url", str)),
        model=_take(record, "model", str),
        cases=_take(record, "cases", int),
        duration_s=_take(record, "duration_s", int | float),
        limits=tuple(_limit(item) for item in _take(record, "limits", list) or () if _is_limit(item)),
        flaky=_texts(record, "flaky"),
        broken=_texts(record, "broken"),
        failing=_texts(record, "failing"),
        unused=_texts(record, "unused"),
        problems=_texts(record, "problems"),
        alerted={channel: _texts(alerted, channel) for channel in list(alerted)},
        extra=record,
    )


def _take(record: dict[str, Any], key: str, kind: Any, *, required: bool = False) -> Any:
    value = record.pop(key, None)
    if value is None and not required:
        return None
    if not isinstance(value, kind) or (isinstance(value, int | float) and not _is_number(value)):
        raise ValueError(key)
    return value


def _texts(record: dict[str, Any], key: str) -> tuple[str, ...]:
    return tuple(map(str, _take(record, key, list) or ()))


def _time(timestamp: Any) -> float:
    try:
        moment = datetime.fromisoformat(timestamp)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        datetime.fromtimestamp(seconds, UTC)  # a zone can push a date out of the calendar
    except (TypeError, ValueError, OverflowError):
        raise ValueError("timestamp") from None
    return seconds


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _LARGEST


def _is_limit(item: object) -> bool:
    """Tell whether we know this kind of limit. One that a later version adds is skipped, and the line is read."""
    if not isinstance(item, dict) or item.get("kind") not in ("min", "max", "rise"):
        return False
    return isinstance(item.get("metric"), str) and _is_number(item.get("bound"))


def _limit(item: Mapping[str, Any]) -> Limit:
    value = item["value"] if _is_number(item.get("value")) else None
    tag = None if item.get("tag") is None else str(item["tag"])
    return Limit(item["metric"], item["kind"], item["bound"], value, item.get("held") is not False, tag)
