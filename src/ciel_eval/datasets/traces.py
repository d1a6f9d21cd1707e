"""Finds what users asked, and what the application did, in trace exports and in logs of OpenAI requests."""

import codecs
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.core.steps import Step, final_text, settled
from ciel_eval.datasets.cells import listed
from ciel_eval.datasets.loader import MAX_BYTES
from ciel_eval.datasets.spans import ATTACHMENT, Json, Span, arguments_of, mapping, read_span
from ciel_eval.files import read_bytes
from ciel_eval.templates import as_text
from ciel_eval.wire.history import steps_from_messages

_MOST_BROKEN_LINES = 100
_VALUE_START = re.compile(r"\S")
_ANSWER_TOOL = re.compile(r"final_(answer|output|result\w*)")  # how some frameworks report the answer
_PARALLEL_CALLS = "(merged tools)"  # ADK's summary of calls that have spans of their own
_GRADING = re.compile(
    r"\b(grad(e|er|ing)|judge|evaluat\w+|rate|score|verdict|assess|correct|accurate)\b", re.IGNORECASE
)
_CONTENT_CURES = {
    "openinference": "unset OPENINFERENCE_HIDE_INPUTS, and its finer switches, in the application",
    "gen_ai": "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY in the application",
    "ai": "leave recordInputs on in the application's telemetry",
}


@dataclass(frozen=True, slots=True)
class Exchange:
    """A user's message, with what came before it and what the application did about it."""

    source: str  # the trace's id, or the log's line
    history: tuple[Step, ...]
    query: str
    calls: tuple[Step, ...]
    answer: str | None


def read_exchanges(file: Path) -> tuple[list[Exchange], list[str]]:
    """Return the file's exchanges, and a warning for each trace, request or line that gave none."""
    traces: defaultdict[str, list[Span]] = defaultdict(list)
    found: list[Exchange | str] = []
    for line, document, spans in _documents(file, found):
        for span in spans:
            traces[span.trace_id or f"line {line}"].append(span)
        entries = [] if spans else listed(document)
        for number, entry in enumerate(entries, 1):
            found.append(_from_request(entry, f"line {line}" if len(entries) == 1 else f"entry {number}"))
    found += [_from_trace(f"trace {trace_id}", spans) for trace_id, spans in traces.items()]
    exchanges = [_with_final_answer(item) for item in found if isinstance(item, Exchange)]
    problems = [f"{file}: {item}" for item in found if isinstance(item, str)]
    if not exchanges:
        raise UsageError(problems[0] if problems else f"{file}: the file is empty")
    return exchanges, problems


def _documents(file: Path, problems: list[Exchange | str]) -> Iterator[tuple[int, Any, list[Span]]]:
    """Yield each JSON value with its line and spans. A log that is being written may have a line cut short."""
    try:  # incrementally, as it may be cut inside a character
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(read_bytes(file, "trace or log", MAX_BYTES))
    except UnicodeError:
        raise UsageError(f"{file}: the trace or log is not UTF-8 text; export it as JSON in UTF-8") from None
    spans: list[Span] = []

    def take_span(written: Json) -> Json | None:
        """Take a span out of the document as soon as it is parsed, so that an export is never whole in memory."""
        if span := read_span(written):
            spans.append(span)
        return None if span else written

    decoder = json.JSONDecoder(object_hook=take_span, parse_constant=str, strict=False)
    line, counted, end, broken = 1, 0, 0, 0
    while start := _VALUE_START.search(text, end):
        line += text.count("\n", counted, start.start())
        counted, spans = start.start(), []
        try:
            document, end = decoder.raw_decode(text, counted)
        except (ValueError, RecursionError) as error:
            if not end or (broken := broken + 1) > _MOST_BROKEN_LINES:
                raise UsageError(f"{file}: not valid JSON ({error}); export it as JSON or JSON Lines") from None
            problems.append(f"line {line} is cut short or is not JSON")
            end = text.find("\n{", counted) + 1 or len(text)
        else:
            yield line, document, spans


def _from_request(entry: Any, source: str) -> Exchange | str:
    """Read a bare request, a request beside its response, or a line of a batch file; or say why it gives no case."""
    request = _body(_body(entry).get("request") or entry)
    response = _body(_body(entry).get("response") or (entry if "output" in request or "choices" in request else None))
    asked = request.get("messages") or request.get("input")
    if not isinstance(asked, list | str):
        return f"{source} is neither a span of OpenTelemetry or OpenInference, nor a request with 'messages' or 'input'"
    choices = [mapping(choice).get("message") for choice in listed(response.get("choices"))[:1]]
    output = response.get("output") if isinstance(response.get("output"), list) else []
    messages = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
    return _exchange(source, [*messages, *listed(choices), *(output or [])])


def _body(value: object) -> Json:
    value = mapping(value)
    return mapping(value.get("body")) or value


def _exchange(source: str, messages: list[Any]) -> Exchange | str:
    try:
        steps = tuple(map(settled, steps_from_messages(messages)))
    except ValueError as error:
        return f"{source}: {error}"
    if any(map(_has_attachment, messages)):
        return f"{source} holds an image, a sound or a file, and a case can hold only text"
    asking = max((index for index, step in enumerate(steps) if step.kind == "user"), default=None)
    if asking is None:
        return f"{source} has no text from a user"
    after = steps[asking + 1 :]
    calls = tuple(step for step in after if step.kind == "tool")
    return Exchange(source, steps[:asking], steps[asking].text or "", calls, final_text(after) or None)


def _has_attachment(message: Json) -> bool:
    blocks = map(mapping, listed(message.get("content"))) if message.get("role") == "user" else ()
    return any(ATTACHMENT.search(str(block.get("type"))) for block in blocks)


def _from_trace(source: str, spans: list[Span]) -> Exchange | str:
    """Read a trace's exchange from its first model call, as later ones may be a helper's; or say why it has none."""
    spans = sorted(_outside_graders(_with_log_records(spans)), key=lambda span: span.start)
    asked = next((span.inputs for span in spans if span.inputs), [])
    exchange = _exchange(source, asked)
    entry = next((span for span in spans if span.kind), None)
    if entry and entry.given is not None:  # a chain wraps the user's words in its own prompt
        exchange = Exchange(source, exchange.history if isinstance(exchange, Exchange) else (), entry.given, (), None)
    if isinstance(exchange, str):
        return exchange if any(message.get("content") for message in asked) else _no_content(source, spans)
    said = list(_said(spans, exchange.query))
    requested = [_requested(call) for message in said for call in listed(message.get("tool_calls"))]
    calls = [span.call for span in spans if span.call and span.call.name not in ("", _PARALLEL_CALLS)]
    if not calls:  # only the model's calls were traced
        calls = [*exchange.calls, *requested]
    elif not any(map(_gives_the_answer, calls)):
        calls += filter(_gives_the_answer, requested)
    answers = [as_text(message.get("content")) for message in said if not message.get("tool_calls")]
    answer = (entry and entry.given and entry.returned) or (answers[-1] if answers else None)
    return replace(exchange, calls=tuple(calls), answer=answer)


def _with_log_records(spans: Sequence[Span]) -> list[Span]:
    """Join each message that was logged apart to the span that it belongs to."""
    joined: dict[object, Span] = {}
    for number, span in enumerate(sorted(spans, key=lambda span: not span.start[1])):
        is_record = not span.start[1]
        whole = joined.setdefault(span.id if is_record or (span.id and span.id not in joined) else number, span)
        if whole is not span:
            whole.inputs.extend(span.inputs)
            whole.outputs.extend(span.outputs)
    return list(joined.values())


def _outside_graders(spans: Sequence[Span]) -> list[Span]:
    """Leave out the spans that say they are an evaluator or a guardrail, and all below them."""
    children = defaultdict(list)
    for span in spans:
        children[span.parent_id].append(span)
    graders = [span for span in spans if span.kind in ("evaluator", "guardrail")]
    for span in graders:
        graders += children.pop(span.id, ()) if span.id else ()
    left_out = set(map(id, graders))
    return [span for span in spans if id(span) not in left_out]


def _said(spans: Sequence[Span], query: str) -> Iterator[Json]:
    """Yield what the models said, but for a call that was shown the last answer in order to grade it."""
    answer = ""
    for span in spans:
        prompts = [
            as_text(message.get("content")) for message in span.inputs if message.get("role") in ("system", "user")
        ]
        quotes_answer = answer and any(answer in text for text in prompts if text != query)
        if quotes_answer and any(_GRADING.search(text.replace(answer, "").replace(query, "")) for text in prompts):
            continue
        for message in span.outputs:
            answer = as_text(message.get("content")).strip() or answer
            yield message


def _requested(written: object) -> Step:
    call = mapping(mapping(written).get("function")) or mapping(written)
    return Step("tool", name=as_text(call.get("name")), arguments=arguments_of(call.get("arguments", call.get("args"))))


def _gives_the_answer(call: Step) -> bool:
    return _ANSWER_TOOL.fullmatch(call.name or "") is not None


def _with_final_answer(exchange: Exchange) -> Exchange:
    """Turn a call that only delivers the answer into the answer. pydantic-ai's has it in the arguments."""
    answers = [
        (not str(call.name).startswith("final_result") and call.text) or json.dumps(call.arguments, ensure_ascii=False)
        for call in exchange.calls
        if _gives_the_answer(call) and not call.failed
    ]
    calls = tuple(call for call in exchange.calls if not _gives_the_answer(call))
    return replace(exchange, calls=calls, answer=answers[-1] if answers else exchange.answer)


def _no_content(source: str, spans: Sequence[Span]) -> str:
    conventions = {span.convention for span in spans}
    cure = next((cure for name, cure in _CONTENT_CURES.items() if name in conventions), None)
    return f"{source} holds no content; {cure}" if cure else f"{source} has no span of a model call"
