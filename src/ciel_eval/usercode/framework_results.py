"""Reads the results of pydantic-ai, the OpenAI Agents SDK and LangChain as transcripts in OpenAI's form.

The worker loads this file under the user's interpreter: standard library only, Python 3.9 or newer.
"""

from __future__ import annotations

import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import groupby, zip_longest
from typing import Any

from .shapes import FINISH_FIELDS
from .toolcalls import Call, Recording

Json = dict[str, Any]

_PYDANTIC_AI_OUTCOMES = {"success": "done", "denied": "denied", "skipped": "denied"}
_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_LANGCHAIN_REJECTION = "User rejected the tool call"


def read_result(result: Any, recorded: Recording) -> Json | None:
    """Return a framework's result as the fields that a target may return, or None for any other value."""
    if is_of(result, "langgraph", "GraphOutput"):
        state = result.value
        result = {**state, "__interrupt__": result.interrupts} if isinstance(state, dict) else state
    if isinstance(result, Mapping) and _are_langchain_messages(result.get("stream")):
        pieces = result["stream"]
        result = reduce(operator.add, pieces) if is_of(pieces[0], "langchain_core", "BaseMessageChunk") else pieces
    if is_of(result, "langchain_core", "AIMessage"):  # one reply of a model, whose calls are its answer
        reply = _langchain_message(result)
        kept = {name: reply[name] for name in ("content", "tool_calls", "finish_reason")}
        return {**kept, "model_calls": [reply]}
    if is_of(result, "pydantic_ai", "AgentRunResult"):
        fields = _pydantic_ai_fields(result)
    elif is_of(result, "agents", "RunResultBase"):
        fields = _agents_sdk_fields(result, recorded)
    elif _are_langchain_messages(result):
        fields = _langgraph_fields({"messages": result})
    elif isinstance(result, Mapping) and _are_langchain_messages(result.get("messages")):
        fields = _langgraph_fields(result)
    elif recorded.watched and isinstance(result, list) and any(_field(item, "call_id") for item in result):
        fields = {"transcript": _agents_sdk_transcript(result, recorded)}  # from to_input_list()
    else:
        return None
    transcript = _with_unlisted(fields["transcript"], recorded.calls)
    _require_served(transcript, recorded)
    if any(call.parent and call.id for call in recorded.calls):
        this_turn = transcript[_last_prompt(transcript) + 1 :]
        calls = fields.get("model_calls") or [message for message in this_turn if _field(message, "usage")]
        if all(call["model"] for call in calls):  # no total held the delegate's tokens, so they are unknown
            fields["model_calls"] = [*calls, {"model": None, "usage": None}]
    return {**fields, "transcript": transcript}


def _require_served(transcript: list[Any], recorded: Recording) -> None:
    """Raise if a tool that the case has a result for gave another, as when a graph calls a plain function."""
    unserved = recorded.results.keys() - {call.name for call in recorded.calls}
    names = {}
    for message in transcript[_last_prompt(transcript) + 1 :]:
        names.update({call["id"]: call["name"] for call in _field(message, "tool_calls") or () if "name" in call})
        name = names.get(_field(message, "tool_call_id"))
        if name in unserved and message.get("status") == "done" and message["content"] != recorded.results[name]:
            raise TypeError(
                f"{name} really ran: it is not one of the framework's tools, so tool_results cannot reach it"
            )


def _last_prompt(transcript: list[Any]) -> int:
    return max((at for at, message in enumerate(transcript) if _field(message, "role") == "user"), default=-1)


def is_of(value: Any, package: str, *names: str) -> bool:
    """Tell whether the value is an instance of a class of that package with one of these names."""
    return any(kind.__name__ in names and kind.__module__.split(".")[0] == package for kind in type(value).__mro__)


def _call(call_id: str | None, name: str, arguments: Any) -> Json:
    return {"role": "assistant", "tool_calls": [{"id": call_id, "name": name, "arguments": arguments}]}


def _result(call_id: str | None, content: Any, outcome: str) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content, "status": outcome}


def _with_unlisted(transcript: list[Any], calls: list[Call]) -> list[Any]:
    """Add the calls that ran and that the transcript lacks, such as a delegate's, each where it happened."""
    # A call that was tried again, or that went on after an approval, was recorded twice.
    latest = {(call.parent, call.id, call.name): call for call in calls}
    calls = [c for c in calls if c.outcome == "done" or not c.id or latest[c.parent, c.id, c.name] is c]
    places = _places_in(transcript, calls)
    following: dict[int, list[Call]] = defaultdict(list)  # by the place of the message that they follow
    place = _last_prompt(transcript)
    for call in calls:
        if call in places:
            place = places[call]
        else:
            following[places.get(call.parent or call, place)].append(call)
    merged = list(_messages_of(following[-1]))
    waiting: list[Call] = []
    for place, (message, after) in enumerate(zip_longest(transcript, transcript[1:])):
        merged.append(message)
        waiting += following[place]
        if not (_field(message, "tool_calls") and _field(after, "tool_calls")):  # these were sent together
            merged += _messages_of(waiting)
            waiting.clear()
    return merged


def _places_in(transcript: list[Any], calls: list[Call]) -> dict[Call, int]:
    """Map each call that the transcript lists to the place of its message, searching from the latest turn back."""
    listed = [
        (place, call.get("name"), call.get("id"))
        for place, message in reversed(list(enumerate(transcript)))
        for call in _field(message, "tool_calls") or ()
    ]
    own = [call for call in reversed(calls) if not call.parent]
    places = {}
    for call in own + [call for call in calls if call.parent and call.id]:  # a graph may keep a delegate's messages
        if entry := next((one for one in listed if one[1] == call.name and call.id in (one[2], None)), None):
            listed.remove(entry)
            places[call] = entry[0]
    return places


def _field(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, dict) else None


def _messages_of(calls: list[Call]) -> Iterator[Json]:
    for _, together in groupby(calls, lambda call: (call.parent, call.batch or id(call))):
        batch = list(together)
        for call in batch:
            yield {**_call(str(id(call)), call.name, call.arguments), "delegate": call.parent and call.parent.name}
        yield from (_result(str(id(call)), call.result, call.outcome) for call in batch if call.outcome != "unknown")


def _with_rest(calls: list[Json], whole: Any) -> list[Json]:
    """Add the tokens that the whole run used beyond these model calls: a delegate's, under no model's name."""
    counts = ("input_tokens", "output_tokens")
    rest = {name: getattr(whole, name, 0) - sum(getattr(call["usage"], name, 0) for call in calls) for name in counts}
    return [*calls, {"model": None, "usage": rest}] if min(rest.values()) >= 0 < max(rest.values()) else calls


def _pydantic_ai_fields(result: Any) -> Json:
    messages = result.new_messages()
    output_tool = getattr(result, "_output_tool_name", None)  # it carries a structured answer, and is no tool
    transcript = []
    # A run that goes on after an approval begins with the results of calls that the run before it made.
    answered = {getattr(part, "tool_call_id", None) for part in messages[0].parts} if messages else set()
    earlier = [message for message in result.all_messages()[: -len(messages)] if message.kind == "response"][-1:]
    for part in (part for message in earlier for part in message.parts if part.part_kind == "tool-call"):
        if part.tool_call_id in answered:
            transcript.append(_call(part.tool_call_id, part.tool_name, part.args or {}))
    for part in (part for message in messages for part in message.parts):
        kind, tool = part.part_kind, getattr(part, "tool_name", None)
        if kind == "text":
            transcript.append({"role": "assistant", "content": part.content})
        elif tool is None or tool == output_tool:
            continue
        elif kind.endswith("tool-call"):
            transcript.append(_call(part.tool_call_id, tool, part.args or {}))
        elif kind.endswith("tool-return") or kind == "retry-prompt":
            stated = "failed" if kind == "retry-prompt" else getattr(part, "outcome", "success")
            transcript.append(_result(part.tool_call_id, part.content, _PYDANTIC_AI_OUTCOMES.get(stated, "failed")))
    answer = result.output
    if is_of(answer, "pydantic_ai", "DeferredToolRequests"):
        transcript += [_result(call.tool_call_id, None, "pending") for call in (*answer.approvals, *answer.calls)]
        answer = None
    replies = [message for message in messages if message.kind == "response"]
    calls = [{"model": reply.model_name, "usage": reply.usage} for reply in replies]
    return {
        "structure": answer,
        "transcript": transcript,
        "model_calls": _with_rest(calls, result.usage() if callable(result.usage) else result.usage),
        "finish_reason": getattr(replies[-1], "finish_reason", None) if replies else None,
    }


def _agents_sdk_transcript(items: list[Json], recorded: Recording) -> list[Json]:
    """Return the SDK's items, with each function's call given the outcome that was recorded for it."""
    ran: dict[str | None, list[Call]] = defaultdict(list)  # ids may repeat
    for call in recorded.calls:
        ran[None if call.parent else call.id].append(call)
    transcript, unanswered = [], {}
    for item in items:
        if item.get("type") == "function_call":
            transcript.append(_call(item["call_id"], item["name"], item["arguments"]))
            unanswered[item["call_id"]] = item["name"]
        elif item.get("type") == "function_call_output":
            call_id = item["call_id"]
            # A call that has a result and never ran was rejected, by a person or by a guardrail.
            unless_run = "denied" if unanswered.pop(call_id, None) in recorded.watched else "done"
            outcome = ran[call_id].pop(0).outcome if ran[call_id] else unless_run
            transcript.append(_result(call_id, item["output"], "failed" if outcome == "unknown" else outcome))
        else:
            transcript.append(item)
    return transcript + [_result(call_id, None, "pending") for call_id in unanswered]


def _agents_sdk_fields(result: Any, recorded: Recording) -> Json:
    # A request for approval repeats its call, which is an item too.
    items = [item.to_input_item() for item in result.new_items if item.type != "tool_approval_item"]
    transcript = _agents_sdk_transcript(items, recorded)
    for item in getattr(result, "interruptions", ()):
        asked = item.raw_item
        if getattr(asked, "type", None) == "function_call" and item.agent is not result.last_agent:  # a delegate's
            transcript.append({**_call("waiting", asked.name, asked.arguments), "delegate": item.agent.name})
            transcript.append(_result("waiting", None, "pending"))
    authors = {id(item.raw_item): item.agent for item in result.new_items}
    calls = [{"model": _agents_sdk_model(reply, authors), "usage": reply.usage} for reply in result.raw_responses]
    usage = result.context_wrapper.usage
    return {"structure": result.final_output, "transcript": transcript, "model_calls": _with_rest(calls, usage)}


def _agents_sdk_model(reply: Any, authors: Mapping[int, Any]) -> str | None:
    """Return the model that wrote a reply. The reply does not say, and after a handoff each agent may have another."""
    for output in reply.output:
        if stated := (getattr(output, "provider_data", None) or {}).get("model"):
            return str(stated)
        if agent := authors.get(id(output)):
            default: Callable[[], str | None] = getattr(sys.modules["agents.models"], "get_default_model", lambda: None)
            model = getattr(agent.model, "model", agent.model) or default()
            return model if isinstance(model, str) else None
    return None


def _langgraph_fields(state: Mapping[str, Any]) -> Json:
    transcript = list(map(_langchain_message, state["messages"]))
    replies = [message for message in transcript if _field(message, "role") == "assistant"]
    last = replies[-1] if replies else {}
    if state.get("__interrupt__"):
        answered = {_field(message, "tool_call_id") for message in transcript[::-1][: len(last.get("tool_calls", ()))]}
        waiting = (call["id"] for call in last.get("tool_calls", ()) if call["id"] not in answered)
        transcript += [_result(call_id, None, "pending") for call_id in waiting]
    return {
        **{name: value for name, value in state.items() if name != "messages"},
        "structure": state.get("structured_response"),
        "transcript": transcript,
        "finish_reason": last.get("finish_reason"),
    }


def _are_langchain_messages(value: Any) -> bool:
    return isinstance(value, list) and any(is_of(item, "langchain_core", "BaseMessage") for item in value)


def _langchain_message(message: Any) -> Any:
    if not is_of(message, "langchain_core", "BaseMessage"):  # a state with no reducer keeps what it is given
        return {"role": message[0], "content": message[1]} if isinstance(message, tuple) else message
    if message.type == "tool":
        trouble = "denied" if str(message.content).startswith(_LANGCHAIN_REJECTION) else "failed"
        return _result(message.tool_call_id, message.content, trouble if message.status == "error" else "done")
    text = message.text if isinstance(message.text, str) else message.text()
    role = getattr(message, "role", None) or _LANGCHAIN_ROLES.get(message.type, message.type)
    if role != "assistant":
        return {"role": role, "content": text}
    calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
    about = message.response_metadata
    refusal = message.additional_kwargs.get("refusal")
    stops = (about[name] for name in FINISH_FIELDS if about.get(name))
    return {
        "role": role,
        "content": text or refusal or "",
        "tool_calls": calls,
        "model": about.get("model_name") or about.get("model"),
        "usage": getattr(message, "usage_metadata", None),
        "finish_reason": "refusal" if refusal else next(stops, (about.get("incomplete_details") or {}).get("reason")),
    }
