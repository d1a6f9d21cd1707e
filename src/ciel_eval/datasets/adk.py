"""Rewrites the cases of Google ADK's eval files as records of our own, held to ADK's criteria."""

import math
import re
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any, NoReturn

from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import one_line
from ciel_eval.core.values import read_bool, read_share
from ciel_eval.datasets.cells import listed
from ciel_eval.datasets.conversation import is_conversation
from ciel_eval.datasets.fields import is_expectation
from ciel_eval.datasets.json_text import parse_json
from ciel_eval.datasets.nested import strict_tools_check
from ciel_eval.datasets.yaml_text import LinedMapping
from ciel_eval.files import MEGABYTE, read_text

Criteria = Mapping[str, Mapping[str, Any]]  # by name, the options of each

_TRAJECTORY, _OVERLAP, _JUDGED = "tool_trajectory_avg_score", "response_match_score", "final_response_match_v2"
_RUBRICS = ("rubric_based_final_response_quality_v1", "rubric_based_tool_use_quality_v1")
_DEFAULTS: Mapping[str, Any] = {_TRAJECTORY: 1.0, _OVERLAP: 0.8}
_MATCHES = {"EXACT": "exact", "IN_ORDER": "ordered", "ANY_ORDER": "contains"}
_MATCHES |= {str(number): match for number, match in enumerate(list(_MATCHES.values()))}
# The first is where ADK's tests look. The others are where the Agent Starter Pack keeps it, for `adk eval`.
_CONFIGURATIONS = ("test_config.json", "eval_config.json", "../eval_config.json")
_OUR_KEYS = ("tags", "critical", "checks", "known_failure", "skip", "xfail")


def is_adk_case(record: Mapping[str, Any]) -> bool:
    """Return whether the record is a case of an evalset, or of ADK's older format with `expected_tool_use`."""
    turns = record.get("conversation") or record.get("data")
    if turns and is_conversation(turns):
        return not turns[0].keys().isdisjoint(("user_content", "userContent", "expected_tool_use"))
    is_scenario = "conversation_scenario" in record or "conversationScenario" in record
    return is_scenario or ("query" in record and isinstance(record.get("expected_tool_use"), list))


def adk_criteria(evalset: Path) -> Criteria:
    """Return the criteria of the evalset's configuration, or ADK's defaults if it has none."""
    path = next((path for name in _CONFIGURATIONS if (path := evalset.parent / name).exists()), None)
    written: Any = _DEFAULTS
    if path:
        _, config = next(parse_json(read_text(path, "ADK configuration", MEGABYTE), str(path)), (0, None))
        written = _snake(config).get("criteria")
        if not isinstance(written, Mapping):
            raise UsageError(f"{path}: ADK's configuration needs a mapping under 'criteria'")
    criteria = {name: _criterion(name, value, str(path)) for name, value in written.items()}
    return {name: options for name, options in criteria.items() if options["threshold"]}


def _criterion(name: str, written: object, place: str) -> dict[str, Any]:
    if name not in (_TRAJECTORY, _OVERLAP, _JUDGED, *_RUBRICS):
        _refuse(place, f"criterion '{name}'")
    options: dict[str, Any] = _snake(written) if isinstance(written, Mapping) else {"threshold": written}
    try:
        options["threshold"] = read_share(options.get("threshold"))
        options["ignore_args"] = read_bool(options.get("ignore_args") or False)
    except ValueError as error:
        raise UsageError(f"{place}: an option of '{name}' {error}") from None
    options["match"] = _MATCHES.get(str(options.get("match_type", "EXACT")).upper())
    if options["match"] is None:
        _refuse(place, f"match_type of '{name}'")
    rubrics = [_snake(_snake(one).get("rubric_content")).get("text_property") for one in listed(options.get("rubrics"))]
    if name in _RUBRICS and not (rubrics and all(rubrics)):
        _refuse(place, f"'{name}' with no text for its rubrics")
    if options["threshold"] and _must_pass(options["threshold"], len(rubrics)) < len(rubrics):
        _refuse(place, f"'{name}' with a threshold that lets a rubric fail")
    return {**options, "rubrics": rubrics}


def from_adk(written: LinedMapping, criteria: Criteria, place: str, warnings: list[str]) -> LinedMapping:
    source = _snake(written)
    if "query" in written:  # one turn of the older format is a record much like ours
        record = copy(written)
        record.pop("expected_intermediate_agent_responses", None)  # ADK does not grade them
        turns = [{key: record.pop(key, None) for key in ("query", "reference", "expected_tool_use")}]
    else:
        record = LinedMapping(written.line)
        record.update({key: value for key, value in source.items() if key in _OUR_KEYS or is_expectation(key, value)})
        record["id"] = next((source[key] for key in ("eval_id", "case_id", "id", "name") if key in source), None)
        turns = [_snake(turn) for turn in listed(source.get("conversation") or source.get("data"))]
    for key in ("rubrics", "final_session_state"):
        if source.get(key):
            _refuse(place, f"'{key}'")
    if state := _snake(source.get("session_input") or source.get("initial_session")).get("state"):
        record["vars"] = {"state": state}
        warnings.append("ADK's session state is only offered to the target, as the variable 'state'")
    rubrics = [{"rubric": text} for options in criteria.values() for text in options["rubrics"]]
    record["checks"] = listed(record.get("checks"))
    if scenario := _snake(source.get("conversation_scenario")):
        if scenario.get("user_persona"):
            _refuse(place, "'user_persona'")
        record["query"] = scenario.get("starting_prompt")
        record["simulate"] = {"goal": scenario.get("conversation_plan"), "max_turns": 20}
        record["checks"] += rubrics
        return record
    dialogue = _dialogue(turns, criteria, rubrics, place)
    if _OVERLAP in criteria and any(turn["expected"] for turn in dialogue):
        warnings.append(
            f"ADK's '{_OVERLAP}' is read as f1_token on each turn, which does not stem words, so it is stricter"
        )
    if len(dialogue) == 1:
        record["query"] = dialogue[0].pop("say")
        record["checks"] += dialogue[0].pop("checks")
        record.update({key: value for key, value in dialogue[0].items() if value is not None})
    else:
        record["dialogue"] = dialogue
    return record


def _dialogue(turns: list[dict[str, Any]], criteria: Criteria, rubrics: list[Any], place: str) -> list[dict[str, Any]]:
    dialogue = [_turn(turn, criteria, place) for turn in turns]
    with_calls = [turn for turn in dialogue if "expected_tools" in turn]
    if with_calls:
        options = criteria[_TRAJECTORY]
        check = strict_tools_check(options["match"])
        # ADK takes the mean over all turns, in which one that allows any call counts as passed.
        must_pass = _must_pass(options["threshold"], len(dialogue)) - (len(dialogue) - len(with_calls))
        if must_pass < len(with_calls):
            check["mean"] = max(0, must_pass) / len(with_calls)
        for turn in with_calls:
            turn["checks"].insert(0, check)
    for turn in dialogue:
        turn["checks"] += rubrics
    return dialogue


def _turn(turn: Mapping[str, Any], criteria: Criteria, place: str) -> dict[str, Any]:
    for key, value in turn.items():
        is_read = key in ("reference", "expected_tool_use", "expected_intermediate_agent_responses")
        if value and not is_read and is_expectation(key, value):
            _refuse(place, f"'{key}'")
    asked = _parts(turn.get("user_content") or turn.get("query"))
    if not asked or not all(isinstance(part.get("text"), str) for part in asked):
        _refuse(place, "'user_content' that is not text")
    is_graded = criteria.keys() & {_OVERLAP, _JUDGED}
    expected = _text(_parts(turn.get("final_response") or turn.get("reference"))) if is_graded else ""
    read: dict[str, Any] = {"say": _text(asked), "expected": expected or None, "checks": []}
    uses, options = _tool_uses(turn), criteria.get(_TRAJECTORY)
    if options and (uses or options["match"] == "exact"):  # under ADK's other matches, an empty list allows any call
        read["expected_tools"] = [
            {
                "name": use.get("name") or use.get("tool_name"),
                "arguments": None if options["ignore_args"] else use.get("args") or use.get("tool_input") or {},
            }
            for use in map(_snake, uses)
        ]
    if expected and _OVERLAP in criteria:
        read["checks"].append(f"f1_token:{criteria[_OVERLAP]['threshold']}")
    if expected and _JUDGED in criteria:
        read["checks"].append("judged_correctness")
    return read


def _tool_uses(turn: Mapping[str, Any]) -> list[Any]:
    data = _snake(turn.get("intermediate_data"))
    parts = [part for event in listed(data.get("invocation_events")) for part in _parts(_snake(event).get("content"))]
    in_events = [part["function_call"] for part in parts if part.get("function_call")]
    return [*listed(turn.get("expected_tool_use")), *listed(data.get("tool_uses")), *in_events]


def _must_pass(threshold: float, of: int) -> int:
    return math.ceil(threshold * of - 1e-9)


def _parts(content: object) -> list[dict[str, Any]]:
    """Return the parts of a message, less the model's thoughts. Plain text is one part."""
    parts = [{"text": content}] if isinstance(content, str) else map(_snake, listed(_snake(content).get("parts")))
    return [part for part in parts if str(part.get("thought")).lower() != "true"]


def _text(parts: list[dict[str, Any]]) -> str:
    return "\n".join(str(part["text"]) for part in parts if part.get("text"))


def _snake(value: object) -> dict[str, Any]:
    """Return the mapping with its keys in snake case, as ADK also writes camel case. Empty for any other value."""
    items = value.items() if isinstance(value, Mapping) else ()
    return {re.sub("(?=[A-Z])", "_", key).lower(): item for key, item in items}


def _refuse(place: str, what: str) -> NoReturn:
    raise UsageError(
        f"{place}: ADK's {one_line(what, 120)} has no counterpart here; remove it, or write a check for it"
    )
