"""Wire formats: how a request is written as JSON, and how a reply is read. Each is a module that does no I/O.

A vendor's module has one reader, `read`, for a whole reply. Its stream is folded into such a reply first.
`replies.py` finds the reader for data in an unknown format, and `history.py` reads a list of messages with the same
readers. This module holds what the writers share.
"""

import base64
import json
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, Protocol

from ciel_eval.core.case import CaseFile, Message
from ciel_eval.core.provider import ModelMessage, Native, Request
from ciel_eval.core.steps import Step
from ciel_eval.files import read_case_file
from ciel_eval.wire.transcript import Json, Transcript

MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)  # what readers raise for bad data


class WireFormat(Protocol):
    """A format that we send requests in."""

    PATH: str  # under the API's base URL

    def write(self, request: Request) -> Json:
        """Return the request's body. Fields whose value is None are left out when it is sent."""

    def read(self, data: Json, transcript: Transcript) -> None:
        """Write a whole reply into the transcript."""


def with_defaults(given: Any, defaults: Json) -> Any:
    """Merge our fields into an object that the user may also set, such as `output_config`. The user's win."""
    if isinstance(given, Mapping):
        return {**defaults, **given}
    return (defaults or None) if given is None else given


def strict_schema(schema: Mapping[str, Any]) -> Json:
    """Return a schema as both of OpenAI's formats take it."""
    return {"name": "reply", "schema": schema, "strict": True}


def nested_fields(value: Any, *kinds: str) -> Mapping[str, Any] | None:
    """Return the inner object of `{"type": KIND, KIND: {...}}`, as Chat Completions writes tools and formats."""
    inner = value.get(value["type"]) if isinstance(value, Mapping) and value.get("type") in kinds else None
    return inner if isinstance(inner, Mapping) else None


def calls_of(message: Message, position: int, wire: str) -> tuple[Native | None, list[tuple[str, Step]]]:
    """Return the message as this format's service wrote it, if it did, and each call with its own id or a made one."""
    native = message.native if isinstance(message, ModelMessage) else None
    if native and native.wire == wire:
        return native, list(zip(native.call_ids, message.calls, strict=True))
    # Mistral wants nine letters or digits.
    return None, [(f"c{position:04}n{number:03}", call) for number, call in enumerate(message.calls)]


def content_of(message: Message, file_part: Callable[[CaseFile], Json], text_type: str = "text") -> str | list[Json]:
    """Return a message's text, or its parts if it has files. Those come first, where Anthropic and Google advise."""
    if not message.files:
        return message.content
    text = [{"type": text_type, "text": message.content}] if message.content else []  # an empty one is refused
    return [*map(file_part, message.files), *text]


def as_base64(file: CaseFile) -> str:
    return base64.b64encode(read_case_file(file)).decode()


def as_data_url(file: CaseFile) -> str:
    return f"data:{file.media_type};base64,{as_base64(file)}"


def openai_file(file: CaseFile) -> Json:
    """Return a PDF's fields, as both of OpenAI's formats take them."""
    return {"filename": PurePath(file.name).name, "file_data": as_data_url(file)}


def arguments_text(call: Step) -> str:
    arguments = {} if call.arguments is None else call.arguments
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)


def as_function(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """Convert a tool of Responses, Anthropic or MCP to the form of Chat Completions. Leave a built-in one."""
    is_function = tool.get("type") in (None, "function") or "input_schema" in tool
    if "function" in tool or not is_function:
        return {"type": "function", **tool}
    schemas = (tool[name] for name in ("parameters", "input_schema", "inputSchema") if name in tool)
    kept = {name: tool[name] for name in ("name", "description", "strict") if tool.get(name) is not None}
    return {"type": "function", "function": {**kept, "parameters": next(schemas, {"type": "object", "properties": {}})}}
