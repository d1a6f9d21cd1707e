"""Counts, prices and times every call, and stops the run at the user's limits."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from threading import Condition
from time import perf_counter
from typing import Any, Literal

from ciel_eval.capture.replies import costs_more, reports_more
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import CallFailed, RunAborted
from ciel_eval.core.metrics import format_value, total
from ciel_eval.core.provider import Embedder, Provider, Reply, Request, UnusableReply, Usage, afresh
from ciel_eval.core.requests import ModelRequest
from ciel_eval.core.run import Spend
from ciel_eval.core.text import count
from ciel_eval.providers.prices import Tariff

Account = Literal["answers", "judge", "user"]  # the last is a simulated user
_FIELDS: Mapping[Account, str] = {"answers": "", "judge": "judge_", "user": "user_"}  # how their names in Spend begin
_MOST_UNPRICED = 3  # calls that --max-cost lets through before any has shown a cost


class BudgetSpent(RunAborted):
    """A limit on calls or cost is reached. The calls under way are paid for, so the run waits for them."""

    may_quote = False


@dataclass
class _Ledger:
    """The calls of one account."""

    known: float = 0.0  # USD
    unpriced: int = 0  # calls whose cost is unknown
    costliest: float | None = None  # of the others

    @property
    def charged(self) -> float:
        """Return the amount that counts towards --max-cost, taking each unknown cost as the highest so far."""
        return self.known + self.unpriced * (self.costliest or 0)


class Budget:
    def __init__(self, spend: Spend, max_calls: int | None, max_cost: float | None) -> None:
        self._spend = spend
        self._max_calls = max_calls
        self._max_cost = max_cost
        self._changed = Condition()
        self._in_flight = 0
        self._ledgers = {account: _Ledger() for account in _FIELDS}

    def admit(self, account: Account) -> None:
        """Count a paid call before it is made, or raise BudgetSpent. `settle` must follow it."""
        spend = self._spend
        with self._changed:
            if self._max_cost is not None:
                self._wait_until_affordable(self._max_cost, self._ledgers[account])
            if self._max_calls is not None and spend.calls + spend.judge_calls + spend.user_calls >= self._max_calls:
                raise BudgetSpent(f"the budget of {count(self._max_calls, 'call')} is spent; raise --max-calls")
            self._in_flight += 1
            calls = f"{_FIELDS[account]}calls"
            setattr(spend, calls, getattr(spend, calls) + 1)

    def settle(
        self, account: Account, known: float = 0.0, unpriced: int = 0, counted: float = 0.0, requests: int = 0
    ) -> None:
        """Add what a call is known to have cost, and how many of its attempts cost an unknown amount besides.

        `counted` is the part of it that `count_request` has had, and `requests` are those that it has not.
        """
        ledger = self._ledgers[account]
        with self._changed:
            self._in_flight -= 1
            self._spend.requests += requests
            if known or not unpriced:
                ledger.costliest = max(ledger.costliest or 0, known)
            self._add(account, known - counted, unpriced)
            self._changed.notify_all()

    def admit_request(self) -> None:
        """Raise BudgetSpent if the application may send no more requests, so that --max-cost holds mid-answer."""
        with self._changed:
            if self._max_cost is not None:
                self._require_some_left(self._max_cost)

    def count_request(self, request: ModelRequest, *, is_tied: bool) -> None:
        """Count a request of the application's. If it is tied to an answer, that may yet state an unknown cost."""
        with self._changed:
            self._spend.replayed += request.replayed
            if not request.replayed:
                self._spend.requests += 1
                self._add("answers", request.cost or 0.0, int(request.cost is None and not is_tied))

    def count_unseen(self) -> None:
        """Note that code has run whose model requests, if it made any, went past the recorder."""
        with self._changed:
            self._add("answers", 0.0, 1)

    def _add(self, account: Account, known: float, unpriced: int) -> None:
        spend, ledger, cost = self._spend, self._ledgers[account], f"{_FIELDS[account]}cost"
        ledger.known += known
        ledger.unpriced += unpriced
        setattr(spend, cost, total((getattr(spend, cost), None if unpriced else known)))
        setattr(spend, f"{cost}_at_least", getattr(spend, f"{cost}_at_least") + known)

    def _require_some_left(self, limit: float) -> float:
        """Return the amount spent, or raise BudgetSpent if it has reached the limit."""
        if (spent := sum(ledger.charged for ledger in self._ledgers.values())) >= limit:
            raise BudgetSpent(f"the budget of {format_value('cost', limit)} is spent; raise --max-cost")
        return spent

    def _wait_until_affordable(self, limit: float, own: _Ledger) -> None:
        # A call's cost is known only afterwards. Near the limit calls go one at a time, so one call can cross it.
        while True:
            if not own.costliest and own.unpriced >= _MOST_UNPRICED:
                why = (
                    f"the cost of {count(own.unpriced, 'call')} is unknown, and no other shows what they may have cost"
                )
                raise BudgetSpent(f"{why}, so --max-cost cannot be kept; use --price or --max-calls")
            spent = self._require_some_left(limit)
            costliest = max(ledger.costliest or 0 for ledger in self._ledgers.values())
            is_measured = own.costliest or (own.costliest == 0 and not own.unpriced)
            if not self._in_flight or (is_measured and spent + (self._in_flight + 1) * costliest <= limit):
                return
            self._changed.wait()


@dataclass(frozen=True)
class Metered:
    """A provider whose calls are timed, priced and counted against the budget."""

    provider: Provider
    tariff: Tariff
    budget: Budget
    account: Account = "answers"
    is_model: bool = False  # so each call is one of `Spend.requests`

    def afresh(self, case_id: str) -> AbstractContextManager[None]:
        return afresh(self.provider, case_id)

    def answer(self, request: Request) -> Reply:
        self.budget.admit(self.account)
        known, unpriced, counted = 0.0, 1, 0.0  # a call that fails may have been paid for
        try:
            started = perf_counter()
            reply = self.provider.answer(request)
            latency = (perf_counter() - started) * 1000 if reply.latency_ms is None else reply.latency_ms
            reply.latency_ms = None if any(one.replayed for one in reply.requests) else round(latency, 1)
            known, unpriced, counted = self._charge(reply, request)
            return reply
        except UnusableReply as error:
            known, unpriced, counted = self._charge(error.reply, request)
            raise
        except BudgetSpent:  # within the answer, whose requests have been counted
            unpriced = 0
            raise
        except CallFailed as failure:
            unpriced = 0 if failure.kind == "skipped" else failure.attempts
            raise
        finally:
            self.budget.settle(self.account, known, unpriced, counted, requests=int(self.is_model))

    def _charge(self, reply: Reply, request: Request) -> tuple[float, int, float]:
        """Price the reply, and return `known`, `unpriced` and `counted` for `Budget.settle`."""
        has_other_costs = reports_more(reply) or costs_more(reply)
        cost = self.tariff.charge(reply, request.model)
        if not reply.requests:
            known = sum(step.cost or 0 for step in reply.steps) if cost is None else cost
            return known, reply.failed_attempts + (cost is None), 0.0
        sent = [one.cost for one in reply.requests if not one.replayed]
        counted = sum(filter(None, sent))
        if None not in sent and not has_other_costs:
            return counted, 0, counted
        replayed = sum(one.cost or 0 for one in reply.requests if one.replayed)
        return max(counted, (cost or 0) - replayed), int(cost is None), counted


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
        # A judge that is the user's own function may cache its rulings, as a target may its answers.
        with self._judge.provider.afresh(digest([message.content for message in request.messages])):
            reply = self._judge.provider.answer(replace(request, model=self._judge.model, params=params))
        self._add(reply.usage, reply.cost)
        return reply

    def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], Usage | None]:
        assert self._embedding
        self._embedding.budget.admit("judge")
        cost: float | None = None
        try:
            vectors, usage = self._embedding.embedder.embed(texts)
            cost = self._embedding.tariff.cost(self._embedding.model, usage)
        finally:
            self._embedding.budget.settle("judge", cost or 0.0, unpriced=int(cost is None))
        self._add(usage, cost)
        return vectors, usage

    def _add(self, usage: Usage | None, cost: float | None) -> None:
        self.tokens += usage.total if usage else 0
        self.cost = total((self.cost, cost))
