"""The providers that need no model: the mock, and the answers that came with the dataset."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from ciel_eval.core.case import Case, Message
from ciel_eval.core.errors import CallFailed, UsageError
from ciel_eval.core.provider import ProviderSpec, Reply, Request, Runtime, ToolCall, Traits, Usage

_SEPARATOR = re.compile(r"((?<!\\),|\n)")
_EQUALS = re.compile(r"(?<!\\)=")
_ESCAPE = re.compile(r"\\([,=])")
_CURE = "give it an 'actual_output', or name the column with --column response=HEADER"


class Mock:
    """Answers with a fixed text, the prompt's last word, or a look-up."""

    def __init__(self, mode: str = "fixed", response: str = "", mapping: Mapping[str, str] | None = None) -> None:
        if mode not in ("fixed", "echo", "map"):
            raise ValueError(f"unknown mock mode '{mode}'; use fixed, echo or map")
        self._mode = mode
        self._response = response
        self._mapping = dict(mapping or {})
        self._fragments = [(key.lower(), text) for key, text in self._mapping.items() if key]

    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        if spec.model and spec.model.partition("/")[0] != "mock":
            raise UsageError(
                f"--{spec.flag_prefix}model: the mock cannot answer as '{spec.model}'; "
                f"name its provider, such as --{spec.flag_prefix}provider openai"
            )
        return Traits("mock", bare_query=True)

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "Mock":
        if spec.mock_map:
            return cls("map", mapping=spec.mock_map)
        if spec.mock_response:
            return cls("fixed", spec.mock_response)
        return cls("echo" if spec.model == "mock/echo" else "fixed")

    def answer(self, request: Request) -> Reply:
        last = request.messages[-1] if request.messages else Message("user", "")
        text = self.text_for(last.calls[-1].text or "" if last.calls else last.content)
        calls = _calls_in(text) if request.params.get("tools") else ()
        return Reply("" if calls else text, None, calls, Usage(), latency_ms=0.0, cost=0.0, reports_tools=True)

    def text_for(self, prompt: str) -> str:
        if self._mode == "fixed":
            return self._response
        if self._mode == "echo":
            return "".join(prompt.split()[-1:])
        if prompt in self._mapping:
            return self._mapping[prompt]
        lowered = prompt.lower()
        return next((text for key, text in self._fragments if key in lowered), self._mapping.get("", self._response))


def _calls_in(text: str) -> tuple[ToolCall, ...]:
    """Return the calls that a mock answer such as {"tool_calls": [{"name": "refund", "arguments": {}}]} stands for."""
    try:
        return tuple(ToolCall(call["name"], call.get("arguments", {})) for call in json.loads(text)["tool_calls"])
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        return ()


def parse_mock_map(text: str) -> dict[str, str]:
    r"""Read `KEY=ANSWER,KEY=ANSWER`, or a JSON object.

    A comma or a line break ends an answer only when another `KEY=` follows. `\,` and `\=` are plain characters.
    """
    with suppress(ValueError, RecursionError):
        if isinstance(given := json.loads(text), dict):
            return {key: value if isinstance(value, str) else json.dumps(value) for key, value in given.items()}
    pieces = _SEPARATOR.split(re.sub(r"(?<!\\),\Z", "", text.strip()))
    items = [pieces[0]]
    for separator, piece in zip(pieces[1::2], pieces[2::2], strict=True):
        if _EQUALS.search(piece) and _EQUALS.search(items[-1]):
            items[-1] = re.sub(r"(?<!\\),\s*\Z", "", items[-1])
            items.append(piece)
        else:
            items[-1] += separator + piece
    if items == [""]:
        return {}
    if not _EQUALS.search(items[0]):
        raise UsageError("--mock-map: no KEY=ANSWER was found; write it as 'France=Paris,Spain=Madrid'")
    pairs = (_EQUALS.split(item, maxsplit=1) for item in items)
    return {_ESCAPE.sub(r"\1", key.strip()): _ESCAPE.sub(r"\1", answer.strip()) for key, answer in pairs}


class Recorded:
    """Answers with what the dataset recorded for the case."""

    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        if spec.flag_prefix:
            raise UsageError(f"--{spec.flag_prefix}provider: recorded answers cannot judge; name a model's provider")
        return Traits("recorded")

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "Recorded":
        return cls()

    def answer(self, request: Request) -> Reply:
        case = request.case
        if case is None or (case.recorded is None and case.recorded_steps is None):
            raise CallFailed(f"the case has no recorded answer; {_CURE}", "case")
        # Beside expected passages, a recording's context is what was retrieved, unless one column gave both.
        retrieved = case.context if case.expected_context and case.context is not case.expected_context else None
        if case.recorded_steps is not None:
            given = {} if case.recorded is None else {"text": case.recorded}
            return Reply.from_steps(case.recorded_steps, cost=0.0, context=retrieved, **given)
        calls = tuple(ToolCall(name, arguments) for name, arguments in case.recorded_tools or ())
        return Reply(case.recorded or "", retrieved, calls, cost=0.0, reports_tools=case.recorded_tools is not None)


def require_answers(cases: Iterable[Case]) -> None:
    """Raise UsageError for a case with no recorded answer, before a judge is paid for the others."""
    for case in cases:
        if case.recorded is None and case.recorded_steps is None:
            raise UsageError(f"{case.place}: the case has no recorded answer; {_CURE}")
