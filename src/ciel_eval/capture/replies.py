"""Reads what a model answered to the application, and adds what the wire shows to the application's own reply."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

from ciel_eval.capture.view import tool_results
from ciel_eval.core.errors import CallFailed
from ciel_eval.core.metrics import total
from ciel_eval.core.provider import Reply, ToolCall, UnusableReply
from ciel_eval.core.requests import ModelRequest
from ciel_eval.core.steps import Step, Usage
from ciel_eval.providers.prices import stated_cost
from ciel_eval.providers.streams import read_bytes
from ciel_eval.wire.replies import read_vendor_reply
from ciel_eval.wire.transcript import openai_usage, result_text

Result = tuple[str | None, Any, bool]  # as `tool_results` gives it


@dataclass(slots=True)
class WithWireCalls(Reply):
    """A reply whose tool calls were read from the wire, so the application does not expect them in its history."""


def read_reply(request: ModelRequest) -> Reply | None:
    """Read the model's text, tool calls and usage, whole or streamed. Return None for an unfinished reply."""
    try:
        data = json.loads(request.reply)
    except (ValueError, RecursionError):
        data = None
    usage = data.get("usage") if isinstance(data, dict) else None
    try:
        if not request.generates:
            reply = None if data is None else Reply(usage=openai_usage(usage, "prompt_tokens", "completion_tokens"))
            if reply and reply.usage:  # some servers give only the total, which is all input
                reply.usage = Usage(reply.usage.total)
        elif data is None:
            reply = read_bytes(request.reply.encode(), request.reply_type)
        else:
            reply = read_vendor_reply(data)
    except UnusableReply as unusable:  # whole and paid for, though it holds no answer
        reply = unusable.reply
    except CallFailed:
        return None
    if reply:
        reply.cost = stated_cost(usage)
    return reply


def with_requests(reply: Reply, requests: Sequence[ModelRequest], *, are_all: bool) -> Reply:
    """Add the requests to a reply, and what they show, unless the application may have made more than these."""
    reply = replace(reply, requests=tuple(requests))
    if any(request.replayed for request in requests):
        reply.latency_ms = reply.first_token_ms = None
    billed = [request for request in requests if request.usage or request.cost != 0]
    if not (are_all and billed) or reports_more(reply):
        return reply
    steps = [step for step in reply.all_steps if step.kind != "model"]
    models = [step for step in reply.all_steps if step.kind == "model"]
    if not (reply.reports_tools or reply.tool_calls) and any(map(_offers_tools, requests)):
        calls = list(_tool_calls(requests))
        steps[:0] = calls
        reply = WithWireCalls(**{item.name: getattr(reply, item.name) for item in fields(Reply)})
        reply.tool_calls, reply.reports_tools = tuple(ToolCall(call.name or "", call.arguments) for call in calls), True
    usages, cost = [request.usage for request in billed], total(request.cost for request in billed)
    if None not in usages or not reply.usage:  # a stream may leave out counts that the application has
        models = [Step("model", name=request.model, usage=request.usage, cost=request.cost) for request in billed]
        reply.usage = None if None in usages else sum(filter(None, usages), Usage())
    if cost is not None and not costs_more(reply):
        reply.cost = cost
    reply.steps = (*models, *steps)
    return reply


def reports_more(reply: Reply) -> bool:
    """Tell whether the application counts more tokens than its requests show, as when some went past the recorder."""
    usages = [request.usage for request in reply.requests if request.usage or request.cost != 0]
    return bool(reply.usage and None not in usages and reply.usage.total > sum(one.total for one in usages if one))


def costs_more(reply: Reply) -> bool:
    """Tell whether the application states a higher cost than its requests show, as when it pays for a search too."""
    shown = total(request.cost for request in reply.requests)
    return shown is not None and (reply.cost or 0) > shown


def _offers_tools(request: ModelRequest) -> bool:
    return any(piece.startswith('"tools":[{', 1) for piece in request.pieces)


def _tool_calls(requests: Sequence[ModelRequest]) -> Iterator[Step]:
    """Yield each call that a model made, with the result that a later request sent back for it."""

    @cache
    def results_in(index: int) -> list[Result]:
        return list(tool_results(requests[index].body))

    for index, request in enumerate(requests):
        reply = read_reply(request) if request.generates else None
        calls = [step for step in reply.all_steps if step.kind == "tool"] if reply else []
        yield from (call for call in calls if call.outcome)  # the vendor ran these
        if not (waiting := [call for call in calls if not call.outcome]):
            continue
        later = (_answering(request, results_in(at), len(waiting)) for at in range(index + 1, len(requests)))
        if results := next(filter(None, later), None):
            for call, (_, content, failed) in zip(waiting, results, strict=True):
                yield replace(call, text=result_text(content), outcome="failed" if failed else "done")
        else:
            yield from (replace(call, outcome="unknown") for call in waiting)


def _answering(request: ModelRequest, results: Sequence[Result], calls: int) -> list[Result]:
    """Return the results of the calls in this request's reply, in their order, or none if some are missing."""
    own = [result for result in results if result[0] and f'"{result[0]}"' in request.reply][-calls:]
    if request.api != "gemini":  # whose results have no ids, and keep the order
        own.sort(key=lambda result: request.reply.find(f'"{result[0]}"'))
    return own if len(own) == calls else []
