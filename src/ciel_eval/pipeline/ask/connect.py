"""Connects a runner to the providers, the budget and the journal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from threading import Event, Timer
from typing import NoReturn, TypeVar

from ciel_eval.core.answer import Answer
from ciel_eval.core.errors import NO_KEY, MissingKey, RunAborted
from ciel_eval.core.provider import Closable, Embedder, Provider, ProviderSpec, Runtime, Usage, Validating
from ciel_eval.core.run import Run
from ciel_eval.core.text import log_safe, one_line
from ciel_eval.pipeline.ask.capture import open_recorder
from ciel_eval.pipeline.ask.resume import open_journal
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.suite import Suite
from ciel_eval.pipeline.plan import Plan, new_run
from ciel_eval.providers import connect, connect_embedder
from ciel_eval.providers.mcp import Session
from ciel_eval.runner.budget import Account, Budget, Embedding, Judge, Metered
from ciel_eval.runner.capturing import Captured
from ciel_eval.runner.conversation import Conversations, SimulatedUser
from ciel_eval.runner.runner import Runner, Task
from ciel_eval.runner.variant import Role, Variant

Connection = TypeVar("Connection")


def open_plan(plan: Plan) -> AbstractContextManager[Runner]:
    """Connect only what the plan calls, so that a run which reuses everything needs no key."""
    stored = [] if plan.asks else plan.cases_to_grade()
    judges = plan.asks or any(plan.suite.grader.judge_calls(result.case) for result in stored)
    grades, replayed = plan.asks or bool(stored), plan.replayed_answers()
    return open_runner(plan.job, plan.suite, plan.run, asks=plan.asks, grades=grades, judges=judges, replayed=replayed)


def check_connections(job: Job, suite: Suite, *, asks: bool = True) -> None:
    """Raise UsageError for a missing key, or for code that cannot be loaded. Makes no call and writes nothing."""
    job = replace(job, settings=replace(job.settings, out=None, resume=False))
    with open_runner(job, suite, new_run(job), asks=asks):
        pass


@contextmanager
def open_runner(
    job: Job,
    suite: Suite,
    run: Run,
    *,
    asks: bool = True,
    grades: bool = True,
    judges: bool = True,
    replayed: Sequence[Answer] = (),
) -> Iterator[Runner]:
    """Connect now what the flags name, so that a missing key is found before any call. Other variants connect later."""
    settings, runtime = job.settings, replace(job.runtime, stop=_ProviderStop(job.runtime.stop))
    with ExitStack() as stack:
        connections = _Connections(job, suite, run, runtime, stack, replayed)
        runner = connections.runner()
        if settings.verbose and (log := job.log):
            runner.show = lambda task, answer: log(_describe(task, answer, redact=settings.redact))
        if asks:
            connections.of_variant(suite.variant)
        if judges and (role := suite.judge):
            runner.judge = connections.judge(role)
        if grades and (role := suite.embedding):
            runner.embedding = connections.embedding(role)
        if grades:
            suite.grader.start()
            stack.callback(suite.grader.close)
        runner.journal, runner.resumed = stack.enter_context(open_journal(job, suite, run))
        if asks:
            _load_prices_meanwhile(stack, suite.main)
        try:
            yield runner
        finally:
            runtime.stop.set()


class _ProviderStop(Event):
    """Stops the providers. The caller's interrupt sets it too, but a refused key does not interrupt the caller."""

    def __init__(self, interrupt: Event) -> None:
        super().__init__()
        self._interrupt = interrupt

    def is_set(self) -> bool:
        return super().is_set() or self._interrupt.is_set()


@dataclass(frozen=True)
class _Keyless:
    reason: str

    def answer(self, request: object) -> NoReturn:
        raise RunAborted(self.reason)

    def embed(self, texts: object) -> NoReturn:
        raise RunAborted(self.reason)


class _Connections:
    """Every provider of one run, under one budget. `stack` closes them."""

    def __init__(
        self, job: Job, suite: Suite, run: Run, runtime: Runtime, stack: ExitStack, replayed: Sequence[Answer]
    ) -> None:
        self._job, self._suite, self._run, self._runtime, self._stack = job, suite, run, runtime, stack
        self._budget, self._replayed = Budget(run.spend, job.settings.max_calls, job.settings.max_cost), replayed
        self._answering: dict[Role, Conversations] = {}

    def runner(self) -> Runner:
        job, settings = self._job, self._job.settings
        parts = self._runtime, job.runtime.stop, job.progress, self._suite.grader, self.of_variant, self.judge
        if not self._suite.setup.can.find_cases:
            return Runner(*parts)
        from ciel_eval.runner.harness import LONGEST_RUN_S, HarnessRunner

        timeout = settings.timeout if "timeout" in settings.chosen else LONGEST_RUN_S
        return HarnessRunner(*parts, budget=self._budget, timeout=timeout, is_budgeted=settings.max_cost is not None)

    def of_variant(self, variant: Variant) -> Conversations:
        if variant.role not in self._answering:
            self._answering[variant.role] = self._conversations(variant)
        return self._answering[variant.role]

    def metered(self, role: Role, account: Account) -> Metered:
        provider: Provider = self._when_needed(connect, role)
        return Metered(provider, role.tariff, self._budget, account)

    def judge(self, role: Role) -> Judge:
        return Judge(self.metered(role, "judge"), role.spec.model, role.params)

    def embedding(self, role: Role) -> Embedding:
        embedder: Embedder = self._when_needed(connect_embedder, role)
        return Embedding(embedder, role.spec.model, role.tariff, self._budget)

    def _conversations(self, variant: Variant) -> Conversations:
        role, suite, stop = variant.role, self._suite, self._runtime.stop
        runtime, replayed = replace(variant.runtime, stop=stop), () if variant.old else self._replayed
        opening = open_recorder(self._job, self._run, variant, runtime, self._budget, replayed)
        if recorder := self._stack.enter_context(opening):
            runtime = replace(runtime, capture=recorder.variables)
        provider = role.provider or self._closing(connect(role.spec, runtime))
        if role.traits.can.find_cases:  # its runner meters and records many tests at once
            return Conversations(provider, role.traits, stop, recorder=recorder)
        if isinstance(provider, Validating) and not variant.old:
            provider.validate(variant.request(result.case) for result in suite.results)
        if recorder:
            provider = Captured(provider, recorder)
        if role.traits.can.ask_again:  # reading a recording is no call
            provider = Metered(provider, role.tariff, self._budget, is_model=role.traits.can.resend)
        user = None
        if suite.user:
            user = SimulatedUser(self.metered(suite.user, "user"), suite.user.spec.model, suite.user.params)
        return Conversations(
            provider,
            role.traits,
            stop,
            user,
            ends_at_calls=lambda case: not variant.declares_tools or bool(suite.grader.tool_checks(case)),
            tool_error=self._job.settings.tool_error,
            recorder=recorder,
            server=partial(Session, role.server, runtime) if role.server else None,
        )

    def _when_needed(self, start: Callable[[ProviderSpec, Runtime], Connection], role: Role) -> "Connection | _Keyless":
        """Connect a judge or a simulated user. A run that replays may never call it, and then needs no key."""
        try:
            return self._closing(start(role.spec, self._runtime))
        except MissingKey as missing:
            if not self._replayed:
                raise
            return _Keyless(f"{NO_KEY} for what is new ({missing})")

    def _closing(self, connection: Connection) -> Connection:
        if isinstance(connection, Closable):
            self._stack.callback(connection.close)
        return connection


def _describe(task: Task, answer: Answer, *, redact: bool) -> str:
    whose = (
        " (graded again)" if task.given else " (the baseline's request)" if task.variant and task.variant.old else ""
    )
    outcome = "errored" if answer.error is not None else "passed" if answer.passed else "failed"
    parts = [f"{one_line(task.case.id, 80)}{whose}: {outcome}"]
    if not redact:
        calls = [f"called {call.name}" for call in answer.reply.tool_calls]
        failed = [f"{finding.check}: {finding.reason}" for finding in answer.grade.findings if not finding.passed]
        parts += [one_line(text, 500) for text in (*calls, answer.reply.text, answer.error, *failed) if text]
    return log_safe(" | ".join(parts))


def _load_prices_meanwhile(stack: ExitStack, role: Role) -> None:
    """Load the price list while the first calls are under way. It takes as long as a quick model's answer."""
    loader = Timer(0.05, role.cost, [Usage(1, 1)])
    loader.start()
    stack.callback(loader.cancel)
