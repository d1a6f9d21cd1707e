"""What every target is told of a case, and how its fields become a reply."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import ProviderSpec, Reply, Request, ToolCall, Usage
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import one_line
from ciel_eval.templates import value_at
from ciel_eval.usercode.shapes import as_text, passages, read_envelope, read_extras


def required_target(spec: ProviderSpec, example: str) -> str:
    if not spec.target or not spec.target.strip():
        raise UsageError(f"--provider {spec.name} needs a --target, such as {example}")
    return spec.target.strip()


def prompt_of(request: Request, *, gets_messages: bool) -> str:
    """The last message. A target that takes only text gets earlier turns as a transcript, so that none is lost."""
    turns = [message for message in request.messages if message.role != "system"]
    if gets_messages or len(turns) == 1:
        return turns[-1].content
    return "\n\n".join(f"{turn.role}: {turn.content}" for turn in turns)


def offered_by(request: Request, tenant_id: str | None) -> dict[str, Any]:
    """Everything but the prompt. The reference is never among it."""
    case = request.case
    system = "\n\n".join(message.content for message in request.messages if message.role == "system")
    return {
        "tenant_id": tenant_id,
        "context": case.context_text if case else None,
        "messages": [{"role": message.role, "content": message.content} for message in request.messages],
        "system": system or None,
        "vars": dict(case.vars) if case else {},
        "metadata": dict(case.metadata) if case else {},
    }


def fields_in(text: str, spec: ProviderSpec) -> dict[str, Any]:
    """Reads a reply in JSON, by the user's paths or its usual fields. A ValueError's message ends "the reply ..."."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("is not JSON") from None
    try:
        if spec.answer_path:
            fields = {**read_extras(data), "text": as_text(_at(data, spec.answer_path, "--answer-path"))}
            if not fields["text"] and isinstance(data, dict) and data.get("error"):
                raise ValueError("is an error")
        else:
            fields = _usual_fields(data)
        if spec.context_path:
            fields["context"] = passages(_at(data, spec.context_path, "--context-path"))
    except (TypeError, RecursionError) as error:
        raise ValueError(f"cannot be read: {error}") from None
    return fields


def _usual_fields(data: Any) -> dict[str, Any]:
    if not isinstance(data, dict):
        return {"text": as_text(data)}
    if data.get("error"):
        raise ValueError("is an error")
    if (fields := read_envelope(data)) is None:
        raise ValueError("has no usual field for an answer; set --answer-path, to $ for all of it")
    return fields


def _at(data: Any, path: str, flag: str) -> Any:
    steps = re.sub(r"\[(\d+)\]", r".\1", path.strip().removeprefix("$")).lstrip(".")
    try:
        return value_at(data, steps) if steps else data
    except KeyError:
        raise ValueError(f"has nothing at '{path}'; check {flag}") from None


def quote(text: str, secrets: Secrets) -> str:
    """The start of a reply, to follow a message about it."""
    said = one_line(secrets.mask(text), 200)
    return f" ({said})" if said else ""


def reply_from(fields: Mapping[str, Any]) -> Reply:
    """`fields` are those of usercode.shapes.read_reply, and the latency."""
    context, usage = fields.get("context"), fields.get("usage")
    return Reply(
        fields["text"],
        context=None if context is None else tuple(context),
        tool_calls=tuple(ToolCall(**call) for call in fields.get("tool_calls", ())),
        usage=Usage(**usage) if usage else None,
        latency_ms=fields["latency_ms"],
        cost=fields.get("cost"),
        reports_tools=fields.get("reports_tools", False),
    )
