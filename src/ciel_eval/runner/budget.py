"""Counts, prices and times every call, and stops the run at the user's limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from threading import Condition, Lock
from time import perf_counter
from typing import Any, Literal

from ciel_eval.core.errors import RunAborted
from ciel_eval.core.metrics import format_value
from ciel_eval.core.provider import Embedder, Provider, Reply, Request, UnusableReply, Usage
from ciel_eval.core.run import Spend
from ciel_eval.core.text import count
from ciel_eval.providers.prices import Tariff

Account = Literal["answers", "judge", "user"]  # the last is a simulated user


class BudgetSpent(RunAborted):
    """Unlike other aborts, calls under way are paid for and worth waiting for."""

    may_quote = False


class Budget:
    def __init__(self, spend: Spend, max_calls: int | None, max_cost: float | None) -> None:
        self._spend = spend
        self._max_calls = max_calls
        self._max_cost = max_cost
        self._lock = Lock()
        self._changed = Condition(self._lock)
        self._in_flight = 0
        self._dearest: float | None = None

    def admit(self, account: Account) -> None:
        """Call before every paid call, and `settle` after it."""
        spend = self._spend
        with self._lock:
            if self._max_cost is not None:
                self._wait_until_affordable(self._max_cost)
            if self._max_calls is not None and spend.calls + spend.judge_calls + spend.user_calls >= self._max_calls:
                raise BudgetSpent(f"the budget of {count(self._max_calls, 'call')} is spent; raise --max-calls")
            self._in_flight += 1
            if account == "judge":
                spend.judge_calls += 1
            elif account == "user":
                spend.user_calls += 1
            else:
                spend.calls += 1

    def settle(self, cost: float | None, account: Account) -> None:
        spend = self._spend
        with self._lock:
            self._in_flight -= 1
            if account == "judge":
                spend.judge_cost = add_cost(spend.judge_cost, cost)
            elif account == "user":
                spend.user_cost = add_cost(spend.user_cost, cost)
            else:
                spend.cost = add_cost(spend.cost, cost)
            if self._max_cost is not None:
                self._dearest = max(self._dearest or 0, cost or 0)
                self._changed.notify_all()

    def _wait_until_affordable(self, limit: float) -> None:
        # A call's cost is known only afterwards. Near the limit calls go one at a time, so one call can cross it.
        while True:
            spent = add_cost(add_cost(self._spend.cost, self._spend.judge_cost), self._spend.user_cost)
            if spent is None:
                raise BudgetSpent("a reply's cost is unknown, so --max-cost cannot be kept; use --price or --max-calls")
            if spent >= limit and (spent or self._dearest != 0):
                raise BudgetSpent(f"the budget of {format_value('cost', limit)} is spent; raise --max-cost")
            if not self._in_flight:
                return
            if self._dearest is not None and spent + (self._in_flight + 1) * self._dearest <= limit:
                return
            self._changed.wait()


def add_cost(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first + second


@dataclass(frozen=True)
class Metered:
    provider: Provider
    tariff: Tariff
    budget: Budget
    account: Account = "answers"

    def answer(self, request: Request) -> Reply:
        self.budget.admit(self.account)
        cost: float | None = 0.0
        try:
            started = perf_counter()
            reply = self.provider.answer(request)
            latency = (perf_counter() - started) * 1000 if reply.latency_ms is None else reply.latency_ms
            reply.latency_ms = round(latency, 1)
            cost = self.tariff.charge(reply, request.model)
            return reply
        except UnusableReply as error:
            cost = self.tariff.charge(error.reply, request.model)
            raise
        finally:
            self.budget.settle(cost, self.account)


@dataclass(frozen=True)
class Judge:
    provider: Metered
    model: str | None
    params: Mapping[str, Any]


@dataclass(frozen=True)
class Embedding:
    embedder: Embedder
    model: str | None
    tariff: Tariff
    budget: Budget


class GradingMeter:
    """Stands in for the judge and the embedder while one answer is graded, and adds up what that cost."""

    def __init__(self, judge: Judge | None, embedding: Embedding | None) -> None:
        self._judge = judge
        self._embedding = embedding
        self.tokens = 0
        self.cost: float | None = 0.0

    def answer(self, request: Request) -> Reply:
        assert self._judge
        params = {**request.params, **self._judge.params}
        reply = self._judge.provider.answer(replace(request, model=self._judge.model, params=params))
        self._add(reply.usage, reply.cost)
        return reply

    def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], Usage | None]:
        assert self._embedding
        self._embedding.budget.admit("judge")
        cost: float | None = 0.0
        try:
            vectors, usage = self._embedding.embedder.embed(texts)
            cost = self._embedding.tariff.cost(self._embedding.model, usage)
        finally:
            self._embedding.budget.settle(cost, "judge")
        self._add(usage, cost)
        return vectors, usage

    def _add(self, usage: Usage | None, cost: float | None) -> None:
        self.tokens += usage.total if usage else 0
        self.cost = add_cost(self.cost, cost)
