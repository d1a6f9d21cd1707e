"""Finds the keys of a record that seem to ask for something and fed no field.

An expectation among them goes into `Case.unread`, which a run refuses unless a prompt or a custom check reads it.
The rest become warnings. Neither quotes a value, as warnings are shown under --redact too.
"""

import re
from functools import lru_cache

from ciel_eval.core.case import Case
from ciel_eval.datasets.cells import is_blank, read_tool_calls, unpacked
from ciel_eval.datasets.columns import Record
from ciel_eval.datasets.conversation import as_messages, uses_tools
from ciel_eval.datasets.fields import TOOL_CALL_KEYS, field_of, is_expectation, plain
from ciel_eval.datasets.references import MAY_BE_REFERENCE
from ciel_eval.datasets.yaml_text import as_typed

# These match a key's plain name: lower case, letters and digits only.
_MARK = re.compile(r"skip(?:ped|if|reason)?|knownfail|expect(?:ed)?(?:to)?fail(?:ure)?|disabled?|ignored?")
_FURTHER_ANSWERS = re.compile(r"(?:acceptable|accepted|alternative|correct|incorrect)answers")
_OFF = ("false", "no", "0", "")


def note_unread(case: Case, record: Record) -> None:
    """Add each key that asks for something and fed no field to the record's `unread` or `warnings`."""
    for key, value in record.others.items():
        is_variable = key in case.vars and record.fields.get("vars")  # promptfoo's assertions use those
        if _may_ask(key) and not (is_blank(value) or is_variable or key in record.applied):
            _note_column(key, value, case, record)
    for name in ("query", "messages"):
        if name in record.fields:
            _note_messages(name, record)


@lru_cache(maxsize=4096)
def _may_ask(key: str) -> bool:
    patterns = (_MARK, _FURTHER_ANSWERS, MAY_BE_REFERENCE)
    is_known = field_of(key) or plain(key) in TOOL_CALL_KEYS or is_expectation(key, [key])
    return bool(is_known or any(pattern.fullmatch(plain(key)) for pattern in patterns))


def _note_column(key: str, value: object, case: Case, record: Record) -> None:
    name = plain(key)
    if name in TOOL_CALL_KEYS:
        if read_tool_calls(value) is None:
            record.warnings.append(f"'{key}' is not a list of calls, so no check sees it")
    elif _MARK.fullmatch(name):
        if as_typed(value).strip().lower() not in _OFF:
            cure = "write 'skip: true' to leave it out, or 'known_failure: REASON' to set it aside"
            record.warnings.append(f"'{key}' is not applied, and the case counts like any other; {cure}")
    elif value == record.fields.get("expected"):
        return
    elif is_expectation(key, value) and field_of(key) != "expected":
        record.leave_unread(key)
    elif field_of(key) == "expected" or _FURTHER_ANSWERS.fullmatch(name) or _may_be_the_reference(name, case):
        record.warnings.append(f"'{key}' is not read as the reference; if it is, pass --column 'expected={key}'")


def _may_be_the_reference(name: str, case: Case) -> bool:
    return name != "label" and bool(MAY_BE_REFERENCE.fullmatch(name)) and not (case.references or case.checks)


def _note_messages(name: str, record: Record) -> None:
    messages = as_messages(unpacked(record.fields[name])) or []
    for message in messages:
        for key, value in message.items():
            if value and is_expectation(key, value):
                cure = "write the conversation as a 'dialogue', whose turns take 'expected' and 'checks'"
                record.unread[f"{name}.{key}"] = f"'{key}' on a message is not applied; {cure}"
            elif value and key in ("tool_calls", "tools_called", "function_call"):
                closes = message is messages[-1] and (name == "query" or "query" not in record.fields)
                if not (closes or uses_tools(messages)):
                    record.warnings.append(f"'{key}' on a message is not sent, as the calls have no results")
