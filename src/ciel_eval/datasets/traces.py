"""Finds what users asked, and what the application did, in trace exports and in logs of OpenAI requests.

Every convention is first rewritten as OpenAI's chat messages, which `conversation` already reads.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.core.steps import Step, final_text, parse_arguments, steps_from_messages
from ciel_eval.datasets.cells import listed
from ciel_eval.datasets.json_text import parse_json
from ciel_eval.datasets.loader import MAX_BYTES
from ciel_eval.datasets.yaml_text import typed
from ciel_eval.files import read_text
from ciel_eval.templates import as_text

Json = dict[str, Any]

_STARTS = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
_ARGUMENTS = ("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "gen_ai.tool.args", "input.value")
_RESULTS = ("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "gen_ai.output", "output.value")
_ANSWER_TOOLS = ("final_answer", "final_output")  # how some frameworks report the answer
_ATTACHMENT = re.compile("image|audio|video|file|document|blob|uri")
_HIDDEN = "__REDACTED__"  # OpenInference's stand-in for content
_GENAI_CURE = "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY in the application"
_OPENINFERENCE_CURE = "unset OPENINFERENCE_HIDE_INPUTS, and its finer switches, in the application"


@dataclass(frozen=True, slots=True)
class Exchange:
    """A user's message, with what came before it and what the application did about it."""

    source: str  # the trace's id, or the log's line
    history: tuple[Step, ...]
    query: str
    calls: tuple[Step, ...]
    answer: str | None


def read_exchanges(file: Path) -> tuple[list[Exchange], list[str]]:
    """Also a warning for each trace or request that gave none."""
    traces: defaultdict[str, list[_Span]] = defaultdict(list)
    found: list[Exchange | str] = []
    for line, written in parse_json(read_text(file, "trace or log", MAX_BYTES), str(file)):
        document = typed(written)
        if spans := list(_find_spans(document)):
            for span in spans:
                traces[span.trace_id or f"line {line}"].append(span)
            continue
        entries = listed(document)
        for number, entry in enumerate(entries, 1):
            found.append(_from_request(entry, f"line {line}" if len(entries) == 1 else f"entry {number}"))
    found += [_from_trace(trace_id, spans) for trace_id, spans in traces.items()]
    exchanges = [item for item in found if isinstance(item, Exchange)]
    problems = [f"{file}: {item}" for item in found if isinstance(item, str)]
    if not exchanges:
        raise UsageError(problems[0] if problems else f"{file}: the file is empty")
    return exchanges, problems


def _from_request(entry: Any, source: str) -> Exchange | str:
    """A bare request, a request beside its response, or a line of a batch file."""
    request = _body(_body(entry).get("request") or entry)
    response = _body(_body(entry).get("response") or (entry if "output" in request or "choices" in request else None))
    asked = request.get("messages") or request.get("input")
    if not isinstance(asked, list | str):
        return f"{source} is neither a span of OpenTelemetry or OpenInference, nor a request with 'messages' or 'input'"
    choices = [_mapping(choice).get("message") for choice in listed(response.get("choices"))[:1]]
    output = response.get("output") if isinstance(response.get("output"), list) else []
    messages = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
    return _exchange(source, [*messages, *listed(choices), *(output or [])])


def _body(value: object) -> Json:
    value = _mapping(value)
    return _mapping(value.get("body")) or value


def _mapping(value: object) -> Json:
    """Attributes and bodies are often JSON inside a string."""
    value = parse_arguments(value)
    return value if isinstance(value, dict) else {}


def _exchange(source: str, messages: list[Any]) -> Exchange | str:
    try:
        steps = steps_from_messages(messages)
    except ValueError as error:
        return f"{source}: {error}"
    if any(map(_has_attachment, messages)):
        return f"{source} holds an image, a sound or a file, and a case can hold only text"
    asking = max((index for index, step in enumerate(steps) if step.kind == "user"), default=None)
    if asking is None:
        return f"{source} has no text from a user"
    after = steps[asking + 1 :]
    calls = tuple(step for step in after if step.kind == "tool")
    return Exchange(source, steps[:asking], steps[asking].text or "", calls, final_text(after) or None)


def _has_attachment(message: Json) -> bool:
    blocks = map(_mapping, listed(message.get("content"))) if message.get("role") == "user" else ()
    return any(_ATTACHMENT.search(str(block.get("type"))) for block in blocks)


class _Span:
    """One span, in OTLP's JSON, Jaeger's, or as an SDK prints it."""

    def __init__(self, written: Json) -> None:
        ids = {**written, **_mapping(written.get("context"))}
        trace_id = next((ids[key] for key in ("traceId", "traceID", "trace_id") if ids.get(key)), "")
        self.trace_id = f"{trace_id:032x}" if isinstance(trace_id, int) else str(trace_id).removeprefix("0x")
        start = str(next(written[key] for key in _STARTS if key in written))
        self.start = (len(start), start) if start.isdecimal() else (0, start)  # a count, or an ISO date
        self.attributes: Json = {}
        self.events = [_mapping(event) for event in listed(written.get("events") or written.get("span_events"))]
        for holder in (*self.events, written):  # with EVENT_ONLY, the messages are on an event
            self.attributes |= _attributes(holder.get("attributes") or holder.get("tags"))

    def first(self, names: tuple[str, ...]) -> Any:
        return next((self.attributes[name] for name in names if self.attributes.get(name) not in (None, _HIDDEN)), None)

    @property
    def kind(self) -> str:
        return str(self.first(("openinference.span.kind", "gen_ai.operation.name")) or "").lower()

    def messages(self, side: str) -> list[Json]:
        """The model's "input" or "output"."""
        attributes, is_input = self.attributes, side == "input"
        if written := attributes.get(f"gen_ai.{side}.messages"):
            return [message for item in listed(parse_arguments(written)) for message in _from_parts(_mapping(item))]
        if numbered := _numbered(attributes, f"llm.{side}_messages"):
            return [_from_flat(_under(item, "message")) for item in numbered]
        if written := _mapping(attributes.get(f"gcp.vertex.agent.llm_{'request' if is_input else 'response'}")):
            contents = listed(written.get("contents") or written.get("content"))
            return [message for item in contents for message in _from_parts(_mapping(item))]
        if numbered := _numbered(attributes, "gen_ai.prompt" if is_input else "gen_ai.completion"):
            return [_from_flat(item) for item in numbered]
        if not is_input and self.kind == "call_llm" and "gen_ai.output" in attributes:
            text = as_text(attributes["gen_ai.output"])
            return [] if '"tool.name"' in text else [{"role": "assistant", "content": text}]
        return []


def _find_spans(value: object) -> Iterator[_Span]:
    """Exporters nest their spans in many ways, but a span is always named, timed and has attributes."""
    if isinstance(value, dict):
        keys = value.keys()
        if keys & {"name", "operationName"} and keys & {"attributes", "tags"} and keys & set(_STARTS):
            yield _Span(value)
            return
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _find_spans(item)


def _attributes(written: object) -> Json:
    if isinstance(written, list):
        return {str(item["key"]): _otlp_value(item.get("value")) for item in map(_mapping, written) if "key" in item}
    return _mapping(written)


def _otlp_value(value: Any) -> Any:
    if not isinstance(value, dict) or len(value) != 1:
        return value
    [(kind, inside)] = value.items()
    if kind == "arrayValue":
        return [_otlp_value(item) for item in listed(_mapping(inside).get("values"))]
    if kind == "intValue":  # written as text
        return parse_arguments(inside)
    return _attributes(_mapping(inside).get("values")) if kind == "kvlistValue" else inside


def _under(attributes: Mapping[str, Any], prefix: str) -> Json:
    return {key[len(prefix) + 1 :]: value for key, value in attributes.items() if key.startswith(f"{prefix}.")}


def _numbered(attributes: Mapping[str, Any], prefix: str) -> list[Json]:
    """The list that was flattened into the keys `PREFIX.0.…`, `PREFIX.1.…`."""
    items: defaultdict[int, Json] = defaultdict(dict)
    for key, value in _under(attributes, prefix).items():
        index, _, rest = key.partition(".")
        if index.isdecimal() and len(index) < 10 and value != _HIDDEN:
            items[int(index)][rest] = value
    return [items[index] for index in sorted(items)]


def _from_flat(flat: Json) -> Json:
    """A message of OpenInference, or of the older GenAI conventions."""
    parts = _numbered(flat, "contents")
    texts = [flat.get("content"), *(part.get("message_content.text") for part in parts)]
    calls = [{key.rpartition(".")[2]: value for key, value in call.items()} for call in _numbered(flat, "tool_calls")]
    content = _content(list(map(as_text, texts)), [part.get("message_content.type") for part in parts])
    role = flat.get("role") or "assistant"
    return {"role": role, "content": content, "tool_calls": calls, "tool_call_id": flat.get("tool_call_id")}


def _from_parts(message: Json) -> Iterator[Json]:
    """A message of the GenAI conventions or of Gemini. Each result in it becomes a message of its own."""
    if "parts" not in message:
        yield message
        return
    texts, calls, parts = [], [], list(map(_mapping, listed(message["parts"])))
    for part in parts:
        kind = part.get("type")
        if result := part if kind == "tool_call_response" else _mapping(part.get("function_response")):
            yield {
                "role": "tool",
                "tool_call_id": result.get("id"),
                "content": result.get("response", result.get("result")),
            }
        elif call := part if kind == "tool_call" else _mapping(part.get("function_call")):
            calls.append(call)
        elif kind in ("text", None) and not part.get("thought"):
            texts.append(as_text(part.get("content", part.get("text"))))
    content = _content(
        texts, ["file" if part.get("inline_data") or part.get("file_data") else part.get("type") for part in parts]
    )
    if texts or calls or content:
        yield {"role": message.get("role") or "assistant", "content": content, "tool_calls": calls}


def _content(texts: list[str], kinds: list[object]) -> str | list[Json]:
    """The text, with a block for each attachment, so that it is not dropped unseen."""
    attached = [{"type": kind} for kind in kinds if _ATTACHMENT.search(str(kind))]
    return [{"type": "text", "text": "".join(texts)}, *attached] if attached else "".join(texts)


def _from_trace(trace_id: str, spans: list[_Span]) -> Exchange | str:
    """The first model call holds the conversation, and the last one the answer. Those between may be a helper's."""
    source = f"trace {trace_id}"
    spans.sort(key=lambda span: span.start)
    asked = next((messages for span in spans if (messages := span.messages("input"))), [])
    exchange = _exchange(source, asked)
    entry = next((span for span in spans if span.kind), None)
    query = entry.first(("input.value",)) if entry and entry.kind in ("chain", "agent") else None
    if isinstance(query, str) and not isinstance(parse_arguments(query), dict | list):
        # A chain wraps the user's words in its own prompt before any model sees them.
        exchange = Exchange(source, exchange.history if isinstance(exchange, Exchange) else (), query, (), None)
    if isinstance(exchange, str):
        return exchange if any(message.get("content") for message in asked) else _no_content(source, spans)
    calls = [_call(span) for span in spans if span.kind in ("tool", "execute_tool")]
    said = [message for span in spans for message in span.messages("output")]
    answers = [as_text(message.get("content")) for message in said if not message.get("tool_calls")]
    answers += [call.text or json.dumps(call.arguments) for call in calls if call.name in _ANSWER_TOOLS]
    made = [call for call in calls if call.name and call.name not in _ANSWER_TOOLS]
    if not calls:  # only the model's calls were traced
        made = [*exchange.calls, *(_requested(call) for message in said for call in listed(message.get("tool_calls")))]
    return Exchange(source, exchange.history, exchange.query, tuple(made), answers[-1] if answers else None)


def _call(span: _Span) -> Step:
    name, result = span.first(("gen_ai.tool.name", "tool.name")), span.first(_RESULTS)
    name = None if name in (None, "(merged tools)") else str(name)  # ADK's summary of parallel calls
    return Step("tool", None if result is None else as_text(result), name, parse_arguments(span.first(_ARGUMENTS)))


def _requested(written: object) -> Step:
    call = _mapping(_mapping(written).get("function")) or _mapping(written)
    return Step(
        "tool", name=as_text(call.get("name")), arguments=parse_arguments(call.get("arguments", call.get("args")))
    )


def _no_content(source: str, spans: list[_Span]) -> str:
    names = {name for span in spans for name in span.attributes}
    if "openinference.span.kind" in names:
        return f"{source} holds no content; {_OPENINFERENCE_CURE}"
    if any(name.startswith("gen_ai.") for name in names):
        return f"{source} holds no content; {_GENAI_CURE}"
    return f"{source} has no span of a model call"
