"""Reads the records of LangSmith, Braintrust, agentevals and pydantic-evals, which keep a task's values in `inputs`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ciel_eval.core.case import Case
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.steps import final_text, split_turns
from ciel_eval.core.text import one_line
from ciel_eval.core.values import read_number
from ciel_eval.datasets.cells import is_blank, listed, unpacked
from ciel_eval.datasets.columns import Record
from ciel_eval.datasets.conversation import as_messages, is_conversation, read_steps
from ciel_eval.datasets.fields import EXPECTED_CALLS, field_of, is_expectation, plain
from ciel_eval.datasets.yaml_text import as_typed, typed

_CALLS_IN_OUTPUTS = (*EXPECTED_CALLS, "trajectory", "expectedsteps", "toolcalls")


def named_inputs(record: Record) -> Any:
    """Return what the task is given, in a record that has no query; None for any other record."""
    if not record.fields.keys().isdisjoint(("query", "messages", "vars")):
        return None
    key = record.other("inputs")
    return unpacked(record.others[key]) if key else record.fields.get("vars.inputs")


def lift_nested(record: Record, inputs: Any) -> bool:
    """Fill the record's fields from its inputs and outputs. Return whether the inputs now identify the case."""
    fields, before = record.fields, dict(record.fields)
    is_nested = not is_blank(inputs)
    asked = inputs
    if isinstance(inputs, dict):
        contexts = [value for key, value in inputs.items() if field_of(key) == "context"]
        if len(contexts) == 1 and is_blank(fields.get("context")):
            fields["context"] = contexts[0]
        asked = _only({key: value for key, value in inputs.items() if field_of(key) != "context"}, "query", "messages")
    if is_nested and (query := asked if isinstance(asked, str) else as_messages(asked)):
        fields["query"] = query
    _lift_outputs(record, is_nested=is_nested or "inputs" in record.remainders)
    return is_nested and any(value is not before.get(name) for name, value in fields.items() if name != "response")


def _lift_outputs(record: Record, *, is_nested: bool) -> None:
    """Read LangSmith's `outputs`: the reference in a dataset, and the answer in an experiment that has another."""
    reference_key = record.keys.get("referenceoutputs") or (record.keys.get("outputs") if is_nested else None)
    if reference_key is None:
        return
    fields = record.fields
    has_reference = not (is_blank(fields.get("expected")) and is_blank(fields.get("gold")))
    outputs = unpacked(record.others.get(reference_key, record.remainders.get(reference_key)))
    if not (has_reference and plain(reference_key) == "outputs" and reference_key in record.others):
        _lift_reference(record, reference_key, outputs, has_reference=has_reference)
        answer_key = record.other("outputs") if plain(reference_key) != "outputs" else None
        outputs = unpacked(record.others[answer_key]) if answer_key else None
    if fields.get("response") is None and (answer := _answer_in(outputs)) is not None:
        fields["response"] = answer


def _lift_reference(record: Record, key: str, outputs: Any, *, has_reference: bool) -> None:
    messages = as_messages(outputs.get("messages") if isinstance(outputs, dict) else outputs) or []
    record.applied.add(key)
    if any(message.get("tool_calls") for message in messages):
        _lift_reference_run(record, key, messages)
        return
    parts = dict(outputs) if isinstance(outputs, dict) else {}
    for name in [name for name in parts if not field_of(name)]:
        if plain(name) in _CALLS_IN_OUTPUTS and isinstance(parts[name], list) and "expected_tools" not in record.fields:
            record.fields["expected_tools"], record.headers["expected_tools"] = parts.pop(name), name
        elif is_expectation(name, parts[name]) and (has_reference or len(parts) > 1):
            record.leave_unread(f"{key}.{name}")
    if has_reference:
        return
    if (reference := _answer_in(parts if isinstance(outputs, dict) else outputs)) is not None:
        record.fields["expected"] = reference
    elif parts or (outputs and not isinstance(outputs, dict)):
        record.unread[key] = f"'{key}' is not read as the reference; pick it, or a part, with --column expected=PATH"


def _lift_reference_run(record: Record, key: str, messages: list[dict[str, Any]]) -> None:
    """Expect the run's calls as agentevals does: with equal arguments, and those of one message in any order."""
    try:
        steps = read_steps(messages)
    except ValueError as error:
        record.unread[key] = f"in '{key}', {error}"
        return
    fields = record.fields
    record.others.pop(key, None)  # a target must not be shown it
    if "expectedtools" in record.keys:
        return
    if is_parallel := any(len(listed(message.get("tool_calls"))) > 1 for message in messages):
        record.warnings.append(
            "the reference makes several calls in one message, so the order of all its calls is left free"
        )
    calls = [step for turn in split_turns(steps)[-1:] for step in turn if step.kind == "tool"]
    fields["expected_tools"] = [{"name": call.name, "arguments": call.arguments or {}} for call in calls]
    check = strict_tools_check("unordered" if is_parallel else "exact")
    fields["checks"] = [*listed(unpacked(fields.get("checks"))), check]
    users = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if users and "inputs" not in record.keys and fields.keys().isdisjoint(("query", "messages")):
        fields["messages"] = messages[: users[-1] + 1]


def strict_tools_check(match: str) -> dict[str, Any]:
    """Return the check of agentevals and of ADK, which both want equal arguments and count a failed call."""
    return {"name": "tools", "match": match, "arguments": "exact", "include_failed": True}


def _answer_in(outputs: object) -> Any:
    """Return the one value that is an answer, or the text of its messages. None where there is a choice."""
    value = _only(outputs, "expected", "response") if isinstance(outputs, dict) else as_messages(outputs)
    if messages := as_messages(value) or (as_messages([value]) if isinstance(value, dict) else None):
        try:
            return final_text(read_steps(messages)) or None
        except ValueError:
            return None
    return None if is_blank(value) or is_conversation(value) else value


def _only(values: Mapping[str, Any], *fields: str) -> Any:
    """Return the one value named like one of `fields`, or the only value of all. None where there is a choice."""
    candidates = [value for key, value in values.items() if field_of(key) in fields] or list(values.values())
    return candidates[0] if len(candidates) == 1 else None


def evaluator_checks(record: Record, shared: Sequence[Any], case: Case) -> Iterator[CheckSpec]:
    """Yield the checks for pydantic-evals' `evaluators`: the dataset's, then the record's own."""
    own = record.others.get("evaluators")
    if isinstance(own, list):
        record.applied.add("evaluators")
    for written in (*shared, *(own if isinstance(own, list) else ())):
        name, given = next(iter(written.items())) if isinstance(written, dict) and written else (written, {})
        try:
            yield from _evaluator(str(name), given if isinstance(given, dict) else {"value": given}, case)
        except ValueError:
            cure = "remove it, and write a check in its place"
            record.unread["evaluators"] = f"the evaluator '{one_line(str(name), 60)}' has no counterpart here; {cure}"


def _evaluator(name: str, options: Mapping[str, Any], case: Case) -> list[CheckSpec]:
    """Return the checks that stand for an evaluator. Raise ValueError if none can."""
    value = next((options[key] for key in ("value", "rubric", "seconds", "type_name") if key in options), None)
    match name:
        case "EqualsExpected":
            return [CheckSpec("exact_match")] if case.references else []
        case "Equals" if value is not None:
            return [CheckSpec("exact_match", as_typed(value), {"case_sensitive": True})]
        case "Contains" if isinstance(value, str):
            case_sensitive = typed(options.get("case_sensitive", True))
            return [CheckSpec("contains", str(value), {"case_sensitive": case_sensitive, "verbatim": True})]
        case "Contains" if isinstance(value, dict):
            return [CheckSpec("json_fields", options={"reference": typed(value)})]
        case "LLMJudge" if isinstance(value, str):
            return [CheckSpec("rubric", str(value))]
        case "MaxDuration":
            return [CheckSpec("latency", f"{1000 * read_number(value):g}")]
        case "IsInstance" if value == "str":  # every answer is text
            return []
    raise ValueError(name)
