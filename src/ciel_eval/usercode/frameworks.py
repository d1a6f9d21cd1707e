"""Runs the agents of pydantic-ai, the OpenAI Agents SDK and LangGraph, and reads their results.

None of them is imported: an object is known by the names of its classes, and its package is loaded by then.
The worker loads this file under the user's interpreter: standard library only, Python 3.9 or newer.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

Json = dict[str, Any]

# What the Agents SDK tells the model when a tool raises. It sets no flag.
_AGENTS_SDK_FAILURE = "An error occurred while"
_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


def as_function(subject: Any) -> Any:
    """A framework's agent as a function of the conversation, in OpenAI's messages. Anything else as it is."""
    if _is(subject, "pydantic_ai", "AbstractAgent", "Agent"):
        return partial(_run_pydantic_ai, subject)
    if _is(subject, "agents", "Agent") and hasattr(sys.modules["agents"], "Runner"):
        return partial(_run_agents_sdk, subject)
    if _is(subject, "langgraph", "StateGraph"):
        raise TypeError("the graph is not compiled; name the result of its compile()")
    if _is(subject, "langgraph", "Pregel"):
        if "messages" not in subject.channels:
            raise TypeError("the graph's state has no 'messages'; name a function that invokes it with the question")
        return partial(_run_langgraph, subject)
    return subject


def as_fields(result: Any) -> Any:
    """A framework's or a vendor's result as the fields that a target may return. Anything else as it is."""
    if isinstance(result, str):
        return result
    if _is(result, "pydantic_ai", "AgentRunResult"):
        return _pydantic_ai_fields(result)
    if _is(result, "agents", "RunResultBase"):
        return _agents_sdk_fields(result)
    if _is(result, "openai", "Response"):
        return {"transcript": result.output, "model_calls": [{"model": result.model, "usage": result.usage}]}
    if _is(result, "anthropic", "Message", "BetaMessage"):
        return {"transcript": [result]}
    if _is(result, "langgraph", "GraphOutput"):
        return as_fields(result.value)
    if _are_langchain_messages(result):
        return {"transcript": list(map(_langchain_message, result))}
    return _mapping_fields(result) if isinstance(result, Mapping) else result


def _mapping_fields(result: Mapping[str, Any]) -> Any:
    if _are_langchain_messages(result.get("messages")):  # a graph's state
        structured = result.get("structured_response")
        state = {name: value for name, value in result.items() if name != "messages"}
        return {**state, **as_fields(result["messages"]), **({} if structured is None else {"structure": structured})}
    run = as_fields(result.get("transcript"))  # {"transcript": result, "context": passages}
    if isinstance(run, dict) and "transcript" in run:
        return {**run, **result, "transcript": run["transcript"]}
    return result


def _is(value: Any, package: str, *names: str) -> bool:
    return any(kind.__name__ in names and kind.__module__.split(".")[0] == package for kind in type(value).__mro__)


def _result(call_id: str, content: Any, *, failed: bool) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content, "is_error": failed}


def _with_rest(calls: list[Json], whole: Any) -> list[Json]:
    """An agent that a tool runs counts in the whole run's usage, under no model's name, so its cost is unknown."""
    counts = ("input_tokens", "output_tokens")
    rest = {name: getattr(whole, name, 0) - sum(getattr(call["usage"], name, 0) for call in calls) for name in counts}
    return [*calls, {"model": None, "usage": rest}] if min(rest.values()) >= 0 < max(rest.values()) else calls


async def _run_pydantic_ai(agent: Any, messages: list[Json], system: str | None) -> Any:
    kinds = sys.modules["pydantic_ai.messages"]
    turns = [message for message in messages if message["role"] != "system"]
    prompt = turns.pop()["content"] if turns[-1]["role"] == "user" else None
    history = list(_pydantic_ai_history(turns, kinds))
    if history:  # given a history, the agent leaves out its own system prompt
        history.insert(0, kinds.ModelRequest(await agent.system_prompt_parts(prompt=prompt)))
    return await agent.run(prompt, message_history=history, **({"instructions": system} if system else {}))


def _pydantic_ai_history(turns: list[Json], kinds: Any) -> Iterator[Any]:
    names: dict[str, str] = {}
    for turn in turns:
        if turn["role"] == "user":
            yield kinds.ModelRequest([kinds.UserPromptPart(turn["content"])])
        elif turn["role"] == "tool":
            call_id = turn["tool_call_id"]
            yield kinds.ModelRequest([kinds.ToolReturnPart(names[call_id], turn["content"], call_id)])
        else:
            parts = [kinds.TextPart(turn["content"])] if turn["content"] else []
            for call in turn.get("tool_calls", ()):
                names[call["id"]] = call["function"]["name"]
                parts.append(kinds.ToolCallPart(names[call["id"]], call["function"]["arguments"], call["id"]))
            yield kinds.ModelResponse(parts)


def _pydantic_ai_fields(result: Any) -> Json:
    messages = result.new_messages()
    output_tool = getattr(result, "_output_tool_name", None)  # it carries a structured answer, and is no tool
    transcript = []
    for part in (part for message in messages for part in message.parts):
        kind, tool = part.part_kind, getattr(part, "tool_name", None)
        if kind == "text":
            transcript.append({"role": "assistant", "content": part.content})
        elif tool is None or tool == output_tool:
            continue
        elif kind.endswith("tool-call"):
            call = {"id": part.tool_call_id, "name": tool, "arguments": part.args or {}}
            transcript.append({"role": "assistant", "tool_calls": [call]})
        elif kind.endswith("tool-return") or kind == "retry-prompt":
            failed = kind == "retry-prompt" or getattr(part, "outcome", "success") != "success"
            transcript.append(_result(part.tool_call_id, part.content, failed=failed))
    calls = [{"model": reply.model_name, "usage": reply.usage} for reply in messages if reply.kind == "response"]
    usage = result.usage() if callable(result.usage) else result.usage
    return {"structure": result.output, "transcript": transcript, "model_calls": _with_rest(calls, usage)}


async def _run_agents_sdk(agent: Any, messages: list[Json]) -> Any:
    items: list[Json] = []
    for message in messages:
        if message["role"] == "tool":
            output = {"call_id": message["tool_call_id"], "output": message["content"]}
            items.append({"type": "function_call_output", **output})
        elif message["content"] or "tool_calls" not in message:
            items.append({"role": message["role"], "content": message["content"]})
        for call in message.get("tool_calls", ()):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    # The agent's guardrails and instructions may expect the plain text that an application would pass.
    return await sys.modules["agents"].Runner.run(agent, items[0]["content"] if len(items) == 1 else items)


def _agents_sdk_fields(result: Any) -> Json:
    transcript = []
    for item in result.new_items:
        if item.type == "tool_approval_item":  # its call is an item too
            continue
        entry = item.to_input_item()
        if entry.get("type") == "function_call_output":
            output = entry["output"]
            entry = _result(entry["call_id"], output, failed=str(output).startswith(_AGENTS_SDK_FAILURE))
        transcript.append(entry)
    authors = {id(item.raw_item): item.agent for item in result.new_items}
    calls = [{"model": _agents_sdk_model(reply, authors), "usage": reply.usage} for reply in result.raw_responses]
    usage = result.context_wrapper.usage
    return {"structure": result.final_output, "transcript": transcript, "model_calls": _with_rest(calls, usage)}


def _agents_sdk_model(reply: Any, authors: Mapping[int, Any]) -> str | None:
    """A reply does not name its model, but after a handoff each agent may have another."""
    for output in reply.output:
        if stated := (getattr(output, "provider_data", None) or {}).get("model"):
            return str(stated)
        if agent := authors.get(id(output)):
            default: Callable[[], str | None] = getattr(sys.modules["agents.models"], "get_default_model", lambda: None)
            model = getattr(agent.model, "model", agent.model) or default()
            return model if isinstance(model, str) else None
    return None


async def _run_langgraph(graph: Any, messages: list[Json], session_id: str | None) -> Any:
    import asyncio
    from uuid import uuid4

    config = {"configurable": {"thread_id": session_id or uuid4().hex}}
    invoke, state = graph.ainvoke, None
    if graph.checkpointer:
        try:
            state = await graph.aget_state(config)
        except NotImplementedError:  # a checkpointer such as SqliteSaver
            invoke, state = partial(asyncio.to_thread, graph.invoke), await asyncio.to_thread(graph.get_state, config)
    remembers = state and state.values.get("messages")
    convert = sys.modules["langchain_core.messages"].convert_to_messages
    return await invoke({"messages": convert(messages[-1:] if remembers else messages)}, config)


def _are_langchain_messages(value: Any) -> bool:
    return isinstance(value, list) and any(_is(item, "langchain_core", "BaseMessage") for item in value)


def _langchain_message(message: Any) -> Any:
    if not _is(message, "langchain_core", "BaseMessage"):  # a state with no reducer keeps what it is given
        return {"role": message[0], "content": message[1]} if isinstance(message, tuple) else message
    if message.type == "tool":
        return _result(message.tool_call_id, message.content, failed=message.status == "error")
    text = message.text if isinstance(message.text, str) else message.text()
    role = getattr(message, "role", None) or _LANGCHAIN_ROLES.get(message.type, message.type)
    if role != "assistant":
        return {"role": role, "content": text}
    calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
    about = message.response_metadata
    model = about.get("model_name") or about.get("model")
    used = {"model": model, "usage": getattr(message, "usage_metadata", None)}
    return {"role": role, "content": text, "tool_calls": calls, **used}
