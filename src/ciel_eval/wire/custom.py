"""Reads the events that an application names itself: bare tokens, text in the usual fields, and its tools' events."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ciel_eval.core.provider import Reply
from ciel_eval.core.steps import Usage, stated_outcome
from ciel_eval.templates import value_at_path
from ciel_eval.usercode.shapes import as_text, passage_ids, passages, read_extras
from ciel_eval.wire.history import listed_call
from ciel_eval.wire.transcript import Json, Transcript, Unreadable, content_text, first

_PIECE_FIELDS = ("delta", "token", "chunk")
_TEXT_FIELDS = (*_PIECE_FIELDS, "text", "content", "answer", "response", "output", "message", "reply", "data")
# Words in an event's name or type.
_NOT_ANSWER = re.compile(
    r"think|thought|reason|status|progress|log|debug|ping|heartbeat|alive|meta|source|context|citation|usage|tool"
    r"|function|step|start|user|human|on_(chain|parser|prompt|retriever)"
)
_ENDING = re.compile(r"done|\bend|_end|final|complete|finish|result|close|values")
_WHOLE_ANSWER = re.compile("final|result|values|model_end")
_RESULT = re.compile("result|output|end|done|response|error|fail")
_MARKER = re.compile(r"\W*+(ping|pong|heartbeat|keep.?alive|connected|ok|start|done|end|eof)?\W*+", re.IGNORECASE)
_PYTHON_DICT = re.compile(r"\{'\w+': .*\}", re.DOTALL)


def _label(name: str, data: Json) -> str:
    return f"{name} {data.get('type') or ''} {data.get('event') or ''}".lower()


def is_tool_event(name: str, data: Any) -> bool:
    """Tell whether an event's name or type says that it is about a tool call."""
    label = _label(name, data) if isinstance(data, dict) else ""
    # OpenAI's stream helper repeats each piece of a call, beside the chunk that holds it.
    return bool(re.search("tool|function_?call", label)) and "tool_calls.function.arguments" not in label


def is_piece(data: Any) -> bool:
    """Tell whether an object has a field that only the events of a stream have."""
    return isinstance(data, dict) and (any(isinstance(data.get(name), str) for name in _PIECE_FIELDS) or "done" in data)


class CustomEvents:
    """Takes the events that are in no known format, and follows the user's paths in every event."""

    def __init__(self, transcript: Transcript, answer_path: str | None, context_path: str | None) -> None:
        self._transcript = transcript
        self._answer_path, self._context_path = answer_path, context_path
        self._pieces: list[str] = []  # of the current message, from objects
        self._tokens: list[str] = []  # of the current message, sent bare
        self._fields: Json = {}  # of the reply
        self.takes_text = not answer_path  # false too once the stream is known to be a vendor's or a framework's
        self.has_words = False
        self.is_cut = False  # its last event said `"done": false`

    def follow_paths(self, name: str, data: Any) -> None:
        if isinstance(data, str):
            return
        if self._context_path and (found := _at_path(data, self._context_path)) is not None:
            self._retrieved(context=passages(found), context_ids=passage_ids(found))
        if self._answer_path and (piece := _at_path(data, self._answer_path)) is not None:
            self._add_piece(name, data if isinstance(data, dict) else {}, as_text(piece))

    def add(self, name: str, data: Any) -> None:
        if isinstance(data, dict):
            self._add_object(name, data)
        elif self.takes_text and not (_NOT_ANSWER.search(name) or _ENDING.search(name)):
            if not isinstance(data, str) or _PYTHON_DICT.fullmatch(data):
                raise Unreadable("has an event that is neither text nor a JSON object; set --answer-path, or send JSON")
            self._tokens.append(data)
            self.has_words |= bool(data)

    def _add_object(self, name: str, data: Json) -> None:
        extras = read_extras(data)
        self._transcript.reports_tools |= extras["reports_tools"]
        if not self._context_path and "done" not in data:  # Ollama's `context` is its own state
            self._retrieved(context=extras["context"], context_ids=extras["context_ids"])
        if extras["usage"]:
            self._fields["usage"] = Usage(**extras["usage"])
        if extras["cost"] is not None:
            self._fields["cost"] = extras["cost"]
        if is_tool_event(name, data) and not extras["reports_tools"]:
            self._add_tool_event(_label(name, data), data)
            return
        self._transcript.parts += map(listed_call, extras["tool_calls"])
        if self.takes_text and not _NOT_ANSWER.search(_label(name, data)):
            self._add_piece(name, data, _usual_text(data) or "")
        if isinstance(data.get("done"), bool) and not _NOT_ANSWER.search(_label(name, data)):
            self.is_cut = not data["done"]
        if extras["finish_reason"]:
            self._transcript.stop(extras["finish_reason"])

    def _add_tool_event(self, label: str, data: Json) -> None:
        self._end_message()
        name = first(data, "name", "tool", "tool_name")
        data = {**data["data"], **data} if isinstance(data.get("data"), dict) else data  # as LangChain nests them
        if isinstance(message := data.get("output"), dict) and "tool_call_id" in message:  # and its ToolMessage
            data = message
        outcome = "failed" if re.search("error|fail", label) else stated_outcome(data)
        result = first(data, "result", "output", "content", "error")
        is_result = _RESULT.search(label)
        if is_result and self._transcript.result(result, outcome, name=name):
            return
        self._transcript.call(name, first(data, "arguments", "args", "input"))  # to skip it would hide a call
        if is_result:
            self._transcript.result(result, outcome, name=name)

    def _add_piece(self, name: str, data: Json, text: str) -> None:
        """Add a piece of the answer. A last event may hold the whole answer again, or only "Stream complete"."""
        label = _label(name, data)
        is_last = _ENDING.search(label) or data.get("done") is True
        if text and is_last:
            if _WHOLE_ANSWER.search(label) or text.startswith(self._text().strip()):
                self._pieces, self._tokens = [], []
            elif _ENDING.search(label) and text == data.get("message"):
                return
        if text:
            self._pieces.append(text)
            self.has_words = True

    def _text(self) -> str:
        pieces = self._pieces or _unquoted(self._tokens)
        if self._pieces and not all(map(_MARKER.fullmatch, self._tokens)):
            raise Unreadable("has an event that is not JSON, among events that are")
        # Some services send the whole answer so far in each event.
        grows = len(pieces) > 2 and pieces[0] != pieces[-1] and all(b.startswith(a) for a, b in pairwise(pieces))
        return pieces[-1] if grows else "".join(pieces)

    def _end_message(self) -> None:
        if (self.takes_text or self._answer_path) and (text := self._text()) and text != self._transcript.text:
            self._transcript.end_message()
            self._transcript.say(text)
        self._pieces, self._tokens = [], []

    def _retrieved(self, **found: list[str] | None) -> None:
        self._fields |= {name: tuple(items) for name, items in found.items() if items is not None}

    def close(self) -> None:
        if self._answer_path and not self.has_words and self._transcript.text:
            raise Unreadable(f"has nothing at '{self._answer_path}' in any event; check --answer-path")
        self._end_message()

    def complete(self, reply: Reply) -> Reply:
        """Add the context, usage and cost that the events stated."""
        return replace(reply, **self._fields)


def _unquoted(tokens: list[str]) -> list[str]:
    """Decode tokens that were all sent as JSON strings. Among bare ones, a quoted token keeps its quotes."""
    with suppress(ValueError):
        if all(token.startswith('"') for token in tokens if token):
            return [json.loads(token) for token in tokens if token]
    return tokens


def _usual_text(data: Json, depth: int = 0) -> str | None:
    for name in _TEXT_FIELDS:
        value = data.get(name)
        if isinstance(value, dict) and depth < 2:
            value = _usual_text(value, depth + 1)
        elif name == "content" and isinstance(value, list):
            value = content_text(value) or None
        if isinstance(value, str):
            return value
    return None


def _at_path(data: Any, path: str) -> Any:
    try:
        return value_at_path(data, path)
    except KeyError:
        return None
