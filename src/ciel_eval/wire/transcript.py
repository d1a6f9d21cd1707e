"""What every reader writes into: words, tool calls and model calls in order, which then become steps or a reply."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from typing import Any, Literal

from ciel_eval.core.provider import ModelReply, Native, Reply, ToolCall, UnusableReply
from ciel_eval.core.reasoning import NATIVE, without_reasoning
from ciel_eval.core.steps import Outcome, Step, Usage, parse_arguments

Json = dict[str, Any]
Finish = Literal["stop", "length", "refusal"]

# By the type of a block of text, the field that holds its words.
TEXT_FIELDS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
# One table for all formats, because gateways pass one vendor's reasons on in another's format.
_FINISH: dict[str, Finish] = {
    **dict.fromkeys(("length", "model_length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("model_context_window_exceeded", "pause_turn", "continuation"), "length"),
    **dict.fromkeys(("refusal", "content_filter", "content_filtered", "guardrail_intervened"), "refusal"),
    **dict.fromkeys(("safety", "recitation", "language", "blocklist", "prohibited_content", "spii"), "refusal"),
    **dict.fromkeys(("image_safety", "image_prohibited_content", "image_recitation", "model_armor"), "refusal"),
}
_DISCARDED = {
    "schema_enforcement_failed": "the model's reply did not fit its schema, so it was discarded",
    "malformed_model_output": "the model wrote a reply that its service could not read",
    "malformed_function_call": "the model wrote a tool call that its service could not read",
    "malformed_tool_use": "the model wrote a tool call that its service could not read",
}
_ANY = object()  # in place of a call's id or name
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
_CUT_BEFORE_ANSWER = (
    "the model was cut off before it began its answer; thinking counts against the limit, so raise max_tokens"
)


class Unreadable(ValueError):
    """Data that holds no finished reply. Its message completes "the reply ..."."""


@dataclass(slots=True, eq=False)
class Call:
    name: str
    arguments: Any = None
    id: Any = None
    pieces: list[str] = field(default_factory=list)  # of streamed arguments
    result: str | None = None
    outcome: Outcome | None = None
    delegate: str | None = None
    parallel: bool = False

    def step(self, outcome: Outcome | None) -> Step:
        arguments = parse_arguments("".join(self.pieces) or self.arguments)
        return Step(
            "tool", self.result, self.name, arguments, outcome=outcome, delegate=self.delegate, parallel=self.parallel
        )


class Transcript:
    """A reply or a history while it is being read. Its answer is the last message, and a tool's result ends one."""

    def __init__(self) -> None:
        self.parts: list[list[str] | Call | Step] = []  # a list holds the pieces of one message of the assistant
        self.models: list[Step] = []
        self.waiting: list[Call] = []  # the calls that the last model reply left for its caller to run
        self.approvals: dict[Any, Call] = {}  # the calls that wait for approval, by the request's id
        self.delegate: str | None = None  # the tool whose agent makes the next calls
        self.finish: Finish = "stop"
        self.discarded: str | None = None  # why the reply must not be graded
        self.native: Native | None = None
        self.reports_tools = False
        self.reports_results = False  # so a call with no result is not known to have been run
        self.has_unmatched_result = False
        self._answer: list[str] = []
        self._is_speaking = False
        self._batch: int | None = None  # the place of the first of the calls that are being sent together
        # By id and name, heaps of the calls that a result may belong to: the latest batch first, each in its order.
        self._unanswered: defaultdict[tuple[Any, Any], list[tuple[int, int, Call]]] = defaultdict(list)
        self._call_count = 0

    @property
    def text(self) -> str:
        return without_reasoning("".join(self._answer), NATIVE)

    def begin_reply(self, model: Any, usage: Usage | None) -> None:
        """Record one reply of a model. An agent's stream may hold several."""
        if self.waiting:
            self.end_message()
        self.waiting, self._batch = [], None
        self.models.append(Step("model", name=model if isinstance(model, str) and model else None, usage=usage))

    def restart(self) -> None:
        """Forget the words and tool calls so far, for a format that is about to repeat them."""
        self.parts, self.waiting, self._answer, self._is_speaking, self._batch = [], [], [], False, None
        self._unanswered.clear()

    def user_says(self, text: str) -> None:
        if text.strip():
            self.parts.append(Step("user", text))
            self._batch = None

    def say(self, text: Any) -> None:
        if not isinstance(text, str | None):
            raise TypeError("the content is not text")
        if not text or (text.isspace() and self._answer and not self._is_speaking):
            return
        if not self._is_speaking:
            self._answer, self._is_speaking = [], True
            self.parts.append(self._answer)
        self._answer.append(text)

    def end_message(self) -> None:
        self._is_speaking = False

    def call(self, name: Any, arguments: Any = None, call_id: Any = None, *, waits: bool = False) -> Call:
        """Record a tool call. One that `waits` is left for the model's caller to run."""
        if not isinstance(name, str) or not name:
            raise Unreadable("has a tool call with no name")
        call = Call(name, arguments, call_id or None, delegate=self.delegate, parallel=self._batch is not None)
        self.parts.append(call)
        self.reports_tools = True
        self._call_count += 1
        self._batch = self._batch or self._call_count
        for key in ((call.id, name), (call.id, _ANY), (_ANY, name), (_ANY, _ANY)):
            heappush(self._unanswered[key], (-self._batch, self._call_count, call))
        if waits:
            self.waiting.append(call)
        else:
            self.end_message()
        return call

    def result(self, content: Any, outcome: Outcome | None, call_id: Any = None, name: Any = None) -> bool:
        """Give a result to the unanswered call with that id, or else that name. Return False if there is none.

        Ids repeat in real transcripts, and some servers give none.
        """
        self.end_message()
        self.reports_results = True
        by_id = ((call_id, name), (call_id, _ANY), (None, name), (None, _ANY))
        for key in by_id if call_id else ((_ANY, name or _ANY),):
            while self._unanswered.get(key):
                if (call := heappop(self._unanswered[key])[-1]).outcome is None:
                    self.end_call(call, content, outcome or "done")
                    return True
        self.has_unmatched_result = True
        return False

    def end_call(self, call: Call, content: Any, outcome: Outcome) -> None:
        """Record how a call ended. A call that follows was not sent together with it."""
        call.result, call.outcome = None if outcome in ("pending", "unknown") else result_text(content), outcome
        self._batch = None

    def stop(self, reason: Any) -> None:
        """Record why the model stopped. Gemini's compatible route gives two reasons, as in "content_filter: SPII"."""
        reasons = [word.strip() for word in str(reason or "").lower().replace("-", "_").split(":")]
        if reasons[0] in _BROKEN_OFF:
            raise Unreadable("broke off, as the model failed while it was answering")
        self.finish = _FINISH.get(reasons[0], "stop")
        self.discarded = _DISCARDED.get(reasons[-1])

    def steps(self) -> Iterator[Step]:
        """Yield what was said and called, in order."""
        waiting = set(self.waiting)
        for part in self.parts:
            if isinstance(part, Call):
                yield part.step(part.outcome or ("unknown" if self.reports_results and part not in waiting else None))
            elif isinstance(part, Step):
                yield part
            elif (text := "".join(part)).strip():
                yield Step("assistant", text)

    def reply(self) -> ModelReply:
        """Return the finished reply, without its reasoning. Raise UnusableReply when it has no answer to grade."""
        waiting = [call.step(None) for call in self.waiting if call.outcome is None]
        models = self.models if any(model.name or model.usage for model in self.models) else []
        if self.discarded:
            raise UnusableReply(self.discarded, Reply.from_steps(models, reports_tools=False))
        steps = [*models, *_without_reasoning(self.steps())]
        reply = ModelReply.from_steps(steps, text=self.text, finish=self.finish, reports_tools=self.reports_tools)
        reply.native, reply.waiting = self.native, tuple(ToolCall(call.name or "", call.arguments) for call in waiting)
        has_begun = self._is_speaking and without_reasoning(reply.text).strip()
        if self.finish == "length" and not (waiting or has_begun):
            raise UnusableReply(_CUT_BEFORE_ANSWER, reply)
        return reply


class Stream(ABC):
    """Takes the events of one format, one at a time, and writes what they hold into a transcript."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.is_opened = False  # its first event has come, so its last must come too
        self.is_finished = False  # its last event has come

    @staticmethod
    @abstractmethod
    def takes(event: Json) -> bool:
        """Tell whether an event is in this format."""

    @property
    def may_end(self) -> bool:
        """Tell whether `[DONE]` or another reply may follow. Some applications pass on only the text's events."""
        return self.is_finished or not self.is_opened

    def keeps(self, event: Json) -> bool:
        """Tell whether an event, too plain to tell its format from, is this stream's."""
        return False

    def is_followed_by(self, event: Json) -> bool:
        """Tell whether an event belongs to another reply, which follows this one."""
        return False

    @abstractmethod
    def add(self, event: Json) -> Any:
        """Take the next event, and return something true if it holds words of the answer."""

    def close(self) -> None:  # noqa: B027
        """Write what was held back. A vendor's stream holds all back, and hands it to the reader of whole replies."""


def _without_reasoning(steps: Iterator[Step]) -> Iterator[Step]:
    for step in steps:
        if step.kind != "assistant":
            yield step
        elif text := without_reasoning(step.text or "", NATIVE):
            yield replace(step, text=text)


def content_text(content: Any) -> Any:
    """Return the words in a message's content, which is text, null or a list of blocks."""
    if not isinstance(content, list):
        return content
    blocks = ({"type": "text", "text": block} if isinstance(block, str) else block for block in content)
    return "".join(block[TEXT_FIELDS[block["type"]]] for block in blocks if block.get("type") in TEXT_FIELDS)


def result_text(content: Any) -> str:
    """Return text as it is, blocks of text joined, and any other structure as JSON."""
    if content is None or isinstance(content, str):
        return content or ""
    blocks = content if isinstance(content, list) else [content]
    if blocks and all(map(_is_text_block, blocks)):
        return str(content_text(blocks))
    return json.dumps(content, ensure_ascii=False, default=str)


def _is_text_block(block: Any) -> bool:
    name = TEXT_FIELDS.get(str(block.get("type"))) if isinstance(block, Mapping) else None
    return name is not None and isinstance(block.get(name), str)


def first(fields: Mapping[str, Any], *names: str) -> Any:
    """Return the value of the first of these fields that is not null."""
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def first_option(data: Json, name: str) -> Json:
    """Return the first choice or candidate, or an empty one. When several are asked for, a chunk may lack it."""
    options = data[name] if isinstance(data.get(name), list) else []
    return next((option for option in options if isinstance(option, dict) and not option.get("index")), {})


def tokens(counts: Any, name: str) -> int:
    """Return one count of tokens, or 0 where a server left it out or sent null."""
    count = counts.get(name) if isinstance(counts, Mapping) else None
    return int(count) if isinstance(count, int | float) and 0 < count < 1e12 else 0


def openai_usage(counts: Any, input_name: str, output_name: str) -> Usage | None:
    """Read the counts of either of OpenAI's formats, in which cached tokens are part of the input."""
    sent = tokens(counts, input_name)
    written = max(tokens(counts, output_name), tokens(counts, "total_tokens") - sent)  # Gemini adds thinking only there
    if not sent and not written:
        return None
    details = counts.get(f"{input_name}_details")
    cached = min(tokens(details, "cached_tokens"), sent)
    return Usage(sent, written, cached, min(tokens(details, "cache_write_tokens"), sent - cached))


def claude_usage(counts: Any, *names: str) -> Usage | None:
    """Read counts whose input leaves out the cache. `names` are those of input, output, cache reads and writes."""
    sent, written, cached, stored = (tokens(counts, name) for name in names)
    usage = Usage(sent + cached + stored, written, cached, stored)
    return usage if usage.total else None
