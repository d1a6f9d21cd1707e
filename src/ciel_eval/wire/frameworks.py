"""Reads the streams of agent frameworks: the Vercel AI SDK, AG-UI, Google's ADK and LangGraph."""

import re
from collections.abc import Iterator
from typing import Any

from ciel_eval.core.steps import Outcome, Usage, stated_outcome
from ciel_eval.usercode.shapes import FINISH_FIELDS, read_usage
from ciel_eval.wire import chat, gemini
from ciel_eval.wire.transcript import Call, Json, Stream, Transcript, Unreadable, content_text, first, tokens


class VercelStream(Stream):
    """Reads the AI SDK's UI message stream, and the parts of its `fullStream`."""

    _RESULTS: dict[str, Outcome] = {  # noqa: RUF012
        **dict.fromkeys(("tool-output-available", "tool-result"), "done"),
        **dict.fromkeys(("tool-input-error", "tool-output-error", "tool-error"), "failed"),
        "tool-output-denied": "denied",
    }

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._calls: dict[Any, Call] = {}
        transcript.reports_results = True

    @staticmethod
    def takes(event: Json) -> bool:
        kind = str(event.get("type"))
        is_call = kind.startswith("tool-") and ("toolCallId" in event or kind.startswith(("tool-input", "tool-appr")))
        is_data = kind.startswith("data-") and "data" in event
        return is_call or is_data or bool(re.fullmatch(r"(text|reasoning)-(start|delta|end)|(start|finish)-step", kind))

    def keeps(self, event: Json) -> bool:
        return event.get("type") == "finish"

    def add(self, event: Json) -> Any:
        kind, call_id = event["type"], (event.get("toolCall") or event).get("toolCallId")
        if kind == "text-delta":
            self.transcript.say(text := first(event, "delta", "text", "textDelta"))
            return text
        if kind == "start-step":  # the SDK itself wrote this stream, so it holds every call
            self.transcript.reports_tools = self.is_opened = True
            self.transcript.end_message()
        elif kind == "finish-step" and (counts := event.get("usage")):
            cached = tokens(counts.get("inputTokenDetails"), "cacheReadTokens") or tokens(counts, "cachedInputTokens")
            usage = Usage(tokens(counts, "inputTokens"), tokens(counts, "outputTokens"), cached)
            self.transcript.begin_reply((event.get("response") or {}).get("modelId"), usage if usage.total else None)
        elif kind == "finish":
            self.transcript.stop(event.get("finishReason"))
            self.is_finished = True
        elif kind in ("tool-input-available", "tool-input-error", "tool-call"):
            self._calls[call_id] = self.transcript.call(event["toolName"], first(event, "input", "args"))
        elif kind == "tool-approval-request":
            self.transcript.end_call(self._calls[call_id], None, "pending")
        if kind in self._RESULTS and not event.get("preliminary"):
            result = first(event, "output", "result", "errorText", "error")
            self.transcript.end_call(self._calls[call_id], result, self._RESULTS[kind])
        return None


class AgUiStream(Stream):
    """Reads the events of the AG-UI protocol."""

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._calls: dict[Any, Call] = {}  # by id; None is the latest
        self._message_id: Any = None
        self._is_assistant = True
        transcript.reports_results = True

    @staticmethod
    def takes(event: Json) -> bool:
        return str(event.get("type")).startswith(("RUN_", "TEXT_MESSAGE_", "TOOL_CALL_"))

    def add(self, event: Json) -> Any:
        kind, call_id = event["type"], event.get("toolCallId")
        self.is_opened |= kind == "RUN_STARTED"
        self.is_finished = kind == "RUN_FINISHED"
        if kind.startswith("TEXT_"):
            return self._add_text(event)
        if kind == "TOOL_CALL_RESULT":
            self.transcript.result(event.get("content"), stated_outcome(event), call_id)
        elif kind in ("TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_CHUNK"):
            call = self._calls.get(call_id)
            if call is None or kind == "TOOL_CALL_START" or call.outcome:  # chunks may repeat the name
                call = self._calls[call_id] = self.transcript.call(event.get("toolCallName"), "", call_id)
                self._calls[None] = call
            call.pieces.append(event.get("delta") or "")
        return None

    def _add_text(self, event: Json) -> Any:
        message_id = event.get("messageId") or self._message_id
        if event["type"] == "TEXT_MESSAGE_START" or message_id != self._message_id:
            self.transcript.end_message()
            self._message_id, self._is_assistant = message_id, event.get("role") in (None, "assistant")
        self.transcript.say(text := event.get("delta") if self._is_assistant else None)
        return text


class AdkStream(Stream):
    """Reads ADK's events, which hold Gemini's parts. Those marked `partial` are sent again in a whole event."""

    @staticmethod
    def takes(event: Json) -> bool:
        has_parts = isinstance(gemini.field(event.get("content"), "parts"), list)
        return "author" in event and (has_parts or gemini.field(event, "invocation_id") is not None)

    def add(self, event: Json) -> Any:
        transcript, parts = self.transcript, gemini.parts_of(event)
        transcript.reports_tools = transcript.reports_results = True
        if (code := gemini.field(event, "error_code")) and not gemini.field(event, "finish_reason"):
            raise Unreadable(f"ends in an error: {gemini.field(event, 'error_message') or code}")
        if event["author"] == "user" or not (parts or code):
            return None
        self.is_opened, self.is_finished = True, not event.get("partial")
        if self.is_finished and any(gemini.field(part, "function_response") for part in parts):
            gemini.read_parts(parts, transcript)
        elif self.is_finished:
            transcript.end_message()
            candidate = {"content": {"parts": parts}, "finish_reason": gemini.field(event, "finish_reason") or "STOP"}
            gemini.read({**event, "candidates": [candidate]}, transcript)
        return gemini.has_words(parts)

    def close(self) -> None:
        self.transcript.waiting = []  # ADK runs the calls, so one with no result did not happen


class LangGraphStream(Stream):
    """Reads LangGraph's `{"event": MODE, "data": ...}`. The modes repeat each other, so messages are kept by id."""

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self.is_finished = True  # it has no last event
        self._whole: dict[Any, Json] = {}
        self._chunks: dict[Any, list[Json]] = {}
        self._state: dict[Any, Json] = {}
        self._is_interrupted = False

    @staticmethod
    def takes(event: Json) -> bool:
        mode, data = str(event.get("event")).partition("|")[0], event.get("data")
        if mode in ("messages", "messages/partial", "messages/complete"):
            return isinstance(data, list) and bool(data) and isinstance(data[0], dict) and "type" in data[0]
        if mode == "updates" and isinstance(data, dict):
            return "__interrupt__" in data or any(map(_messages_in, data.values()))
        return mode in ("values", "messages/metadata") and isinstance(data, dict)

    def add(self, event: Json) -> Any:
        mode, data = event["event"].partition("|")[0], event["data"]
        self._is_interrupted |= isinstance(data, dict) and bool(data.get("__interrupt__"))
        if isinstance(data, list):
            messages = data[:1] if mode == "messages" else data
        elif mode == "updates":
            messages = [message for update in data.values() for message in _messages_in(update)]
        else:
            messages = _messages_in(data)
        keys = [_key(message, at if mode == "values" else -len(self._whole)) for at, message in enumerate(messages)]
        if event["event"] == "values" and messages:  # a subgraph's state has a longer name
            self._state = dict(zip(keys, messages, strict=True))
        for key, message in zip(keys, messages, strict=True):
            if mode == "messages" and _is_chunk(message):
                self._chunks.setdefault(key, []).append(message)
                self._whole.setdefault(key, {})
            else:
                self._whole[key] = message
        return any(_speaker(message) == "ai" and content_text(message.get("content")) for message in messages[-1:])

    def _messages(self) -> Iterator[Json]:
        """Yield the messages in order. Of those outside the graph's state, as a subgraph's are, only calls count."""
        in_state = {call.get("id") for message in self._state.values() for call in message.get("tool_calls") or ()}
        for key, whole in self._whole.items():
            message = whole or _joined(self._chunks[key])
            if key in self._state or not self._state or _speaker(message) == "tool":
                yield self._state.get(key, message)
            elif any(call.get("id") not in in_state for call in message.get("tool_calls") or ()):
                yield {**message, "content": ""}

    def close(self) -> None:
        messages = list(self._messages())
        asked = [at for at, message in enumerate(messages) if _speaker(message) == "human"]
        transcript = self.transcript
        transcript.reports_tools = transcript.reports_results = bool(messages)
        for message in messages[max(asked, default=-1) + 1 :]:
            if _speaker(message) == "tool":
                chat.read_result(message, transcript)
            elif _speaker(message) == "ai":
                _read_ai_message(message, transcript)
        for call in transcript.waiting:
            call.outcome = call.outcome or ("pending" if self._is_interrupted else "unknown")


def _messages_in(state: Any) -> list[Json]:
    messages = state.get("messages") if isinstance(state, dict) else None
    return [item for item in (messages if isinstance(messages, list) else [messages]) if isinstance(item, dict)]


def _key(message: Json, position: int) -> Any:
    return message.get("id") or (None if _is_chunk(message) else position)


def _is_chunk(message: Json) -> bool:
    """Tell whether a message is a chunk. LangGraph for JavaScript gives one the type of a whole message."""
    return message.get("type") == "AIMessageChunk" or "tool_call_chunks" in message


def _speaker(message: Json) -> str:
    name = str(first(message, "type", "role")).lower().removesuffix("messagechunk")
    return {"assistant": "ai", "user": "human"}.get(name, name)


def _joined(chunks: list[Json]) -> Json:
    """Return the message that LangChain's chunks add up to."""
    calls: dict[Any, list[Json]] = {}
    for piece in (piece for chunk in chunks for piece in chunk.get("tool_call_chunks") or ()):
        calls.setdefault(first(piece, "index", "id"), []).append(piece)
    counts = [chunk["usage_metadata"] for chunk in chunks if chunk.get("usage_metadata")]
    return {
        "type": "ai",
        "content": "".join(content_text(chunk.get("content")) or "" for chunk in chunks),
        "tool_calls": [
            {**pieces[0], "args": "".join(piece.get("args") or "" for piece in pieces)} for pieces in calls.values()
        ],
        "response_metadata": {k: v for chunk in chunks for k, v in (chunk.get("response_metadata") or {}).items() if v},
        "usage_metadata": counts,
    }


def _read_ai_message(message: Json, transcript: Transcript) -> None:
    about, counts = message.get("response_metadata") or {}, message.get("usage_metadata")
    usages = filter(None, map(read_usage, counts if isinstance(counts, list) else [counts]))
    usage = sum((Usage(**one) for one in usages), Usage())
    transcript.end_message()
    transcript.begin_reply(first(about, "model_name", "model"), usage if usage.total else None)
    transcript.stop(first(about, *FINISH_FIELDS))
    transcript.say(content_text(message.get("content")))
    chat.read_calls(message, transcript)
