"""OpenAI's Chat Completions, which most services and local servers also take."""

from typing import Any

from ciel_eval.core.provider import Reply, Request, UnusableReply
from ciel_eval.providers.wire import Finish, Json, answer_text, openai_usage, strict_schema, tool_call

PATH = "chat/completions"

_FINISH: dict[str, Finish] = {
    **dict.fromkeys(("length", "model_length", "max_tokens"), "length"),
    # Gateways to Gemini pass its own reasons on.
    **dict.fromkeys(("content_filter", "safety", "recitation", "blocklist", "prohibited_content", "spii"), "refusal"),
}


def write(request: Request) -> Json:
    messages = [{"role": message.role, "content": message.content} for message in request.messages]
    body: Json = {"model": request.model, "messages": messages}
    if request.json_schema:
        body["response_format"] = {"type": "json_schema", "json_schema": strict_schema(request.json_schema)}
    return {**body, **request.params}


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
    reply = Reply(answer_text(message.get("content")), usage=usage, finish=_FINISH.get(reason, "stop"))
    if refusal := message.get("refusal"):
        reply.text, reply.finish = reply.text or answer_text(refusal), "refusal"
    if calls := message.get("tool_calls"):
        reply.tool_calls = tuple(tool_call(call.get("function") or call["custom"]) for call in calls)
    elif call := message.get("function_call"):
        reply.tool_calls = (tool_call(call),)
    reply.reports_tools = isinstance(calls, list)
    return reply
