"""Reads the value of one field: a reference, passages, tags, checks, messages or tool calls."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ciel_eval.core.case import ROLES, Message
from ciel_eval.core.checkspec import CheckSpec, parse_check
from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import one_line
from ciel_eval.core.values import read_bool
from ciel_eval.datasets.json_text import parse_json
from ciel_eval.datasets.yaml_text import Unquoted, as_typed, parse_yaml, typed

_PYTHON_STRING = r"""(?:'(?:[^'\\\n]|\\[\\'"nrtxuU])*+'|"(?:[^"\\\n]|\\[\\'"nrtxuU])*+")"""
_PYTHON_LIST = re.compile(rf"\[{_PYTHON_STRING}(?:, ?{_PYTHON_STRING})*+\]")
_PRINTED_LIST = re.compile(rf"\[\s*+(?:{_PYTHON_STRING}\s*+(?:,\s*+)?)*+\]")
_ARGUMENT_KEYS = ("arguments", "args", "input_parameters", "inputParameters", "input", "parameters")
_PASSAGE_KEYS = ("text", "content", "page_content")


ToolCalls = tuple[tuple[str, Any], ...]


def is_blank(value: object) -> bool:
    """Null, or an empty cell. A quoted empty text is a value."""
    return value is None or (isinstance(value, Unquoted) and not value)


def unpacked(value: Any) -> Any:
    """The list or mapping that a cell holds as JSON, or as pandas writes a list of texts; otherwise the value."""
    if not isinstance(value, Unquoted) or value[:1] + value[-1:] not in ("[]", "{}"):
        return value
    try:
        if _PYTHON_LIST.fullmatch(value) and value[1] == "'":
            import ast

            return ast.literal_eval(value)
        [(_, inside)] = parse_json(value, "a cell")
    except (UsageError, SyntaxError, ValueError):  # text such as "[1] Smith [2]"
        return value
    return inside


def printed_list(value: object) -> list[Any] | None:
    """The items of a text that is a list as JSON, Python or NumPy prints it. NumPy leaves out the commas."""
    if not isinstance(value, str):
        return None
    if isinstance(items := unpacked(Unquoted(value)), list):
        return items
    if not _PRINTED_LIST.fullmatch(value):
        return None
    import ast

    try:
        return [ast.literal_eval(item) for item in re.findall(_PYTHON_STRING, value)]
    except (SyntaxError, ValueError):
        return None


def listed(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if not is_blank(item)]


def read_reference(value: object) -> str | tuple[str, ...] | None:
    """A list of scalars gives the acceptable answers; any other structure is one answer, in JSON."""
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return tuple(map(as_typed, listed(value))) or None
    return None if is_blank(value) else as_typed(value)


def read_context(value: object) -> tuple[str, ...] | None:
    return None if value is None else tuple(map(_passage, listed(unpacked(value)))) or None


def _passage(item: object) -> str:
    if isinstance(item, dict):
        item = next((item[key] for key in _PASSAGE_KEYS if isinstance(item.get(key), str)), item)
    return as_typed(item)


def read_tags(value: object) -> list[str]:
    value = unpacked(value)
    if isinstance(value, dict):
        return [f"{key}:{as_typed(item)}" for key, item in value.items()]
    written = re.split("[,;\n]", value) if isinstance(value, str) else map(as_typed, listed(value))
    return [tag.strip() for tag in written if tag.strip()]


def read_flag(value: object, name: str, place: str) -> bool:
    try:
        return read_bool("no" if is_blank(value) else as_typed(value).strip() or "no")
    except ValueError as error:
        raise UsageError(f"{place}: '{name}' {error}") from None


def read_tool_calls(value: object) -> ToolCalls | None:
    """Calls as OpenAI, Anthropic, LangChain or DeepEval write them, or bare names. None if it is no list of calls."""
    if not isinstance(written := unpacked(value), list):
        return None
    calls = []
    for item in written:
        call = item if isinstance(item, dict) else {"name": item}
        call = call["function"] if isinstance(call.get("function"), dict) else call
        if not isinstance(call.get("name"), str):
            return None
        arguments = next((call[key] for key in _ARGUMENT_KEYS if call.get(key) is not None), None)
        if isinstance(arguments, str):  # OpenAI writes them as JSON text
            arguments = unpacked(Unquoted(arguments.strip()))
        calls.append((str(call["name"]), typed(arguments)))
    return tuple(calls)


def read_checks(value: object, place: str) -> list[CheckSpec]:
    """A cell holds one check a line, or a list."""
    value = unpacked(value)
    if isinstance(value, Unquoted) and value.startswith(("[", "{")):
        value = parse_yaml(value, f"{place}: checks")
    elif isinstance(value, str):
        value = [line for line in value.split("\n") if line.strip()] if isinstance(value, Unquoted) else value or None
    return [read_check(written, place) for written in listed(value)]


def read_check(written: object, place: str) -> CheckSpec:
    """Texts to look for stay as typed; settings and schemas become numbers and booleans."""
    check = parse_check(written, place)
    options = {}
    for name, value in check.options.items():
        is_text = name in ("value", "reference") and not isinstance(value, dict)
        options[name] = typed(value, lossless=is_text)
    return replace(check, options=options)


class Conversation(NamedTuple):
    turns: tuple[Message, ...]
    query: str | None
    reply: str | None = None  # the assistant's closing message, which is never sent
    tool_calls: ToolCalls | None = None  # those of that message


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, Mapping) for item in value)


def read_conversation(written: list[Mapping[str, Any]], query: str | None, place: str) -> Conversation:
    """With a `query` of its own, a case's messages are what came before it."""
    calls = read_tool_calls(written[-1].get("tool_calls")) if query is None else None
    only_calls = bool(calls) and written[-1].get("content") is None
    if only_calls:
        written = [*written[:-1], {**written[-1], "content": ""}]
    messages = [_message(item, place) for item in written]
    if query is not None:
        repeats_query = messages[-1] == Message("user", query)
        return Conversation(tuple(messages[:-1] if repeats_query else messages), query)
    reply = messages.pop().content if messages[-1].role == "assistant" else None
    if not messages or messages[-1].role == "assistant":
        raise UsageError(f"{place}: the conversation asks nothing; end it with a message whose role is 'user'")
    # Many of OpenAI's evals put the whole question in a system message.
    asking = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
    query = messages.pop(asking).content
    return Conversation(tuple(messages), query, None if only_calls else reply, calls)


def _message(written: Mapping[str, Any], place: str) -> Message:
    parts = {key.lower(): value for key, value in written.items()}
    role = as_typed(parts.get("role") or parts.get("type") or "").lower()
    if role not in ROLES:
        raise UsageError(f"{place}: a message's 'role' is '{one_line(role, 40)}'; use system, user or assistant")
    content = parts.get("content")
    if content is None:
        raise UsageError(f"{place}: a message has no 'content'; give it its text")
    if isinstance(content, list):
        content = "\n".join(_text_part(part, place) for part in content)
    return Message(ROLES[role], as_typed(content))


def _text_part(part: object, place: str) -> str:
    text = part.get("text") if isinstance(part, Mapping) else part
    if not isinstance(text, str):
        raise UsageError(f"{place}: a message holds a part that is not text; remove it, as only text can be sent")
    return text
