"""Reads the body of a model request as plain data, in Chat Completions, Responses, Messages or Gemini's format."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ciel_eval.core.requests import Body

Path = tuple[str | int, ...]  # the keys and indexes that lead from a body to a value
Speaker = Literal["system", "user", "assistant", "tool"]

_INSTRUCTIONS = ("system", "instructions", "systemInstruction", "system_instruction")
_TURNS = ("messages", "input", "contents", "prompt")
_SPEAKERS: Mapping[str, Speaker] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("assistant", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_DECLARATIONS = ("functionDeclarations", "function_declarations")
_SCHEMAS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
_GEMINI_RESULTS = ("functionResponse", "function_response")
# Fields that label a request for the vendor's logs and caches, and do not shape its reply.
LABELS = frozenset({"user", "safety_identifier", "prompt_cache_key", "client_metadata"})
_NO_PARAMETERS = {*_INSTRUCTIONS, *_TURNS, *LABELS, "model", "tools", "metadata", "previous_response_id"}


@dataclass(frozen=True, slots=True)
class Text:
    speaker: Speaker
    text: str
    path: Path  # to this very string


@dataclass(frozen=True, slots=True)
class Tool:
    name: str  # or the type of one that the vendor runs
    description: str
    schema: Any
    path: Path  # to its entry in a list


@dataclass(frozen=True, slots=True)
class RequestView:
    model: str | None
    texts: tuple[Text, ...]  # the instructions, and then every text of the conversation in order
    tools: tuple[Tool, ...]
    params: Mapping[str, Any]  # the body's other fields, such as temperature or generationConfig

    @property
    def instructions(self) -> tuple[Text, ...]:
        return tuple(text for text in self.texts if text.speaker == "system")


def view_of(body: Body) -> RequestView:
    """Read a request's model, texts, tools and parameters. Parts in an unknown shape are left out."""
    texts = [text for name in _INSTRUCTIONS for text in _texts(body.get(name), "system", (name,))]
    texts += [text for name in _TURNS for text in _texts(body.get(name), "user", (name,))]
    model = body.get("model")
    params = {name: value for name, value in body.items() if name not in _NO_PARAMETERS}
    return RequestView(model if isinstance(model, str) else None, tuple(texts), tuple(_tools(body)), params)


def put(body: Body, path: Path, value: Any) -> None:
    """Set the value at a path that a view gave."""
    holder: Any = body
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = value


def tool_results(body: Body) -> Iterator[tuple[str | None, Any, bool]]:
    """Yield each result that the body sends back: its call's id (Gemini: name), its content, and its error flag."""
    for turn in (turn for name in _TURNS for turn in _objects(body.get(name))):
        if turn.get("role") == "tool":
            yield turn.get("tool_call_id"), turn.get("content"), False
        elif str(turn.get("type")).endswith("_call_output"):
            yield turn.get("call_id"), turn.get("output"), False
        for part in (*_objects(turn.get("content")), *_objects(turn.get("parts"))):
            if part.get("type") == "tool_result":
                yield part.get("tool_use_id"), part.get("content"), part.get("is_error") is True
            for result in _objects([part.get(name) for name in _GEMINI_RESULTS]):
                yield result.get("name"), json.dumps(result.get("response"), ensure_ascii=False), False


def _texts(value: Any, speaker: Speaker, path: Path) -> Iterator[Text]:
    if isinstance(value, str):
        yield Text(speaker, value, path)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _texts(item, speaker, (*path, index))
    elif isinstance(value, dict):
        if str(value.get("type")).endswith(("tool_result", "_call_output")):
            speaker = "tool"
        elif "role" in value and speaker != "system":  # Gemini's instructions have the role "user"
            speaker = _SPEAKERS.get(str(value["role"]), "user")
        for name in ("content", "parts", "text", "output"):
            yield from _texts(value.get(name), speaker, (*path, name))
        for name in _GEMINI_RESULTS:
            if isinstance(result := value.get(name), dict):
                yield from _strings(result.get("response"), (*path, name, "response"))


def _strings(value: Any, path: Path) -> Iterator[Text]:
    if isinstance(value, str):
        yield Text("tool", value, path)
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(item, (*path, step))


def _tools(body: Body) -> Iterator[Tool]:
    for index, entry in _numbered(body.get("tools")):
        if group := next((name for name in _DECLARATIONS if name in entry), None):
            yield from (_tool(tool, ("tools", index, group, place)) for place, tool in _numbered(entry[group]))
        else:
            inner = entry.get(str(entry.get("type")))
            yield _tool(inner if isinstance(inner, dict) else entry, ("tools", index))


def _tool(fields: Body, path: Path) -> Tool:
    name = fields.get("name") or fields.get("type") or next(iter(fields), "")
    schema = next((fields[key] for key in _SCHEMAS if key in fields), None)
    return Tool(str(name), str(fields.get("description") or ""), schema, path)


def _numbered(value: Any) -> list[tuple[int, Body]]:
    return [pair for pair in enumerate(value) if isinstance(pair[1], dict)] if isinstance(value, list) else []


def _objects(value: Any) -> list[Body]:
    return [item for _, item in _numbered(value)]
