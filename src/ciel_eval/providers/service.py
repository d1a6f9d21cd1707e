"""The service behind an http target, when --serve has us start it."""

import socket
import time
from collections import deque
from contextlib import suppress
from ipaddress import ip_address
from threading import Lock
from typing import NoReturn
from urllib.parse import urlsplit

from ciel_eval.core.errors import RunAborted, UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.usercode.shell import ShellCommand

PORT = "{port}"
_POLL_SECONDS = 0.02
_DYING_SECONDS = 0.5  # its connections close before its exit can be seen
# A service may be slow to take its port, which the system would meanwhile offer again.
_given_ports: deque[int] = deque(maxlen=100)


def _is_on_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    return host == "localhost"


def check_serving(url: str, command: str | None, flag: str = "--target") -> None:
    """Refuse an address at which the command's service would not be the one to answer."""
    if not command:
        if PORT in urlsplit(url).netloc:
            raise UsageError(f"{flag}: {PORT} is the port of a service that we start; give its command as --serve")
    elif not _is_on_this_machine(url) or (PORT in command and PORT not in url):
        raise UsageError(f"--serve: write {flag} like http://127.0.0.1:{PORT}/answer, or remove --serve")


class Service:
    """Starts when it is first needed, and again after each `stop`. Called from many threads."""

    def __init__(self, command: str, url: str, runtime: Runtime) -> None:
        self._command, self._template, self._runtime = command, url, runtime
        self._process: ShellCommand | None = None
        self._url = ""
        self._failure: str | None = None  # it is not started again, as its end may be the fault under test
        self._changing = Lock()

    def url(self) -> str:
        """Give the target's address once the service listens there. Raise RunAborted if it does not."""
        with self._changing:
            if self._failure:
                raise RunAborted(self._failure)
            if not self._process:
                self._start()
            return self._url

    def require_alive(self, seconds: float = _DYING_SECONDS) -> None:
        """Raise RunAborted if the service has ended by itself, or does within that time."""
        process = self._process
        code = process.wait(seconds) if process else None
        with self._changing:
            if self._failure:
                raise RunAborted(self._failure)
            if code is not None and process is self._process:
                self._fail(f"exited with code {code} during the run")

    def stop(self) -> None:
        with self._changing:
            if self._process:
                self._process.stop()
            self._process = None

    def close(self) -> None:
        self._failure = self._failure or "the run stopped before the service answered"
        self.stop()

    def _start(self) -> None:
        url = self._template.replace(PORT, str(_free_port()))
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
        if _listens(host, port):  # it would answer in place of this tree's code
            self._failure = f"--serve: something already listens on port {port}; stop it, or use {PORT}"
            raise RunAborted(self._failure)
        command = self._command.replace(PORT, str(port))
        self._process = process = ShellCommand(command, self._runtime, {"PORT": str(port)}, is_service=True)
        deadline = time.monotonic() + self._runtime.timeout
        while not _listens(host, port):
            if (code := process.wait(_POLL_SECONDS)) is not None:
                cure = "" if code else " (it must stay in the foreground)"
                self._fail(f"exited with code {code} before it listened{cure}")
            if self._runtime.stop.is_set() or self._failure:
                self._fail("had not yet listened when the run stopped")
            if time.monotonic() > deadline:
                cure = f"have it use {PORT} or $PORT, or raise --timeout"
                self._fail(f"did not listen on port {port} within {self._runtime.timeout:g} s ({cure})")
        self._url = url

    def _fail(self, how: str) -> NoReturn:
        assert self._process
        self._process.stop()
        self._failure = f"the service {how}{self._process.last_output()}"
        raise RunAborted(self._failure)


def _free_port() -> int:
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _given_ports:
            _given_ports.append(port)
            return port


def _listens(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1) as connection:
        return bool(connection.getsockname() != connection.getpeername())  # TCP can connect a free port to itself
    return False
