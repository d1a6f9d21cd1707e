"""Anthropic's Messages API, which Bedrock and Vertex AI also use for Claude."""

import re
from collections.abc import Mapping
from typing import Any

from ciel_eval.core.case import Message
from ciel_eval.core.provider import ModelReply, Native, Reply, Request, ToolCall, UnusableReply, Usage
from ciel_eval.providers.wire import (
    Finish,
    Json,
    answer_text,
    calls_with_ids,
    native_of,
    nested_fields,
    tokens,
    with_defaults,
)

PATH = "messages"
VERSION_HEADER = {"anthropic-version": "2023-06-01"}  # later versions refuse a temperature for every model

# The API needs a limit, and thinking counts against it. Every model allows the first, and every thinking model both.
ANSWER_TOKENS = 4096
THINKING_TOKENS = 16384
_THINKS_BY_DEFAULT = re.compile(r"claude-(?![23]|v[12]|instant|(opus|sonnet|haiku)-4)")
_RENAMES = {"max_completion_tokens": "max_tokens", "stop": "stop_sequences"}
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_FINISH: dict[str | None, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}


def write(request: Request) -> Json:
    params = {_RENAMES.get(name, name): value for name, value in request.params.items()}
    if isinstance(params.get("stop_sequences"), str):
        params["stop_sequences"] = [params["stop_sequences"]]
    if isinstance(params.get("tools"), list):
        params["tools"] = [_tool(tool) for tool in params["tools"]]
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
        return [] if is_silence else [{"role": message.role, "content": message.content}]
    native = native_of(message, PATH)
    blocks: list[Json] = [{"type": "text", "text": message.content}] if message.content else []
    results = []
    for call_id, call in calls_with_ids(message, position, native):
        arguments = call.arguments if isinstance(call.arguments, Mapping) else {}
        blocks.append({"type": "tool_use", "id": call_id, "name": call.name, "input": arguments})
        failure = {"is_error": True} if call.failed else {}
        results.append({"type": "tool_result", "tool_use_id": call_id, "content": call.text or "", **failure})
    return [
        {"role": "assistant", "content": native.content if native else blocks},
        {"role": "user", "content": results},
    ]


def _room_to_think(model: str, thinking: Any) -> int:
    if not isinstance(thinking, Mapping):
        return THINKING_TOKENS if _THINKS_BY_DEFAULT.search(model) else 0
    return 0 if thinking.get("type") == "disabled" else tokens(thinking, "budget_tokens") or THINKING_TOKENS


def _tool(tool: Any) -> Any:
    """Takes a tool in OpenAI's form too, so that one file of tools serves every model."""
    if (function := nested_fields(tool, "function")) is None:
        return tool
    kept = {name: function[name] for name in ("name", "description", "strict") if function.get(name) is not None}
    return {**kept, "input_schema": function.get("parameters") or {"type": "object"}}


def _tool_choice(choice: Any) -> Any:
    if function := nested_fields(choice, "function"):
        return {"type": "tool", "name": function.get("name")}
    return {"type": _TOOL_CHOICES.get(choice, choice)} if isinstance(choice, str) else choice


def read(data: Any, request: Request) -> Reply:
    content, reason, usage = data["content"], data.get("stop_reason"), read_usage(data.get("usage"))
    if reason == "schema_enforcement_failed":
        raise UnusableReply("the model's reply did not fit its schema, so it was discarded", Reply(usage=usage))
    blocks = content if isinstance(content, list) else []
    calls = [block for block in blocks if block.get("type") in ("tool_use", "server_tool_use", "mcp_tool_use")]
    waiting = [call for call in calls if call["type"] == "tool_use"]
    reply = ModelReply(
        answer_text(content),
        tool_calls=tuple(ToolCall(call["name"], call.get("input")) for call in calls),
        usage=usage,
        finish=_FINISH.get(reason, "stop"),
        waiting=tuple(ToolCall(call["name"], call.get("input")) for call in waiting),
    )
    if all(call.get("id") for call in waiting):
        reply.native = Native(PATH, blocks, tuple(call["id"] for call in waiting))
    thought = any(block.get("type") in ("thinking", "redacted_thinking") for block in blocks)
    limit_is_ours = request.params.keys().isdisjoint(("max_tokens", "max_completion_tokens"))
    if reason == "max_tokens" and thought and limit_is_ours:
        cure = "set a higher one with --param max_tokens=N"
        raise UnusableReply(f"the model was cut off at the default token limit, which thinking used up; {cure}", reply)
    return reply


def read_usage(counts: Any) -> Usage | None:
    """Unlike OpenAI's, the input count leaves out what the cache read or wrote."""
    cached, written = tokens(counts, "cache_read_input_tokens"), tokens(counts, "cache_creation_input_tokens")
    usage = Usage(tokens(counts, "input_tokens") + cached + written, tokens(counts, "output_tokens"), cached, written)
    return usage if usage.total else None
