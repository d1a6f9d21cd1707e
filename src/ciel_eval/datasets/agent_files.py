"""Rewrites ADK's evalsets and agentevals' reference messages as records of our own, each with its tool's meaning."""

import re
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any, NoReturn

from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import one_line
from ciel_eval.core.values import read_bool, read_share
from ciel_eval.datasets.cells import listed
from ciel_eval.datasets.conversation import is_conversation, read_steps
from ciel_eval.datasets.fields import field_of
from ciel_eval.datasets.json_text import parse_json
from ciel_eval.datasets.yaml_text import LinedMapping
from ciel_eval.files import MEGABYTE, read_text

_TRAJECTORY, _OVERLAP, _JUDGED = "tool_trajectory_avg_score", "response_match_score", "final_response_match_v2"
_ADK_DEFAULTS: Mapping[str, Any] = {_TRAJECTORY: 1.0, _OVERLAP: 0.8}
_ADK_MATCHES = {"EXACT": "exact", "IN_ORDER": "ordered", "ANY_ORDER": "contains"}
_ADK_MATCHES |= {str(number): match for number, match in enumerate(list(_ADK_MATCHES.values()))}


def is_adk_case(record: Mapping[str, Any]) -> bool:
    return ("eval_id" in record or "evalId" in record) and not _snake(record).keys().isdisjoint(
        ("conversation", "conversation_scenario")
    )


def adk_criteria(file: str) -> Mapping[str, Mapping[str, Any]]:
    """From the test_config.json beside the evalset, as ADK finds it; each criterion with its `threshold`."""
    path = Path(file).with_name("test_config.json")
    written: Any = _ADK_DEFAULTS
    if path.exists():
        _, config = next(parse_json(read_text(path, "ADK configuration", MEGABYTE), str(path)), (0, None))
        written = _snake(config).get("criteria")
        if not isinstance(written, Mapping):
            raise UsageError(f"{path}: ADK's configuration needs a mapping under 'criteria'")
    criteria = {}
    for name, value in written.items():
        if name not in (_TRAJECTORY, _OVERLAP, _JUDGED):
            _refuse(str(path), f"criterion '{name}'")
        criteria[name] = options = _snake(value) if isinstance(value, Mapping) else {"threshold": value}
        try:
            options["threshold"] = read_share(options.get("threshold"))
            options["ignore_args"] = read_bool(options.get("ignore_args") or False)
        except ValueError as error:
            raise UsageError(f"{path}: an option of '{name}' {error}") from None
        if str(options.get("match_type", "EXACT")).upper() not in _ADK_MATCHES:
            _refuse(str(path), f"match_type of '{name}'")
    return {name: options for name, options in criteria.items() if options["threshold"]}


def from_adk(written: LinedMapping, criteria: Mapping[str, Any], place: str, doubts: list[str]) -> LinedMapping:
    source = _snake(written)
    record = LinedMapping(written.line)
    record["id"] = source["eval_id"]
    for key in ("rubrics", "final_session_state"):
        if source.get(key):
            _refuse(place, f"'{key}'")
    if state := _snake(source.get("session_input")).get("state"):
        record["vars"] = {"state": state}
        doubts.append("ADK's session state is only offered to the target, as the variable 'state'")
    if scenario := _snake(source.get("conversation_scenario")):
        if scenario.get("user_persona"):
            _refuse(place, "'user_persona'")
        record["query"] = scenario.get("starting_prompt")
        record["simulate"] = {"goal": scenario.get("conversation_plan"), "max_turns": 20}
        return record
    turns = [_adk_turn(_snake(turn), criteria, place) for turn in listed(source.get("conversation"))]
    if len(turns) > 1 and _TRAJECTORY in criteria and criteria[_TRAJECTORY]["threshold"] < 1:
        _refuse(place, f"'{_TRAJECTORY}' below 1, a mean over turns,")
    if _OVERLAP in criteria and any(turn["expected"] for turn in turns):
        doubts.append(
            f"ADK's '{_OVERLAP}' is read as f1_token on each turn, which does not stem words, so it is stricter"
        )
    if len(turns) == 1:
        record["query"] = turns[0].pop("say")
        record.update(turns[0])
    else:
        record["dialogue"] = turns
    return record


def _adk_turn(turn: Mapping[str, Any], criteria: Mapping[str, Any], place: str) -> dict[str, Any]:
    if turn.get("rubrics"):
        _refuse(place, "'rubrics'")
    data = _snake(turn.get("intermediate_data"))
    parts = [part for event in listed(data.get("invocation_events")) for part in _parts(_snake(event).get("content"))]
    uses = listed(data.get("tool_uses")) + [part["function_call"] for part in parts if part.get("function_call")]
    asked = _parts(turn.get("user_content"))
    if not asked or not all(isinstance(part.get("text"), str) for part in asked):
        _refuse(place, "'user_content' that is not text")
    expected = "\n".join(str(part["text"]) for part in _parts(turn.get("final_response")) if part.get("text")) or None
    expected = expected if criteria.keys() & {_OVERLAP, _JUDGED} else None
    read: dict[str, Any] = {"say": "\n".join(part["text"] for part in asked), "expected": expected, "checks": []}
    options = criteria.get(_TRAJECTORY)
    match = options and _ADK_MATCHES[str(options.get("match_type", "EXACT")).upper()]
    if options and (uses or match == "exact"):  # under ADK's other matches, an empty list allows any call
        read["expected_tools"] = [
            {"name": use.get("name"), "arguments": None if options["ignore_args"] else use.get("args") or {}}
            for use in map(_snake, uses)
        ]
        read["checks"].append(_tools_check(str(match)))
    if expected and _OVERLAP in criteria:
        read["checks"].append(f"f1_token:{criteria[_OVERLAP]['threshold']}")
    if expected and _JUDGED in criteria:
        read["checks"].append("judged_correctness")
    return read


def _parts(content: object) -> list[dict[str, Any]]:
    return [_snake(part) for part in listed(_snake(content).get("parts"))]


def _snake(value: object) -> dict[str, Any]:
    """ADK writes keys in snake case or in camel case."""
    items = value.items() if isinstance(value, Mapping) else ()
    return {re.sub("(?=[A-Z])", "_", key).lower(): item for key, item in items}


def _refuse(place: str, what: str) -> NoReturn:
    raise UsageError(
        f"{place}: ADK's {one_line(what, 120)} has no counterpart here; remove it, or write a check for it"
    )


def _tools_check(match: str) -> dict[str, Any]:
    """Both tools want equal arguments, and count a call that failed."""
    return {"name": "tools", "match": match, "arguments": "exact", "include_failed": True}


def reference_messages(record: Mapping[str, Any]) -> Any:
    """agentevals' reference run, as it is kept in code or in a LangSmith dataset; None for any other record."""
    if "expected_tools" in record or ("reference_outputs" not in record and "outputs" not in record):
        return None
    written = record.get("reference_outputs") or ("inputs" in record and record.get("outputs"))
    messages: Any = written.get("messages") if isinstance(written, Mapping) else written
    return messages if is_conversation(messages) and any(message.get("tool_calls") for message in messages) else None


def from_agentevals(written: LinedMapping, place: str, doubts: list[str]) -> LinedMapping:
    """Its default is the same calls with equal arguments, where those of one message may come in any order."""
    messages = reference_messages(written)
    try:
        steps = read_steps(messages)
    except ValueError as error:
        raise UsageError(f"{place}: in the reference, {error}") from None
    asking = max((index for index, step in enumerate(steps) if step.kind == "user"), default=-1)
    parallel = any(len(listed(message.get("tool_calls"))) > 1 for message in messages)
    if parallel:
        doubts.append("the reference makes several calls in one message, so the order of all its calls is left free")
    record = copy(written)
    del record["reference_outputs" if written.get("reference_outputs") else "outputs"]
    calls = [step for step in steps[asking + 1 :] if step.kind == "tool"]
    record["expected_tools"] = [{"name": call.name, "arguments": call.arguments or {}} for call in calls]
    record["checks"] = [*listed(written.get("checks")), _tools_check("unordered" if parallel else "exact")]
    if asking >= 0 and not any(key == "inputs" or field_of(key) in ("query", "messages") for key in written):
        users = [index for index, message in enumerate(messages) if message.get("role") in ("user", "human")]
        record["messages"] = messages[: max(users, default=0) + 1]
    return record
