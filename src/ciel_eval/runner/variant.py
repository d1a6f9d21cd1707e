"""What is asked. The gate, a git baseline, the cause search and the matrix all put cases to a `Variant`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ciel_eval.core.case import Case, Message
from ciel_eval.core.digest import digest
from ciel_eval.core.provider import Provider, ProviderSpec, Request, Runtime, Traits, Usage
from ciel_eval.core.requests import Edit
from ciel_eval.core.run import Setup
from ciel_eval.providers.mcp import ToolServer
from ciel_eval.providers.prices import Tariff

Render = Callable[[Case], tuple[Message, ...]]


@dataclass(frozen=True, eq=False)
class Role:
    """Who answers, judges, embeds or plays the user."""

    spec: ProviderSpec
    traits: Traits
    tariff: Tariff
    params: Mapping[str, Any]
    provider: Provider | None = None  # a Python caller's own, in place of the one that `spec` names
    server: ToolServer | None = None  # the MCP server that has a model's tools

    def cost(self, usage: Usage) -> float | None:
        return self.tariff.cost(self.spec.model, usage)

    @property
    def is_priced(self) -> bool:
        return self.cost(Usage(1, 1)) is not None

    @property
    def is_local(self) -> bool:
        """Return True if the role, or its tools, are the user's own code running on this machine."""
        return bool(self.traits.function or self.command or self.provider or (self.server and self.server.serve))

    @property
    def command(self) -> tuple[str, ...]:
        """Return the command line of the program that answers, or that serves the tools."""
        return self.server.command if self.server else self.traits.command

    @property
    def is_started_by_us(self) -> bool:
        """Return True if the role runs in a process whose environment we choose."""
        return bool(self.traits.function or self.traits.command or self.spec.serve)

    @property
    def label(self) -> str:
        """Return a name that changes with the provider, the model, its address or its parameters."""
        name = "/".join(filter(None, (self.spec.name, self.spec.model or self.traits.endpoint)))
        if self.spec.model and self.traits.endpoint and not self.traits.vendor:  # any server can claim any model's name
            name += f" at {self.traits.endpoint}"
        return f"{name} (parameters {digest(self.params)[:6]})" if self.params else name


@dataclass(frozen=True)
class Variant:
    """Who answers, in which tree, and the request that a case becomes. Variants of one role share a connection."""

    role: Role
    runtime: Runtime  # its folder and variables are those of the tree
    messages: Render
    model: str | None
    params: Mapping[str, Any]
    declares_tools: bool = False  # by --tools, so a model's calls are answered unless a check reads them
    old: bool = False  # not the one under review, so its failures never stop the run
    edit: Edit | None = None  # of each request that the application makes for text; such an answer is never replayed
    instructions: Mapping[str, str] = field(default_factory=dict)  # as in `Setup`

    def request(self, case: Case) -> Request:
        return Request(self.messages(case), self.model, self.params, case, instructions=self.instructions)

    def edited(self, messages: Render, setup: Setup) -> "Variant":
        """Return a variant of the same role with these messages, and the model, params and instructions of `setup`."""
        return replace(
            self, messages=messages, model=setup.model, params=setup.params, instructions=setup.instructions, old=True
        )
