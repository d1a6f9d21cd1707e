"""Makes a reply of what a target returned: its own fields, an agent's transcript, or a vendor's reply."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ciel_eval.core.errors import CallFailed
from ciel_eval.core.provider import ProviderSpec, Reply, Request, UnusableReply, Usage
from ciel_eval.core.steps import Step, final_text, parse_arguments
from ciel_eval.providers.streams import read_bytes
from ciel_eval.templates import value_at_path
from ciel_eval.usercode.shapes import as_text, passage_ids, passages, read_envelope, read_extras, read_model_call
from ciel_eval.wire.history import listed_call, steps_from_messages
from ciel_eval.wire.replies import is_known_event, read_vendor_reply, unreadable_fails_case
from ciel_eval.wire.transcript import Finish, Transcript

_UNKNOWN_REPLY = "the target returned a reply or a stream in a format that we cannot read; return its text"


def fields_in(text: str, spec: ProviderSpec) -> dict[str, Any]:
    """Read a reply in JSON, by the user's paths or its usual fields. A ValueError's message ends "the reply ..."."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("is not JSON") from None
    try:
        if spec.answer_path:
            fields = {**read_extras(data), "text": as_text(_at_path(data, spec.answer_path, "--answer-path"))}
            if not fields["text"] and isinstance(data, dict) and data.get("error"):
                raise ValueError("is an error")
        else:
            fields = _usual_fields(data)
        if spec.context_path:
            found = _at_path(data, spec.context_path, "--context-path")
            fields |= {"context": passages(found), "context_ids": passage_ids(found) or fields.get("context_ids")}
    except (TypeError, RecursionError) as error:
        raise ValueError(f"cannot be read: {error}") from None
    return fields


def _usual_fields(data: Any) -> dict[str, Any]:
    if isinstance(data, list) and any(map(is_known_event, data)):
        return {"text": None, "vendor": data}
    if not isinstance(data, dict):
        return {"text": as_text(data)}
    if data.get("error"):
        raise ValueError("is an error")
    if (fields := read_envelope(data)) is None:
        raise ValueError("has no usual field for an answer; set --answer-path, to $ for all of it")
    return fields


def _at_path(data: Any, path: str, flag: str) -> Any:
    try:
        return value_at_path(data, path)
    except KeyError:
        raise ValueError(f"has nothing at '{path}'; check {flag}") from None


def reply_from(fields: Mapping[str, Any], request: Request | None = None) -> Reply:
    """Make a reply of the fields of `shapes.read_reply` and the latency. `request` shows where this turn began.

    Raise CallFailed where they hold no answer to grade.
    """
    if streamed := fields.get("is_streamed") and read_bytes(fields["text"].encode()):
        streamed.latency_ms = fields["latency_ms"]
        return streamed
    inner = _vendor_reply(fields)
    steps = _steps_in(fields, request)
    if not any(step.kind == "tool" for step in steps):
        steps[:0] = map(listed_call, fields.get("tool_calls", ()))
    kinds = {step.kind for step in steps}  # what the target says itself comes before what its last reply says
    steps += [step for step in inner.all_steps if step.kind not in kinds]
    text = _expected_structure(fields, request) or fields["text"]
    if text is None:
        text = inner.text if "vendor" in fields else final_text(steps)
    if text != final_text(steps):
        steps.append(Step("assistant", text))
    context, ids, usage = fields.get("context"), fields.get("context_ids"), fields.get("usage")
    says_calls = fields.get("reports_tools") or fields.get("is_whole") or inner.reports_tools
    return Reply.from_steps(
        steps,
        text=text,
        context=inner.context if context is None else tuple(context),
        context_ids=inner.context_ids if ids is None else tuple(ids),
        finish=_finish(fields["finish_reason"]) if fields.get("finish_reason") else inner.finish,
        latency_ms=fields["latency_ms"],
        cost=fields.get("cost"),
        reports_tools=bool(says_calls) or any(step.kind == "tool" for step in steps),
        **({"usage": Usage(**usage)} if usage else {}),
    )


def _vendor_reply(fields: Mapping[str, Any]) -> Reply:
    """Return the vendor's reply among the fields, or an empty one. Beside the target's text, it may be unreadable."""
    if (data := fields.get("vendor")) is None:
        return Reply()
    if isinstance(data, dict) and data.get("role"):  # Anthropic's message, which an application may have trimmed
        data = {"stop_reason": None, **data}
    try:
        reply = read_vendor_reply(data)
    except CallFailed as failure:
        if not fields["text"]:
            raise
        return failure.reply if isinstance(failure, UnusableReply) else Reply()
    if reply is None and fields["text"] is None:
        raise CallFailed(_UNKNOWN_REPLY, "case")
    return reply or Reply()


def _finish(reason: str) -> Finish:
    with unreadable_fails_case():
        (transcript := Transcript()).stop(reason)
    return transcript.finish


def _expected_structure(fields: Mapping[str, Any], request: Request | None) -> str | None:
    """Return the whole result as JSON, if the case expects an object with one of its fields and the text is none."""
    if not (fields.get("whole") and request and request.case) or "{" in fields["text"]:
        return None
    expected = map(parse_arguments, request.case.references)
    is_expected = any(isinstance(one, dict) and one.keys() & fields["whole"].keys() for one in expected)
    return json.dumps(fields["whole"], ensure_ascii=False) if is_expected else None


def _steps_in(fields: Mapping[str, Any], request: Request | None) -> list[Step]:
    """Return the target's own model calls, and what its transcript shows of this turn."""
    messages = _this_turn(fields.get("transcript", []), request)
    try:
        steps = [step for step in steps_from_messages(messages) if step.kind != "user"]
    except ValueError as error:
        if fields.get("is_whole") or fields["text"] is None:
            raise CallFailed(f"the target's transcript cannot be read: {error}", "case") from None
        messages, steps = [], []  # the application's own history, beside its answer
    used = fields.get("model_calls")
    if used is None:
        replies = [message for message in messages if message.get("role") == "assistant"]
        used = list(map(read_model_call, replies)) if any(reply.get("usage") for reply in replies) else []
    return [Step("model", **call | {"usage": call["usage"] and Usage(**call["usage"])}) for call in used] + steps


def _this_turn(messages: list[dict[str, Any]], request: Request | None) -> list[dict[str, Any]]:
    """Return the messages after this turn's prompt. A target may return all its history, and write as the user."""
    said = {at: text for at, message in enumerate(messages) if (text := _said_by("user", message))}
    starts = list(said)
    if request:
        prompts = [message.content.strip() for message in request.messages if message.role == "user"]
        asked = prompts[-1] if prompts else request.messages[-1].content.strip()
        same = [at for at in said if said[at] == asked]
        quoting = [at for at in said if asked in said[at]]
        if len(prompts) == 1:
            starts = same[:1] or quoting[:1]
        else:  # where the user's words were wrapped or rewritten, this turn begins after the answer to the last one
            answered = next((turn.content for turn in reversed(request.messages) if turn.role == "assistant"), "")
            after = [at for at in said if at and _said_by("assistant", messages[at - 1]) == answered.strip() != ""]
            starts = same or [at for at in after if at in quoting] or after or quoting[:1]
    return messages[starts[-1] + 1 :] if starts else messages


def _said_by(speaker: str, message: dict[str, Any]) -> str:
    with suppress(ValueError):  # a tool's result, which Anthropic puts in a user's message
        return "".join(step.text or "" for step in steps_from_messages([message]) if step.kind == speaker).strip()
    return ""
