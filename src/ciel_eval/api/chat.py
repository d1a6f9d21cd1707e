"""The mock provider and the chat types that ciel.eval programs use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ciel_eval.providers.offline import Mock


@dataclass(frozen=True)
class ChatMessage:
    """One message of a conversation."""

    role: str
    content: str | Sequence[Mapping[str, Any]]
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: Sequence[Mapping[str, Any]] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    def text(self) -> str:
        """Return the content, or its text parts joined."""
        if isinstance(self.content, str):
            return self.content
        return "".join(part.get("text", "") for part in self.content or () if part.get("type") == "text")


@dataclass(frozen=True)
class ChatRequest:
    """The messages and parameters that are sent to a provider."""

    messages: Sequence[ChatMessage]
    tools: Sequence[Any] = ()
    model: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ChatChoice:
    """The message that a provider answered with, and why it stopped."""

    message: ChatMessage
    finish_reason: str
    usage: Mapping[str, Any] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ChatResponse:
    """A provider's reply to a ChatRequest."""

    choice: ChatChoice
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelInfo:
    """A model that a provider offers."""

    id: str
    provider: str
    capabilities: Sequence[str] = ()
    context_window: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


class MockProvider:
    """Answers the last message with `response` (fixed), its last word (echo), or what `mapping` has for it (map)."""

    provider_name = "mock"

    def __init__(
        self,
        *,
        mode: str = "fixed",
        response: str = "",
        mapping: Mapping[str, str] | None = None,
        model: str = "mock",
        tenant: str | None = None,
    ) -> None:
        Mock(mode)  # refuses an unknown mode
        self.mode = mode
        self.response = response
        self.mapping = dict(mapping or {})
        self.model = model
        self.tenant = tenant

    async def complete(self, request: ChatRequest) -> ChatResponse:
        """Answer the request's last message."""
        prompt = request.messages[-1].text() if request.messages else ""
        text = Mock(self.mode, self.response, self.mapping).text_for(prompt)
        choice = ChatChoice(ChatMessage("assistant", text, metadata={"tenant": self.tenant}), "stop")
        return ChatResponse(choice, {"provider": self.provider_name, "mode": self.mode, "tenant": self.tenant})

    async def stream(self, request: ChatRequest) -> tuple[ChatResponse]:
        return (await self.complete(request),)

    async def models(self) -> list[ModelInfo]:
        return [ModelInfo(self.model, self.provider_name, metadata={"tenant": self.tenant, "mode": self.mode})]
