"""OpenAI's Chat Completions, which most services and local servers also take."""

from collections.abc import Sequence
from typing import Any

from ciel_eval.core.case import Message
from ciel_eval.core.provider import ModelReply, Native, Reply, Request, UnusableReply
from ciel_eval.providers.wire import (
    Finish,
    Json,
    answer_text,
    arguments_text,
    calls_with_ids,
    native_of,
    openai_usage,
    strict_schema,
    tool_call,
)

PATH = "chat/completions"

_FINISH: dict[str, Finish] = {
    **dict.fromkeys(("length", "model_length", "max_tokens"), "length"),
    # Gateways to Gemini pass its own reasons on.
    **dict.fromkeys(("content_filter", "safety", "recitation", "blocklist", "prohibited_content", "spii"), "refusal"),
}


def write(request: Request) -> Json:
    body: Json = {"model": request.model, "messages": write_messages(request.messages)}
    if request.json_schema:
        body["response_format"] = {"type": "json_schema", "json_schema": strict_schema(request.json_schema)}
    return {**body, **request.params}


def write_messages(messages: Sequence[Message]) -> list[Json]:
    written: list[Json] = []
    for position, message in enumerate(messages):
        if not message.calls:
            written.append({"role": message.role, "content": message.content})
            continue
        native = native_of(message, PATH)
        calls = calls_with_ids(message, position, native)
        made = [
            {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments_text(call)}}
            for call_id, call in calls
        ]
        written.append(
            native.content if native else {"role": "assistant", "content": message.content, "tool_calls": made}
        )
        written += [{"role": "tool", "tool_call_id": call_id, "content": call.text or ""} for call_id, call in calls]
    return written


def read(data: Any, request: Request) -> Reply:
    choice = data["choices"][0]
    usage = openai_usage(data.get("usage"), "prompt_tokens", "completion_tokens")
    stated = (choice.get("finish_reason") or "").lower()
    reason = stated.partition(":")[0]  # Gemini adds its own, as in "content_filter: PROHIBITED_CONTENT"
    if reason == "error":
        raise ValueError("the model failed while it was answering")
    if "malformed_function_call" in stated:
        raise UnusableReply("the model wrote a tool call that its service could not read", Reply(usage=usage))
    message = (choice.get("message") or {}) if reason in _FINISH else choice["message"]
    reply = ModelReply(answer_text(message.get("content")), usage=usage, finish=_FINISH.get(reason, "stop"))
    if refusal := message.get("refusal"):
        reply.text, reply.finish = reply.text or answer_text(refusal), "refusal"
    if calls := message.get("tool_calls"):
        reply.tool_calls = tuple(tool_call(call.get("function") or call["custom"]) for call in calls)
        if all(call.get("id") for call in calls):  # Gemini's signatures and DeepSeek's thinking must go back
            sent_back = {name: value for name, value in message.items() if value and name != "annotations"}
            reply.native = Native(PATH, {"role": "assistant", **sent_back}, tuple(call["id"] for call in calls))
    elif call := message.get("function_call"):
        reply.tool_calls = (tool_call(call),)
    reply.reports_tools, reply.waiting = isinstance(calls, list), reply.tool_calls
    return reply
