"""Turns whatever the user's code returned into plain data, which providers/returned.py makes into a reply.

The worker loads this file under the user's interpreter: standard library only, Python 3.9 or newer.
"""

from __future__ import annotations

import json
import math
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any

TEXT_FIELDS = ("text", "answer", "output", "response", "content", "result", "reply", "message")
CONTEXT_FIELDS = ("context", "contexts", "retrieved_contexts", "retrieval_context", "source_documents")
_CONTEXT_ID_FIELDS = ("context_ids", "retrieved_context_ids")
_PASSAGE_ID_FIELDS = ("id", "id_", "chunk_id", "doc_id", "document_id")
_CALL_FIELDS = ("tool_calls", "toolCalls")
FINISH_FIELDS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_EXTRA_FIELDS = (*CONTEXT_FIELDS, *_CONTEXT_ID_FIELDS, *_CALL_FIELDS, *FINISH_FIELDS, "usage", "cost", "model_calls")
_KNOWN_FIELDS = {*TEXT_FIELDS, *_EXTRA_FIELDS}
_WRAPPING_FIELDS = ("raw", "response", "choice", "message")  # the way down to the message in a library's reply
_STATUS_WORDS = ("ok", "success", "successful", "done")
_USAGE_FIELDS = {
    "input_tokens": ("input_tokens", "prompt_tokens"),
    "output_tokens": ("output_tokens", "completion_tokens"),
    "cached_tokens": ("cached_tokens", "cache_read_tokens", "cache_read", "cache_read_input_tokens"),
    "cache_write_tokens": ("cache_write_tokens", "cache_creation", "cache_creation_input_tokens"),
}
_USAGE_DETAILS = ("input_token_details", "input_tokens_details", "prompt_tokens_details")
_OTHER_ITEMS = ("reasoning", "mcp_", "compaction", "tool_search")
_SCALARS = (str, int, float, type(None))
_LISTS = (list, tuple, set, frozenset)


def plain(value: Any) -> Any:
    """Return the same data in JSON's types."""
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, _SCALARS):
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, _LISTS):
        return [plain(item) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        return {name: plain(getattr(value, name)) for name in value.__dataclass_fields__}
    for method in ("model_dump", "tolist"):  # pydantic, numpy
        if hasattr(value, method):
            return plain(getattr(value, method)())
    is_text = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])  # a date, a path, a decimal
    if not is_text and hasattr(value, "__dict__"):
        return {name: plain(item) for name, item in vars(value).items() if not name.startswith("_")}
    return str(value)


def as_text(value: Any) -> str:
    """Return text as it is, nothing as empty text, and a structure as JSON."""
    data = plain(value)
    return data if isinstance(data, str) else "" if data is None else json.dumps(data, ensure_ascii=False)


def read_reply(value: Any) -> dict[str, Any]:
    """Return the fields of what a target returned. A value with none of the usual ones is itself the answer, as JSON.

    A stream comes as {"stream": pieces}. Raise TypeError for a value that must not be graded.
    """
    is_stream = isinstance(value, Mapping) and value.keys() - {"ResponseMetadata"} == {"stream"}  # as Converse's is
    if is_stream and not isinstance(value["stream"], (*_SCALARS, Mapping)):
        return _read_stream([piece for piece in value["stream"] if piece is not None])
    is_pair = type(value) is tuple and len(value) == 2 and isinstance(value[1], list)
    if is_pair and (isinstance(value[0], str) or _is_vendor_reply(value[0])):
        value = {"text": value[0], "context": value[1]}
    if _are_messages(value) and _holds_reply(value):
        value = {"transcript": value}
    if isinstance(value, list) and any(map(_is_vendor_reply, value[:2])):  # Azure's first chunk has no choice
        return _read_stream(value)
    fields = read_envelope(value)
    if fields is None and isinstance(_field(value, CONTEXT_FIELDS), list):
        # As JSON, the passages would be graded as part of the answer.
        raise TypeError("the result has a context but no answer; put the answer under 'text'")
    return {"text": _answer_json(value)} if fields is None else fields


def _read_stream(pieces: list[Any]) -> dict[str, Any]:
    if all(isinstance(piece, (str, bytes)) for piece in pieces):
        joined = b"".join(piece if isinstance(piece, bytes) else piece.encode(errors="replace") for piece in pieces)
        return {"text": joined.decode(), "is_streamed": True}
    if _are_messages(pieces) and _holds_reply(pieces):
        return read_reply(pieces)
    return {"text": None, "vendor": plain(pieces)}


def _answer_json(value: Any) -> str:
    """Return a structure as its JSON. Raise TypeError for an object that is not yet an answer, or is an error."""
    inside = value.values() if isinstance(value, Mapping) else getattr(value, "__dict__", {}).values()
    is_open = hasattr(value, "__enter__") or hasattr(value, "__aenter__")
    if isinstance(value, BaseException):
        raise TypeError(f"the result is an error: {value!r}")
    if is_open or any(isinstance(part, (Iterator, AsyncIterator, Awaitable)) for part in (value, *inside)):
        raise TypeError(f"the result, a {type(value).__name__}, holds no finished answer; return its text, or yield it")
    return as_text(value)


def read_envelope(value: Any) -> dict[str, Any] | None:
    """Return the fields of a mapping or an object that holds an answer, or None if it holds none.

    `text` is None where the answer is the last thing said, in the transcript or in the vendor's reply.
    """
    if isinstance(value, _SCALARS):
        return None
    extras, text = read_extras(value), _text(value)
    if "transcript" in extras or "vendor" in extras:
        structure = _data(value, ["structure"])
        return {"text": as_text(structure) if text is None and structure is not None else text, **extras}
    if text is None and isinstance(value, Mapping) and value.keys() <= _KNOWN_FIELDS and value.keys() & TEXT_FIELDS:
        text = _answer_json(_field(value, TEXT_FIELDS))  # {"answer": 4} is 4, but {"result": 4, "unit": "kg"} is not
    if text is None and not (extras["tool_calls"] or _data(value, ["role"]) == "assistant"):
        return None
    return {"text": text or "", "whole": _as_structure(value), **extras}


def _as_structure(value: Any) -> Any:
    """Return a result as plain data if it has fields of its own beside an answer's, and otherwise None."""
    with suppress(TypeError, ValueError):  # it is not data
        data = value.model_dump() if hasattr(value, "model_dump") else value
        data = vars(data) if hasattr(data, "__dataclass_fields__") else data
        if isinstance(data, dict) and not data.keys() <= _KNOWN_FIELDS:
            return json.loads(json.dumps(data, default=str), parse_constant=str)
    return None


def read_extras(value: Any) -> dict[str, Any]:
    """Return every field but the text."""
    layers = _layers(value)
    vendors = [part for part in (*layers, _data(value, TEXT_FIELDS)) if _is_vendor_reply(part)]
    layers = [layer for layer in layers if not _is_vendor_reply(layer)]  # those have a reader of their own
    reported = [calls for layer in layers if (calls := _field(layer, _CALL_FIELDS)) is not None]
    calls = next(filter(None, reported), ())
    usage = next(filter(None, (_field(layer, ["usage_metadata", "usage"]) for layer in layers)), None)
    stops = ("refusal" if _data(layer, ["refusal"]) else _data(layer, FINISH_FIELDS) for layer in reversed(layers))
    cost = _field(value, ["cost"])
    context, ids = _field(value, CONTEXT_FIELDS), _field(value, _CONTEXT_ID_FIELDS)
    return {
        **({"vendor": plain(vendors[0])} if vendors else {}),
        **_run_fields(value),
        "context": passages(context),
        "context_ids": list(map(as_text, ids)) if isinstance(ids, _LISTS) else passage_ids(context),
        "tool_calls": [_tool_call(call) for call in (calls if isinstance(calls, _LISTS) else [calls])],
        "reports_tools": bool(reported),
        "usage": read_usage(usage),
        "cost": cost if _is_amount(cost) else None,
        "finish_reason": as_text(next(filter(None, stops), None)),
    }


def _is_vendor_reply(value: Any) -> bool:
    """Tell whether it is a vendor's reply, or a chunk of one: Chat, Responses, Anthropic, Gemini or Converse."""
    if isinstance(value, (*_SCALARS, *_LISTS)):
        return False
    options = _data(value, ["choices", "candidates"])
    first = options[0] if isinstance(options, list) and options else None
    return (
        _has(first, "message", "delta", "finish_reason", "finishReason")
        or _has(_data(first, ["content"]), "parts")
        or _has(value, "prompt_feedback", "promptFeedback")
        or str(_data(value, ["object"])) in ("response", "chat.completion")
        or (_data(value, ["role"]) == "assistant" and isinstance(_data(value, ["content"]), list))
        or (_has(value, "stopReason") and _has(_data(value, ["output"]), "message"))
    )


def _has(value: Any, *names: str) -> bool:
    return any(name in value if isinstance(value, Mapping) else hasattr(value, name) for name in names)


def _run_fields(value: Any) -> dict[str, Any]:
    """Return an agent's messages and model calls. `is_whole` is False for `messages`, which may be only a chat."""
    fields: dict[str, Any] = {}
    for name in ("messages", "transcript"):
        messages = _data(value, [name])
        if _are_messages(messages) and (name == "transcript" or _holds_reply(messages)):
            fields.update(transcript=plain(messages), is_whole=name == "transcript")
    if isinstance(calls := _field(value, ["model_calls"]), _LISTS):
        fields["model_calls"] = [read_model_call(call) for call in calls]
    return fields


def _are_messages(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(_data(item, ["role"]), str) or _is_item(item) for item in value)


def _holds_reply(messages: list[Any]) -> bool:
    return any(_data(item, ["role"]) == "assistant" or _is_item(item) for item in messages)


def _is_item(item: Any) -> bool:
    """Tell whether it is an item of OpenAI's Responses API, whose calls and results have no role."""
    kind = None if isinstance(item, _SCALARS) else _data(item, ["type"])
    is_known = isinstance(kind, str) and (kind.endswith(("_call", "_call_output")) or kind.startswith(_OTHER_ITEMS))
    return is_known and _field(item, ["call_id", "id", "summary"]) is not None


def read_model_call(call: Any) -> dict[str, Any]:
    model, cost = _field(call, ["model"]), _field(call, ["cost"])
    usage = read_usage(_field(call, ["usage"]))
    return {
        "name": model if isinstance(model, str) else None,
        "usage": usage if usage and any(usage.values()) else None,  # frameworks count 0 where a server said nothing
        "cost": cost if _is_amount(cost) else None,
    }


def passage_ids(context: Any) -> list[str] | None:
    """Return the passages' ids, with an empty one for a passage that has none. None when no passage has one."""
    ids = []
    for item in context if isinstance(context, _LISTS) else [context]:
        places = (item, _data(item, ["metadata"]), _data(item, ["node"]))
        found = (_data(place, _PASSAGE_ID_FIELDS) for place in places if not isinstance(place, _SCALARS))
        ids.append(as_text(next((one for one in found if one is not None), None)))
    return ids if any(ids) else None


def passages(context: Any) -> list[str] | None:
    if context is None:
        return None
    items = context if isinstance(context, _LISTS) else [context]
    return [as_text(_field(item, ["text", "page_content", "content"]) or item) for item in items]


def _field(value: Any, names: Sequence[str]) -> Any:
    """Return the first of these keys or attributes that is set, calling it if it is a method."""
    for name in names:
        found = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
        if found is not None:
            return found() if callable(found) else found
    return None


def _data(value: Any, names: Sequence[str]) -> Any:
    """Return the first of these keys or attributes that is set, skipping methods, which may do anything."""
    found = (value.get(name) if isinstance(value, Mapping) else getattr(value, name, None) for name in names)
    return next((item for item in found if item is not None and not callable(item)), None)


def _layers(value: Any) -> list[Any]:
    """Return the value, and each object within it on the way down to a message."""
    layers = [value]
    for name in _WRAPPING_FIELDS:
        if not isinstance(inner := _field(layers[-1], [name]), (*_SCALARS, *_LISTS)):
            layers.append(inner)
    return layers


def _text(value: Any) -> str | None:
    names = [*TEXT_FIELDS, "refusal"]
    own = value.keys() - _KNOWN_FIELDS if isinstance(value, Mapping) else ()
    has_data = any(not str(name).lower().endswith("id") for name in own)
    if has_data and str(value.get("message")).lower().strip(".!") in _STATUS_WORDS:
        names.remove("message")  # as in {"total": 10, "message": "ok"}
    layers = (layer for layer in _layers(value) if isinstance(layer, Mapping) or not _is_vendor_reply(layer))
    return next((text for layer in layers for name in names if isinstance(text := _field(layer, [name]), str)), None)


def _tool_call(call: Any) -> dict[str, Any]:
    """Return a listed call, in the form that wire.history.listed_call reads."""
    if isinstance(call, str):
        return {"name": call}
    function = _field(call, ["function"])
    named = call if isinstance(function, _SCALARS) else function
    name = _field(named, ["name", "tool", "toolName", "function"])
    if not isinstance(name, str):
        raise TypeError("a tool call needs a name: return {'name': ..., 'arguments': ...} for each")
    return {
        "name": name,
        "arguments": plain(_field(named, ["arguments", "args", "input"])),
        "result": plain(_data(call, ["result", "output", "content"])),
        **{flag: plain(_data(call, [flag])) for flag in ("error", "is_error", "isError", "success", "status")},
    }


def read_usage(usage: Any) -> dict[str, int] | None:
    places = (usage, _field(usage, _USAGE_DETAILS))
    counts: dict[str, Any] = {
        name: next(filter(_is_amount, (_field(place, [alias]) for place in places for alias in aliases)), None)
        for name, aliases in _USAGE_FIELDS.items()
    }
    if counts["input_tokens"] is not None:  # Anthropic counts these beside the input, and not within it
        beside = (_field(usage, [name]) for name in ("cache_read_input_tokens", "cache_creation_input_tokens"))
        counts["input_tokens"] += sum(filter(_is_amount, beside))
    if counts["input_tokens"] is None and counts["output_tokens"] is None:
        counts["input_tokens"] = _field(usage, ["total_tokens"])
    return {name: int(number) for name, number in counts.items() if _is_amount(number)} or None


def _is_amount(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < math.inf
