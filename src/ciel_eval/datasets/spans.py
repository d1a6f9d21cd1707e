"""Reads one span of a trace, whichever exporter and convention wrote it. Messages come out in OpenAI's format."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ciel_eval.core.steps import Step, parse_arguments, settled
from ciel_eval.datasets.cells import listed, python_as_json
from ciel_eval.templates import as_text

Json = dict[str, Any]

ATTACHMENT = re.compile("image|audio|video|file|document|blob|uri")
_STARTS = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "gen_ai.tool.args"),
    *("ai.toolCall.args", "ai.toolCall.input", "tool_arguments", "input.value"),
)
_RESULTS = (
    *("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "gen_ai.output"),
    *("ai.toolCall.result", "ai.toolCall.output", "tool_response", "output.value"),
)
_RESULT_TYPES = ("tool_call_response", "tool-result", "tool_result")
_HIDDEN = "__REDACTED__"  # OpenInference's stand-in for content
_MESSAGE_EVENT = re.compile(r"gen_ai\.(?:(system|user|assistant|tool)\.message|choice)")


@dataclass(frozen=True, slots=True)
class Span:
    """What a case needs of a span. The rest, which is most of an export, is let go."""

    trace_id: str
    id: str
    parent_id: str
    start: tuple[int, str]
    convention: str  # "openinference", "gen_ai", "ai", or empty for a span that is no model's or tool's
    kind: str
    inputs: list[Json]
    outputs: list[Json]
    given: str | None  # the plain text that a chain or an agent was given
    returned: str | None  # and that it returned
    call: Step | None


def read_span(written: Json) -> Span | None:
    """Read a span or a log record, or return None. Whatever the exporter, a span has a name, a time and attributes."""
    keys = written.keys()
    if "body" in keys and "traceId" in keys:  # a log record, which is how newer instrumentations send an event
        name = written.get("eventName") or _attributes(written.get("attributes")).get("event.name")
        attributes = {**_attributes(written.get("attributes")), **mapping(_otlp_value(written["body"]))}
        return _span({**written, "attributes": {}, "events": [{"name": name, "attributes": attributes}]}, "")
    if any(map(keys.isdisjoint, (_STARTS, ("name", "operationName"), ("attributes", "tags")))):
        return None
    return _span(written, str(next(written[key] for key in _STARTS if key in keys)))


def _span(written: Json, start: str) -> Span:
    events = list(map(mapping, listed(written.get("events") or written.get("span_events"))))
    attributes: Json = {}
    for holder in (*events, written):  # with EVENT_ONLY, the messages are on an event
        attributes |= _attributes(holder.get("attributes") or holder.get("tags"))
    events += map(mapping, listed(parse_arguments(attributes.get("events"))))  # older pydantic-ai

    def first(*names: str) -> Any:
        return next((attributes[name] for name in names if attributes.get(name) not in (None, _HIDDEN)), None)

    kind = str(first("openinference.span.kind", "gen_ai.operation.name", "ai.operationId") or "").lower()
    failed = _has_failed(written, attributes)
    call = None
    if kind in ("tool", "execute_tool", "ai.toolcall") or (not kind and "gen_ai.tool.name" in attributes):
        name, result = as_text(first(*_TOOL_NAMES)), first(*_RESULTS)
        result = parse_arguments(result) if kind == "ai.toolcall" else result  # it writes even a text as JSON
        text = None if result is None else as_text(result)
        call = settled(Step("tool", text, name, arguments_of(first(*_ARGUMENTS)), outcome="failed" if failed else None))
    is_whole = kind in ("chain", "agent") and not failed
    ids = {**written, **mapping(written.get("context"))}
    parent = next(iter(listed(written.get("references") or written.get("parent"))), None)
    prefixes = {name.partition(".")[0] for name in attributes}
    return Span(
        _id(ids, "traceId", "traceID", "trace_id", digits=32),
        _id(ids, "spanId", "spanID", "span_id"),
        _id(ids, "parentSpanId", "parent_span_id", "parent_id") or _id(mapping(parent), "spanID", "span_id"),
        (len(start), start) if start.isdecimal() else (0, start),  # a count, or an ISO date
        next((name for name in ("openinference", "gen_ai", "ai") if name in prefixes), ""),
        "evaluator" if "gen_ai.evaluation.name" in _attributes(written.get("attributes")) and not kind else kind,
        [] if call else _messages(attributes, "input") or list(_event_messages(events, "input")),
        [] if call or failed else _messages(attributes, "output") or list(_event_messages(events, "output")),
        _plain_text(first("input.value")) if kind in ("chain", "agent") else None,
        _plain_text(first("output.value")) if is_whole else None,
        call,
    )


def _id(ids: Json, *keys: str, digits: int = 16) -> str:
    value = next((ids[key] for key in keys if ids.get(key)), "")
    return f"{value:0{digits}x}" if isinstance(value, int) else str(value).removeprefix("0x")


def _has_failed(written: Json, attributes: Json) -> bool:
    status = mapping(written.get("status"))
    codes = (*map(status.get, ("code", "status_code")), written.get("status_code"), attributes.get("otel.status_code"))
    is_error = any(code == 2 or str(code).upper().endswith("ERROR") for code in codes)
    return is_error or bool(attributes.get("error.type")) or attributes.get("error") is True


def _plain_text(value: object) -> str | None:
    return value if isinstance(value, str) and not isinstance(_structure(value), dict | list) else None


def mapping(value: object) -> Json:
    """Return the value as a mapping, or an empty one. Attributes and bodies are often JSON inside a string."""
    value = parse_arguments(value)
    return value if isinstance(value, dict) else {}


def _structure(value: Any) -> Any:
    """Return what a text holds as JSON, or as Python prints a dict."""
    value = parse_arguments(value)
    return parse_arguments(python_as_json(value)) if isinstance(value, str) and value.startswith("{") else value


def arguments_of(written: Any) -> Any:
    """Take a call's arguments out of a tracing decorator's `args` and `kwargs`. Unnamed ones stay a list."""
    match _structure(written):
        case {"args": [], "kwargs": dict(named)}:
            return named
        case {"args": [dict(named)], "kwargs": dict(more)} if more.keys() <= {"config"}:  # LangChain's invoke
            return named
        case {"args": list(unnamed), "kwargs": dict(named)}:
            return [*unnamed, named] if named else unnamed
        case arguments:
            return arguments


def _attributes(written: object) -> Json:
    if isinstance(written, list):
        return {str(item["key"]): _otlp_value(item.get("value")) for item in map(mapping, written) if "key" in item}
    return mapping(written)


def _otlp_value(value: Any) -> Any:
    if not isinstance(value, dict) or len(value) != 1:
        return value
    [(kind, inside)] = value.items()
    if kind == "arrayValue":
        return [_otlp_value(item) for item in listed(mapping(inside).get("values"))]
    if kind == "intValue":  # written as text
        return parse_arguments(inside)
    return _attributes(mapping(inside).get("values")) if kind == "kvlistValue" else inside


def _messages(attributes: Json, side: str) -> list[Json]:
    """Return the messages on one side of a model call, "input" or "output"."""
    is_input = side == "input"
    if written := attributes.get(f"gen_ai.{side}.messages") or (is_input and attributes.get("ai.prompt.messages")):
        return _from_parts(listed(parse_arguments(written)))
    if numbered := _numbered(attributes, f"llm.{side}_messages"):
        return [_from_flat(_under(item, "message")) for item in numbered]
    if written := mapping(attributes.get(f"gcp.vertex.agent.llm_{'request' if is_input else 'response'}")):
        return _from_parts(listed(written.get("contents") or written.get("content")))
    if numbered := _numbered(attributes, "gen_ai.prompt" if is_input else "gen_ai.completion"):
        return [_from_flat(item) for item in numbered]
    if is_input:
        return []
    if "ai.prompt.messages" in attributes:
        text = as_text(attributes.get("ai.response.text") or attributes.get("ai.response.object"))
        calls = map(mapping, listed(parse_arguments(attributes.get("ai.response.toolCalls"))))
        return _from_parts([{"parts": [{"text": text}, *({**call, "type": "tool-call"} for call in calls)]}])
    if attributes.get("gen_ai.operation.name") == "call_llm" and "gen_ai.output" in attributes:
        text = as_text(attributes["gen_ai.output"])
        return [] if '"tool.name"' in text else [{"role": "assistant", "content": text}]
    return []


def _event_messages(events: Iterable[Json], side: str) -> Iterator[Json]:
    """Yield the messages of events, which is how the GenAI conventions log them up to version 1.36."""
    for event in events:
        named = _MESSAGE_EVENT.fullmatch(str(event.get("name") or event.get("event.name")))
        if not named or bool(named[1]) != (side == "input"):
            continue
        fields = _attributes(event.get("attributes")) or event
        fields = mapping(fields.get("gen_ai.event.content")) or fields
        if "role" in (inner := mapping(fields.get("message"))) or inner.keys() & {"content", "tool_calls"}:
            fields = inner
        content = fields.get("content", fields.get("message"))
        message = {"role": named[1] or "assistant", "tool_call_id": fields.get("id"), "content": content}
        if named[1] != "tool" and _are_parts(parts := parse_arguments(content)):
            message["content"] = parts
        if isinstance(content, dict) and "parts" in content:
            message = content
        if content or fields.get("tool_calls"):
            yield from _from_parts([{**message, "tool_calls": listed(parse_arguments(fields.get("tool_calls")))}])


def _are_parts(value: object) -> bool:
    """Return whether the value lists a message's parts, and is not an answer that happens to be JSON."""
    known = {"text", "toolUse", "toolResult", "image", "document", "image_url"}
    return isinstance(value, list) and bool(value) and all(mapping(part).keys() & known for part in value)


def _under(attributes: Mapping[str, Any], prefix: str) -> Json:
    return {key[len(prefix) + 1 :]: value for key, value in attributes.items() if key.startswith(f"{prefix}.")}


def _numbered(attributes: Mapping[str, Any], prefix: str) -> list[Json]:
    """Return the list that was flattened into the keys `PREFIX.0.…`, `PREFIX.1.…`."""
    items: defaultdict[int, Json] = defaultdict(dict)
    for key, value in _under(attributes, prefix).items():
        index, _, rest = key.partition(".")
        if index.isdecimal() and len(index) < 10 and value != _HIDDEN:
            items[int(index)][rest] = value
    return [items[index] for index in sorted(items)]


def _from_flat(flat: Json) -> Json:
    """Read a message of OpenInference, or of the older GenAI conventions."""
    parts = _numbered(flat, "contents")
    texts = [flat.get("content"), *(part.get("message_content.text") for part in parts)]
    calls = [{key.rpartition(".")[2]: value for key, value in call.items()} for call in _numbered(flat, "tool_calls")]
    content = _content(list(map(as_text, texts)), [part.get("message_content.type") for part in parts])
    role = flat.get("role") or "assistant"
    return {"role": role, "content": content, "tool_calls": calls, "tool_call_id": flat.get("tool_call_id")}


def _from_parts(messages: Iterable[object]) -> list[Json]:
    """Read messages of the GenAI conventions, Gemini, Bedrock or the AI SDK. Each result becomes its own message."""
    read = []
    for message in map(mapping, messages):
        parts = message.get("parts", message.get("content"))
        if not isinstance(parts, list):
            read.append(message)
            continue
        texts, kinds, calls = [], [], list(listed(message.get("tool_calls")))
        for part in map(mapping, parts):
            if result := _inner(part, _RESULT_TYPES, "function_response", "toolResult"):
                content = _value(result, "response", "result", "output", "content")
                read.append({"role": "tool", "tool_call_id": _call_id(result), "content": content})
            elif call := _inner(part, ("tool_call", "tool-call", "tool_use"), "function_call", "toolUse"):
                name, arguments = _value(call, "name", "toolName"), _value(call, "arguments", "args", "input")
                calls.append({"id": _call_id(call), "name": name, "arguments": arguments})
            elif part.get("type") in ("text", None) and not part.get("thought"):
                texts.append(as_text(_value(part, "content", "text")))
            kinds.append("file" if _value(part, "inline_data", "file_data", "image", "document") else part.get("type"))
        if (content := _content(texts, kinds)) or calls:
            read.append({"role": message.get("role") or "assistant", "content": content, "tool_calls": calls})
    return read


def _inner(part: Json, types: tuple[str, ...], *keys: str) -> Json:
    """Return the part itself if it has one of the types, and otherwise what it holds under one of the keys."""
    return part if part.get("type") in types else mapping(_value(part, *keys))


def _value(fields: Json, *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def _call_id(part: Json) -> Any:
    return _value(part, "id", "toolCallId", "toolUseId", "tool_use_id")


def _content(texts: list[str], kinds: list[object]) -> str | list[Json]:
    """Return the text, with a block for each attachment, so that it is not dropped unseen."""
    attached = [{"type": kind} for kind in kinds if ATTACHMENT.search(str(kind))]
    return [{"type": "text", "text": "".join(texts)}, *attached] if attached else "".join(texts)
