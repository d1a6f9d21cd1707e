"""Reads the value of one field: a reference, passages, tags, checks or tool calls."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ciel_eval.core.checkspec import CheckSpec, parse_check
from ciel_eval.core.errors import UsageError
from ciel_eval.core.steps import parse_arguments
from ciel_eval.core.values import read_bool
from ciel_eval.datasets.json_text import parse_json
from ciel_eval.datasets.yaml_text import Unquoted, as_typed, parse_yaml, typed
from ciel_eval.files import MEGABYTE

_PYTHON_STRING = r"""(?:'(?:[^'\\\n]|\\[\\'"nrtxuU])*+'|"(?:[^"\\\n]|\\[\\'"nrtxuU])*+")"""
_PYTHON_LIST = re.compile(rf"\[{_PYTHON_STRING}(?:, ?{_PYTHON_STRING})*+\]")
_PRINTED_LIST = re.compile(rf"\[\s*+(?:{_PYTHON_STRING}\s*+(?:,\s*+)?)*+\]")
_ARGUMENT_KEYS = ("arguments", "args", "input_parameters", "inputParameters", "input", "parameters")
_PASSAGE_KEYS = ("text", "content", "page_content")

ToolCalls = tuple[tuple[str, Any], ...]


def is_blank(value: object) -> bool:
    """Return whether the value is null or an empty cell. A quoted empty text is a value."""
    return value is None or (isinstance(value, Unquoted) and not value)


def unpacked(value: Any) -> Any:
    """Return the list or mapping that a cell holds as JSON, or as pandas writes a list; otherwise the value."""
    if not isinstance(value, Unquoted) or value[:1] + value[-1:] not in ("[]", "{}"):
        return value
    is_python = value.startswith("[{'") or (value[1] == "'" and _PYTHON_LIST.fullmatch(value))
    try:
        [(_, inside)] = parse_json(python_as_json(value) if is_python else value, "a cell")
    except (UsageError, ValueError):  # text such as "[1] Smith [2]"
        return value
    return inside


def python_as_json(text: str) -> str:
    """Rewrite a list or a dict that Python printed as JSON. Any other text stays as it is."""
    # Parsing takes far more memory than the text, unless that is a flat list of strings.
    if len(text) <= MEGABYTE or _PYTHON_LIST.fullmatch(text):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return json.dumps(ast.literal_eval(text))
    return text


def printed_list(value: object) -> list[Any] | None:
    """Return the items of a text that is a list as JSON, Python or NumPy prints it. NumPy leaves out the commas."""
    if not isinstance(value, str):
        return None
    if isinstance(items := unpacked(Unquoted(value)), list):
        return items
    if not _PRINTED_LIST.fullmatch(value):
        return None
    items = parse_arguments(python_as_json(f"[{', '.join(re.findall(_PYTHON_STRING, value))}]"))
    return items if isinstance(items, list) else None


def listed(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if not is_blank(item)]


def read_reference(value: object) -> str | tuple[str, ...] | None:
    """Read a reference. A list of scalars gives the acceptable answers; any other structure is one answer, in JSON."""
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


def call_fields(written: object) -> dict[str, Any]:
    """Return the mapping that holds a call's name and arguments. OpenAI nests it, and a name may stand alone."""
    call: dict[str, Any] = written if isinstance(written, dict) else {"name": written}
    return call["function"] if isinstance(call.get("function"), dict) else call


def read_tool_calls(value: object) -> ToolCalls | None:
    """Read calls as OpenAI, Anthropic, LangChain or DeepEval write them, or bare names. None for any other value."""
    if not isinstance(written := unpacked(value), list):
        return None
    calls = []
    for item in written:
        call = call_fields(item)
        if not isinstance(call.get("name"), str):
            return None
        arguments = next((call[key] for key in _ARGUMENT_KEYS if call.get(key) is not None), None)
        if isinstance(arguments, str):  # OpenAI writes them as JSON text
            arguments = unpacked(Unquoted(arguments.strip()))
        calls.append((str(call["name"]), typed(arguments)))
    return tuple(calls)


def read_checks(value: object, place: str) -> list[CheckSpec]:
    """Read a list of checks, or a cell that holds one a line."""
    value = unpacked(value)
    if isinstance(value, Unquoted) and value.startswith(("[", "{")):
        value = parse_yaml(value, f"{place}: checks")
    elif isinstance(value, str):
        value = [line for line in value.split("\n") if line.strip()] if isinstance(value, Unquoted) else value or None
    return [read_check(written, place) for written in listed(value)]


def read_check(written: object, place: str) -> CheckSpec:
    """Read a check. Texts to look for stay as typed; settings and schemas become numbers and booleans."""
    check = parse_check(written, place)
    options = {}
    for name, value in check.options.items():
        is_text = name in ("value", "reference") and not isinstance(value, dict)
        options[name] = typed(value, lossless=is_text)
    return replace(check, options=options)
