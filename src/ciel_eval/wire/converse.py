"""Reads the format of Bedrock's Converse API, as AWS's SDKs return it. A reply does not name its model."""

from typing import Any

from ciel_eval.core.steps import stated_outcome
from ciel_eval.wire.transcript import Json, Stream, Transcript, Unreadable, claude_usage, first, result_text

_COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop"}


def is_reply(data: Json) -> bool:
    return "stopReason" in data and isinstance(data.get("output"), dict) and "message" in data["output"]


def read(data: Json, transcript: Transcript) -> None:
    transcript.begin_reply(None, claude_usage(data.get("usage"), *_COUNTS))
    transcript.stop(data["stopReason"])
    for block in data["output"]["message"]["content"]:
        if call := block.get("toolUse"):
            is_run = call.get("type") == "server_tool_use"
            transcript.call(call["name"], call.get("input", {}), call.get("toolUseId"), waits=not is_run)
            transcript.reports_results |= is_run
        elif result := block.get("toolResult"):
            text = "".join(result_text(first(part, "text", "json")) for part in result["content"])
            transcript.result(text, stated_outcome(result), result.get("toolUseId"))
        else:
            for part in (block.get("citationsContent") or {}).get("content") or [block]:
                transcript.say(part.get("text"))


class ConverseStream(Stream):
    """Folds the events of `converse_stream` into a reply. Each is an object whose one key names it."""

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._fields: Json = {}
        self._blocks: dict[Any, tuple[Json, list[Any]]] = {}  # by index: how each started, and its pieces

    @staticmethod
    def takes(event: Json) -> bool:
        metadata = event.get("metadata")
        is_metadata = len(event) == 1 and isinstance(metadata, dict) and "metrics" in metadata and "usage" in metadata
        is_failure = len(event) == 1 and next(iter(event)).endswith("Exception")
        return is_metadata or is_failure or not _EVENTS.isdisjoint(event)

    def is_followed_by(self, event: Json) -> bool:
        return "messageStart" in event

    def add(self, event: Json) -> Any:
        kind, fields = next(iter(event.items()))
        delta = fields.get("delta") or {}
        self.is_opened |= kind == "messageStart"
        if kind.endswith("Exception"):
            raise Unreadable(f"ends in an error: {fields.get('message') or kind}")
        if kind in ("messageStop", "metadata"):
            self._fields |= fields
            self.is_finished = "stopReason" in self._fields
        elif kind in ("contentBlockStart", "contentBlockDelta"):
            start, pieces = self._blocks.setdefault(fields.get("contentBlockIndex"), (fields.get("start") or {}, []))
            if "toolUse" in delta and "toolUse" not in start:
                raise Unreadable("has a tool call with no name")
            pieces += delta.get("toolResult") or [delta.get("text") or (delta.get("toolUse") or {}).get("input") or ""]
        return delta.get("text")

    def close(self) -> None:
        blocks = [_whole_block(*block) for block in self._blocks.values()]
        read({"stopReason": None, **self._fields, "output": {"message": {"content": blocks}}}, self.transcript)


def _whole_block(start: Json, pieces: list[Any]) -> Json:
    if "toolResult" in start:
        return {"toolResult": {**start["toolResult"], "content": list(filter(None, pieces))}}
    text = "".join(pieces)
    return {"toolUse": {**start["toolUse"], "input": text}} if "toolUse" in start else {"text": text}
