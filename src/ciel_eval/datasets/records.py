"""Turns one record into a case, as the first release read it. Ids are made from this reading, so it must not change.

Whatever is read differently today is in `corrections`.
"""

from typing import Any

from ciel_eval.core.case import Case, Location
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.errors import UsageError
from ciel_eval.datasets.cells import (
    is_blank,
    read_checks,
    read_context,
    read_flag,
    read_reference,
    read_tags,
    read_tool_calls,
    unpacked,
)
from ciel_eval.datasets.columns import Record
from ciel_eval.datasets.conversation import Conversation, is_conversation, read_conversation
from ciel_eval.datasets.fields import field_of, precedence
from ciel_eval.datasets.promptfoo import read_assertions
from ciel_eval.datasets.yaml_text import as_typed, typed

TOOL_CALL_KEYS = ("toolcalls", "toolscalled")  # as plain names
_TAG_FIELDS = ("categoria", "dificultad")


def build_case(record: Record, location: Location) -> tuple[Case, bool]:
    """The case, with an empty id unless it has its own, and whether the record has a query."""
    fields, others, place = record.fields, record.others, str(location)
    variables = _part(fields, "vars")
    if "vars" in variables:
        raise UsageError(f"{place}: 'vars' is not a mapping; write it as vars: {{topic: whales}}")
    if variables:
        _lift_from_variables(fields, variables)
    turns, query, reply, calls, begun = conversation_of(fields, place)
    metadata = {**others, **_part(fields, "metadata")}
    tag_fields = {name: fields[name] for name in _TAG_FIELDS if name in fields and not is_blank(fields[name])}
    metadata.update(tag_fields)
    if query is None:  # only its columns can identify a row that has no query
        variables = variables or dict(metadata)
    expected = read_reference(fields.get("expected"))
    if not is_blank(fields.get("target_scores")):
        metadata["choices"], best = _choices(unpacked(fields["target_scores"]), place)
        expected = best if expected is None else expected
    recorded = fields.get("response")
    if expected is None and reply is not None:
        if calls:
            record.doubts.append(
                "the closing messages are the reference, but their calls are not; add 'expected_tools'"
            )
        expected, calls = reply, None
    elif recorded is None:
        recorded = reply
    if "tool_calls" in fields:  # only --column sets it
        calls = read_tool_calls(fields["tool_calls"])
    elif key := record.other(*TOOL_CALL_KEYS):  # the column stays in the metadata too, where prompts may use it
        calls = read_tool_calls(others[key])
    case = Case(
        id=_id(fields.get("id"), place),
        query=query or "",
        expected=expected,
        gold=read_reference(fields.get("gold")),
        context=read_context(fields.get("context")),
        turns=turns,
        vars=typed(variables, lossless=True),
        metadata=typed(metadata, lossless=True),
        tags=_tags(fields.get("tags"), metadata.get("tags"), [*tag_fields.values()]),
        critical="critical" in fields and read_flag(fields["critical"], "critical", place),
        recorded=None if recorded is None else as_typed(recorded),
        location=location,
        recorded_tools=calls,
        begun=begun,
    )
    case.checks = case_checks(fields, case, exact=False)
    return case, query is not None


def _part(fields: dict[str, Any], name: str) -> dict[str, Any]:
    """`metadata` or `vars`, with the columns mapped into it. A value that is no mapping is kept under `name`."""
    value = unpacked(fields.get(name))
    part = dict(value) if isinstance(value, dict) else {name: value} if value else {}
    prefix = f"{name}."
    for key, item in fields.items():
        if key.startswith(prefix):
            part[key.removeprefix(prefix)] = item
    return part


def _lift_from_variables(fields: dict[str, Any], variables: dict[str, Any]) -> None:
    """promptfoo keeps the question and the context among the variables."""
    for key in sorted(filter(field_of, variables), key=precedence):
        name = field_of(key)
        if name in ("query", "context") and is_blank(fields.get(name)) and not isinstance(variables[key], dict):
            fields[name] = variables[key]


def conversation_of(fields: dict[str, Any], place: str) -> Conversation:
    query = fields.get("query")
    if is_conversation(inside := unpacked(query)) and (inside is query or "role" in inside[0]):
        return read_conversation(inside, None, place)
    if isinstance(query, list | dict):
        cure = "put quotes around it, or pick a part with --column query=KEY.PART"
        raise UsageError(f"{place}: the query is neither text nor a list of messages; {cure}")
    text = None if is_blank(query) else as_typed(query)
    messages = unpacked(fields.get("messages"))
    if is_conversation(messages):
        return read_conversation(messages, text, place)
    if messages:
        raise UsageError(f"{place}: the messages are not a list; write each as {{role: user, content: TEXT}}")
    return Conversation((), text)


def _id(value: object, place: str) -> str:
    if isinstance(value, list | dict):
        raise UsageError(f"{place}: 'id' is not text; give it a name or a number")
    return "" if value is None else as_typed(value).strip()


def _choices(scores: object, place: str) -> tuple[list[str], str | tuple[str, ...]]:
    """BIG-Bench's choices, sorted so that their order gives nothing away, and the best of them."""
    scores = typed(scores)
    if not (isinstance(scores, dict) and scores and all(isinstance(score, int | float) for score in scores.values())):
        raise UsageError(f'{place}: \'target_scores\' must give each choice a number, as in {{"yes": 1, "no": 0}}')
    top = max(scores.values())
    best = tuple(choice for choice, score in scores.items() if score == top)
    return sorted(scores), best[0] if len(best) == 1 else best


def _tags(*sources: object) -> tuple[str, ...]:
    return tuple({tag: None for source in sources if source for tag in read_tags(source)})


def case_checks(fields: dict[str, Any], case: Case, *, exact: bool) -> tuple[CheckSpec, ...]:
    checks = read_checks(fields["checks"], case.place) if "checks" in fields else []
    if "assert" in fields:
        checks += read_assertions(fields["assert"], case, exact=exact)
    if fields.get("format"):
        # Naming a check turns off the default one, and a golden set holds every answer to its reference too.
        checks += [CheckSpec("accuracy")] if case.references else []
        checks.append(CheckSpec("format", as_typed(fields["format"]).strip()))
    return tuple(checks)
