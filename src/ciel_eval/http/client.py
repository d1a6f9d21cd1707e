"""The HTTP client that the rest of the product calls."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from io import BytesIO
from json import dumps
from typing import Any, TypeVar

from ciel_eval.core.errors import RunAborted
from ciel_eval.core.provider import Runtime
from ciel_eval.core.text import one_line
from ciel_eval.files import MEGABYTE
from ciel_eval.http.limiter import Limiter
from ciel_eval.http.response import Chunk, Response, Retry, Unreachable, origin, transient
from ciel_eval.http.retrier import Retrier

T = TypeVar("T")
Triage = Callable[[Response], Retry | None]
Signer = Callable[[str, Mapping[str, str], bytes], Mapping[str, str]]


class Http:
    """A thread-safe client that retries as `Retrier` does. It follows no redirect, so credentials stay where sent."""

    def __init__(self, runtime: Runtime, *, limiter: Limiter | None = None) -> None:
        from ciel_eval.http.transport import Transport

        self._secrets = runtime.secrets
        self._transport = Transport(runtime)
        self._retrier = Retrier(runtime, limiter)
        self._serves_a_run = limiter is not None

    def prepare(self, url: str) -> None:
        """Raise now what a wrong address, proxy or CA bundle would raise at the first call. Open no connection."""
        self._transport.route(url)

    def request(self, method: str, url: str, **options: Any) -> Response:
        """Return the last response, read whole, even if it is an error. The options are those of `stream`."""
        return self.stream(method, url, _read_whole, **options)

    def stream(
        self,
        method: str,
        url: str,
        read: Callable[[Response, Iterator[Chunk]], T],
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        json: object = None,
        triage: Triage = transient,
        retries: int | None = None,
        max_bytes: int = 64 * MEGABYTE,
        sign: Signer | None = None,
        subject: str | None = None,
    ) -> T | Response:
        """Return what `read` makes of a 2xx reply while its body arrives, or any other reply whole.

        `read` starts afresh at each attempt, and must let the chunks' Unreachable pass. That is raised here when the
        retries run out. `retries=0` sends at most once, for what must not happen twice. `sign(url, headers, body)`
        gives each attempt's headers, since a signature can expire during a wait. `subject` is as for `Retrier.call`.
        """
        headers = headers or {}
        if json is not None:
            body, headers = dumps(json, separators=(",", ":")).encode(), {"Content-Type": "application/json", **headers}

        def receive(response: Response, chunks: Iterator[Chunk]) -> T | Response:
            return read(response, chunks) if response.status < 300 else _read_whole(response, chunks)

        def attempt() -> T | Response | Unreachable:
            sent = sign(url, headers, body or b"") if sign else headers
            outcome = self._transport.send(method, url, sent, body, max_bytes, receive)
            if retries != 0 and isinstance(outcome, Unreachable) and outcome.cause == "stale":
                return self._transport.send(method, url, sent, body, max_bytes, receive)
            return outcome

        outcome: T | Response | Unreachable = self._retrier.call(
            attempt, partial(_retry_for, triage), partial(self._describe, url), retries, subject
        )
        if isinstance(outcome, Unreachable):
            raise RunAborted(str(outcome)) if outcome.cause == "tls" and self._serves_a_run else outcome
        return outcome

    def close(self) -> None:
        self._transport.close()

    def _describe(self, url: str, outcome: object) -> str:
        if not isinstance(outcome, Response):
            return str(outcome)
        said = one_line(self._secrets.mask(outcome.text), 200)
        return f"{origin(url)} answered HTTP {outcome.status}" + (f" ({said})" if said else "")


def _read_whole(response: Response, chunks: Iterator[Chunk]) -> Response:
    with BytesIO() as body:  # closing frees it, even if an error's traceback holds this frame
        for chunk in chunks:
            body.write(chunk.data)
            response.elapsed_ms = chunk.elapsed_ms
        response.body = body.getvalue()
    return response


def _retry_for(triage: Triage, outcome: object) -> Retry | None:
    if isinstance(outcome, Response):
        return triage(outcome)
    if isinstance(outcome, Unreachable) and outcome.cause in ("connect", "timeout", "dropped", "stale"):
        return Retry(connected=outcome.cause != "connect")
    return None
