"""One attempt at a call, within limits on its time and on the size of its reply."""

import ssl
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cache, lru_cache, partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from time import perf_counter
from typing import Any, TypeVar
from weakref import finalize

import requests
from requests.structures import CaseInsensitiveDict
from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import Url, parse_url

from ciel_eval.core.provider import Runtime
from ciel_eval.core.text import one_line
from ciel_eval.files import MEGABYTE
from ciel_eval.http.host import Adapter, Host
from ciel_eval.http.response import Chunk, Response, Unreachable, origin

T = TypeVar("T")

_CONNECT_SECONDS = 10.0  # a host that drops packets is given up long before a slow answer would be
_QUICK_MS = 100  # when a server answers sooner, our own CPU is what limits a run
_TURN_SECONDS = 0.3  # so that a stalled send holds up no other call for long
_URLS_KEPT = 16  # a run calls a few over and over
_CHUNK_BYTES = 64 * 1024
_NETWORK_ERRORS = (OSError, exceptions.HTTPError)  # requests' own errors are OSErrors


class _Channel:
    """An adapter with a thread of its own, which serves one call at a time.

    requests limits each read, so a reply that drips never times out, and nothing interrupts a wait for its headers.
    The caller can stop waiting for this thread, though. It then ends at its next chunk, or when its read times out.
    """

    def __init__(self, host: Host) -> None:
        self.adapter = Adapter(host)
        self.has_served = False  # so it may hold a connection that the server has since closed
        self.is_quick = False  # in its last reply
        self._work: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._results: SimpleQueue[Any] = SimpleQueue()
        self.close = finalize(self, self._work.put, None)
        Thread(target=self._serve, args=(self.adapter, self._work, self._results), daemon=True).start()

    def run(self, work: Callable[[], T], seconds: float) -> T:
        """Return or raise what `work` does on the channel's thread. Raise Empty if it has not ended in time."""
        self._work.put(work)
        result: T | BaseException = self._results.get(timeout=seconds)
        if isinstance(result, BaseException):
            raise result
        return result

    @staticmethod
    def _serve(adapter: Adapter, work: "SimpleQueue[Any]", results: "SimpleQueue[Any]") -> None:
        with closing(adapter):
            while task := work.get():
                try:
                    results.put(task())
                except BaseException as error:
                    results.put(error)
                del task  # it refers to the channel, which is closed when nothing does


class Transport:
    """Sends each call through an idle channel to its host, or a new one."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._idle: defaultdict[Host, deque[_Channel]] = defaultdict(deque)
        self._turn = Lock()
        self.route = lru_cache(_URLS_KEPT)(partial(_route, cache(partial(Host, runtime=runtime))))

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        max_bytes: int,
        read: Callable[[Response, Iterator[Chunk]], T],
    ) -> T | Unreachable:
        """Make one attempt, and return what `read` makes of the reply, or why no whole reply came in time."""
        host, quoted_url = self.route(url)
        request = requests.PreparedRequest()
        request.method, request.url, request.body = method, quoted_url, body
        request.headers = CaseInsensitiveDict({**host.headers, **headers})
        request.prepare_content_length(body)
        try:
            channel = self._idle[host].pop()
        except IndexError:
            channel = _Channel(host)

        def exchange() -> T:
            with ExitStack() as turn:
                # Threads that send together trade the GIL at every system call, which costs more than taking turns.
                is_quick = channel.is_quick and len(body or b"") <= _CHUNK_BYTES
                if body and is_quick and self._turn.acquire(timeout=_TURN_SECONDS):
                    turn.callback(self._turn.release)
                    request.body = _upload(body, then=turn.close)
                started = perf_counter()
                reply = self._open(channel, request, len(body or b""))
            with reply:
                head = Response(reply.raw.status, reply.raw.headers, b"", (perf_counter() - started) * 1000)
                channel.is_quick = head.elapsed_ms < _QUICK_MS
                return read(head, self._chunks(reply.raw, url, started, max_bytes))

        try:
            result = channel.run(exchange, self._runtime.timeout)
        except (Empty, Unreachable) as error:
            channel.close()
            return error if isinstance(error, Unreachable) else self._timed_out(url)
        channel.has_served = True
        self._idle[host].append(channel)
        return result

    def close(self) -> None:
        self._idle.clear()

    def _open(self, channel: _Channel, request: requests.PreparedRequest, size: int) -> requests.Response:
        """Send the request, and return once the reply's headers have come."""
        url, timeout, adapter = request.url or "", self._runtime.timeout, channel.adapter
        # Connecting fails before the deadline, so that it is named as the cause. Its limit also covers sending a body.
        connect = 0.9 * timeout if size > _CHUNK_BYTES else min(0.9 * timeout, _CONNECT_SECONDS)
        try:
            return adapter.send(request, stream=True, timeout=(connect, timeout), proxies=adapter.proxies)
        except _NETWORK_ERRORS as error:
            raise self._explain(error, url, bool(adapter.proxies), channel.has_served) from None
        except ValueError:  # its message would quote the header
            raise Unreachable(f"a header for {origin(url)} holds a line break or non-Latin text", "request") from None

    def _chunks(self, reply: BaseHTTPResponse, url: str, started: float, max_bytes: int) -> Iterator[Chunk]:
        size, promised = 0, reply.length_remaining or 0
        while max(size, promised) <= max_bytes:
            try:
                data = reply.read1(_CHUNK_BYTES, decode_content=True)  # what has come, with no wait for more
            except _NETWORK_ERRORS as error:
                raise self._explain(error, url) from None
            if (elapsed := perf_counter() - started) > self._runtime.timeout:
                raise self._timed_out(url)
            if not data:
                return
            if (size := size + len(data)) <= max_bytes:
                yield Chunk(data, elapsed * 1000)
        limit = f"{max_bytes / MEGABYTE:g} MB"
        raise Unreachable(f"the reply of {origin(url)} is larger than the limit of {limit}", "size")

    def _timed_out(self, url: str) -> Unreachable:
        return Unreachable(f"{origin(url)} timed out: no whole reply within {self._runtime.timeout:g} s", "timeout")

    def _explain(self, error: Exception, url: str, is_proxied: bool = False, may_be_stale: bool = False) -> Unreachable:
        host, causes = origin(url), _causes(error)
        root = causes[-1]
        detail = one_line(self._runtime.secrets.mask(getattr(root, "strerror", None) or str(root)), 200)

        def among(*kinds: type[BaseException]) -> bool:
            return any(isinstance(cause, kinds) for cause in causes)

        if isinstance(root, ssl.SSLCertVerificationError):
            cure = "add your CA to the system's trust store, or name its bundle in SSL_CERT_FILE"
            return Unreachable(f"the certificate of {host} is not trusted ({root.verify_message}); {cure}", "tls")
        if getattr(root, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return Unreachable(f"{host} does not speak TLS; try http:// in place of https://", "tls")
        unconnected = among(exceptions.ConnectTimeoutError)  # a refusal and an unknown name are of this class too
        if among(exceptions.ProxyError) or (unconnected and is_proxied):
            return Unreachable(f"cannot reach {host} through the proxy ({detail}); check it, or NO_PROXY", "connect")
        if unconnected:
            return Unreachable(f"cannot connect to {host} ({detail})", "connect")
        if among(TimeoutError, exceptions.TimeoutError):
            return self._timed_out(url)
        is_stale = may_be_stale and among(ConnectionError, ssl.SSLEOFError)
        return Unreachable(f"{host} broke off its reply ({type(root).__name__})", "stale" if is_stale else "dropped")


def _upload(body: bytes, then: Callable[[], None]) -> Iterator[bytes]:
    """Yield a request's body, and call `then` once it has been sent."""
    yield body
    then()


def _route(host_at: Callable[[Url], Host], url: str) -> tuple[Host, str | None]:
    """Return the URL's host, and the URL as it is sent: quoted, and with no login. Raise Unreachable if it is wrong."""
    with suppress(ValueError):
        address = parse_url(url)
        if address.scheme in ("http", "https") and address.host:
            prepared = requests.Request("GET", f"{address.scheme}://{address.netloc}{address.request_uri}").prepare()
            return host_at(Url(address.scheme, address.auth, address.host, address.port)), prepared.url
    raise Unreachable("the address is not a valid http:// or https:// URL", "request")


def _causes(error: BaseException) -> list[BaseException]:
    """List an error and those inside it, which requests and urllib3 keep as its cause or as an argument."""
    inner = error.__cause__ or next((item for item in error.args if isinstance(item, BaseException)), None)
    return [error, *_causes(inner)] if inner else [error]
