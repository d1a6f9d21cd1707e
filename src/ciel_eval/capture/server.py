"""Listens on loopback for the application's requests, and passes them on with their replies as they come.

It adds no key of its own, and serves only the addresses that it has handed out, which hold a random token.
"""

import json
import os
import re
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from hmac import compare_digest
from http.client import responses
from http.server import BaseHTTPRequestHandler
from threading import Thread
from time import time
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from ciel_eval.capture.routes import Route
from ciel_eval.capture.sent import Sent
from ciel_eval.core.errors import CielEvalError
from ciel_eval.core.provider import Runtime
from ciel_eval.files import MEGABYTE
from ciel_eval.http import Chunk, Response, Unreachable
from ciel_eval.usercode.tagging import BLANK, HEADER, PREFIX_VARIABLE

if TYPE_CHECKING:
    from ciel_eval.http.transport import Transport

_LOOPBACK = "127.0.0.1"
_PATH = re.compile(r"(?P<prefix>/[0-9a-f]{32})(?P<tag>[0-9a-f]{16})/(?P<route>\d\d?)(?P<target>[/?].*)?")
# These describe one connection. A reply is passed on decompressed, so only what we can decompress is asked for.
_NOT_SENT_ON = {"host", "connection", "keep-alive", "te", "transfer-encoding", "expect", "accept-encoding", HEADER}
_NOT_SENT_BACK = {"connection", "keep-alive", "transfer-encoding", "content-encoding", "content-length"}
_LARGEST_BODY = 1024 * MEGABYTE
_LARGEST_KEPT = 16 * MEGABYTE
_LONGEST_REPLY_S = 3600.0  # the application has its own limit, and so has its answer
_PROXY_VARIABLES = ("http_proxy", "all_proxy", "https_proxy")


@dataclass
class Received:
    """What came back for a request."""

    head: Response
    body: bytes | None = None  # None if it was too large to keep
    failure: CielEvalError | None = None  # why no reply came, or only a part


class Client(BaseHTTPRequestHandler):
    """One connection of the application's."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any
    replied_at = 0.0  # Unix time, taken before the application can see the latest reply and act on it

    def do_POST(self) -> None:
        self.server.serve(self)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since a path may hold a key."""

    def read_body(self) -> bytes:
        """Read the request's body. Raises ValueError if it is malformed or too large."""
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            return self._read(int(self.headers.get("content-length", 0)), _LARGEST_BODY)
        body = bytearray()
        while size := int(self.rfile.readline(1024).partition(b";")[0], 16):
            body += self._read(size, _LARGEST_BODY - len(body))
            self.rfile.readline(2)
        while self.rfile.readline(1024).strip():  # trailers
            pass
        return bytes(body)

    def answer(self, status: int, media_type: str, body: bytes, **headers: str) -> None:
        self.replied_at = time()
        self.wfile.write(
            _head(status, {"content-type": media_type, "content-length": str(len(body)), **headers}) + body
        )

    def refuse(self, status: int, message: str) -> None:
        """Answer with an error of our own, in a shape that every vendor's SDK reads."""
        error = {"type": "error", "error": {"type": "ciel_eval", "code": status, "message": f"ciel-eval: {message}"}}
        self.answer(status, "application/json", json.dumps(error).encode())

    def relay(self, url: str, head: Response, chunks: Iterator[Chunk]) -> Received:
        """Pass a reply on as it arrives. If either side breaks off, so does the other."""
        self.replied_at = time()
        headers = {name.lower(): head.headers[name] for name in head.headers if name.lower() not in _NOT_SENT_BACK}
        if "location" in headers:
            headers["location"] = urljoin(url, headers["location"])
        length = None if "content-encoding" in head.headers else head.headers.get("content-length")
        is_empty = self.command == "HEAD" or head.status in (204, 304)
        in_chunks = not (length or is_empty) and self.request_version != "HTTP/1.0"
        headers |= {"content-length": length} if length else {"transfer-encoding": "chunked"} if in_chunks else {}
        kept, failure = bytearray(), None
        try:
            self.wfile.write(_head(head.status, headers))
            for data, _ in chunks:
                kept += data if len(kept) <= _LARGEST_KEPT else b""
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data) if in_chunks else data)
            if in_chunks:
                self.wfile.write(b"0\r\n\r\n")
        except (OSError, Unreachable) as error:  # a client may hang up as soon as it has the last event
            self.close_connection, failure = True, error if isinstance(error, Unreachable) else None
        return Received(head, bytes(kept) if len(kept) <= _LARGEST_KEPT else None, failure)

    def _read(self, size: int, most: int) -> bytes:
        if not 0 <= size <= most or len(data := self.rfile.read(size)) < size:
            raise ValueError("the body is cut short, or too large")
        return data


class Server:
    def __init__(self, routes: Sequence[Route], runtime: Runtime, handle: Callable[[Sent, Client], None]) -> None:
        self._routes, self._runtime, self._handle = routes, runtime, handle
        self._transport: Transport | None = None
        self._prefix = f"/{os.urandom(16).hex()}"
        self._listener = socket.create_server((_LOOPBACK, 0), backlog=1024)
        self._is_open = True
        Thread(target=self._accept, daemon=True).start()

    def variables(self) -> dict[str, str]:
        """Return the variables that make a process send its requests here."""
        root = f"http://{_LOOPBACK}:{self._listener.getsockname()[1]}{self._prefix}{BLANK}"
        variables = {one.variable: f"{root}/{at}{urlsplit(one.address).path}" for at, one in enumerate(self._routes)}
        env = self._runtime.env
        if any(env.get(name) or env.get(name.upper()) for name in _PROXY_VARIABLES):  # the key travels unencrypted
            exempt = env.get("no_proxy") or env.get("NO_PROXY", "")
            exempt = exempt if exempt.strip() == "*" else f"{exempt},{_LOOPBACK}".lstrip(",")
            variables |= {"no_proxy": exempt, "NO_PROXY": exempt}
        return variables | {PREFIX_VARIABLE: self._prefix}

    def close(self) -> None:
        self._is_open = False
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # ends the wait in `accept`
        self._listener.close()
        if self._transport:
            self._transport.close()

    def serve(self, client: Client) -> None:
        found = _PATH.fullmatch(client.path)
        is_ours = found and compare_digest(found["prefix"], self._prefix) and int(found["route"]) < len(self._routes)
        if not (found and is_ours and self._is_open):
            client.close_connection = True
            return client.refuse(404, "this is not the whole base URL that was set; use all of it, or --no-capture")
        try:
            data = client.read_body()
        except ValueError:
            client.close_connection = True
            return client.refuse(400, f"the body is malformed, or larger than {_LARGEST_BODY // MEGABYTE} MB")
        headers = {name.lower(): ", ".join(client.headers.get_all(name, ())) for name in client.headers}
        tag, target = headers.get(HEADER, found["tag"]), "/" + (found["target"] or "").removeprefix("/")
        headers = {name: value for name, value in headers.items() if name not in _NOT_SENT_ON}
        return self._handle(Sent(self._routes[int(found["route"])], tag, client.command, target, headers, data), client)

    def forward(self, sent: Sent, client: Client) -> Received:
        """Send the request to its real address, once. Retrying is the application's business."""
        url = sent.route.url_for(sent.target)
        headers = {name: value for name, value in sent.headers.items() if name != "content-length"}

        def attempt() -> Received | Unreachable:
            assert self._transport
            return self._transport.send(
                sent.method, url, headers, sent.data or None, _LARGEST_BODY, partial(client.relay, url)
            )

        outcome: Received | CielEvalError
        try:
            if "upgrade" in headers:
                return self._tunnel(sent, client, url)
            outcome = attempt()
            if isinstance(outcome, Unreachable) and outcome.cause == "stale":  # our connection, so ours to replace
                outcome = attempt()
        except CielEvalError as error:
            outcome = error
        if isinstance(outcome, Received):
            return outcome
        with suppress(OSError):
            client.refuse(502, str(outcome))
        return Received(Response(502, {}, b""), None, outcome)

    def _tunnel(self, sent: Sent, client: Client, url: str) -> Received:
        """Join the two sides of a WebSocket, and read nothing of it."""
        from urllib3.util import parse_url

        from ciel_eval.http.host import Host

        address, client.close_connection = parse_url(url), True
        host = Host(address, self._runtime)
        if host.proxy:
            raise Unreachable("a WebSocket cannot be captured through a proxy; use --no-capture", "tls")
        headers = {**sent.headers, "host": address.netloc, "connection": "Upgrade"}
        lines = [
            f"{sent.method} {address.request_uri} HTTP/1.1",
            *(f"{name}: {text}" for name, text in headers.items()),
        ]
        name = (address.host or "").strip("[]")
        try:
            upstream = socket.create_connection(
                (name, address.port or (443 if host.tls else 80)), self._runtime.timeout
            )
            upstream = host.tls.wrap_socket(upstream, server_hostname=name) if host.tls else upstream
            upstream.sendall("\r\n".join([*lines, "", ""]).encode("latin-1") + sent.data)
        except OSError as error:
            raise Unreachable(f"cannot connect to {address.netloc} ({type(error).__name__})") from None
        with upstream:
            upstream.settimeout(None)
            Thread(target=_pump, args=(upstream, client.connection), daemon=True).start()
            _pump(client.connection, upstream)
        return Received(Response(101, {}, b""))

    def _accept(self) -> None:
        from ciel_eval.http.transport import Transport  # it loads while the application does

        self._transport = Transport(replace(self._runtime, timeout=max(self._runtime.timeout, _LONGEST_REPLY_S)))
        while self._is_open:
            with suppress(OSError):
                Thread(target=self._talk, args=self._listener.accept(), daemon=True).start()

    def _talk(self, connection: socket.socket, address: Any) -> None:
        with connection, suppress(OSError):
            Client(connection, address, self)  # type: ignore[arg-type]


def _head(status: int, headers: Mapping[str, str]) -> bytes:
    lines = [
        f"HTTP/1.1 {status} {responses.get(status, '')}",
        *(f"{name}: {value}" for name, value in headers.items()),
        "",
        "",
    ]
    return "\r\n".join(re.sub("[\r\n]", " ", line) for line in lines).encode("latin-1", "replace")


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(MEGABYTE):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
