"""The retry loop, for HTTP calls and for anything else that a service can refuse."""

import random
from collections.abc import Callable
from typing import TypeVar

from ciel_eval.core.errors import CallFailed, RunAborted
from ciel_eval.core.provider import Runtime
from ciel_eval.http.limiter import Call, Clock, Limiter, OutageDetector
from ciel_eval.http.response import LONGEST_WAIT, Retry, backoff

T = TypeVar("T")


class Retrier:
    """Repeats an attempt while that may help. It is thread-safe.

    With a limiter it serves a run's workers: they share one pace, a dead service raises RunAborted, and a call that
    `runtime.stop` cuts short raises CallFailed. Without one, a first attempt is made even after the stop.
    """

    def __init__(self, runtime: Runtime, limiter: Limiter | None = None) -> None:
        self._runtime = runtime
        self._limiter = limiter
        self._clock = limiter.clock if limiter else Clock()
        self._outage = OutageDetector(runtime, self._clock)

    def call(
        self,
        attempt: Callable[[], T],
        triage: Callable[[T], Retry | None],
        describe: Callable[[T], str] = str,
        retries: int | None = None,
        subject: str | None = None,
    ) -> T:
        """Return the first outcome that `triage` accepts, or the last.

        `describe` words an outcome for RunAborted. `subject` names the case, so that one which fails each time that it
        is asked is not taken for an outage.
        """
        allowed = self._runtime.retries if retries is None else retries
        limiter, call = self._limiter, Call(self._clock.now(), subject)
        while limiter is None or limiter.enter():
            try:
                outcome = attempt()
                retry = triage(outcome)
            except BaseException:
                self._leave(served=False)
                raise
            if retry is None:
                self._leave(served=True)
                self._outage.alive(call)
                return outcome
            try:
                again = self._wait_to_retry(call, retry, describe(outcome), allowed)
            except RunAborted as error:
                if limiter:
                    limiter.abort(str(error))
                raise
            if not again and not (limiter and self._runtime.stop.is_set()):
                return outcome
        raise CallFailed("the run stopped before this was answered", "skipped")

    def _leave(self, *, served: bool) -> None:
        if self._limiter:
            self._limiter.leave(served=served)

    def _wait_to_retry(self, call: Call, retry: Retry, message: str, allowed: int) -> bool:
        """Wait as long as a failed attempt calls for; return False if the call is to be given up."""
        if self._limiter and retry.throttled:
            again = self._limiter.throttled(call, retry.after, message)
            if again and call.refused_alone:  # it may be this call alone that is refused, so it waits alone
                self._clock.wait(max(retry.after or 0.0, backoff(call.refused_alone - 2)), self._runtime.stop)
            return again
        self._leave(served=False)
        call.failures += 1
        if self._limiter and not self._outage.failed(call, message, connected=retry.connected):
            return False
        seconds = backoff(call.failures) * random.uniform(0.75, 1) if retry.after is None else retry.after
        if call.failures > allowed or seconds > LONGEST_WAIT:
            return False
        return not self._clock.wait(seconds, self._runtime.stop)
