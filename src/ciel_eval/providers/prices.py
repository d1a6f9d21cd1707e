"""What a call costs. An unknown price is None, never 0."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from threading import Lock
from typing import Any

from ciel_eval.core.metrics import total
from ciel_eval.core.provider import Reply, Usage
from ciel_eval.core.steps import Step

_PRICES_OF_A_CALL = ("input_mtok", "output_mtok", "requests_kcount")
_LOOKUP = Lock()  # the first lookup builds the price list's tables, and every waiting worker would build its own


@dataclass(frozen=True, slots=True)
class Price:
    """USD per million tokens."""

    input: float
    output: float
    cached: float | None = None  # None: as input

    def cost(self, usage: Usage) -> float:
        cached = min(usage.cached_tokens, usage.input_tokens)
        cached_rate = self.input if self.cached is None else self.cached
        sent = (usage.input_tokens - cached) * self.input + cached * cached_rate
        return (sent + usage.output_tokens * self.output) / 1e6


@dataclass(frozen=True, slots=True)
class Tariff:
    """One provider's prices: the user's own, or else those listed in genai-prices under this id."""

    listed_as: str | None
    custom: Price | None = None

    @property
    def source(self) -> str | None:
        if self.custom or not self.listed_as:
            return "the suite's own price" if self.custom else None
        from importlib.metadata import version

        return f"genai-prices {version('genai-prices')}"

    def cost(self, model: str | None, usage: Usage | None) -> float | None:
        if usage and self.custom:
            return self.custom.cost(usage)
        return _listed_cost(self.listed_as, model, usage) if usage and model and self.listed_as else None

    def charge(self, reply: Reply, model: str | None) -> float | None:
        """Set the reply's cost: by the user's price, or as it was stated, or by the models that answered."""
        if reply.usage and self.custom:
            reply.cost = self.custom.cost(reply.usage)
        elif reply.cost is None and any(step.kind == "model" for step in reply.steps):
            reply.steps = tuple(_priced(step, model) if step.kind == "model" else step for step in reply.steps)
            reply.cost = total(step.cost for step in reply.steps if step.kind == "model")
        elif reply.cost is None:
            reply.cost = self.cost(model, reply.usage)
        return reply.cost


def _priced(step: Step, model: str | None) -> Step:
    """Return an agent's own model call, with its listed cost. The name may follow a provider's, as in openai:gpt-5."""
    name = step.name or model
    if step.cost is not None or not (name and step.usage):
        return step
    provider, bare = re.split("[:/]", name, maxsplit=1) if re.match(r"[a-z_-]+[:/]", name) else (None, name)
    ways = ((provider, bare), (None, name), (None, bare))
    costs = (_listed_cost(provider_id, known_as, step.usage) for provider_id, known_as in ways)
    return replace(step, cost=next((cost for cost in costs if cost is not None), None))


def stated_cost(usage: Any) -> float | None:
    """Return what OpenRouter says that a call cost. With the user's own key (BYOK) `cost` is only its fee."""
    charged = _amount(usage, "cost")
    if charged is None:
        return None
    upstream = _amount(usage.get("cost_details"), "upstream_inference_cost")
    if usage.get("is_byok", bool(upstream and upstream > charged)):
        return None if upstream is None else charged + upstream
    return charged  # the upstream cost is part of it


def _amount(fields: Any, name: str) -> float | None:
    amount = fields.get(name) if isinstance(fields, dict) else None
    return float(amount) if isinstance(amount, int | float) and 0 <= amount < 1e6 else None


@lru_cache(maxsize=4096)
def _listed_cost(provider_id: str | None, model: str, usage: Usage) -> float | None:
    import genai_prices

    if provider_id in ("openai", "anthropic"):  # a gateway that speaks one's format often serves the other's models
        provider_id = "anthropic" if "claude" in model.lower() else "openai"
    if provider_id == "google":  # Vertex AI also takes PUBLISHER/MODEL
        model = model.removeprefix("google/").removeprefix("anthropic/")
    try:
        with _LOOKUP:
            counts = genai_prices.Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cached_tokens,
                cache_write_tokens=usage.cache_write_tokens,
            )
            found = genai_prices.calc_price(counts, model, provider_id=provider_id)
    except (LookupError, ValueError):  # an unknown model, or counts that do not add up
        return None
    listed = vars(found.model_price)
    # A model priced only by the image or the second would come out as free. One with no price at all is.
    return float(found.total_price) if not listed or any(name in listed for name in _PRICES_OF_A_CALL) else None
