"""Puts together an answer that an http target streamed, as server-sent events or as JSON lines.

It knows the events of OpenAI's two APIs, Anthropic's, the Vercel AI SDK and AG-UI. In any other stream it joins the
text of the usual fields. A ValueError's message ends "the reply ...".
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from ciel_eval.core.provider import Reply
from ciel_eval.core.steps import Step, Usage, parse_arguments, steps_from_messages
from ciel_eval.http import Response
from ciel_eval.providers.target_exchange import at_path
from ciel_eval.providers.wire import MALFORMED, Finish, messages, openai_usage
from ciel_eval.usercode.shapes import as_text, call_outcome, passage_ids, passages, read_extras

_EVENT_START = re.compile(r"(data|event): ?\S.*\n\r?\n", re.DOTALL)
_LINES_TYPE = re.compile(r"ndjson|jsonl|json-?lines|stream\+json")
_TEXT_FIELDS = (
    "delta",
    "token",
    "chunk",
    "text",
    "content",
    "answer",
    "response",
    "output",
    "message",
    "reply",
    "data",
)
# Words in an event's name or type.
_NOT_ANSWER = re.compile(
    r"think|thought|reason|status|progress|log|debug|ping|heartbeat|alive|meta|source|context|citation|usage|tool"
    r"|function|step|start|user|human"
)
_ENDING = re.compile(r"done|\bend|_end|final|complete|finish|result|close")
_FINISH: dict[Any, Finish] = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("content_filter", "content-filter", "refusal"), "refusal"),
}


class StreamEvent(NamedTuple):
    name: str
    data: str
    end: int  # the offset in the body at which it was whole


def events_in(response: Response) -> list[StreamEvent] | None:
    """None when the reply is not a stream."""
    media_type = response.headers.get("content-type", "").lower()
    if media_type.startswith("text/event-stream") or _EVENT_START.match(response.text[:10_000]):
        return list(_server_sent(response.body))
    if "json" not in media_type:
        return None
    lines = [StreamEvent("", line, end) for line, end in _lines(response.body) if line.strip()]
    # Many a service calls its JSON lines application/json.
    is_stream = len(lines) > 1 and (_LINES_TYPE.search(media_type) or isinstance(_parsed(lines[0].data), dict))
    return lines if is_stream else None


def _lines(body: bytes) -> Iterator[tuple[str, int]]:
    end = 0
    for line in body.splitlines(keepends=True):
        end += len(line)
        yield line.rstrip(b"\r\n").decode("utf-8-sig", "replace"), end


def _server_sent(body: bytes) -> Iterator[StreamEvent]:
    name, data = "", list[str]()
    for line, end in (*_lines(body), ("", len(body))):
        field, _, value = line.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif not line:
            if data or name:
                yield StreamEvent(name, "\n".join(data), end)
            name, data = "", []


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def read_stream(
    events: list[StreamEvent], response: Response, answer_path: str | None, context_path: str | None
) -> Reply:
    """The paths are the user's, and are looked for in each event."""
    stream = _Stream(answer_path, context_path)
    values = [_parsed(event.data) for event in events]
    # Tokens may be sent bare, and then one that looks like JSON, such as 42 or "a", is still a token.
    bare = any(
        not isinstance(value, dict | str) and event.data not in ("", "[DONE]") and not _is_aside(event.name)
        for event, value in zip(events, values, strict=True)
    )
    first_token_end = None
    for event, value in zip(events, values, strict=True):
        is_json = (isinstance(value, dict) and not (bare and not value)) or (isinstance(value, str) and not bare)
        stream.add(event.name.lower(), value if is_json else event.data)
        if first_token_end is None and stream.has_text:
            first_token_end = event.end
    reply = stream.reply()
    if first_token_end is not None:
        arrived = (ms for size, ms in response.arrivals if size >= first_token_end)
        reply.first_token_ms = round(next(arrived, response.elapsed_ms), 1)
    return reply


def _is_aside(name: str) -> bool:
    return bool(_NOT_ANSWER.search(name.lower()) or _ENDING.search(name.lower()))


@dataclass
class _Call:
    name: str = ""
    arguments: Any = ""  # pieces of JSON until a whole value replaces them
    result: str | None = None
    failed: bool = False
    id: Any = None

    def step(self) -> Step:
        return Step("tool", self.result, self.name, parse_arguments(self.arguments), self.failed)


class _Stream:
    def __init__(self, answer_path: str | None, context_path: str | None) -> None:
        self._answer_path, self._context_path = answer_path, context_path
        self._parts: list[list[str] | _Call | Step] = []  # a list holds the pieces of one message
        self._calls: dict[Any, _Call] = {}
        self._fields: dict[str, Any] = {"reports_tools": False}
        self._claude: dict[str, Any] = {}  # its usage comes in two halves
        self._unfinished = False  # its format has a last event, which has not come
        self._is_known = self.has_text = False

    def add(self, name: str, data: Any) -> None:
        if name == "error" or (isinstance(data, dict) and _is_error(data)):
            raise ValueError(f"ends in an error: {_error_text(data)}")
        if data == "[DONE]":
            self._unfinished = False
        elif isinstance(data, str):
            if not (self._answer_path or _is_aside(name)):
                self._text(data)
        else:
            try:
                self._add_object(name, data)
            except MALFORMED:
                raise ValueError("has an event that cannot be read") from None

    def _add_object(self, name: str, data: dict[str, Any]) -> None:
        kind = str(data.get("type") or "")
        if self._context_path and (found := _found(data, self._context_path)) is not None:
            self._retrieved(context=passages(found), context_ids=passage_ids(found))
        if self._answer_path and (piece := _found(data, self._answer_path)) is not None:
            self._piece(f"{name} {kind}".lower(), data, as_text(piece))
        if "choices" in data:
            self._openai_chat(data)
        elif kind.startswith("response."):
            self._openai_responses(kind, data)
        elif kind.startswith("content_block_") or (kind.startswith("message_") and (self._claude or "message" in data)):
            self._anthropic(kind, data)
        elif re.match(r"(text|tool|reasoning)-|(start|finish)-step|data-|source-", kind):
            self._vercel(kind, data)
        elif re.match(r"(RUN|TEXT_MESSAGE|TOOL_CALL)_", kind):
            self._ag_ui(kind, data)
        elif self._is_known and kind == "finish":
            self._end(data.get("finishReason"))
        else:
            self._other(f"{name} {kind} {data.get('event') or ''}".lower(), data)

    def _openai_chat(self, data: dict[str, Any]) -> None:
        if usage := openai_usage(data.get("usage"), "prompt_tokens", "completion_tokens"):
            self._used(data.get("model"), usage)
        for choice in data["choices"][:1]:
            delta = choice.get("delta") or choice.get("message") or {}
            if delta.get("role") == "tool":
                self._result(delta, delta.get("tool_call_id"))
                continue
            self._known(delta.get("content") or delta.get("refusal") or choice.get("text"))
            self._fields["reports_tools"] |= isinstance(delta.get("tool_calls"), list)
            for piece in delta.get("tool_calls") or ():
                function = piece.get("function") or {}
                begun = self._calls.get(piece.get("index"))
                # Some servers repeat the id and the name with each piece of the arguments.
                goes_on = begun and begun.id and begun.id == piece.get("id") and _parsed(begun.arguments) is None
                call = self._call(piece.get("index"), None if goes_on else function.get("name"))
                call.id = call.id or piece.get("id")
                call.arguments += as_text(function.get("arguments"))
            if choice.get("finish_reason"):
                self._end(choice["finish_reason"])

    def _openai_responses(self, kind: str, data: dict[str, Any]) -> None:
        self._known(data["delta"] if kind in ("response.output_text.delta", "response.refusal.delta") else None)
        if kind == "response.output_item.done" and data["item"]["type"].endswith("_call_output"):
            self._result(data["item"], data["item"].get("call_id"))
        elif kind == "response.output_item.done" and data["item"]["type"] != "message":
            for step in steps_from_messages([data["item"]]):
                self._parts.append(
                    _Call(step.name or "", step.arguments, step.text, step.failed, data["item"].get("call_id"))
                )
        elif kind == "response.output_item.added" and data["item"]["type"] == "message":
            self._parts.append([])
        elif kind in ("response.completed", "response.incomplete"):
            whole = data.get("response") or {}
            if usage := openai_usage(whole.get("usage"), "input_tokens", "output_tokens"):
                self._used(whole.get("model"), usage)
            self._end((whole.get("incomplete_details") or {}).get("reason"))

    def _anthropic(self, kind: str, data: dict[str, Any]) -> None:
        block, delta = data.get("content_block") or {}, data.get("delta") or {}
        self._known(delta.get("text") or block.get("text"))
        if kind == "message_start":
            self._claude = {"model": data["message"].get("model"), **(data["message"].get("usage") or {})}
        elif block.get("type", "").endswith("tool_use"):
            self._call(data["index"], block["name"]).id = block.get("id")
        elif block.get("type", "").endswith("tool_result"):
            self._result(block, block.get("tool_use_id"))
        elif "partial_json" in delta:
            self._call(data["index"]).arguments += delta["partial_json"]
        elif kind == "message_delta":
            self._claude |= {name: count for name, count in (data.get("usage") or {}).items() if count}
            self._fields["finish"] = _FINISH.get(delta.get("stop_reason"), "stop")
        elif kind == "message_stop":
            if usage := messages.read_usage(self._claude):
                self._used(self._claude.get("model"), usage)
            self._unfinished = False

    def _vercel(self, kind: str, data: dict[str, Any]) -> None:
        self._known(data.get("delta", data.get("text", data.get("textDelta"))) if kind == "text-delta" else None)
        if kind == "start-step":  # the SDK itself wrote this stream, so it holds every call
            self._fields["reports_tools"] = True
            self._parts.append([])
        elif kind in ("tool-input-available", "tool-input-error", "tool-call"):
            self._call(data["toolCallId"], data["toolName"]).arguments = _first(data, "input", "args")
        if kind in ("tool-output-available", "tool-result"):
            self._call(data["toolCallId"]).result = as_text(_first(data, "output", "result"))
        elif kind in ("tool-input-error", "tool-output-error", "tool-output-denied", "tool-error"):
            call = self._call(data["toolCallId"])
            call.result, call.failed = as_text(data.get("errorText") or data.get("error")), True

    def _ag_ui(self, kind: str, data: dict[str, Any]) -> None:
        self._known(data.get("delta") if kind.startswith("TEXT_") else None)
        if kind == "TEXT_MESSAGE_START":
            self._parts.append([])
        elif kind in ("TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_CHUNK"):
            self._call(data.get("toolCallId"), data.get("toolCallName")).arguments += data.get("delta") or ""
        elif kind == "TOOL_CALL_RESULT":
            self._call(data["toolCallId"]).result = as_text(data.get("content"))
        elif kind == "RUN_FINISHED":
            self._end(None)

    def _other(self, label: str, data: dict[str, Any]) -> None:
        extras = read_extras(data)
        self._fields["reports_tools"] |= extras["reports_tools"]
        if not self._context_path and "done" not in data:  # Ollama's `context` is its own state
            self._retrieved(context=extras["context"], context_ids=extras["context_ids"])
        if extras["usage"]:
            self._fields["usage"] = Usage(**extras["usage"])
        if extras["cost"] is not None:
            self._fields["cost"] = extras["cost"]
        self._parts += [Step("tool", **call) for call in extras["tool_calls"]]
        if re.search("tool|function_?call", label) and not extras["reports_tools"]:
            self._tool_event(label, data)
        elif not (self._is_known or self._answer_path or _NOT_ANSWER.search(label)):
            if (piece := _usual_text(data)) is not None:
                self._piece(label, data, piece)
            if "done" in data:
                self._unfinished = not data["done"]

    def _tool_event(self, label: str, data: dict[str, Any]) -> None:
        name = data.get("name") or data.get("tool") or data.get("tool_name")
        data = {**data["data"], **data} if isinstance(data.get("data"), dict) else data  # as LangChain nests them
        data = {**data, "is_error": True} if re.search("error|fail", label) else data
        is_result = re.search("result|output|end|done|response|error|fail", label)
        if is_result and self._result(data, name=name):
            return
        if not isinstance(name, str):
            raise ValueError("a tool's event names no tool")  # to skip it would hide a call
        self._call(name, name).arguments = _first(data, "arguments", "args", "input")
        if is_result:
            self._result(data, name=name)

    def _result(self, data: Mapping[str, Any], call_id: Any = None, name: Any = None) -> bool:
        """Gives it to the first call that waits for it, if there is one."""
        waiting = (part for part in self._parts if isinstance(part, _Call) and part.result is None)
        fitting = (
            call for call in waiting if name in (None, call.name) and (call_id or call.id) == (call.id or call_id)
        )
        if call := next(fitting, None):
            outcome = call_outcome(data)
            call.result, call.failed = outcome.get("text", ""), "failed" in outcome
        return call is not None

    def _known(self, text: Any) -> None:
        self._is_known = self._unfinished = True
        if isinstance(text, str) and not self._answer_path:
            self._text(text)

    def _piece(self, label: str, data: Mapping[str, Any], text: str) -> None:
        """A last event may hold the whole answer again."""
        last = self._parts[-1] if self._parts and isinstance(self._parts[-1], list) else []
        is_last = _ENDING.search(label) or data.get("done") is True
        if text and is_last and ("final" in label or "result" in label or text.startswith("".join(last).strip())):
            self._parts.append([])
            last.clear()
        elif _ENDING.search(label) and self.has_text and text == data.get("message"):
            return  # such as "Stream complete"
        self._text(text)

    def _text(self, text: str) -> None:
        if not text:
            return
        if not self._parts or not isinstance(pieces := self._parts[-1], list):
            self._parts.append(pieces := [])
        pieces.append(text)
        self.has_text = True

    def _call(self, key: Any, name: str | None = None) -> _Call:
        """A name starts a new call, since ids and indexes repeat."""
        if name:
            self._parts.append(call := _Call(name))
            self._calls[key] = self._calls[None] = call
        return self._calls[key]

    def _retrieved(self, **found: list[str] | None) -> None:
        self._fields |= {name: tuple(items) for name, items in found.items() if items is not None}

    def _used(self, model: Any, usage: Usage) -> None:
        self._parts.insert(0, Step("model", name=model if isinstance(model, str) else None, usage=usage))

    def _end(self, reason: Any) -> None:
        self._fields["finish"], self._unfinished = _FINISH.get(reason, "stop"), False

    def reply(self) -> Reply:
        if self._unfinished:
            raise ValueError("is a stream that ended before its last event")
        steps = [_step_of(part, self._is_known) for part in self._parts if part]
        has_calls = any(step.kind == "tool" for step in steps)
        if not (self.has_text or has_calls or (self._is_known and not self._answer_path)):
            raise ValueError("is a stream with no text that we can find; set --answer-path to the text in each event")
        reply = Reply.from_steps(steps, **self._fields)
        return replace(reply, reports_tools=reply.reports_tools or has_calls)


def _step_of(part: list[str] | _Call | Step, are_deltas: bool) -> Step:
    if not isinstance(part, list):
        return part.step() if isinstance(part, _Call) else part
    # Some services send the whole answer so far in each event.
    grows = not are_deltas and len(part) > 2 and all(later.startswith(piece) for piece, later in pairwise(part))
    return Step("assistant", part[-1] if grows and part[0] != part[-1] else "".join(part))


def _found(data: Any, path: str) -> Any:
    try:
        return at_path(data, path, "")
    except ValueError:
        return None


def _first(data: Mapping[str, Any], *names: str) -> Any:
    return next((data[name] for name in names if data.get(name) is not None), None)


def _usual_text(data: Mapping[str, Any], depth: int = 0) -> str | None:
    for name in _TEXT_FIELDS:
        value = data.get(name)
        if isinstance(value, Mapping) and depth < 2:
            value = _usual_text(value, depth + 1)
        if isinstance(value, str):
            return value
    return None


def _is_error(data: Mapping[str, Any]) -> bool:
    kind = data.get("type") or data.get("event")
    is_tools = "tool" in str(kind).lower()
    return kind in ("error", "abort", "RUN_ERROR", "response.failed") or bool(data.get("error") and not is_tools)


def _error_text(data: Any) -> str:
    if isinstance(data, Mapping):
        inner = _first(data, "error", "errorText", "message", "response", "detail")
        return as_text(data) if inner is None else _error_text(inner)
    return as_text(data)
