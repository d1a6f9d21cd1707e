"""OpenAI's Chat Completions, which most services and local servers also take."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ciel_eval.core.case import CaseFile, Message
from ciel_eval.core.provider import Native, Request
from ciel_eval.core.steps import parse_arguments, stated_outcome
from ciel_eval.wire import arguments_text, as_data_url, calls_of, content_of, openai_file, strict_schema
from ciel_eval.wire.transcript import (
    Call,
    Json,
    Stream,
    Transcript,
    Unreadable,
    content_text,
    first,
    first_option,
    openai_usage,
    result_text,
)

PATH = "chat/completions"
PdfPart = Literal["file", "image_url", "document_url"]  # OpenAI's, Google's and Mistral's

_MOST_PIECES_PARSED = 100  # to parse the arguments again at every piece would take quadratic time


def write(request: Request) -> Json:
    body: Json = {"model": request.model, "messages": write_messages(request.messages)}
    if request.json_schema:
        body["response_format"] = {"type": "json_schema", "json_schema": strict_schema(request.json_schema)}
    return {**body, **request.params}


def write_messages(messages: Sequence[Message]) -> list[Json]:
    written: list[Json] = []
    for position, message in enumerate(messages):
        if not message.calls:
            written.append({"role": message.role, "content": content_of(message, _file_part)})
            continue
        native, calls = calls_of(message, position, PATH)
        made = [
            {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments_text(call)}}
            for call_id, call in calls
        ]
        written.append(
            native.content if native else {"role": "assistant", "content": message.content, "tool_calls": made}
        )
        written += [{"role": "tool", "tool_call_id": call_id, "content": call.text or ""} for call_id, call in calls]
    return written


def _file_part(file: CaseFile) -> Json:
    if file.is_image:
        return {"type": "image_url", "image_url": {"url": as_data_url(file)}}
    return {"type": "file", "file": openai_file(file)}


def rewrite_pdfs(body: Json, kind: PdfPart) -> None:
    """Put a written request's PDFs in the kind of part that its vendor takes."""
    for parts in (message["content"] for message in body["messages"] if message["role"] == "user"):
        for at, part in enumerate(parts if isinstance(parts, list) and kind != "file" else ()):
            if part["type"] == "file":
                url = part["file"]["file_data"]
                parts[at] = {"type": kind, kind: {"url": url} if kind == "image_url" else url}


def is_reply(data: Json) -> bool:
    choice = first_option(data, "choices")
    is_named = data.get("object") in ("chat.completion", "text_completion")
    return is_named or isinstance(choice.get("message"), dict) or "finish_reason" in choice


def read(data: Json, transcript: Transcript) -> None:
    choice = data["choices"][0]
    if choice.get("delta") is not None and not choice.get("message"):
        raise Unreadable("is only one chunk of a stream")
    transcript.begin_reply(data.get("model"), openai_usage(data.get("usage"), "prompt_tokens", "completion_tokens"))
    transcript.stop(first(choice, "finish_reason", "finishReason"))
    if (transcript.finish != "stop" or transcript.discarded) and not first(choice, "message", "text"):
        return  # a filtered reply may have no message
    message = choice["message"] if "message" in choice else {"content": choice["text"]}
    words = content_text(message.get("content")) or (message.get("audio") or {}).get("transcript")
    transcript.say(words or message.get("refusal"))
    if message.get("refusal"):
        transcript.finish = "refusal"
    calls = read_calls(message, transcript)
    if calls and all(call.get("id") for call in calls):  # Gemini's signatures and DeepSeek's thinking must go back
        sent_back = {name: value for name, value in message.items() if value and name != "annotations"}
        transcript.native = Native(PATH, {"role": "assistant", **sent_back}, tuple(call["id"] for call in calls))


def read_calls(message: Mapping[str, Any], transcript: Transcript) -> list[Json]:
    """Record a message's calls, and return those in `tool_calls`. LangChain leaves out each call's inner object."""
    calls = first(message, "tool_calls", "toolCalls")  # Mistral's SDK for JavaScript renames the fields
    transcript.reports_tools |= isinstance(calls, list)
    for call in calls or filter(None, [message.get("function_call")]):
        inner = call.get("function") or call.get("custom") or call
        transcript.call(inner["name"], first(inner, "arguments", "args", "input"), call.get("id"), waits=True)
    return calls or []


def read_result(message: Mapping[str, Any], transcript: Transcript) -> None:
    """Record a message whose role is `tool`."""
    transcript.result(message.get("content"), stated_outcome(message), message.get("tool_call_id"), message.get("name"))


class ChatStream(Stream):
    """Folds chunks into a completion. Many servers bend this format, and the results of tools may come in it too."""

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._fields: Json = {}  # the latest of each, as some servers send the usage so far in every chunk
        self._reason: Any = None
        self._words: dict[str, list[str]] = {"content": [], "refusal": []}
        self._calls: list[Call] = []
        self._by_index: dict[Any, Call] = {}
        self._lists_calls = False
        self._results: list[Json] = []

    @staticmethod
    def takes(event: Json) -> bool:
        choices = event["choices"] if isinstance(event.get("choices"), list) else []
        has_delta = any(isinstance(choice, dict) and "delta" in choice for choice in choices)
        return has_delta or (bool(choices) and is_reply(event))

    def keeps(self, event: Json) -> bool:
        return "choices" in event

    def is_followed_by(self, event: Json) -> bool:
        delta = _delta(first_option(event, "choices"))
        goes_on = delta.get("role") != "tool" and any(map(delta.get, ("content", "refusal", "tool_calls")))
        if self._results or not self.is_finished:
            return bool(self._results) and goes_on
        has_new_id = event.get("id") != self._fields.get("id")
        return bool((goes_on and self._calls) or (has_new_id and (goes_on or delta.get("role") == "assistant")))

    def add(self, event: Json) -> Any:
        self._fields |= {name: event[name] for name in ("id", "model", "usage") if event.get(name)}
        choice = first_option(event, "choices")
        delta = _delta(choice)
        if delta.get("role") == "tool":
            self._results.append(delta)
            self.is_finished = False
            return None
        if event.get("object") == "chat.completion" and "delta" not in choice and choice.get("finish_reason"):
            self._forget_repeated(delta)
        words = {name: text for name in self._words if (text := content_text(delta.get(name)))}
        for name, text in words.items():
            self._words[name].append(text)
        self._lists_calls |= isinstance(delta.get("tool_calls"), list)
        for piece in delta.get("tool_calls") or ():
            self._add_to_call(piece.get("index"), piece.get("id"), piece.get("function") or piece.get("custom") or {})
        if delta.get("function_call"):
            self._add_to_call(None, None, delta["function_call"])
        if reason := first(choice, "finish_reason", "finishReason"):
            self._reason, self.is_finished = reason, True
        return words

    def _forget_repeated(self, message: Json) -> None:
        """Drop the pieces so far when the stream ends with the whole message again."""
        if (content_text(message.get("content")) or "").startswith("".join(self._words["content"])):
            self._words["content"].clear()
        if message.get("tool_calls"):
            self._calls, self._by_index = [], {}

    def _add_to_call(self, index: Any, call_id: Any, inner: Json) -> None:
        """Add a piece of a call. Some servers repeat the id and name in each, and some give all calls index 0."""
        name, arguments = inner.get("name") or "", result_text(first(inner, "arguments", "input"))
        call = self._by_index.get(index)
        if call is None or (name and _is_another(call, call_id, name, arguments)):
            call = self._by_index[index] = self._by_index[None] = Call(name, id=call_id)
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        if arguments:
            call.pieces.append(arguments)

    def close(self) -> None:
        message: Json = {name: "".join(pieces) for name, pieces in self._words.items()}
        if self._calls or self._lists_calls:
            message["tool_calls"] = [
                {"id": call.id, "function": {"name": call.name, "arguments": "".join(call.pieces)}}
                for call in self._calls
            ]
        read({**self._fields, "choices": [{"message": message, "finish_reason": self._reason}]}, self.transcript)
        for result in self._results:
            read_result(result, self.transcript)


def _delta(choice: Json) -> Json:
    delta: Json = choice["delta"] if choice.get("delta") is not None else choice.get("message") or {}
    return delta or {"content": choice.get("text")}


def _is_another(call: Call, call_id: Any, name: str, arguments: str) -> bool:
    """Tell whether a piece that names a tool begins a new call, though it has the index of `call`."""
    if (call_id and call.id and call_id != call.id) or (call.name and name != call.name):
        return True
    # In JSON, only commas and colons come between "}" and "{", unless both are inside a string.
    could_be = bool(call.pieces) and call.pieces[-1].rstrip().endswith("}") and arguments.lstrip().startswith("{")
    if not could_be or len(call.pieces) > _MOST_PIECES_PARSED:
        return False
    return not isinstance(parse_arguments("".join(call.pieces)), str)
