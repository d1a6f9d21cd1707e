"""The contract between the runner and whatever answers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields
from operator import attrgetter
from pathlib import Path
from threading import Event
from typing import Any, Literal, Protocol, Self, runtime_checkable

from ciel_eval.core.case import Case, Message
from ciel_eval.core.errors import CallFailed, ErrorKind
from ciel_eval.core.requests import ModelRequest
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.steps import Step, final_text, split_turns
from ciel_eval.core.steps import Usage as Usage
from ciel_eval.core.workspace import Layout, Workspace


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: Any = None  # parsed JSON, or the raw text when it is not JSON


@dataclass(slots=True)
class Request:
    messages: tuple[Message, ...]  # rendered: system, earlier turns, then the prompt
    model: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)  # passed through to the provider
    case: Case | None = None  # None for a judge's request
    json_schema: Mapping[str, Any] | None = None  # with no optional key; providers that can enforce it do
    session_id: str | None = None  # the same through one conversation, and new for each try
    instructions: Mapping[str, str] = field(default_factory=dict)  # as in `Setup`


@dataclass(slots=True)
class Reply:
    text: str = ""
    context: tuple[str, ...] | None = None  # what the target retrieved
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    finish: Literal["stop", "length", "refusal"] = "stop"
    latency_ms: float | None = None  # without waits and failed attempts; None when it was not measured
    cost: float | None = None  # USD; None is unknown, which is not 0
    reports_tools: bool = False  # an empty `tool_calls` means that none was made, and not that nobody looked
    steps: tuple[Step, ...] = ()  # empty when `text` and `tool_calls` say it all; read them through `all_steps`
    first_token_ms: float | None = None  # of a streamed answer
    context_ids: tuple[str, ...] | None = None  # of the retrieved passages, in order; empty for one that has none
    failed_attempts: int = 0  # of a target, before this reply; what they cost is unknown
    requests: tuple[ModelRequest, ...] = ()  # that the application made to models, in the order in which they began
    workspace: Workspace | None = None  # what a coding agent left

    @classmethod
    def from_steps(cls, steps: Iterable[Step], **given: Any) -> Self:
        """Make a reply whose text, tool calls and usage follow from the steps, unless they are given."""
        steps = tuple(steps)
        usages = [step.usage for step in steps if step.kind == "model"]
        derived: dict[str, Any] = {
            "text": final_text(steps),
            "tool_calls": tuple(ToolCall(step.name or "", step.arguments) for step in steps if step.kind == "tool"),
            "usage": sum(filter(None, usages), Usage()) if usages and None not in usages else None,
            "reports_tools": True,
        }
        reply = cls(**derived | given)
        if steps != reply.all_steps:
            reply.steps = steps
        return reply

    @property
    def all_steps(self) -> tuple[Step, ...]:
        """Return the reply as steps, even one that holds only text and tool calls."""
        if self.steps:
            return self.steps
        calls = tuple(Step("tool", name=call.name, arguments=call.arguments) for call in self.tool_calls)
        return (*calls, Step("assistant", self.text)) if self.text else calls

    @property
    def was_all_replayed(self) -> bool:
        """Tell whether the application made model requests, and each got the baseline's reply."""
        return bool(self.requests) and all(request.replayed for request in self.requests)

    def plain(self) -> "Reply":
        """Return the reply without what a subclass adds, which must not be stored."""
        return self if type(self) is Reply else Reply(*_reply_values(self))

    def turns(self) -> list["Reply"]:
        """Return a conversation's replies, one for each thing that the user said."""
        shared = {"reports_tools": self.reports_tools, "context": self.context, "context_ids": self.context_ids}
        return [Reply.from_steps(turn, **shared) for turn in split_turns(self.all_steps)]


_reply_values = attrgetter(*(item.name for item in fields(Reply)))


@dataclass(frozen=True, slots=True)
class Native:
    """A model's message as its service wrote it. It goes back unchanged, since thinking is signed. Never stored."""

    wire: str  # the PATH of its wire format
    content: Any
    call_ids: tuple[str, ...]  # of the calls that wait for a result


@dataclass(slots=True)
class ModelReply(Reply):
    """A reply that a conversation can go on from."""

    native: Native | None = None
    waiting: tuple[ToolCall, ...] = ()  # those of `tool_calls` that the service did not run itself


@dataclass(frozen=True, slots=True)
class ModelMessage(Message):
    native: Native | None = None


class UnusableReply(CallFailed):
    """A reply or a part of a conversation that was paid for, and holds no answer to grade."""

    def __init__(self, message: str, reply: Reply, kind: ErrorKind = "case") -> None:
        super().__init__(message, kind)
        self.reply = reply.plain()


class Provider(Protocol):
    def answer(self, request: Request) -> Reply:
        """Answer a request, from any thread. Raise CallFailed for this case alone, RunAborted for all of them."""


class Embedder(Protocol):
    def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], Usage | None]:
        """Return one vector a text, and what the call used. Raise as Provider.answer does."""


@runtime_checkable
class Closable(Protocol):
    """Optional, for a provider or an embedder that holds connections or processes."""

    def close(self) -> None:
        """Release what it holds. This is called once, when the run ends for any reason."""


@runtime_checkable
class Validating(Protocol):
    """Optional, for a provider that can tell from a request alone that it cannot be sent."""

    def validate(self, requests: Iterable[Request]) -> None:
        """Raise UsageError for a request that cannot be sent. It gets every case's at the start, and makes no call."""


def afresh(provider: Provider, case_id: str) -> AbstractContextManager[None]:
    """Hold this around one whole try of a case, so that the provider has no memory of the case's other tries.

    A provider that can remember has a method of this name, which may wait for the tries under way to end.
    """
    method = getattr(provider, "afresh", None)
    return method(case_id) if method else nullcontext()


@dataclass(frozen=True, slots=True)
class ProviderSpec:
    """What the user said about who answers. It never comes from a results file."""

    name: str
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None  # the variable that holds the key, in place of the provider's usual one
    target: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)  # values may hold ${VARIABLE}
    body: Any = None  # the http target's body template: text, or a structure with templates in its strings
    answer_path: str | None = None
    context_path: str | None = None
    mock_response: str | None = None
    mock_map: Mapping[str, str] = field(default_factory=dict)
    tenant_id: str | None = None
    flag_prefix: str = ""  # "judge-" or "embedding-", so that messages name the right flag
    serve: str | None = None  # the command that starts an http target
    layout: Layout | None = None  # what a coding agent starts from


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What a provider can do. The gate, the runner and the reports read these, and never a provider's kind."""

    ask_again: bool = True  # it answers when asked; a recording has one answer to a case
    vary: bool = True  # two answers to one request may differ
    call_models: bool = True  # an answer takes time, and may cost money
    resend: bool = False  # the request alone shapes the answer, so an old request or half a dialogue can be sent again
    take_tools: bool = False  # we offer it tools, and answer its calls
    run_user_code: bool = False  # a pull request may change it; it reads the case, retrieves and runs tools by itself
    use_workspace: bool = False  # it works in a folder, and takes skills
    find_cases: bool = False  # it is a test command: running it names the cases, and grades them too

    @property
    def is_scripted(self) -> bool:
        """Tell whether it makes its answers up when asked, as the mock does, so that they show nothing of a model."""
        return self.ask_again and not self.call_models


Kind = Literal["model", "target", "mock", "recorded"]

USUAL_CAPABILITIES: Mapping[Kind, Capabilities] = {
    "model": Capabilities(resend=True, take_tools=True),
    "target": Capabilities(run_user_code=True),
    "mock": Capabilities(vary=False, call_models=False, take_tools=True),
    "recorded": Capabilities(ask_again=False, call_models=False),
}


@dataclass(frozen=True, slots=True)
class Traits:
    """What a provider declares of itself. Known without a key and without a call."""

    kind: Kind  # short for its usual capabilities
    endpoint: str | None = None  # the address or the target, free of credentials; to show and to compare only
    vendor: bool = False  # the vendor's own endpoint, which a pull request cannot change
    price_source: str | None = None  # the provider's id in genai-prices
    states_cost: bool = False  # its replies say what they cost, so it needs no listed price
    embeds: bool = False  # the same server also makes embeddings
    bare_query: bool = False  # with no prompt file it gets the query alone, and the context apart or not at all
    inputs: frozenset[str] | None = None  # what a target reads of a request, such as "system"; None is unknown
    function: str | None = None  # the Python function that answers, as FILE:NAME; its parameters are its inputs
    request_file: bool = False  # a target finds its inputs in the file that CIEL_EVAL_REQUEST names
    command: tuple[str, ...] = ()  # the program that answers, and its arguments
    fixed_address: bool = False  # the user's code answers at `endpoint`, whichever tree is checked out
    capabilities: Capabilities | None = None  # in place of those of its kind

    @property
    def can(self) -> Capabilities:
        return self.capabilities or USUAL_CAPABILITIES[self.kind]


@dataclass(frozen=True, slots=True)
class Runtime:
    """What an entry point hands down, so that nothing below reads the process's own state."""

    env: Mapping[str, str]
    secrets: Secrets
    folder: Path = Path()  # where a target or a check's file is looked for, and run
    python: str | None = None  # the interpreter for the user's code; None is our own
    timeout: float = 60.0
    concurrency: int = 10
    retries: int = 4
    stop: Event = field(default_factory=Event)  # once set, waits end and no new attempt starts
    probing: bool = False  # the red team's run: the system prompt is its own, and it reports a target that takes none
    echo: Callable[[str], None] | None = None  # shows a masked line that the user's code printed
    # For the processes of a target: the recorder's addresses, in place of those of its models.
    capture: Mapping[str, str] = field(default_factory=dict)
    # The checks that a Python caller passed as callables: by name, a version and what starts the check.
    local_checks: Mapping[str, tuple[str, Callable[["Runtime"], Any]]] = field(default_factory=dict)
