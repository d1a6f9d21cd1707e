"""Turns one record into a case."""

from dataclasses import replace
from typing import Any

from ciel_eval.core.case import Case, ExpectedCall, Location, Message
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.errors import UsageError
from ciel_eval.datasets import cells
from ciel_eval.datasets.agent_fields import read_agent_fields
from ciel_eval.datasets.assertions import read_assertions
from ciel_eval.datasets.cells import is_blank, unpacked
from ciel_eval.datasets.columns import Record
from ciel_eval.datasets.conversation import Conversation, conversation_of
from ciel_eval.datasets.documents import Shared
from ciel_eval.datasets.fields import TOOL_CALL_KEYS, field_of, plain, precedence
from ciel_eval.datasets.nested import evaluator_checks, lift_nested, named_inputs
from ciel_eval.datasets.references import settle_reference
from ciel_eval.datasets.yaml_text import Unquoted, as_typed, typed

_TAG_FIELDS = ("categoria", "dificultad")


def build_case(record: Record, location: Location, shared: Shared, *, recorded: bool = False) -> tuple[Case, bool]:
    """Return the case, with an empty id unless it has its own, and whether the record has a query.

    Only for `recorded` answers is a `transcript` more than metadata.
    """
    fields, place = record.fields, str(location)
    settle_reference(record, place)
    inputs = named_inputs(record)
    is_lifted = lift_nested(record, inputs)
    agent_fields = read_agent_fields(record, place, recorded=recorded)
    variables = _variables(record, place)
    conversation = conversation_of(fields, place)

    tag_fields = {name: fields[name] for name in _TAG_FIELDS if not is_blank(fields.get(name))}
    metadata = {**record.others, **_part(fields, "metadata"), **tag_fields}
    if is_lifted:
        variables[record.other("inputs") or "inputs"] = inputs
    elif conversation.query is None:  # only its columns can identify a row that has no query
        variables = variables or dict(metadata)
    instructions = [Message("system", shared.instructions)] if shared.instructions else []
    case = Case(
        id=_id(fields.get("id"), place),
        query=conversation.query or "",
        gold=cells.read_reference(fields.get("gold")),
        turns=(*instructions, *conversation.turns),
        begun=conversation.begun,
        vars=typed(variables, lossless=True),
        tags=_tags(fields.get("tags"), metadata.get("tags"), [*tag_fields.values()]),
        critical="critical" in fields and cells.read_flag(fields["critical"], "critical", place),
        location=location,
        **agent_fields,
    )
    _read_answers(case, record, conversation, metadata)
    case.context = _context(record, metadata, is_recorded=case.recorded is not None)
    if case.expected_context is None and plain(record.headers.get("context", "")) == "referencecontexts":
        case.expected_context = case.context
    named = inputs if isinstance(inputs, dict) else {}
    case.metadata = typed({**_remainders(record), **named, **metadata}, lossless=True)
    case.checks = (*_checks(fields, case), *evaluator_checks(record, shared.evaluators, case))
    return case, conversation.query is not None


def _variables(record: Record, place: str) -> dict[str, Any]:
    """Return the record's `vars`. promptfoo keeps the query and the context there, so those fill their fields."""
    variables = _part(record.fields, "vars")
    if "vars" in variables:
        raise UsageError(f"{place}: 'vars' is not a mapping; write it as vars: {{topic: whales}}")
    for key in sorted(filter(field_of, variables), key=precedence):
        name = field_of(key)
        if name in ("query", "context") and is_blank(record.fields.get(name)) and not isinstance(variables[key], dict):
            record.fields[name] = variables[key]
    return variables


def _part(fields: dict[str, Any], name: str) -> dict[str, Any]:
    """Return `metadata` or `vars`, with the columns mapped into it. A value that is no mapping goes under `name`."""
    value = unpacked(fields.get(name))
    part = dict(value) if isinstance(value, dict) else {name: value} if value else {}
    prefix = f"{name}."
    for key, item in fields.items():
        if key.startswith(prefix):
            part[key.removeprefix(prefix)] = item
    return part


def _remainders(record: Record) -> dict[str, Any]:
    """Return, as metadata, the rest of each mapping that a --column path reaches into."""
    values: dict[str, Any] = {}
    for root, rest in record.remainders.items():
        values = (rest if field_of(root) in ("metadata", "vars") else {root: rest}) | values
    return values


def _read_answers(case: Case, record: Record, conversation: Conversation, metadata: dict[str, Any]) -> None:
    """Set what is expected and what was recorded. A conversation's ending is the reference, if none is given."""
    fields = record.fields
    case.expected = cells.read_reference(fields.get("expected"))
    if not is_blank(fields.get("target_scores")):
        metadata["choices"], best = _choices(unpacked(fields["target_scores"]), case.place)
        case.expected = best if case.expected is None else case.expected
    answer, calls = fields.get("response"), conversation.tool_calls
    if case.expected is None and conversation.reply is not None:
        if calls and case.expected_tools is None:
            case.expected_tools = tuple(ExpectedCall(*call) for call in calls)
        case.expected, calls = conversation.reply, None
    elif answer is None:
        answer = conversation.reply
    if "tool_calls" in fields:  # only --column sets it
        calls = cells.read_tool_calls(fields["tool_calls"])
    elif key := record.other(*TOOL_CALL_KEYS):  # the column stays in the metadata too, where prompts may use it
        calls = cells.read_tool_calls(record.others[key])
    case.recorded_tools = calls
    if case.recorded_steps is None:
        case.recorded = as_typed(answer) if answer is not None else "" if calls else None
    if case.tools_in_order and case.expected_tools:
        case.expected_tools = _still_to_make(case.expected_tools, (*case.turns, *case.begun))


def _still_to_make(trajectory: tuple[ExpectedCall, ...], history: tuple[Message, ...]) -> tuple[ExpectedCall, ...]:
    """Return the trajectory, which covers the whole conversation, less the calls that the history made."""
    made = 0
    for call in (call for message in history for call in message.calls):
        as_made = ExpectedCall(call.name or "", call.arguments or {})
        made += trajectory[made : made + 1] in ((as_made,), (replace(as_made, arguments=None),))
    return trajectory[made:]


def _context(record: Record, metadata: dict[str, Any], *, is_recorded: bool) -> tuple[str, ...] | None:
    """Read the passages. Beside a `retrieval_context`, DeepEval's ideal `context` moves to the metadata."""
    header, written = record.headers.get("context"), record.fields.get("context")
    if header is None:
        return cells.read_context(written)
    if "context" not in record.named and (key := record.other("retrievalcontext", "retrievedcontexts")):
        found_nothing = is_recorded and record.others[key] == []
        if found_nothing or cells.read_context(record.others[key]):
            metadata.setdefault(header, written)
            header, written = key, [""] if found_nothing else record.others[key]
    passages = cells.printed_list(written) if plain(header) != "context" or isinstance(written, Unquoted) else None
    if passages is None and isinstance(written, str) and "retrievalcontext" in record.keys:
        passages = _split_at_bars(written)
    return cells.read_context(written if passages is None else passages)


def _split_at_bars(text: str) -> list[str] | None:
    """Split passages that DeepEval joined with a bare `|`. A Markdown table or `a | b` is one passage."""
    passages = text.split("|")
    return passages if " | " not in text and all(map(str.strip, passages)) else None


def _id(value: object, place: str) -> str:
    if isinstance(value, list | dict):
        raise UsageError(f"{place}: 'id' is not text; give it a name or a number")
    return "" if value is None else as_typed(value).strip()


def _choices(scores: object, place: str) -> tuple[list[str], str | tuple[str, ...]]:
    """Return BIG-Bench's choices, sorted so that their order gives nothing away, and the best of them."""
    scores = typed(scores)
    if not (isinstance(scores, dict) and scores and all(isinstance(score, int | float) for score in scores.values())):
        raise UsageError(f'{place}: \'target_scores\' must give each choice a number, as in {{"yes": 1, "no": 0}}')
    top = max(scores.values())
    best = tuple(choice for choice, score in scores.items() if score == top)
    return sorted(scores), best[0] if len(best) == 1 else best


def _tags(*sources: object) -> tuple[str, ...]:
    return tuple({tag: None for source in sources if source for tag in cells.read_tags(source)})


def _checks(fields: dict[str, Any], case: Case) -> list[CheckSpec]:
    checks = cells.read_checks(fields["checks"], case.place) if "checks" in fields else []
    if "assert" in fields:
        checks += read_assertions(fields["assert"], case)
    if fields.get("format"):
        # Naming a check turns off the default one, and a golden set holds every answer to its reference too.
        checks += [CheckSpec("accuracy")] if case.references else []
        checks.append(CheckSpec("format", as_typed(fields["format"]).strip()))
    return checks
