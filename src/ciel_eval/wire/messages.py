"""Anthropic's Messages API, which Bedrock and Vertex AI also use for Claude."""

import re
from collections.abc import Mapping
from typing import Any

from ciel_eval.core.case import CaseFile, Message
from ciel_eval.core.provider import Native, Request
from ciel_eval.core.steps import stated_outcome
from ciel_eval.wire import as_base64, calls_of, content_of, nested_fields, with_defaults
from ciel_eval.wire.transcript import Json, Stream, Transcript, Unreadable, claude_usage, tokens

PATH = "messages"
VERSION_HEADER = {"anthropic-version": "2023-06-01"}  # later versions refuse a temperature for every model

# The API needs a limit, and thinking counts against it. Every model allows the first, and every thinking model both.
ANSWER_TOKENS = 4096
THINKING_TOKENS = 16384
_THINKS_BY_DEFAULT = re.compile(r"claude-(?![23]|v[12]|instant|(opus|sonnet|haiku)-4)")
_RENAMES = {"max_completion_tokens": "max_tokens", "stop": "stop_sequences"}
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def write(request: Request) -> Json:
    params = {_RENAMES.get(name, name): value for name, value in request.params.items()}
    if isinstance(params.get("stop_sequences"), str):
        params["stop_sequences"] = [params["stop_sequences"]]
    if isinstance(params.get("tools"), list):
        params["tools"] = [_tool(tool) for tool in params["tools"]]
    params.pop("seed", None)  # only a hint elsewhere, and an error here
    params["tool_choice"] = _tool_choice(params.get("tool_choice"))
    if request.json_schema:
        wanted = {"format": {"type": "json_schema", "schema": request.json_schema}}
        params["output_config"] = with_defaults(params.get("output_config"), wanted)
    instructions = [message for message in request.messages if message.role in ("system", "developer")]
    turns = [message for message in request.messages if message not in instructions]
    return {
        "model": request.model,
        "max_tokens": ANSWER_TOKENS + _room_to_think(request.model or "", params.get("thinking")),
        "system": "\n\n".join(message.content for message in instructions) or None,
        "messages": [written for position, turn in enumerate(turns) for written in _messages(turn, position)],
        **params,
    }


def _messages(message: Message, position: int) -> list[Json]:
    if not message.calls:
        is_silence = message.role == "assistant" and not message.content  # which the API refuses
        return [] if is_silence else [{"role": message.role, "content": content_of(message, _file_part)}]
    native, calls = calls_of(message, position, PATH)
    blocks: list[Json] = [{"type": "text", "text": message.content}] if message.content else []
    results = []
    for call_id, call in calls:
        arguments = call.arguments if isinstance(call.arguments, Mapping) else {}
        blocks.append({"type": "tool_use", "id": call_id, "name": call.name, "input": arguments})
        failure = {"is_error": True} if call.failed else {}
        results.append({"type": "tool_result", "tool_use_id": call_id, "content": call.text or "", **failure})
    return [
        {"role": "assistant", "content": native.content if native else blocks},
        {"role": "user", "content": results},
    ]


def _file_part(file: CaseFile) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": as_base64(file)}
    return {"type": "image" if file.is_image else "document", "source": source}


def _room_to_think(model: str, thinking: Any) -> int:
    if not isinstance(thinking, Mapping):
        return THINKING_TOKENS if _THINKS_BY_DEFAULT.search(model) else 0
    return 0 if thinking.get("type") == "disabled" else tokens(thinking, "budget_tokens") or THINKING_TOKENS


def _tool(tool: Any) -> Any:
    """Return a tool in Anthropic's form, from that or OpenAI's, so that one file of tools serves every model."""
    if (function := nested_fields(tool, "function")) is None:
        return tool
    kept = {name: function[name] for name in ("name", "description", "strict") if function.get(name) is not None}
    return {**kept, "input_schema": function.get("parameters") or {"type": "object"}}


def _tool_choice(choice: Any) -> Any:
    if function := nested_fields(choice, "function"):
        return {"type": "tool", "name": function.get("name")}
    return {"type": _TOOL_CHOICES.get(choice, choice)} if isinstance(choice, str) else choice


def is_reply(data: Json) -> bool:
    return data.get("role") == "assistant" and isinstance(data.get("content"), list) and "stop_reason" in data


def read(data: Json, transcript: Transcript) -> None:
    content = data["content"]
    blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
    transcript.begin_reply(data.get("model"), claude_usage(data.get("usage"), *_COUNTS))
    transcript.stop(data.get("stop_reason"))
    for block in blocks:
        if block.get("type") == "text":
            transcript.say(block["text"])
        else:
            read_tool_block(block, transcript)
    if all(call.id for call in transcript.waiting):
        transcript.native = Native(PATH, blocks, tuple(call.id for call in transcript.waiting))


def read_tool_block(block: Mapping[str, Any], transcript: Transcript) -> bool:
    """Record a block that is a call or a result. Return False for any other."""
    kind = block.get("type") or ""
    if kind.endswith("tool_use"):
        transcript.call(block["name"], block.get("input"), block.get("id"), waits=kind == "tool_use")
        transcript.reports_results |= kind != "tool_use"
    elif kind.endswith("tool_result"):
        # A tool that Anthropic runs itself fails with content such as {"type": "web_search_tool_result_error"}.
        result = block.get("content")
        is_error = isinstance(result, Mapping) and str(result.get("type")).endswith("_error")
        transcript.result(result, "failed" if is_error else stated_outcome(block), block.get("tool_use_id"))
    else:
        return False
    return True


def thought_past_default_limit(data: Json, params: Mapping[str, Any]) -> bool:
    """Tell whether thinking used up a token limit that we chose, and the user did not."""
    if data.get("stop_reason") != "max_tokens" or params.keys() & {"max_tokens", "max_completion_tokens"}:
        return False
    blocks = data["content"] if isinstance(data["content"], list) else []
    return any(block.get("type") in ("thinking", "redacted_thinking") for block in blocks)


class MessagesStream(Stream):
    """Folds events into a message, block by block."""

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[Any, tuple[Json, list[str]]] = {}  # by index, each with the pieces of its text or input

    @staticmethod
    def takes(event: Json) -> bool:
        kind = str(event.get("type"))
        return kind.startswith("content_block_") or (kind == "message_start" and isinstance(event.get("message"), dict))

    def keeps(self, event: Json) -> bool:
        return event.get("type") in ("message_delta", "message_stop")

    def is_followed_by(self, event: Json) -> bool:
        return bool(event["type"] == "message_start")

    def add(self, event: Json) -> Any:
        kind, delta = event["type"], event.get("delta") or {}
        if kind in ("message_start", "message_delta"):
            self._message |= event.get("message") or delta
            counts = (event.get("message") or event).get("usage") or {}
            self._usage |= {name: count for name, count in counts.items() if count}  # each is a total so far
        elif kind == "content_block_start":
            self._blocks[event.get("index")] = (event["content_block"], [])
        elif piece := delta.get("text") or delta.get("partial_json"):
            start, pieces = self._blocks.setdefault(event.get("index"), ({"type": "text"}, []))
            if start.get("type") == "text" and not delta.get("text"):
                raise Unreadable("has a tool call with no name")
            pieces.append(piece)
        self.is_opened |= kind == "message_start"
        self.is_finished = kind == "message_stop"
        return delta.get("text")

    def close(self) -> None:
        blocks = [_whole_block(*block) for block in self._blocks.values()]
        blocks = blocks or self._message.get("content") or []  # a call from the model's own code is in the first event
        read({**self._message, "content": blocks, "usage": self._usage}, self.transcript)


def _whole_block(start: Json, pieces: list[str]) -> Json:
    if start.get("type") == "text":
        return {**start, "text": "".join([start.get("text") or "", *pieces])}
    return {**start, "input": "".join(pieces)} if pieces else start
