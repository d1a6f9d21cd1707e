"""Reads a list of chat messages: what came before the query, the query, and what followed it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ciel_eval.core.case import ROLES, Message
from ciel_eval.core.errors import UsageError
from ciel_eval.core.steps import Step
from ciel_eval.core.text import one_line
from ciel_eval.datasets.cells import ToolCalls, is_blank, read_tool_calls, unpacked
from ciel_eval.datasets.yaml_text import as_typed, typed
from ciel_eval.wire.history import steps_from_messages

_ASKS_NOTHING = "the conversation asks nothing; end it with a message whose role is 'user'"


class Conversation(NamedTuple):
    turns: tuple[Message, ...]
    query: str | None
    reply: str | None = None  # the assistant's closing message, which is never sent
    tool_calls: ToolCalls | None = None  # those that led to it
    begun: tuple[Message, ...] = ()  # calls that follow the query and have their results, but no reply yet


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, Mapping) for item in value)


def as_messages(value: object) -> list[dict[str, Any]] | None:
    """Return the list in OpenAI's spelling, if it starts with a message; None for any other value."""
    if not isinstance(value, list) or not value:
        return None
    messages = list(map(_with_role, value))
    is_message = messages[0].get("role") in (*ROLES, "tool") and messages[0].keys() & {"content", "tool_calls"}
    return messages if is_message else None


def _with_role(written: object) -> dict[str, Any]:
    """Return the message with a `role`. RAGAS and LangChain call it `type`, and LangChain has wrappers and pairs."""
    match written:
        case [str(role), content]:
            written = {"role": role, "content": content}
        case {"type": str(kind), "data": {**inside}}:
            written = {"type": kind, **inside}
        case {"lc": _, "id": [*_, str(kind)], "kwargs": {**inside}}:
            written = {**inside, "type": kind.removesuffix("Message")}
    items = written.items() if isinstance(written, dict) else ()
    message = {key.lower() if key.istitle() or key.isupper() else key: item for key, item in items}
    role = as_typed(message.get("role") or message.get("type") or "").lower()
    return {**message, "role": ROLES.get(role, role)} if role in (*ROLES, "tool") else message


def conversation_of(fields: Mapping[str, Any], place: str) -> Conversation:
    """Read a record's `query`, which may be a list of messages itself, and its `messages`."""
    query = fields.get("query")
    if is_conversation(query) or as_messages(unpacked(query)):
        return _read_conversation(unpacked(query), None, place)
    if isinstance(query, list | dict):
        cure = "put quotes around it, or pick a part with --column query=KEY.PART"
        raise UsageError(f"{place}: the query is neither text nor a list of messages; {cure}")
    text = None if is_blank(query) else as_typed(query)
    messages = unpacked(fields.get("messages"))
    if is_conversation(messages) or as_messages(messages):
        return _read_conversation(messages, text, place)
    if messages:
        raise UsageError(f"{place}: the messages are not a list; write each as {{role: user, content: TEXT}}")
    return Conversation((), text)


def _read_conversation(items: list[Any], query: str | None, place: str) -> Conversation:
    """Split the messages around the query. Where a case has its own `query`, they all came before it."""
    written = list(map(_with_role, items))
    if uses_tools(written):
        return _with_tools(written, query, place)
    messages = [_message(item, place) for item in written]
    if query is not None:
        repeats_query = messages[-1] == Message("user", query)
        return Conversation(tuple(messages[:-1] if repeats_query else messages), query)
    reply = messages.pop().content if messages[-1].role == "assistant" else None
    if not messages or messages[-1].role == "assistant":
        raise UsageError(f"{place}: {_ASKS_NOTHING}")
    # Many of OpenAI's evals put the whole question in a system message.
    asking = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
    query = messages.pop(asking).content
    return Conversation(tuple(messages), query, reply, read_tool_calls(written[-1].get("tool_calls")))


def uses_tools(written: Iterable[Mapping[str, Any]]) -> bool:
    """Return whether some message is a tool's result, or a call with no text."""
    for message in written:
        content = message.get("content")
        parts = [part.get("type") for part in content if isinstance(part, Mapping)] if isinstance(content, list) else []
        kinds = map(str, (message.get("role"), message.get("type"), *parts))
        if not {"tool", "function", "function_call", "tool_use"}.isdisjoint(kinds):
            return True
        if not content and (message.get("tool_calls") or message.get("function_call")):
            return True
    return False


def read_steps(written: Iterable[Mapping[str, Any]]) -> tuple[Step, ...]:
    """Read a run's steps, with text as typed and arguments as data. Raise ValueError for an unknown format."""
    return steps_from_messages(
        {key: str(value) if isinstance(value, str) else typed(value) for key, value in message.items()}
        for message in map(_with_role, written)
    )


def _with_tools(written: list[dict[str, Any]], query: str | None, place: str) -> Conversation:
    try:
        steps = read_steps(written)
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from None
    system = [_message(item, place) for item in written if item.get("role") == "system"]
    asking = max((index for index, step in enumerate(steps) if step.kind == "user"), default=None)
    if query is not None and steps[-1:] != (Step("user", query),):
        return Conversation((*system, *_to_messages(steps, place)), query)
    if asking is None:
        raise UsageError(f"{place}: {_ASKS_NOTHING}")
    turns = (*system, *_to_messages(steps[:asking], place))
    query, after = steps[asking].text, steps[asking + 1 :]
    if not after or (after[-1].kind == "tool" and after[-1].text is not None):
        return Conversation(turns, query, begun=_to_messages(after, place))
    calls = tuple((step.name or "", step.arguments) for step in after if step.kind == "tool")
    return Conversation(turns, query, after[-1].text if after[-1].kind == "assistant" else None, calls)


def _to_messages(steps: Iterable[Step], place: str) -> tuple[Message, ...]:
    messages: list[Message] = []
    for step in steps:
        if step.kind != "tool":
            messages.append(Message(step.kind, step.text or ""))
        elif step.text is None:
            raise UsageError(f"{place}: an earlier tool call has no result; add a message whose role is 'tool'")
        elif messages and messages[-1].role == "assistant":
            messages[-1] = replace(messages[-1], calls=(*messages[-1].calls, step))
        else:
            messages.append(Message("assistant", "", (step,)))
    return tuple(messages)


def _message(written: Mapping[str, Any], place: str) -> Message:
    role = as_typed(written.get("role") or written.get("type") or "")
    if role not in ROLES:
        raise UsageError(f"{place}: a message's 'role' is '{one_line(role, 40)}'; use system, user or assistant")
    content = written.get("content")
    if content is None:
        raise UsageError(f"{place}: a message has no 'content'; give it its text")
    if isinstance(content, list):
        content = "\n".join(_text_part(part, place) for part in content)
    return Message(role, as_typed(content))


def _text_part(part: object, place: str) -> str:
    text = part.get("text") if isinstance(part, Mapping) else part
    if not isinstance(text, str):
        raise UsageError(f"{place}: a message holds a part that is not text; remove it, as only text can be sent")
    return text
