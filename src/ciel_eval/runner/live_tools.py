"""One try's use of an MCP server, and all that the server told the model as one request, for the cause search."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ciel_eval.core.case import Case, Message
from ciel_eval.core.errors import CallFailed
from ciel_eval.core.provider import Reply, Request
from ciel_eval.core.requests import Body, Edit, ModelRequest, pieces_of
from ciel_eval.core.run import Setup
from ciel_eval.core.steps import Step
from ciel_eval.providers.mcp import Session
from ciel_eval.wire import arguments_text

Tools = Sequence[Mapping[str, Any]]


class LiveTools:
    """`edit` changes what the server says, in the form of `as_request`, before the model sees it."""

    def __init__(self, session: Session, case: Case, tools: Tools, edit: Edit | None) -> None:
        self._session, self._case, self._tools, self._edit = session, case, tools, edit

    @property
    def milliseconds(self) -> float:
        """The time that the tools took."""
        return self._session.milliseconds

    def offered(self, request: Request) -> Request:
        """Give a request the server's tools, and its instructions after the system prompt, as MCP clients do."""
        body = self._edited(())
        said = [message.content for message in request.messages[:1] if message.role == "system"]
        instructions = [text for text in (each["content"] for each in body["messages"][:-1]) if text]
        messages = request.messages
        if instructions:
            messages = (Message("system", "\n\n".join(said + instructions)), *messages[len(said) :])
        params = {name: value for name, value in request.params.items() if name != "tools"}
        return replace(
            request, messages=messages, params=params | {"tools": body["tools"]} if "tools" in body else params
        )

    def answer(self, call: Step) -> Step:
        """Return the call with the server's result. Raises CallFailed."""
        for name in unknown_results(self._case, self._tools):  # this call may be the one that it was meant to stop
            raise CallFailed(f"'tool_results' names {name}, which the MCP server does not offer", "case")
        answered = self._session.answer(call)
        text = self._edited([answered])["messages"][-1]["content"] if self._edit else answered.text
        return answered if text == answered.text else replace(call, text=text)

    def _edited(self, calls: Sequence[Step]) -> Body:
        body = _body(self._case, self._session.server.instructions, self._tools, calls)
        return self._edit(json.loads(json.dumps(body))) if self._edit else body


def unknown_results(case: Case, tools: Tools) -> list[str]:
    """List the names in a case's `tool_results` that are no tool's."""
    return sorted(case.tool_results.keys() - {tool["function"]["name"] for tool in tools})


def live_calls(case: Case, reply: Reply) -> list[Step]:
    """List the calls of an answer that the server answered."""
    calls = (step for step in reply.steps if step.kind == "tool" and step.text is not None)
    return [call for call in calls if call.name not in case.tool_results]


def as_request(setup: Setup, case: Case, reply: Reply) -> ModelRequest:
    """Write the server's instructions, tools and results for one answer as a request to Chat Completions."""
    body = _body(case, setup.server_instructions, setup.params.get("tools") or (), live_calls(case, reply))
    calls = [_as_call(number, step) for number, step in enumerate(reply.all_steps) if step.kind == "tool"]
    choice = {"message": {"role": "assistant", "content": reply.text, "tool_calls": calls}, "finish_reason": "stop"}
    return ModelRequest("chat", pieces_of(body), status=200, reply=json.dumps({"choices": [choice]}))


def _as_call(number: int, call: Step) -> Body:
    return {"id": str(number), "type": "function", "function": {"name": call.name, "arguments": arguments_text(call)}}


def _body(case: Case, instructions: str, tools: Tools, calls: Iterable[Step]) -> Body:
    messages: list[Body] = [{"role": "system", "content": instructions}, {"role": "user", "content": case.query}]
    for number, call in enumerate(calls):
        messages.append({"role": "assistant", "tool_calls": [_as_call(number, call)]})
        messages.append({"role": "tool", "tool_call_id": str(number), "content": call.text})
    return {"messages": messages, "tools": list(tools)}
