"""OpenAI's Responses API. Parameters written for Chat Completions are translated, so a suite can change models."""

import re
from collections.abc import Mapping
from typing import Any

from ciel_eval.core.case import CaseFile, Message
from ciel_eval.core.provider import Native, Request
from ciel_eval.core.steps import Step, Usage, stated_outcome
from ciel_eval.wire import (
    arguments_text,
    as_data_url,
    calls_of,
    content_of,
    nested_fields,
    openai_file,
    strict_schema,
    with_defaults,
)
from ciel_eval.wire.transcript import Json, Stream, Transcript, Unreadable, content_text, first, openai_usage, tokens

PATH = "responses"

# Bedrock puts "openai." before a model's name, and a fine-tuned model has "ft:".
_OPENAI_MODEL = re.compile(r"(?:ft:|(?:\w+\.)?openai\.)?(?:gpt-(?!oss)(\d+)?(?:\.(\d+))?|o\d|codex-|computer-use)")
_ONLY_HERE = re.compile(r"\b(pro|codex|deep-research|computer-use|cyber|daybreak|rosalind|healthcare|law)\b")
_OWN_PARAMETERS = frozenset({"max_output_tokens", "reasoning", "text", "include", "truncation", "max_tool_calls"})
_CHAT_PARAMETERS = frozenset(
    {"seed", "stop", "n", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "functions"}
)
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_CALLERS_TOOLS = ("function_call", "custom_tool_call")


def is_openai_model(model: str) -> bool:
    """Tell whether a model is one that OpenAI hosts, which its open models are not."""
    return _OPENAI_MODEL.match(model) is not None


def is_needed(model: str, params: Mapping[str, Any]) -> bool:
    """Tell whether OpenAI would refuse this request on Chat Completions."""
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


def _file_part(file: CaseFile) -> Json:
    if file.is_image:
        return {"type": "input_image", "image_url": as_data_url(file), "detail": "auto"}
    return {"type": "input_file", **openai_file(file)}


def _items(message: Message, position: int) -> list[Json]:
    """Return a message as input items. Nothing is stored, so the model's own go back, with its encrypted reasoning."""
    native, calls = calls_of(message, position, PATH)
    if native:
        items = [item for item in native.content if item["type"] != "reasoning" or item.get("encrypted_content")]
        if len(items) < len(native.content):  # an item's id would point to the reasoning that is left out
            items = [{name: value for name, value in item.items() if name != "id"} for item in items]
    else:
        kind = {"type": "message"} if message.role == "assistant" else {}  # llama.cpp needs it
        content = content_of(message, _file_part, "input_text")
        items = [{**kind, "role": message.role, "content": content}] if content or not calls else []
        items += [
            {"type": "function_call", "call_id": call_id, "name": call.name, "arguments": arguments_text(call)}
            for call_id, call in calls
        ]
    kinds = {item["call_id"]: item["type"] for item in items if "call_id" in item}
    results = [{"type": f"{kinds[id_]}_output", "call_id": id_, "output": call.text or ""} for id_, call in calls]
    return [*items, *results]


def _flat(value: Any) -> Any:
    """Lift the fields of `{"type": KIND, KIND: {...}}` to the top, in a tool's grammar and in allowed tools too."""
    inner = nested_fields(value, "function", "custom", "json_schema", "allowed_tools", "grammar")
    if inner is None:
        return value
    flat = {"type": value["type"], **inner}
    if "format" in flat:
        flat["format"] = _flat(flat["format"])
    if isinstance(flat.get("tools"), list):
        flat["tools"] = [_flat(tool) for tool in flat["tools"]]
    return flat


def _tool(tool: Any) -> Any:
    """Return a tool in this format. A function written for Chat Completions is not strict by default."""
    return {"parameters": None, "strict": False, **_flat(tool)} if nested_fields(tool, "function") else _flat(tool)


def is_reply(data: Json) -> bool:
    return data.get("object") == "response" and isinstance(data.get("output"), list)


def read(data: Json, transcript: Transcript) -> None:
    items, status = data["output"], data.get("status") or "completed"
    if status != "incomplete" and not (status == "completed" and items):
        raise Unreadable("was not finished")
    transcript.begin_reply(data.get("model"), openai_usage(data.get("usage"), "input_tokens", "output_tokens"))
    is_filtered = (data.get("incomplete_details") or {}).get("reason") == "content_filter"
    transcript.stop("refusal" if is_filtered else "length" if status == "incomplete" else None)
    for item in items:
        if item["type"] == "message":
            _read_message(item, transcript)
        else:
            read_tool_item(item, transcript)
    waiting = [call.id for call in transcript.waiting if call.outcome is None]
    if all(waiting):
        transcript.native = Native(PATH, items, tuple(waiting))


def _read_message(message: Json, transcript: Transcript) -> None:
    words = content_text(message["content"])
    if message.get("phase") == "commentary":
        transcript.parts.append(Step("assistant", words))
    else:
        transcript.say(words)
    if any(part["type"] == "refusal" and part["refusal"] for part in message["content"]):
        transcript.finish = "refusal"


def read_tool_item(item: Mapping[str, Any], transcript: Transcript) -> bool:
    """Record an item that is a call, a result, or the denial of a call. Return False for any other."""
    kind = item["type"]
    if kind.endswith("_call_output") or (kind.endswith("_output") and item.get("call_id")):
        transcript.result(item.get("output"), stated_outcome(item), item.get("call_id") or item.get("id"))
    elif kind.endswith(("_call", "_approval_request")):
        _read_call(item, transcript)
    elif kind.endswith("_approval_response") and item.get("approve") is False:
        transcript.end_call(transcript.approvals[item["approval_request_id"]], item.get("reason"), "denied")
    else:
        return False
    return True


def _read_call(item: Mapping[str, Any], transcript: Transcript) -> None:
    """Record a call. One of OpenAI's own tools has no name but its type, and may hold its result."""
    kind = item["type"]
    arguments = first(item, "arguments", "input", "action", "actions", "operation")
    if arguments is None:
        arguments = {name: item[name] for name in ("queries", "code") if item.get(name) is not None} or None
    waits = kind in _CALLERS_TOOLS
    name = item["name"] if waits else item.get("name") or kind.removesuffix("_call")
    call = transcript.call(name, arguments, item.get("call_id"), waits=waits)
    transcript.reports_results |= not waits
    result = first(item, "error", "output", "outputs", "results")
    if kind.endswith("_approval_request"):
        transcript.approvals[item.get("id")] = call
        transcript.end_call(call, None, "pending")
    elif result is not None or not (waits or call.id):  # otherwise its result is an item of its own
        is_done = item.get("status") == "completed" or (result is not None and not item.get("status"))
        transcript.end_call(call, result, stated_outcome(item) or ("done" if is_done else "unknown"))
    if (request := item.get("approval_request_id")) and request in transcript.approvals:
        transcript.parts.remove(transcript.approvals.pop(request))  # the call takes the place of its request


def met_limit(usage: Usage | None, params: Mapping[str, Any]) -> bool:
    """Tell whether a response used all its tokens. llama.cpp calls one completed even when it was cut off."""
    return usage is not None and 0 < max(tokens(params, name) for name in _LIMITS) <= usage.output_tokens


class ResponsesStream(Stream):
    """Takes the whole response from the last event. Some servers leave its output out, so the items are kept too."""

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._response: Json = {}
        self._items: list[Json] = []
        self._parts: dict[str, list[str]] = {}  # by type, the pieces of a message that is not yet whole

    @staticmethod
    def takes(event: Json) -> bool:
        return str(event.get("type")).startswith("response.")

    def is_followed_by(self, event: Json) -> bool:
        return bool(event["type"] == "response.created" or (self.is_finished and "output_" in event["type"]))

    def add(self, event: Json) -> Any:
        kind = event["type"].removeprefix("response.")
        self.is_opened |= kind == "created"
        if kind in ("output_text.delta", "refusal.delta"):
            self._parts.setdefault(kind.removesuffix(".delta"), []).append(event["delta"])
            return event["delta"]
        if kind == "output_item.done":
            if event["item"]["type"] == "message" and event["item"].get("content"):
                self._parts.clear()
            self._end_message()
            self._items.append({"content": [], **event["item"]})
        elif kind in ("completed", "incomplete"):
            self._response, self.is_finished = {**(event.get("response") or {}), "status": kind}, True
        return None

    def _end_message(self) -> None:
        texts = {kind: "".join(pieces) for kind, pieces in self._parts.items()}
        if parts := [{"type": kind, "text": text, "refusal": text} for kind, text in texts.items()]:
            self._items.append({"type": "message", "content": parts})
        self._parts.clear()

    def close(self) -> None:
        self._end_message()
        read({**self._response, "output": self._response.get("output") or self._items}, self.transcript)
