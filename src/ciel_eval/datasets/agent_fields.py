"""Reads the fields for agents, retrieval and known failures.

A file may use these names for metadata. So a field takes effect only when its value has the field's shape. A reader
returns None for a value that is plainly something else, and raises ValueError, quoting no value, for a near miss.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from ciel_eval.core.case import DialogueTurn, ExpectedCall, Simulation
from ciel_eval.core.steps import Step, final_text, parse_arguments
from ciel_eval.core.text import one_line
from ciel_eval.core.values import read_bool, read_whole
from ciel_eval.datasets import cells
from ciel_eval.datasets.cells import is_blank, unpacked
from ciel_eval.datasets.columns import Record
from ciel_eval.datasets.conversation import is_conversation, read_steps
from ciel_eval.datasets.fields import AGENT_FIELDS, EXPECTED_CALLS, TRAJECTORIES, plain
from ciel_eval.datasets.yaml_text import typed

_Value = TypeVar("_Value")
_OTHER_NAMES = {
    "expected_tools": EXPECTED_CALLS,
    "expected_context": ("referencecontexts", "referencecontextids"),
    "known_failure": ("xfail",),
}
_PLAIN_NAMES = frozenset(map(plain, AGENT_FIELDS)).union(*_OTHER_NAMES.values())
_NOTHING = ("", "na", "none", "null", "nan")  # what a sheet holds in the rows that have no mark
_TURN_KEYS = ("say", "expected", "checks", "expected_tools", "note")
_CALL_KEYS = ("name", "arguments", "args", "id", "type", "tool_name", "tool_input")
_DEEPEVAL_KEYS = ("inputparameters", "output", "description", "reasoning")


def read_agent_fields(record: Record, place: str, *, recorded: bool) -> dict[str, Any]:
    """Return the record's agent fields as fields of a case, and set its query if one of them holds it."""
    fields = record.fields
    if _PLAIN_NAMES.isdisjoint(record.keys) and fields.keys().isdisjoint(AGENT_FIELDS):
        return {}
    read: dict[str, Any] = {
        "expected_tools": _read(record, "expected_tools", lambda value: _expected_calls(value, record)),
        "tool_results": _read(record, "tool_results", _tool_results) or {},
        "expected_context": _read(record, "expected_context", _passages),
        "known_failure": _read(record, "known_failure", _reason, take=True),
    }
    header = plain(record.headers.get("expected_tools", ""))
    read["tools_in_order"] = bool(read["expected_tools"]) and header in (*TRAJECTORIES, "trajectory", "expectedsteps")
    asks = not (is_blank(fields.get("query")) and is_blank(fields.get("messages")))
    if dialogue := _read(record, "dialogue", lambda value: _dialogue(value, record, place, asks=asks), take=True):
        read["dialogue"], fields["query"] = dialogue, dialogue[0].say
    elif simulation := _read(record, "simulate", _simulation, take=True):
        read["simulate"] = simulation
        if not asks:
            fields["query"] = ""
    if recorded and (steps := _read(record, "transcript", _transcript, take=True)):
        read |= {"recorded_steps": steps, "recorded": final_text(steps)}
        if not asks and fields.get("query") != "" and not dialogue and steps[0].kind == "user":
            fields["query"] = steps[0].text
    return read


def is_skipped(record: Record) -> bool:
    """Return whether `skip` holds a word for yes. A number or any other text there is metadata."""
    key = record.other("skip")
    return key is not None and str(record.others[key]).strip().lower() in ("true", "yes", "y", "x")


def _read(record: Record, name: str, read: Callable[[Any], _Value | None], *, take: bool = False) -> _Value | None:
    """Read one field. With `take`, remove it from the metadata, by which some cases are identified."""
    keys = () if name in record.fields else map(record.other, (plain(name), *_OTHER_NAMES.get(name, ())))
    key = next((key for key in keys if key and not is_blank(record.others[key])), None)
    if is_blank(written := record.fields.get(name) if key is None else record.others[key]):
        return None
    header = record.headers.setdefault(name, key or name)
    try:
        value = read(unpacked(written))
    except ValueError as error:
        problem = f"'{header}' is not applied: {error}"
        record.applied.add(header)
        if name == "expected_tools" or _has_our_keys(unpacked(written)):
            record.unread[header] = problem
        else:
            record.warnings.append(problem)
        return None
    if key and value is not None:
        record.applied.add(key)
        if take and plain(key) == plain(name):
            del record.others[key]
    return value


def _has_our_keys(value: object) -> bool:
    """Return whether it was plainly meant as a dialogue or a simulation, which must not be dropped."""
    return any(isinstance(item, dict) and item.keys() & {"say", "goal"} for item in cells.listed(value))


def _reason(value: object) -> str | None:
    if not isinstance(value, str):
        raise ValueError("it must be a text that gives the reason")
    with suppress(ValueError):
        return "no reason is given" if read_bool(value) else None
    return None if plain(value) in _NOTHING else value.strip()


def _expected_calls(value: object, record: Record) -> tuple[ExpectedCall, ...]:
    if not isinstance(items := cells.printed_list(value) if isinstance(value, str) else value, list):
        raise ValueError("it must be a list, such as [refund]")
    return tuple(_expected_call(item, record) for item in items)


def _expected_call(item: object, record: Record) -> ExpectedCall:
    call = cells.call_fields(item)
    if not isinstance(name := call.get("name", call.get("tool_name")), str) or not name.strip():
        raise ValueError("each call must be a name, or {name, arguments}")
    for key in call:
        if key not in _CALL_KEYS and plain(key) not in _DEEPEVAL_KEYS:
            raise ValueError(f"a call has the key '{one_line(key, 40)}'; write it as {{name, arguments}}")
        if plain(key) == "inputparameters" and call[key]:
            cure = "to compare them, call them 'arguments'"
            record.warnings.append(f"as in DeepEval, the '{key}' of an expected tool are not compared; {cure}")
    written = call.get("arguments", call.get("args", call.get("tool_input")))
    arguments = parse_arguments(written) if isinstance(written, str) else typed(written)
    if not isinstance(arguments, dict | None):
        raise ValueError("a call's arguments must be a mapping")
    return ExpectedCall(name.strip(), arguments)


def _dialogue(value: object, record: Record, place: str, *, asks: bool) -> tuple[DialogueTurn, ...] | None:
    if not isinstance(value, list):
        return None
    if not value or not all(isinstance(turn, dict) and isinstance(turn.get("say"), str) for turn in value):
        raise ValueError("each turn must be a mapping with a text under 'say'")
    if unknown := [key for turn in value for key in turn if key not in _TURN_KEYS]:
        raise ValueError(f"a turn has the key '{one_line(unknown[0], 40)}'; use {', '.join(_TURN_KEYS)}")
    if asks:
        raise ValueError("the case has a query too; make that the first turn's 'say'")
    return tuple(
        DialogueTurn(
            str(turn["say"]),
            cells.read_reference(turn.get("expected")),
            tuple(cells.read_checks(turn.get("checks"), place)),
            None if turn.get("expected_tools") is None else _expected_calls(turn["expected_tools"], record),
        )
        for turn in value
    )


def _simulation(value: object) -> Simulation:
    if not (isinstance(value, dict) and isinstance(value.get("goal"), str) and value.keys() <= {"goal", "max_turns"}):
        raise ValueError("write it as {goal: TEXT, max_turns: 10}")
    if value.get("max_turns") is None:
        return Simulation(str(value["goal"]))
    try:
        return Simulation(str(value["goal"]), read_whole(value["max_turns"], 1, 1000))
    except ValueError:
        raise ValueError("its 'max_turns' must be a whole number from 1 to 1,000") from None


def _transcript(value: Any) -> tuple[Step, ...] | None:
    return read_steps(value) if is_conversation(value) else None


def _tool_results(value: object) -> dict[str, Any] | None:
    if isinstance(value, list):
        raise ValueError("it must be a mapping, such as {get_order: shipped}")
    return typed(value, lossless=True) if isinstance(value, dict) else None


def _passages(value: object) -> tuple[str, ...] | None:
    items = cells.printed_list(value)
    return cells.read_context(value if items is None else items)
