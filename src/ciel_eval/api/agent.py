"""Runs the caller's own agent and checks, in this process."""

import asyncio
import inspect
import operator
import os
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from copy import deepcopy
from functools import partial
from threading import Event, Thread
from time import perf_counter
from typing import Any, TypeVar

from ciel_eval.checks.scores import context_relevance, retrieve
from ciel_eval.config import Settings
from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import CallFailed, UsageError, did_you_mean
from ciel_eval.core.provider import Reply, Request, Runtime
from ciel_eval.core.run import Run
from ciel_eval.core.secrets import Secrets
from ciel_eval.providers.returned import reply_from
from ciel_eval.providers.target_errors import Attempts
from ciel_eval.providers.target_exchange import Sessions, offered_by, unreachable, untaken_settings
from ciel_eval.usercode import frameworks, raised
from ciel_eval.usercode.calling import Caller
from ciel_eval.usercode.failure import CodeFailed
from ciel_eval.usercode.isolation import Isolation
from ciel_eval.usercode.shapes import plain, read_reply

Result = TypeVar("Result")
_Call = tuple[Callable[[], Any], Future[Any]]


class CallerThread:
    """Keeps the user's code on the thread that called us, while the engine works on another.

    An agent's database connection, HTTP client or lock is often bound to the thread or the event loop that made it.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.context = copy_context()  # a test may have overridden its agent's model there
        self.ended = Event()  # the caller no longer waits, as after an interrupt
        self._calls: asyncio.Queue[_Call | None] = asyncio.Queue()

    def call(self, function: Callable[[], Result]) -> Result:
        """Run the function on the caller's thread, and wait for it. This is for the engine's threads."""
        future: Future[Result] = Future()
        self.loop.call_soon_threadsafe(self._calls.put_nowait, (function, future))
        return future.result()

    @classmethod
    def serve(cls, work: Callable[["CallerThread"], Result]) -> Result:
        """Run `work` on another thread, and its calls on this one while the loop rests: they may use asyncio.run."""
        if _loop_is_running():
            raise RuntimeError("an event loop is running here; use `await evaluator.arun(...)` or asyncio.to_thread")
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # leaves the thread's own loop set
            thread = cls(runner.get_loop())
            future = thread._start(work)
            try:
                while call := runner.run(thread._calls.get()):
                    _do(*call)
            finally:
                thread.ended.set()
        return future.result()

    @classmethod
    async def serve_async(cls, work: Callable[["CallerThread"], Result]) -> Result:
        thread = cls(asyncio.get_running_loop())
        future = thread._start(work)
        try:
            while call := await thread._calls.get():
                _do(*call)
        finally:
            thread.ended.set()
        return future.result()

    def _start(self, work: Callable[["CallerThread"], Result]) -> Future[Result]:
        future: Future[Result] = Future()

        def engine() -> None:
            try:
                future.set_result(work(self))
            except BaseException as error:
                future.set_exception(error)
            with suppress(RuntimeError):  # after an interrupt the loop is closed
                self.loop.call_soon_threadsafe(self._calls.put_nowait, None)

        Thread(target=engine, daemon=True).start()
        return future


def _do(function: Callable[[], Any], future: Future[Any]) -> None:
    try:
        future.set_result(function())
    except (Exception, SystemExit) as error:
        future.set_exception(error)


def _loop_is_running() -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False


class AgentProvider:
    def __init__(self, agent: Any, retriever: Any, settings: Settings, thread: CallerThread) -> None:
        self._invoke = thread.call if settings.concurrency == 1 else operator.call
        self._caller = Caller(frameworks.as_function(agent), is_target=True, loop=thread.loop, invoke=self._invoke)
        self._agent, self._retriever, self._settings, self._context = agent, retriever, settings, thread.context
        self._runtime = Runtime(
            {}, Secrets(os.environ), concurrency=settings.concurrency, retries=settings.retries, stop=thread.ended
        )
        self._attempts, self._sessions = Attempts(self._runtime), Sessions()
        self._relevance: dict[str, float] = {}
        self._caches = {cache: cache.cache_info().currsize for cache in _caches_beside(agent)}
        self.afresh = Isolation(self._clear_caches).afresh

    def validate(self, requests: Iterable[Request]) -> None:
        if untaken := untaken_settings(requests, self._caller.named, self._runtime):
            raise UsageError(unreachable(untaken, name_of(self._agent), "give it a parameter named '{}'"))

    def answer(self, request: Request) -> Reply:
        prompt = self._sessions.prompt(request, self._caller.named)
        return self._attempts.answer(lambda: self._context.copy().run(self._answer, prompt, request), request)

    def _clear_caches(self) -> None:
        """Empty the caches that this run's answers filled, since we cannot restart the caller's process."""
        for cache, size in self._caches.items():
            if cache.cache_info().currsize > size:
                cache.cache_clear()
                self._caches[cache] = 0

    def _answer(self, prompt: str, request: Request) -> Reply:
        if self._settings.concurrency > 1:
            self._caller.share_loop()
        offered = deepcopy(offered_by(request, self._settings.tenant_id))  # the agent may change what it is given
        try:
            retrieved = self._retrieve(request.case) if request.case else None
            started = perf_counter()
            result = frameworks.run(lambda: self._caller([prompt], offered), offered["tool_results"])
            reply = reply_from({"latency_ms": (perf_counter() - started) * 1000, **read_reply(result)}, request)
        except CallFailed:
            raise
        except (Exception, SystemExit) as error:
            raise CodeFailed.described(raised.describe(error), self._runtime.secrets) from error
        if reply.context is None:
            reply.context = retrieved
        return reply

    def score_retrieval(self, run: Run) -> None:
        """Set `context_relevance` from the retriever's passages. As in ciel.eval, no other score uses them."""
        for result in run.results:
            if result.case.id in self._relevance and result.answer.error is None:
                grade = result.answer.grade
                grade.scores = {**grade.scores, "context_relevance": self._relevance[result.case.id]}

    def _retrieve(self, case: Case) -> tuple[str, ...] | None:
        """Ask the retriever. Return its passages if a check reads them, and otherwise keep only their score."""
        is_checked = any(check.name == "context_relevance" for check in (*self._settings.check, *case.checks))
        if self._retriever is None or (case.context is None and not is_checked):
            return None
        found: tuple[str, ...] = self._invoke(partial(retrieve, self._retriever, case.query, self._settings.tenant_id))
        if is_checked:
            return found
        self._relevance[case.id] = context_relevance(case.query, "\n\n".join(found))
        return None


class LocalCheck:
    """A plain callable, called as a check in a file is."""

    def __init__(self, function: Any, thread: CallerThread, runtime: Runtime) -> None:
        invoke = thread.call if runtime.concurrency == 1 else operator.call
        self._caller = Caller(function, is_target=False, loop=thread.loop, invoke=invoke)
        self._name, self._signature, self._secrets = name_of(function), self._caller.signature(), runtime.secrets
        self.parameters = frozenset(self._signature["names"])

    def require_fit(self, offered: Collection[str], arguments: Collection[str]) -> None:
        unfilled = [name for name in self._signature["required"] if name not in offered and name not in arguments]
        if len(unfilled) > 1:  # the first takes the answer
            cure = did_you_mean(unfilled[1], offered)
            raise UsageError(f"the check {self._name} needs '{unfilled[1]}': give it a default, or else {cure}")

    def call(self, *values: Any, **offered: Any) -> Any:
        try:
            return plain(self._caller(values, deepcopy(offered)))
        except (Exception, SystemExit) as error:
            raise CodeFailed.described(raised.describe(error), self._secrets) from error


def _caches_beside(agent: Any) -> list[Any]:
    """Find the cached functions with arguments among the agent, its methods and its module's functions."""
    function = getattr(agent, "func", agent)  # a partial
    owner = type(getattr(function, "__self__", function))
    module = inspect.getmodule(function)
    found = (function, *vars(owner).values(), *(vars(module).values() if module else ()))
    caches = [one for one in found if all(hasattr(type(one), name) for name in ("cache_info", "cache_clear"))]
    return [cache for cache in caches if inspect.signature(cache).parameters]  # the others hold a client or settings


def name_of(function: Any) -> str:
    inner = getattr(function, "func", function)  # a partial
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")


def version_of(function: Any) -> str:
    """Digest the function's own source, which is enough for a report to say that the check was edited."""
    with suppress(OSError, TypeError):
        return digest(inspect.getsource(getattr(function, "func", function)))
    return digest(name_of(function))
