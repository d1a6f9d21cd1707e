"""OpenAI's Responses API. Parameters written for Chat Completions are translated, so a suite can change models."""

import re
from collections.abc import Mapping
from typing import Any

from ciel_eval.core.case import Message
from ciel_eval.core.provider import ModelReply, Native, Reply, Request, ToolCall
from ciel_eval.providers.wire import (
    Json,
    answer_text,
    arguments_text,
    calls_with_ids,
    native_of,
    nested_fields,
    openai_usage,
    strict_schema,
    tokens,
    tool_call,
    with_defaults,
)

PATH = "responses"

# Bedrock puts "openai." before a model's name, and a fine-tuned model has "ft:".
_OPENAI_MODEL = re.compile(r"(?:ft:|(?:\w+\.)?openai\.)?(?:gpt-(?!oss)(\d+)?(?:\.(\d+))?|o\d|codex-|computer-use)")
_ONLY_HERE = re.compile(r"\b(pro|codex|deep-research|computer-use|cyber|daybreak|rosalind|healthcare|law)\b")
_OWN_PARAMETERS = frozenset({"max_output_tokens", "reasoning", "text", "include", "truncation", "max_tool_calls"})
_CHAT_PARAMETERS = frozenset(
    {"seed", "stop", "n", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "functions"}
)
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def is_needed(model: str, params: Mapping[str, Any]) -> bool:
    """Whether OpenAI would refuse this request on Chat Completions."""
    if not (named := _OPENAI_MODEL.match(model)):
        return False
    if _ONLY_HERE.search(model) or not _OWN_PARAMETERS.isdisjoint(params):
        return True
    if not isinstance(tools := params.get("tools"), list) or not tools:
        return False
    if not all(nested_fields(tool, "function", "custom") for tool in tools):
        return True
    # Chat Completions refuses tools together with reasoning from GPT-5.4, and GPT-5.6 reasons by default.
    effort = params.get("reasoning_effort")
    major = int(named[1] or 0)
    is_azures_gpt_35 = major == 35
    return effort != "none" and not is_azures_gpt_35 and (major, int(named[2] or 0)) >= ((5, 4) if effort else (5, 6))


def can_carry(params: Mapping[str, Any]) -> bool:
    return all(params.get(name) is None for name in _CHAT_PARAMETERS)


def write(request: Request) -> Json:
    params = dict(request.params)
    for name in _LIMITS:
        if name in params:
            params["max_output_tokens"] = params.pop(name)
    effort = params.pop("reasoning_effort", None)
    params["reasoning"] = with_defaults(params.get("reasoning"), {"effort": effort} if effort else {})
    text = {"format": {"type": "json_schema", **strict_schema(request.json_schema)}} if request.json_schema else {}
    if wanted := params.pop("response_format", None):
        text["format"] = _flat(wanted)
    if verbosity := params.pop("verbosity", None):
        text["verbosity"] = verbosity
    params["text"] = with_defaults(params.get("text"), text)
    if isinstance(params.get("tools"), list):
        params["tools"] = [_tool(tool) for tool in params["tools"]]
    params["tool_choice"] = _flat(params.get("tool_choice"))
    items = [item for position, message in enumerate(request.messages) for item in _items(message, position)]
    # Unless told otherwise, OpenAI keeps every response for at least 30 days.
    return {"model": request.model, "input": items, "store": False, **params}


def _items(message: Message, position: int) -> list[Json]:
    """Since nothing is stored, the model's earlier items are sent again, its encrypted reasoning among them."""
    native = native_of(message, PATH)
    calls = calls_with_ids(message, position, native)
    if native:
        items = [item for item in native.content if item["type"] != "reasoning" or item.get("encrypted_content")]
        if len(items) < len(native.content):  # an item's id would point to the reasoning that is left out
            items = [{name: value for name, value in item.items() if name != "id"} for item in items]
    else:
        kind = {"type": "message"} if message.role == "assistant" else {}  # llama.cpp needs it
        items = [{**kind, "role": message.role, "content": message.content}] if message.content or not calls else []
        items += [
            {"type": "function_call", "call_id": call_id, "name": call.name, "arguments": arguments_text(call)}
            for call_id, call in calls
        ]
    kinds = {item["call_id"]: item["type"] for item in items if "call_id" in item}
    results = [{"type": f"{kinds[id_]}_output", "call_id": id_, "output": call.text or ""} for id_, call in calls]
    return [*items, *results]


def _flat(value: Any) -> Any:
    inner = nested_fields(value, "function", "custom", "json_schema")
    return value if inner is None else {"type": value["type"], **inner}


def _tool(tool: Any) -> Any:
    """A function that was written for Chat Completions keeps that format's default: it is not strict."""
    return {"parameters": None, "strict": False, **_flat(tool)} if nested_fields(tool, "function") else _flat(tool)


def read(data: Any, request: Request) -> Reply:
    items, status = data["output"], data.get("status") or "completed"
    if status != "incomplete" and not (status == "completed" and items):
        raise ValueError("the response was not finished")
    messages = [item for item in items if item["type"] == "message" and item.get("phase") != "commentary"]
    parts = [part for message in messages for part in message["content"]]
    waiting = [item for item in items if item["type"] in ("function_call", "custom_tool_call")]
    reply = ModelReply(
        answer_text("".join(part["text"] for part in parts if part["type"] == "output_text")),
        tool_calls=tuple(_call(item) for item in items if item["type"].endswith(("_call", "_approval_request"))),
        usage=openai_usage(data.get("usage"), "input_tokens", "output_tokens"),
        waiting=tuple(map(_call, waiting)),
    )
    if all(item.get("call_id") for item in waiting):
        reply.native = Native(PATH, items, tuple(item["call_id"] for item in waiting))
    refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
    if refusal or (data.get("incomplete_details") or {}).get("reason") == "content_filter":
        reply.text, reply.finish = reply.text or refusal, "refusal"
    elif status == "incomplete" or _met_limit(reply, request):
        reply.finish = "length"
    return reply


def _call(item: Mapping[str, Any]) -> ToolCall:
    """A tool that OpenAI runs itself has no name but its type, such as `web_search_call`."""
    return tool_call(item) if "name" in item else ToolCall(item["type"].removesuffix("_call"), item.get("action"))


def _met_limit(reply: Reply, request: Request) -> bool:
    """llama.cpp calls a response completed even when it was cut off."""
    limit = max(tokens(request.params, name) for name in _LIMITS)
    return reply.usage is not None and 0 < limit <= reply.usage.output_tokens
