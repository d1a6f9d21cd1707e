"""Finds the reader for a vendor's whole reply, or for the events of a stream, whoever received them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ciel_eval.core.errors import CallFailed
from ciel_eval.core.provider import Reply
from ciel_eval.wire import MALFORMED, chat, converse, frameworks, gemini, messages, ollama, responses
from ciel_eval.wire.custom import CustomEvents, is_tool_event
from ciel_eval.wire.transcript import Json, Stream, Transcript, Unreadable, first, result_text

DONE = "[DONE]"

_VENDORS = (chat, responses, messages, gemini, converse, ollama)
_STREAMS: tuple[type[Stream], ...] = (
    chat.ChatStream,
    responses.ResponsesStream,
    messages.MessagesStream,
    frameworks.AdkStream,
    gemini.GeminiStream,
    converse.ConverseStream,
    ollama.OllamaStream,
    frameworks.VercelStream,
    frameworks.AgUiStream,
    frameworks.LangGraphStream,
)
_ENDED_EARLY = "is a stream that ended before its last event"
# By its type, the field in which an event of OpenAI's stream helper or of an agent SDK holds the vendor's own.
_WRAPPERS = {"chunk": "chunk", "raw_response_event": "data", "stream_event": "event"}


def read_vendor_reply(data: Any) -> Reply | None:
    """Read one whole reply or the list of a stream's events. Return None if it is in no known format.

    Raise CallFailed for an error or an unfinished reply, and UnusableReply for one with no answer to grade.
    """
    if isinstance(data, dict) and data.keys() & {"ResponseMetadata", "$metadata"} and "stream" in data:
        data = data["stream"]  # of Converse
    with unreadable_fails_case():
        if isinstance(data, list) and any(map(is_known_event, data)):
            reader = EventReader()
            for event in data:
                reader.add("", event)
            return reader.reply()
        for vendor in _VENDORS if isinstance(data, dict) else ():
            if vendor.is_reply(data):
                _refuse_error("", data)
                vendor.read(data, transcript := Transcript())
                return transcript.reply().plain()
    return None


@contextmanager
def unreadable_fails_case() -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise CallFailed(f"the reply {error}", "case") from None
    except MALFORMED:
        raise CallFailed("the reply has a part that cannot be read", "case") from None


def is_known_event(event: Any) -> bool:
    return _recognise("", event) is not None


def _recognise(name: str, data: Any, current: Stream | None = None) -> tuple[type[Stream], Json] | None:
    """Return the format of an event, and the event as that format takes it."""
    events = [data.get(_WRAPPERS.get(str(data.get("type")))), data] if isinstance(data, dict) else []
    if name:
        events.append({"event": name, "data": data})
    for event in (event for event in events if isinstance(event, dict)):
        if current and (current.takes(event) or current.keeps(event)):
            return type(current), event
        if kind := next((kind for kind in _STREAMS if kind.takes(event)), None):
            return kind, event
    return None


class EventReader:
    """Reads a stream one event at a time. The paths are the user's, and are looked for in each event."""

    def __init__(self, answer_path: str | None = None, context_path: str | None = None) -> None:
        self._transcript = Transcript()
        self._custom = CustomEvents(self._transcript, answer_path, context_path)
        self._stream: Stream | None = None
        self._has_words = False
        self._is_cut = False
        self.is_done = False  # nothing that follows is part of the reply

    @property
    def has_words(self) -> bool:
        """Tell whether the answer has begun."""
        return self._has_words or self._custom.has_words

    def add(self, name: str, data: Any) -> None:
        """Take an event: its server-sent name or "", and an object, a list, or text as it was sent."""
        if data == DONE:
            self._close_stream()
            self._is_cut = False
            # A server that passes on each request of an agent's loop sends this after each.
            self.is_done = not any(call.outcome is None for call in self._transcript.waiting)
            return
        known = _recognise(name, data, self._stream)
        if not (known and known[0] is frameworks.LangGraphStream):  # a graph's state may have any field
            _refuse_error(name, known[1] if known else data)
        self._custom.follow_paths(name, data)
        if known:
            self._add_known(*known)
            return
        if is_tool_event(name, data):
            if isinstance(self._stream, frameworks.LangGraphStream):  # its messages hold the same call
                return
            self._end_before_tool()
        self._custom.add(name, data)

    def _add_known(self, kind: type[Stream], event: Json) -> None:
        self._custom.takes_text = False
        if self._stream is None or type(self._stream) is not kind or self._stream.is_followed_by(event):
            self._close_stream()
            self._stream, self._is_cut = kind(self._transcript), False
        self._has_words |= bool(self._stream.add(event))

    def _end_before_tool(self) -> None:
        """Close a vendor's reply before an application's own tool event, which may hold the result of its call."""
        if self._stream and (self._stream.is_finished or isinstance(self._stream, chat.ChatStream)):
            self._is_cut = not self._stream.is_finished
            self._close_stream()

    def _close_stream(self) -> None:
        if self._stream and not self._stream.may_end:
            raise Unreadable(_ENDED_EARLY)
        if self._stream:
            self._stream.close()
        self._stream = None

    def reply(self) -> Reply:
        if self._is_cut or self._custom.is_cut or (self._stream and not self._stream.is_finished):
            raise Unreadable(_ENDED_EARLY)
        self._close_stream()
        self._custom.close()
        transcript = self._transcript
        if not (transcript.parts or transcript.models or transcript.finish != "stop"):
            raise Unreadable("is a stream with no text that we can find; set --answer-path to the text in each event")
        return self._custom.complete(transcript.reply().plain())


def _refuse_error(name: str, data: Any) -> None:
    fields = data if isinstance(data, dict) else {}
    kind = str(fields.get("type") or fields.get("event") or name)
    is_error = kind in ("error", "abort", "RUN_ERROR", "response.failed") or name.partition("|")[0] == "error"
    if is_error or (fields.get("error") and "tool" not in kind.lower()):
        raise Unreadable(f"ends in an error: {_error_text(data)}")


def _error_text(data: Any) -> str:
    inner = first(data, "message", "error", "errorText", "response", "detail") if isinstance(data, dict) else None
    return result_text(data) if inner is None else _error_text(inner)
