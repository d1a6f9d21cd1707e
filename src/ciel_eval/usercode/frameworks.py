"""Runs the agents of pydantic-ai, the OpenAI Agents SDK and LangGraph.

None of them is imported: an object is known by the names of its classes, and its package is loaded by then.
The worker loads this file under the user's interpreter: standard library only, Python 3.9 or newer.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from .framework_results import is_of, read_result
from .toolcalls import recording

Json = dict[str, Any]


def as_function(subject: Any) -> Any:
    """Wrap a framework's agent as a function of OpenAI's messages. Return anything else as it is.

    Each such function takes `tool_results` only to say that they can be served to it, which `run` does.
    """
    if is_of(subject, "pydantic_ai", "AbstractAgent", "Agent"):
        vars(sys.modules["pydantic_ai"])["BANNER_ENABLED"] = False  # with it goes a request for the latest version
        return partial(_run_pydantic_ai, subject)
    if is_of(subject, "agents", "Agent") and hasattr(sys.modules["agents"], "Runner"):
        return partial(_run_agents_sdk, subject)
    if is_of(subject, "langgraph", "StateGraph"):
        raise TypeError("the graph is not compiled; name the result of its compile()")
    if is_of(subject, "langgraph", "Pregel"):
        if "messages" not in subject.channels:
            raise TypeError("the graph's state has no 'messages'; name a function that invokes it with the question")
        return partial(_run_langgraph, subject)
    return subject


def run(target: Callable[[], Any], tool_results: Mapping[str, str] | None = None) -> Any:
    """Call the target. A framework's result comes back as the fields that a target may return, any other as it is."""
    with recording(tool_results) as recorded:
        result = target()
    fields = read_result(result, recorded)
    if fields is not None:
        return fields
    # As in {"transcript": result, "context": passages}.
    if isinstance(result, Mapping) and (fields := read_result(result.get("transcript"), recorded)):
        return {**fields, **{name: value for name, value in result.items() if name != "transcript"}}
    return result


async def _run_pydantic_ai(agent: Any, messages: list[Json], system: str | None, tool_results: Any = None) -> Any:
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


async def _run_agents_sdk(agent: Any, messages: list[Json], tool_results: Any = None) -> Any:
    sdk = sys.modules["agents"]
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
    given = items[0]["content"] if len(items) == 1 else items
    return await sdk.Runner.run(agent, given, run_config=sdk.RunConfig(tracing_disabled=not _keeps_tracing(sdk)))


def _keeps_tracing(sdk: Any) -> bool:
    """Tell whether the user set tracing up, and remove the SDK's export to OpenAI unless they asked for it."""
    if os.environ.get("OPENAI_AGENTS_DISABLE_TRACING", "").lower() in ("0", "false"):
        return True
    if not hasattr(sdk, "get_trace_processors"):  # an older SDK cannot say
        return False
    to_openai = sys.modules["agents.tracing.processors"].default_processor()
    if all(processor is to_openai for processor in sdk.get_trace_processors()):
        return False
    sdk.remove_trace_processor(to_openai)
    return True


async def _run_langgraph(graph: Any, messages: list[Json], session_id: str | None, tool_results: Any = None) -> Any:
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
