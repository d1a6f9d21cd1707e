"""Makes a call, and makes it again while that may help."""

import random
from collections.abc import Callable, Mapping
from json import JSONEncoder

from ciel_eval.core.errors import CallFailed, RunAborted
from ciel_eval.core.provider import Runtime
from ciel_eval.core.text import one_line
from ciel_eval.files import MEGABYTE
from ciel_eval.http.limiter import Call, Clock, Limiter, OutageDetector
from ciel_eval.http.response import LONGEST_WAIT, Response, Retry, Unreachable, backoff, origin, transient

Triage = Callable[[Response], Retry | None]
Signer = Callable[[str, Mapping[str, str], bytes], Mapping[str, str]]
_Attempt = Response | Unreachable

_encode = JSONEncoder(separators=(",", ":")).encode


class Http:
    """A thread-safe client. It never follows a redirect, so credentials go only where they were sent.

    With a limiter it serves a run's workers: they share one pace, a dead service raises RunAborted, and a call that
    `runtime.stop` cuts short raises CallFailed. Without one, a first attempt is made even after the stop.
    """

    def __init__(self, runtime: Runtime, *, limiter: Limiter | None = None) -> None:
        from ciel_eval.http.transport import Transport

        self._runtime = runtime
        self._transport = Transport(runtime)
        self._limiter = limiter
        self._clock = limiter.clock if limiter else Clock()
        self._outage = OutageDetector(runtime, self._clock)

    def prepare(self, url: str) -> None:
        """Raises now what a wrong address, proxy or CA bundle would raise at the first call. Opens no connection."""
        self._transport.route(url)

    def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        json: object = None,
        triage: Triage = transient,
        retries: int | None = None,
        max_bytes: int = 64 * MEGABYTE,
        sign: Signer | None = None,
        timed: bool = False,
    ) -> Response:
        """The last response, even if it is an error. `retries=0` sends at most once, for what must not happen twice.

        `sign(url, headers, body)` gives each attempt's headers, since a signature can expire during a wait.
        `timed` fills the response's `arrivals`.
        """
        headers = headers or {}
        if json is not None:
            body, headers = _encode(json).encode(), {"Content-Type": "application/json", **headers}

        def attempt() -> _Attempt:
            sent = sign(url, headers, body or b"") if sign else headers
            outcome = self._transport.send(method, url, sent, body, max_bytes, timed)
            if retries != 0 and isinstance(outcome, Unreachable) and outcome.cause == "stale":
                return self._transport.send(method, url, sent, body, max_bytes, timed)
            return outcome

        allowed = self._runtime.retries if retries is None else retries
        if self._limiter is None:
            outcome = self._retry(attempt, triage, allowed)
        else:
            try:
                outcome = self._retry_with_limiter(self._limiter, attempt, triage, allowed, url)
            except RunAborted as error:
                self._limiter.abort(str(error))
                raise
        if isinstance(outcome, Unreachable):
            raise outcome
        return outcome

    def close(self) -> None:
        self._transport.close()

    def _retry(self, attempt: Callable[[], _Attempt], triage: Triage, allowed: int) -> _Attempt:
        failures = 0
        while True:
            outcome = attempt()
            retry = _retry_for(outcome, triage)
            failures += 1
            if retry is None or failures > allowed or not self._wait(retry, failures):
                return outcome

    def _retry_with_limiter(
        self, limiter: Limiter, attempt: Callable[[], _Attempt], triage: Triage, allowed: int, url: str
    ) -> _Attempt:
        call = Call(self._clock.now())
        while limiter.enter():
            try:
                outcome = attempt()
                retry = _retry_for(outcome, triage)
            except BaseException:
                limiter.leave(served=False)
                raise
            if retry is None:
                limiter.leave(served=True)
                self._outage.alive()
                if isinstance(outcome, Unreachable) and outcome.cause == "tls":
                    raise RunAborted(str(outcome))
                return outcome
            complaint = self._complaint(outcome, url)
            if retry.throttled:
                again = limiter.throttled(call, retry.after, complaint)
                if again and call.passed_over:  # it may be this call alone that is refused, so it waits alone
                    self._clock.wait(max(retry.after or 0.0, backoff(call.passed_over - 2)), self._runtime.stop)
            else:
                limiter.leave(served=False)
                call.failures += 1
                connected = isinstance(outcome, Response) or outcome.cause != "connect"
                may_retry = self._outage.failed(call, complaint, connected=connected)
                again = may_retry and call.failures <= allowed and self._wait(retry, call.failures)
            if not again and not self._runtime.stop.is_set():
                return outcome
        raise CallFailed("the run stopped before this was answered", "skipped")

    def _wait(self, retry: Retry, failures: int) -> bool:
        """False when the wait is too long to begin, or the run stopped during it."""
        seconds = backoff(failures) * random.uniform(0.75, 1) if retry.after is None else retry.after
        return seconds <= LONGEST_WAIT and not self._clock.wait(seconds, self._runtime.stop)

    def _complaint(self, outcome: _Attempt, url: str) -> str:
        if isinstance(outcome, Unreachable):
            return str(outcome)
        said = one_line(self._runtime.secrets.mask(outcome.text), 200)
        return f"{origin(url)} answered HTTP {outcome.status}" + (f" ({said})" if said else "")


def _retry_for(outcome: _Attempt, triage: Triage) -> Retry | None:
    if isinstance(outcome, Response):
        return triage(outcome)
    return Retry() if outcome.cause in ("connect", "timeout", "dropped", "stale") else None
