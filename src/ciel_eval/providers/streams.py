"""Splits a streamed body into events as it arrives: server-sent events or JSON lines. `wire/replies.py` reads them."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ciel_eval.core.provider import Reply
from ciel_eval.http import Chunk, Response
from ciel_eval.wire.custom import is_piece
from ciel_eval.wire.replies import DONE, EventReader, is_known_event, unreadable_fails_case
from ciel_eval.wire.transcript import Unreadable

Event = tuple[str, Any]  # its name or "", and its data: an object, a list of objects, or else the text as it was sent

_EVENT_START = re.compile(rb"\s*+((:|id:|retry:).*+\s++)*+(data: ?\{.*\n|(data|event): ?\S(?s:.*)\n\r?\n)")
_LINES_TYPE = re.compile(r"ndjson|jsonl|json-?lines|stream\+json")
_OLD_VERCEL_START = re.compile(rb'(f:\{"messageId":.*|0:".*")\n')
_OBJECT_START = re.compile(r'\s*+\[?\s*+\{\s*+"')
_SNIFFED = 10_000  # bytes


def read_streamed(
    response: Response, chunks: Iterable[Chunk], answer_path: str | None = None, context_path: str | None = None
) -> Reply | None:
    """Read a reply that is a stream, with its times. For any other, fill in `response.body` and return None.

    The paths are the user's, and are looked for in each event. Raise CallFailed for an error or half an answer.
    """
    media_type = response.headers.get("content-type", "").lower()
    is_server_sent = media_type.startswith("text/event-stream")
    with unreadable_fails_case():
        if not is_server_sent:
            chunks = list(chunks)
            response.body = b"".join(chunk.data for chunk in chunks)
            response.elapsed_ms = chunks[-1].elapsed_ms if chunks else response.elapsed_ms
            is_server_sent = _EVENT_START.match(response.body[:_SNIFFED]) is not None
            if not (is_server_sent or _has_json_lines(response.body, media_type)):
                return None
        body, reader, first_token_ms = _Body(chunks), EventReader(answer_path, context_path), None
        lines = io.TextIOWrapper(io.BufferedReader(body), "utf-8-sig", "replace")
        for name, data in _server_sent(lines) if is_server_sent else _json_lines(lines):
            reader.add(name, data)
            if first_token_ms is None and reader.has_words:
                first_token_ms = round(body.elapsed_ms, 1)
            if reader.is_done:
                break
        reply = reader.reply()
    reply.first_token_ms, reply.latency_ms = first_token_ms, body.elapsed_ms
    return reply


def read_bytes(body: bytes, media_type: str = "") -> Reply | None:
    """Read a body that has already arrived, so the reply has no times. Return None if it is not a stream."""
    if reply := read_streamed(Response(200, {"content-type": media_type}, b""), [Chunk(body, 0.0)]):
        reply.first_token_ms = reply.latency_ms = None
    return reply


class _Body(io.RawIOBase):
    """Chunks as a file, so that `io` decodes them and finds the ends of lines."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._chunks = iter(chunks)
        self._current = io.BytesIO()
        self.elapsed_ms = 0.0  # when the chunk that is being read arrived

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._current.readinto(buffer)) and (chunk := next(self._chunks, None)):
            self._current, self.elapsed_ms = io.BytesIO(chunk.data), chunk.elapsed_ms
        return size


def _has_json_lines(body: bytes, media_type: str) -> bool:
    """Tell whether a body is a stream of JSON lines. Labelled as text, such lines may also be the answer itself."""
    if _OLD_VERCEL_START.match(body[:_SNIFFED]):
        raise Unreadable("is in the data stream protocol of AI SDK 4; send server-sent events, or plain text")
    if _LINES_TYPE.search(media_type):
        return True
    line, _, rest = body.strip().partition(b"\n")
    event = _parsed(line.decode("utf-8-sig", "replace")) if rest else None
    return isinstance(event, dict) and ("json" in media_type or is_known_event(event) or is_piece(event))


def _json_lines(lines: Iterable[str]) -> Iterator[Event]:
    for line in lines:
        if text := line.strip():
            if isinstance(data := _parsed(text), str) and text.startswith("{") and text != "{}":
                raise Unreadable("is a stream that was cut inside an event")
            yield "", data


def _server_sent(lines: Iterable[str]) -> Iterator[Event]:
    name, data, line = "", list[str](), "\n"
    for line in lines:
        if line != "\n":
            field, _, value = line.removesuffix("\n").partition(":")
            if field == "event":
                name = value.strip().lower()
            elif field == "data":
                data.append(value.removeprefix(" "))
        elif data or name:
            yield from _events(name, data)
            name, data = "", []
    if line != "\n" and not line.startswith(":") and (data or name or not line.endswith("\n")):
        # Some servers leave out the last blank line. The last event counts if it can be seen to be whole.
        last = _events(name, data)
        text = last[-1][1]
        if (
            isinstance(text, str)
            and text != DONE
            and (not line.endswith("\n") or _OBJECT_START.match(text) or not data)
        ):
            raise Unreadable("is a stream that was cut inside an event")
        yield from last


def _events(name: str, lines: list[str]) -> list[Event]:
    """Return the event with these lines of data, or an event for each when a server puts no blank line between them."""
    data = _parsed("\n".join(lines))
    if isinstance(data, str) and len(lines) > 1 and isinstance(_parsed(lines[0]), dict):
        return [(name, _parsed(line)) for line in lines]
    return [(name, data)]


def _parsed(text: str) -> Any:
    """Parse an object or a list of objects. A token that only looks like JSON, such as 42, [1] or {}, stays text."""
    if not _OBJECT_START.match(text):
        return DONE if text.strip() == DONE else text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
