"""Finds what a file seems to ask for and does not get, so that no expectation is dropped in silence.

Each such "doubt" becomes a warning. It names keys and never quotes a value, as warnings are shown under --redact too.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from ciel_eval.core.case import Case
from ciel_eval.datasets.cells import is_blank, printed_list, read_tool_calls, unpacked
from ciel_eval.datasets.columns import Record
from ciel_eval.datasets.conversation import is_conversation, uses_tools
from ciel_eval.datasets.corrections import named_inputs, reads_answer_as_reference, truth_key
from ciel_eval.datasets.fields import field_of, plain
from ciel_eval.datasets.records import TOOL_CALL_KEYS
from ciel_eval.datasets.yaml_text import as_typed

# These match a key's plain name: lower case, letters and digits only.
_MARK = re.compile(r"skip(?:ped|if|reason)?|xfail|knownfail|expect(?:ed)?(?:to)?fail(?:ure)?|disabled?|ignored?")
_EXPECTATION = re.compile(
    r"expect.*|.+expected|must(?!ard|ang).+|should(?!er).+|assertions?|evaluators?|graders?|scorers?|validators?"
    r"|rubrics?|(?:success|grading|evaluation|acceptance)?criteria|(?:not)?contains(?:any|all)?|regex|forbidden.*"
    r"|reference(?:outputs?|toolcalls|trajectory|topics)|(?:acceptable|accepted|alternative|correct|incorrect)answers"
    r"|max(?:latency|cost|duration|steps).*"
)
_ANOTHER_REFERENCE = re.compile(
    r".*truth.*|gold.*|label|.*(?<!in)(?:correct|ideal|best|reference|true|human|desired|expert)(?:answer|response|output)"
)
_OFF = ("false", "no", "0", "")


def about_case(case: Case, record: Record, *, has_prompt: bool) -> Iterator[str]:
    inputs = named_inputs(record)
    yield from record.doubts
    for key, value in record.others.items():
        if not _is_doubtful(key) or is_blank(value) or key in record.applied:
            continue
        if key in case.vars and record.fields.get("vars"):  # promptfoo's assertions use those
            continue
        is_reference = plain(key) != "label" and _ANOTHER_REFERENCE.fullmatch(plain(key))
        if is_reference and not case.references and case.default_check and not case.checks:
            yield f"'{key}' is not read as the reference; if it is one, pass --column 'expected={key}'"
            continue
        is_read = inputs is not None and plain(key) == "referenceoutputs" and case.references
        if not is_read and (doubt := _about_column(key, value, record)):
            yield f"{doubt}; if it is only a note, pass --column 'metadata.{key}={key}'"
    outputs = unpacked(record.others.get(record.other("referenceoutputs", "outputs") or "")) if inputs else None
    for key in outputs if isinstance(outputs, dict) and len(outputs) > 1 else ():
        if not field_of(key) and _is_expectation(key):
            yield f"'{key}' in the outputs looks like an expectation, and nothing checks it; write it under 'checks'"
    yield from _about_reference(case, record)
    yield from _about_messages(record)
    if not has_prompt and isinstance(inputs, dict) and len(inputs) > 1 + (case.context is not None):
        yield "of the case's inputs, a model is sent only the query and the context; a --prompt can use the others"
    if not has_prompt and case.recorded is None and isinstance(case.metadata.get("choices"), list):
        yield "'choices' are not sent; pass a --prompt that uses {{ choices }}"


def about_document(root: Mapping[str, Any], records: list[Any]) -> Iterator[tuple[str, str]]:
    """The keys beside a list of cases that look as if they applied to every case, each with its doubt."""
    if any(record is root for record in records):
        return
    for key, value in root.items():
        applies = _is_expectation(key) or field_of(key) == "critical" or _MARK.fullmatch(plain(key))
        # A YAML anchor is the very same object in the cases that use it.
        used = (item is value for record in records if isinstance(record, dict) for item in record.values())
        if value and applies and not any(used):
            yield key, f"'{key}' beside the cases is not applied; put it in each case, or give the suite a --check"


@lru_cache(maxsize=4096)
def _is_doubtful(key: str) -> bool:
    name = plain(key)
    return (
        name in TOOL_CALL_KEYS
        or _is_expectation(key)
        or bool(_MARK.fullmatch(name) or _ANOTHER_REFERENCE.fullmatch(name))
    )


def _is_expectation(key: str) -> bool:
    return field_of(key) in ("expected", "gold", "checks", "assert") or bool(_EXPECTATION.fullmatch(plain(key)))


def _about_column(key: str, value: object, record: Record) -> str | None:
    if key == record.other(*TOOL_CALL_KEYS):
        return f"'{key}' is not a list of calls, so no check sees it" if read_tool_calls(value) is None else None
    if _MARK.fullmatch(plain(key)):
        cure = "to set it aside, write 'known_failure: REASON'"
        return f"'{key}' is not applied, and the case counts like any other; {cure}" if _is_on(value) else None
    if key != truth_key(record) and reads_answer_as_reference(record) and _ANOTHER_REFERENCE.fullmatch(plain(key)):
        answer = record.headers["expected"]
        return f"'{answer}' is the reference, and '{key}' is not; to change that, pass --column 'expected={key}'"
    # An empty list of evaluators asks for nothing, but an empty list of expected tools asks for no call.
    if _is_expectation(key) and (value or plain(key).startswith("expect")) and value != record.fields.get("expected"):
        return f"'{key}' looks like an expectation, and nothing checks it; write it as 'expected' or under 'checks'"
    return None


def _is_on(value: object) -> bool:
    return as_typed(value).strip().lower() not in _OFF


def _about_reference(case: Case, record: Record) -> Iterator[str]:
    header = record.headers.get("expected")
    if key := truth_key(record):
        cure = f"pass --column 'expected={key}' to confirm that, or --column 'expected={header}'"
        yield f"'{key}' is read as the reference, and '{header}' as a model's answer; {cure}"
    elif header and "expected" not in record.named and _is_python_list(case.expected):
        cure = f"for several answers name the column 'references', and for one pass --column 'expected={header}'"
        yield f"the list under '{header}' is read as one answer, brackets and all; {cure}"


def _is_python_list(text: object) -> bool:
    return isinstance(text, str) and text.startswith("['") and bool(printed_list(text))


def _about_messages(record: Record) -> Iterator[str]:
    for name in ("query", "messages"):
        messages = unpacked(record.fields.get(name))
        for message in messages if is_conversation(messages) else ():
            for key, value in message.items():
                is_call = key in ("tool_calls", "tools_called", "function_call")
                closes = message is messages[-1] and (name == "query" or "query" not in record.fields)
                is_read = is_call and (closes or uses_tools(messages))
                if value and not is_read and (is_call or _is_expectation(key)):
                    yield f"'{key}' on a message is not applied; the case's own 'checks' see only the last answer"
