"""What an agent did, in order, and how each of its tool calls ended."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

# How a tool call ended. denied: a person or a guardrail refused it. pending: it waits, as for approval.
# unknown: the transcript holds the call, and no result for it.
Outcome = Literal["done", "failed", "denied", "pending", "unknown"]
# As in "the call ...".
NOT_DONE: Mapping[Outcome | None, str] = {
    "failed": "failed",
    "denied": "was denied",
    "pending": "is still waiting",
    "unknown": "has no result",
}


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0  # cached tokens included
    output_tokens: int = 0  # reasoning included
    cached_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


@dataclass(frozen=True, slots=True)
class Step:
    """Something said, a tool call together with its result, or what one of the agent's own model calls used."""

    kind: Literal["user", "assistant", "tool", "model"]
    text: str | None = None  # what was said; for a tool, its result, or None if none came back
    name: str | None = None  # the tool's, or the model's
    arguments: Any = None  # parsed JSON, or the raw text when it is not JSON
    _: KW_ONLY
    usage: Usage | None = None
    cost: float | None = None  # USD; None is unknown
    outcome: Outcome | None = None  # None where an answer is only a list of calls, as a bare model's is
    delegate: str | None = None  # for a call that another agent made, the tool that ran that agent
    parallel: bool = False  # it was sent together with the call before it, and so before that call's result

    @property
    def failed(self) -> bool:
        """Tell whether the call is known to have changed nothing."""
        return self.outcome in ("failed", "denied")


_STATED: dict[str, Outcome] = {
    **dict.fromkeys(("error", "failed", "failure", "incomplete", "timeout", "cancelled"), "failed"),
    **dict.fromkeys(("denied", "rejected"), "denied"),
    **dict.fromkeys(("pending", "in_progress", "calling"), "pending"),
}
# The last is what the OpenAI Agents SDK writes when a tool raises.
_ERROR_TEXT = re.compile(r"Error|(?i:error):|An error occurred while (running the tool|parsing tool arguments)")
_LONGEST_LITERAL = 100_000


def stated_outcome(fields: Mapping[str, Any]) -> Outcome | None:
    """Return the outcome that a call's or a result's flags state, or None if they state no trouble."""
    is_flagged = fields.get("is_error") is True or fields.get("isError") is True
    if is_flagged or fields.get("error") or fields.get("success") is False:
        return "failed"
    return _STATED.get(str(fields.get("status")))


def reports_failure(result: str) -> bool:
    """Tell whether a tool's result is an error message, or an object such as {"error": ...} or {"success": false}."""
    if not result.lstrip().startswith("{"):
        return _ERROR_TEXT.match(result) is not None
    fields = parse_arguments(result)
    if isinstance(fields, str) and len(result) <= _LONGEST_LITERAL:
        try:
            fields = ast.literal_eval(result.strip())  # frameworks write a Python tool's dict with str()
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return False
    return isinstance(fields, dict) and (
        any(fields.get(name) for name in ("error", "errors", "isError", "is_error"))
        or any(fields.get(name) is False for name in ("success", "ok"))
        # Other values, such as "pending" or "cancelled", are often the state of the order that was asked about.
        or str(fields.get("status")).lower() in ("error", "failed", "failure")
    )


def settled(step: Step, is_failure: Callable[[str], bool] = reports_failure) -> Step:
    """Return the step, marked as done or failed by its result if it is a call whose flags state no trouble."""
    if step.kind != "tool" or step.text is None or step.outcome not in (None, "done"):
        return step
    return replace(step, outcome="failed" if is_failure(step.text) else "done")


def sent_together(steps: Iterable[Step]) -> Iterator[Step]:
    """Yield the steps of one model reply, with each waiting call after the first marked as parallel."""
    follows_call = False
    for step in steps:
        waits = step.kind == "tool" and step.outcome is None
        yield replace(step, parallel=True) if waits and follows_call else step
        follows_call |= waits


def split_turns(steps: Iterable[Step]) -> list[tuple[Step, ...]]:
    """Split the steps before each thing that the user said. The first turn may have no such start."""
    turns: list[list[Step]] = []
    for step in steps:
        if step.kind == "user" or not turns:
            turns.append([])
        turns[-1].append(step)
    return [tuple(turn) for turn in turns]


def final_text(steps: Sequence[Step]) -> str:
    """Return what the agent said last, in the last turn in which it did anything."""
    acted = False
    for step in reversed(steps):
        if step.kind == "assistant":
            return step.text or ""
        if step.kind == "user" and acted:
            break
        acted |= step.kind != "user"
    return ""


def parse_arguments(arguments: Any) -> Any:
    """Parse arguments that are JSON in a string, as most formats hold them. Any others stay as they are."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return json.loads(arguments or "{}", parse_constant=str)
    except (ValueError, RecursionError):
        return arguments
