"""Makes cases of logged exchanges."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any
from unicodedata import normalize

from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.scrub import Mask, masked
from ciel_eval.core.secrets import MASK, Secrets
from ciel_eval.core.steps import Step
from ciel_eval.datasets.appending import Record
from ciel_eval.datasets.traces import Exchange

_ID_PREFIX = "logged-"


def to_records(exchanges: Iterable[Exchange], mask: Mask, *, accept: bool = False) -> dict[str, Record]:
    """Return a record for each question, by its id. With `accept`, what was logged is what is expected."""
    records: dict[str, Record] = {}
    calls: dict[str, int] = {}
    for logged in exchanges:
        exchange = _without_secrets(logged, mask)
        case_id = _id_of((step.text for step in exchange.history if step.kind != "tool"), exchange.query)
        # A log holds each request of an agent's turn, and the last has the most.
        if len(exchange.calls) >= calls.get(case_id, 0):
            calls[case_id] = len(exchange.calls)
            expected = _expectations(exchange, logged) if accept else {}
            records[case_id] = {"id": case_id, **_question(exchange), **expected, **_what_happened(exchange)}
    return records


def by_record_id(cases: Sequence[Case]) -> dict[str, Case]:
    """Index the cases by their own ids, and by those that records of their questions would get."""
    asked = {_id_of((turn.content for turn in case.turns if turn.role != "system"), case.query): case for case in cases}
    return asked | {case.id: case for case in cases}


def _id_of(before: Iterable[str | None], query: str) -> str:
    return _ID_PREFIX + digest([" ".join(normalize("NFC", text).split()) for text in (*before, query) if text])[:10]


def _without_secrets(exchange: Exchange, mask: Mask) -> Exchange:
    """Mask the exchange. Production's secrets are not in our environment, so fields that name one reveal it too."""
    learnt, steps = Secrets(), (*exchange.history, *exchange.calls)
    parts = [exchange.query, exchange.answer, *([step.text, step.arguments] for step in steps)]
    encodable = json.loads(json.dumps(parts, ensure_ascii=False).encode(errors="replace"))  # no half of a character
    query, answer, *rest = masked(learnt.add_fields(encodable), lambda text: learnt.mask(mask(text)))
    shown = tuple(replace(step, text=text, arguments=given) for step, (text, given) in zip(steps, rest, strict=True))
    return Exchange(exchange.source, shown[: len(exchange.history)], query, shown[len(exchange.history) :], answer)


def _question(exchange: Exchange) -> Record:
    """Return the query and the earlier messages. The system prompt is left out, as pull requests change it."""
    history = [message for number, step in enumerate(exchange.history) for message in _messages(step, number)]
    return {"query": exchange.query, "messages": history} if history else {"query": exchange.query}


def _messages(step: Step, number: int) -> list[Record]:
    if step.kind != "tool":
        return [{"role": step.kind, "content": step.text}]
    call = {"id": f"call_{number}", "name": step.name, "arguments": step.arguments}
    result = {"role": "tool", "tool_call_id": call["id"], "content": step.text or ""}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {**result, "is_error": True} if step.failed else result,
    ]


def _expectations(exchange: Exchange, logged: Exchange) -> Record:
    """Expect the logged answer, unless it was masked, and the calls that did not fail or wait."""
    record: Record = {"expected": exchange.answer} if exchange.answer and exchange.answer == logged.answer else {}
    if made := [call for call in exchange.calls if not call.failed and call.outcome != "pending"]:
        record["expected_tools"] = [
            {"name": call.name, "arguments": _to_expect(call.arguments)}
            if isinstance(call.arguments, dict)
            else call.name
            for call in made
        ]
    return record


def _to_expect(arguments: dict[str, Any]) -> dict[str, Any]:
    """Leave out the arguments that hold a secret, and keep keys such as MongoDB's $near from reading as matchers."""
    written = {name: json.dumps(value) for name, value in arguments.items()}
    kept = {name: arguments[name] for name, text in written.items() if MASK not in text}
    if any(name.startswith("$") for name in kept):
        return {"$literal": kept}
    return {
        name: {"$literal": value} if '"$' in written[name] and not isinstance(value, str) else value
        for name, value in kept.items()
    }


def _what_happened(exchange: Exchange) -> Record:
    """Record the logged answer and calls. A failed call is left out, as a recorded one reads as done."""
    worked = [call for call in exchange.calls if not call.failed]
    calls = [{"name": call.name, "arguments": call.arguments} for call in worked]
    record: Record = {"response": exchange.answer or "", "tool_calls": calls}
    results = {call.name: call.text for call in worked if call.text is not None}
    if results and all(results.get(call.name) == call.text for call in worked):  # a tool can have only one
        record["tool_results"] = results
    return {**record, "metadata": {"logged": exchange.source}}
