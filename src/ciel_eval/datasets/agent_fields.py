"""Reads the fields for agents, retrieval and known failures.

Older files may use these names for metadata. So a field takes effect only when its value has the field's shape, and a
near miss is a warning. A reader returns None for a value that is plainly something else, and raises ValueError, quoting
no value, for a near miss.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from ciel_eval.core.case import Case, DialogueTurn, ExpectedCall, Simulation
from ciel_eval.core.steps import Step, final_text, parse_arguments
from ciel_eval.core.text import one_line
from ciel_eval.core.values import read_bool, read_whole
from ciel_eval.datasets.cells import is_blank, printed_list, read_checks, read_context, read_reference, unpacked
from ciel_eval.datasets.columns import Record
from ciel_eval.datasets.conversation import is_conversation, read_steps
from ciel_eval.datasets.fields import AGENT_FIELDS, plain
from ciel_eval.datasets.yaml_text import typed

_Value = TypeVar("_Value")
_PLAIN_NAMES = frozenset((*map(plain, AGENT_FIELDS), "referencecontexts", "referencecontextids"))
_NOTHING = ("", "na", "none", "null", "nan")  # what a sheet holds in the rows that have no mark
_TURN_KEYS = ("say", "expected", "checks", "expected_tools", "note")
_DEEPEVAL_KEYS = ("inputparameters", "output", "description", "reasoning")


def has_any(record: Record) -> bool:
    return not (_PLAIN_NAMES.isdisjoint(record.keys) and record.fields.keys().isdisjoint(AGENT_FIELDS))


def take_script(record: Record, place: str, *, recorded: bool) -> dict[str, Any]:
    """Takes out of the record what is settled before a case gets its id, and returns it as fields of the case.

    A mark or a transcript must not reach the metadata, by which some cases are identified.
    """
    asks = not (is_blank(record.fields.get("query")) and is_blank(record.fields.get("messages")))
    taken: dict[str, Any] = {"known_failure": _read(record, "known_failure", _reason, take=True)}
    if dialogue := _read(record, "dialogue", lambda value: _dialogue(value, record, place, asks=asks), take=True):
        taken["dialogue"], record.fields["query"] = dialogue, dialogue[0].say
    elif simulation := _read(record, "simulate", _simulation, take=True):
        taken["simulate"] = simulation
        if not asks:
            record.fields["query"] = ""
    if recorded and (steps := _read(record, "transcript", _transcript, take=True)):
        taken |= {"recorded_steps": steps, "recorded": final_text(steps)}
        if not asks and record.fields.get("query") != "" and not dialogue and steps[0].kind == "user":
            record.fields["query"] = steps[0].text
    return taken


def with_expectations(case: Case, record: Record) -> Case:
    """These columns stay in the metadata too, where older prompts and Python checks look for them."""
    passages = _read(record, "expected_context", _passages)
    if passages is None and (key := record.other("referencecontexts", "referencecontextids")):
        passages = _passages(record.others[key])
    elif passages is None and plain(record.headers.get("context", "")) == "referencecontexts":
        passages = case.context
    return replace(
        case,
        expected_tools=_read(record, "expected_tools", lambda value: _expected_calls(value, record)),
        tool_results=_read(record, "tool_results", _tool_results) or {},
        expected_context=passages,
    )


def _read(record: Record, name: str, read: Callable[[Any], _Value | None], *, take: bool = False) -> _Value | None:
    key = None if name in record.fields else record.other(plain(name))
    if is_blank(written := record.fields.get(name) if key is None else record.others[key]):
        return None
    try:
        value = read(unpacked(written))
    except ValueError as error:
        record.doubts.append(f"'{key or name}' is not applied: {error}")
        record.applied.add(key or name)
        return None
    if key and value is not None:
        record.applied.add(key)
        if take:
            del record.others[key]
    return value


def _reason(value: object) -> str | None:
    if not isinstance(value, str):
        raise ValueError("it must be a text that gives the reason")
    with suppress(ValueError):
        return "no reason is given" if read_bool(value) else None
    return None if plain(value) in _NOTHING else value.strip()


def _expected_calls(value: object, record: Record) -> tuple[ExpectedCall, ...]:
    if not isinstance(items := printed_list(value) if isinstance(value, str) else value, list):
        raise ValueError("it must be a list, such as [refund]")
    return tuple(_expected_call(item, record) for item in items)


def _expected_call(item: object, record: Record) -> ExpectedCall:
    call: Any = item if isinstance(item, dict) else {"name": item}
    call = call["function"] if isinstance(call.get("function"), dict) else call
    if not isinstance(call.get("name"), str) or not call["name"].strip():
        raise ValueError("each call must be a name, or {name, arguments}")
    for key in call:
        if key not in ("name", "arguments", "args", "id", "type") and plain(key) not in _DEEPEVAL_KEYS:
            raise ValueError(f"a call has the key '{one_line(key, 40)}'; write it as {{name, arguments}}")
        if plain(key) == "inputparameters" and call[key]:
            cure = "to compare them, call them 'arguments'"
            record.doubts.append(f"as in DeepEval, the '{key}' of an expected tool are not compared; {cure}")
    written = call.get("arguments", call.get("args"))
    arguments = parse_arguments(written) if isinstance(written, str) else typed(written)
    if not isinstance(arguments, dict | None):
        raise ValueError("a call's arguments must be a mapping")
    return ExpectedCall(call["name"].strip(), arguments)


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
            read_reference(turn.get("expected")),
            tuple(read_checks(turn.get("checks"), place)),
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
    items = printed_list(value)
    return read_context(value if items is None else items)
