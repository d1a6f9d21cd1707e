"""Reads Gemini's own format, which google-genai returns: in camelCase from the API, in snake_case from Python."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from ciel_eval.core.steps import Usage
from ciel_eval.wire.transcript import Json, Stream, Transcript, Unreadable, first_option, tokens

_HISTORY = "automatic_function_calling_history"


def field(data: Any, name: str) -> Any:
    """Return a field in either spelling, or None."""
    if not isinstance(data, Mapping):
        return None
    return data[name] if name in data else data.get(_camel_case(name))


@cache
def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def is_reply(data: Json) -> bool:
    candidate = first_option(data, "candidates")
    has_parts = isinstance(field(candidate.get("content"), "parts"), list)
    return bool(has_parts or field(candidate, "finish_reason") or _block_reason(data))


def _block_reason(data: Json) -> Any:
    return field(field(data, "prompt_feedback"), "block_reason")


def parts_of(holder: Json) -> list[Json]:
    """Return the parts of a candidate, or of anything else with a `content`."""
    return field(holder.get("content"), "parts") or []


def read(data: Json, transcript: Transcript) -> None:
    candidate = first_option(data, "candidates")
    reason = "SAFETY" if _block_reason(data) else field(candidate, "finish_reason")
    if not reason:
        raise Unreadable("was not finished")
    if history := field(data, _HISTORY):
        _read_history(history, transcript)
    transcript.begin_reply(field(data, "model_version"), _usage(field(data, "usage_metadata")))
    read_parts(parts_of(candidate), transcript)
    transcript.stop(reason)
    if reason != "STOP" and transcript.finish == "stop":
        transcript.discarded = f"the model stopped without an answer ({reason})"


def _read_history(history: list[Json], transcript: Transcript) -> None:
    """Read the calls that the SDK ran after the user's last words, in place of any that were streamed."""
    results = {at for at, turn in enumerate(history) if any(field(part, "function_response") for part in turn["parts"])}
    asked = [at for at, turn in enumerate(history) if turn.get("role") != "model" and at not in results]
    start = max(asked, default=-1) + 1
    transcript.restart()
    for _ in range(sum(at >= start for at in results) - len(transcript.models)):
        transcript.begin_reply(None, None)  # the SDK keeps the usage of its last request alone
    for turn in history[start:]:
        read_parts(turn["parts"], transcript)


def read_parts(parts: list[Json], transcript: Transcript) -> None:
    for part in parts:
        if call := field(part, "function_call"):
            if field(call, "partial_args") or field(call, "will_continue"):
                raise Unreadable("has a call whose arguments come in pieces; turn stream_function_call_arguments off")
            transcript.call(call.get("name"), call.get("args") or {}, call.get("id"), waits=True)
        elif call := field(part, "tool_call"):
            transcript.call(field(call, "tool_name") or field(call, "tool_type"), call.get("args"), call.get("id"))
        elif code := field(part, "executable_code"):
            transcript.call("code_execution", {"code": code.get("code")})
        elif result := field(part, "function_response") or field(part, "tool_response"):
            transcript.result(result.get("response"), None, result.get("id"), result.get("name"))
        elif result := field(part, "code_execution_result"):
            is_done = result.get("outcome") == "OUTCOME_OK"
            transcript.result(result.get("output"), "done" if is_done else "failed", name="code_execution")
        elif not part.get("thought"):
            transcript.say(part.get("text"))


def _usage(counts: Any) -> Usage | None:
    def count(kind: str) -> int:
        return tokens(counts, name := f"{kind}_token_count") or tokens(counts, _camel_case(name))

    sent = count("prompt") + count("tool_use_prompt")
    usage = Usage(sent, count("candidates") + count("thoughts"), min(count("cached_content"), sent))
    return usage if usage.total else None


def has_words(parts: list[Json]) -> bool:
    return any(part.get("text") and not part.get("thought") for part in parts)


class GeminiStream(Stream):
    """Folds events into a reply. Each has the next parts, and the usage so far."""

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._fields: Json = {}
        self._parts: list[Json] = []
        self._reason: Any = None

    @staticmethod
    def takes(event: Json) -> bool:
        return is_reply(event)

    def keeps(self, event: Json) -> bool:
        return field(event, "usage_metadata") is not None

    def is_followed_by(self, event: Json) -> bool:
        parts = parts_of(first_option(event, "candidates"))
        goes_on = any(part.get("text") or field(part, "function_call") for part in parts)
        return self.is_finished and goes_on and any(field(part, "function_call") for part in self._parts)

    def add(self, event: Json) -> Any:
        names = ("model_version", "usage_metadata", "prompt_feedback", _HISTORY)
        self._fields |= {name: value for name in names if (value := field(event, name))}
        candidate = first_option(event, "candidates")
        self._parts += parts_of(candidate)
        self._reason = field(candidate, "finish_reason") or self._reason
        self.is_finished = bool(self._reason or _block_reason(self._fields))
        return has_words(parts_of(candidate))

    def close(self) -> None:
        candidate = {"content": {"parts": self._parts}, "finish_reason": self._reason}
        read({**self._fields, "candidates": [candidate]}, self.transcript)
