"""Reads the messages that an agent or a log holds, in either of OpenAI's formats or in Anthropic's."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ciel_eval.core.steps import Step, parse_arguments, stated_outcome
from ciel_eval.wire import MALFORMED, chat, messages, responses
from ciel_eval.wire.transcript import TEXT_FIELDS, Transcript, Unreadable, first, result_text

_USER = ("user", "human")
_ASSISTANT = ("assistant", "ai", "model")
_INSTRUCTIONS = ("system", "developer")
# Where other formats keep a message's calls. To skip them would pass for having made none.
_UNREAD_CALLS = re.compile(r"parts|functionCalls?|function_calls|tool_?[Ii]nvocations|tool_?[Uu]ses?|tool_?[Cc]all")
_UNKNOWN_FORMAT = "may hold a tool call or result in a format that is not OpenAI's or Anthropic's"


def steps_from_messages(history: Iterable[Any]) -> tuple[Step, ...]:
    """Return the steps that the messages hold, without instructions and thinking.

    Raise ValueError, with a message that quotes nothing, for what is not such a list.
    """
    transcript = Transcript()
    for number, message in enumerate(history, 1):
        try:
            _read_message(message, transcript)
        except Unreadable as error:
            raise ValueError(f"message {number} {error}") from None
        except MALFORMED:
            raise ValueError(f"message {number} is not in OpenAI's or Anthropic's format") from None
        if transcript.has_unmatched_result:
            raise ValueError(f"message {number} is the result of a tool call that was not made")
    transcript.waiting, transcript.reports_results = [], True  # the run is over, so no result is still to come
    return tuple(transcript.steps())


def listed_call(fields: Mapping[str, Any]) -> Step:
    """Make a step of an item in a target's `tool_calls`: a name and arguments, and perhaps a result and flags."""
    result = first(fields, "result", "error") if fields.get("error") else fields.get("result")
    outcome = stated_outcome(fields) or (None if result is None else "done")
    text = None if result is None else result_text(result)
    return Step("tool", text, fields["name"], parse_arguments(fields.get("arguments")), outcome=outcome)


def _read_message(message: Mapping[str, Any], transcript: Transcript) -> None:
    role = message.get("role")
    transcript.delegate = result_text(message.get("delegate")) or None
    if role in ("tool", "function"):
        chat.read_result(message, transcript)
    elif role in _USER or role in _ASSISTANT:
        _read_turn(message, transcript)
    elif role is None and message.get("type"):
        is_read = responses.read_tool_item(message, transcript)
        if not is_read and message["type"] != "reasoning" and "content" in message:
            raise Unreadable("has no role")
    elif role not in _INSTRUCTIONS:
        raise Unreadable("has no known role; use system, user, assistant or tool")


def _read_turn(message: Mapping[str, Any], transcript: Transcript) -> None:
    if any(message[key] and _UNREAD_CALLS.fullmatch(str(key)) for key in message):
        raise Unreadable(_UNKNOWN_FORMAT)
    content = message.get("content") or message.get("refusal") or []
    users_words: list[str] = []
    say = users_words.append if message["role"] in _USER else transcript.say
    transcript.end_message()
    for block in content if isinstance(content, list) else [content]:
        if not isinstance(block, Mapping) or block.get("type") in TEXT_FIELDS:
            say(result_text(block))
        elif not messages.read_tool_block(block, transcript) and _mentions_tools(block):
            raise Unreadable(_UNKNOWN_FORMAT)
    transcript.user_says("".join(users_words))
    chat.read_calls(message, transcript)


def _mentions_tools(block: Mapping[str, Any]) -> bool:
    return any(re.search("(?i)tool|function", name) for name in (block.get("type") or "", *block))
