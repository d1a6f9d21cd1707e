"""Wire formats: how a request is written as JSON, and how a reply is read. Each is a module that does no I/O."""

import json
from collections.abc import Mapping
from typing import Any, Literal, Protocol

from ciel_eval.core.case import Message
from ciel_eval.core.provider import ModelMessage, Native, Reply, Request, ToolCall, Usage
from ciel_eval.core.reasoning import NATIVE, without_reasoning
from ciel_eval.core.steps import Step, parse_arguments

Json = dict[str, Any]
Finish = Literal["stop", "length", "refusal"]


class WireFormat(Protocol):
    PATH: str  # under the API's base URL

    def write(self, request: Request) -> Json:
        """The request's body. Fields whose value is None are left out when it is sent."""

    def read(self, data: Any, request: Request) -> Reply:
        """Raises UnusableReply for a reply that must not be graded, and any of MALFORMED for what is no reply."""


MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


def with_defaults(given: Any, defaults: Json) -> Any:
    """For an object that both we and the user fill in, such as `output_config`. The user's fields win."""
    if isinstance(given, Mapping):
        return {**defaults, **given}
    return (defaults or None) if given is None else given


def strict_schema(schema: Mapping[str, Any]) -> Json:
    """A schema as both of OpenAI's formats take it."""
    return {"name": "reply", "schema": schema, "strict": _is_closed(schema)}


def _is_closed(schema: Any) -> bool:
    """OpenAI's strict mode refuses an object with an optional or an unlisted property."""
    if not isinstance(schema, Mapping):
        return True
    properties = schema.get("properties", {})
    is_open = schema.get("additionalProperties") is not False or set(schema.get("required", ())) != set(properties)
    if schema.get("type") == "object" and is_open:
        return False
    return all(map(_is_closed, [schema.get("items"), *properties.values()]))


def nested_fields(value: Any, *kinds: str) -> Mapping[str, Any] | None:
    """The inner object of `{"type": KIND, KIND: {...}}`, which is how Chat Completions writes tools and formats."""
    inner = value.get(value["type"]) if isinstance(value, Mapping) and value.get("type") in kinds else None
    return inner if isinstance(inner, Mapping) else None


def answer_text(content: Any) -> str:
    """The answer in a message's content, which is text, null or a list of blocks, less the model's thinking."""
    if isinstance(content, list):
        content = "".join(block["text"] for block in content if block.get("type") == "text")
    if content is None:
        return ""
    if not isinstance(content, str):
        raise TypeError("the content is not text")
    return without_reasoning(content, NATIVE)


def tool_call(call: Mapping[str, Any]) -> ToolCall:
    """Reads a call whose arguments are JSON in a string."""
    return ToolCall(call["name"], parse_arguments(call.get("arguments", call.get("input")) or ""))


def native_of(message: Message, wire: str) -> Native | None:
    native = message.native if isinstance(message, ModelMessage) else None
    return native if native and native.wire == wire else None


def calls_with_ids(message: Message, position: int, native: Native | None) -> list[tuple[str, Step]]:
    """The service's own ids, or else ones made from the message's position. Mistral wants nine letters or digits."""
    made = [f"c{position:04}n{number:03}" for number in range(len(message.calls))]
    return list(zip(native.call_ids if native else made, message.calls, strict=True))


def arguments_text(call: Step) -> str:
    arguments = {} if call.arguments is None else call.arguments
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)


def as_function(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """A tool in the form of Chat Completions, from that of Responses, Anthropic or MCP. A vendor's own tool stays."""
    is_function = tool.get("type") in (None, "function") or "input_schema" in tool
    if "function" in tool or not is_function:
        return {"type": "function", **tool}
    schemas = (tool[name] for name in ("parameters", "input_schema", "inputSchema") if name in tool)
    kept = {name: tool[name] for name in ("name", "description", "strict") if tool.get(name) is not None}
    return {"type": "function", "function": {**kept, "parameters": next(schemas, {"type": "object", "properties": {}})}}


def tokens(counts: Any, name: str) -> int:
    """Servers leave counts out, or send null."""
    count = counts.get(name) if isinstance(counts, Mapping) else None
    return int(count) if isinstance(count, int | float) and 0 < count < 1e12 else 0


def openai_usage(counts: Any, input_name: str, output_name: str) -> Usage | None:
    """Both of OpenAI's formats count alike, under different names. Cached tokens are part of the input."""
    sent = tokens(counts, input_name)
    written = max(tokens(counts, output_name), tokens(counts, "total_tokens") - sent)  # Gemini adds thinking only there
    if not sent and not written:
        return None
    details = counts.get(f"{input_name}_details")
    cached = min(tokens(details, "cached_tokens"), sent)
    return Usage(sent, written, cached, min(tokens(details, "cache_write_tokens"), sent - cached))
