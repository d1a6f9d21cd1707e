"""One attempt at a call, through requests: proxies, certificates, and limits on a reply's time and size."""

import http.client
import io
import queue
import ssl
import sys
import threading
import time
import weakref
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import find_spec
from ipaddress import IPv6Address, IPv6Network
from pathlib import Path
from socket import socket
from typing import Any, NamedTuple
from urllib.parse import unquote

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH, should_bypass_proxies
from urllib3 import exceptions
from urllib3.connection import HTTPConnection
from urllib3.util import Url, parse_url

from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import one_line
from ciel_eval.files import MEGABYTE
from ciel_eval.http.response import Response, TooLarge, Unreachable

_CONNECT_SECONDS = 10.0
_CHUNK = 64 * 1024
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_SOCKS_SCHEMES = ("socks4", "socks4a", "socks5", "socks5h")


class Route(NamedTuple):
    """What every call to one URL has in common."""

    url: str
    host: str
    request: requests.PreparedRequest  # for its URL and headers
    adapter: "_Adapter"


class Transport:
    """A session prepares each URL once, and the host's adapter sends to it.

    `Session.send` is left out on purpose. It would carry one case's cookies into the next, and it reads a redirect's
    body with no limit even when told not to follow it.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._timeout: Any = urllib3.Timeout(total=runtime.timeout)
        self._session = requests.Session()
        self._session.trust_env = False  # or ~/.netrc replaces the Authorization header
        self._session.headers.clear()
        self._session.headers["User-Agent"] = "ciel-eval"
        self._adapters: dict[tuple[str | None, str | None], _Adapter] = {}
        self._last: Route | None = None  # a run calls one URL over and over
        self._lock = threading.Lock()

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, max_bytes: int, timed: bool
    ) -> Response | Unreachable:
        """A failure is returned, not raised, so that no traceback keeps the half-read reply in memory."""
        try:
            route = self.route(url)
        except Unreachable as error:
            return error
        request = requests.PreparedRequest()
        request.method, request.url, request.body = method, route.request.url, body
        request.headers = route.request.headers.copy()
        request.prepare_content_length(body)
        request.headers.update(headers)
        started = time.perf_counter()
        arrivals: list[tuple[int, float]] = []

        def note_arrival(size: int) -> None:
            arrivals.append((size, (time.perf_counter() - started) * 1000))

        try:
            reply: Any = route.adapter.send(request, stream=True, timeout=self._timeout, proxies=route.adapter.proxies)
            content = _read(reply, max_bytes, note_arrival if timed else None)
        except (OSError, exceptions.HTTPError) as error:  # requests' own errors are OSErrors
            return self._explain(error, route)
        except ValueError:  # its message would quote the header
            return Unreachable(f"a header for {route.host} holds a line break or non-Latin text", "request")
        if content is None:
            limit = f"{max_bytes / MEGABYTE:g} MB"
            return TooLarge(f"the reply of {route.host} is larger than the limit of {limit}", "size")
        return Response(reply.status, reply.headers, content, (time.perf_counter() - started) * 1000, arrivals)

    def route(self, url: str) -> Route:
        """Raises Unreachable for a wrong address, and UsageError for a wrong proxy or CA bundle."""
        if (last := self._last) and last.url == url:
            return last
        address, request = self._prepare(url)
        key = (address.scheme, address.netloc)
        with self._lock:
            if key not in self._adapters:
                proxy = proxy_for(address, self._runtime.env)
                secure = address.scheme == "https" or (proxy is not None and proxy.scheme == "https")
                self._adapters[key] = _Adapter(request, proxy, self._tls if secure else None, self._runtime)
            self._last = Route(url, address.netloc or "", request, self._adapters[key])
            return self._last

    def close(self) -> None:
        with self._lock:
            adapters, self._adapters, self._last = self._adapters, {}, None
        for adapter in adapters.values():
            adapter.close()

    def _prepare(self, url: str) -> tuple[Url, requests.PreparedRequest]:
        with suppress(ValueError):
            address = parse_url(url)
            if address.scheme in ("http", "https") and address.host:
                # Left in the URL, a login would replace the caller's own Authorization header.
                login = {"Authorization": _basic(address.auth, self._runtime.secrets)} if address.auth else {}
                request = requests.Request("GET", address._replace(auth=None).url, login)
                return address, self._session.prepare_request(request)
        raise Unreachable("the address is not a valid http:// or https:// URL", "request")

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return tls_context(self._runtime.env)

    def _explain(self, error: Exception, route: Route) -> Unreachable:
        host = route.host
        causes = _causes(error)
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
        if among(exceptions.ProxyError) or (unconnected and route.adapter.proxies):
            return Unreachable(f"cannot reach {host} through the proxy ({detail}); check it, or NO_PROXY", "connect")
        if unconnected:
            return Unreachable(f"cannot connect to {host} ({detail})", "connect")
        if among(TimeoutError, exceptions.TimeoutError):
            return Unreachable(f"{host} timed out: no whole reply within {self._runtime.timeout:g} s", "timeout")
        broke_off = f"{host} broke off its reply ({type(root).__name__})"
        return Unreachable(broke_off, "stale" if among(_StaleConnection) else "dropped")


def proxy_for(address: Url, env: Mapping[str, str]) -> Url | None:
    names = (f"{address.scheme}_proxy", f"{address.scheme}_proxy".upper(), "all_proxy", "ALL_PROXY")
    name = next((name for name in names if env.get(name, "").strip()), None)
    if name is None or _is_exempt(address, env.get("no_proxy") or env.get("NO_PROXY", "")):
        return None
    value = env[name].strip()
    with suppress(exceptions.LocationParseError):
        proxy = parse_url(value if "://" in value else f"http://{value}")
        if proxy.scheme in _SOCKS_SCHEMES and not find_spec("socks"):
            raise UsageError(f"{name}: a SOCKS proxy needs one more package: pip install 'ciel-eval[socks]'")
        if proxy.scheme in ("http", "https", *_SOCKS_SCHEMES) and proxy.host:
            return proxy
    cure = f"or add {address.host} to NO_PROXY"
    raise UsageError(f"{name}: the proxy must be an http://, https://, socks5:// or socks5h:// address; {cure}")


def _is_exempt(address: Url, no_proxy: str) -> bool:
    """requests decides. It does not know `*.domain`, an IP address with a port or an IPv6 network, as others do."""
    port = address.port or (443 if address.scheme == "https" else 80)
    written = no_proxy.lower().replace(",", " ").split()
    entries = [entry.removeprefix("*.").removesuffix(f":{port}").strip("[]") for entry in written]
    for entry in entries:
        with suppress(ValueError):
            if entry == "*" or IPv6Address((address.host or "").strip("[]")) in IPv6Network(entry, strict=False):
                return True
    return bool(entries) and should_bypass_proxies(f"{address.scheme}://{address.netloc}", ",".join(entries))


def tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    """Trusts the bundle that a variable names; with none, the system's trust store and requests' own bundle."""
    name = next((name for name in _BUNDLE_VARIABLES if env.get(name)), None)
    folder = env.get("SSL_CERT_DIR") or None
    if name is None:
        context = _system_context()
        context.load_verify_locations(DEFAULT_CA_BUNDLE_PATH, folder)  # a slim image may have no store
        return context
    try:
        if Path(env[name]).is_dir():
            return ssl.create_default_context(capath=env[name])
        return ssl.create_default_context(cafile=env[name], capath=folder)
    except OSError:
        raise UsageError(f"{name}: {env[name]} is not a readable file of PEM certificates; check the path") from None


def _system_context() -> ssl.SSLContext:
    if sys.platform == "darwin":  # OpenSSL cannot read the keychain
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return ssl.create_default_context()


class _Adapter(HTTPAdapter):
    """Sends to one host. What requests works out for each call is worked out here once."""

    def __init__(
        self, request: requests.PreparedRequest, proxy: Url | None, tls: ssl.SSLContext | None, runtime: Runtime
    ) -> None:
        super().__init__(pool_maxsize=runtime.concurrency)
        self._tls = tls
        self._last_target = ("", "")  # a URL, and what goes in its request line
        self._login = {"Proxy-Authorization": _basic(proxy.auth, runtime.secrets)} if proxy and proxy.auth else {}
        self.proxies = {"all": proxy.url} if proxy else {}
        if proxy and proxy.scheme == "https":
            self.proxy_manager_for(proxy.url, proxy_ssl_context=tls)
        pool: Any = super().get_connection_with_tls_context(request, True, self.proxies)
        pool.ConnectionCls = _with_deadline(pool.ConnectionCls)
        pool.pool = _IdleConnections(runtime.concurrency)
        weakref.finalize(self, pool.close)
        self._pool = pool

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> Any:
        return self._pool

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, options = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**options, "ssl_context": self._tls}

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """Our TLS context verifies. requests would load its own bundle into it, anew for each connection."""

    def proxy_headers(self, proxy: str) -> dict[str, str]:
        return self._login

    def request_url(self, request: Any, proxies: Any) -> str:
        last = self._last_target
        if last[0] != request.url:
            last = self._last_target = (request.url, super().request_url(request, proxies))
        return last[1]

    def build_response(self, req: Any, resp: Any) -> Any:
        """urllib3's own reply. requests' adds a cookie jar and a copy of the headers, which nothing here reads."""
        return resp

    def close(self) -> None:
        super().close()
        self._pool.close()


class _IdleConnections:
    """In place of urllib3's LifoQueue, whose lock makes every worker queue up once one is interrupted holding it."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._idle: list[HTTPConnection | None] = []

    def get(self, block: bool, timeout: float | None = None) -> HTTPConnection | None:
        try:
            return self._idle.pop()
        except IndexError:
            raise queue.Empty from None

    def put(self, connection: HTTPConnection | None, block: bool) -> None:
        if len(self._idle) >= self._most:
            raise queue.Full
        self._idle.append(connection)

    def qsize(self) -> int:
        return len(self._idle)


class _StaleConnection(ConnectionError):
    """The server closed a kept-alive connection just as it was used again."""


class _DeadlineReader(io.RawIOBase):
    """requests' timeout is for each read, which a dripping reply never exceeds. Here each read gets what is left."""

    def __init__(self, stream: Any, sock: socket) -> None:
        self._stream = stream
        self._socket = sock
        self._deadline = time.monotonic() + (sock.gettimeout() or 0.0)  # urllib3 has set it to what remains
        self._first = True

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        if self._first:
            self._first = False
        elif (left := self._deadline - time.monotonic()) > 0:
            self._socket.settimeout(left)
        else:
            raise TimeoutError("timed out")
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


class _DeadlineResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_DeadlineReader(self.fp.detach(), sock))


class _Connection(HTTPConnection):
    response_class = _DeadlineResponse
    _has_served = False
    _unsent: list[bytes] | None = None

    def connect(self) -> None:
        """A host that drops packets is given up long before a slow answer would be."""
        self._has_served = False
        whole: Any = self.timeout
        self.timeout = min(whole, _CONNECT_SECONDS)
        try:
            super().connect()
        finally:
            self.timeout = whole
        self.sock.settimeout(whole)

    def request(self, *arguments: Any, **options: Any) -> None:
        """Writes the headers and the body at once. A second write costs a tenth of a fast call's CPU time."""
        parts: list[bytes] = []
        self._unsent = parts
        try:
            super().request(*arguments, **options)
        finally:
            self._unsent = None
        self.send(b"".join(parts))

    def send(self, data: Any) -> None:
        if self._unsent is None:
            super().send(data)
        else:
            self._unsent.append(data)

    def getresponse(self) -> urllib3.HTTPResponse:  # type: ignore[override]
        try:
            response = super().getresponse()
        except (ConnectionError, ssl.SSLEOFError) as error:
            if self._has_served:
                raise _StaleConnection from error
            raise
        self._has_served = True
        return response


@cache
def _with_deadline(connection: type) -> type:
    """Adds the deadline to whichever class requests chose: plain, TLS or SOCKS."""
    return type(connection.__name__, (_Connection, connection), {})


def _read(reply: urllib3.BaseHTTPResponse, max_bytes: int, on_arrival: Callable[[int], None] | None) -> bytes | None:
    """None when the body, once decompressed, is over the limit."""
    length = reply.length_remaining
    is_small = length is not None and length <= min(max_bytes, _CHUNK) and "content-encoding" not in reply.headers
    if is_small and not on_arrival:
        return reply.read()
    read = reply.read1 if on_arrival else reply.read  # read1 returns what has come, and waits for no more
    if length is None or length <= max_bytes:
        with io.BytesIO() as content:  # closing frees it, even if an error's traceback holds this frame
            while content.tell() <= max_bytes:
                if not content.write(read(_CHUNK, decode_content=True)):
                    return content.getvalue()
                if on_arrival:
                    on_arrival(content.tell())
    reply.close()
    reply.release_conn()
    return None


def _basic(userinfo: str, secrets: Secrets) -> str:
    """The header for a URL's `user:password`, in UTF-8; requests would refuse what is not Latin-1."""
    user, _, password = map(unquote, userinfo.partition(":"))
    token = b64encode(f"{user}:{password}".encode()).decode()
    secrets.add(password or user)
    secrets.add(token)
    return f"Basic {token}"


def _causes(error: BaseException) -> list[BaseException]:
    """requests and urllib3 wrap an error in others, sometimes as their cause and sometimes as an argument."""
    inner = error.__cause__ or next((item for item in error.args if isinstance(item, BaseException)), None)
    return [error, *_causes(inner)] if inner else [error]
